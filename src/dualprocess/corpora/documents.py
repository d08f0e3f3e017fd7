"""Lines of text and cells of tables, as a stream of documents."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from ..common.errors import InputError
from ..common.progress import Progress, warn
from ..common.text import ARROW, MAX_LINE, PARQUET, binary_format, named
from .cells import BadCell, cell_text, id_text, listed
from .chats import Message, chat_messages, said_in, tool_list
from .columns import NoColumn
from .config import DEFAULT_FIELD, ReadSettings
from .folders import Listing, list_folder, some_of
from .tables import BY_SUFFIX, DELIMITED, FRAME, PLAIN, Source, source_of

if TYPE_CHECKING:
    import pandas as pd

_TEXT = ("", ".txt", ".text", ".md", ".rst", ".log")
_SUFFIXES = {*_TEXT, *BY_SUFFIX, ".parquet", ".arrow", ".feather"}
_CHAT_COLUMNS = ("messages", "conversations")
_TOOLS = "tools"

Files = dict[str, list[Source]]
"""Those of the parts `train` and, if it was named, `dev`."""


class Document(NamedTuple):
    file: Path
    line: int
    text: str
    items: tuple[str, ...] = ()
    """The ids of events, or of a list in a cell. `text` joins them, but they may hold spaces."""
    history: tuple[str, ...] = ()
    """Before held-out events, the ids of their group's earlier ones: to be read, not scored."""
    messages: tuple[Message, ...] = ()
    """Of a chat. `text` joins what was said in them."""
    tools: tuple[dict[str, Any], ...] = ()
    """The definitions of the tools that the chat may call."""

    @property
    def place(self) -> str:
        return f"{self.file}, line {self.line}"

    def symbols(self) -> Sequence[str]:
        return self.items or self.text.split()


def find_files(
    settings: ReadSettings, *, frame: "pd.DataFrame | None" = None, quiet: bool
) -> Files:
    """Find them, check their columns and say what is read. A `frame` stands for `--text`."""
    given = {"train": settings.text, "dev": getattr(settings, "dev", ())}
    files = {part: find_sources(paths, settings.columns) for part, paths in given.items() if paths}
    if frame is not None:
        files = files | {"train": [Source(Path("the data frame"), FRAME, frame)]}
    if "train" not in files:
        raise InputError("name the files to read with --text")
    trained = {source.file.resolve() for source in files["train"]}
    if both := [one.file for one in files.get("dev", ()) if one.file.resolve() in trained]:
        raise InputError(f"{both[0]} is in both --text and --dev, so it is not held out")
    files = {part: [_checked(one, settings) for one in found] for part, found in files.items()}
    every = [source for sources in files.values() for source in sources]
    if settings.field not in ("", DEFAULT_FIELD) and all(one.format == PLAIN for one in every):
        raise every[0].without_columns([settings.field])
    for part, sources in files.items():
        for kind in dict.fromkeys(source.format for source in sources):
            names = some_of(str(source.file) for source in sources if source.format == kind)
            column = "" if kind == PLAIN else f", column {sources[0].chats or settings.field!r}"
            verb = "Held out" if part == "dev" else "Reading"
            Progress("", 0, quiet=quiet).note(f"{verb} ({kind}{column}): {names}")
    return files


def _checked(source: Source, settings: ReadSettings) -> Source:
    try:
        source.check(settings.columns)
    except NoColumn:
        for name in _CHAT_COLUMNS if settings.columns == [DEFAULT_FIELD] else ():
            if _has(source, name):
                return source._replace(chats=name)
        raise
    return source


def _has(source: Source, column: str) -> bool:
    try:
        source.check([column])
    except NoColumn:
        return False
    return source.format != PLAIN


def find_sources(paths: Sequence[Path], columns: Sequence[str]) -> list[Source]:
    """The named files, and those in and below the named folders. Others there get a warning."""
    sources = []
    for path in (path.expanduser() for path in paths):
        if path.is_dir():
            sources += _sources_in(list_folder(path, _SUFFIXES.__contains__), columns)
        elif path.exists() and not path.is_file():
            raise InputError(f"{path} is a pipe or a device; the text is read twice, so save it")
        else:
            sources.append(source_of(path, columns))
    return sources


def documents_of(source: Source, field: str, *, blanks: bool = False) -> Iterator[Document]:
    """Each line of plain text, or each cell of a table's column `field`; empty ones if `blanks`."""
    found, field = False, source.chats or field
    columns = [field, _TOOLS] if field in _CHAT_COLUMNS and _has(source, _TOOLS) else [field]
    for number, (cell, *tools) in source.rows(columns):
        try:
            document = Document(source.file, number, cell)
            if source.format != PLAIN:
                document = _with_content(document, cell, source)
            if tools:
                document = document._replace(tools=tool_list(*tools))
        except BadCell as error:
            raise source.refusal(number, field, error) from None
        if document.text or blanks:
            found = True
            yield document
    if not found and not source.file.name.startswith("part-"):  # Spark writes empty parts.
        raise InputError(f"{source.file} holds no text")


def _sources_in(listing: Listing, columns: Sequence[str]) -> list[Source]:
    """If only tables without the columns are left, they are returned, to be refused when read."""
    usable, lacking = [], []
    for file in listing.files:
        with named(file, "the text"):
            binary = binary_format(file)
        if binary not in (None, PARQUET, ARROW) or not file.stat().st_size:
            listing.skip(file, binary or "empty")
            continue
        source = source_of(file, columns)
        try:
            source.check(columns)
            usable.append(source)
        except NoColumn:
            lacking.append(source)
    for source in lacking if usable else ():
        listing.skip(source.file, f"no column {' or '.join(map(repr, columns))}")
    for warning in listing.warnings():
        warn(warning)
    if not usable and not lacking:
        raise InputError(f"{listing.folder} holds no files to read")
    return usable or lacking


def _with_content(document: Document, cell: object, source: Source) -> Document:
    """A chat's messages, a list of symbols, or a text."""
    items: tuple[str, ...] = ()
    messages = chat_messages(cell, written=source.format in (DELIMITED, FRAME))
    if messages:
        text = "\n".join(text for message in messages for text in said_in(message))
    elif (elements := listed(cell)) is not None:
        items = tuple(filter(None, map(id_text, elements)))
        text = " ".join(items)
    elif (text := cell_text(cell)) and not isinstance(cell, str):
        raise BadCell(f"holds the number {text}, not text; for events, see --group")
    if len(text) > MAX_LINE:
        raise BadCell(f"holds over {MAX_LINE:,} characters")
    return document._replace(text=text, items=items, messages=messages)
