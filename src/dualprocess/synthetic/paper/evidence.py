"""The metrics of a paper folder by arm, over the seeds that each arm has finished."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

import pandas as pd

from ...common.errors import InputError
from ...pages.views import RunView, run_views
from ...results import Results
from ...results.folder_format import DIVERGED, FINISHED, MANIFEST
from ..duals import DUAL, with_head_dual
from .design import SCALES, Arm

NOT_RUN = "not run"
_MISSING = f"[{NOT_RUN}]"
_SEED = re.compile(r"-seed\d+$")


class NotRun(LookupError):
    """An arm has no finished seed, or lacks a metric."""


class Evidence:
    def __init__(self, results: Results) -> None:
        if (name := results.manifest["settings"].get("scale")) not in list(SCALES):
            raise InputError(f"{results.path / MANIFEST} is damaged: {name!r} is no scale")
        self.scale = SCALES[name]
        self.all_runs = run_views([with_head_dual(results)])
        self._by_name: dict[str, list[RunView]] = defaultdict(list)
        for run in self.all_runs:
            self._by_name[_SEED.sub("", run.label)].append(run)

    def runs(self, arm: Arm) -> list[RunView]:
        """The arm's finished runs. None if a seed diverged, as the others' mean would flatter."""
        runs = self._by_name[_SEED.sub("", self.scale.run(arm, 0).name)]
        if any(run.settings["status"] == DIVERGED for run in runs):
            return []
        return [run for run in runs if run.settings["status"] == FINISHED]

    def finished(self, arm: Arm) -> bool:
        return bool(self.runs(arm))

    def seeds(self, arm: Arm, metric: str) -> pd.DataFrame:
        """A row for each evaluated step, and a column for each seed."""
        curves = [run.curves for run in self.runs(arm)]
        if not curves or any(metric not in curve for curve in curves):
            raise NotRun
        return pd.concat([curve[metric] for curve in curves], axis=1).sort_index()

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


def shown(values: Iterable[float | None]) -> str:
    """None stands for a run that is missing."""
    # Adding 0 turns -0.0 into 0.0.
    cells = [_MISSING if value is None else f"{round(value, 2) + 0:.2f}" for value in values]
    return _MISSING if set(cells) == {_MISSING} else " / ".join(cells)
