"""The metrics of a paper folder by arm, over the seeds that each arm has finished."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from typing import Self

import pandas as pd

from ...common.errors import InputError
from ...pages.views import RunView, run_views
from ...results import Results
from ...results.folder_format import DIVERGED, FINISHED, MANIFEST
from ..duals import DUAL, with_head_dual
from ..run import Identity, identity
from .design import SCALES, Arm

NOT_RUN = "not run"
_MISSING = f"[{NOT_RUN}]"
_MOST_DIGITS = 6


class NotRun(LookupError):
    """An arm has no finished seed, or lacks a metric."""


class Evidence:
    """A folder's runs, found by their settings, whatever they are called."""

    share = 1.0
    """How much of each run is looked at: 0.5 judges it as if it had stopped half-way."""

    def __init__(self, results: Results) -> None:
        if (name := results.manifest["settings"].get("scale")) not in list(SCALES):
            raise InputError(f"{results.path / MANIFEST} is damaged: {name!r} is no scale")
        self.scale = SCALES[name]
        self.all_runs = run_views([with_head_dual(results)])
        self._by_arm: dict[Identity, list[RunView]] = defaultdict(list)
        for run in self.all_runs:
            self._by_arm[identity(run.settings | {"seed": None})].append(run)

    def until(self, share: float) -> Self:
        """The same runs, as if they had ended after that share of their steps."""
        shorter = copy(self)
        shorter.share = share
        return shorter

    def runs(self, arm: Arm) -> list[RunView]:
        """The arm's finished runs. None if a seed diverged, as the others' mean would flatter."""
        runs = self._by_arm[self.scale.run(arm, seed=0).identity]
        if any(run.settings["status"] == DIVERGED for run in runs):
            return []
        return [run for run in runs if run.settings["status"] == FINISHED]

    def finished(self, arm: Arm) -> bool:
        return bool(self.runs(arm))

    def seeds(self, arm: Arm, metric: str) -> pd.DataFrame:
        """A row for each step at which all seeds were evaluated, and a column for each seed."""
        curves = [run.curves for run in self.runs(arm)]
        if not curves or any(metric not in curve for curve in curves):
            raise NotRun
        seeds = pd.concat([curve[metric] for curve in curves], axis=1).sort_index().dropna()
        return seeds.loc[: int(self.share * self.scale.base.shape.steps)]

    def curve(self, arm: Arm, metric: str) -> pd.Series:
        """The mean over seeds, by step."""
        return self.seeds(arm, metric).mean(axis=1)

    def final(self, arm: Arm, metric: str) -> float:
        return float(self.curve(arm, metric).iloc[-1])

    def peak(self, arm: Arm, metric: str) -> float:
        return float(self.curve(arm, metric).max())

    def show(self, arms: Iterable[Arm], metric: str) -> str:
        """The final values, as in `0.98 / [not run] / 0.50`."""
        return shown(self.final(arm, metric) if self.finished(arm) else None for arm in arms)

    def best(self, arms: Sequence[Arm]) -> Arm:
        """The one with the highest final `dual`; of equals, the highest sum of its parts."""

        def merit(arm: Arm) -> tuple[float, float]:
            try:
                return self.final(arm, "dual"), sum(self.final(arm, part) for part in DUAL)
            except NotRun:
                return -1, -1

        return max(arms, key=merit)

    def first(self, arms: Sequence[Arm]) -> Arm:
        """The first that has been run, or else the first."""
        return next(filter(self.finished, arms), arms[0])


def shown(values: Iterable[float | None], meets: Callable[[float], bool] | None = None) -> str:
    """The values in a row. None stands for a run that is missing.

    A value gets more than two digits if rounding would change whether it `meets` a bar.
    """
    cells = [_MISSING if value is None else _rounded(value, meets) for value in values]
    return _MISSING if set(cells) == {_MISSING} else " / ".join(cells)


def _rounded(value: float, meets: Callable[[float], bool] | None) -> str:
    digits = 2
    while meets and digits < _MOST_DIGITS and meets(round(value, digits)) != meets(value):
        digits += 1
    return f"{round(value, digits) + 0:.{digits}f}"  # Adding 0 turns -0.0 into 0.0.
