"""A hollow twin of a model: the same code on the CPU, without hooks, weights or shared state."""

import copy
import random
import sys
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn

from .lookup import unwrapped

_LARGEST_COPY = 2**16
# Instance attributes by which wrappers call the original module.
_DETOURS = ("forward", "_compiled_call_impl")


@contextmanager
def generators_restored() -> Iterator[None]:
    """Put the global random generators back as they were, after a user's code has run."""
    numpy = sys.modules.get("numpy.random")
    states = random.getstate(), numpy.get_state() if numpy else None
    devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(devices):
            yield
    finally:
        random.setstate(states[0])
        if numpy:
            numpy.set_state(states[1])


def hollow(tensor: Tensor) -> Tensor:
    """Zeros that take no memory. Indices and small buffers are copied: code may branch on them."""
    is_small_buffer = type(tensor) is Tensor and tensor.numel() <= _LARGEST_COPY
    readable = type(tensor) in (Tensor, nn.Parameter) and not tensor.is_meta
    if readable and (is_small_buffer or tensor.dtype == torch.long):
        return tensor.detach().to("cpu", copy=True)
    return torch.zeros((), dtype=tensor.dtype).expand(tensor.shape)


def twin_of(model: nn.Module, stand_in: Callable[[Tensor], Tensor]) -> nn.Module:
    """A copy of `model` in evaluation mode, with `stand_in(tensor)` for each of its tensors."""
    twins: dict[nn.Module, nn.Module] = {}

    def twin(module: nn.Module) -> nn.Module:
        *_, module = unwrapped(module)
        if module not in twins:
            twins[module] = object.__new__(type(module))
            vars(twins[module]).update(
                {
                    key: OrderedDict() if key.endswith("_hooks") else apart(value)
                    for key, value in vars(module).items()
                    if key not in _DETOURS
                },
                training=False,
            )
        return twins[module]

    def apart(value: Any) -> Any:
        """The twin's version of an attribute, whose edits cannot reach the model."""
        if isinstance(value, Tensor):
            return stand_in(value)
        if isinstance(value, nn.Module):
            return twin(value)
        if isinstance(value, MethodType) and isinstance(value.__self__, nn.Module):
            return MethodType(value.__func__, twin(value.__self__))
        if type(value) in (list, tuple):
            return type(value)(map(apart, value))
        if isinstance(value, dict) and type(value).__module__ in ("builtins", "collections"):
            other = copy.copy(value)
            for key, item in value.items():
                other[key] = apart(item)
            return other
        if isinstance(value, set | deque):
            return copy.copy(value)
        if type(value).__name__ in ("Random", "RandomState", "Generator"):
            return copy.deepcopy(value)
        if hasattr(type(value), "_attn_implementation"):  # Flash attention needs a GPU.
            value = copy.copy(value)
            vars(value)["_attn_implementation_internal"] = "eager"
        return value

    return twin(model)
