"""Probabilistic forgetting that does not ask the model to guess a token that it has not met.

Nothing in a context says which new token comes next for the first time. Scoring those places would
teach the model to keep probability in reserve for new tokens, and ordinary text would pay for it.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ..common.labels import IGNORED
from ..integrations.transformers import ProbabilisticForgettingCallback
from ..models.predictions import Batch
from .plan import Stage

_SCORED = "share_scored"


class SwapCallback(ProbabilisticForgettingCallback):
    """Swaps rows, and takes the first uses of the swapped tokens out of the batch's labels."""

    def __init__(self, *, causal: bool, **options: Any) -> None:
        super().__init__(**options)
        self._causal = causal

    @contextmanager
    def _swapped(self, batch: Any, step: int) -> Iterator[object]:
        with super()._swapped(batch, step) as new:
            assert isinstance(new, Tensor)
            labels = batch["labels"]
            unfair = first_uses(batch, new.to(labels.device), causal=self._causal)
            scored = (labels != IGNORED).sum()
            if unfair.sum() < scored:
                batch["labels"] = labels.masked_fill(unfair, IGNORED)
                batch[_SCORED] = 1 - unfair.sum() / scored
            yield new


class SwapStage(Stage):
    """Its loss is still a mean over all the batch's labels, so that a batch can be split."""

    def loss(self, model: nn.Module, batch: Batch) -> Tensor:
        return super().loss(model, batch) * batch.get(_SCORED, 1.0)


def first_uses(batch: Batch, new: Tensor, *, causal: bool) -> Tensor:
    """Where a label is one of the tokens `new`, and is not among those that the model reads."""
    ids, labels = batch["input_ids"], batch["labels"]
    rows, places = torch.isin(labels, new).nonzero().T
    is_same = ids[rows] == labels[rows, places, None]
    if causal:
        is_same &= torch.arange(ids.shape[1], device=ids.device) <= places[:, None]
    return torch.zeros_like(labels, dtype=torch.bool).index_put((rows, places), ~is_same.any(1))
