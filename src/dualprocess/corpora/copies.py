"""Rows that would pass for skill: those that were saved twice, and those sorted by their ids."""

import numpy as np
import pandas as pd

from .sorting import LINE_BITS, Rows, mixed

_NEARLY_ALL = 0.9
_MOST_JOINED = 4  # Copies in one file. What repeats more often is a cycle.
_ENOUGH = 50  # Rows, for a pattern in them not to be chance.


def ranges(starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """`range(start, start + size)` for each, joined."""
    return np.repeat(starts - (sizes.cumsum() - sizes), sizes) + np.arange(sizes.sum())


def places_within(sizes: np.ndarray) -> np.ndarray:
    """`range(size)` for each, joined."""
    return ranges(np.zeros_like(sizes), sizes)


def equal_to_last(values: np.ndarray) -> np.ndarray:
    equal = np.zeros(len(values), bool)
    equal[1:] = values[1:] == values[:-1]
    return equal


def without_copies(rows: Rows, digests: list[int], *, timed: bool, paired: bool) -> Rows:
    """Drop repeated exports from rows in their written order, where one repeated row may be real.

    The later copy stays, so what is in both `--text` and `--dev` is held out. `paired` says that
    every row may have been written twice in a row.
    """
    if twice := [at for at, digest in enumerate(digests) if digest in digests[at + 1 :]]:
        rows = rows.take(np.flatnonzero(~np.isin(rows.places >> LINE_BITS, twice)))
    starts, sizes, follows = _stretches(rows, timed)
    if len(rows.keys) >= _ENOUGH and np.gcd.reduce(sizes) > 1:
        order = rows.places.argsort()
        keys = rows.keys[order]
        period = _period(keys)
        if 1 < len(keys) // period <= _MOST_JOINED:
            return rows.take(np.sort(order[-period:]))
        if paired and period > 1 and np.array_equal(keys[::2], keys[1::2]):
            return rows.take(np.sort(order[1::2]))
    # A file copies the one before it if, in nearly all groups, it starts as that one ends.
    later = np.flatnonzero(follows)
    if not len(later):
        return rows
    shared = np.minimum(sizes[later], sizes[later - 1])
    ends = ranges(starts[later] - shared, shared)
    same = rows.keys[ends] == rows.keys[ranges(starts[later], shared)]
    alike = np.logical_and.reduceat(same, shared.cumsum() - shared)
    share = pd.Series(alike).groupby(rows.places[starts[later]] >> LINE_BITS).transform("mean")
    kept = np.ones(len(rows.keys), bool)
    kept[ends] = ~np.repeat(alike & (share.to_numpy() >= _NEARLY_ALL), shared)
    return rows if kept.all() else rows.take(np.flatnonzero(kept))


def chained_keys(rows: Rows, *, timed: bool) -> np.ndarray:
    """Keys that tell real repeats apart, by all that comes before them in their stretch."""
    starts, sizes, _ = _stretches(rows, timed)
    keys = mixed(rows.keys, places_within(sizes))
    sums = keys.cumsum()
    return sums - np.repeat(sums[starts] - keys[starts], sizes)


def _period(keys: np.ndarray) -> int:
    """The length of the shortest run that gives all `keys` when it is repeated."""
    written = keys.tobytes()
    return (written + written).find(written, keys.itemsize) // keys.itemsize


def _stretches(rows: Rows, timed: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows of one group, time and file: starts, sizes, and whether another file's precede."""
    together = equal_to_last(rows.groups)
    if timed:
        together &= equal_to_last(rows.ticks)
    starts = np.flatnonzero(~(together & equal_to_last(rows.places >> LINE_BITS)))
    return starts, np.diff(starts, append=len(together)), together[starts]


def is_sorted_by_id(groups: np.ndarray, items: np.ndarray, names: list[str]) -> bool:
    """Whether each group's items only rise, or only fall, as text or as numbers.

    `names` are sorted as text. A routine that runs in their order has few different steps.
    """
    steps = np.flatnonzero(equal_to_last(groups) & ~equal_to_last(items))
    if len(steps) < _ENOUGH:
        return False
    as_text = np.arange(len(names))
    as_numbers = np.argsort([len(name) for name in names], kind="stable").argsort()
    for ranks in (as_text, as_numbers):
        before, after = ranks[items[steps - 1]], ranks[items[steps]]
        is_sorted = (before < after).all() or (before > after).all()
        if is_sorted and len(np.unique(before * len(names) + after)) > 2 * len(names):
            return True
    return False
