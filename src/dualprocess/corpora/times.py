"""The column that orders events, as numbers. What could mean two things is refused."""

import re
import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from ..common.errors import InputError
from .lines import quoted
from .tables import Source

_NUMBER, _ISO = "number", "ISO8601"
_MAYBE_THOUSANDS = re.compile(r"-?[1-9][0-9]{0,2}[.,][0-9]{3}")
_CLOCK = re.compile(r"[0-9]+(:[0-9:]+ ?)[AP]M", re.IGNORECASE)
_DOTTED_DATE = re.compile(r"[0-9]+\.[0-9]+\.")


class Times:
    """The first cell settles the format. While 01/02/2024 fits two, both readings are kept."""

    def __init__(self, column: str) -> None:
        self._column, self._first = column, ""
        self._readings: dict[str, list[np.ndarray]] = {}
        self._spellings: dict[str, str] = {}  # The ways of writing a number, and where each is.

    def add(self, cells: Sequence[str], source: Source, lines: Sequence[int]) -> None:
        if not self._readings:
            self._readings = {form: [] for form in _formats(cells[0])}
            self._first = f"{source.place(lines[0])}: {quoted(cells[0])}"
        bad = 0
        for form in list(self._readings):
            values, is_bad = _numbers(cells) if form == _NUMBER else _dates(cells, form)
            self._readings[form].append(values)
            if is_bad.any():
                del self._readings[form]
                bad = max(bad, int(is_bad.argmax()))
        if not self._readings:
            raise InputError(
                f"{source.place(lines[bad])}: cannot order by {quoted(cells[bad])}. The column "
                f"{self._column!r} must hold only numbers such as 12.5, or only dates in one "
                "format, such as 2024-01-31 or 2024-01-31 09:30:00"
            )
        for cell, line in zip(cells, lines, strict=True) if _NUMBER in self._readings else ():
            if (spelling := _spelling(cell)) not in self._spellings:
                self._spellings[spelling] = f"{source.place(line)}: {quoted(cell)}"

    def values(self) -> np.ndarray:
        """All that were added, which are then let go. Dates are in microseconds."""
        for mark in ".,":
            unclear = self._spellings.get(f"{mark}?")
            if unclear and mark not in self._spellings and len(self._spellings) > 1:
                raise InputError(
                    f"{unclear} may be a fraction or thousands; write {self._column!r} without "
                    "marks between thousands, or give every number a decimal point"
                )
        values, *others = (np.concatenate(self._readings.pop(f)) for f in list(self._readings))
        if not all(np.array_equal(values, other) for other in others):
            raise InputError(
                f"{self._first} may have its day or its month first, and no other date of "
                f"{self._column!r} tells which; write dates as 2024-01-31"
            )
        return values


def _formats(cell: str) -> set[str]:
    for form, (_, is_bad) in {_NUMBER: _numbers([cell]), _ISO: _dates([cell], _ISO)}.items():
        if not is_bad.any():
            return {form}
    cell = _CLOCK.sub(r"11\1AM", cell)  # Only a morning's format is guessed.
    orders = [True] if _DOTTED_DATE.match(cell) else [True, False]
    with warnings.catch_warnings(action="ignore"):  # Of an order that cannot be.
        found = {guess_datetime_format(cell, dayfirst=order) for order in orders}
    # May is both a month's name and its abbreviation, and no date starts with its year and day.
    forms = {form for form in found if form and not re.match("%Y.%d", form)}
    return forms | {form.replace("%B", "%b") for form in forms}


def _numbers(cells: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The values, and which cells have none."""
    pointed = np.array([cell.replace(",", ".") for cell in cells], object)
    values = pd.to_numeric(pointed, errors="coerce")
    return values, ~np.isfinite(values)


def _dates(cells: Sequence[str], form: str) -> tuple[np.ndarray, np.ndarray]:
    if form == _ISO:  # As BigQuery and Python's logs write it.
        cells = [cell.removesuffix(" UTC").replace(",", ".") for cell in cells]
    dates = pd.to_datetime(list(cells), format=form, utc=True, errors="coerce")
    return dates.as_unit("us").astype("int64").to_numpy(), np.asarray(dates.isna())


def _spelling(number: str) -> str:
    """Its decimal mark if it has one, with `?` where that may stand between thousands."""
    mark = "." if "." in number else "," if "," in number else ""
    return f"{mark}?" if mark and _MAYBE_THOUSANDS.fullmatch(number) else mark
