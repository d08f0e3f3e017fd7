"""What only a whole column of times shows: its unit, dates written as numbers, and wrong clocks."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta

import numpy as np

from ..common.errors import InputError

_UNITS = {1: "seconds", 10**3: "milliseconds", 10**6: "microseconds", 10**9: "nanoseconds"}
_EARLIEST, _LATEST = 3e8, 4.2e9  # From 1979 to 2103, in seconds.
_RANGES = {name: (_EARLIEST * unit, _LATEST * unit) for unit, name in _UNITS.items()}
_RANGES["a date's digits"] = (19_500_101, 21_000_101)
_DAY = 86_400
_FEW, _FAR, _ENOUGH = 0.05, 90 * _DAY, 20

Where = Callable[[int], str]
"""From a place in an array of cells to the file and line."""


def unix_unit(time: float) -> int | None:
    """How many units make a second, if `time` looks like a Unix time."""
    return next((unit for unit in _UNITS if _EARLIEST <= time / unit < _LATEST), None)


def time_text(time: float) -> str:
    """A time for a message: a date if it looks like one."""
    unit = unix_unit(time)
    if unit is None:
        return f"{time:.15g}"
    moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(seconds=time / unit)
    return f"{moment:%Y-%m-%d %H:%M:%S} UTC"


def refuse_mixed_units(times: np.ndarray, where: Where) -> None:
    """Refuse numbers that are nearly all Unix times, but not in one unit."""
    within = {name: (times >= low) & (times < high) for name, (low, high) in _RANGES.items()}
    counts = {name: int(mask.sum()) for name, mask in within.items() if mask.any()}
    if len(counts) > 1 and sum(counts.values()) >= (1 - _FEW) * len(times):
        usual, odd = sorted(counts, key=counts.__getitem__, reverse=True)[:2]
        first, other = int(within[odd].argmax()), int(within[usual].argmax())
        raise InputError(
            f"{where(first)}: the time {times[first]:.0f} is in {odd}, but {times[other]:.0f} "
            f"({where(other)}) is in {usual}; write all times in one unit"
        )


def refuse_year_last(times: np.ndarray, where: Where) -> None:
    """Refuse numbers such as 31012024, which are dates but do not sort as dates do."""
    lowest, highest = times.min(), times.max()
    for clock, form in ((1, "%d%m%Y"), (10**4, "%d%m%Y%H%M"), (10**6, "%d%m%Y%H%M%S")):
        if lowest < 1_010_000 * clock or highest >= 31_130_000 * clock or (times % 1).any():
            continue
        starts, years = np.divmod(np.unique(times // clock), 10_000)
        smaller, larger = np.sort(np.divmod(starts, 100), axis=0)
        are_dates = (
            (years >= 1950) & (years < 2100) & (smaller >= 1) & (smaller <= 12) & (larger <= 31)
        )
        if are_dates.all() and starts.min() < starts.max():
            raise InputError(
                f"{where(0)}: the time {times[0]:.0f} and all others look like dates that end in "
                f"their year; say how they are written with --time-format, such as {form}"
            )


def wrong_clocks(times: np.ndarray, *, are_dates: bool = False) -> np.ndarray:
    """A mask of the few times that lie farther from the rest than these are apart, and by months.

    Only dates and Unix times can be judged so.
    """
    if len(times) < _ENOUGH:
        return np.zeros(len(times), bool)
    few = int(_FEW * len(times))
    early, late = np.partition(times, [few, len(times) - 1 - few])[[few, -1 - few]]
    unit = 1 if are_dates else unix_unit(late)
    if unit is None:
        return np.zeros(len(times), bool)
    far = max(late - early, _FAR * unit)

    def reach(edge: float, beyond: np.ndarray) -> float:
        """The last of the times `beyond` the edge before a gap that is too wide."""
        steps = np.append(edge, beyond)
        return steps[np.append(np.abs(np.diff(steps)) > far, True).argmax()]

    first = reach(early, np.sort(times[times < early])[::-1])
    last = reach(late, np.sort(times[times > late]))
    return (times < first) | (times > last)
