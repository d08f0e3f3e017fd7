"""Events as arrays: in order of time, and arranged by group to be read as histories.

Items are numbered in order of first appearance, so a model that knows `n` items knows just those
below `n`.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy import ndarray

from .ragged import distinct, occurrence, pack, spread

_ODD = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Histories:
    """Requests for a next item. Each is `items[begin:end]`, oldest first; they may overlap."""

    items: ndarray
    times: ndarray
    """NaN where they are not known."""
    begins: ndarray
    ends: ndarray

    def __len__(self) -> int:
        return len(self.ends)

    def __getitem__(self, which: ndarray | slice) -> "Histories":
        return replace(self, begins=self.begins[which], ends=self.ends[which])

    @property
    def lengths(self) -> ndarray:
        return self.ends - self.begins

    @property
    def targets(self) -> ndarray:
        """What came next, for histories that were cut from a log."""
        return self.items[self.ends]

    def latest(self, most: int) -> tuple[ndarray, ndarray, ndarray]:
        """The last `most` events of each, newest first: the history, events since, and place."""
        owners, gaps = spread(np.minimum(self.lengths, most))
        return owners, gaps, self.ends[owners] - 1 - gaps

    def batches(self, size: int = 256) -> Iterator[tuple[ndarray, "Histories"]]:
        """Like lengths together, each batch with its histories' numbers."""
        order = np.argsort(self.lengths, kind="stable")
        for start in range(0, len(order), size):
            yield order[start : start + size], self[order[start : start + size]]


@dataclass(frozen=True)
class Sequences:
    """A log's events, with those of each group side by side."""

    items: ndarray
    times: ndarray
    clock: ndarray
    """Each event's place in the log."""
    begins: ndarray
    """For each event, where its group begins."""

    @cached_property
    def earlier_uses(self) -> ndarray:
        """For each event, how often its group has used its item before."""
        return occurrence(pack(self.begins, self.items))

    def between(self, start: int, stop: int) -> ndarray:
        return np.flatnonzero((self.clock >= start) & (self.clock < stop))

    def histories(self, start: int, stop: int) -> Histories:
        """What came before each event of `log[start:stop]` that is not its group's first."""
        ends = self.between(start, stop)
        ends = ends[ends > self.begins[ends]]
        return Histories(self.items, self.times, self.begins[ends], ends)


@dataclass(frozen=True)
class EventLog:
    """Events, oldest first."""

    items: ndarray
    groups: ndarray
    """A hash of the group's name, or the number of the line."""
    times: ndarray
    """NaN where they are not known."""

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, which: ndarray | slice) -> "EventLog":
        return EventLog(self.items[which], self.groups[which], self.times[which])

    def __add__(self, later: "EventLog") -> "EventLog":
        pairs = zip(vars(self).values(), vars(later).values(), strict=True)
        return EventLog(*map(np.concatenate, pairs))

    def sequences(self) -> Sequences:
        clock = np.argsort(self.groups, kind="stable")
        times = self.times[clock]
        opens = _opens(self.groups[clock])
        if (times[1:] < times[:-1])[~opens[1:]].any():  # Some events arrived late.
            clock = np.lexsort((self.times, self.groups))
        begins = np.flatnonzero(opens)[np.cumsum(opens) - 1]
        return Sequences(self.items[clock], self.times[clock], clock, begins)

    def typical_gap(self) -> float:
        """The median time from one event of a group to its next, or 1 without times."""
        events = self.sequences()
        gaps = np.diff(events.times)[events.begins[1:] == events.begins[:-1]]
        return float(np.median(gaps[gaps > 0])) if (gaps > 0).any() else 1.0

    def holds(self, new: "EventLog", *, by_line: bool) -> ndarray:
        """Which of the `new` events are in this log already.

        With times, an event is known by its group, time and item. Without, a line or a row may
        well happen again, so only a run of them that is too long for chance is taken as a copy.
        """
        if by_line:
            (old_lines, _), (new_lines, sizes) = self._lines(), new._lines()
            return np.repeat(_copied(old_lines, new_lines), sizes)
        if np.isnan(new.times).all():
            return _copied(*(_hash(log.groups, log.items) for log in (self, new)))
        recent = self[self.times >= new.times.min()]
        keys = [_hash(log.groups, log.items, log.times.view(np.int64)) for log in (recent, new)]
        old_keys, new_keys = (_hash(key, occurrence(key)) for key in keys)
        return np.isin(new_keys, old_keys)

    def _lines(self) -> tuple[ndarray, ndarray]:
        """Each line's hash and length."""
        starts = np.flatnonzero(_opens(self.groups))
        sizes = np.diff(starts, append=len(self))
        return _hash(np.add.reduceat(_hash(self.items, spread(sizes)[1]), starts)), sizes


def _opens(groups: ndarray) -> ndarray:
    opens = np.ones(len(groups), bool)
    opens[1:] = groups[1:] != groups[:-1]
    return opens


def _hash(*columns: ndarray) -> ndarray:
    """Non-negative int64."""
    state = np.ones(len(columns[0]), np.uint64)
    for column in columns:
        state = state * _ODD + column.astype(np.uint64)
        for shift in (32, 29):
            state = (state ^ state >> np.uint64(shift)) * _ODD
    return (state >> np.uint64(1)).astype(np.int64)


def _copied(old: ndarray, new: ndarray) -> ndarray:
    """Which of `new` lie in a long run that `old` has too, or repeat the very end of `old`."""
    sizes = distinct(old).sums()
    chance = min(float((sizes**2).sum()) / len(old) ** 2, 0.99)  # That two entries are alike.
    run = math.ceil(math.log(0.001 / len(old) / len(new)) / math.log(chance))
    run = min(run, len(old))
    copied = np.zeros(len(new), bool)
    if run <= len(new):
        starts = np.isin(_runs(new, run), _runs(old, run))
        copied = np.convolve(starts, np.ones(run)) > 0
    for size in range(1, min(run, len(new)) + 1):
        if np.array_equal(old[-size:], new[:size]):
            copied[:size] = True
    return copied


def _runs(values: ndarray, size: int) -> ndarray:
    return _hash(*(values[at : len(values) - size + 1 + at] for at in range(size)))
