"""The metrics of a paper folder by arm, averaged over its seeds."""

from collections.abc import Sequence

import pandas as pd

from ...results import Results
from ..checkpoint import FINISHED
from ..tasks.grammar import DUAL
from .design import SCALES, Arm


class NotRun(LookupError):
    """An arm has not finished on every seed, or lacks a metric."""


class Evidence:
    def __init__(self, results: Results) -> None:
        settings = results.manifest["settings"]
        self.scale, self._seeds = SCALES[settings["scale"]], settings["seed"]
        self._status = dict(zip(results.runs["run"], results.runs.get("status", ()), strict=True))
        self._curves = results.metrics.groupby(["run", "metric"])

    def names(self, arm: Arm) -> list[str]:
        """The arm's runs, a seed each."""
        return [self.scale.run(arm, seed).name for seed in self._seeds]

    def listed(self, arm: Arm) -> bool:
        return all(name in self._status for name in self.names(arm))

    def finished(self, arm: Arm) -> bool:
        return all(self._status.get(name) == FINISHED for name in self.names(arm))

    def curve(self, arm: Arm, metric: str) -> pd.Series:
        """The mean over seeds, by step."""
        if not self.finished(arm):
            raise NotRun
        try:
            rows = pd.concat(self._curves.get_group((name, metric)) for name in self.names(arm))
        except KeyError:
            raise NotRun from None
        return rows.groupby("step")["value"].mean()

    def final(self, arm: Arm, metric: str) -> float:
        return float(self.curve(arm, metric).iloc[-1])

    def best(self, arms: Sequence[Arm]) -> Arm:
        """The one with the highest final `dual`; of equals, the highest sum of its parts."""

        def merit(arm: Arm) -> tuple[float, float]:
            try:
                return self.final(arm, "dual"), sum(self.final(arm, part) for part in DUAL)
            except NotRun:
                return -1, -1

        return max(arms, key=merit)
