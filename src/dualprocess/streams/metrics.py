"""Hit rate, MRR and NDCG from the ranks of targets, with intervals."""

import numpy as np
from numpy import ndarray

MISS = 10**9
"""The rank of a target that was not named."""
CUTOFFS = (1, 10, 20)
USES = (0, 1, 3, 10, 30, 100, 300)
"""The lower ends of the bands by how often a target had been seen."""
_FEWEST_GROUPS = 30


def target_ranks(owners: ndarray, items: ndarray, scores: ndarray, targets: ndarray) -> ndarray:
    """From 1, among each owner's items. A tie counts against the target."""
    is_target = items == targets[owners]
    wanted = np.full(len(targets), np.inf)
    wanted[owners[is_target]] = scores[is_target]
    ranks = np.bincount(owners[scores >= wanted[owners]], minlength=len(targets))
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


def clusters(groups: ndarray) -> ndarray:
    """A group's events are not independent, so an interval counts groups.

    With few groups, it counts stretches of events in a row.
    """
    names, numbers = np.unique(groups, return_inverse=True)
    if len(names) >= _FEWEST_GROUPS:
        return numbers
    return np.arange(len(groups)) * min(_FEWEST_GROUPS, len(groups)) // len(groups)


def margin(values: ndarray, of_clusters: ndarray) -> float:
    """Half the width of the mean's 95% interval."""
    sums = np.bincount(of_clusters, values - values.mean())
    count = np.count_nonzero(np.bincount(of_clusters))
    if count < 2:
        return 1.0
    return float(1.96 * np.sqrt((sums**2).sum() * count / (count - 1)) / len(values))
