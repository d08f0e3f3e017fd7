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

    def target_is_repeat(self) -> ndarray:
        """Whether each history holds its target, however long ago."""
        uses = distinct(self.items.astype(np.int64))
        before = np.full(len(self.items), -1)
        before[uses.order[1:]] = uses.order[:-1]
        before[uses.first] = -1
        return before[self.ends] >= self.begins

    def __add__(self, others: "Histories") -> "Histories":
        """Both are cut from the same events."""
        begins, ends = np.r_[self.begins, others.begins], np.r_[self.ends, others.ends]
        return replace(self, begins=begins, ends=ends)

    def sample(self, most: int, random: np.random.Generator) -> "Histories":
        if len(self) <= most:
            return self
        return self[np.sort(random.choice(len(self), most, replace=False))]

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
class GroupedEvents:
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
    """A negative hash of the group's name, the number of the line, or 0 in a single stream."""
    times: ndarray
    """NaN where they are not known."""
    keys: ndarray
    """A hash of what the event is, by which one with a time is known again."""

    @classmethod
    def empty(cls) -> "EventLog":
        return cls(*(np.zeros(0, kind) for kind in (np.int32, np.int64, np.float64, np.uint64)))

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, which: ndarray | slice) -> "EventLog":
        return EventLog(*(column[which] for column in vars(self).values()))

    def __add__(self, later: "EventLog") -> "EventLog":
        pairs = zip(vars(self).values(), vars(later).values(), strict=True)
        return EventLog(*map(np.concatenate, pairs))

    @property
    def last_line(self) -> int:
        return int(self.groups.max(initial=0))

    def sequences(self) -> GroupedEvents:
        clock = np.argsort(self.groups, kind="stable")
        times = self.times[clock]
        opens = _opens(self.groups[clock])
        if (times[1:] < times[:-1])[~opens[1:]].any():  # Some events arrived late.
            clock = np.lexsort((self.times, self.groups))
        begins = np.flatnonzero(opens)[np.cumsum(opens) - 1]
        return GroupedEvents(self.items[clock], self.times[clock], clock, begins)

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
        if not len(self) or not len(new):
            return np.zeros(len(new), bool)
        if not np.isnan(new.times).all():
            return np.isin(new.keys, self.keys[self.times >= new.times.min()])
        if by_line:
            (old_lines, _), (new_lines, sizes) = self._lines(), new._lines()
            return np.repeat(_copied(old_lines, new_lines), sizes)
        return _copied(*(_hash(log.groups, log.items) for log in (self, new)))

    def continued_by(self, new: "EventLog") -> tuple[GroupedEvents, int, int]:
        """The `new` events after the earlier ones of their groups, with their start and stop."""
        earlier = self[np.isin(self.groups, new.groups[_opens(new.groups)])]
        return (earlier + new).sequences(), len(earlier), len(earlier) + len(new)

    def digest(self) -> str:
        hashes = _hash(self.items, self.groups, self.keys, np.arange(len(self)))
        return f"{len(self):,} events, hash {np.bitwise_xor.reduce(hashes) >> 15:x}"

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
