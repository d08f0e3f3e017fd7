"""Refusing what cannot fit in memory. Estimates are from below: what fits is never refused."""

import os

import numpy as np
import torch
from transformers import PreTrainedConfig, PreTrainedModel

from ..common.devices import free_memory
from ..common.errors import InputError
from .settings import LanguageSettings
from .trainer import uses_bfloat16

_BYTES_TO_TRAIN = 12  # A weight's gradient and AdamW's two moments, in float32.
_BYTES_TO_POINT = 44  # For each pair of places in a line, under a copy head. Its peak is near 65.


def check_memory(
    model: PreTrainedModel,
    device: torch.device,
    trained: int | None = None,
    *,
    step: LanguageSettings | None = None,
    lines: np.ndarray | None = None,
) -> None:
    """Refuse a model whose training cannot fit.

    `trained` is how many of its weights are trained, if not all. `step` and `lines` are for
    `check_step`.
    """
    count = model.num_parameters()
    trained = count if trained is None else trained
    needed = _BYTES_TO_TRAIN * trained + (0 if model.device == device else 4 * count)
    if step and uses_bfloat16(step, device):
        needed += 2 * count  # The backward pass keeps a bf16 copy of frozen weights too.
    if needed > (free := free_memory(device)):
        raise InputError(
            f"training {trained:,} weights takes over {needed / 1e9:,.1f} GB, and "
            f"{device} has {free / 1e9:,.1f} GB free"
        )
    if step:  # Gradients appear as activations go, so the two are not held whole at once.
        check_step(model.config, step, device, lines, taken=needed - 4 * trained)


def check_step(
    config: PreTrainedConfig,
    settings: LanguageSettings,
    device: torch.device,
    lines: np.ndarray | None = None,
    taken: int = 0,
) -> None:
    """Refuse a pass whose activations cannot fit.

    `lines` are the sequences' lengths, if they are not all full.
    """
    rows = settings.batch // (int(os.environ.get("WORLD_SIZE", "1")) * settings.accumulate)
    sizes = np.array([settings.length] if lines is None else lines, float)
    text = config.get_text_config()
    width, layers = getattr(text, "hidden_size", 0), getattr(text, "num_hidden_layers", 0)
    inner = getattr(text, "intermediate_size", None)
    floats = layers * (8 * width + 2 * (inner if isinstance(inner, int) else width))
    each = sizes * floats * (2 if uses_bfloat16(settings, device) else 4)
    if getattr(settings, "new_tokens", None) == "copy":
        each += _BYTES_TO_POINT * sizes**2
    if (needed := taken + max(rows * each.mean(), each.max())) > (free := free_memory(device)):
        fewer = "raise --accumulate, which changes no result, or lower --batch or --length"
        raise InputError(
            f"a step of {rows:,} sequences of up to {sizes.max():,.0f} tokens takes over "
            f"{needed / 1e9:,.1f} GB, and {device} has {free / 1e9:,.1f} GB free; "
            f"{fewer if taken + each.max() <= free else 'lower --length'}"
        )
