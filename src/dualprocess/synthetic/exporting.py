"""A trained run for a notebook: as a Hugging Face model, and with its own task."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from ..common.errors import InputError
from ..common.methods import Method
from ..results.folder_format import CHECKPOINTS, FINISHED, Arrays
from ..results.notes import read_checkpoint, read_manifest
from ..results.reader import read_runs
from .checkpoint import kept_name
from .model import NORM_EPS
from .own_code import Code, blaming, label
from .own_loop import EVAL_SIZE, Origin, RunTask
from .own_model import build, named_weights
from .run import MODEL_STD, TASK_FLAGS, Run, Shape
from .tasks import TASKS, task_fields, task_of

if TYPE_CHECKING:
    from transformers import PreTrainedModel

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


def export(
    folder: str | PathLike[str], run: str, *, step: int | None = None, model: Code | None = None
) -> Any:
    """A run of a results folder as a `BertForMaskedLM` (`BertLMHeadModel` if causal).

    It has the final weights, or with `step` those that `--keep-weights` saved at an evaluation.
    The model is in evaluation mode; its `save_pretrained` writes it to disk. A run that had a
    model of its own needs that `model` again, since a folder holds no code, and comes back as one.
    """
    path = Path(folder)
    arrays, state = _saved(path, run, step)
    if step is None and state["status"] != FINISHED:
        raise InputError(f"run {run!r} has no final checkpoint (status: {state['status']})")
    settings = state["settings"]
    if (needed := settings.get("model")) != (model and label(model)):
        raise InputError(f"run {run!r} needs " + (f"its model, {needed}" if needed else "no model"))
    weights = {
        name.removeprefix("weights/"): torch.from_numpy(array)
        for name, array in arrays.items()
        if name.startswith("weights/")
    }
    if model:
        module = _users_module(model, settings | {"length": state["length"]}, weights)
        vars(module)["lab_run"] = _origin(path, state)
        return module
    bert = to_transformers(Shape.of(settings), weights)
    bert.set_attn_implementation("eager")  # The others cannot return their attention.
    bert.config.lab_run = _origin(path, state)
    return bert


def export_task(folder: str | PathLike[str], run: str, *, task: Code | None = None) -> RunTask:
    """The task that a run was trained and scored on, with its seed and its sets.

    A run that had a task of its own needs that `task` again, since a folder holds no code.
    """
    _, state = _saved(Path(folder), run, None)
    settings, counts = state["settings"], tuple(state.get("counts", ()))
    name = settings.get("task", Run.task)
    task = task or name
    is_own_but_not_given = task == name and name not in TASKS
    if label(task) != name or is_own_but_not_given:
        raise InputError(f"run {run!r} needs its task, {name}: pass task='FILE.py:{name}'")
    if settings.get("counts") and not counts:
        raise InputError(f"run {run!r} drew its tokens by counts that its folder does not hold")
    options = tuple((key, settings[key]) for key in task_fields(task) if key not in TASK_FLAGS)
    flags = {
        key: settings[key] for key in ("seed", "alpha", "ambiguity") if settings[key] is not None
    }
    made = task_of(
        Run(shape=Shape.of(settings), task=task, options=options, counts=counts, **flags)
    )
    if made.digest() != state.get("digest", made.digest()):
        raise InputError(f"{name} gives other sentences now than it gave run {run!r}")
    return RunTask(made, _origin(Path(folder), state))


def _saved(path: Path, run: str, step: int | None) -> tuple[Arrays, dict[str, Any]]:
    """The run's latest checkpoint, or the one that has its weights at `step`."""
    are_kept = read_manifest(path)["settings"].get("keep_weights")
    if run not in (rows := read_runs(path).set_index("run")).index:
        raise InputError(f"{path} has no run {run!r}; it has {', '.join(rows.index)}")
    if "feed_forward" not in rows:
        raise InputError(f"{path} does not hold runs of the synthetic task")
    if are_kept and step is not None and (kept := read_checkpoint(path, kept_name(run, step))):
        return kept
    if (saved := read_checkpoint(path, run)) is None:
        raise InputError(f"run {run!r} has no checkpoint (status: {rows['status'][run]})")
    if step is None or (step == saved[1]["step"] and saved[0]):
        return saved
    if not are_kept:
        raise InputError(f"run {run!r} has no weights at step {step}: train it with --keep-weights")
    files = (path / CHECKPOINTS).glob(f"step-*/{run}.safetensors")
    steps = sorted(int(file.parent.name.removeprefix("step-")) for file in files)
    raise InputError(f"run {run!r} has no weights at step {step}, only at {steps}")


def _origin(path: Path, state: Mapping[str, Any]) -> Origin:
    settings = state["settings"]
    std = Method.of(settings).last_std(state["step"], settings["init_std"])
    return Origin(
        task={name: settings.get(name) for name in ("task", "counts", *TASK_FLAGS)},
        causal=settings["causal"],
        std=None if settings.get("prior") else std,
        size=read_manifest(path)["settings"].get("eval_size", EVAL_SIZE),
    )


def _users_module(
    model: Code, settings: Mapping[str, Any], weights: Mapping[str, Tensor]
) -> nn.Module:
    module = build(model, len(weights["table"]), settings, 0)
    names = named_weights(module, len(weights["table"]))
    with blaming(model):
        module.load_state_dict({names[ours]: weights[ours] for ours in names}, strict=False)
    return module.eval()


def to_transformers(shape: Shape, weights: Mapping[str, Tensor]) -> "PreTrainedModel":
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
