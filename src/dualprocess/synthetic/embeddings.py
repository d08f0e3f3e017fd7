"""What the token table has learned: a noun/adjective probe, and maps of its rows."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

_FOLDS = 5
_ROWS_PER_GROUP = 50


def probe_accuracy(nouns: Tensor, adjectives: Tensor) -> float:
    """The cross-validated accuracy of a ridge classifier on equally many rows of each class.

    Features are standardised, and the penalty equals their number. Row i is in fold `i % 5`, so
    each fold has both classes and every frequency.
    """
    rows = torch.cat([nouns, adjectives]).double()
    labels = torch.tensor([1.0, -1.0], dtype=torch.float64).repeat_interleave(len(nouns))
    folds = (torch.arange(len(nouns)) % _FOLDS).repeat(2)
    penalty = rows.shape[1] * torch.eye(rows.shape[1], dtype=torch.float64)
    right = 0
    for fold in folds.unique():
        held = folds == fold
        spread, mean = torch.std_mean(rows[~held], 0, correction=0)
        scaled = (rows - mean) / spread.clamp(min=1e-30)
        fit = scaled[~held]  # The classes are balanced, so the intercept is zero.
        direction = torch.linalg.solve_ex(fit.T @ fit + penalty, fit.T @ labels[~held]).result
        right += int(((scaled[held] @ direction > 0) == (labels[held] > 0)).sum())
    return right / len(rows)


def embedding_maps(groups: Mapping[str, Tensor], table: Tensor) -> dict[str, np.ndarray]:
    """Two-dimensional maps of groups of rows, by `METHOD/GROUP`.

    Each group is an even spread of its tokens. One PCA and one t-SNE are fitted to all groups.
    """
    if not groups:
        return {}
    from sklearn.decomposition import PCA
    from sklearn.manifold import TSNE

    groups = {name: _spread(ids) for name, ids in groups.items()}
    rows = table[torch.cat(list(groups.values()))].double().numpy()
    if min(rows.shape) < 2 or not rows.std(0).any():
        return {}
    rows /= np.abs(rows).max()  # t-SNE works in float32.
    perplexity = min(30, len(rows) / 3)
    methods = {
        "pca": PCA(2, svd_solver="full"),
        "tsne": TSNE(2, perplexity=perplexity, max_iter=500, random_state=0),
    }
    ends = np.cumsum([len(ids) for ids in groups.values()])[:-1]
    return {
        f"{method}/{group}": points.astype(np.float32)
        for method, fit in methods.items()
        for group, points in zip(groups, np.split(fit.fit_transform(rows), ends), strict=True)
    }


def _spread(ids: Tensor) -> Tensor:
    count = min(len(ids), _ROWS_PER_GROUP)
    return ids[torch.arange(count) * len(ids) // max(count, 1)]
