"""Which run learns the new language from fewer tokens, apart from any drawing."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ...common.errors import InputError
from ...common.settings import convert
from ...pages.comparison import Estimate
from ...pages.views import RunView, run_views
from ...results import Results
from ...results.folder_format import FINISHED, RUNS

BITS = "bits_per_byte"
LEAST_BITS = 0.005
"""The smallest gap in bits per byte that matters, as a share of them."""


@dataclass(frozen=True)
class Runner:
    run: RunView
    curves: pd.DataFrame
    """By tokens of the new language. A metric with layers has that of the last one."""
    step_size: float
    text: object
    """Equal for runs that were scored on the same text, in the same way."""

    @property
    def label(self) -> str:
        return self.run.label

    @property
    def is_floor(self) -> bool:
        return self.run.settings["method"] == "floor"

    @property
    def has_finished(self) -> bool:
        return self.run.settings["status"] == FINISHED and len(self.curve(BITS)) > 1

    def curve(self, metric: str) -> pd.Series:
        return (
            self.curves[metric].dropna()
            if metric in self.curves
            else pd.Series([], pd.Index([], float), float)
        )

    @property
    def saved_step(self) -> int:
        """The step whose weights were saved: the best, or the last if none was chosen."""
        settings = self.run.settings
        best = settings.get("best_step") if self.has_finished else None
        return int(settings["last_step"] if best is None else best)

    def final(self, metric: str = BITS) -> float:
        """The value for the saved model, or the latest of a run that has none yet."""
        curve = self.curve(metric).loc[: self.saved_step * self.step_size]
        return float(curve.iloc[-1]) if len(curve) else math.nan

    def estimate(self, metric: str = BITS) -> Estimate:
        """`final`, with the error of its gap to the original; infinite if that is unknown."""
        error = self.final(f"{metric}_error")
        return Estimate(self.final(metric), math.inf if math.isnan(error) else error)

    def tokens_to(self, bits: float) -> float:
        """The tokens after which it reaches `bits`, by interpolation. NaN if it never does."""
        curve = self.curve(BITS)
        if not (reached := np.flatnonzero(curve <= bits)).size:
            return math.nan
        around = curve.iloc[max(reached[0] - 1, 0) : reached[0] + 1].iloc[::-1]
        return float(np.interp(bits, around, around.index))


def runners(results: Sequence[Results]) -> list[Runner]:
    folders, found = {folder.path: folder for folder in results}, []
    for run in run_views(results):
        folder, settings = folders[run.folder], run.settings
        try:
            size = math.prod(convert(key, settings.get(key), float) for key in ("batch", "length"))
        except InputError as error:
            raise InputError(f"{folder.path / RUNS}, run {settings['run']!r}: {error}") from None
        metrics = folder.metrics[folder.metrics["run"] == settings["run"]].sort_values("layer")
        curves = metrics.pivot_table(index="step", columns="metric", values="value", aggfunc="last")
        masked = None if settings.get("causal") else settings.get("mask_rate")
        text = folder.manifest["settings"].get("text_digest"), masked
        found.append(Runner(run, curves.set_axis(curves.index * size), size, text))
    return found


def goal(field: Sequence[Runner]) -> Runner | None:
    """The trained body that ends highest, so that all of them reach its last loss."""
    ended = [one for one in field if one.has_finished and not one.is_floor]
    return max(ended, key=Runner.final) if len(ended) > 1 else None
