"""The faster of torch's two libraries for a linear layer in float32 on a CPU."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

_LEAST_WEIGHTS = 2**18  # oneDNN compiles for each shape, which a small layer does not repay.


def has_onednn(x: Tensor) -> bool:
    """torch multiplies float32 with MKL, and on AMD's AVX-512 its oneDNN is up to twice as fast."""
    is_on = torch.backends.mkldnn.enabled and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    return x.is_cpu and bool(is_on) and torch.backends.cpu.get_cpu_capability() == "AVX512"


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if has_onednn(x):
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return nn.functional.linear(x, weight, bias)


class FastLinears(TorchFunctionMode):
    """Within it, a model's large float32 layers go through `linear`, unless gradients are on."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is nn.functional.linear and not kwargs and _suits(*args[:2]):
            return linear(*args)
        if function is torch.addmm and not kwargs and args[0].ndim == 1 and _suits(*args[1:]):
            bias, x, weight = args  # gpt2's layers, which store their weight transposed.
            return linear(x, weight.T, bias)
        return function(*args, **kwargs or {})


def _suits(x: Tensor, weight: Tensor) -> bool:
    is_plain = type(weight) is nn.Parameter and x.dtype == weight.dtype == torch.float32
    is_large = weight.ndim == 2 and weight.numel() >= _LEAST_WEIGHTS and x.numel() > 0
    return is_plain and is_large and not torch.is_grad_enabled()
