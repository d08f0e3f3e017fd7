"""Smaller steps for the output table along the few directions in which its input is huge.

The last states of trained models share a large part: in pythia-70m it is 30 times any other. Adam
moves every entry of a row by about the rate, so along that part a step would move a logit by
several nats, and no one rate would suit both it and the rest.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ..forgetting.monitor import undisturbed
from ..models.predictions import Batch, predict
from .states import states_read_by

_DIRECTIONS = 8
_HARMLESS = 0.125  # Nats by which a step may move a logit along any one direction.


def damp(model: Any, optimizer: Optimizer, batch: Batch) -> None:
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

    def shrink_gradient(*_: Any) -> None:
        if table.grad is not None:
            table.grad.addmm_(table.grad @ along, back, alpha=-1)
        before.append(table.data @ along)

    def shrink_step(*_: Any) -> None:
        table.data.addmm_(table.data @ along - before.pop(), back, alpha=-1)

    optimizer.register_step_pre_hook(shrink_gradient)
    optimizer.register_step_post_hook(shrink_step)


def _loud(states: Tensor, lr: float) -> tuple[Tensor, Tensor]:
    """Those directions as columns, and the share of a step that each loses to match the next."""
    _, sizes, directions = torch.linalg.svd(states.cpu().double(), full_matrices=False)
    moves = sizes[: _DIRECTIONS + 1] * lr * (states.shape[1] / len(states)) ** 0.5
    shares = moves[-1].clamp(min=_HARMLESS) / moves
    count = int((shares < 1).sum())
    return directions[:count].T, 1 - shares[:count]
