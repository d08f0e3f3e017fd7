"""The path in context for a next event: candidates for each history, described without ids.

The candidates are the history's own items, the best by counts of pairs and of triples, the best by
the weights, and what is trending. One request is a batch of one, and takes the same steps.
"""

from functools import cached_property

import numpy as np
from numpy import ndarray

from .candidates import (
    LEADING,
    ByWeights,
    Candidates,
    Columns,
    Links,
    Offer,
    Sources,
    gathered,
    item_columns,
    scattered,
    soft_log,
    trending,
)
from .counts import Counts
from .log import Histories
from .ragged import distinct, locate, pack, spread, unpack
from .weights import Embeddings

HISTORY = 256
"""The latest events of a history that are read."""
SOURCES = 24
"""Its latest different items, whose pairs are looked up."""
_CELLS_OF_LAST, _CELLS_OF_OTHERS, _CELLS_OF_TRIPLE = 150, 50, 10
_TRENDING = 12


def candidates(
    histories: Histories,
    counts: Counts,
    embeddings: Embeddings,
    time_unit: float,
    sampler: np.random.Generator | None = None,
) -> Candidates:
    """The candidates of each history, none of which is empty.

    With a `sampler`, for training, most unlikely candidates are dropped.
    """
    seen = _Seen(histories, time_unit)
    links, triples = _links(seen, counts), _Triples(histories, counts)
    weights = ByWeights(histories, embeddings)
    own, popular = (
        Offer(seen.keys, seen.ranks // LEADING),
        trending(counts, len(histories), _TRENDING),
    )
    offers = [own, links.offer, triples.offer, weights.offer, popular]
    keys, log_kept = gathered(offers, histories, sampler)

    owners, items = unpack(keys)
    alone, last = item_columns(items, counts), item_columns(seen.last, counts)
    born_apart = np.abs(alone.pop("born") - last.pop("born")[owners])
    columns = seen.columns(keys) | links.columns(keys) | triples.columns(keys) | alone
    columns["born_apart"] = soft_log(born_apart / counts.span, 1e-5)
    columns |= weights.columns(keys, seen.sources(seen.ranks < SOURCES))
    context = seen.context() | links.context(len(histories)) | triples.context() | last
    context["known"] = seen.mean(seen.items < len(counts))
    context["with_row"] = seen.mean(embeddings.has_row(seen.items))
    context["last_has_row"] = embeddings.has_row(seen.last)
    return Candidates(owners, items, columns, context | weights.context(), log_kept)


class _Seen:
    """The different items of each history. An event's gap is the number of events since."""

    def __init__(self, histories: Histories, time_unit: float) -> None:
        self.histories = histories
        owners, self.gaps, self.places = histories.latest(HISTORY)
        self.event_owners = owners
        self.uses = distinct(pack(owners, histories.items[self.places]))
        self.keys = self.uses.keys
        self.owners, self.items = unpack(self.keys)
        self.last = histories.items[histories.ends - 1]
        self.sizes = np.bincount(self.owners)
        self.ranks = np.empty(len(self.keys), np.int64)
        """0 for the latest item of a history, 1 for the different one before, and so on."""
        self.ranks[np.argsort(self.uses.first)] = spread(self.sizes)[1]
        ages = (
            histories.times[histories.ends - 1][owners] - histories.times[self.places]
        ) / time_unit
        self.ages = np.log1p(np.where(ages > 0, ages, 0))
        self.counts = self.uses.sums()
        self.recency = self.uses.sums(1 / (1 + self.gaps))
        self.timely = self.uses.sums(1 / (1 + self.gaps) ** 0.5 / (1 + self.ages) ** 2)

    def sources(self, chosen: ndarray) -> Sources:
        return Sources(self.owners[chosen], self.items[chosen], self.ranks[chosen])

    def mean(self, values: ndarray) -> ndarray:
        return np.bincount(self.owners, values) / self.sizes

    def _matches(self, back: int, gap: int) -> ndarray:
        """For each event, whether the one `back` before it has the item at `gap` from the end."""
        histories, owners = self.histories, self.event_owners
        there, latest = self.places - back, histories.ends[owners] - 1 - gap
        inside = (there >= histories.begins[owners]) & (there < latest)
        return inside & (
            histories.items.take(there, mode="clip") == histories.items.take(latest, mode="clip")
        )

    @cached_property
    def _followed(self) -> list[ndarray]:
        """Whether each event came after the latest item, the latest two, and the latest three."""
        return list(np.logical_and.accumulate([self._matches(at + 1, at) for at in range(3)]))

    def columns(self, keys: ndarray) -> Columns:
        latest, sums = self.uses.first, self.uses.sums
        gap, closeness = self.gaps[latest], 1 / (1 + self.gaps) ** 0.5
        columns = {
            "seen": np.ones(len(gap)),
            "seen_count": np.log1p(self.counts),
            "seen_once": self.counts == 1,
            "seen_gap": np.log1p(gap),
            "seen_rank": np.log1p(self.ranks),
            "is_last": gap == 0,
            "is_last_but_one": gap == 1,
            "recency": np.log1p(4 * self.recency),
            "timely": soft_log(self.timely, 0.01),
            "seen_age": self.ages[latest],
            "opened": sums(self.places == self.histories.begins[self.event_owners]),
            "followed_last": np.log1p(sums(self._followed[0])),
            "followed_last_lately": np.log1p(4 * sums(self._followed[0] * closeness)),
            "followed_last_two": np.log1p(4 * sums(self._followed[1] * closeness)),
            "followed_last_three": np.log1p(4 * sums(self._followed[2] * closeness)),
            "followed_at_two": np.log1p(sums(self._matches(2, 1))),
            "preceded_last": np.log1p(sums(self._matches(-1, 0))),
        }
        found, places = locate(keys, self.keys)
        return scattered(columns, found, places, len(keys))

    def context(self) -> Columns:
        histories, owners = self.histories, self.event_owners
        read = np.bincount(owners)
        is_repeat = np.ones(len(owners), bool)
        is_repeat[self.uses.order[np.cumsum(self.counts) - 1]] = False  # An item's oldest use.
        lately = 0.7**self.gaps
        return {
            "length": np.log(histories.lengths.clip(max=4 * HISTORY)),
            "is_single": read == 1,
            "different": np.log(self.sizes),
            "repeats": 1 - self.sizes / read,
            "repeats_lately": np.bincount(owners, is_repeat * lately),
            "doubles": np.bincount(
                owners, (self.gaps > 0) & (np.diff(self.uses.inverse, prepend=-1) == 0)
            )
            / read,
            "last_count": np.log(self.counts[self.uses.inverse[self.gaps == 0]]),
            "last_two_matched": np.log1p(np.bincount(owners, self._followed[1])),
            "has_times": ~np.isnan(histories.times[histories.ends - 1]),
            "last_pause": np.bincount(owners, self.ages * (self.gaps == 1)),
            "mean_age": np.bincount(owners, self.ages) / read,
        }


def _links(seen: _Seen, counts: Counts) -> Links:
    chosen = (seen.ranks < SOURCES) & (seen.items < len(counts))
    sources, recency = seen.sources(chosen), seen.recency[chosen]
    is_last = sources.ranks == 0
    groups = counts.of_items("first_uses")[sources.items] + 2
    weights = {
        "last": (is_last, 0.3),
        "recent": (recency / groups, 0.003),
        "all": (np.sqrt(seen.timely[chosen] / groups), 0.02),
    }
    most = np.where(is_last, _CELLS_OF_LAST, _CELLS_OF_OTHERS)
    return Links(sources, counts, most, np.sqrt(recency) / groups**0.75, weights)


class _Triples:
    """What has followed each history's last two items."""

    def __init__(self, histories: Histories, counts: Counts) -> None:
        self.histories = len(histories)
        before, last = (histories.items.take(histories.ends - back, mode="clip") for back in (2, 1))
        able = np.flatnonzero((histories.lengths > 1) & (np.maximum(before, last) < len(counts)))
        rows = counts.triple_row(before[able], last[able])
        owners, cells = counts.triples.cells(rows, _CELLS_OF_TRIPLE)
        keys = pack(able[owners], counts.triples.columns[cells])
        self.offer = Offer(keys, cells - counts.triples.starts[rows][owners])
        self.counts = counts.triples.values[cells, 0]

    def columns(self, keys: ndarray) -> Columns:
        found, places = locate(keys, self.offer.keys)
        return scattered({"triples": np.log1p(self.counts)}, found, places, len(keys))

    def context(self) -> Columns:
        owners = unpack(self.offer.keys)[0]
        return {"triple_total": np.log1p(np.bincount(owners, self.counts, self.histories))}
