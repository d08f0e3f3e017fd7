"""Rules that need no training. Each gives the rank of every history's target, or `MISS`."""

import numpy as np
from numpy import ndarray
from scipy import sparse

from .features import HISTORY
from .log import GroupedEvents, Histories
from .metrics import MISS, target_ranks
from .ragged import best_first, distinct, pack, spread, unpack

_PIECE, _LATEST_PIECES, _NEIGHBOURS, _READ = 20, 200, 100, 10


def never_repeats(events: GroupedEvents) -> bool:
    """On such a stream, as of ratings, anyone would leave a group's own items out of a rule."""
    return bool((events.earlier_uses > 0).mean() < 0.01)


def most_popular(histories: Histories, popularity: ndarray, *, exclude_seen: bool) -> ndarray:
    targets, chances = histories.targets, np.append(popularity, -1)
    wanted = chances.take(targets, mode="clip")
    ranks = np.searchsorted(np.sort(-popularity), -wanted, "right")
    if exclude_seen:
        for which, batch in histories.batches(1_024):
            owners, _, places = batch.latest(HISTORY)
            owners, items = unpack(distinct(pack(owners, batch.items[places])).keys)
            ahead = chances.take(items, mode="clip") >= wanted[which][owners]
            ranks[which] -= np.bincount(owners[ahead], minlength=len(batch))
            ranks[which[owners[items == batch.targets[owners]]]] = MISS
    return np.where(targets < len(popularity), ranks, MISS)


def own_recent(histories: Histories) -> ndarray:
    """The group's own items, newest first."""
    ranks = np.full(len(histories), MISS)
    for which, batch in histories.batches(1_024):
        owners, gaps, places = batch.latest(HISTORY)
        seen = distinct(pack(owners, batch.items[places]))
        ranks[which] = target_ranks(*unpack(seen.keys), -gaps[seen.first], batch.targets)
    return ranks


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

    ranks = np.full(len(histories), MISS)
    for which, batch in histories.batches():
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
        ranks[which] = target_ranks(votes.row, votes.col, scores, batch.targets)
    return ranks
