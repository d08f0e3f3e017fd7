"""How untrained each row looks, from the weights alone: 0 like a well-trained one, 1 like unused.

The two signs are Land and Bartolo's (2024). Output rows of tokens that never occur are only ever
wrong answers, so they all drift the same way. An untied input row that is never read stays small.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..models.network import Network
from .kinds import TokenKinds

_WELL_TRAINED = 0.95  # A quantile. Not the median: a small text leaves most of a vocabulary unused.
_APART = 0.8  # Unused rows tell something if their sign is under this share of a trained row's.
_MOST_UNUSED = 500
_CLUSTER, _MOST_STARTS, _SHIFTS = 8, 16, 4


class RowScores(NamedTuple):
    scores: np.ndarray
    basis: str
    """The signs and the unused rows that they were read against, in words."""


@torch.no_grad()
def row_scores(network: Network, vocabulary: TokenKinds) -> RowScores:
    inputs, outputs = network.embeddings.weight, _output_table(network)
    ordinary = vocabulary.ids("ordinary")
    unused = {
        "bytes that UTF-8 never holds": vocabulary.impossible,
        "padding rows": vocabulary.ids("padding"),
        "unreachable tokens": vocabulary.ids("unreachable"),
    }
    signs, references = [], list(unused.values())
    if outputs is not None:
        if not (sign := _by_direction(outputs, ordinary, unused)):
            references.append(_tightest_cluster(outputs, vocabulary.ids("special")[:_MOST_STARTS]))
            sign = _by_distance(outputs, ordinary, references[-1])
        signs.append(sign)
    if outputs is None or outputs.data_ptr() != inputs.data_ptr():
        signs.append(_by_norm(inputs, ordinary, references))
    # Either sign alone also marks some trained rows: the commonest tokens' can be short.
    scores = np.mean([sign.scores for sign in signs], axis=0)
    return RowScores(scores, ", and ".join(sign.basis for sign in signs))


def _output_table(network: Network) -> Tensor | None:
    """The output rows; None for an untied model that was saved without its head."""
    inputs = network.embeddings.weight
    head = getattr(network.model.get_output_embeddings(), "weight", None)
    if head is None:
        return inputs if getattr(network.config, "tie_word_embeddings", True) else None
    if head.shape == inputs.shape and torch.equal(head, inputs):
        return inputs  # Tied in training, even if saved twice.
    return head if len(head) == len(inputs) else None


def _by_direction(
    table: Tensor, ordinary: np.ndarray, unused: dict[str, np.ndarray]
) -> RowScores | None:
    """Scores by the angle to `unused` rows; None if no group of those shares a direction."""
    norms = table.norm(dim=1)

    def distances(direction: Tensor) -> np.ndarray:
        """Each row's distance as a unit vector. A row of zeros was never trained, and gets 0."""
        cosines = (table @ direction / norms).where(norms > 0, 1)
        return (2 - 2 * cosines).clamp(min=0).sqrt().cpu().numpy()

    for name, ids in unused.items():
        ids = ids[(norms[ids] > 0).cpu().numpy()]
        if len(ids) < 2:
            continue
        # Rows that were added after training share no direction, so try half on the other half.
        trial = distances(_middle(table[ids[::2]]))
        if np.median(trial[ids[1::2]]) < _APART * np.quantile(trial[ordinary], _WELL_TRAINED):
            found = distances(_middle(table[ids]))
            basis = f"the output row's direction, against {len(ids):,} {name}"
            return RowScores(_scaled(found, ordinary, np.median(found[ids])), basis)
    return None


def _by_distance(table: Tensor, ordinary: np.ndarray, cluster: np.ndarray) -> RowScores:
    """Scores by the distance from `cluster`.

    In a short training, rare rows drift the way of unused ones, but not as far.
    """
    centre, norms = table[cluster].median(0).values, table.norm(dim=1)
    squares = norms**2 - 2 * (table @ centre) + centre @ centre  # Makes no copy of the table.
    found = squares.clamp(min=0).sqrt().where(norms > 0, 0).cpu().numpy()
    basis = "the output row's distance from the tightest cluster (no row is known as unused)"
    return RowScores(_scaled(found, ordinary, 0), basis)


def _by_norm(table: Tensor, ordinary: np.ndarray, unused: Sequence[np.ndarray]) -> RowScores:
    norms = table.norm(dim=1).cpu().numpy()
    floors = (np.median(norms[ids]) for ids in unused if len(ids))
    limit = _APART * np.quantile(norms[ordinary], _WELL_TRAINED)
    floor = next((floor for floor in floors if floor < limit), 0)
    return RowScores(_scaled(norms, ordinary, floor), "the input row's norm")


def _scaled(sign: np.ndarray, ordinary: np.ndarray, unused: float | np.floating) -> np.ndarray:
    trained = np.quantile(sign[ordinary], _WELL_TRAINED)
    return (trained - sign) / max(trained - unused, 1e-12)


def _middle(rows: Tensor) -> Tensor:
    """The rows' common direction. A median, as a few of them may have been trained after all."""
    return normalize(normalize(rows[:_MOST_UNUSED], dim=1).quantile(0.5, dim=0), dim=0)


def _tightest_cluster(table: Tensor, starts: np.ndarray) -> np.ndarray:
    """The ids of the rows that are most alike.

    They are found by mean shift from `starts` and from the table's mean, which the drift dominates.
    """
    norms = table.norm(dim=1)
    weights = (1 / norms).where(norms > 0, 0)
    centres = torch.cat([(weights @ table)[None], table[starts]])
    for _ in range(_SHIFTS):
        cosines = normalize(centres, dim=1) @ table.T * weights
        nearest = cosines.topk(min(_CLUSTER, len(table))).indices
        centres = normalize(table[nearest], dim=2).mean(1)
    return nearest[centres.norm(dim=1).argmax()].cpu().numpy()
