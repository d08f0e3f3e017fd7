"""Named columns from CSV, TSV, JSON, JSON Lines, Parquet and Arrow files, a row at a time."""

import csv
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import ijson
import pyarrow as pa
import pyarrow.parquet

from ..common.errors import InputError
from ..common.text import (
    ARROW,
    PARQUET,
    Malformed,
    binary_format,
    delimiter,
    named,
    table_rows,
    text_lines,
)
from .folders import COMPRESSED, some_of
from .lines import quoted, read_lines

PLAIN, DELIMITED, JSON, JSON_LINES = "plain text", "CSV or TSV", "JSON", "JSON Lines"
BY_SUFFIX = {
    **dict.fromkeys((".csv", ".tsv", ".tab"), DELIMITED),
    **dict.fromkeys((".jsonl", ".ndjson"), JSON_LINES),
    ".json": JSON,
}
_HEADER_WITHIN = 20
_ROWS_AT_A_TIME = 1_024
_OPENS_RECORDS = re.compile(r'\s*(\[\s*\{\s*"|\{\s*\n\s*")')
_IN_QUOTES = re.compile(r'"((?:[^"]|"")*)"')

Rows = Iterator[tuple[int, Sequence[Any]]]


class NoColumn(InputError):
    """A table lacks a column that was asked for."""


class Source(NamedTuple):
    """A file, and how it is read."""

    file: Path
    format: str

    def rows(self, names: Sequence[str]) -> Rows:
        """The cells under `names`, after the number of their line or row. Plain text has one."""
        with named(self.file, "the text"):
            yield from _READERS[self.format](self.file, names)

    def check(self, names: Sequence[str]) -> None:
        """Raise `NoColumn` unless the first row has them. Plain text does for a single one."""
        if self.format == PLAIN and len(names) > 1:
            raise self.without_columns(names)
        next(self.rows(names), None)

    def without_columns(self, names: Sequence[str]) -> NoColumn:
        first = next((cells[0] for _, cells in self.rows(names)), "")
        return NoColumn(
            f"{self.file} has no column {' or '.join(map(repr, names))}: it reads as plain text, "
            f"and starts with {quoted(first)}"
        )

    def place(self, number: int) -> str:
        unit = "line" if self.format in (PLAIN, DELIMITED, JSON_LINES) else "row"
        return f"{self.file}, {unit} {number}"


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
    if by_name == PLAIN and _has_header(start, names):
        return Source(file, DELIMITED)
    return Source(file, by_name)


def _start(file: Path) -> list[str]:
    return list(islice(filter(str.strip, text_lines(file, cut_long=True)), _HEADER_WITHIN))


def _opens_object(line: str) -> bool:
    return line.lstrip().startswith("{")


def _is_object(line: str) -> bool:
    try:
        return isinstance(json.loads(line, strict=False), dict)
    except (ValueError, RecursionError):
        return False


def _has_header(start: Sequence[str], names: Sequence[str]) -> bool:
    """Whether a file under any name opens as a table with one of these columns does."""
    with suppress(csv.Error):
        rows = list(csv.reader(start, delimiter=delimiter(start[:1])))
        if len(rows) > 1 and len(rows[0]) > 1 and any(_matches(rows[0], name) for name in names):
            return sum(len(row) == len(rows[0]) for row in rows[1:]) >= 0.75 * len(rows[1:])
    return False


def _matches(header: Sequence[str], name: str) -> list[int]:
    """Outer blanks do not count, nor does case unless it tells two columns apart."""
    exact = [at for at, cell in enumerate(header) if cell.strip() == name]
    return exact or [at for at, cell in enumerate(header) if cell.strip().lower() == name.lower()]


def _places(header: Sequence[str], names: Sequence[str], where: object) -> list[int]:
    places = []
    for name in names:
        found = _matches(header, name)
        if found[1:]:
            raise InputError(f"{where}: {len(found)} columns are named {name!r}; rename one")
        if not found:
            flag = "--field" if name == names[0] else "--group or --order"
            listed = some_of(map(quoted, header), 30) or "none"
            raise NoColumn(f"{where}: no column {name!r}; choose with {flag} (it has {listed})")
        places += found
    return places


def _plain(file: Path, names: Sequence[str]) -> Rows:
    return ((line.number, (line.text,)) for line in read_lines(file) if line.text)


def _delimited(file: Path, names: Sequence[str]) -> Rows:
    # Not pyarrow's reader: after a quote that is never closed it takes the next rows for text.
    titles, mark, header = _header(file, names)
    if not header:
        return
    places, width = _places(header, names, file), len(header)
    # Many writers of TSV quote nothing, and then a cell may start with a quotation mark.
    bare = mark == "\t" and width > 1 and _has_even_lines(file, titles)
    lines = ("\n" if at < titles else line for at, line in enumerate(text_lines(file)))
    quoting = csv.QUOTE_NONE if bare else csv.QUOTE_MINIMAL
    rows = table_rows(lines, delimiter=mark, quoting=quoting, skipinitialspace=True)
    for number, cells in islice(rows, 1, None):
        if len(cells) != width and (len(cells) < width or any(map(str.strip, cells[width:]))):
            reason = f"{len(cells)} cells where the header has {width}"
            raise Malformed(number, f"{reason}; put quotes around a cell that holds {mark!r}")
        if bare:
            cells = [_unquoted(cell) for cell in cells]
        if cells[:width] != header:  # Files that were joined repeat it.
            yield number, [cells[place] for place in places]


def _header(file: Path, names: Sequence[str]) -> tuple[int, str, list[str]]:
    """The number of lines above the header, the delimiter, and the header's cells.

    Lines above it are titles only if they have fewer cells. Otherwise a row of data could pass
    for the header.
    """
    widest = 0
    best: tuple[int, str, list[str]] = (0, ",", [])
    for at, line in enumerate(islice(text_lines(file), _HEADER_WITHIN)):
        mark = delimiter([_IN_QUOTES.sub("", line)])
        if mark not in line and ".tsv" in file.name.lower():
            mark = "\t"
        cells = next(csv.reader([line[:100_000]], delimiter=mark, skipinitialspace=True), [])
        while cells and not cells[-1].strip():
            cells.pop()
        if (filled := sum(bool(cell.strip()) for cell in cells)) > widest:
            if any(_matches(cells, name) for name in names):
                return at, mark, cells
            if widest < 2:
                best = at, mark, cells
            widest = filled
    return best


def _has_even_lines(file: Path, titles: int) -> bool:
    lines = filter(str.strip, islice(text_lines(file), titles, None))
    tabs = next(lines).count("\t")
    return all(line.count("\t") == tabs for line in lines)


def _unquoted(cell: str) -> str:
    whole = cell.startswith('"') and _IN_QUOTES.fullmatch(cell)
    return whole[1].replace('""', '"') if whole else cell


def _json_lines(file: Path, names: Sequence[str]) -> Rows:
    for number, (line,) in _plain(file, names):
        try:
            record = json.loads(line, strict=False)
        except RecursionError:
            raise Malformed(number, "nested too deeply") from None
        except ValueError as error:
            reason = getattr(error, "msg", "a number is too long")
            advice = "JSON Lines has one whole object on each line"
            raise Malformed(number, f"not valid JSON ({reason}); {advice}") from None
        yield number, _cells(record, names, f"{file}, line {number}")


def _json(file: Path, names: Sequence[str]) -> Rows:
    """An array of objects, or objects one after another."""
    if not (start := _start(file)):
        return
    prefix = "item" if start[0].lstrip().startswith("[") else ""
    pieces = (piece.replace("\x1a", "").encode() for piece in text_lines(file, cut_long=True))
    number = 0
    try:
        for record in ijson.items(ijson.from_iter(pieces), prefix, multiple_values=True):
            number += 1
            is_text = isinstance(record, str) and len(names) == 1
            yield number, [record] if is_text else _cells(record, names, f"{file}, row {number}")
    except (ijson.JSONError, UnicodeError) as error:
        reason = str(error).partition("\n")[0]
        advice = "JSON has no NaN, no comments and no comma before a bracket"
        raise InputError(f"{file}, row {number + 1}: not valid JSON ({reason}); {advice}") from None


def _cells(record: Any, names: Sequence[str], where: str) -> list[Any]:
    if not isinstance(record, dict):
        raise NoColumn(f"{where}: not an object with named fields")
    if all(name in record for name in names):
        return [record[name] for name in names]
    values = list(record.values())
    return [values[place] for place in _places(list(record), names, where)]


def _columnar(file: Path, names: Sequence[str]) -> Rows:
    number = 0
    try:
        for batch in _batches(file, names):
            places = _places(batch.schema.names, names, file)
            for cells in zip(*(_values(batch.column(place)) for place in places), strict=True):
                number += 1
                yield number, cells
    except (pa.ArrowException, OSError, UnicodeError) as error:
        causes = "is damaged, is compressed as a whole, or holds bytes that are not text"
        raise InputError(f"{file} {causes} ({error})") from None


def _batches(file: Path, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
    with file.open("rb") as raw:
        start = raw.peek()
        if start.startswith(b"ARROW1"):
            arrow = pa.ipc.open_file(raw)
            yield from map(arrow.get_batch, range(arrow.num_record_batches))
        elif start.startswith(b"\xff"):
            yield from pa.ipc.open_stream(raw)
        else:
            parquet = pyarrow.parquet.ParquetFile(raw, buffer_size=2**20, pre_buffer=False)
            header = parquet.schema_arrow.names
            own = [header[place] for place in _places(header, names, file)]
            yield from parquet.iter_batches(_ROWS_AT_A_TIME, columns=own, use_threads=False)


def _values(column: pa.Array) -> list[Any]:
    """Times become text, in UTC, as in the other formats."""
    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp(column.type.unit))
    if pa.types.is_temporal(column.type) or pa.types.is_binary(column.type):
        column = column.cast(pa.string())
    return list(column.to_pylist())


_READERS: dict[str, Callable[[Path, Sequence[str]], Rows]] = {
    PLAIN: _plain,
    DELIMITED: _delimited,
    JSON_LINES: _json_lines,
    JSON: _json,
    PARQUET: _columnar,
    ARROW: _columnar,
}
