"""Chosen columns of CSV, TSV, JSON, JSON Lines, Parquet and Arrow files, and of data frames."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple
from uuid import UUID

import ijson
import numpy as np
import pyarrow as pa
import pyarrow.parquet

from ..common.errors import InputError
from ..common.text import (
    ARROW,
    PARQUET,
    Malformed,
    binary_format,
    named,
    text_lines,
)
from .columns import (
    Batch,
    Column,
    NoColumn,
    Rows,
    batch_of,
    nested_names,
    no_column,
    place_of,
    places_of,
)
from .csv_layout import first_lines, is_delimited, layout_of
from .delimited import csv_batches
from .folders import COMPRESSED
from .lines import quoted, read_lines

if TYPE_CHECKING:  # Plain text should not wait for it.
    import pandas as pd

PLAIN, DELIMITED, JSON, JSON_LINES = "plain text", "CSV or TSV", "JSON", "JSON Lines"
FRAME = "a data frame"
BY_SUFFIX = {
    **dict.fromkeys((".csv", ".tsv", ".tab"), DELIMITED),
    **dict.fromkeys((".jsonl", ".ndjson"), JSON_LINES),
    ".json": JSON,
}
_ROWS_AT_A_TIME, _DOCUMENTS_AT_A_TIME = 100_000, 1_024
_OPENS_RECORDS = re.compile(r'\s*(\[\s*\{\s*"|\{\s*\n\s*")')
_ABSENT = object()
_parse_json = json.JSONDecoder(strict=False).decode


class Source(NamedTuple):
    """A file, and how it is read."""

    file: Path
    format: str
    frame: "pd.DataFrame | None" = None
    chats: str = ""
    """The column to read, in a table of chats that has no `text`."""

    def rows(self, names: Sequence[str]) -> Rows:
        """The cells under `names`, after the number of their line or row. Plain text has one."""
        with named(self.file, "the text"):
            if self.format == PLAIN:
                yield from _plain(self.file)
            elif self.format in (JSON, JSON_LINES):
                yield from _fields(self, names)
            else:
                for numbers, columns in self.batches(names, small=True):
                    cells = zip(*map(python_cells, columns), strict=True)
                    yield from zip(numbers.tolist(), cells, strict=True)

    def batches(self, names: Sequence[str], *, small: bool = False) -> Iterator[Batch]:
        """The same as `rows`, by the column, which is many times faster."""
        with named(self.file, "the text"):
            if self.format in (PARQUET, ARROW, FRAME):
                size = _DOCUMENTS_AT_A_TIME if small else 5 * _ROWS_AT_A_TIME
                yield from _columnar(self, names, size)
            elif self.format == DELIMITED:
                yield from csv_batches(self.file, layout_of(self.file, names), small=small)
            else:
                yield from batched(self.rows(names))

    def check(self, names: Sequence[str]) -> None:
        """Raise `NoColumn` unless the table has them. Plain text does for a single one."""
        if self.format == PLAIN and len(names) > 1:
            raise self.without_columns(names)
        if self.format == DELIMITED:
            with named(self.file, "the text"):
                layout_of(self.file, names)
            return
        seen: set[int] = set()
        for _, cells in self.rows(names):  # A JSON object may leave a key out.
            seen.update(at for at, cell in enumerate(cells) if cell is not None)
            if len(seen) == len(cells):
                return

    def without_columns(self, names: Sequence[str]) -> NoColumn:
        first = next((cells[0] for _, cells in self.rows(names)), "")
        return NoColumn(
            f"{self.file} has no column {' or '.join(map(repr, names))}: it reads as plain text, "
            f"and starts with {quoted(first)}. Without a header, name columns by number, from 1"
        )

    def place(self, number: int) -> str:
        unit = "line" if self.format in (PLAIN, DELIMITED, JSON_LINES) else "row"
        return f"{self.file}, {unit} {number}"

    def refusal(self, number: int, column: str, reason: object) -> InputError:
        return InputError(f"{self.place(number)}: the column {column!r} {reason}")


def source_of(file: Path, names: Sequence[str]) -> Source:
    """Tell a file's format by its start, and then by its name. With no `names` it is plain text."""
    if not names:
        return Source(file, PLAIN)
    with named(file, "the text"):
        if (binary := binary_format(file)) in (PARQUET, ARROW):
            return Source(file, binary)
        start = _start(file)
    suffix = Path(file.stem if file.suffix.lower() in COMPRESSED else file).suffix.lower()
    by_name = BY_SUFFIX.get(suffix, PLAIN)
    if _OPENS_RECORDS.match("".join(start)):
        return Source(file, JSON)
    if start and _is_object(start[0]) and (by_name != PLAIN or all(map(_opens_object, start[:2]))):
        return Source(file, JSON_LINES)
    if by_name == PLAIN and is_delimited(start, names):
        return Source(file, DELIMITED)
    return Source(file, by_name)


def batched(rows: Rows) -> Iterator[Batch]:
    while some := list(islice(rows, _ROWS_AT_A_TIME)):
        numbers, cells = zip(*some, strict=True)
        yield Batch(np.array(numbers), list(zip(*cells, strict=True)))


def python_cells(column: Column) -> Sequence[Any]:
    """Times become text, in UTC, as in the other formats. So do bytes, and UUIDs kept as bytes."""
    if not isinstance(column, pa.Array):
        return column
    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp(column.type.unit))
    if pa.types.is_temporal(column.type):
        column = column.cast(pa.string())
    return [_decoded(cell) if isinstance(cell, bytes) else cell for cell in column.to_pylist()]


def _decoded(cell: bytes) -> str | UUID:
    with suppress(UnicodeError):
        if (text := cell.decode()).isprintable() or len(cell) != 16:
            return text
    return UUID(bytes=cell) if len(cell) == 16 else "\0"  # Which is refused as no text.


def _start(file: Path) -> list[str]:
    return first_lines(filter(str.strip, text_lines(file, cut_long=True)))


def _opens_object(line: str) -> bool:
    return line.lstrip().startswith("{")


def _is_object(line: str) -> bool:
    try:
        return isinstance(_parse_json(line), dict)
    except (ValueError, RecursionError):
        return False


def _plain(file: Path) -> Rows:
    return ((line.number, (line.text,)) for line in read_lines(file) if line.text)


def _fields(source: Source, names: Sequence[str]) -> Rows:
    """The values of each object under `names`. A dot in a name leads into an inner object.

    A key that an object lacks is like one with null, as long as some object has it.
    """
    keys: dict[str, None] = {}
    unseen = dict.fromkeys(names)
    for number, record in (_json if source.format == JSON else _json_lines)(source.file):
        if isinstance(record, str) and source.format == JSON and len(names) == 1:
            record = {names[0]: record}
        if not isinstance(record, dict):
            raise NoColumn(f"{source.place(number)}: not an object with named fields")
        cells = []
        for name in names:
            cell = record[name] if name in record else _lookup(record, name, source.place(number))
            if cell is not _ABSENT:
                unseen.pop(name, None)
            elif name in unseen:
                keys |= dict.fromkeys(_dotted_keys(record))
            cells.append(None if cell is _ABSENT else cell)
        yield number, cells
    if unseen and keys:
        raise no_column(next(iter(unseen)), names, keys, source.file)


def _lookup(record: dict[str, Any], name: str, where: str) -> object:
    if name in record:
        return record[name]
    for key, inner in record.items():
        if isinstance(inner, dict) and name.startswith(f"{key}."):
            return _lookup(inner, name.removeprefix(f"{key}."), where)
    at = place_of(list(record), name, where)
    return _ABSENT if at is None else list(record.values())[at]


def _dotted_keys(record: dict[str, Any]) -> Iterator[str]:
    for key, value in record.items():
        if isinstance(value, dict) and value:
            yield from (f"{key}.{inner}" for inner in value)
        else:
            yield key


def _json_lines(file: Path) -> Iterator[tuple[int, object]]:
    for number, (line,) in _plain(file):
        try:
            record = _parse_json(line)
        except RecursionError:
            raise Malformed(number, "nested too deeply") from None
        except ValueError as error:
            reason = getattr(error, "msg", "a number is too long")
            advice = "JSON Lines has one whole object on each line"
            raise Malformed(number, f"not valid JSON ({reason}); {advice}") from None
        yield number, record


def _json(file: Path) -> Iterator[tuple[int, object]]:
    """An array of objects, or objects one after another."""
    if not (start := _start(file)):
        return
    prefix = "item" if start[0].lstrip().startswith("[") else ""
    pieces = (piece.replace("\x1a", "").encode() for piece in text_lines(file, cut_long=True))
    number = 0
    try:
        for record in ijson.items(ijson.from_iter(pieces), prefix, multiple_values=True):
            number += 1
            yield number, record
    except (ijson.JSONError, UnicodeError) as error:
        reason = str(error).partition("\n")[0]
        advice = "JSON has no NaN, no comments and no comma before a bracket"
        raise InputError(f"{file}, row {number + 1}: not valid JSON ({reason}); {advice}") from None


def _columnar(source: Source, names: Sequence[str], size: int) -> Iterator[Batch]:
    if (frame := source.frame) is not None:
        places = places_of(list(map(str, frame.columns)), names, source.file)
        for done in range(0, len(frame), size):
            rows = frame.iloc[done : done + size]
            columns = [_from_pandas(rows.iloc[:, int(at)]) for at in places]
            yield Batch(np.arange(len(rows)) + done + 1, columns)
        return
    done = 0
    try:
        with source.file.open("rb") as raw:
            if source.format == PARQUET:
                # Spark's INT96 times would wrap around in 2262, were they read as nanoseconds.
                parquet = pyarrow.parquet.ParquetFile(
                    raw, buffer_size=2**20, pre_buffer=False, coerce_int96_timestamp_unit="us"
                )
                header = nested_names(parquet.schema_arrow)
                places = places_of(header, names, source.file)
                wanted = [header[at] for at in places if isinstance(at, int)]
                batches = parquet.iter_batches(size, columns=wanted, use_threads=False)
            else:
                if raw.peek().startswith(b"ARROW1"):
                    arrow = pa.ipc.open_file(raw)
                    batches = map(arrow.get_batch, range(arrow.num_record_batches))
                else:
                    batches = arrow = pa.ipc.open_stream(raw)
                header = nested_names(arrow.schema)
                places = places_of(header, names, source.file)
            for batch in batches:
                batch.validate(full=True)
                yield batch_of(done, batch, header, places)
                done += len(batch)
    except (pa.ArrowException, OSError) as error:
        causes = "is damaged, is compressed as a whole, or holds bytes that are not text"
        raise InputError(f"{source.file} {causes} ({error})") from None


def _from_pandas(column: "pd.Series") -> Column:
    if column.dtype == object:  # Its cells may be of several types.
        return column.where(column.notna(), None).tolist()
    array = pa.array(column)
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
