"""Scoring a model over an open vocabulary. docs/new-tokens.md defines the metrics."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor

from ...common.labels import IGNORED
from ...forgetting.aliasing import NOBODY, earlier_uses
from ...forgetting.monitor import means, undisturbed
from ...models.odds import Odds
from ...models.open_model import NEW, OpenModel
from ...models.predictions import Batch
from ..data.batches import Sequences


class OpenEvaluator:
    def __init__(self, model: OpenModel, data: Sequences, *_: Any) -> None:
        self._model, self._batches = model, list(data.held_out())

    def measure(self, scale: float | str) -> dict[str, float]:
        """No random vector is fed, so there is no use for their `scale`."""
        with undisturbed(self._model):
            return open_scores(self._model.odds, self._batches, self._model.body.device)


@torch.no_grad()
def open_scores(
    odds: Callable[[Tensor, Tensor], Odds], batches: Iterable[Batch], device: torch.device
) -> dict[str, float]:
    """`odds` is called as `OpenModel.odds` is. A kind of event that never occurs has no metric."""
    parts = []
    for batch in batches:
        tokens, labels = batch["tokens"].to(device), batch["labels"].to(device)
        asked = labels != IGNORED
        found, targets = odds(tokens, asked), labels[asked]
        best, chances = found.top(10)
        hits = (best == targets[:, None]) & (chances > 0)
        repeat = (earlier_uses(labels, labels >= NEW) != NOBODY)[asked]
        columns = found.losses(targets), found.new, hits[:, 0], hits.any(1), targets < NEW, repeat
        parts.append([column.cpu() for column in columns])
    losses, new, top1, top10, known, repeat = map(torch.cat, zip(*parts, strict=True))
    first = ~known & ~repeat
    return means(
        {
            "open_loss": losses,
            "known_loss": losses[known],
            "first_loss": losses[first],
            "repeat_loss": losses[repeat],
            "repeat_top1": top1[repeat],
            "top1": top1,
            "top10": top10,
            "new_mean": new,
            "first_share": first,
            "repeat_share": repeat,
        }
    )
