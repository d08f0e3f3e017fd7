"""Quick products with frozen weights, which are nearly all the work of training new rows."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..models.deferred import Step, after
from ..models.products import linear

_LEAST_WEIGHTS = 2**18
# In bf16, numbers above it lie half a unit apart. Pythia's queries and keys reach hundreds.
_LARGEST_OUTPUT = 64
_POSITIONS_AT_A_TIME = 128
_NEGLIGIBLE = -60  # Below it, `exp` makes denormal numbers, which are slow.


def has_bfloat16(device: torch.device) -> bool:
    """Whether it is a CPU that multiplies in bf16, at four times the speed of MKL's float32."""
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


class FrozenLinears(TorchFunctionMode):
    """Within it, the large linear layers of a frozen model on a CPU use the quickest product."""

    def __init__(self, model: nn.Module, run: Callable[[], object], *, bfloat16: bool) -> None:
        """`run` calls the model on some text, to show which layers need float32."""
        super().__init__()
        self._weights: dict[Tensor, Tensor] = {}

        def choose(layer: nn.Linear, _: object, output: Tensor) -> None:
            if type(output) is Tensor:  # The output layer gives a promise of logits.
                suits = bfloat16 and output.abs().max() < _LARGEST_OUTPUT
                self._weights[layer.weight] = (
                    layer.weight.data.bfloat16() if suits else layer.weight
                )

        with ExitStack() as hooks:
            for layer in model.modules():
                if not isinstance(layer, nn.Linear) or not layer.weight.is_cpu:
                    continue
                if layer.weight.numel() >= _LEAST_WEIGHTS:
                    hooks.enter_context(layer.register_forward_hook(choose))
            run()

    def __torch_function__(
        self, function: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is not nn.functional.linear or kwargs or args[1] not in self._weights:
            return function(*args, **kwargs or {})
        product, bias = _Product.apply(args[0], self._weights[args[1]]), (*args, None)[2]
        return product if bias is None else product + bias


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
