"""Runs that differ only in their seeds, which a page shows as one."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import pandas as pd

from ...common.methods import Method
from ...pages.views import RunView, finals

_NOT_SETTINGS = {"run", "seed", "status", "last_step"}
_FORGETTING = {"method", "init_std", *Method().row("train")}


@dataclass(frozen=True)
class Replicates:
    runs: Sequence[RunView]

    @property
    def first(self) -> RunView:
        return self.runs[0]

    @property
    def label(self) -> str:
        """The name that the runs share, with their folder's if they share that too."""
        if len(self.runs) == 1:
            return self.first.label
        in_one_folder = len({run.folder for run in self.runs}) == 1
        name = self.first.label if in_one_folder else self.first.settings["run"]
        return re.sub(r"-seed\d+", "", name)

    @property
    def is_finished(self) -> bool:
        return all(run.settings["status"] == "finished" for run in self.runs)

    def finals(self, metric: str) -> pd.Series:
        return finals(self.runs, metric)

    def mean(self, metric: str) -> float:
        return self.finals(metric).mean()

    def is_baseline_of(self, other: "Replicates") -> bool:
        """Whether it is `other` without forgetting, begun at a scale that `other` draws at."""
        scales = [other.first.settings.get(name) for name in ("init_std", "reset_std")]
        return (
            not self.first.method.forgets
            and self.first.settings.get("init_std") in scales
            and _settings(self.first, _FORGETTING) == _settings(other.first, _FORGETTING)
        )


def replicates(runs: Sequence[RunView]) -> list[Replicates]:
    """A seed that comes again, from another folder, is no replicate: it starts another group."""
    groups, seen = defaultdict(list), Counter[tuple]()
    for run in runs:
        settings, seed = _settings(run), run.settings.get("seed")
        seen[settings, seed] += 1
        groups[settings, seen[settings, seed]].append(run)
    return [Replicates(group) for group in groups.values()]


def _settings(run: RunView, without: Collection[str] = ()) -> frozenset[tuple[str, object]]:
    return frozenset(
        (name, value)
        for name, value in run.settings.items()
        if value is not None and name not in _NOT_SETTINGS and name not in without
    )
