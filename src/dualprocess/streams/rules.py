"""Rules that need no training. Each gives the rank of every target, or `MISS`."""

from collections.abc import Callable

import numpy as np
from numpy import ndarray
from scipy import sparse

from .features import HISTORY
from .log import GroupedEvents, Histories
from .metrics import MISS, target_ranks
from .ragged import best_first, distinct, locate, pack, spread, unpack

_PIECE, _LATEST_PIECES, _NEIGHBOURS, _READ = 20, 200, 100, 10
_COUNTED = 4_096
"""The latest events of a history among which its most used items are found."""


def never_repeats(events: GroupedEvents) -> bool:
    """Whether groups almost never use an item again, so that a rule should leave those out."""
    return bool((events.earlier_uses > 0).mean() < 0.01)


def most_popular(histories: Histories, popularity: ndarray, *, exclude_seen: bool) -> ndarray:
    if exclude_seen:
        return _in_batches(histories, lambda batch: _popular_unseen(batch, popularity, HISTORY))
    targets = histories.targets
    ranks = np.searchsorted(np.sort(-popularity), -popularity.take(targets, mode="clip"), "right")
    return np.where(targets < len(popularity), ranks, MISS)


def own_recent(histories: Histories) -> ndarray:
    """The group's own items, newest first."""

    def rank(batch: Histories) -> ndarray:
        owners, gaps, places = batch.latest(HISTORY)
        seen = distinct(pack(owners, batch.items[places]))
        return target_ranks(*unpack(seen.keys), -gaps[seen.first], batch.answers[0], batch.targets)

    return _in_batches(histories, rank)


def own_most_used(histories: Histories, uses: ndarray) -> ndarray:
    """The group's own items, most used first, and then the others. All `uses` break ties."""
    popularity = (np.argsort(np.argsort(uses, kind="stable")) + 0.5) / len(
        uses
    )  # Distinct, below 1.

    def rank(batch: Histories) -> ndarray:
        owners, _, places = batch.latest(_COUNTED)
        seen = distinct(pack(owners, batch.items[places]))
        owners, items = unpack(seen.keys)
        scores = seen.sums() + popularity.take(items, mode="clip") * (items < len(uses))
        own = target_ranks(owners, items, scores, batch.answers[0], batch.targets)
        others = (
            _popular_unseen(batch, popularity, _COUNTED) + np.bincount(owners)[batch.answers[0]]
        )
        return np.minimum(own, others)

    return _in_batches(histories, rank)


def _popular_unseen(batch: Histories, popularity: ndarray, read: int) -> ndarray:
    """Ranks by popularity, among the items that are not in a history's last `read` events."""
    ranks = most_popular(batch, popularity, exclude_seen=False)
    owners, _, places = batch.latest(read)
    seen = distinct(pack(owners, batch.items[places])).keys
    owners, items = unpack(seen)
    target_owners, chances = batch.answers[0], np.append(popularity, -1)
    sizes = np.bincount(owners)
    of_target, offsets = spread(sizes[target_owners])
    rivals = items[(np.cumsum(sizes) - sizes)[target_owners][of_target] + offsets]
    wanted = chances.take(batch.targets, mode="clip")
    is_ahead = chances.take(rivals, mode="clip") >= wanted[of_target]
    ranks = np.where(
        ranks < MISS, ranks - np.bincount(of_target[is_ahead], minlength=len(ranks)), MISS
    )
    ranks[locate(seen, pack(target_owners, batch.targets))[0]] = MISS
    return ranks


def _in_batches(histories: Histories, rank: Callable[[Histories], ndarray]) -> ndarray:
    size = min(max(2_048 * len(histories) // len(histories.targets), 1), 256)  # Baskets need room.
    starts = range(0, len(histories), size)
    return np.concatenate([rank(histories[start : start + size]) for start in starts])


def nearest_neighbours(
    histories: Histories, events: GroupedEvents, *, exclude_seen: bool
) -> ndarray:
    """Session kNN, weighted as in V-SKNN and STAN: by place, rarity and the neighbour's age.

    A long history in `events` is cut into pieces, each of which is a neighbour of its own.
    """
    known = int(events.items.max()) + 1
    opens = (np.arange(len(events.items)) - events.begins) % _PIECE == 0
    clock = events.clock[opens]
    pieces = np.argsort(np.argsort(-clock))[np.cumsum(opens) - 1]  # 0 is the newest.
    items, pieces = unpack(distinct(pack(events.items, pieces)).keys)
    holds = sparse.csr_array((np.ones(len(items)), (pieces, items)), (len(clock), known))
    uses = np.bincount(items, minlength=known)
    latest = spread(uses)[1] < _LATEST_PIECES
    worth = np.log1p(len(clock) / uses[items]) / np.sqrt(np.diff(holds.indptr))[pieces]
    worth *= np.exp(-pieces / len(clock))
    held_by = sparse.csr_array((worth[latest], (items[latest], pieces[latest])), holds.shape[::-1])

    def rank(batch: Histories) -> ndarray:
        owners, gaps, places = batch.latest(_READ)
        seen = distinct(pack(owners, batch.items[places]))
        owners, items = unpack(seen.keys)
        weights = 0.7 ** gaps[seen.first] * (items < known)
        asked = sparse.csr_array(
            (weights, (owners, items.clip(max=known - 1))), (len(batch), known)
        )
        alike = (asked @ held_by).tocoo()
        order, places = best_first(alike.row.astype(np.int64), alike.data)
        near = order[places < _NEIGHBOURS]
        nearest = sparse.csr_array(
            (alike.data[near], (alike.row[near], alike.col[near])), alike.shape
        )
        votes = (nearest @ holds).tocoo()
        # Items of one neighbour have equal votes, and a tie would count against the rule.
        scores = votes.data * (1 + 1e-6 * np.log(uses[votes.col] + votes.col / known))
        if exclude_seen:
            owners, _, places = batch.latest(HISTORY)
            scores[np.isin(pack(votes.row, votes.col), pack(owners, batch.items[places]))] = -1
        return target_ranks(votes.row, votes.col, scores, batch.answers[0], batch.targets)

    return _in_batches(histories, rank)
