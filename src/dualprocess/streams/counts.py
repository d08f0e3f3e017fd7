"""What can be counted as events arrive: each item's uses, and which items occur near each other.

Fitting, updating and observing all go through `Counts.add`, whose cost follows the new events.
Time is counted in events.
"""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy import ndarray

from .log import GroupedBaskets, GroupedEvents
from .ragged import best_first, distinct, pack, spread, stable_order, unpack

WINDOW = 32
"""Two events of a group are a pair if they are at most this far apart."""
PAIR_COUNTS = ("near", "next", "before", "second", "later", "together", "near_now", "next_now")
"""With baskets, `next` and `before` count neighbouring baskets, and `second` the same one."""
ITEM_COUNTS = ("uses", "first_uses", "second_uses", "doubles", "openings", "born", "last_used")
BASKET_COUNTS = ("shares", "shares_lately", "shares_now", "again_next", "again_soon", "log_waits")
"""An item's shares of its baskets, fading at three rates; and how soon groups had it again."""
LIFETIMES = np.array([1.0, 0.1, 0.02, 0.004])
"""Uses fade by 1/e in these shares of `Counts.span`. Faded pairs have the second."""
_BASKET_LIFETIMES = np.array([1.0, 0.15, 0.03])
_MOST_PER_ROW, _ALL = 300, 2**31 - 1
_PAIRS_AT_A_TIME = 500_000


@dataclass
class SparseRows:
    """A sparse matrix with several counts in a cell, whose rows can be replaced one by one.

    A row lists its strongest cells first. A new version of it is written after all others, and the
    room of old versions is won back when the arrays are full.
    """

    starts: ndarray
    sizes: ndarray
    stamps: ndarray
    """When each row was written. Its fading counts are as of then."""
    columns: ndarray
    values: ndarray
    used: int = 0

    @classmethod
    def empty(cls, rows: int, counts: int) -> "SparseRows":
        starts, sizes, stamps = np.zeros((3, rows), np.int32)
        return cls(starts, sizes, stamps, np.zeros(0, np.int32), np.zeros((0, counts), np.float32))

    def grow(self, rows: int) -> None:
        for name in ("starts", "sizes", "stamps"):
            setattr(self, name, _grown(getattr(self, name), rows))

    def cells(self, rows: ndarray, most: ndarray | int = _ALL) -> tuple[ndarray, ndarray]:
        """The strongest cells of `rows`: for each, its row's place among them, and its own."""
        owners, places = spread(np.minimum(self.sizes[rows], most))
        return owners, self.starts[rows][owners] + places

    def add(
        self,
        keys: ndarray,
        values: ndarray,
        now: ndarray | int,
        rates: ndarray,
        strength: ndarray,
        most: int,
    ) -> None:
        """Add `values` to the cells that the sorted `keys` name. Each count fades at its rate.

        `now` is the time of the `values`, for all rows or for each. A cell's strength is its counts
        times `strength`. A row keeps its `most` strongest.
        """
        rows = distinct(unpack(keys)[0]).keys
        owners, places = self.cells(rows)
        if len(places):
            fading = np.exp((self.stamps[rows] - now)[:, None] * rates).astype(np.float32)
            cells = distinct(np.concatenate([pack(rows[owners], self.columns[places]), keys]))
            merged = np.zeros((len(cells.keys), len(rates)), np.float32)
            merged[cells.inverse[: len(places)]] = self.values[places] * fading[owners]
            merged[cells.inverse[len(places) :]] += values
            keys, values = cells.keys, merged
        of_rows, columns = unpack(keys)
        owners = np.searchsorted(rows, of_rows)
        order, ranks = best_first(owners, values @ strength)
        order = order[ranks < most]
        self.sizes[rows] = 0
        if self.used + len(order) > len(self.columns):
            self.compact(room=len(order) + int(self.sizes.sum()) // 2)
        sizes = np.minimum(np.bincount(owners), most)
        self.starts[rows], self.sizes[rows] = self.used + np.cumsum(sizes) - sizes, sizes
        self.stamps[rows] = now
        place = slice(self.used, self.used + len(order))
        self.columns[place], self.values[place] = columns[order], values.take(order, 0)
        self.used = place.stop

    def compact(self, room: int = 0) -> None:
        _, places = self.cells(np.arange(len(self.sizes)))
        for name in ("columns", "values"):
            old = getattr(self, name)
            new = np.empty((len(places) + room, *old.shape[1:]), old.dtype)
            old.take(places, 0, out=new[: len(places)], mode="clip")
            setattr(self, name, new)
        self.starts, self.used = np.cumsum(self.sizes) - self.sizes, len(places)


@dataclass
class Counts:
    span: int
    """The number of events at the first fit, which sets the rates of fading for good."""
    pairs: SparseRows
    """A row for each item, with the `PAIR_COUNTS` of the items near it."""
    triples: SparseRows
    """A row for the hash of two items in a row, with the counts of what came third."""
    items: ndarray
    """`[items, ITEM_COUNTS]`"""
    faded: ndarray
    """`[items, LIFETIMES]`: uses, as of now."""
    blend: ndarray = field(default_factory=lambda: np.full(len(LIFETIMES), 1 / len(LIFETIMES)))
    """How much each rate of fading counts towards `popularity`."""
    now: int = 0
    in_baskets: ndarray = field(default_factory=lambda: np.zeros((0, len(BASKET_COUNTS))))
    """`[items, BASKET_COUNTS]`, for a model of baskets."""

    @classmethod
    def empty(cls, span: int) -> "Counts":
        pairs, triples = SparseRows.empty(0, len(PAIR_COUNTS)), SparseRows.empty(2 * span + 1, 1)
        items, faded = np.zeros((0, len(ITEM_COUNTS))), np.zeros((0, len(LIFETIMES)))
        return cls(span, pairs, triples, items, faded)

    def __len__(self) -> int:
        return len(self.items)

    @property
    def pair_rates(self) -> ndarray:
        fades = np.array([name.endswith("_now") for name in PAIR_COUNTS])
        return fades / (LIFETIMES[1] * self.span)

    def of_items(self, name: str) -> ndarray:
        return self.items[:, ITEM_COUNTS.index(name)]

    def triple_row(self, first: ndarray, second: ndarray) -> ndarray:
        return (first.astype(np.int64) * 2_654_435_761 + second) % len(self.triples.sizes)

    @cached_property
    def popularity(self) -> ndarray:
        """Each item's chance of being used next, if nothing else is known."""
        return self.faded @ (self.blend / self.faded.sum(0))

    @cached_property
    def trending(self) -> ndarray:
        """The most popular items, best first."""
        best = np.argpartition(-self.popularity, min(32, len(self) - 1))[:32]
        return best[np.lexsort((best, -self.popularity[best]))]

    def choose_blend(self, coming: ndarray) -> None:
        """Weigh the rates of fading by how well each foretells the `coming` items."""
        coming = coming[coming < len(self)]
        chances = self.faded[coming[:: len(coming) // 20_000 + 1]] / self.faded.sum(0) + 1e-30
        for _ in range(30):  # Expectation maximisation, with one made-up event for each rate.
            credit = self.blend * (chances.T @ (1 / (chances @ self.blend))) + 1
            self.blend = credit / credit.sum()
        self._changed()

    def add(self, events: GroupedEvents, start: int, stop: int, *, live: bool = False) -> None:
        """Count the events from `start` to `stop` of their log. Earlier ones are context.

        `live` events give the same counts in one call as in many. No row then drops a cell, which
        would never get the time to grow.
        """
        new = events.between(start, stop)
        if not len(new):
            return
        clock = events.clock - start + self.now
        self.now += len(new)
        self._add_items(events, new, clock[new])
        if isinstance(events, GroupedBaskets):
            self._add_baskets(events, new, clock[new])
        self._add_pairs(events, clock, new, live)
        third = new[new - events.begins[new] >= 2]
        rows = self.triple_row(events.items[third - 2], events.items[third - 1])
        cells = distinct(pack(rows, events.items[third]))
        counts = cells.sums()[:, None].astype(np.float32)
        most = _ALL if live else _MOST_PER_ROW
        self.triples.add(cells.keys, counts, self.now, np.zeros(1), np.ones(1, np.float32), most)
        self._changed()

    def _changed(self) -> None:
        for name in ("popularity", "trending"):
            vars(self).pop(name, None)

    def _add_items(self, events: GroupedEvents, new: ndarray, clock: ndarray) -> None:
        items, known = events.items[new], len(self)
        count = max(known, int(items.max()) + 1)
        self.items, self.faded = _grown(self.items, count), _grown(self.faded, count)
        self.pairs.grow(count)
        opens = events.begins[new] == new
        marks = {
            "uses": True,
            "first_uses": events.earlier_uses[new] == 0,
            "second_uses": events.earlier_uses[new] == 1,
            "doubles": ~opens & (events.items[new - 1] == items),
            "openings": opens,
        }
        for name, counted in marks.items():
            np.add.at(self.of_items(name), items, np.asarray(counted, float))
        self.of_items("born")[known:] = self.now
        np.minimum.at(self.of_items("born"), items, clock.astype(float))
        np.maximum.at(self.of_items("last_used"), items, clock.astype(float))
        lifetimes = np.maximum(LIFETIMES * self.span, 20)
        self.faded *= np.exp(-len(new) / lifetimes)
        for column, lifetime in zip(self.faded.T, lifetimes, strict=True):
            np.add.at(column, items, np.exp((clock + 1 - self.now) / lifetime))

    def _add_baskets(self, events: GroupedBaskets, new: ndarray, clock: ndarray) -> None:
        self.in_baskets = _grown(self.in_baskets, len(self))
        lifetimes = np.maximum(_BASKET_LIFETIMES * self.span, 20)
        self.in_baskets[:, : len(lifetimes)] *= np.exp(-len(new) / lifetimes)
        shares = (
            np.exp((clock[:, None] + 1 - self.now) / lifetimes) / events.basket_sizes[new, None]
        )
        waits = events.waits()[new]
        again = [waits == 1, (waits > 0) * 0.8**waits, np.log(np.maximum(waits, 1))]
        np.add.at(self.in_baskets, events.items[new], np.column_stack([shares, *again]))

    def _add_pairs(self, events: GroupedEvents, clock: ndarray, new: ndarray, live: bool) -> None:
        """Count each pair that has a new event, once in the row of each of its items."""
        every = np.arange(len(clock))
        lows = np.maximum(events.begins, every - WINDOW)
        highs = np.minimum(np.searchsorted(events.begins, every, "right"), every + WINDOW + 1)
        new_so_far = np.r_[0, np.cumsum(np.bincount(new, minlength=len(clock)))]
        anchors = np.flatnonzero((new_so_far[highs] > new_so_far[lows]) & (clock < self.now))
        anchors = anchors[stable_order(events.items[anchors].astype(np.int64))]
        # In pieces of few rows each, so that most rows are written once.
        pairs_so_far = np.cumsum(highs[anchors] - lows[anchors])
        cuts = np.searchsorted(pairs_so_far, range(0, pairs_so_far[-1], _PAIRS_AT_A_TIME))
        rates = self.pair_rates
        second = 0 if isinstance(events, GroupedBaskets) else 2
        strength = np.isin(PAIR_COUNTS, ["near", "next"]) + 3 * np.isin(PAIR_COUNTS, "near_now")
        for some in np.split(anchors, cuts[1:]):
            owners, offsets = spread(highs[some] - lows[some])
            here, there = some[owners], lows[some][owners] + offsets
            when = np.maximum(clock[here], clock[there])
            is_new = (when >= self.now - len(new)) & (when < self.now)
            counted = np.flatnonzero(is_new & (events.items[here] != events.items[there]))
            here, there, when = here[counted], there[counted], when[counted]
            distance = there - here
            # A group that goes back and forth between two items is little more evidence than once.
            once = 1 / ((events.earlier_uses[here] + 1) * (events.earlier_uses[there] + 1))
            near, follows = np.sqrt(once / np.abs(distance)), 1.0
            if isinstance(
                events, GroupedBaskets
            ):  # Distances are in baskets, and large ones say less.
                distance = events.baskets[there] - events.baskets[here]
                follows = (events.basket_sizes[here] * events.basket_sizes[there]) ** -0.5
                near = np.sqrt(once * follows / (1 + np.abs(distance)))
            rows = distinct(events.items[here].astype(np.int64))
            stamps = np.full(len(rows.keys), self.now)
            if live:  # A row is as of its own last pair, so its order does not depend on the call.
                stamps[:] = 0
                np.maximum.at(stamps, rows.inverse, when + 1)
            fresh = np.exp((when + 1 - stamps[rows.inverse]) * rates.max())
            values = {
                "near": near,
                "next": (distance == 1) * follows,
                "before": (distance == -1) * follows,
                "second": (distance == second) * follows,
                "later": near * (distance > 0),
                "together": once,
                "near_now": near * fresh,
                "next_now": (distance == 1) * follows * fresh,
            }
            cells = distinct(pack(events.items[here], events.items[there]))
            sums = np.stack([cells.sums(values[name]) for name in PAIR_COUNTS], 1, dtype=np.float32)
            most = _ALL if live else _MOST_PER_ROW
            self.pairs.add(cells.keys, sums, stamps, rates, strength.astype(np.float32), most)


def _grown(values: ndarray, rows: int) -> ndarray:
    if rows == len(values):
        return values
    return np.concatenate([values, np.zeros((rows - len(values), *values.shape[1:]), values.dtype)])
