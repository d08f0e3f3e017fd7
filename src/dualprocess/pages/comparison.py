"""The one way in which a page compares results, and decides that it cannot tell.

Estimate      a value with its standard error, over seeds or over test cases
Gap           one estimate less another, with its 95% interval and its outcome
Replicates    runs that differ only in their seeds
obstacle      why two such groups cannot be compared: one is unfinished, or they differ in more
verdict       a sentence from the gaps on several metrics
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from ..results.folder_format import FINISHED
from .views import RunView, finals

RULE = (
    "A gap counts if it is large enough to matter and its 95% interval excludes zero. We cannot "
    "tell if the interval holds both zero and a gap that would matter, or if the runs differ in "
    "more than what is compared."
)
ENOUGH_SEEDS = 3
"""From this many seeds on, their own spread is trusted."""

_ROUNDING = 1e-9
_NOT_SETTINGS = {"run", "seed", "status", "last_step", "best_step", "folder"}
# Where runs have a digest of their tokens, it decides whether they read the same, not these.
_BEHIND_TOKENS = {"text", "dev", "tokenizer", "tokens"}
_IN_WORDS = {"tokens_digest": "their text or tokenizer"}


@dataclass(frozen=True)
class Estimate:
    value: float
    error: float = 0.0
    """Its standard error; 0 for a known value, such as chance."""
    degrees: float = math.inf
    """The degrees of freedom of that error, which are few if it comes from few values."""

    @classmethod
    def of_mean(cls, values: ArrayLike) -> Self:
        """The mean of independent values. With only one, its error is unknown and so infinite."""
        values = np.asarray(values, float)
        if len(values) < 2:
            return cls(float(values[0]) if len(values) else math.nan, math.inf)
        error = values.std(ddof=1) / math.sqrt(len(values))
        return cls(float(values.mean()), float(error), len(values) - 1)

    @classmethod
    def of_share(cls, share: float, cases: float) -> Self:
        """A share of independent test cases. Even 0 or 1 has an error (Agresti and Coull)."""
        adjusted = (share * cases + 2) / (cases + 4)
        return cls(share, math.sqrt(adjusted * (1 - adjusted) / (cases + 4)))

    @classmethod
    def of_interval(cls, value: float, low: float, high: float) -> Self:
        """From a 95% interval, one end of which may have been clipped."""
        return cls(value, max(value - low, high - value) / _quantile(math.inf))

    @property
    def reach(self) -> float:
        """Half the width of its 95% interval."""
        return _quantile(self.degrees) * self.error

    def widened(self, other: "Estimate") -> "Estimate":
        """The same value, with the error of an independent estimate too (Welch)."""
        error = math.hypot(self.error, other.error)
        if not 0 < error < math.inf:
            return Estimate(self.value, error)
        doubt = sum((one.error / error) ** 4 / one.degrees for one in (self, other))
        return Estimate(self.value, error, 1 / doubt if doubt else math.inf)


@dataclass(frozen=True)
class Gap:
    """How far one result is from another. `least` is the smallest gap that matters."""

    one: float
    other: float
    reach: float
    """Half the width of the 95% interval of `one - other`."""
    least: float
    lower_is_better: bool = False

    @classmethod
    def between(
        cls, one: Estimate, other: Estimate, least: float, *, lower_is_better: bool = False
    ) -> Self:
        return cls(one.value, other.value, one.widened(other).reach, least, lower_is_better)

    @classmethod
    def paired(
        cls, ones: ArrayLike, others: ArrayLike, least: float, *, lower_is_better: bool = False
    ) -> Self:
        """Between the means of two models' scores on the same cases, such as passages."""
        ones, others = np.asarray(ones, float), np.asarray(others, float)
        reach = Estimate.of_mean(ones - others).reach
        return cls(float(ones.mean()), float(others.mean()), reach, least, lower_is_better)

    @property
    def outcome(self) -> Literal["better", "worse", "alike", "unclear"]:
        """By `RULE`. A missing value is unclear."""
        size = abs(self.one - self.other)
        if size > self.reach:  # The interval excludes zero.
            if size < self.least - _ROUNDING:
                return "alike"
            is_lower = self.one < self.other
            return "better" if is_lower == self.lower_is_better else "worse"
        return "alike" if size + self.reach <= self.least + _ROUNDING else "unclear"

    def text(self, digits: int = 2) -> str:
        """Such as `0.81 against 0.50, a gap of 0.31 ± 0.04`."""
        values = f"{self.one:.{digits}f} against {self.other:.{digits}f}"
        if not math.isfinite(self.reach):
            return values
        return (
            f"{values}, a gap of {abs(self.one - self.other):.{digits}f} ± {self.reach:.{digits}f}"
        )


@dataclass(frozen=True)
class Replicates:
    """Runs that differ only in their seeds."""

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
        return all(run.settings["status"] == FINISHED for run in self.runs)

    def finals(self, metric: str) -> pd.Series:
        return finals(self.runs, metric)

    def mean(self, metric: str) -> float:
        return self.finals(metric).mean()

    def estimate(self, metric: str, seed_spread: float) -> Estimate:
        """The mean of the runs' last values.

        `seed_spread` is the usual standard deviation between seeds. It stands in for that of
        these runs while they are too few to show it, unless they show a larger one.
        """
        values = self.finals(metric).dropna()
        if len(values) >= ENOUGH_SEEDS or values.empty:
            return Estimate.of_mean(values)
        spread = max(seed_spread, values.std()) if len(values) > 1 else seed_spread
        return Estimate(float(values.mean()), spread / math.sqrt(len(values)))


def replicates(runs: Sequence[RunView]) -> list[Replicates]:
    """The runs in groups. A seed that comes again, from another folder, starts another group."""
    groups = defaultdict(list)
    seen = Counter[tuple]()
    for run in runs:
        settings, seed = frozenset(_settings(run).items()), run.settings.get("seed")
        seen[settings, seed] += 1
        groups[settings, seen[settings, seed]].append(run)
    return [Replicates(group) for group in groups.values()]


def differences(one: RunView, other: RunView, besides: Collection[str] = ()) -> list[str]:
    """Every setting in which two runs differ, but for their seeds and those in `besides`."""
    ours, theirs = _settings(one), _settings(other)
    names = [name for name in ours | theirs if ours.get(name) != theirs.get(name)]
    return [_IN_WORDS.get(name, name) for name in names if name not in besides]


def obstacle(one: Replicates, other: Replicates, studied: Collection[str]) -> str:
    """Why a gap between the groups cannot be put down to the settings in `studied`; else empty."""
    for group in (one, other):
        if not group.is_finished:
            return f"{group.label} has not finished"
    if names := differences(one.first, other.first, besides=studied):
        return f"they also differ in {', '.join(names)}"
    return ""


def verdict(subject: str, gaps: Mapping[str, Gap], doubt: str = "") -> str:
    """Whether `subject`, such as "forgetting", helped: a sentence without its full stop.

    `gaps` go by what to call their metrics. `doubt` is a reason why none of them can be trusted.
    """
    if doubt:
        return f"Cannot tell whether {subject} helped: {doubt}"
    better, worse, unclear = (
        " and ".join(name for name, gap in gaps.items() if gap.outcome == outcome)
        for outcome in ("better", "worse", "unclear")
    )
    opening = subject[0].upper() + subject[1:]
    if better and worse:
        sentence = f"A trade: {subject} helped on {better}, and did worse on {worse}"
    elif better:
        sentence = f"{opening} helped, on {better}"
    elif worse:
        sentence = f"{opening} did worse, on {worse}"
    elif unclear:
        return f"Cannot tell whether {subject} helped: the gap on {unclear} could be noise"
    else:
        return f"{opening} made no difference that matters"
    return f"{sentence}; on {unclear} we cannot tell" if unclear else sentence


def seeds_text(*groups: Replicates) -> str:
    """How many seeds the smallest group has, in words."""
    count = min(len(group.runs) for group in groups)
    return "one seed" if count == 1 else f"{count} seeds"


def _settings(run: RunView) -> dict[str, object]:
    """All that was asked of a run, but its seed. An empty cell is a setting that it lacks."""
    ignored = _NOT_SETTINGS | (_BEHIND_TOKENS if run.settings.get("tokens_digest") else set())
    return {
        name: value
        for name, value in (run.settings | run.inputs).items()
        if value is not None and name not in ignored
    }


def _quantile(degrees: float) -> float:
    """How many standard errors a 95% interval reaches to either side."""
    return float(stdtrit(min(degrees, 1e9), 0.975))
