"""The columns that order events, as numbers. What could mean two things is refused.

Dates may look like `2024-01-31 09:30:00.25+01:00`, `2024-01-31 09:30 Europe/Berlin`,
`[31/Jan/2024:09:30:00 -0700]`, `Wed Jan 31 09:30:00 PST 2024`, `20240131-09:30:00:250`,
`1/31/24 9:30 PM` or `31-Jan-2024`. Nothing depends on today's date.
`17/06/09`, `IST` beside other zones and `1.200` beside whole numbers are ambiguous, and refused.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import lru_cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..common.errors import InputError
from .clocks import Where
from .lines import quoted

_NUMBER = r"^[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]{1,2})?$"
_MAYBE_THOUSANDS = r"^-?[1-9][0-9]{0,2}[.,][0-9]{3}$"
_FAR_YEAR = r"^(?:0|1[0-6]|2[2-9]|[3-9])"
_CLOCK = (
    r"^(?P<before>.*?)(?:(?:\b|T|_)(?P<hour>\d\d?):(?P<minute>\d\d?)"
    r"(?::(?P<second>\d\d?)(?:(?P<mark>[.,:])(?P<fraction>\d+))?)?"
    r"(?:[ \x{202f}]?(?P<half>[AaPp])\.?[Mm]\b\.?)?(?P<after>.*))?$"
)
_OTHER_CLOCKS = {
    r"^(\d{8}[T _-]\d\d)(\d\d)(\d\d)": r"\1:\2:\3",
    r"^([^:]*\d[T_, -]+\d\d?)\.(\d\d)\.(\d\d)(\D|$)": r"\1:\2:\3\4",
    r"^([^:]*\d[T_, ]+\d\d?)\.(\d\d)(\D|$)": r"\1:\2\3",
}
_ZONE = re.compile(
    r" ?(?P<name>[A-Z][A-Za-z]+/[\w/+-]+|[A-Z]{1,5}(?![A-Za-z]))?"
    r"(?: ?(?P<sign>[+-])(?P<hours>\d\d?):?(?P<minutes>\d\d)?(?: [A-Z]{3,5}\b| ?\(.*\)|\[.*\])?)?"
)
_AMERICAN = {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
_ZONES = {"": 0, "Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "BST": 1, "CET": 1, "CEST": 2}
_ZONES |= {"MEZ": 1, "MESZ": 2, "EET": 2, "EEST": 3, "MSK": 3, "HKT": 8, "SGT": 8, "JST": 9}
_ZONES |= {"KST": 9, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13, "HST": -10, **_AMERICAN}
_WEEKDAY = re.compile(r"(mon|tue|wed|thu|fri|sat|sun)[a-z]*|at|st|nd|rd|th", re.IGNORECASE)
_DATES = ["%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%Y%m%d", ""]
_DATES += ["%d %m %y", "%m %d %y", "%y %m %d", "%d %b %y", "%b %d %y", "%Y %m", "%m %Y", "%b %Y"]
_YEAR_FIRST = "%y %m %d"
_EPOCH, _SECOND = datetime(1970, 1, 1), 1_000_000


class Times:
    """Reads the `--order` columns, batch after batch, into keys to sort by."""

    def __init__(
        self, columns: Sequence[str], time_format: str | None, forms: Mapping[str, str]
    ) -> None:
        """`forms` are those of earlier files. They settle what these leave open."""
        self._columns = [_Column(name, forms.get(name)) for name in columns]
        # Under "mixed", pandas would guess anew for each cell whether its day comes first.
        self._format = None if time_format == "mixed" else time_format

    @property
    def are_dates(self) -> bool:
        return bool(self._columns) and self._columns[0].is_date

    @property
    def forms(self) -> dict[str, str]:
        """Once settled, how each column writes a date or a fraction, if it does."""
        return {column.name: column.form for column in self._columns if column.form}

    def keys(self, columns: Sequence[pa.Array], where: Where) -> list[np.ndarray]:
        """Two for each column: its seconds or its number, and what a float cannot hold of that."""
        read = self._formatted(columns, where) if self._format else []
        for column, cells in list(zip(self._columns, columns, strict=True))[len(read) :]:
            read.append(column.read(cells, where))
        for at in range(len(read) - 1, 0, -1):
            if self._columns[at].is_clock and self._columns[at - 1].is_date:
                (day, _), (clock, rest) = read[at - 1], read[at]
                read[at - 1], read[at] = (day + clock, rest), _nothing(len(day))
        return [
            key
            for column, (value, rest) in zip(self._columns, read, strict=True)
            for key in (value / (_SECOND if column.is_date else 1), rest)
        ]

    def settle(self) -> bool:
        """Refuse what the last batch has left open. False if the batches must be read again."""
        settled = [column.settle() for column in self._columns]
        return all(settled)

    def _formatted(self, columns: Sequence[pa.Array], where: Where) -> list[tuple]:
        """The format describes the first column, or the first few with spaces between them."""
        if pa.types.is_temporal(columns[0].type):
            return []
        for count in range(len(columns), 0, -1):
            texts = map(
                _with_leading_zeros, columns[:count], [*str(self._format).split(), *[""] * count]
            )
            joined = pc.binary_join_element_wise(*texts, " ").to_pandas()
            try:
                dates = pd.to_datetime(joined, format=self._format, utc=True, errors="coerce")
            except (ValueError, re.error) as error:
                raise InputError(f"--time-format {self._format!r}: {error}") from None
            dates = dates.mask(joined.isin(["now", "today"]))  # pandas takes them in any format.
            if dates.notna().any():
                break
        if dates.isna().any():
            at = int(dates.isna().argmax())
            raise InputError(
                f"{where(at)}: {quoted(joined[at])} does not fit --time-format {self._format!r}"
            )
        micros, rest = self._columns[0].read(pa.array(dates), where)
        return [(micros, rest), *(_nothing(len(micros)) for _ in range(1, count))]


class _Column:
    """Holds numbers or dates, as its first cell does. Dates are read as microseconds."""

    def __init__(self, name: str, form: str | None) -> None:
        self.name, self.form, self._first = name, form, ""
        self.is_date = self.is_clock = False
        self._forms = list(_DATES)  # Those that fit every date so far.
        self._used: set[str] = set()
        self._days: set[str] = set()
        self._zones: dict[str, str] = {}  # Where each was first seen.
        self._spellings: dict[str, str] = {}  # Likewise, the ways of writing a number.

    def read(self, cells: pa.Array, where: Where) -> tuple[np.ndarray, np.ndarray]:
        is_duration = pa.types.is_duration(cells.type)
        if is_duration:  # It is read as the time that long after 1970 began, whatever its unit.
            cells = cells.cast(pa.int64()).cast(pa.timestamp(cells.type.unit))
        is_numeric = pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type)
        is_typed = is_numeric or pa.types.is_timestamp(cells.type)
        cells = cells if is_typed else cells.cast(pa.string())
        if not self._first:
            self._first = f"{where(0)}: {quoted(str(cells[0]))}"
            self.is_date = not is_numeric and (is_typed or not re.match(_NUMBER, str(cells[0])))
            self.is_clock = is_duration or bool(re.match(r"\d\d?:\d", str(cells[0])))
        if is_typed and is_numeric == self.is_date:
            self._refuse(cells, np.ones(1, bool), where)
        return self._dates(cells, where) if self.is_date else self._numbers(cells, where)

    def settle(self) -> bool:
        """Refuse what could mean two things. False if a form was used that is now ruled out."""
        self._settle_marks()
        self._settle_zones()
        self._settle_dates()
        used, self._used = self._used, set()
        return used <= set(self._forms)

    def _settle_marks(self) -> None:
        for mark in ".,":
            unclear = self._spellings.get(f"{mark}?")
            if mark in self._spellings:
                self.form = mark
            elif unclear and self.form != mark and len(self._spellings) > 1:
                raise InputError(
                    f"{unclear} may be a fraction or thousands; write {self.name!r} without "
                    "marks between thousands, or give every number a decimal point"
                )

    def _settle_zones(self) -> None:
        # One zone alone gives the same order whatever it means. CST is China's too.
        is_american = set(self._zones) <= {*_AMERICAN, "UTC", "GMT", "Z"}
        for zone, place in self._zones.items():
            is_unknown = zone not in _ZONES and "/" not in zone
            if len(self._zones) > 1 and (is_unknown or (zone == "CST" and not is_american)):
                raise InputError(f"{place} is in {zone}, which may be several zones; write +05:30")

    def _settle_dates(self) -> None:
        if not self._days:
            return
        readings = {form: [_day(day, form) or 0 for day in self._days] for form in self._forms}
        if self.form in self._forms:
            self._forms = [self.form]
        elif _YEAR_FIRST in self._forms and len(self._days) >= 5:
            # Read with their year first, the days of January 24 would be thirty years apart.
            spans = {form: max(days) - min(days) for form, days in readings.items()}
            if spans[_YEAR_FIRST] > 5 * min(spans.values()):
                self._forms.remove(_YEAR_FIRST)
        if any(readings[form] != readings[self._forms[0]] for form in self._forms):
            year = ", or its year" if _YEAR_FIRST in self._forms else ""
            raise InputError(
                f"{self._first} may have its day or its month first{year}, and no other date of "
                f"{self.name!r} tells which; say it with --time-format, such as '%d/%m/%y %H:%M'"
            )
        if len(self._forms) == 1:
            self.form = self._forms[0]

    def _refuse(self, cells: pa.Array, is_bad: np.ndarray, where: Where) -> None:
        if is_bad.any():
            at = int(is_bad.argmax())
            raise InputError(
                f"{where(at)}: cannot order by {quoted(str(cells[at]))}. The column "
                f"{self.name!r} must hold only numbers such as 12.5, or only dates in one format, "
                "such as 2024-01-31 09:30:00; describe another with --time-format"
            )

    def _numbers(self, cells: pa.Array, where: Where) -> tuple[np.ndarray, np.ndarray]:
        with suppress(pa.ArrowInvalid):
            if not pa.types.is_floating(cells.type):
                whole = cells.cast(pa.int64()).to_numpy()
                self._spellings.setdefault("", "")
                rest = np.where(abs(whole) > 2**53, whole % 2048, 0)
                return (whole - rest).astype(float), rest
        if pa.types.is_string(cells.type):
            self._refuse(cells, ~_matching(cells, _NUMBER), where)
            unclear = _matching(cells, _MAYBE_THOUSANDS)
            spellings = {"": ~_matching(cells, "[.,]")}
            for mark in ".,":
                has_mark = _matching(cells, f"[{mark}]")
                spellings |= {mark: has_mark & ~unclear, f"{mark}?": has_mark & unclear}
            for spelling, found in spellings.items():
                for at in np.flatnonzero(found)[:1].tolist():
                    self._spellings.setdefault(spelling, f"{where(at)}: {quoted(str(cells[at]))}")
            cells = pc.replace_substring(cells, ",", ".")
        values = cells.cast(pa.float64(), safe=False).to_numpy() + 0.0  # Which has no -0.
        self._refuse(cells, ~np.isfinite(values), where)
        return values, np.zeros(len(values), np.int64)

    def _dates(self, cells: pa.Array, where: Where) -> tuple[np.ndarray, np.ndarray]:
        # Nanoseconds end in 2262, and older releases of pyarrow wrap around without an error.
        is_far = pa.types.is_string(cells.type) and _matching(cells, _FAR_YEAR).any()
        for kind in () if is_far else (pa.timestamp("ns"), pa.timestamp("ns", "UTC")):
            with suppress(pa.ArrowInvalid):  # ISO dates, with or without an offset.
                return np.divmod(cells.cast(kind).cast(pa.int64()).to_numpy(), 1_000)
        texts = cells = cells.cast(pa.string())
        for pattern, clock in _OTHER_CLOCKS.items():
            texts = pc.replace_substring_regex(texts, pattern, clock)
        parts = pc.extract_regex(pc.replace_substring(texts, "\n", " "), _CLOCK)
        before, hour, minute, second, mark, fraction, half, after = parts.flatten()
        # After a colon it is a count of milliseconds, which some logs do not pad.
        fraction = pc.if_else(pc.equal(mark, ":"), pc.utf8_lpad(fraction, 3, "0"), fraction)
        fraction = pc.utf8_slice_codeunits(pc.utf8_rpad(fraction, 9, "0"), 0, 9)
        hour, minute, second, nanos = (
            pc.utf8_lpad(part, 1, "0").cast(pa.int64()).to_numpy()
            for part in (hour, minute, second, fraction)
        )
        has_half = _matching(half, ".")
        self._refuse(
            cells, (hour > np.where(has_half, 12, 24)) | (minute > 59) | (second > 60), where
        )
        hour = np.where(has_half, hour % 12 + 12 * _matching(half, "[Pp]"), hour)
        micros = ((hour * 60 + minute) * 60 + second) * _SECOND + nanos // 1_000
        days = pc.binary_join_element_wise(before, after, "\n").dictionary_encode()
        return self._on_days(micros, days, cells, where), nanos % 1_000

    def _on_days(
        self, clocks: np.ndarray, days: pa.DictionaryArray, cells: pa.Array, where: Where
    ) -> np.ndarray:
        """Add to each time of day its date and zone, which few distinct texts describe."""
        codes = days.indices.to_numpy()
        dates, zones, offsets = zip(*map(_date_and_zone, days.dictionary.to_pylist()), strict=True)
        for code, (date, zone) in enumerate(zip(dates, zones, strict=True)):
            self._forms = [form for form in self._forms if _day(date, form) is not None]
            if not self._forms:
                self._refuse(cells, codes == code, where)
            if zone not in self._zones:
                at = int((codes == code).argmax())
                self._zones[zone] = f"{where(at)}: {quoted(str(cells[at]))}"
        self._days.update(dates)
        self._used.add(self._forms[0])
        micros = clocks + (np.array([_day(day, self._forms[0]) for day in dates]) - offsets)[codes]
        for zone in {zone for zone in zones if "/" in zone}:
            there = (np.array(zones) == zone)[codes]
            local = pd.DatetimeIndex(micros.astype("datetime64[us]"))
            try:
                moments = local.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
            except (KeyError, ValueError):
                self._refuse(cells, there, where)
            self._refuse(cells, there & moments.isna(), where)  # The hour that autumn has twice.
            micros = np.where(there, moments.astype("int64"), micros)
        return micros


def _with_leading_zeros(cells: pa.Array, form: str) -> pa.Array:
    """The cells as text. If `form` is digits alone, a column of numbers has lost its first zero."""
    texts = cells.cast(pa.string())
    if not re.fullmatch("(%[YymdjHMS])+", form):
        return texts
    whole = pc.replace_substring_regex(texts, r"^([0-9]+)\.0$", r"\1")
    return pc.utf8_lpad(whole, len(_EPOCH.strftime(form)), "0")


def _nothing(size: int) -> tuple[np.ndarray, np.ndarray]:
    """The keys of a column that has been added to the one before it."""
    return np.zeros(size, np.int64), np.zeros(size, np.int64)


def _date_and_zone(around_clock: str) -> tuple[str, str, int]:
    """The date's words and numbers, the zone's name if it has no offset, and the offset."""
    before, after = around_clock.split("\n")
    zone = _ZONE.match(after)
    assert zone  # All its parts are optional.
    name, hours = zone["name"] or "", _ZONES.get(zone["name"] or "", 0) * 1.0
    if zone["sign"]:
        name, hours = "", int(zone["hours"]) + int(zone["minutes"] or 0) / 60
        hours = -hours if zone["sign"] == "-" else hours
    words = re.findall(r"[^\W\d_]+|\d+", f"{before} {after[zone.end() :]}")
    words = [word[:3] if word.isalpha() else word for word in words if not _WEEKDAY.fullmatch(word)]
    mark = "." if re.match(r"\D*\d\d?\.\d\d?\.", before) else ""
    return mark + " ".join(words), name, round(hours * 3_600 * _SECOND)


@lru_cache(100_000)
def _day(date: str, form: str) -> int | None:
    """Its microseconds, if it fits. With dots, as in 01.02.24, the day is always first."""
    if not form or (date.startswith(".") and not form.startswith("%d")):
        return None if date else 0
    if form == "%Y%m%d" and len(date) != 8:
        return None
    with suppress(ValueError):
        return (datetime.strptime(date.lstrip("."), form) - _EPOCH) // timedelta(microseconds=1)
    return None


def _matching(cells: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(cells, pattern))
