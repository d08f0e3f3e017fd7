"""The room that runs take, in memory and on disk."""

import torch

from ..common.devices import free_memory
from ..common.errors import InputError
from .layout import Layout

ADVICE = "lower --vocab, --width, --layers or --batch"
_USABLE = 0.8
# More runs gain no speed on a CPU; on a GPU they make compiling and each checkpoint slow.
_MOST_RUNS = {"cpu": 32}
_MOST_RUNS_ELSEWHERE = 96
_FIXED_BYTES = 2**28  # Batches sampled ahead, and evaluation's buffers.


def stack_size(layout: Layout, device: torch.device, eval_size: int) -> int:
    """The most such runs to train at once. Refuses a model that does not fit even alone.

    The estimate is the plain engine's, the hungriest, since any other may fall back to it.
    """
    shape = layout.shape
    # Weights, two moments and evaluation's copy; the task; about 15 sets of sentences.
    held = 4 * 4 * layout.size + 32 * shape.vocab + 15 * 3 * 8 * layout.length * eval_size
    per_token = 20 * shape.width + 3 * shape.feed_forward + 4 * shape.heads * layout.length
    activations = layout.length * shape.layers * per_token
    # Gradients and a checkpoint's copies; logits, their softmax and its gradient; activations.
    logits = 3 * layout.answers * layout.rows
    passing = 4 * (7 * layout.size + shape.batch * (logits + activations))
    free = free_memory(device)
    room = _USABLE * free - _FIXED_BYTES
    if held + passing > room:
        needed = (held + passing + _FIXED_BYTES) / _USABLE
        raise InputError(
            f"the model is too large for memory: one run of {layout.size:,} weights at batch "
            f"{shape.batch:,} needs about {needed / 1e9:,.1f} GB, and {device} has "
            f"{free / 1e9:,.1f} GB free; {ADVICE}"
        )
    most = _MOST_RUNS.get(device.type, _MOST_RUNS_ELSEWHERE)
    fit = room // (held + passing)
    if device.type == "cpu":  # Only one run a thread is in the middle of a step.
        fit = max(fit, (room - torch.get_num_threads() * passing) // held)
    return int(min(fit, most))
