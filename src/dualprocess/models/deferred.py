"""Logits that are not computed until something needs their values.

Models differ in what they do after their output layer. Most do nothing, and some scale or cap the
logits. A `Deferred` notes such steps, so that a loss can repeat them on a few positions at a time.
Whatever else a model does with it gets the real logits, all at once.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

Step = Callable[[Tensor], Tensor]

_ELEMENTWISE = {torch.tanh, torch.mul, torch.div, Tensor.tanh, Tensor.mul, Tensor.div}
_CONVERSIONS = {Tensor.float, Tensor.to, Tensor.contiguous}
_DESCRIPTIONS = {Tensor.size, Tensor.dim} | {
    getattr(Tensor, name).__get__ for name in ("shape", "ndim", "dtype", "device")
}


class Deferred(Tensor):
    """Stands for `linear(states, weight, bias)`, followed by each of `steps`."""

    states: Tensor
    weight: Tensor
    bias: Tensor | None
    steps: tuple[Step, ...]
    computed: Tensor | None
    """The real logits, once something has needed them. It may have edited them since."""

    @staticmethod
    def of(states: Tensor, weight: Tensor, bias: Tensor | None, *steps: Step) -> "Deferred":
        shape = (*states.shape[:-1], len(weight))
        made = states.new_full((), torch.nan).expand(shape).as_subclass(Deferred)
        made.states, made.weight, made.bias = states, weight, bias
        made.steps, made.computed = steps, None
        return made

    def compute(self) -> Tensor:
        if self.computed is None:
            self.computed = after(
                self.steps, nn.functional.linear(self.states, self.weight, self.bias)
            )
        return self.computed

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        first, *others = args or [None]
        if isinstance(first, Deferred) and first.computed is None and not kwargs:
            if func in _DESCRIPTIONS:
                return super().__torch_function__(func, types, args)
            if func in _CONVERSIONS and all(
                other in (first.dtype, first.device) for other in others
            ):
                return first
            if func in _ELEMENTWISE and all(isinstance(other, int | float) for other in others):
                steps = *first.steps, lambda logits: func(logits, *others)
                return Deferred.of(first.states, first.weight, first.bias, *steps)
        args, kwargs = tree_map_only(Deferred, Deferred.compute, (args, kwargs or {}))
        return func(*args, **kwargs)


def after(steps: tuple[Step, ...], logits: Tensor) -> Tensor:
    for step in steps:
        logits = step(logits)
    return logits


@contextmanager
def deferring(layer: nn.Linear) -> Iterator[None]:
    """Within it, `layer` returns a `Deferred`, provided that it is a linear map and no more."""
    if getattr(getattr(layer, "forward", None), "__func__", None) is not nn.Linear.forward:
        yield
        return
    vars(layer)["forward"] = lambda states: Deferred.of(states, layer.weight, layer.bias)
    try:
        yield
    finally:
        del layer.forward
