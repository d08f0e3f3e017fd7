"""Running a language model on a batch, for training and for evaluation alike."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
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
    """
    inner: Any = [*unwrapped(model)][-1]
    ids, labels = batch["input_ids"], batch["labels"].flatten()
    inputs: dict[str, Any] = {"input_ids": ids, "return_dict": True}
    if getattr(inner.config, "use_cache", False):
        inputs["use_cache"] = False
    places = (labels != IGNORED).nonzero()[:, 0]

    def pick(states: Tensor) -> Tensor:
        is_worth = states.shape[:-1] == ids.shape and len(places) <= _MOST_PICKED * len(labels)
        return states.flatten(0, 1)[places][None] if is_worth else states

    with output_layer_in_float32(inner, pick):
        logits = model(**inputs).logits.flatten(0, 1)
    return logits, labels if len(logits) == len(labels) else labels[places]


@contextmanager
def output_layer_in_float32(model: Any, pick: Callable[[Tensor], Tensor]) -> Iterator[None]:
    """For one pass, that layer reads what `pick` makes of its input, and leaves any autocast.

    Logits near 1,000, as Pythia's are, lie 8 apart in bf16.
    """

    def enter(_: nn.Module, given: tuple[Tensor, ...]) -> tuple[Tensor]:
        undone.enter_context(torch.autocast(given[0].device.type, enabled=False))
        return (pick(given[0].float()),)

    with ExitStack() as undone:
        if isinstance(head := model.get_output_embeddings(), nn.Linear):
            undone.enter_context(head.register_forward_pre_hook(enter))
        yield


def mean_loss(model: Any, batch: Batch) -> Tensor:
    logits, labels = predict(model, batch)
    return nn.functional.cross_entropy(logits.float(), labels, ignore_index=IGNORED)
