"""Finding the header and the delimiter of a CSV or TSV file, from its first lines."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from ..common.text import Malformed, delimiter, text_lines
from .columns import matches, places_of
from .delimited import COLONS, CsvLayout, split_line

_HEADER_WITHIN = 20
_IN_QUOTES = re.compile(r'"(?:[^"]|"")*"')


def first_lines(lines: Iterable[str]) -> list[str]:
    """The lines among which a header may be. A bad one after the first is left to the reader."""
    lines = iter(lines)
    first = list(islice(lines, 1))
    with suppress(Malformed):
        first.extend(islice(lines, _HEADER_WITHIN - 1))
    return first


def is_delimited(start: Sequence[str], names: Sequence[str]) -> bool:
    """Whether a file under any name opens as a table with one of these columns does."""
    if all(map(str.isdecimal, names)):
        return True
    if len(start) < 2:
        return False
    mark = _mark(start[0], names)
    header = split_line(start[0], mark)
    if len(header) < 2 or not any(matches(header, name) for name in names):
        return False
    # Line breaks in quoted cells end no row.
    rows = re.findall(r"[^\r\n]+", _IN_QUOTES.sub("cell", "".join(start[1:])))
    return sum(len(split_line(row, mark)) == len(header) for row in rows) >= 0.75 * len(rows)


def layout_of(file: Path, names: Sequence[str]) -> CsvLayout:
    """Where the table starts, and where the columns `names` are.

    Lines above the header are titles only if they have fewer cells, or data could pass for it.
    """
    start = first_lines(text_lines(file))
    by_number = all(map(str.isdecimal, names))
    best, widest = CsvLayout(0, ",", 0, [], []), 0
    for at, line in enumerate(start):
        mark = _mark(line, names)
        if mark == " " and any(_mark(row, names) != " " for row in start[at:] if row.strip()):
            mark = ","  # The spaces of a title.
        if mark in (",", " ") and "," not in line and ".tsv" in file.name.lower():
            mark = "\t"
        cells = split_line(line, mark)
        while cells and not cells[-1].strip() and not by_number:
            cells.pop()
        filled = sum(bool(cell.strip()) for cell in cells)
        is_comment = by_number and line.startswith(("#", "%"))
        if filled <= widest or is_comment:
            continue
        layout = CsvLayout(at + 1, mark, len(cells), cells, [])
        if by_number and all(1 <= int(name) <= len(cells) for name in names):
            has_header = _is_header(cells, [split_line(row, mark) for row in start[at + 1 :]])
            best = layout if has_header else CsvLayout(at, mark, len(cells), [], [])
            break
        is_named = any(matches(cells, name) for name in names)
        if is_named or widest < 2:
            best = layout
        if is_named:
            break
        widest = filled
    header = best.header or [""] * best.width
    return best._replace(places=places_of(header, names, file)) if best.width else best


def _mark(line: str, names: Sequence[str]) -> str:
    """The delimiter of a table's first line."""
    line = _IN_QUOTES.sub("", line)
    mark = delimiter([line])
    if line.count(COLONS) > line.count(mark):
        return COLONS
    is_spaced = mark not in line and (len(names) > 1 or names[0].isdecimal())
    return " " if is_spaced and " " in line.strip() else mark


def _is_header(first: list[str], rows: list[list[str]]) -> bool:
    """A header counts from 0, as pandas' does; or has a word above a column of numbers."""
    titles = first if first[0] else first[1:]  # pandas leaves that of its index empty.
    if titles == list(map(str, range(len(titles)))):
        return True
    rows = [row for row in rows if len(row) == len(first)]
    if not rows or any(re.match(r"\s*[0-9]", cell) for cell in first):
        return False
    return any(
        not _has_digit(title) and all(_has_digit(row[at]) for row in rows)
        for at, title in enumerate(first)
    )


def _has_digit(cell: str) -> bool:
    return re.search("[0-9]", cell) is not None
