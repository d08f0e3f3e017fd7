"""Logits and the tokens that they predict, from any Hugging Face language model."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from ..common.errors import InputError
from .tables import lookup

IGNORED = -100  # The label of a position that is not scored.


def language_model(model: nn.Module) -> Any:
    found = lookup.owners(model)
    if len(found) != 1 or not hasattr(found[0], "can_generate"):
        raise InputError(
            f"{type(model).__name__} is not, and does not hold exactly one, Hugging Face model; "
            "pass predict=lambda model, batch: (logits, labels)"
        )
    return found[0]


def check_batch(model: nn.Module, batch: Any) -> None:
    if not isinstance(batch, Mapping) or "input_ids" not in batch:
        raise InputError("each held-out batch must be a mapping with input_ids, or pass predict")
    if not isinstance(batch["input_ids"], Tensor) or batch["input_ids"].ndim != 2:
        raise InputError("held-out input_ids must be [batch, length] tensors; pass a data loader")
    if "labels" not in batch and not _is_causal(language_model(model)):
        raise InputError("the held-out batches need labels, since the model is not causal")


def predict(model: nn.Module, batch: Mapping[str, Any]) -> tuple[Tensor, Tensor]:
    """`[batch, length, vocabulary]` logits and `[batch, length]` labels, position for position."""
    inner = language_model(model)
    inputs = {**batch, "return_dict": True}
    if getattr(inner.config, "is_encoder_decoder", False):  # Its decoder reads the labels.
        return inner(**inputs).logits, batch["labels"]
    labels = inputs.pop("labels", None)
    if not _is_causal(inner):
        return inner(**inputs).logits, labels
    if labels is None:
        labels, mask = inputs["input_ids"], inputs.get("attention_mask")
        labels = labels if mask is None else labels.masked_fill(mask == 0, IGNORED)
    logits = inner(**inputs).logits
    return logits, nn.functional.pad(labels[:, 1:], (0, 1), value=IGNORED)


def _is_causal(model: Any) -> bool:
    return model.can_generate() and not getattr(model.config, "is_encoder_decoder", False)
