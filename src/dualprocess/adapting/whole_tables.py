"""Training whole token tables: for a new vocabulary, and for any masked model.

The output table takes smaller steps along the few directions in which its input is huge.
The last states of trained models share a large part: in pythia-70m it is 30 times any other. Adam
moves every entry of a row by about the rate, so along that part a step would move a logit by
several nats, and no one rate would suit both it and the rest.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from transformers import PreTrainedModel

from ..forgetting.outputs import undisturbed
from ..models.predictions import Batch, predict
from ..training.plan import Stage
from .replacing import token_tables
from .states import states_read_by

_DIRECTIONS = 8
_HARMLESS = 0.125  # Nats by which a step may move a logit along any one direction.


@dataclass(kw_only=True)
class TableStage(Stage):
    """Trains the token tables alone, and of those only the rows of `ids`, if there are any."""

    ids: list[int] | None
    sampled_rows: range
    """The rows of the first batch on which the damping is measured."""

    def parameters(self, model: nn.Module) -> list[nn.Parameter]:
        return [
            table
            for table in token_tables(cast(PreTrainedModel, model))
            if isinstance(table, nn.Parameter)
        ]

    def optimizer(self, model: nn.Module) -> Optimizer:
        optimizer = super().optimizer(model)
        damp(cast(PreTrainedModel, model), optimizer, self.data.batch(0, self.sampled_rows))
        return optimizer

    @contextmanager
    def hooks(self, model: nn.Module) -> Iterator[None]:
        """AdamW does not move a row whose gradient is always zero, as long as nothing decays."""
        with ExitStack() as hooks:
            for table, axis in token_tables(cast(PreTrainedModel, model)).items():
                if self.ids is not None and isinstance(table, nn.Parameter):
                    hooks.enter_context(table.register_hook(_only(self.ids, table, axis)))
            yield


def _only(ids: Sequence[int], table: Tensor, axis: int) -> Callable[[Tensor], Tensor]:
    """Multiplies a gradient by 1 in the rows of `ids`, and by 0 elsewhere."""
    shape = [size if along == axis else 1 for along, size in enumerate(table.shape)]
    mask = table.new_zeros(table.shape[axis])
    mask[list(ids)] = 1
    return mask.view(shape).mul


def damp(model: PreTrainedModel, optimizer: Optimizer, batch: Batch) -> None:
    """Make `optimizer` train `D` in `table = start + D @ P`, where `P` shrinks those directions.

    They are measured on `batch`. A model that never calls its output layer is left alone.
    """
    head = model.get_output_embeddings()
    if not isinstance(head, nn.Linear) or not head.weight.requires_grad:
        return
    with undisturbed(model), torch.no_grad(), states_read_by(head) as states:
        predict(model, {key: value.to(model.device) for key, value in batch.items()})
    if not states or not states[0].isfinite().all():
        return
    table = head.weight
    along, cuts = (part.to(table) for part in _loud(states[0], optimizer.defaults["lr"]))
    back, before = (along * cuts).T.contiguous(), []

    def shrink_gradient(*_: object) -> None:
        if table.grad is not None:
            table.grad.addmm_(table.grad @ along, back, alpha=-1)
        before.append(table.data @ along)

    def shrink_step(*_: object) -> None:
        table.data.addmm_(table.data @ along - before.pop(), back, alpha=-1)

    optimizer.register_step_pre_hook(shrink_gradient)
    optimizer.register_step_post_hook(shrink_step)


def _loud(states: Tensor, lr: float) -> tuple[Tensor, Tensor]:
    """The states' largest directions, as columns, and the share of a step that each must lose."""
    _, sizes, directions = torch.linalg.svd(states.cpu().double(), full_matrices=False)
    moves = sizes[: _DIRECTIONS + 1] * lr * (states.shape[1] / len(states)) ** 0.5
    shares = moves[-1].clamp(min=_HARMLESS) / moves
    count = int((shares < 1).sum())
    return directions[:count].T, 1 - shares[:count]
