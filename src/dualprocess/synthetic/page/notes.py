"""What a lab run saved beside its metrics. Any of it may be missing."""

import re
from typing import Any

import numpy as np
import pandas as pd

from ...pages.views import RunView
from ...results.notes import read_arrays, read_note

DRAWN = ("unseen_fresh", "unseen_uniform", "unseen_wide")
WORDS = {
    "val": "Like the training data",
    "unseen": "New tokens",
    "unseen_fresh": "New tokens, fresh embeddings",
    "unseen_uniform": "New tokens, uniform embeddings",
    "unseen_wide": "New tokens, wide embeddings",
    "head_in_weights": "Head from memory",
    "frequent_in_weights": "Frequent tokens from memory",
    "tail_in_context": "Rare tokens from context",
    "head_dual": "Both, on the head",
    "dual": "Both, on frequent tokens",
    "probe_head": "Probe on the head",
    "probe_tail": "Probe on rare tokens",
    "in_context": "From context",
    "in_weights": "From memory",
}
"""The metrics that figures and tables show, in words."""
_EXAMPLE = {part: [str] for part in ("question", "right", "given", "read")}
_NOTE = {"about": str, "step": int, "guessing": {str: float}, "examples": {str: _EXAMPLE}}
_COIN = 0.5  # Between the two classes of the paper's task.


def task(run: RunView) -> str:
    return str(run.settings.get("task") or "grammar")


def is_grammar(run: RunView) -> bool:
    return not run.settings.get("task")


def note(run: RunView) -> dict[str, Any]:
    found = read_note(run.folder, f"examples/{run.settings['run']}", _NOTE)
    return found or {"about": "", "step": 0, "guessing": {}, "examples": {}}


def guessing(run: RunView, metric: str) -> float:
    return note(run)["guessing"].get(metric, _COIN if is_grammar(run) else 0.0)


def attention(run: RunView) -> dict[str, np.ndarray]:
    """By kind of sentence, `[layers, heads, from, to]`."""
    saved = read_arrays(run.folder, f"attention/{run.settings['run']}") or {}
    return {kind: saved[kind] for kind in note(run)["examples"] if kind in saved}


def sets(run: RunView) -> list[str]:
    """The metrics that are the task's sets, with `val` last."""
    names = [n for n in map(str, run.curves) if n not in DRAWN and not n.startswith("follows_")]
    return sorted(names, key=lambda name: name == "val")


def follows(run: RunView, patch: str) -> pd.DataFrame:
    """The metrics `follows_PATCH_R`: a row for each step, and a column for each R."""
    found = (re.fullmatch(rf"follows_{patch}_(\d+)", str(name)) for name in run.curves)
    ranks = {match[0]: int(match[1]) for match in found if match}
    return run.curves[list(ranks)].rename(columns=ranks).sort_index(axis=1).dropna(how="all")
