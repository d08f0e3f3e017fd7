"""Bounding the first step of rows that were reset while others were spared.

A redrawn row can get a gradient far larger than its second moment remembers. With the step count
shared, no bias correction makes up for that: Adam would move it by up to
`(1 - beta1) / sqrt(1 - beta2)` times the rate, and further on the next steps. So the moment is
first raised to what a steady gradient of that size would have left.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from ..tables import kernels
from ..tables.rows import chunks
from ..tables.shards import Shard, gathered, is_sharded, local, shard_of
from ..tables.targets import Target
from .state import editable
from .wrappers import before_update, group_of

_MOMENTS = ("exp_avg_sq", "variance")
_FACTORS = (("row_var", "col_var"), ("exp_avg_sq_row", "exp_avg_sq_col"))  # Adafactor's.


class FirstStep:
    """Waits for the optimizer's next update of each target, and then does nothing more."""

    def __init__(self, optimizer: Optimizer, targets: Sequence[Target]) -> None:
        self.waiting = list(targets)
        self._optimizer = optimizer
        self._handle = before_update(optimizer, self._raise_moments)

    def remove(self) -> None:
        self._handle.remove()

    @torch.no_grad()
    def _raise_moments(self) -> None:
        # A GradScaler calls a fused optimizer even on overflow, and leaves the unscaling to it.
        if not self.waiting or getattr(self._optimizer, "found_inf", False):
            return
        loss_scale = getattr(self._optimizer, "grad_scale", None)
        unscale = 1.0 if loss_scale is None else 1 / float(loss_scale)
        for target in self.waiting:
            state = self._optimizer.state.get(target.parameter)
            group = group_of(self._optimizer, target.parameter)
            if not state or group is None or target.parameter.grad is None:
                continue
            for key in state.keys() & _MOMENTS:
                with editable(state[key]) as shard:
                    _raise_moment(target, state[key], shard, _settled(state, group), unscale, group)
            for row_key, column_key in _FACTORS:
                if row_key in state:
                    _raise_factors(target, state[row_key], state[column_key])
        self.waiting = [target for target in self.waiting if target.parameter.grad is None]


def _settled(state: dict[str, Any], group: dict[str, Any]) -> float:
    """The share of a steady squared gradient that the moment holds by the coming step."""
    if "betas" not in group or "step" not in state:
        return 1.0
    return 1 - float(group["betas"][1]) ** (float(state["step"]) + 1)


def _raise_moment(
    target: Target,
    moment: Tensor,
    shard: Shard,
    share: float,
    unscale: float,
    group: dict[str, Any],
) -> None:
    grad: Any = target.parameter.grad
    if grad.is_sparse:
        grad = grad.coalesce()
        rows = grad.indices()[0]
        reset = ~torch.isin(rows, target.kept.to(rows.device))
        _raise_rows(shard.values, rows[reset], grad.values()[reset].float() * unscale, share)
        return
    # Adam, unlike AdamW, adds its weight decay to the gradient.
    decay = 0 if group.get("decoupled_weight_decay", True) else group["weight_decay"]
    if is_sharded(grad):  # Tensor parallelism can leave it split otherwise than its parameter.
        grad = grad.redistribute(placements=moment.placements)  # type: ignore[attr-defined]
    grad, weight = local(grad), local(target.parameter)
    unspared = target.unspared(shard)
    if (
        not decay
        and grad.shape == shard.values.shape
        and kernels.suit(unspared, shard.values, grad)
    ):
        kernels.raise_to_squares(shard.values, unspared, grad, unscale, share)
        return
    for rows in chunks(unspared, moment):
        seen = grad.index_select(0, rows).to(torch.promote_types(grad.dtype, torch.float32))
        seen.mul_(unscale)
        if decay:
            seen.add_(weight[rows], alpha=-decay if group.get("maximize") else decay)
        _raise_rows(shard.values, rows, seen, share)


def _raise_rows(moment: Tensor, rows: Tensor, grad: Tensor, share: float) -> None:
    floor = grad.square_().mul_(share).to(moment.dtype)
    moment.index_copy_(0, rows, torch.maximum(moment.index_select(0, rows), floor))


def _raise_factors(target: Target, by_row: Tensor, by_column: Tensor) -> None:
    """Adafactor estimates the moment as `by_row * by_column / by_row.mean()`.

    The columns are scaled along with that mean, so the spared rows' estimate stays as it was.
    """
    grad: Any = target.parameter.grad
    floor = gathered(torch.linalg.vector_norm(grad, dim=1)).float().square() / grad.shape[1]
    floor[target.kept.to(floor.device)] = 0
    old = gathered(by_row).reshape(-1).float()
    new = torch.maximum(old, floor)
    if old.mean() > 0:
        local(by_column).mul_(new.mean() / old.mean())
        shard = shard_of(by_row)
        shard.values.copy_(new[shard.rows.start : shard.rows.stop].reshape(shard.values.shape))
