"""Events as arrays: in order of time, and arranged by group to be read as histories.

Items are numbered in order of first appearance, so a model that knows `n` items knows just those
below `n`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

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

    def __getitem__(self, which: ndarray | slice) -> Self:
        return replace(self, begins=self.begins[which], ends=self.ends[which])

    @property
    def lengths(self) -> ndarray:
        return self.ends - self.begins

    @cached_property
    def answers(self) -> tuple[ndarray, ndarray]:
        """What came next, for histories cut from a log: each target's history, and its place."""
        return np.arange(len(self)), self.ends

    @property
    def targets(self) -> ndarray:
        return self.items[self.answers[1]]

    def target_is_repeat(self) -> ndarray:
        """Whether each target's history holds it, however long ago."""
        uses = distinct(self.items.astype(np.int64))
        before = np.full(len(self.items), -1)
        before[uses.order[1:]] = uses.order[:-1]
        before[uses.first] = -1
        owners, places = self.answers
        return before[places] >= self.begins[owners]

    def __add__(self, others: Self) -> Self:
        """These histories and `others`, which are cut from the same events."""
        begins, ends = np.r_[self.begins, others.begins], np.r_[self.ends, others.ends]
        return replace(self, begins=begins, ends=ends)

    def sample(self, most: int, random: np.random.Generator) -> Self:
        if len(self) <= most:
            return self
        return self[np.sort(random.choice(len(self), most, replace=False))]

    def latest(self, most: int) -> tuple[ndarray, ndarray, ndarray]:
        """The last `most` events of each, newest first: the history, events since, and place."""
        owners, gaps = spread(np.minimum(self.lengths, most))
        return owners, gaps, self.ends[owners] - 1 - gaps

    def batches(self, size: int = 256) -> Iterator[tuple[ndarray, Self]]:
        """Like lengths together, each batch with its histories' numbers."""
        order = np.argsort(self.lengths, kind="stable")
        for start in range(0, len(order), size):
            yield order[start : start + size], self[order[start : start + size]]


@dataclass(frozen=True)
class BasketHistories(Histories):
    """Requests for a next basket or, if the last one `is_open`, for the rest of that."""

    baskets: ndarray
    """The number of each event's basket. It never falls along `items`."""
    is_open: bool = False

    @cached_property
    def answers(self) -> tuple[ndarray, ndarray]:
        stops = np.searchsorted(self.baskets, self.baskets[self.ends], "right")
        owners, places = spread(stops - self.ends)
        return owners, self.ends[owners] + places

    def latest(self, most: int) -> tuple[ndarray, ndarray, ndarray]:
        """As for events, but in whole baskets, so that the order within one never matters."""
        oldest = self.baskets[np.maximum(self.ends - most, self.begins)]
        owners, gaps = spread(
            self.ends - np.maximum(np.searchsorted(self.baskets, oldest), self.begins)
        )
        return owners, gaps, self.ends[owners] - 1 - gaps

    def baskets_ago(self, owners: ndarray, places: ndarray) -> ndarray:
        """For events of these histories: 0 in the last basket, 1 in the one before, and so on."""
        return self.baskets[self.ends[owners] - 1] - self.baskets[places]

    def last_baskets(self) -> Self:
        return replace(self, begins=np.searchsorted(self.baskets, self.baskets[self.ends - 1]))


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
class GroupedBaskets(GroupedEvents):
    """Events of which those with one group and time are a basket."""

    @cached_property
    def _opens_basket(self) -> ndarray:
        return opens(self.begins) | opens(self.times)

    @cached_property
    def baskets(self) -> ndarray:
        """The number of each event's basket."""
        return np.cumsum(self._opens_basket)

    @cached_property
    def basket_sizes(self) -> ndarray:
        """The size of each event's basket."""
        return np.bincount(self.baskets)[self.baskets]

    def waits(self) -> ndarray:
        """For each event, the baskets since its group last had its item; 0 if it never had."""
        order = distinct(pack(self.begins, self.items)).order
        waits = np.zeros(len(order), np.int64)
        waits[order[1:]] = np.diff(self.baskets[order])
        return waits * (self.earlier_uses > 0)

    def histories(self, start: int, stop: int) -> BasketHistories:
        """What came before each basket of `log[start:stop]` that is not its group's first."""
        ends = super().histories(start, stop).ends
        return self._ending_at(ends[self._opens_basket[ends]])

    def open_histories(self, start: int, stop: int) -> BasketHistories:
        """What came before each event of `log[start:stop]` that is not its basket's first."""
        ends = self.between(start, stop)
        return replace(self._ending_at(ends[~self._opens_basket[ends]]), is_open=True)

    def _ending_at(self, ends: ndarray) -> BasketHistories:
        return BasketHistories(self.items, self.times, self.begins[ends], ends, self.baskets)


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
    def is_timed(self) -> bool:
        """Whether every event has a time."""
        return not np.isnan(self.times).any()

    @property
    def usual_time(self) -> float:
        """The time of the middle event, which shows the unit. NaN if there is none."""
        return float(self.times[len(self) // 2]) if len(self) else np.nan

    @property
    def last_line(self) -> int:
        return int(self.groups.max(initial=0))

    def sequences(self, *, baskets: bool = False) -> GroupedEvents:
        clock = np.argsort(self.groups, kind="stable")
        times = self.times[clock]
        is_first = opens(self.groups[clock])
        if (times[1:] < times[:-1])[~is_first[1:]].any():  # Some events arrived late.
            clock = np.lexsort((self.times, self.groups))
        begins = np.flatnonzero(is_first)[np.cumsum(is_first) - 1]
        kind = GroupedBaskets if baskets else GroupedEvents
        return kind(self.items[clock], self.times[clock], clock, begins)

    def typical_gap(self) -> float:
        """The median time from one event of a group to its next, or 1 without times."""
        events = self.sequences()
        gaps = np.diff(events.times)[events.begins[1:] == events.begins[:-1]]
        return float(np.median(gaps[gaps > 0])) if (gaps > 0).any() else 1.0

    def of_groups(self, others: "EventLog") -> "EventLog":
        """The events of the groups that are in `others` too."""
        return self[np.isin(self.groups, others.groups[opens(others.groups)])]

    def continued_by(
        self, new: "EventLog", *, baskets: bool = False
    ) -> tuple[GroupedEvents, int, int]:
        """The `new` events after the earlier ones of their groups, with their start and stop."""
        earlier = self.of_groups(new)
        return (earlier + new).sequences(baskets=baskets), len(earlier), len(earlier) + len(new)

    def digest(self) -> str:
        hashes = hashed(self.items, self.groups, self.keys, np.arange(len(self)))
        return f"{len(self):,} events, hash {np.bitwise_xor.reduce(hashes) >> 15:x}"


def opens(values: ndarray) -> ndarray:
    """Where a run of equal values starts."""
    is_first = np.ones(len(values), bool)
    is_first[1:] = values[1:] != values[:-1]
    return is_first


def hashed(*columns: ndarray) -> ndarray:
    """A hash of each row of the `columns`, as a non-negative int64."""
    state = np.ones(len(columns[0]), np.uint64)
    for column in columns:
        state = state * _ODD + column.astype(np.uint64)
        for shift in (32, 29):
            state = (state ^ state >> np.uint64(shift)) * _ODD
    return (state >> np.uint64(1)).astype(np.int64)
