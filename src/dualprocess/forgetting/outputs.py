"""Logits and the tokens that they predict, from any Hugging Face language model."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from ..common.errors import InputError
from ..common.labels import IGNORED
from .tables import lookup
from .tables.shards import reshard
from .tables.twin import generators_restored


def language_model(model: nn.Module) -> Any:
    """The Hugging Face model that `model` is, or wraps."""
    found = lookup.owners(model)
    if len(found) != 1 or not hasattr(found[0], "can_generate"):
        raise InputError(
            f"{type(model).__name__} is not, and does not hold exactly one, Hugging Face model; "
            "pass predict=lambda model, batch: (logits, labels)"
        )
    return found[0]


def check_batch(model: nn.Module, batch: object) -> None:
    """Refuse a held-out batch that `predict` could not score."""
    if not isinstance(batch, Mapping) or "input_ids" not in batch:
        raise InputError("each held-out batch must be a mapping with input_ids, or pass predict")
    if not isinstance(batch["input_ids"], Tensor) or batch["input_ids"].ndim != 2:
        raise InputError("held-out input_ids must be [batch, length] tensors; pass a data loader")
    if "labels" not in batch and not _is_causal(language_model(model)):
        raise InputError("the held-out batches need labels, since the model is not causal")


def right_padded(model: nn.Module, batch: Mapping[str, Any]) -> Mapping[str, Any]:
    """The batch with its padding after the text.

    Padding on the left would predict a text's first token, and shift learnt positions.
    """
    ids, mask = batch["input_ids"], batch.get("attention_mask")
    has_decoder = getattr(language_model(model).config, "is_encoder_decoder", False)
    if mask is None or mask.shape != ids.shape or has_decoder:
        return batch
    order = (mask == 0).argsort(dim=1, stable=True)
    moved = {key: values.gather(1, order) for key, values in _per_token(batch).items()}
    return {**batch, **moved}


def _per_token(batch: Mapping[str, Any]) -> dict[str, Tensor]:
    """The batch's tensors that have one value for each token."""
    shape = batch["input_ids"].shape
    return {
        key: value
        for key, value in batch.items()
        if isinstance(value, Tensor) and value.shape == shape
    }


def unpacked(batch: Mapping[str, Any]) -> Mapping[str, Any]:
    """A padding-free or packed batch with a row for each example, so that none sees another."""
    ids, mask = batch["input_ids"], batch.get("attention_mask")
    if mask is not None and mask.shape != ids.shape:  # A mask over pairs keeps them apart itself.
        return batch
    real = torch.ones_like(ids, dtype=torch.bool) if mask is None else mask != 0
    per_token = {key: values[real] for key, values in _per_token(batch).items()}
    rows = real.nonzero()[:, 0]
    starts_row = rows.diff() != 0
    starts = starts_row.clone()  # Whether each token after the first begins an example.
    if "position_ids" in per_token:
        starts |= per_token["position_ids"].diff() <= 0
    elif "seq_idx" in per_token:
        starts |= per_token["seq_idx"].diff() != 0
    elif batch.get("cu_seq_lens_q") is not None:
        starts[batch["cu_seq_lens_q"][1:-1] - 1] = True
    if starts.equal(starts_row):
        return batch
    cuts = (starts.nonzero()[:, 0] + 1).tolist()
    per_token["attention_mask"] = torch.ones_like(rows)
    per_token.pop("seq_idx", None)
    return {
        key: pad_sequence(
            list(values.tensor_split(cuts)),
            batch_first=True,
            padding_value=IGNORED if key == "labels" else 0,
        )
        for key, values in per_token.items()
    }


def predict(model: nn.Module, batch: Mapping[str, Any]) -> tuple[Tensor, Tensor]:
    """`[batch, length, vocabulary]` logits and `[batch, length]` labels, position for position."""
    inner = language_model(model)
    inputs = {**batch, "return_dict": True}
    if getattr(inner.config, "is_encoder_decoder", False):  # Its decoder reads the labels.
        return _logits(inner, inputs, batch["labels"]), batch["labels"]
    labels = inputs.pop("labels", None)
    if not _is_causal(inner):
        return _logits(inner, inputs, labels), labels
    if labels is None:
        labels, mask = inputs["input_ids"], inputs.get("attention_mask")
        labels = labels if mask is None else labels.masked_fill(mask == 0, IGNORED)
    logits = _logits(inner, inputs, labels)
    return logits, nn.functional.pad(labels[:, 1:], (0, 1), value=IGNORED)


@contextmanager
def undisturbed(model: nn.Module) -> Iterator[None]:
    """Within it the model is in evaluation mode. Its modes and the generators come back after."""
    modes = [(module, module.training) for module in model.modules()]
    try:
        with generators_restored():
            model.eval()
            yield
    finally:
        model.train(modes[0][1])
        for module, training in modes:
            module.training = training
        reshard(model)


def _logits(model: nn.Module, inputs: dict[str, Any], labels: Tensor) -> Tensor:
    """The logits of the text, without those of the virtual tokens of prompt tuning."""
    logits = model(**inputs).logits
    prompted = getattr(getattr(model, "active_peft_config", None), "num_virtual_tokens", 0)
    return logits[:, -labels.shape[1] :] if prompted else logits


def _is_causal(model: Any) -> bool:
    return model.can_generate() and not getattr(model.config, "is_encoder_decoder", False)
