"""How well predicted depths and distances match a parse, as Hewitt and Manning (2019) score it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from scipy.stats import rankdata

SPEARMAN_LENGTHS = range(5, 51)


def depths(heads: Sequence[int]) -> np.ndarray:
    """The number of edges from each word to its root."""
    return _ancestors(heads).sum(1) - 1


def distances(heads: Sequence[int]) -> np.ndarray:
    """The number of edges between each two words. Several roots are joined above the sentence."""
    above = _ancestors(heads)
    return above.sum(1)[:, None] + above.sum(1) - 2 * above @ above.T


def _ancestors(heads: Sequence[int]) -> np.ndarray:
    """Row i marks word i and every word above it."""
    parents = np.array(heads) - 1
    above = np.zeros((len(heads), len(heads)), np.float32)
    words = reached = np.arange(len(heads))
    while len(words):
        above[words, reached] = 1
        going = parents[reached] >= 0
        words, reached = words[going], parents[reached[going]]
    return above


def spearman(predicted: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The rank correlation along the last axis; 0 where either side is constant."""
    first, second = (rankdata(x, axis=-1) - (x.shape[-1] + 1) / 2 for x in (predicted, right))
    spread = np.sqrt((first**2).sum(-1) * (second**2).sum(-1))
    return (first * second).sum(-1) / np.where(spread > 0, spread, 1)


def mean_over_lengths(by_sentence: Iterable[tuple[int, np.ndarray]]) -> np.ndarray:
    """Average within each sentence length, then over the lengths."""
    groups = defaultdict(list)
    for length, value in by_sentence:
        groups[length].append(value)
    return np.mean([np.mean(group, axis=0) for group in groups.values()], axis=0)


def right_roots(predicted: np.ndarray, heads: Sequence[int], words: np.ndarray) -> np.ndarray:
    """For each row of depths, whether the least deep of `words` is a root."""
    return np.array(heads)[words[predicted[:, words].argmin(1)]] == 0


def right_edges(predicted: np.ndarray, heads: Sequence[int], words: np.ndarray) -> np.ndarray:
    """For each matrix of distances, the parse's edges in the minimum spanning tree of `words`.

    This is Prim's algorithm, on all the matrices together.
    """
    parents, each = np.array(heads) - 1, np.arange(len(predicted))
    costs = predicted[:, words][:, :, words]
    nearest, via = costs[:, 0].copy(), np.zeros(costs.shape[:2], int)
    joined = np.zeros(costs.shape[:2], bool)
    joined[:, 0] = True
    right = np.zeros(len(predicted))
    for _ in range(len(words) - 1):
        new = np.where(joined, np.inf, nearest).argmin(1)
        one, other = words[new], words[via[each, new]]
        right += (parents[one] == other) | (parents[other] == one)
        joined[each, new] = True
        via = np.where(costs[each, new] < nearest, new[:, None], via)
        nearest = np.minimum(nearest, costs[each, new])
    return right
