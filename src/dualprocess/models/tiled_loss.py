"""The output layer and its cross-entropy, a few positions at a time.

A tile's logits become their gradient in place, while they are in cache, and are then dropped. So
the forward pass finds the gradients too, and nothing is computed twice.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ..common import tiles
from ..common.labels import IGNORED
from .deferred import Deferred, Step, after
from .products import has_onednn, linear

_FEWEST_POSITIONS = 256  # Each tile reads the table twice and adds to its gradient.


def tiled_loss(logits: Deferred, labels: Tensor) -> Tensor:
    """The mean cross-entropy over those `labels`, one for each position, that are not `IGNORED`."""
    places = (labels != IGNORED).nonzero()[:, 0]
    states = logits.states.flatten(0, -2).index_select(0, places)
    tensors = [states, logits.weight, logits.bias]
    if not torch.is_grad_enabled():
        tensors = [None if tensor is None else tensor.detach() for tensor in tensors]
    with torch.autocast(states.device.type, enabled=False):
        return _SummedLoss.apply(*tensors, labels[places], logits.steps) / len(places)


def _tile_count(positions: int, weight: Tensor) -> int:
    most = tiles.tile_size(len(weight), weight.device, _FEWEST_POSITIONS)
    return max(math.ceil(positions / most), 1)


class _SummedLoss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        states: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        labels: Tensor,
        steps: tuple[Step, ...],
    ) -> Tensor:
        d_states, d_weight, d_bias = gradients = [
            torch.zeros_like(tensor) if tensor is not None and needed else None
            for tensor, needed in zip((states, weight, bias), ctx.needs_input_grad, strict=False)
        ]
        size = max(math.ceil(len(states) / _tile_count(len(states), weight)), 1)
        losses = states.new_empty(len(states))
        # oneDNN cannot add in place, which costs little only while the table stays in cache.
        in_cache = weight.numel() <= tiles.CPU_LOGITS
        by_column = d_weight is not None and has_onednn(weight) and in_cache
        columns = weight.new_zeros(weight.T.shape) if by_column else None
        for start in range(0, len(states), size):
            tile = slice(start, start + size)
            logits = linear(states[tile], weight, bias)
            losses[tile], d_logits = _loss_and_gradient(logits, labels[tile], steps)
            if d_states is not None:
                d_states[tile] = linear(d_logits, weight.T)
            if columns is not None:
                columns += linear(states[tile].T, d_logits.T)
            elif d_weight is not None:
                d_weight.addmm_(d_logits.T, states[tile])
            if d_bias is not None:
                d_bias += d_logits.sum(0)
            del logits, d_logits  # The next tile takes their memory.
        if d_weight is not None and columns is not None:
            d_weight.copy_(columns.T)
        ctx.save_for_backward(*gradients)
        return losses.sum()

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return (
            *(None if saved is None else saved * scale for saved in ctx.saved_tensors),
            None,
            None,
        )


def _loss_and_gradient(
    logits: Tensor, labels: Tensor, steps: tuple[Step, ...]
) -> tuple[Tensor, Tensor]:
    """Each position's loss, and its gradient, which may take the place of `logits`."""
    if steps:
        with torch.enable_grad():
            final = after(steps, logits := logits.detach().requires_grad_())
        losses, d_final = _loss_and_gradient(final.detach().clone(), labels, ())
        return losses, torch.autograd.grad(final, logits, d_final)[0]
    right = labels[:, None]
    behind = logits.amax(1, keepdim=True) - logits.gather(1, right)
    shares = torch.softmax(logits, 1, out=logits)
    losses = behind - shares.amax(1, keepdim=True).log()  # The label's own share may round to 0.
    return losses[:, 0], shares.scatter_(1, right, torch.expm1(-losses))
