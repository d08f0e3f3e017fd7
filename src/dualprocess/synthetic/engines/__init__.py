"""The inner step of training, in interchangeable versions, and the choice between them.

The native engine takes 16 sentences through the whole network while they are in cache, and works
through the vocabulary in tiles. It can skip no embedding: the softmax gives each a gradient, and
AdamW scales small ones up to whole steps. Each engine is tested against the plain one, and that
against `BertForMaskedLM` under `Forgetting`, step for step.
"""

from collections.abc import Callable

import torch

from ..stack import Stack
from .base import Engine, Unavailable
from .compiled import CompiledEngine
from .module import ModuleEngine
from .native import NativeEngine
from .plain import PlainEngine

_AUTO = {"cpu": "native", "cuda": "compiled"}


def make_engine(
    stack: Stack, name: str, *, bfloat16: bool, say: Callable[[str], None]
) -> tuple[Engine, str]:
    """The engine called `name`, or else the plain one, and its name. `say` is told why."""
    if stack.layout.module is not None:
        if name not in ("auto", "plain"):
            say(f"The {name} engine runs only the lab's own model. Using the plain one.")
        return ModuleEngine(stack), "plain"
    if name == "auto":
        name = _AUTO.get(stack.device.type, "plain")
    try:
        if name == "native":
            return NativeEngine(stack, bfloat16=bfloat16), name
        if name == "compiled":
            return _compiled(stack, bfloat16, say), name
    except Unavailable as reason:
        say(f"The {name} engine is not available: {reason}. Using the plain one.")
    return PlainEngine(stack), "plain"


def has_bfloat16(device: torch.device) -> bool:
    """Whether the device multiplies bf16 in hardware."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def _compiled(stack: Stack, bfloat16: bool, say: Callable[[str], None]) -> Engine:
    if bfloat16 and not has_bfloat16(stack.device):
        say("This device has no bf16 instructions. Using float32.")
        bfloat16 = False
    say("Compiling the training step. The first time takes a minute or more.")
    return CompiledEngine(stack, bfloat16=bfloat16)
