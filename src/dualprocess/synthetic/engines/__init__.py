"""The inner step of training, in interchangeable versions, and the choice between them."""

from collections.abc import Callable

import torch

from ..stack import Stack
from .base import Engine, Unavailable
from .compiled import CompiledEngine
from .module import ModuleEngine
from .native import NativeEngine
from .plain import PlainEngine

# Triton's kernels have never run on a GPU, so `auto` does not take them.
_AUTO = {"cpu": "native", "cuda": "compiled"}
_FALLBACK = {"triton": "compiled", "compiled": "plain", "native": "plain"}


def make_engine(
    stack: Stack,
    name: str,
    *,
    bfloat16: bool,
    native_bfloat16: bool = False,
    say: Callable[[str], None],
) -> tuple[Engine, str]:
    """The engine called `name` or the next best, and its name. `say` is told of each fallback."""
    if stack.layout.module is not None:
        if name not in ("auto", "plain"):
            say(f"The {name} engine runs only the lab's own model. Using the plain one.")
        return ModuleEngine(stack), "plain"
    if name == "auto":
        name = _AUTO.get(stack.device.type, "plain")
    while name != "plain":
        try:
            wanted = native_bfloat16 if name == "native" else bfloat16
            return _make(stack, name, wanted, say), name
        except Unavailable as reason:
            say(f"The {name} engine is not available: {reason}. Using the {_FALLBACK[name]} one.")
            name = _FALLBACK[name]
    return PlainEngine(stack), name


def has_bfloat16(device: torch.device) -> bool:
    """Whether the device multiplies bf16 in hardware."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def _make(stack: Stack, name: str, bfloat16: bool, say: Callable[[str], None]) -> Engine:
    if name == "native":
        return NativeEngine(stack, bfloat16=bfloat16)
    kind = CompiledEngine
    if name == "triton":
        if stack.device.type != "cuda":
            raise Unavailable("it needs a CUDA device")
        try:
            from .fused import TritonEngine
        except ImportError as error:
            raise Unavailable(f"Triton cannot be imported ({error})") from None
        kind = TritonEngine
    if bfloat16 and not has_bfloat16(stack.device):
        say("This device has no bf16 instructions. Using float32.")
        bfloat16 = False
    say("Compiling the training step. The first time takes a minute or more.")
    return kind(stack, bfloat16=bfloat16)
