"""Hit rate, MRR, recall and NDCG from the ranks of targets, with intervals."""

import numpy as np
from numpy import ndarray

from .ragged import spread

MISS = 10**9
"""The rank of a target that was not named."""
CUTOFFS = (1, 10, 20)
USES = (0, 1, 3, 10, 30, 100, 300)
"""The lower ends of the bands by how often a target had been seen."""
_FEWEST_GROUPS = 30


def target_ranks(
    owners: ndarray, items: ndarray, scores: ndarray, target_owners: ndarray, targets: ndarray
) -> ndarray:
    """Each target's rank, from 1, among its owner's items. A tie counts against the target.

    `owners` is sorted.
    """
    starts, stops = (np.searchsorted(owners, target_owners, side) for side in ("left", "right"))
    of_target, offsets = spread(stops - starts)
    rivals = starts[of_target] + offsets
    items, scores = items[rivals], scores[rivals]
    is_target = items == targets[of_target]
    wanted = np.full(len(targets), np.inf)
    wanted[of_target[is_target]] = scores[is_target]
    ranks = np.bincount(of_target[scores >= wanted[of_target]], minlength=len(targets))
    return np.where(ranks > 0, ranks, MISS)


def gains(ranks: ndarray) -> dict[str, ndarray]:
    """What each target adds to each metric."""
    worths = {"hit": 1.0, "mrr": 1 / ranks, "ndcg": 1 / np.log2(ranks + 1)}
    return {
        f"{name}@{cutoff}": worth * (ranks <= cutoff)
        for cutoff in reversed(CUTOFFS)
        for name, worth in worths.items()
        if cutoff > 1 or name == "hit"
    }


def basket_gains(ranks: ndarray, owners: ndarray) -> dict[str, ndarray]:
    """What each basket adds to each metric, from the `ranks` of its items.

    Recall is the share of the basket that is in the list, and a hit is any of it. NDCG is divided
    by the best possible for a basket of that size.
    """
    sizes, gained = np.bincount(owners), dict[str, ndarray]()
    for cutoff in (10, 20):
        found = np.bincount(owners, ranks <= cutoff)
        best = np.cumsum(1 / np.log2(np.arange(cutoff) + 2))[np.minimum(sizes, cutoff) - 1]
        gained[f"recall@{cutoff}"] = found / sizes
        gained[f"ndcg@{cutoff}"] = (
            np.bincount(owners, (ranks <= cutoff) / np.log2(ranks + 1)) / best
        )
        gained[f"hit@{cutoff}"] = 1.0 * (found > 0)
    return gained


def clusters(groups: ndarray) -> ndarray:
    """A group's events are not independent, so an interval counts groups.

    With few groups, it counts stretches of events in a row.
    """
    names, numbers = np.unique(groups, return_inverse=True)
    if len(names) >= _FEWEST_GROUPS:
        return numbers
    return np.arange(len(groups)) * min(_FEWEST_GROUPS, len(groups)) // len(groups)


def margin(values: ndarray, of_clusters: ndarray, weights: ndarray | None = None) -> float:
    """Half the width of the 95% interval of the mean, which may have `weights`."""
    weights = np.ones(len(values)) if weights is None else weights
    sums = np.bincount(of_clusters, weights * (values - np.average(values, weights=weights)))
    count = np.count_nonzero(np.bincount(of_clusters))
    if count < 2:
        return 1.0
    return float(1.96 * np.sqrt((sums**2).sum() * count / (count - 1)) / weights.sum())
