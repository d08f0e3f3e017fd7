"""The rules of `--rows`. Each makes a new token's row a weighted mean of old rows."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Literal, TypeAlias

import numpy as np
import torch
from scipy import sparse
from sklearn.utils.extmath import randomized_svd
from torch import Tensor

from .settings import Rule
from .spellings import Vocabulary

Mix: TypeAlias = sparse.csr_array
"""`[new ids, old ids]`. A row adds up to 1, or is empty for a token that starts at random."""

Use: TypeAlias = Literal["input", "output", "tied"]

MOST_TOKENS = 2_000_000
"""How much of the new text the word vectors are made from."""
# Under `blend`, a piece's weight over that of the piece before it. What follows a token depends
# most on its last piece, and where it can stand on its first.
_LEANS: dict[Use, float] = {"input": 2.0, "output": 0.3, "tied": 1.0}
_LEAST_COUNT = 3
_WIDTH = 100
_OFFSETS = (1, 2)
_MOST_NEIGHBOURS = 256
_TOKENS_AT_A_TIME = 1_024


def mixer(
    rule: Rule,
    old: Vocabulary,
    spellings: Mapping[int, bytes],
    *,
    kept: dict[int, int],
    shape: tuple[int, int],
    sample: Callable[[], np.ndarray],
    avoid: Collection[int] = (),
) -> Callable[[Use], Mix]:
    """The function that gives the weights of `rule`, for each use of a table.

    `spellings` are the new tokens', and `kept` maps new ids to the old rows that they copy.
    `sample` gives new text, as new ids.
    """
    copies = _means({at: [source] for at, source in kept.items()}, shape)
    if rule in ("random", "shared"):
        return lambda _: copies
    fresh = [at for at in spellings if at not in kept]
    split = old.pieces([spellings[at] for at in fresh], {*avoid, *range(shape[1], old.size)})
    pieces = dict(zip(fresh, split, strict=True))
    if rule == "pieces":
        return lambda _: copies + _means(pieces, shape)
    anchors = [at for at in kept if at in spellings]
    alike = neighbours(sample(), shape[0], fresh, anchors) @ copies

    def weights(use: Use) -> Mix:
        """The weights for a table. A token with only neighbours or pieces takes those."""
        if rule == "blend":
            both = alike + _means(pieces, shape, _LEANS[use])
        else:
            both = alike + _means(pieces, shape) * (alike.sum(1)[:, None] == 0)
        return sparse.csr_array(copies + both / both.sum(1).clip(min=1e-9)[:, None])

    return weights


def neighbours(ids: np.ndarray, size: int, fresh: Sequence[int], anchors: Sequence[int]) -> Mix:
    """FOCUS (Dobler and de Melo, 2023): the sparsemax of a token's cosines with the `anchors`.

    Tokens that are too rare in `ids` have no vector, and take no part.
    """
    counts = np.bincount(ids, minlength=size)
    rows, columns = (
        np.array([at for at in group if counts[at] >= _LEAST_COUNT], int)
        for group in (fresh, anchors)
    )
    if not len(rows) or not len(columns):
        return Mix((size, size), dtype=np.float32)
    vectors = torch.nn.functional.normalize(word_vectors(ids, size), dim=1)
    known, found = vectors[columns].T, []
    for start in range(0, len(rows), _TOKENS_AT_A_TIME):
        part = rows[start : start + _TOKENS_AT_A_TIME]
        cosines, nearest = (vectors[part] @ known).topk(min(_MOST_NEIGHBOURS, len(columns)))
        weights = sparsemax(cosines).numpy()
        token, rank = weights.nonzero()
        found.append((weights[token, rank], part[token], columns[nearest.numpy()[token, rank]]))
    values, *places = map(np.concatenate, zip(*found, strict=True))
    return Mix((values, places), shape=(size, size))


def word_vectors(ids: np.ndarray, size: int) -> Tensor:
    """The leading factors of the positive mutual information between tokens and their contexts.

    Each offset to the left or right is a context of its own, so that alike means usable alike.
    """
    present, numbers = np.unique(ids, return_inverse=True)  # Often a small part of a vocabulary.
    blocks, shape = [], (len(present), len(present))
    for offset in _OFFSETS:
        places = numbers[:-offset], numbers[offset:]
        pairs = Mix((np.ones(len(places[0]), np.float32), places), shape=shape)
        blocks += [pairs, pairs.T]
    counts = sparse.hstack(blocks, format="coo")
    counts.sum_duplicates()  # SciPy 1.13 leaves them.
    contexts = counts.sum(0) ** 0.75  # Rare contexts would otherwise say too much.
    expected = counts.sum(1)[counts.row] * contexts[counts.col] / contexts.sum()
    counts.data = np.log(counts.data / expected).clip(min=0)
    counts.eliminate_zeros()
    width = min(_WIDTH, len(present))
    left, values, _ = randomized_svd(counts.tocsr(), width, n_iter=3, random_state=0)
    vectors = np.zeros((size, width), left.dtype)
    vectors[present] = left * values**0.5
    return torch.from_numpy(vectors)


def sparsemax(descending: Tensor) -> Tensor:
    """The nearest weights that are not negative and add up to 1, for each sorted row."""
    ranks = torch.arange(1, descending.shape[1] + 1)
    threshold = ((descending.cumsum(1) - 1) / ranks).amax(1, keepdim=True)
    return (descending - threshold).clamp(min=0)


def _means(sources: dict[int, list[int]], shape: tuple[int, int], lean: float = 1.0) -> Mix:
    """Weights that average each token's sources, each `lean` times as heavy as the one before."""
    rows = np.array([at for at, ids in sources.items() for _ in ids], int)
    columns = np.array([source for ids in sources.values() for source in ids], int)
    powers: list[int] = []
    for ids in sources.values():
        heaviest = len(ids) if lean > 1 else 0  # Counted from there, so that no power overflows.
        powers += [place - heaviest for place in range(len(ids))]
    weights = lean ** np.array(powers, float)
    weights = (weights / np.bincount(rows, weights)[rows]).astype(np.float32)
    return Mix((weights, (rows, columns)), shape=shape)
