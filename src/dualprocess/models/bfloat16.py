"""Multiplying in bf16 only where a trained model can bear it, on any device.

Autocast would take every layer, and attention itself. Pythia's queries and keys reach hundreds,
where bf16's numbers are whole units apart: its loss then looks normal, and its gradient is noise.
"""

from collections.abc import Callable, Collection
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from transformers.pytorch_utils import Conv1D

_LARGEST_OUTPUT = 64  # Above it, numbers in bf16 lie half a unit apart.


def multiplies_bfloat16(device: torch.device) -> bool:
    """Whether its hardware does. A CPU that does is four times as fast as in MKL's float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def bear_bfloat16(model: nn.Module, run: Callable[[], object]) -> dict[Tensor, bool]:
    """For the weight of each linear layer, whether its outputs stay small when `run` calls it.

    An output layer that defers its logits is left out.
    """
    found: dict[Tensor, bool] = {}

    def note(layer: nn.Linear, _: object, output: Tensor) -> None:
        if type(output) is Tensor and output.numel():
            is_small = bool(output.abs().max() < _LARGEST_OUTPUT)
            found[layer.weight] = found.get(layer.weight, True) and is_small

    with ExitStack() as hooks, torch.no_grad():
        for layer in model.modules():
            if isinstance(layer, nn.Linear | Conv1D):
                hooks.enter_context(layer.register_forward_hook(note))
        run()
    return found


class LinearLayers(TorchFunctionMode):
    """Within it, the linear layers that have one of `weights` multiply in bf16, and no more."""

    def __init__(self, weights: Collection[Tensor]) -> None:
        super().__init__()
        self._weights = weights

    def product(self, x: Tensor, weight: Tensor, *, is_transposed: bool) -> Tensor:
        """`x @ weight.T` in float32. gpt2's layers store their weight transposed."""
        weight = weight.T if is_transposed else weight
        return nn.functional.linear(x.bfloat16(), weight.bfloat16()).float()

    def __torch_function__(
        self, function: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is nn.functional.linear and not kwargs and args[1] in self._weights:
            x, weight, bias = args[0], args[1], args[2] if len(args) > 2 else None
        elif function is torch.addmm and not kwargs and args[2] in self._weights:
            bias, x, weight = args
        else:
            return function(*args, **kwargs or {})
        product = self.product(x, weight, is_transposed=function is torch.addmm)
        return product if bias is None else product + bias
