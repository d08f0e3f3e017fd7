"""A probe folder's metrics by model, step and layer, averaged over seeds."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import NormalDist
from typing import Any

import pandas as pd

from ...common.errors import InputError
from ...pages.series import repeats
from ...results import Results
from ...results.folder_format import MANIFEST, METRICS
from ...results.notes import fits, read_note

STRATEGY = ("dev", "head", "tail", "head_switch", "tail_switch", "unseen", "unseen_subwords")
VARIED = ("head_switch_varied", "tail_switch_varied", "unseen_varied")
PRIOR = ("unseen_prior", "unseen_prior_varied")
GAINS = ("head_gain", "tail_gain")
SYLLOGISMS = ("syllogism", "syllogism_unseen")
SECOND_SCORES = {"ner": "ner_f1", "depth": "depth_root", "dist": "dist_uuas"}
NO_LAYER = -1
IN_WORDS = {
    "strategy": "Strategy",
    "dev": "Held-out text",
    "head": "Common words",
    "tail": "Rare words",
    "head_switch": "Common words, switched",
    "tail_switch": "Rare words, switched",
    "unseen": "Random vectors",
    "unseen_subwords": "Made-up words",
    "unseen_prior": "Draws from the prior",
    "unseen_prior_varied": "Prior, varied templates",
    "head_switch_varied": "Common, varied templates",
    "tail_switch_varied": "Rare, varied templates",
    "unseen_varied": "Random, varied templates",
    "head_gain": "Gain on common words",
    "tail_gain": "Gain on rare words",
    "cpos": "Coarse part of speech",
    "fpos": "Fine part of speech",
    "dep": "Dependency label",
    "ner": "Entity tag",
    "ner_f1": "F1 of whole entities",
    "phrase-start": "Start of a phrase",
    "phrase-end": "End of a phrase",
    "depth": "Depth in the parse",
    "depth_root": "Roots found",
    "dist": "Distance in the parse",
    "dist_uuas": "Edges found",
    "prev": "Previous word",
    "dup": "Repeated word",
    "ind": "Word of a second copy",
    "syllogism": "With letters",
    "syllogism_unseen": "With a random vector",
}

# In a folder that an earlier release began, only the later checkpoints have such metrics.
_OPTIONAL = ("_low", "_high", "_varied", "_prior")
_COUNTS = ("train", "train_available", "dev", "dev_available", "dev_in_train", "unannotated")
_FACTS = {"format": str, **dict.fromkeys(_COUNTS, int), "list_size?": int, "list_words?": [int]}
_FACTS |= {"unannotated_words?": int, "held_out_too?": int}
_SETTINGS: dict[str, Any] = {"margin": float, "list_size": int, "examples": int}
_SETTINGS |= {key: [str] for key in ("train", "dev", "tags", "templates")}
_RUN = {"skipped": {str: int}, "unseen_std?": float | None, "weights?": int}
_NOTE = {"data?": {str: _FACTS}, "runs?": {str: _RUN}, "gaps?": {str: str}, "layer?": int | None}


@dataclass(frozen=True)
class Curves:
    """One model, or one series of checkpoints."""

    name: str
    margin: float
    examples: int
    templates: int
    fixed_layer: int | None
    weights: int | None
    """How many its body has, if the folder says."""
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
    def title(self) -> str:
        """What its last checkpoint is called."""
        return self.name + (f" at step {self.steps[-1]:,}" if self.is_series else "")

    @property
    def has_strategy(self) -> bool:
        return all(metric in self.means for metric in (*STRATEGY, *GAINS))

    @property
    def tasks(self) -> list[str]:
        others = (*STRATEGY, *SYLLOGISMS, *SECOND_SCORES.values())
        return [m for m in self.means if f"{m}_baseline" in self.means and m not in others]

    @property
    def layer(self) -> int:
        """Where the strategy is read: the layer asked for, or the one that ends best on `dev`."""
        if self.fixed_layer is not None:
            if self.fixed_layer not in self.layers("dev"):
                raise InputError(f"{self.name} has no layer {self.fixed_layer}; change --layer")
            return self.fixed_layer
        return self.best_layer("dev", first=min(self.layers("dev")[-1], 1))

    def sturdiest(self, metric: str) -> str:
        """The metric's twin over varied templates if every step has it, or else the metric."""
        twin = self.means.get(f"{metric}_varied", ())
        return f"{metric}_varied" if len(twin) == len(self.steps) else metric

    def interval(self, metric: str) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Low and high, in the shape of `means`. They hold at 95% for all layers at once.

        Where a folder has none, they are the widest that a template's sentences allow.
        """
        means = self.means[metric]
        reach = NormalDist().inv_cdf(1 - 0.025 / means.shape[1]) * 0.5 / self.examples**0.5
        if metric in GAINS:
            reach *= 2  # A difference of two accuracies.
        low, high = (
            self.means.get(f"{metric}_{end}", pd.DataFrame()).reindex_like(means).fillna(guess)
            for end, guess in (("low", means - reach), ("high", means + reach))
        )
        return (low, high) if metric in GAINS else (low.clip(0, 1), high.clip(0, 1))

    def span(self, metric: str, layer: int) -> str:
        """The saved interval at the last step, such as `0.49 to 0.55`; empty if there is none."""
        if self.steps[-1] not in self.means.get(f"{metric}_low", pd.DataFrame()).index:
            return ""
        return " to ".join(f"{end[layer].iloc[-1]:.2f}" for end in self.interval(metric))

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
            usual = metrics[~metrics["metric"].str.endswith(_OPTIONAL)]
            if usual.dropna(subset="layer").groupby("run")["metric"].nunique().nunique() > 1:
                raise InputError(f"{folder.path / METRICS} lacks some metrics of {model}")
            if not metrics.empty:
                if not has_all(metrics["metric"], note(folder.path)["data"]):
                    raise InputError(f"{folder.path / METRICS} lacks some tasks of {model}")
                name = f"{folder.path.resolve().name}: {model}" if len(folders) > 1 else model
                found.append(_average(str(name), metrics, folder))
    return found


def has_all(metrics: Iterable[str], tasks: Iterable[str]) -> bool:
    """Whether `metrics` hold every task.

    A task's baseline is saved after its scores, so a file that was cut short lacks one.
    """
    return {f"{'dev' if task == 'strategy' else task}_baseline" for task in tasks} <= {*metrics}


def in_words(metric: str) -> str:
    return IN_WORDS.get(metric, metric)


def settings_of(folder: Results) -> dict[str, Any]:
    if not fits(folder.manifest["settings"], _SETTINGS):
        raise InputError(f"{folder.path / MANIFEST} is damaged: its settings are not a probe's")
    return folder.manifest["settings"]


def note(folder: Path) -> dict[str, Any]:
    """What the study wrote down about the data, the gaps and each run's skips."""
    return {"data": {}, "runs": {}, "gaps": {}, **(read_note(folder, "probe", _NOTE) or {})}


def _average(name: str, metrics: pd.DataFrame, folder: Results) -> Curves:
    settings, saved = settings_of(folder), note(folder.path)
    metrics = metrics.assign(layer=metrics["layer"].fillna(NO_LAYER).astype(int))
    means, errors = {}, {}
    for metric, rows in metrics.groupby("metric", sort=False):
        values = rows.groupby(["step", "layer"])["value"]
        means[str(metric)], errors[str(metric)] = values.mean().unstack(), values.sem().unstack()
    return Curves(
        name=name,
        margin=settings["margin"],
        examples=max(settings["examples"], 1),
        templates=len(settings["templates"]),
        fixed_layer=saved.get("layer"),
        weights=saved["runs"].get(metrics["run"].iloc[-1], {}).get("weights"),
        seeds=int(metrics.groupby("step")["run"].nunique().max()),
        steps=sorted(metrics["step"].unique().tolist()),
        means=means,
        errors=errors,
    )
