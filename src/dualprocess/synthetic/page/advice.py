"""Whether forgetting helped, and what to try next."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from ...common.methods import Method
from ...pages.views import RunView, finals
from . import notes
from .findings import ALIKE, has_learned

_FORGETTING = {"run", "method", "seed", "init_std", *Method().row("train")}
_FIRST = ("dual", "unseen", "in_context")


class Replicates:
    """Finished runs that differ only in their seeds."""

    def __init__(self, runs: Sequence[RunView]) -> None:
        self.runs, self.method = runs, runs[0].method
        self.label = re.sub(r"-seed\d+", "", runs[0].label) if runs[1:] else runs[0].label
        self.rest = _without(runs[0], _FORGETTING)
        self.has_learned = 2 * sum(map(has_learned, runs)) > len(runs)

    def __getitem__(self, metric: str) -> float:
        return finals(self.runs, metric).mean()

    def curve(self, metric: str) -> pd.Series:
        return pd.concat([run.curves[metric] for run in self.runs]).groupby(level=0).mean()


def arms_of(runs: Sequence[RunView]) -> list[Replicates]:
    alike = defaultdict(list)
    for run in runs:
        if run.settings["status"] == "finished":
            alike[_without(run, {"run", "seed"})].append(run)
    return [Replicates(own) for own in alike.values()]


def advice(runs: Sequence[RunView]) -> str:
    """Two sentences, for runs of one task."""
    verdict, step = _judged(runs)
    if any(run.settings["status"] == "unfinished" for run in runs):
        step = "run the same command again, to finish the runs"
    return f"{verdict} Next, {step}."


def helped(runs: Sequence[RunView]) -> str:
    """The first of those alone."""
    return _judged(runs)[0]


def _judged(runs: Sequence[RunView]) -> tuple[str, str]:
    if not (arms := arms_of(runs)):
        return "No run has finished, so none can be judged.", "try a lower --lr if they diverged"
    longer = f"train longer: --steps {2 * int(arms[0].runs[0].settings['steps'])} goes on from here"
    if not any(arm.has_learned for arm in arms):
        return "No run has learned the task, so it is too early to say if forgetting helps.", longer
    if not (pairs := list(pairs_of(arms))):
        return (
            "To say whether forgetting helps takes a run with it and a like one without.",
            "train both in a new folder, with --every None 1 --reset-std init",
        )
    if not (learned := [pair for pair in pairs if pair[0].has_learned]):
        found = _against(*pairs[0], "val")
        return f"Forgetting did not help: no run with it has learned the task, and {found}.", longer
    return _compared(learned)


def _compared(pairs: Sequence[tuple[Replicates, Replicates]]) -> tuple[str, str]:
    run = pairs[0][0].runs[0]
    metrics = ["dual", "unseen", "frequent_in_weights", "val"]
    if not notes.is_grammar(run):
        metrics = sorted(notes.sets(run), key=lambda name: name not in _FIRST)
    for metric in metrics:
        if gains := [pair for pair in pairs if pair[0][metric] - pair[1][metric] >= ALIKE]:
            arm, plain = max(gains, key=lambda pair: pair[0][metric] - pair[1][metric])
            verdict = f"Forgetting helped: {_against(arm, plain, metric)}"
            if lost := next((name for name in metrics if plain[name] - arm[name] >= ALIKE), None):
                return (
                    f"{verdict}, but its {lost} falls from {plain[lost]:.2f} to {arm[lost]:.2f}.",
                    "forget less: spare common tokens with --keep-top, or stop early with --until",
                )
            if not arm.runs[1:]:
                return f"{verdict}.", "see whether that holds with another --seed"
            return f"{verdict}.", "see whether that holds at another skew, with --alpha"
    return (
        f"Forgetting did not help: no run gains {ALIKE} by it, and "
        f"{_against(*pairs[0], metrics[notes.is_grammar(run)])}.",
        "forget more, with --every 1 or a larger --alias, or train longer",
    )


def pairs_of(arms: Sequence[Replicates]) -> Iterator[tuple[Replicates, Replicates]]:
    """Each arm that forgets, with vanilla at its settings, or else with a control."""
    plain = sorted(
        (a for a in arms if not a.method.techniques), key=lambda a: a.method.name != "vanilla"
    )
    for arm in arms:
        if arm.method.techniques and (
            match := next((p for p in plain if p.rest == arm.rest), None)
        ):
            yield arm, match


def _against(arm: Replicates, plain: Replicates, metric: str) -> str:
    seeds = f" over {len(arm.runs)} seeds" if arm.runs[1:] else ""
    return (
        f"{arm.label} has {metric} {arm[metric]:.2f}{seeds}, "
        f"against {plain[metric]:.2f} for {plain.label}"
    )


def _without(run: RunView, names: set[str]) -> frozenset[tuple[str, Any]]:
    return frozenset((n, x) for n, x in run.settings.items() if n not in names and x is not None)
