"""Trying a task and a model before they are trained."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import torch

from ..common.errors import InputError
from ..common.methods import Method
from .layout import Layout
from .own_code import blaming, label
from .own_model import is_causal, logits_of
from .run import Run
from .tasks import UserTask, task_of

_SENTENCES = 8


def model_std(run: Run) -> float:
    """The scale of the table that the run's own model starts with, to one digit."""
    layout = Layout(run)
    table = layout.views(layout.initial(replace(run, method=Method())))["table"]
    return float(f"{table.std():.1g}") or run.model_std


def checked_digests(runs: Sequence[Run]) -> dict[str, str]:
    """Refuse what would fail in training. Returns what changes when the user's code does."""
    digests: dict[str, str] = {}
    # A seed changes no size.
    for run in {replace(run, name="", seed=runs[0].seed): None for run in runs}:
        if isinstance(task := task_of(run), UserTask):
            with blaming(run.task):
                digests.setdefault("task_digest", task.digest())
                task.keep(run.method.reset.keep_top if run.method.reset else 0)
                task.word(0)
        if run.model:
            with blaming(run.model), torch.no_grad():
                digests.setdefault("model_digest", _checked_model(run, label(run.model)))
    return digests


def _checked_model(run: Run, name: str) -> str:
    layout, task = Layout(run), task_of(run)
    assert layout.module is not None
    if "table" not in layout.names and run.method != Method():
        raise InputError(f"{name} has no nn.Embedding of {layout.rows:,} ids, so it cannot forget")
    sentences = task.batches(range(1), _SENTENCES, torch.device("cpu"))[0]
    ids, logits = task.inputs(sentences, causal=run.shape.causal), partial(logits_of, layout.module)
    _, positions, tokens = logits(ids).shape
    if positions < task.answers or tokens != layout.rows:
        raise InputError(
            f"{name} must give logits over {layout.rows:,} ids for the last {task.answers} "
            f"positions or more, not over {tokens:,} for {positions}"
        )
    if run.shape.causal and task.answers > 1 and not is_causal(logits, ids):
        raise InputError(f"{name} sees later positions, so with --causal it would see the answer")
    return f"crc{zlib.crc32(repr(layout.shapes).encode()):08x}"
