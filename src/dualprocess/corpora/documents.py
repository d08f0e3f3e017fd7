"""Lines of text and cells of tables, as a stream of documents."""

import ast
import json
import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from numbers import Number
from pathlib import Path
from typing import Any, NamedTuple

from ..common.errors import InputError
from ..common.progress import warn
from ..common.text import ARROW, MAX_LINE, NOT_TEXT, PARQUET, binary_format, named
from .folders import Listing, list_folder
from .lines import quoted
from .tables import BY_SUFFIX, DELIMITED, PLAIN, NoColumn, Source, source_of

DEFAULT_FIELD = "text"
_TEXT = ("", ".txt", ".text", ".md", ".rst", ".log")
_SUFFIXES = {*_TEXT, *BY_SUFFIX, ".parquet", ".arrow", ".feather"}
_BLANK = re.compile(r"\s")
_MESSAGE_KEYS = ("content", "value", "text")
_OPENS_CHAT = re.compile(r"""\s*\[\s*\{\s*["'](role|content|from)["']\s*:""")


class Document(NamedTuple):
    file: Path
    line: int
    text: str
    items: tuple[str, ...] = ()
    """The ids of events, or of a list in a cell. `text` joins them, but they may hold spaces."""

    @property
    def place(self) -> str:
        return f"{self.file}, line {self.line}"

    def symbols(self) -> Sequence[str]:
        return self.items or self.text.split()


class NotText(Exception):
    """A cell holds something else. The message says what."""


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


def refuse_idle_field(sources: Sequence[Source], field: str) -> None:
    """A column was chosen, so some file must have columns."""
    if field not in ("", DEFAULT_FIELD) and {source.format for source in sources} == {PLAIN}:
        raise sources[0].without_columns([field])


def documents_of(source: Source, field: str) -> Iterator[Document]:
    """Each line of plain text, or each cell of a table's column `field`, that is not blank."""
    found = False
    for number, (cell,) in source.rows([field]):
        try:
            if source.format == DELIMITED and _OPENS_CHAT.match(cell):
                cell = _written_chat(cell)
            text, items = (cell, ()) if source.format == PLAIN else _content(cell)
        except NotText as error:
            raise InputError(f"{source.place(number)}: the column {field!r} {error}") from None
        if text:
            found = True
            yield Document(source.file, number, text, items)
    if not found:
        raise InputError(f"{source.file} holds no text")


def cell_text(cell: Any) -> str:
    """Text or a number, as text. A cell without a value is empty."""
    if isinstance(cell, str):
        if not cell.isprintable():
            if NOT_TEXT.search(cell):
                raise NotText("holds a null or half a character")
            cell = cell.replace("\r\n", "\n").replace("\r", "\n")
        return unicodedata.normalize("NFC", cell.strip())
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return ""
    if isinstance(cell, Number) and not isinstance(cell, bool):
        return str(cell).removesuffix(".0")  # pandas makes floats of whole numbers beside a gap.
    raise NotText(f"holds {quoted(str(cell))}, not text")


def cell_symbol(cell: Any) -> str:
    """As `cell_text`. Tabs, line breaks and no-break spaces inside it become plain spaces."""
    if isinstance(cell, str) and cell.isascii() and cell.isprintable():
        return cell.strip()
    return _BLANK.sub(" ", cell_text(cell))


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


def _content(cell: Any) -> tuple[str, tuple[str, ...]]:
    """A text, a chat's messages, or a list of symbols."""
    items: tuple[str, ...] = ()
    if isinstance(cell, list) and all(isinstance(message, dict) for message in cell):
        text = "\n".join(filter(None, map(_message, cell)))
    elif isinstance(cell, list):
        items = tuple(filter(None, map(cell_symbol, cell)))
        text = " ".join(items)
    elif (text := cell_text(cell)) and not isinstance(cell, str):
        raise NotText(f"holds the number {text}, not text")
    if len(text) > MAX_LINE:
        raise NotText(f"holds over {MAX_LINE:,} characters")
    return text, items


def _written_chat(cell: str) -> Any:
    """CSV has no lists, so a chat is written in JSON or, by pandas, as Python prints it."""
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return parse(cell.strip())
    raise NotText("starts as a chat, but is no valid list of messages; save it as JSON Lines")


def _message(message: dict[str, Any]) -> str:
    """What was said, without the speaker. Calls of tools and pictures have no text."""
    key = next((key for key in _MESSAGE_KEYS if key in message), None)
    if key is None and "role" not in message:
        raise NotText(f"holds {quoted(str(message))}, which is neither text nor a chat message")
    content = message.get(key or "")
    parts = content if isinstance(content, list) else [content]
    texts = (cell_text(part.get("text") if isinstance(part, dict) else part) for part in parts)
    return "\n".join(filter(None, texts))
