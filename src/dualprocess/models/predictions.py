"""Running a language model on a batch, for training and for evaluation alike."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from ..forgetting.outputs import IGNORED
from ..forgetting.tables.lookup import unwrapped

Batch = dict[str, Tensor]
"""`input_ids`, and as `labels` the token that each position predicts, or `IGNORED`."""

_MOST_PICKED = 0.7  # With more positions scored, copying them costs more than it saves.


def predict(model: Any, batch: Batch) -> tuple[Tensor, Tensor]:
    """Logits `[positions, vocabulary]` and their labels `[positions]`.

    A masked model scores few positions, so only those are handed to its output layer. Most of a
    small model's work is there. A model that never calls that layer gives all positions.

    That layer works in float32 even under autocast: logits near 1,000 are 8 apart in bf16.
    """
    inner: Any = [*unwrapped(model)][-1]
    ids, labels = batch["input_ids"], batch["labels"].flatten()
    inputs: dict[str, Any] = {"input_ids": ids, "return_dict": True}
    if getattr(inner.config, "use_cache", False):
        inputs["use_cache"] = False
    places, head = (labels != IGNORED).nonzero()[:, 0], inner.get_output_embeddings()

    def pick(_: nn.Module, given: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        in_float32.enter_context(torch.autocast(ids.device.type, enabled=False))
        states = given[0].float()
        if states.shape[:-1] == ids.shape and len(places) <= _MOST_PICKED * len(labels):
            states = states.flatten(0, 1)[places][None]
        return (states,)

    with ExitStack() as in_float32:
        if isinstance(head, nn.Linear):
            in_float32.enter_context(head.register_forward_pre_hook(pick))
        logits = model(**inputs).logits.flatten(0, 1)
    return logits, labels if len(logits) == len(labels) else labels[places]


def mean_loss(model: Any, batch: Batch) -> Tensor:
    logits, labels = predict(model, batch)
    return nn.functional.cross_entropy(logits.float(), labels, ignore_index=IGNORED)
