"""Quick products with frozen weights, which are nearly all the work of training new rows."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ..models.bfloat16 import LinearLayers, bear_bfloat16
from ..models.deferred import Step, after
from ..models.products import linear

_LEAST_WEIGHTS = 100_000  # A smaller layer does not repay the casts, or a product compiled for it.
_POSITIONS_AT_A_TIME = 128
_NEGLIGIBLE = -60  # Below it, `exp` makes denormal numbers, which are slow.


class FrozenLinears(LinearLayers):
    """Within it, the large linear layers of a frozen model use the quickest safe product."""

    def __init__(self, model: nn.Module, run: Callable[[], object], *, bfloat16: bool) -> None:
        """`run` calls the model on some text, to show which layers need float32."""
        self._copies = {
            weight: weight.data.bfloat16() if bfloat16 and bears else weight
            for weight, bears in bear_bfloat16(model, run).items()
            if weight.numel() >= _LEAST_WEIGHTS
        }
        super().__init__(self._copies)

    def product(self, x: Tensor, weight: Tensor, *, is_transposed: bool) -> Tensor:
        copy = self._copies[weight].detach()
        return _Product.apply(x, copy.T if is_transposed else copy)


def _times(x: Tensor, weight: Tensor) -> Tensor:
    if weight.dtype == torch.bfloat16:
        return nn.functional.linear(x.bfloat16(), weight).float()
    return linear(x.contiguous(), weight)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.weight = weight
        return _times(x, weight)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _times(gradient, ctx.weight.T), None


class OldLogits:
    """The output layer's old rows, reduced to what a loss needs of them."""

    def __init__(self, head: nn.Linear, new_ids: Tensor, centre: Tensor, *, bfloat16: bool) -> None:
        """`centre` is a typical state. Logits near 1,000, as Pythia's are, lie 4 apart in bf16, so
        only what differs from that state and from the mean row is multiplied in it."""
        self._head, self._new_ids, self._centre = head, new_ids, centre
        weight = head.weight.detach()
        self._mean = weight.mean(0)
        is_large = weight.numel() >= _LEAST_WEIGHTS
        self._rows = (weight - self._mean).to(
            torch.bfloat16 if bfloat16 and is_large else weight.dtype
        )
        self._offsets = (weight - self._mean) @ centre + (
            0 if head.bias is None else head.bias.data
        )
        self._offsets[new_ids] = -torch.inf

    def total(self, states: Tensor, steps: tuple[Step, ...]) -> Tensor:
        """For each state, the logarithm of the summed `exp` of its old logits, after `steps`."""
        if steps:
            logits = after(steps, nn.functional.linear(states, self._head.weight, self._head.bias))
            return logits.index_fill(1, self._new_ids, -torch.inf).logsumexp(1)
        rest = _LogSumExp.apply(states - self._centre, self._rows, self._offsets)
        return rest + states @ self._mean

    def of(self, states: Tensor, labels: Tensor, steps: tuple[Step, ...]) -> Tensor:
        """Each state's logit for its label."""
        logits = (states * self._head.weight[labels]).sum(1)
        return after(steps, logits if self._head.bias is None else logits + self._head.bias[labels])


class _LogSumExp(torch.autograd.Function):
    """The gradient is the mean row under the softmax, found while the logits are in cache."""

    @staticmethod
    def forward(ctx: Any, states: Tensor, rows: Tensor, offsets: Tensor) -> Tensor:
        totals, ctx.means = states.new_empty(len(states)), torch.empty_like(states)
        for start in range(0, len(states), _POSITIONS_AT_A_TIME):
            tile = slice(start, start + _POSITIONS_AT_A_TIME)
            logits = _times(states[tile], rows).add_(offsets)
            highest = logits.amax(1, keepdim=True)
            sums = logits.sub_(highest).clamp_(min=_NEGLIGIBLE).exp_().sum(1, keepdim=True)
            totals[tile] = (highest + sums.log())[:, 0]
            if ctx.needs_input_grad[0]:
                ctx.means[tile] = _times(logits, rows.T) / sums
        return totals

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient[:, None] * ctx.means, None, None
