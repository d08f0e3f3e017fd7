"""Chosen columns of CSV, TSV, JSON, JSON Lines, Parquet and Arrow files, and of data frames."""

import csv
import json
import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias
from urllib.parse import unquote
from uuid import UUID

import ijson
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from ..common.errors import InputError
from ..common.text import (
    ARROW,
    MAX_LINE,
    PARQUET,
    Malformed,
    binary_format,
    decompressed,
    delimiter,
    named,
    table_rows,
    text_lines,
)
from .folders import COMPRESSED, some_of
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
_HEADER_WITHIN = 20
_BYTES_AT_A_TIME, _ROWS_AT_A_TIME, _DOCUMENTS_AT_A_TIME = 2**25, 100_000, 1_024
_COLONS, _FOR_COLONS = "::", "\x1f"  # CSV parsers take a delimiter of one character.
_OPENS_RECORDS = re.compile(r'\s*(\[\s*\{\s*"|\{\s*\n\s*")')
_parse_json = json.JSONDecoder(strict=False).decode
_IN_QUOTES = re.compile(r'"((?:[^"]|"")*)"')

Rows = Iterator[tuple[int, Sequence[Any]]]
Column: TypeAlias = pa.Array | Sequence[object]


class Batch(NamedTuple):
    numbers: np.ndarray
    """Of the lines or rows."""
    columns: list[Column]


class NoColumn(InputError):
    """A table lacks a column that was asked for."""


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
            elif self.format == DELIMITED:
                yield from _delimited(self.file, _layout(self.file, names))
            elif self.format in (JSON, JSON_LINES):
                yield from _fields(self, names)
            else:
                for numbers, columns in _columnar(self, names, _DOCUMENTS_AT_A_TIME):
                    cells = zip(*map(python_cells, columns), strict=True)
                    yield from zip(numbers.tolist(), cells, strict=True)

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        """The same as `rows`, by the column, which is many times faster."""
        with named(self.file, "the text"):
            if self.format in (PARQUET, ARROW, FRAME):
                yield from _columnar(self, names, 5 * _ROWS_AT_A_TIME)
            elif self.format == DELIMITED:
                layout = _layout(self.file, names)
                if (done := (yield from _regular_lines(self.file, layout))) is not None:
                    yield from batched(_delimited(self.file, layout, after=done))
            else:
                yield from batched(self.rows(names))

    def check(self, names: Sequence[str]) -> None:
        """Raise `NoColumn` unless the table has them. Plain text does for a single one."""
        if self.format == PLAIN and len(names) > 1:
            raise self.without_columns(names)
        if self.format == DELIMITED:
            with named(self.file, "the text"):
                _layout(self.file, names)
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
    if by_name == PLAIN and _is_delimited(start, names):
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
    return _first(filter(str.strip, text_lines(file, cut_long=True)))


def _first(lines: Iterable[str]) -> list[str]:
    """A bad line after the first is reported when its turn comes."""
    lines = iter(lines)
    first = list(islice(lines, 1))
    with suppress(Malformed):
        first.extend(islice(lines, _HEADER_WITHIN - 1))
    return first


def _opens_object(line: str) -> bool:
    return line.lstrip().startswith("{")


def _is_object(line: str) -> bool:
    try:
        return isinstance(_parse_json(line), dict)
    except (ValueError, RecursionError):
        return False


def _is_delimited(start: Sequence[str], names: Sequence[str]) -> bool:
    """Whether a file under any name opens as a table with one of these columns does."""
    if all(map(str.isdecimal, names)):
        return True
    with suppress(csv.Error):
        mark = _mark(start[0] if start else "", names)
        lines = (line.replace(_COLONS, _FOR_COLONS) for line in start or [""])
        header, *rows = csv.reader(lines, delimiter=mark, skipinitialspace=True)
        if rows and len(header) > 1 and any(_matches(header, name) for name in names):
            return sum(len(row) == len(header) for row in rows) >= 0.75 * len(rows)
    return False


def _mark(line: str, names: Sequence[str]) -> str:
    """What parts the cells of a table's first line."""
    line = _IN_QUOTES.sub("", line)
    mark = delimiter([line])
    if line.count(_COLONS) > line.count(mark):
        return _FOR_COLONS
    is_spaced = mark not in line and (len(names) > 1 or names[0].isdecimal())
    return " " if is_spaced and " " in line.strip() else mark


def _split(line: str, mark: str) -> list[str]:
    if mark == _FOR_COLONS:
        return line.rstrip("\r\n").split(_COLONS)
    return next(csv.reader([line[:100_000]], delimiter=mark, skipinitialspace=True), [])


def _matches(header: Sequence[str], name: str) -> list[int]:
    """Outer blanks do not count. Nor do case and RecBole's `:type`, unless they tell two apart."""
    header = [cell.strip() for cell in header]
    typed = re.compile(rf"{re.escape(name)}(:(token|float)(_seq)?)?", re.IGNORECASE)
    exact = [at for at, cell in enumerate(header) if cell == name]
    return exact or [at for at, cell in enumerate(header) if typed.fullmatch(cell)]


def _place(header: Sequence[str], name: str, where: object) -> int | None:
    found = _matches(header, name)
    if len(found) > 1:
        raise InputError(f"{where}: {len(found)} columns are named {name!r}; rename one")
    if not found and name.isdecimal() and 1 <= int(name) <= len(header):
        return int(name) - 1
    return found[0] if found else None


def _no_column(name: str, names: Sequence[str], header: Iterable[str], where: object) -> NoColumn:
    flag = "--field" if name == names[0] else "--group or --order"
    has = some_of(map(quoted, header), 30) or "none"
    return NoColumn(
        f"{where}: no column {name!r}; choose with {flag}, by name or by number (it has {has})"
    )


def _places(header: Sequence[str], names: Sequence[str], file: Path) -> list[int | str]:
    """Each column's place, or the value that a folder such as Spark's `day=2024-01-31` gives."""
    folders = dict(part.split("=", 1) for part in file.absolute().parent.parts if "=" in part)
    places: list[int | str] = []
    for name in names:
        if (place := _place(header, name, file)) is not None:
            places.append(place)
        elif name in folders:
            places.append(unquote(folders[name]).replace("__HIVE_DEFAULT_PARTITION__", ""))
        else:
            raise _no_column(name, names, [*header, *folders], file)
    if len(set(numbers := [at for at in places if isinstance(at, int)])) < len(numbers):
        raise InputError("--field, --group and --order must name different columns")
    return places


def _plain(file: Path) -> Rows:
    return ((line.number, (line.text,)) for line in read_lines(file) if line.text)


class _CsvLayout(NamedTuple):
    """Of a CSV file."""

    above: int
    """The lines above the first row of data."""
    mark: str
    width: int
    header: list[str]
    places: list[int | str]


def _layout(file: Path, names: Sequence[str]) -> _CsvLayout:
    """Lines above the header are titles only with fewer cells, or data could pass for it."""
    start = _first(text_lines(file))
    by_number = all(map(str.isdecimal, names))
    best, widest = _CsvLayout(0, ",", 0, [], []), 0
    for at, line in enumerate(start):
        mark = _mark(line, names)
        if mark == " " and any(_mark(row, names) != " " for row in start[at:] if row.strip()):
            mark = ","  # The spaces of a title.
        if mark in ", " and "," not in line and ".tsv" in file.name.lower():
            mark = "\t"
        cells = _split(line, mark)
        while cells and not cells[-1].strip() and not by_number:
            cells.pop()
        is_comment = by_number and line.startswith(("#", "%"))
        if (filled := sum(bool(cell.strip()) for cell in cells)) <= widest or is_comment:
            continue
        layout = _CsvLayout(at + 1, mark, len(cells), cells, [])
        if by_number and max(map(int, names)) <= len(cells) and min(map(int, names)) > 0:
            if not _is_header(cells, [_split(row, mark) for row in start[at + 1 :]]):
                layout = _CsvLayout(at, mark, len(cells), [], [])
            best = layout
            break
        is_named = any(_matches(cells, name) for name in names)
        if is_named or widest < 2:
            best = layout
        if is_named:
            break
        widest = filled
    header = best.header or [""] * best.width
    return best._replace(places=_places(header, names, file)) if best.width else best


def _is_header(first: list[str], rows: list[list[str]]) -> bool:
    """It counts from 0, as pandas does, or has no number, and a word above a column of numbers."""
    if [cell for cell in first if cell] == list(map(str, range(len(first) - (not first[0])))):
        return True
    rows = [row for row in rows if len(row) == len(first)]
    numbered = (all(re.search("[0-9]", row[at]) for row in rows) for at in range(len(first)))
    above_numbers = [cell for cell, is_numbered in zip(first, numbered, strict=True) if is_numbered]
    is_word = any(not re.search("[0-9]", cell) for cell in above_numbers)
    return bool(rows) and is_word and not any(re.match(r"\s*[0-9]", cell) for cell in first)


def _regular_lines(file: Path, layout: _CsvLayout) -> Generator[Batch, None, int | None]:
    """Let pyarrow parse blocks whose lines are whole rows. Returns the line where that ends.

    After a quote that is never closed pyarrow takes the next rows for text, and it knows no line
    numbers. So whatever is out of the ordinary is left to `_delimited`.
    """
    mark = layout.mark
    plain, within = rf"[^{mark}\r\n\x00", mark if mark in ("\t", _FOR_COLONS) else ""
    cell = rf'(?:"(?:[^"{within}\r\n\x00]|"")*"| *(?:{plain}" ]{plain}]*)?)'
    regular = rf"\A(?:{cell}(?:[{mark}]{cell})*\r?\n)*\z"
    names = list(map(str, range(layout.width)))
    wanted = [names[at] for at in layout.places if isinstance(at, int)]
    options = {
        "read_options": pyarrow.csv.ReadOptions(use_threads=False, column_names=names),
        "parse_options": pyarrow.csv.ParseOptions(delimiter=mark, ignore_empty_lines=False),
        "convert_options": pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(wanted, pa.string()), include_columns=wanted
        ),
    }
    done = layout.above
    with decompressed(file) as stream:
        top = b"".join(stream.readline(MAX_LINE) for _ in range(done))
        if not wanted or re.search(rb"\0|\r[^\n]", top):
            return done
        while block := stream.read(_BYTES_AT_A_TIME) + stream.readline(MAX_LINE):
            if not block.endswith(b"\n") and not stream.peek(1):
                block += b"\n"
            if mark == _FOR_COLONS:
                block = block.replace(_COLONS.encode(), mark.encode())
            try:
                is_odd = not block.isascii() and "\ufeff" in block.decode()
                is_odd = is_odd or (mark == " " and re.search(rb"[ \n] |\A ", block) is not None)
                if is_odd or not pc.match_substring_regex(pa.scalar(block), regular).as_py():
                    return done
                table = pyarrow.csv.read_csv(pa.py_buffer(block), **options).combine_chunks()
            except (pa.ArrowInvalid, UnicodeError):
                return done
            if layout.header and pc.index(table[0], layout.header[int(wanted[0])]).as_py() >= 0:
                return done
            yield _batch(done, table.to_batches()[0], names, layout.places)
            done += len(table)
    return None


def _delimited(file: Path, layout: _CsvLayout, after: int = 0) -> Rows:
    above, mark, width, header, places = layout
    if not width:
        return
    # Many writers of TSV quote nothing, and then a cell may start with a quotation mark.
    bare = mark == _FOR_COLONS or (mark == "\t" and width > 1 and _has_even_lines(file, layout))
    skipped = max(above, after)
    lines = ("\n" if at < skipped else line for at, line in enumerate(text_lines(file)))
    if mark == _FOR_COLONS:
        lines = (line.replace(_COLONS, _FOR_COLONS) for line in lines)
    for number, cells in table_rows(
        lines,
        delimiter=mark,
        quoting=csv.QUOTE_NONE if bare else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
    ):
        if len(cells) != width and (len(cells) < width or any(map(str.strip, cells[width:]))):
            reason = f"{len(cells)} cells where the {'header' if header else 'first row'} has"
            raise Malformed(
                number, f"{reason} {width}; put quotes around a cell that holds the delimiter"
            )
        if bare:
            cells = [_unquoted(cell) for cell in cells]
        if cells[:width] != header:  # Files that were joined repeat it.
            yield number, [cells[at] if isinstance(at, int) else at for at in places]


def _has_even_lines(file: Path, layout: _CsvLayout) -> bool:
    lines = filter(str.strip, islice(text_lines(file), layout.above - bool(layout.header), None))
    tabs = next(lines).count("\t")
    return all(line.count("\t") == tabs for line in lines)


def _unquoted(cell: str) -> str:
    whole = cell.startswith('"') and _IN_QUOTES.fullmatch(cell)
    return whole[1].replace('""', '"') if whole else cell


def _fields(source: Source, names: Sequence[str]) -> Rows:
    """A key that an object lacks is like one with null, as long as some object has it."""
    keys: dict[str, None] = {}
    unseen = dict.fromkeys(names)
    for number, record in (_json if source.format == JSON else _json_lines)(source.file):
        if isinstance(record, str) and source.format == JSON and len(names) == 1:
            record = {names[0]: record}
        if not isinstance(record, dict):
            raise NoColumn(f"{source.place(number)}: not an object with named fields")
        for name in names:
            if name not in record:
                if (at := _place(list(record), name, source.place(number))) is None:
                    keys |= dict.fromkeys(record) if name in unseen else {}
                    continue
                record[name] = list(record.values())[at]
            unseen.pop(name, None)
        yield number, list(map(record.get, names))
    if unseen and keys:
        raise _no_column(next(iter(unseen)), names, keys, source.file)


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
        places = _places(list(map(str, frame.columns)), names, source.file)
        for done in range(0, len(frame), size):
            rows = frame.iloc[done : done + size]
            columns = [_from_pandas(rows.iloc[:, int(at)]) for at in places]
            yield Batch(np.arange(len(rows)) + done + 1, columns)
        return
    done = 0
    try:
        with source.file.open("rb") as raw:
            if source.format == PARQUET:
                parquet = pyarrow.parquet.ParquetFile(raw, buffer_size=2**20, pre_buffer=False)
                header = parquet.schema_arrow.names
                places = _places(header, names, source.file)
                wanted = [header[at] for at in places if isinstance(at, int)]
                batches = parquet.iter_batches(size, columns=wanted, use_threads=False)
            else:
                is_file = raw.peek().startswith(b"ARROW1")
                batches = arrow = (pa.ipc.open_file if is_file else pa.ipc.open_stream)(raw)
                if is_file:
                    batches = map(arrow.get_batch, range(arrow.num_record_batches))
                places = _places(header := arrow.schema.names, names, source.file)
            for batch in batches:
                batch.validate(full=True)
                yield _batch(done, batch, header, places)
                done += len(batch)
    except (pa.ArrowException, OSError) as error:
        causes = "is damaged, is compressed as a whole, or holds bytes that are not text"
        raise InputError(f"{source.file} {causes} ({error})") from None


def _batch(done: int, rows: pa.RecordBatch, header: list[str], places: list[int | str]) -> Batch:
    columns = [
        rows.column(header[at]) if isinstance(at, int) else pa.repeat(at, len(rows))
        for at in places
    ]
    return Batch(np.arange(len(rows)) + done + 1, columns)


def _from_pandas(column: "pd.Series") -> Column:
    if column.dtype == object:  # Its cells may be of several types.
        return column.where(column.notna(), None).tolist()
    array = pa.array(column)
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
