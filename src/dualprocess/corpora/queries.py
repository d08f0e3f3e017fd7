"""What `predict` is asked about: lines as they come, a table's rows, or groups of events."""

import io
import shutil
import sys
import tempfile
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..common.errors import InputError
from ..common.text import named, stream_lines, text_lines
from .config import DEFAULT_FIELD, ReadSettings
from .habits import Habits, Remembered
from .symbols import Line, line_ids, splitter

if TYPE_CHECKING:  # Lines from a pipe are answered without pandas and DuckDB.
    from .events import Events
    from .tables import Source

_AT_A_TIME, _PIPE_BYTES = 1_024, 2**16


class Query(NamedTuple):
    line: Line
    """Text, or ids."""
    group: str | None = None
    times: np.ndarray | None = None
    styles: Habits = Habits()
    """How the ids were written, which is how they are given back."""
    is_open: bool = False
    """The rest of its last basket is asked for, and not the next basket."""

    @property
    def text(self) -> str:
        return self.line if isinstance(self.line, str) else " ".join(map(str, self.line))


def queries(
    settings: ReadSettings, trained: Mapping[str, Any], known: Container[str]
) -> Iterator[list[Query]]:
    """In batches. None waits for a pipe, and what precedes a bad line comes before the error.

    `trained` has the settings of the folder: a table that has its columns needs no flags. `known`
    are the model's ids, which tell a session in a cell from an id with spaces.
    """
    paths, then = [path.expanduser() for path in settings.text], Remembered.of(trained)
    if len(paths) > 1 or (paths and not (paths[0].is_fifo() or paths[0].is_char_device())):
        yield from _batches(_saved(_as_trained(settings, then), known, then.habits))
        return
    with named(paths[0] if paths else Path("standard input"), "the text"):
        stdin = sys.stdin.buffer
        raw: Any = paths[0].open("rb", 0) if paths else getattr(stdin, "raw", stdin)
        with (
            _Pipe(raw, _PIPE_BYTES) as pipe,
            tempfile.TemporaryDirectory() as folder,
        ):
            (copy := Path(folder, "input")).write_bytes(pipe.peek().partition(b"\n")[0] + b"\n")
            if settings.columns in ([], [DEFAULT_FIELD]) and not _opens_table(copy, then.flags):
                yield from _batches(map(Query, stream_lines(pipe)), pipe)
                return
            with copy.open("wb") as file:  # A group's last event may be in the last row.
                shutil.copyfileobj(pipe, file)
            try:
                settings = _as_trained(replace(settings, text=(copy,)), then)
                yield from _batches(_saved(settings, known, then.habits))
            except InputError as error:
                raise InputError(str(error).replace(str(copy), "the input")) from None


class _Pipe(io.BufferedReader):
    """Counts the lines that have come, and so can be read without waiting."""

    lines = 0

    def read1(self, size: int = -1) -> bytes:
        data = super().read1(_PIPE_BYTES)
        self.lines += data.count(b"\n")
        return data


def _batches(asked: Iterable[Query], pipe: _Pipe | None = None) -> Iterator[list[Query]]:
    batch: list[Query] = []
    try:
        for count, query in enumerate(asked, 1):
            batch.append(query)
            if len(batch) == _AT_A_TIME or (pipe and count >= pipe.lines):
                yield batch
                batch = []
    except Exception:
        yield batch
        raise
    yield batch


def group_queries(events: "Events") -> Iterator[Query]:
    """A query for each group, in the order of the groups' first rows."""
    names = None if events.group_names is None else events.group_names.tolist()
    for group in events.by_row().tolist():
        start, stop = events.starts[group : group + 2]
        times = None if events.times is None else events.times[start:stop]
        name = names[group] if names else None
        yield Query(tuple(events.sequence(group)), name, times, events.habits)


def listed_ids(path: Path, field: str, known: Collection[str]) -> frozenset[str]:
    """The ids on the lines of a file, or in a table's column `field`."""
    from .cells import BadCell, id_text
    from .documents import find_sources
    from .tables import DELIMITED, PLAIN, Source

    ids, split = set(), splitter(known)
    for source in find_sources([path], [field]):
        if source.format == DELIMITED and not _has_columns(source, ReadSettings(field=field)):
            lines = Source(source.file, PLAIN)  # One column needs no header.
            if not any(set(line) & set(",;\t") for _, (line,) in lines.rows([])):
                source = lines
        source.check([field])
        for number, (cell,) in source.rows([field]):
            try:
                ids.update(
                    line_ids(cell, split, known) if source.format == PLAIN else [id_text(cell)]
                )
            except BadCell as error:
                raise InputError(f"{source.place(number)}: a cell {error}") from None
    if not (ids := ids - {""}):
        raise InputError(f"{path} lists no candidates")
    if unknown := sorted(ids.difference(known)):
        from ..common.progress import warn  # Importing rich would delay every first answer.

        warn(
            f"The model has never seen {len(unknown):,} of the {len(ids):,} candidates, such as "
            f"{unknown[0]!r}. They can be named only after a line that holds them."
        )
    return frozenset(ids)


def _saved(settings: ReadSettings, known: Container[str], habits: Habits) -> Iterator[Query]:
    from .documents import documents_of, find_files
    from .tables import PLAIN

    files = find_files(settings, quiet=True)
    if settings.has_events:
        from .events import events_of

        events = events_of(files, settings, quiet=True, as_given=True, known=known, habits=habits)
        if not settings.ties:
            events.warn_of_ties()
        yield from group_queries(events)
        return
    for source in files["train"]:
        if source.format == PLAIN:
            with named(source.file, "the text"):
                yield from map(Query, text_lines(source.file))
        else:
            rows = documents_of(source, settings.field, blanks=True)
            yield from (Query(row.items or row.text) for row in rows)


def _as_trained(settings: ReadSettings, then: Remembered) -> ReadSettings:
    """`settings` with the folder's flags where none are given, if the files have its columns."""
    from .documents import find_sources

    # Numbers would fit any lines with spaces, so only names are taken over.
    has_named_columns = then.flags.columns != [DEFAULT_FIELD] and not then.flags.field.isdecimal()
    if settings.columns == [DEFAULT_FIELD] and has_named_columns:
        sources = find_sources(settings.text, then.flags.columns)
        if all(_has_columns(source, then.flags) for source in sources):
            settings = then.columns_for(settings)
    return then.reading_for(settings)


def _has_columns(source: "Source", settings: ReadSettings) -> bool:
    from .tables import PLAIN

    with suppress(InputError):
        source.check(settings.columns)
        return source.format != PLAIN
    return False


def _opens_table(first_line: Path, then: ReadSettings) -> bool:
    """Whether the first line is a header, or an object, with the columns that were trained on."""
    if not then.has_events or then.field.isdecimal():
        return False
    text = first_line.read_text("utf-8", "replace").replace("\0", "")  # UTF-16 has nulls.
    if then.field.rpartition(".")[2].lower() not in text.lower():
        return False
    from .tables import DELIMITED, JSON_LINES, Source

    return _has_columns(Source(first_line, JSON_LINES if "{" in text[:4] else DELIMITED), then)
