"""A probe folder's metrics by model, step and layer, averaged over seeds."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from ...common.errors import InputError
from ...results import Results
from ...results.folder_format import MANIFEST, METRICS
from ...results.reader import fits, read_note

STRATEGY = ("dev", "head", "tail", "head_switch", "tail_switch", "unseen", "unseen_subwords")
GAINS = ("head_gain", "tail_gain")
SYLLOGISMS = ("syllogism", "syllogism_unseen")
SECOND_SCORES = {"ner": "ner_f1", "depth": "depth_root", "dist": "dist_uuas"}
NO_LAYER = -1

_COUNTS = ("train", "train_available", "dev", "dev_available", "dev_in_train", "unannotated")
_FACTS = {"format": str, **dict.fromkeys(_COUNTS, int), "list_size?": int, "list_words?": [int]}
_SETTINGS: dict[str, Any] = {"margin": float, "list_size": int, "examples": int}
_SETTINGS |= {key: [str] for key in ("train", "dev", "tags", "templates")}
_NOTE = {"data?": {str: _FACTS}, "runs?": {str: {"skipped": {str: int}}}, "gaps?": {str: str}}


@dataclass(frozen=True)
class Curves:
    """One model, or one series of checkpoints."""

    name: str
    margin: float
    seeds: int
    steps: list[int]
    means: dict[str, pd.DataFrame]
    """By metric: steps down, layers across. A metric without layers has the column `NO_LAYER`."""
    errors: dict[str, pd.DataFrame]
    """Standard errors over seeds, in the same shape; NaN where there is one seed."""

    @property
    def is_series(self) -> bool:
        return len(self.steps) > 1

    @property
    def has_strategy(self) -> bool:
        return all(metric in self.means for metric in (*STRATEGY, *GAINS))

    @property
    def tasks(self) -> list[str]:
        others = (*STRATEGY, *SYLLOGISMS, *SECOND_SCORES.values())
        return [m for m in self.means if f"{m}_baseline" in self.means and m not in others]

    @property
    def layer(self) -> int:
        """Where the strategy is read: as in the paper, the layer whose probe ends best on `dev`."""
        return self.best_layer("dev", first=min(self.layers("dev")[-1], 1))

    def layers(self, metric: str) -> list[int]:
        return [int(layer) for layer in self.means[metric].columns]

    def best_layer(self, metric: str, first: int = 0) -> int:
        """At the last step; the earliest of equals."""
        return max(self.layers(metric)[first:], key=self.final(metric).fillna(-1).__getitem__)

    def final(self, metric: str) -> pd.Series:
        """By layer, at the last step."""
        return self.means[metric].iloc[-1]

    def text(self, metric: str, layer: int = NO_LAYER, step: int | None = None) -> str:
        """A cell such as `0.52` or `0.52 ± 0.01`, at the last step by default; empty if unknown."""
        step = self.steps[-1] if step is None else step
        try:
            mean, error = (t[metric][layer][step] for t in (self.means, self.errors))
        except KeyError:
            return ""
        digits = 1 if metric.endswith("_pushdown") else 3
        if pd.isna(mean):
            return ""
        shown = f"{round(mean, digits) + 0:.{digits}f}"  # Adding zero drops the sign of -0.
        return shown.removesuffix(".0") + ("" if pd.isna(error) else f" ± {error:.{digits}f}")


def curves(folders: Sequence[Results]) -> list[Curves]:
    """Every model of every folder that has metrics, in the order in which they were probed."""
    found = []
    for folder in folders:
        if folder.metrics.empty:
            continue
        if "model" not in folder.runs:
            raise InputError(f"the list of runs in {folder.path} lacks the column 'model'")
        kept = folder.runs[~folder.runs["run"].isin(repeats(folder))]
        for model, runs in kept.groupby("model", sort=False):
            metrics = folder.metrics[folder.metrics["run"].isin(runs["run"])]
            if metrics.dropna(subset="layer").groupby("run")["metric"].nunique().nunique() > 1:
                raise InputError(f"{folder.path / METRICS} lacks some metrics of {model}")
            if not metrics.empty:
                name = f"{folder.path.resolve().name}: {model}" if folders[1:] else str(model)
                found.append(_average(name, metrics, settings_of(folder)["margin"]))
    return found


def repeats(folder: Results) -> dict[str, str]:
    """Each checkpoint that has the weights of another in its series, with the one that is kept.

    That is the earliest, unless the last step is among them: published series have served their
    final weights under early steps.
    """
    steps = folder.metrics.groupby("run")["step"].first()
    runs = folder.runs.reindex(columns=["run", "model", "fingerprint"]).join(steps, "run", "inner")
    found: dict[str, str] = {}
    for _, series in runs.sort_values("step", kind="stable").groupby("model"):
        for _, same in series.groupby("fingerprint"):
            final = same[same["step"] == series["step"].max()]
            kept = (final if len(final) else same)["run"].iloc[0]
            found |= {run: kept for run in same["run"] if run != kept}
    return found


def settings_of(folder: Results) -> dict[str, Any]:
    if not fits(folder.manifest["settings"], _SETTINGS):
        raise InputError(f"{folder.path / MANIFEST} is damaged: its settings are not a probe's")
    return folder.manifest["settings"]


def note(folder: Path) -> dict[str, Any]:
    """What the study wrote down about the data, the gaps and each run's skips."""
    return {"data": {}, "runs": {}, "gaps": {}, **(read_note(folder, "probe", _NOTE) or {})}


def _average(name: str, metrics: pd.DataFrame, margin: float) -> Curves:
    metrics = metrics.assign(layer=metrics["layer"].fillna(NO_LAYER).astype(int))
    means, errors = {}, {}
    for metric, rows in metrics.groupby("metric", sort=False):
        values = rows.groupby(["step", "layer"])["value"]
        means[str(metric)], errors[str(metric)] = values.mean().unstack(), values.sem().unstack()
    seeds = int(metrics.groupby("step")["run"].nunique().max())
    return Curves(name, margin, seeds, sorted(metrics["step"].unique().tolist()), means, errors)
