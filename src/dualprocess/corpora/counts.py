"""How often each token occurs: from a table of counts, or by counting a text."""

import re
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from ..common.errors import InputError
from ..common.text import Malformed, delimiter, named, text_lines
from .config import ReadSettings
from .corpus import Corpus
from .csv_layout import first_lines
from .delimited import CsvLayout, csv_batches, split_line
from .lines import quoted
from .tables import python_cells

MAX_TOKENS = 5_000_000
_COUNT_NAME = re.compile(r"(?:.*[ _-])?(?:counts?|freq|frequency|occurrences)|n", re.IGNORECASE)
# Not `1.200`, which is 1.2 to some and 1200 to others. R writes 100000 as `1e+05`.
_WHOLE = re.compile(
    r"(?:[0-9]{1,18}|[0-9]{1,3}(?:[,' \u00a0\u202f][0-9]{3}){1,5})(?:\.00?)?"
    r"|[1-9](?:\.[0-9]{1,18})?[eE]\+?[01]?[0-9]"
)
# By punctuation, since `\w` would cut words at the vowel signs of Indic scripts.
_LETTERS = r"[^\s!-/:-@\[-^`{-~\u00a1-\u00bf\u2010-\u205e\u3001-\u3003]+"
_WORD = re.compile(rf"{_LETTERS}(?:['\u2019]{_LETTERS})*|\S")


class _Row(NamedTuple):
    number: int
    cells: list[str]


def read_counts(path: Path) -> list[int]:
    """The counts above zero in a CSV file with a row per token, largest first."""
    with named(path, "the counts"):
        layout, column = _layout(path)
        counts, last_row = list[int](), []
        for numbers, columns in csv_batches(path, layout):
            for number, cell in zip(numbers, python_cells(columns[column]), strict=True):
                counts.append(_count(cell.strip(), number))
                _check_size(len(counts), number)
            last_row = [str(cells[-1]).strip().lower() for cells in columns if len(cells)]
    labelled_total = any(cell.rstrip(":").endswith(("total", "sum")) for cell in last_row)
    if labelled_total and counts and 2 * counts[-1] == sum(counts):
        counts.pop()  # A spreadsheet's last row.
    return sorted(filter(None, counts), reverse=True)


def count_words(settings: ReadSettings, *, quiet: bool = True) -> list[int]:
    """How often each word, punctuation mark or event's id occurs, largest first. Case counts."""
    counts: Counter[str] = Counter()
    for document in Corpus(settings, hold_out=False, quiet=quiet).documents("train"):
        counts.update(document.items if settings.has_events else _WORD.findall(document.text))
        with named(document.file, "the text"):
            _check_size(len(counts), document.line)
    return sorted(counts.values(), reverse=True)


def _count(cell: str, line: int) -> int:
    if not _WHOLE.fullmatch(cell):
        advice = "write whole numbers, without dots between thousands"
        raise Malformed(line, f"{quoted(cell)} is not a count; {advice}")
    return round(Decimal(re.sub("[^0-9.eE]", "", cell)))


def _layout(path: Path) -> tuple[CsvLayout, int]:
    """The layout of the table, and its column of counts."""
    lines = first_lines(text_lines(path))
    mark, rows = delimiter(lines), []
    for number, line in enumerate(lines, 1):
        # Tab-separated files are seldom quoted, and a quotation mark is a common token.
        cells = (
            re.sub(r'"([^"\t]+)"', r"\1", line).split(mark)
            if mark == "\t"
            else split_line(line, mark)
        )
        if any(map(str.strip, cells)):
            rows.append(_Row(number, [cell.strip() for cell in cells]))
    if not rows:
        raise InputError(f"{path} is empty")
    start, column = _find_counts(rows)
    above, top = (rows[start - 1].number, rows[start - 1]) if start else (0, rows[0])
    width = max(len(top.cells), column + 1)
    return CsvLayout(above, mark, width, [], list(range(width))), column


def _find_counts(rows: Sequence[_Row]) -> tuple[int, int]:
    """The first row of data, and the column of counts: the one so named, or of numbers."""
    for index, row in enumerate(rows):
        if any(map(_WHOLE.fullmatch, row.cells)):
            break
        if len(row.cells) < len(rows[-1].cells):
            continue  # A title.
        for column, cell in enumerate(row.cells):
            if _COUNT_NAME.fullmatch(cell):
                return index + 1, column
    columns = [column for column, cell in enumerate(row.cells) if _WHOLE.fullmatch(cell)]
    data = [other.cells for other in rows[index:] if len(other.cells) == len(row.cells)]
    if len(columns) > 1:  # A token may be a number too.
        columns = [c for c in columns if all(_WHOLE.fullmatch(cells[c]) for cells in data)]
    if len(columns) != 1 or index > 1:
        raise Malformed(
            rows[0].number,
            "cannot tell which column holds the counts; give a CSV file whose header names one "
            "column count (to count a text, use --text)",
        )
    return index, columns[0]


def _check_size(tokens: int, number: int) -> None:
    if tokens > MAX_TOKENS:
        raise Malformed(number, f"there are over {MAX_TOKENS:,} different tokens")
