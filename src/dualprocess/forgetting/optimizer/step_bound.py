"""Bounding the steps of rows that were reset while others were spared.

A redrawn row can get a gradient far larger than its second moment remembers. With the step count
shared, no bias correction makes up for that: Adam would move it by up to
`(1 - beta1) / sqrt(1 - beta2)` times the rate, and further on the next steps. So the moment is
first raised to what a steady gradient of that size would have left.

A rare row meets that gradient many steps after its reset. So on later steps the moment is the mean
square since the reset, as in a new optimizer. Raising it to each large square would bound the steps
more tightly, but Adam remembers that for thousands of steps, and rare rows would learn slowly.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from ..core import chunks
from ..tables import kernels
from ..tables.shards import gathered, is_sharded, local, shard_of
from ..tables.targets import Target
from .state import editable
from .wrappers import before_update, group_of

_MOMENTS = ("exp_avg_sq", "variance")
_FACTORS = (("row_var", "col_var"), ("exp_avg_sq_row", "exp_avg_sq_col"))  # Adafactor's.


class StepBound:
    """Raises the reset rows' second moments before each of the next `updates` updates."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.targets: Sequence[Target] = ()
        self.updates = 0
        self.age = 1
        """The number of the coming update, counted from the last reset."""
        self._optimizer = optimizer
        self._handle = before_update(optimizer, self._raise_moments)

    def remove(self) -> None:
        self._handle.remove()

    @torch.no_grad()
    def _raise_moments(self) -> None:
        # A GradScaler calls a fused optimizer even on overflow, and leaves the unscaling to it.
        if not self.updates or getattr(self._optimizer, "found_inf", False):
            return
        loss_scale = getattr(self._optimizer, "grad_scale", None)
        unscale = 1.0 if loss_scale is None else 1 / float(loss_scale)
        for target in self.targets:
            state = self._optimizer.state.get(target.parameter)
            group = group_of(self._optimizer, target.parameter)
            if not state or group is None or target.parameter.grad is None:
                continue
            if "step" in state and not len(target.kept):  # Its count began again.
                continue
            for key in state.keys() & _MOMENTS:
                _raise_moment(target, state, key, group, unscale, self.age)
            for row_key, column_key in _FACTORS:
                if row_key in state:
                    _raise_factors(target, state[row_key], state[column_key], self.age)
        self.updates -= 1
        self.age += 1


def _settled(state: dict[str, Any], group: dict[str, Any]) -> float:
    """The share of a steady squared gradient that the moment holds by the coming step."""
    if "betas" not in group or "step" not in state:
        return 1.0
    return 1 - float(group["betas"][1]) ** (float(state["step"]) + 1)


def _raise_moment(
    target: Target,
    state: dict[str, Any],
    key: str,
    group: dict[str, Any],
    unscale: float,
    age: int,
) -> None:
    """Raise the reset rows of the moment `state[key]`, before update number `age` since a reset.

    `unscale` undoes a gradient scaler.
    """
    grad: Any = target.parameter.grad
    if is_sharded(grad):  # Tensor parallelism can leave it split otherwise than its parameter.
        grad = grad.redistribute(placements=state[key].placements)
    grad, weight = local(grad), local(target.parameter)
    share = _settled(state, group) / age  # The weight of this step's square in the moment.
    # Adam, unlike AdamW, adds its weight decay to the gradient.
    decay = 0 if group.get("decoupled_weight_decay", True) else group["weight_decay"]
    with editable(state[key]) as shard:
        moment, reset = shard.values, target.reset_rows

        def raise_rows(rows: Tensor, seen: Tensor) -> None:
            seen = seen.to(torch.promote_types(seen.dtype, torch.float32)).mul_(unscale)
            if decay:
                seen.add_(weight[rows], alpha=-decay if group.get("maximize") else decay)
            floor = seen.square_().mul_(share).to(moment.dtype)
            old = moment.index_select(0, rows)
            new = torch.maximum(old, floor) if age == 1 else old.mul_(1 - 1 / age).add_(floor)
            moment.index_copy_(0, rows, new)

        if grad.is_sparse:
            grad = grad.coalesce()
            rows = grad.indices()[0]
            # As `isin(rows, reset)`, without a pass over all the reset rows, which are sorted.
            is_reset = torch.searchsorted(reset, rows, right=True) > torch.searchsorted(reset, rows)
            raise_rows(rows[is_reset], grad.values()[is_reset])
        elif not decay and grad.shape == moment.shape and kernels.suit(reset, moment, grad):
            kernels.raise_to_squares(moment, reset, grad, unscale, share, 1 - 1 / age)
        else:
            for rows in chunks(reset, moment):
                raise_rows(rows, grad.index_select(0, rows))


def _raise_factors(target: Target, by_row: Tensor, by_column: Tensor, age: int) -> None:
    """Raise the reset rows of Adafactor's moment, which is `by_row * by_column / by_row.mean()`.

    The columns are scaled along with that mean, so the spared rows' estimate stays as it was.
    """
    grad: Any = target.parameter.grad
    floor = gathered(torch.linalg.vector_norm(grad, dim=1)).float().square()
    floor /= grad.shape[1] * age
    floor[target.kept.to(floor.device)] = 0
    old = gathered(by_row).reshape(-1).float()
    new = torch.maximum(old, floor)
    if old.mean() > 0:
        local(by_column).mul_(new.mean() / old.mean())
        shard = shard_of(by_row)
        shard.values.copy_(new[shard.rows.start : shard.rows.stop].reshape(shard.values.shape))
