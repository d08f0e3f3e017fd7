"""CSV and TSV: finding the header and the delimiter, and reading the rows."""

import csv
import re
from collections.abc import Generator, Iterable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ..common.text import MAX_LINE, Malformed, decompressed, delimiter, table_rows, text_lines
from .columns import Batch, Rows, batch_of, matches, places_of

_HEADER_WITHIN = 20
_BYTES_AT_A_TIME = 2**25
_COLONS, _FOR_COLONS = "::", "\x1f"  # CSV parsers take a delimiter of one character.
_IN_QUOTES = re.compile(r'"((?:[^"]|"")*)"')


class CsvLayout(NamedTuple):
    above: int
    """The lines above the first row of data."""
    mark: str
    width: int
    header: list[str]
    places: list[int | str]


def first_lines(lines: Iterable[str]) -> list[str]:
    """A bad line after the first is reported when its turn comes."""
    lines = iter(lines)
    first = list(islice(lines, 1))
    with suppress(Malformed):
        first.extend(islice(lines, _HEADER_WITHIN - 1))
    return first


def is_delimited(start: Sequence[str], names: Sequence[str]) -> bool:
    """Whether a file under any name opens as a table with one of these columns does."""
    if all(map(str.isdecimal, names)):
        return True
    with suppress(csv.Error):
        mark = _mark(start[0] if start else "", names)
        lines = (line.replace(_COLONS, _FOR_COLONS) for line in start or [""])
        header, *rows = csv.reader(lines, delimiter=mark, skipinitialspace=True)
        if rows and len(header) > 1 and any(matches(header, name) for name in names):
            return sum(len(row) == len(header) for row in rows) >= 0.75 * len(rows)
    return False


def layout_of(file: Path, names: Sequence[str]) -> CsvLayout:
    """Lines above the header are titles only with fewer cells, or data could pass for it."""
    start = first_lines(text_lines(file))
    by_number = all(map(str.isdecimal, names))
    best, widest = CsvLayout(0, ",", 0, [], []), 0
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
        layout = CsvLayout(at + 1, mark, len(cells), cells, [])
        if by_number and max(map(int, names)) <= len(cells) and min(map(int, names)) > 0:
            if not _is_header(cells, [_split(row, mark) for row in start[at + 1 :]]):
                layout = CsvLayout(at, mark, len(cells), [], [])
            best = layout
            break
        is_named = any(matches(cells, name) for name in names)
        if is_named or widest < 2:
            best = layout
        if is_named:
            break
        widest = filled
    header = best.header or [""] * best.width
    return best._replace(places=places_of(header, names, file)) if best.width else best


def regular_batches(file: Path, layout: CsvLayout) -> Generator[Batch, None, int | None]:
    """Let pyarrow parse blocks whose lines are whole rows. Returns the line where that ends.

    After a quote that is never closed pyarrow takes the next rows for text, and it knows no line
    numbers. So whatever is out of the ordinary is left to `parsed_rows`.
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
            yield batch_of(done, table.to_batches()[0], names, layout.places)
            done += len(table)
    return None


def parsed_rows(file: Path, layout: CsvLayout, after: int = 0) -> Rows:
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


def _is_header(first: list[str], rows: list[list[str]]) -> bool:
    """It counts from 0, as pandas does, or has no number, and a word above a column of numbers."""
    if [cell for cell in first if cell] == list(map(str, range(len(first) - (not first[0])))):
        return True
    rows = [row for row in rows if len(row) == len(first)]
    numbered = (all(re.search("[0-9]", row[at]) for row in rows) for at in range(len(first)))
    above_numbers = [cell for cell, is_numbered in zip(first, numbered, strict=True) if is_numbered]
    is_word = any(not re.search("[0-9]", cell) for cell in above_numbers)
    return bool(rows) and is_word and not any(re.match(r"\s*[0-9]", cell) for cell in first)


def _has_even_lines(file: Path, layout: CsvLayout) -> bool:
    lines = filter(str.strip, islice(text_lines(file), layout.above - bool(layout.header), None))
    tabs = next(lines).count("\t")
    return all(line.count("\t") == tabs for line in lines)


def _unquoted(cell: str) -> str:
    whole = cell.startswith('"') and _IN_QUOTES.fullmatch(cell)
    return whole[1].replace('""', '"') if whole else cell
