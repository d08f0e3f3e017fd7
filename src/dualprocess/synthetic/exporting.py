"""A trained run as a Hugging Face model."""

from collections.abc import Mapping
from dataclasses import fields
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..common.errors import InputError
from ..results.reader import read_checkpoint, read_manifest, read_runs
from .checkpoint import FINISHED
from .model import NORM_EPS
from .own_code import Code, blaming, label
from .own_model import build, named_weights
from .run import MODEL_STD, Shape

_NAMES = {
    "table": "bert.embeddings.word_embeddings.weight",
    "bias": "cls.predictions.bias",
    "position": "bert.embeddings.position_embeddings.weight",
    "segment": "bert.embeddings.token_type_embeddings.weight",
    "embedding_norm": "bert.embeddings.LayerNorm",
    "head": "cls.predictions.transform.dense",
    "head_norm": "cls.predictions.transform.LayerNorm",
}
_LAYER_NAMES = {
    "qkv": ("attention.self.query", "attention.self.key", "attention.self.value"),
    "attention": ("attention.output.dense",),
    "attention_norm": ("attention.output.LayerNorm",),
    "up": ("intermediate.dense",),
    "down": ("output.dense",),
    "output_norm": ("output.LayerNorm",),
}


def export(folder: str | PathLike[str], run: str, *, model: Code | None = None) -> Any:
    """A finished run of a results folder as a `BertForMaskedLM` (`BertLMHeadModel` if causal).

    The model is in evaluation mode; its `save_pretrained` writes it to disk. A run that had a
    model of its own needs that `model` again, since a folder holds no code, and comes back as one.
    """
    path = Path(folder)
    read_manifest(path)
    if run not in (names := read_runs(path).set_index("run").to_dict("index")):
        raise InputError(f"{path} has no run {run!r}; it has {', '.join(names)}")
    if "feed_forward" not in names[run]:
        raise InputError(f"{path} does not hold runs of the synthetic task")
    saved = read_checkpoint(path, run)
    if saved is None or saved[1]["status"] != FINISHED:
        raise InputError(f"run {run!r} has no final checkpoint (status: {names[run]['status']})")
    arrays, state = saved
    settings = state["settings"]
    shape = Shape(**{spec.name: settings[spec.name] for spec in fields(Shape)})
    weights = {
        name.removeprefix("weights/"): torch.from_numpy(array)
        for name, array in arrays.items()
        if name.startswith("weights/")
    }
    if (own := settings.get("model")) != (model and label(model)):
        raise InputError(f"run {run!r} needs " + (f"its model, {own}" if own else "no model"))
    if model:
        return _own_module(model, settings | {"length": state["length"]}, weights)
    bert = to_transformers(shape, weights)
    bert.set_attn_implementation("eager")  # The others cannot return their attention.
    return bert


def _own_module(model: Code, settings: Mapping[str, Any], weights: Mapping[str, Tensor]) -> Any:
    module = build(model, len(weights["table"]), settings, 0)
    names = named_weights(module, len(weights["table"]))
    with blaming(model):
        module.load_state_dict({own: weights[ours] for ours, own in names.items()}, strict=False)
    return module.eval()


def to_transformers(shape: Shape, weights: Mapping[str, Tensor]) -> Any:
    """The stock model with one run's `weights`, named as in `Layout`."""
    from transformers import BertConfig, BertForMaskedLM, BertLMHeadModel

    config = BertConfig(
        vocab_size=len(weights["table"]),
        hidden_size=shape.width,
        num_hidden_layers=shape.layers,
        num_attention_heads=shape.heads,
        intermediate_size=shape.feed_forward,
        hidden_dropout_prob=shape.dropout,
        attention_probs_dropout_prob=shape.dropout,
        max_position_embeddings=len(weights["position"]),
        type_vocab_size=1,
        initializer_range=MODEL_STD,
        layer_norm_eps=NORM_EPS,
        pad_token_id=None,  # Id 0 is the commonest noun.
        is_decoder=shape.causal,
    )
    with torch.random.fork_rng(devices=[]):
        model = (BertLMHeadModel if shape.causal else BertForMaskedLM)(config)
    with torch.no_grad():
        for name, weight in weights.items():
            targets = _transformers_names(name)
            for target, part in zip(targets, weight.chunk(len(targets)), strict=True):
                model.get_parameter(target).copy_(part)
    return model.eval()


def _transformers_names(name: str) -> list[str]:
    first, *rest = name.split(".")
    if first.isdigit():
        return [f"bert.encoder.layer.{first}.{part}.{rest[1]}" for part in _LAYER_NAMES[rest[0]]]
    return [".".join([_NAMES[first], *rest])]
