"""Reading the rows of CSV and TSV files. pyarrow parses every cell.

pyarrow knows no line numbers, and after a quote that is never closed it takes the next rows for
text. So a block of lines is first cut into numbered rows, whose quotes are checked.
"""

import codecs
import io
import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ..common.text import MAX_LINE, Malformed, decompressed, text_lines
from .columns import Batch

COLONS = "::"
_FOR_COLONS = "\x1f"  # pyarrow takes a delimiter of one character.
_BYTES_AT_A_TIME = 2**25
_QUOTED = r'"[^"]*(?:""[^"]*)*"'
_QUOTE_ADVICE = 'a " in a cell is written "", within quotes'


class CsvLayout(NamedTuple):
    above: int
    """The lines above the first row of data."""
    mark: str
    width: int
    header: list[str]
    places: list[int | str]
    """Of the columns to read. Text stands for a column with that value in every row."""


def split_line(line: str, mark: str) -> list[str]:
    """The cells of one line, for finding a table's layout. A quote may be left open."""
    line = line[:100_000].lstrip(" ").rstrip("\r\n")
    if mark == COLONS or not line:
        return line.split(mark)
    row = _without_leading_spaces(pa.array([line + "\n"], pa.large_string()), mark)
    # A quote that is left open takes this one for its end. Else it opens a row that is skipped.
    names = [f"f{at}" for at in range(line.count(mark) + 1)]
    table = pyarrow.csv.read_csv(
        pa.py_buffer(f'{row[0].as_py()}"\n'.encode()),
        pyarrow.csv.ReadOptions(use_threads=False, autogenerate_column_names=True),
        pyarrow.csv.ParseOptions(
            delimiter=mark, newlines_in_values=True, invalid_row_handler=_skip
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    return [column[0].as_py().removesuffix("\n") for column in table.columns]


def csv_batches(file: Path, layout: CsvLayout, *, small: bool = False) -> Iterator[Batch]:
    """The rows below the header. Empty rows and repeated headers are skipped.

    Batches that are `small` take less memory and more time.
    """
    if not layout.width:
        return
    size = min(_BYTES_AT_A_TIME, 2**20) if small else _BYTES_AT_A_TIME
    is_bare = layout.mark == COLONS or _is_unquoted_tsv(file, layout, size)
    mark = _FOR_COLONS if layout.mark == COLONS else layout.mark
    first, unfinished = layout.above + 1, b""
    for block in _blocks(file, layout.above, size):
        block = unfinished + block
        if layout.mark == COLONS:
            block = block.replace(COLONS.encode(), mark.encode())
        lines = _lines(block)
        long_lines = lines.filter(np.diff(_offsets(lines)) > MAX_LINE)
        if any(len(line) > MAX_LINE + 1 for line in long_lines.to_pylist()):
            _raise_at_bad_line(file)
        starts = np.arange(len(lines) + 1)
        if not is_bare and b'"' in block:
            starts = _row_starts(block, lines, mark)
        offsets = _offsets(lines)[starts]
        rows, numbers = _cut(block, offsets), first + starts[:-1]
        first, unfinished = first + starts[-1], block[offsets[-1] :]
        if not is_bare and (mark == " " or b' "' in block):
            rows = _without_leading_spaces(rows, mark)
        is_filled = ~np.asarray(pc.match_substring_regex(rows, rf'^(?:[\s{mark}]|"\s*")*$'))
        if not is_filled.all():
            rows, numbers = rows.filter(is_filled), numbers[is_filled]
        if len(rows):
            yield _batch(rows, numbers, layout._replace(mark=mark), is_bare=is_bare)
        if unfinished and not _ends_in_quotes(unfinished, mark):
            raise Malformed(first, f"{mark!r} expected after '\"'; {_QUOTE_ADVICE}")
        if len(unfinished) > 4 * MAX_LINE:  # More than a cell may hold.
            break
    if unfinished:
        raise Malformed(first, f"unexpected end of data: a quote is never closed; {_QUOTE_ADVICE}")


def _blocks(file: Path, skipped: int, size: int) -> Iterator[bytes]:
    """Whole lines after the `skipped` ones, in UTF-8, each ending in a line feed alone."""
    try:
        with decompressed(file) as stream:
            is_utf16 = stream.peek().startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            text = io.TextIOWrapper(stream, "utf-16" if is_utf16 else "utf-8", newline="")
            while block := text.read(size) + text.readline(MAX_LINE + 1):
                if block.endswith("\r"):  # It may be the start of CR CR LF, which is one line end.
                    block += text.readline(MAX_LINE + 1)
                if "\0" in block:
                    raise Malformed(1, "not UTF-8 text")
                if "\r" in block:
                    block = block.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
                block = block.lstrip("\ufeff").replace("\n\ufeff", "\n").removesuffix("\n") + "\n"
                *above, block = block.split("\n", skipped)
                skipped -= len(above)
                if block:
                    yield block.encode()
    except Malformed:
        _raise_at_bad_line(file)
        raise


def _raise_at_bad_line(file: Path) -> None:
    """Reading line by line is slow, but tells which line is too long or is no text."""
    deque(text_lines(file), maxlen=0)


def _lines(block: bytes) -> pa.Array:
    ends = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n")) + 1
    return _cut(block, np.append(0, ends))


def _cut(block: bytes, offsets: np.ndarray) -> pa.Array:
    """The texts between the `offsets`, without a copy."""
    return pa.LargeStringArray.from_buffers(
        len(offsets) - 1, pa.py_buffer(offsets), pa.py_buffer(block)
    )


def _offsets(texts: pa.Array) -> np.ndarray:
    return np.frombuffer(texts.buffers()[1], np.int64, len(texts) + 1)


def _cell(mark: str) -> str:
    """The pattern of a cell, which is wholly in quotes or does not start with one."""
    return rf' *(?:{_QUOTED}|[^{mark}\n" ][^{mark}\n]*|)'


def _row_starts(block: bytes, lines: pa.Array, mark: str) -> np.ndarray:
    """The lines at which rows start, and the line after the last whole row."""
    row = rf"(?:{_cell(mark)}[{mark}])*{_cell(mark)}\n"
    is_whole = np.asarray(pc.match_substring_regex(lines, rf"\A{row}\z"))
    match_row = re.compile(row.encode()).match
    offsets, is_start = _offsets(lines), np.ones(len(lines) + 1, bool)
    for line in np.flatnonzero(~is_whole).tolist():  # A quoted cell may hold line breaks.
        if is_start[line]:
            found = match_row(block, offsets[line])
            end = line + found[0].count(b"\n") if found else None
            is_start[line + 1 : end] = False
    return np.flatnonzero(is_start)


def _ends_in_quotes(text: bytes, mark: str) -> bool:
    """Whether it is the start of a row, up to somewhere in a quoted cell."""
    pattern = rf'(?:{_cell(mark)}[{mark}])* *"[^"]*+(?:""[^"]*+)*+'
    return re.fullmatch(pattern.encode(), text) is not None


def _without_leading_spaces(rows: pa.Array, mark: str) -> pa.Array:
    """pyarrow takes a quote after a space for text, and two spaces for two delimiters."""
    cell = rf" *((?:{_QUOTED})?[^{mark}\n]*[{mark}\n])"
    return pc.replace_substring_regex(rows, cell, r"\1")


def _batch(rows: pa.Array, numbers: np.ndarray, layout: CsvLayout, *, is_bare: bool) -> Batch:
    read = [at for at in layout.places if isinstance(at, int)] or [0]
    table, uneven = _parse(rows, layout, read, is_bare=is_bare)
    if uneven:
        texts = rows.to_pylist()
        for at, count in uneven:
            texts[at] = _cut_to_width(texts[at], count, layout, numbers[at])
        table, _ = _parse(pa.array(texts, pa.large_string()), layout, read, is_bare=is_bare)
    columns = {at: table[str(at)].combine_chunks() for at in read}
    if is_bare:
        columns = {at: _unquoted(cells) for at, cells in columns.items()}
    if layout.header:  # Files that were joined repeat it.
        is_data = np.ones(len(rows), bool)
        alike = pc.equal(pc.utf8_ltrim(columns[read[0]], " "), layout.header[read[0]])
        for at in np.flatnonzero(alike).tolist():
            cells = split_line(rows[at].as_py(), layout.mark)
            is_data[at] = cells[: layout.width] != layout.header
        if not is_data.all():
            numbers = numbers[is_data]
            columns = {at: cells.filter(is_data) for at, cells in columns.items()}
    return Batch(
        numbers,
        [
            columns[at] if isinstance(at, int) else pa.repeat(at, len(numbers))
            for at in layout.places
        ],
    )


def _parse(
    rows: pa.Array, layout: CsvLayout, read: list[int], *, is_bare: bool
) -> tuple[pa.Table, list[tuple[int, int]]]:
    """The columns at `read`; and each row of another width, with the number of its cells."""
    uneven = []

    def note(row: pyarrow.csv.InvalidRow) -> str:
        uneven.append((row.number - 1, row.actual_columns))
        return "skip"

    text = rows.buffers()[2][: _offsets(rows)[-1]]
    names, wanted = list(map(str, range(layout.width))), list(map(str, read))
    table = pyarrow.csv.read_csv(
        text,
        pyarrow.csv.ReadOptions(use_threads=False, column_names=names, block_size=len(text) + 1),
        pyarrow.csv.ParseOptions(
            delimiter=layout.mark,
            quote_char=False if is_bare else '"',
            newlines_in_values=True,
            invalid_row_handler=note,
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict.fromkeys(wanted, pa.string()), include_columns=wanted
        ),
    )
    return table, uneven


def _skip(row: pyarrow.csv.InvalidRow) -> str:
    return "skip"


def _cut_to_width(row: str, count: int, layout: CsvLayout, line: int) -> str:
    """A row of `count` cells without the empty ones that spreadsheets add past the last column."""
    extra = count - layout.width
    if extra > 0 and (empty := re.search(rf'(?:[{layout.mark}] *(?:"")?){{{extra}}}\n\Z', row)):
        return row[: empty.start()] + "\n"
    first = "header" if layout.header else "first row"
    raise Malformed(
        line,
        f"{count} cells where the {first} has {layout.width}; put quotes around a cell that holds "
        "the delimiter",
    )


def _is_unquoted_tsv(file: Path, layout: CsvLayout, size: int) -> bool:
    """Many writers of TSV quote nothing, and then a cell may start with a quotation mark.

    In such a file, every line has the same number of tabs.
    """
    if layout.mark != "\t" or layout.width < 2:
        return False
    tabs = set()
    for block in _blocks(file, layout.above - bool(layout.header), size):
        lines = _lines(block)
        filled = lines.filter(pc.invert(pc.utf8_is_space(lines)))
        tabs.update(pc.count_substring(filled, "\t").unique().to_pylist())
        if len(tabs) > 1:
            return False
    return True


def _unquoted(cells: pa.Array) -> pa.Array:
    """The content of each cell that is wholly in quotes, and the others as they are."""
    cells = pc.utf8_ltrim(cells, " ")
    is_quoted = pc.match_substring_regex(cells, f"^{_QUOTED}$")
    inside = pc.utf8_slice_codeunits(cells.filter(is_quoted), 1, -1)
    return pc.replace_with_mask(cells, is_quoted, pc.replace_substring(inside, '""', '"'))
