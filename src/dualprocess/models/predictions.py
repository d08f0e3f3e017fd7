"""Running a language model on a batch, for training and for evaluation alike."""

from typing import Any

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
    places, head = (labels != IGNORED).nonzero()[:, 0], inner.get_output_embeddings()
    if len(places) > _MOST_PICKED * len(labels) or not isinstance(head, nn.Linear):
        return model(**inputs).logits.flatten(0, 1), labels

    def pick(_: nn.Module, given: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        whole = given[0].shape[:-1] == ids.shape
        return (given[0].flatten(0, 1)[places][None],) if whole else given

    with head.register_forward_pre_hook(pick):
        logits = model(**inputs).logits.flatten(0, 1)
    return logits, labels if len(logits) == len(labels) else labels[places]


def mean_loss(model: Any, batch: Batch) -> Tensor:
    logits, labels = predict(model, batch)
    return nn.functional.cross_entropy(logits.float(), labels, ignore_index=IGNORED)
