"""How often each token occurs: from a table of counts, or by counting a text."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

from ..common.errors import InputError
from ..common.text import Malformed, delimiter, named, table_rows
from .config import ReadSettings
from .corpus import Corpus
from .lines import Line, quoted, read_lines

MAX_TOKENS = 5_000_000
_HEADER_WITHIN = 20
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
        rows = _rows(read_lines(path))
        first = list(islice(rows, _HEADER_WITHIN))
        if not first:
            raise InputError(f"{path} is empty")
        start, column = _find_counts(first)
        width, counts, last = len(first[max(start - 1, 0)].cells), [], first[0]
        for last in chain(first[start:], rows):
            if any(last.cells[width:]) or len(last.cells) <= column:
                reason = f"{len(last.cells)} cells where the first row has {width}"
                raise Malformed(last.number, f"{reason}; put quotes around a token like ','")
            if not _WHOLE.fullmatch(cell := last.cells[column]):
                reason = "is not a count; write whole numbers, without dots between thousands"
                raise Malformed(last.number, f"{quoted(cell)} {reason}")
            counts.append(round(Decimal(re.sub("[^0-9.eE]", "", cell))))
            _check_size(len(counts), last.number)
    labelled_total = any(cell.lower().rstrip(":").endswith(("total", "sum")) for cell in last.cells)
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


def _rows(lines: Iterator[Line]) -> Iterator[_Row]:
    first = list(islice(lines, 2 * _HEADER_WITHIN))
    separator = delimiter([line.text for line in first])
    rows = table_rows(
        (f"{line.text}\n" for line in chain(first, lines)),
        delimiter=separator,
        # Tab-separated files are seldom quoted, and a quotation mark is a common token.
        quoting=csv.QUOTE_NONE if separator == "\t" else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
    )
    for number, cells in rows:
        cells = [cell.strip() for cell in cells]
        if separator == "\t":
            cells = [re.sub(r'^"(.+)"$', r"\1", cell) for cell in cells]
        yield _Row(number, cells)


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
