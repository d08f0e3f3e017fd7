"""Lists of unequal lengths, held as flat arrays so that no loop runs over them."""

from typing import NamedTuple

import numpy as np
from numpy import ndarray


def spread(sizes: ndarray) -> tuple[ndarray, ndarray]:
    """For lists of these sizes laid end to end: each entry's list, and its place in that list."""
    owners = np.repeat(np.arange(len(sizes)), sizes)
    return owners, np.arange(len(owners)) - (np.cumsum(sizes) - sizes)[owners]


def stable_order(keys: ndarray) -> ndarray:
    """A stable argsort of non-negative int64."""
    bits = len(keys).bit_length()
    if int(keys.max(initial=0)).bit_length() + bits > 63:
        return np.argsort(keys, kind="stable")
    # With each place in its key's low bits, numpy's SIMD sort does it several times faster.
    packed = keys << bits | np.arange(len(keys))
    packed.sort()
    return packed & ((1 << bits) - 1)


class Distinct(NamedTuple):
    keys: ndarray
    """Sorted."""
    first: ndarray
    """Where each key first occurs."""
    inverse: ndarray
    """For each entry, its key's place in `keys`."""
    order: ndarray
    """The entries, sorted by key."""

    def sums(self, values: ndarray | None = None) -> ndarray:
        return np.bincount(self.inverse, values, len(self.keys))


def distinct(keys: ndarray) -> Distinct:
    order = stable_order(keys)
    ordered = keys[order]
    opens = np.ones(len(keys), bool)
    opens[1:] = ordered[1:] != ordered[:-1]
    inverse = np.empty(len(keys), np.int64)
    inverse[order] = np.cumsum(opens) - 1
    firsts = np.flatnonzero(opens)
    return Distinct(ordered[firsts], order[firsts], inverse, order)


def occurrence(keys: ndarray) -> ndarray:
    """For each entry, how many before it have the same key."""
    found = distinct(keys)
    before = np.empty(len(keys), np.int64)
    before[found.order] = spread(found.sums())[1]
    return before


def best_first(owners: ndarray, scores: ndarray) -> tuple[ndarray, ndarray]:
    """The order by owner and then by falling score, and each rank in it. No score is negative."""
    as_integers = scores.astype(np.float32).view(np.int32)  # These sort as the floats do.
    order = stable_order(owners << 31 | (2**31 - 1 - as_integers))
    return order, spread(np.bincount(owners))[1]


def locate(keys: ndarray, wanted: ndarray) -> tuple[ndarray, ndarray]:
    """The places in `wanted` of those that are among the sorted `keys`, and their places there."""
    if not len(keys):
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    places = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    found = np.flatnonzero(keys[places] == wanted)
    return found, places[found]


def padded(owners: ndarray, values: ndarray, count: int, fill: float, least: int = 1) -> ndarray:
    """`[count, longest]`, and at least `least` wide. `owners` is sorted."""
    sizes = np.bincount(owners, minlength=count)
    width = max(sizes.max(initial=0), least)
    rows = np.full((count, width), fill, values.dtype)
    rows[np.arange(width) < sizes[:, None]] = values
    return rows


def pack(owners: ndarray, items: ndarray) -> ndarray:
    """One key for an owner and an item, which sorts by owner."""
    return owners.astype(np.int64, copy=False) << 31 | items


def unpack(keys: ndarray) -> tuple[ndarray, ndarray]:
    return keys >> 31, keys & (2**31 - 1)
