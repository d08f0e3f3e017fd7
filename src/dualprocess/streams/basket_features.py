"""The path in context for a next basket: candidates for each history, described without ids.

Time is counted in baskets. The candidates are the group's own items, the best by counts of pairs,
the best by the weights, and what is trending.
"""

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
from .counts import BASKET_COUNTS, Counts
from .log import BasketHistories
from .ragged import best_first, distinct, locate, pack, unpack
from .weights import Embeddings

HISTORY = 2_048
"""The latest events of a history that are read."""
_OWN, _SOURCES, _CELLS, _TRENDING = 200, 32, 50, 32
_FADINGS = (0.5, 0.8, 0.93, 1.0)
"""How much a basket counts, where the one after it counts 1."""


def basket_candidates(
    histories: BasketHistories,
    counts: Counts,
    embeddings: Embeddings,
    time_unit: float,
    sampler: np.random.Generator | None = None,
) -> Candidates:
    """The candidates of each history, none of which is empty. A `sampler` is for training."""
    bought = _Bought(histories, time_unit)
    links, weights = _links(bought, counts), ByWeights(histories, embeddings)
    is_own = bought.ranks < _OWN
    own = Offer(bought.keys[is_own], bought.ranks[is_own] // LEADING)
    offers = [own, links.offer, weights.offer, trending(counts, len(histories), _TRENDING)]
    keys, log_kept = gathered(offers, histories, sampler)

    owners, items = unpack(keys)
    columns = bought.columns(keys) | links.columns(keys) | item_columns(items, counts)
    del columns["born"], columns["doubles_itself"], columns["opens"]
    columns |= _in_baskets(items, counts)
    columns |= weights.columns(keys, bought.sources(bought.ranks < _SOURCES))
    context = bought.context() | links.context(len(histories)) | weights.context()
    usual = item_columns(bought.items, counts)
    for name in ("is_known", "returns", "popularity"):
        context[f"own_{name}"] = bought.mean(usual[name])
    context["with_row"] = bought.mean(embeddings.has_row(bought.items))
    return Candidates(owners, items, columns, context, log_kept)


class _Bought:
    """The different items of each history, and in which of its baskets they were."""

    def __init__(self, histories: BasketHistories, time_unit: float) -> None:
        self.histories = histories
        self.event_owners, _, places = histories.latest(HISTORY)
        self.ago = histories.baskets_ago(self.event_owners, places)
        baskets = distinct(pack(self.event_owners, self.ago))
        self.basket_owners, self.baskets_ago = unpack(baskets.keys)
        self.basket_sizes = baskets.sums()[baskets.inverse]
        """For each event, the size of its basket."""
        self.baskets = np.bincount(self.basket_owners)
        ages = histories.times[histories.ends - 1][self.event_owners] - histories.times[places]
        self.ages = np.where(ages > 0, ages / time_unit, 0)
        self.span = self.ages[np.cumsum(np.bincount(self.event_owners)) - 1]

        self.uses = distinct(pack(self.event_owners, histories.items[places]))
        self.keys, self.counts = self.uses.keys, self.uses.sums()
        self.owners, self.items = unpack(self.keys)
        self.latest, self.oldest = self.uses.first, self.uses.order[np.cumsum(self.counts) - 1]
        self.shares = {fading: self._share(fading) for fading in _FADINGS}
        self.strength = self.shares[0.8] + self.shares[0.93]
        order, ranks = best_first(self.owners, self.strength)
        self.ranks = np.empty_like(ranks)
        self.ranks[order] = ranks

    def _share(self, fading: float) -> ndarray:
        """For each item, the share of its history's baskets that hold it."""
        whole = np.bincount(self.basket_owners, fading**self.baskets_ago)
        return self.uses.sums(fading**self.ago) / whole[self.owners]

    def sources(self, chosen: ndarray) -> Sources:
        return Sources(self.owners[chosen], self.items[chosen], self.ranks[chosen])

    def mean(self, values: ndarray) -> ndarray:
        return np.bincount(self.owners, values) / np.bincount(self.owners)

    def columns(self, keys: ndarray) -> Columns:
        sums, counts = self.uses.sums, self.counts
        last, first = self.ago[self.latest], self.ago[self.oldest]
        age, first_age = self.ages[self.latest], self.ages[self.oldest]
        is_again, gaps = counts > 1, np.maximum(counts - 1, 1)
        columns = {
            "seen": np.ones(len(counts)),
            "seen_once": counts == 1,
            "in_baskets": np.log1p(counts),
            "own_rank": 1 / np.sqrt(1 + self.ranks),
            **{f"share_{fading}": soft_log(share, 0.02) for fading, share in self.shares.items()},
            "share_since_first": soft_log(counts / (first + 2), 0.02),
            "share_of_items": soft_log(sums(0.9**self.ago / self.basket_sizes), 0.02),
            **{f"in_basket_{ago}": sums(self.ago == ago) for ago in range(3)},
            "last_ago": np.log1p(last),
            "first_ago": np.log1p(first),
            "items_since": np.log1p(
                np.searchsorted(pack(self.event_owners, self.ago), pack(self.owners, last))
                - np.searchsorted(self.event_owners, self.owners)
            ),
            "overdue": is_again * np.log((last + 1) / np.maximum((first - last) / gaps, 1)),
            "age": np.log1p(age),
            "first_age": np.log1p(first_age),
            "usual_wait": np.log1p((first_age - age) / gaps),
            "timely": soft_log(sums(np.exp(-self.ages / 10)), 0.1),
        }
        columns = {f"own_{name}": values for name, values in columns.items()}
        return scattered(columns, *locate(keys, self.keys), len(keys))

    def context(self) -> Columns:
        histories, owners = self.histories, self.event_owners
        events, in_last = np.bincount(owners), np.bincount(owners, self.ago == 0)
        is_repeat = np.ones(len(owners))
        is_repeat[self.oldest] = 0
        lately = 0.7**self.ago
        pause = np.bincount(owners, self.ages * (self.ago == 1) / self.basket_sizes)
        return {
            "is_open": np.full(len(histories), histories.is_open),
            "baskets": np.log(self.baskets),
            "is_single": self.baskets == 1,
            "different": np.log(np.bincount(self.owners)),
            "mean_size": np.log(events / self.baskets),
            "last_size": np.log(in_last),
            "repeats": np.bincount(owners, is_repeat) / events,
            "repeats_lately": np.bincount(owners, is_repeat * lately) / np.bincount(owners, lately),
            "repeats_in_last": np.bincount(owners, is_repeat * (self.ago == 0)) / in_last,
            "best_share": np.bincount(self.owners, self.strength * (self.ranks == 0)),
            "has_times": ~np.isnan(histories.times[histories.ends - 1]),
            "last_pause": np.log1p(pause),
            "mean_pause": np.log1p(self.span / np.maximum(self.baskets - 1, 1)),
        }


def _in_baskets(items: ndarray, counts: Counts) -> Columns:
    """How each item has occurred in the baskets of all groups."""
    known = items < len(counts)
    of = dict(
        zip(BASKET_COUNTS, counts.in_baskets.take(items, 0, mode="clip").T * known, strict=True)
    )
    uses, groups = (
        counts.of_items(name).take(items, mode="clip") * known for name in ("uses", "first_uses")
    )
    return {
        **{name: soft_log(of[name], 0.05) for name in BASKET_COUNTS if name.startswith("shares")},
        "again_next": np.log((of["again_next"] + 0.3) / (uses + 5)),
        "again_soon": np.log((of["again_soon"] + 0.3) / (uses + 5)),
        "wait_of_all": (of["log_waits"] + 1) / (uses - groups + 1),
    }


def _links(bought: _Bought, counts: Counts) -> Links:
    chosen = (bought.ranks < _SOURCES) & (bought.items < len(counts))
    sources, strength = bought.sources(chosen), bought.strength[chosen]
    groups = counts.of_items("first_uses")[sources.items] + 2
    weights = {
        "last": ((bought.ago[bought.latest] == 0)[chosen] / groups, 0.003),
        "all": (np.sqrt(strength / groups), 0.02),
    }
    return Links(sources, counts, _CELLS, np.sqrt(strength) / groups**0.75, weights)
