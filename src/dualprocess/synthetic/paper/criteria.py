"""The claims about the synthetic task, the paper's and ours, each with a criterion on the metrics.

A criterion is our reading of the paper's words. Do not adjust one to a result.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from inspect import signature
from itertools import pairwise
from statistics import mean

import pandas as pd

from ..run import MODEL_STD
from .design import AMBIGUITIES, OUTER_SKEWS, SKEWS, VOCAB_FACTORS, ZIPF_SKEWS, Arm, Resets
from .evidence import NOT_RUN, Evidence, NotRun, shown
from .verdicts import MISSES, OURS, Claim, Head, Outcome, decided, every, some

_TAIL = "tail_in_context"
_VANILLA = [Arm(alpha) for alpha in SKEWS]
_ALIASING = [Arm(alpha, "aliasing") for alpha in ZIPF_SKEWS]
_SMALLEST, _LARGEST = min(VOCAB_FACTORS), max(VOCAB_FACTORS)
CLAIMS: list[Claim] = []


def judged(evidence: Evidence) -> pd.DataFrame:
    """A row for each claim in each of its settings."""
    return pd.DataFrame([row for claim in CLAIMS for row in claim.judge(evidence)])


def _claim(section: str, statement: str, criterion: str) -> Callable[[Callable], None]:
    """The check's arguments after the evidence name the settings in which it is judged."""

    def add(check: Callable[..., Outcome]) -> None:
        _, *open_settings = signature(check).parameters
        CLAIMS.append(Claim(section, statement, criterion, check, open_settings))

    return add


def _finals(evidence: Evidence, arms: Iterable[Arm], metric: str) -> list[float]:
    return [evidence.final(arm, metric) for arm in arms]


def _reach(evidence: Evidence, arms: Iterable[Arm], metric: str, least: float) -> Outcome:
    return every(arms, lambda arm: evidence.final(arm, metric), lambda value: value >= least)


def _highest(evidence: Evidence, arms: Iterable[Arm], metric: str) -> float | None:
    """The highest final `metric` among those of `arms` that were run."""
    return max(_finals(evidence, filter(evidence.finished, arms), metric), default=None)


def _best_searched(
    evidence: Evidence,
    skews: Sequence[float],
    resets: Resets,
    metric: str,
    meets: Callable[[float], bool],
) -> Outcome:
    """Whether, at each of `skews`, some searched k and N give a `metric` that `meets` the bar."""
    values = [_highest(evidence, resets.searched(alpha), metric) for alpha in skews]
    holds = all(meets(value) for value in values if value is not None)
    arms = [arm for alpha in skews for arm in resets.searched(alpha)]
    outcome = some(evidence, arms, shown(values, meets), holds)
    return outcome._replace(verdict=NOT_RUN) if holds and None in values else outcome


def _beats_control(
    evidence: Evidence, resets: Resets, arms: Callable[[float], Sequence[Arm]], metric: str
) -> Outcome:
    """Whether, at some skew, the best of that skew's `arms` is 0.1 above the control."""
    gains: list[float | None] = []
    for alpha in SKEWS:
        control = Arm(alpha, "vanilla" if resets.std == MODEL_STD else "control")
        best, base = _highest(evidence, arms(alpha), metric), _highest(evidence, [control], metric)
        gains.append(None if best is None or base is None else best - base)
    if set(gains) == {None}:
        raise NotRun
    holds = any(gain >= 0.1 for gain in gains if gain is not None)
    outcome = some(evidence, [arm for alpha in SKEWS for arm in arms(alpha)], shown(gains), holds)
    return outcome._replace(verdict=MISSES) if not holds and None in gains else outcome


def _is_transient(evidence: Evidence, arm: Arm, metric: str) -> bool:
    return evidence.peak(arm, metric) >= 0.5 and evidence.final(arm, metric) <= 0.1


def _all_transient(evidence: Evidence, arms: Sequence[Arm], metric: str) -> Outcome:
    count = sum(_is_transient(evidence, arm, metric) for arm in arms)
    return decided(f"{count} of {len(arms)}", count == len(arms))


def _mean_change(
    evidence: Evidence, skews: Sequence[float], metric: str, setting: str, *values: float
) -> tuple[str, float]:
    """How `metric` changes between two values of a setting of vanilla's, as a mean over `skews`."""
    before, after = (
        mean(evidence.final(replace(Arm(alpha), **{setting: value}), metric) for alpha in skews)  # type: ignore[arg-type]
        for value in values
    )
    return f"{before:.2f} to {after:.2f}", after - before


@_claim("3", "Vanilla training learns the task", "val ≥ 0.95 at every skew")
def _(evidence: Evidence) -> Outcome:
    return _reach(evidence, _VANILLA, "val", 0.95)


@_claim(
    "3.1",
    "Structural in-context learning is transient",
    "At every skew {unseen} peaks at ≥ 0.5 and ends at ≤ 0.1",
)
def _(evidence: Evidence, unseen: str) -> Outcome:
    peaks = shown(evidence.peak(arm, unseen) for arm in _VANILLA)
    measured = f"peaks {peaks}; ends {evidence.show(_VANILLA, unseen)}"
    return _all_transient(evidence, _VANILLA, unseen)._replace(measured=measured)


@_claim(
    "3.1",
    "More skew gives more in-weights learning",
    "{head.memory} gains ≥ 0.2 from alpha 0 to 1.5, and never falls by over 0.05 on the way",
)
def _(evidence: Evidence, head: Head) -> Outcome:
    values = _finals(evidence, _VANILLA, head.memory)
    steady = all(later >= earlier - 0.05 for earlier, later in pairwise(values))
    return decided(shown(values), steady and values[-1] - values[0] >= 0.2)


@_claim(
    "3.1", "Uniform data gives the most in-context learning", "{head.context} is highest at alpha 0"
)
def _(evidence: Evidence, head: Head) -> Outcome:
    uniform, *skewed = _finals(evidence, _VANILLA, head.context)
    return decided(shown([uniform, *skewed]), uniform > max(skewed))


@_claim(
    "3.1",
    "With any skew, common tokens are answered from memory",
    "{head.context} less {head.memory} < 0 at alpha 1.0001, 1.2 and 1.5",
)
def _(evidence: Evidence, head: Head) -> Outcome:
    def preference(arm: Arm) -> float:
        return evidence.final(arm, head.context) - evidence.final(arm, head.memory)

    return every(map(Arm, ZIPF_SKEWS), preference, lambda value: value < 0)


@_claim(
    "3.1",
    "With moderate skew, rare tokens are read from context",
    f"{_TAIL} > 0.5 at alpha 1.0001 and 1.2",
)
def _(evidence: Evidence) -> Outcome:
    arms = [Arm(1.0001), Arm(1.2)]
    return every(arms, lambda arm: evidence.final(arm, _TAIL), lambda value: value > 0.5)


@_claim("3.1", "With high skew, rare tokens fail", "tail ≤ 0.25 at alpha 1.5")
def _(evidence: Evidence) -> Outcome:
    value = evidence.final(Arm(1.5), "tail")
    return decided(shown([value]), value <= 0.25)


@_claim(
    "3",
    "Without ambiguity no in-context strategy emerges",
    "At ambiguity 0, {head.context} and tail_in_context end at ≤ 0.25 at alpha 1.0001 and 1.5",
)
def _(evidence: Evidence, head: Head) -> Outcome:
    def context(arm: Arm) -> float:
        return max(evidence.final(arm, head.context), evidence.final(arm, _TAIL))

    arms = [Arm(alpha, ambiguity=0.0) for alpha in OUTER_SKEWS]
    return every(arms, context, lambda value: value <= 0.25)


@_claim("4", "Active forgetting keeps structural learning", "unseen ≥ 0.9 at every skew")
def _(evidence: Evidence, resets: Resets) -> Outcome:
    return _reach(evidence, [resets.active(alpha) for alpha in SKEWS], "unseen", 0.9)


@_claim(
    "4",
    "Active forgetting makes head and tail use context",
    "{head.context} and tail_in_context > 0.5 at every skew",
)
def _(evidence: Evidence, resets: Resets, head: Head) -> Outcome:
    def context(arm: Arm) -> float:
        return min(evidence.final(arm, head.context), evidence.final(arm, _TAIL))

    return every([resets.active(alpha) for alpha in SKEWS], context, lambda value: value > 0.5)


@_claim(
    "5",
    "Temporary forgetting keeps structural learning",
    "At every skew some searched k and N give unseen ≥ 0.9",
)
def _(evidence: Evidence, resets: Resets, length: float) -> Outcome:
    return _best_searched(evidence.until(length), SKEWS, resets, "unseen", lambda best: best >= 0.9)


@_claim(
    "5",
    "Temporary forgetting gives a dual process at any skew from 1 up",
    "At alpha 1.0001, 1.2 and 1.5 some searched k and N give {head.dual} > 0.5",
)
def _(evidence: Evidence, resets: Resets, head: Head, length: float) -> Outcome:
    return _best_searched(
        evidence.until(length), ZIPF_SKEWS, resets, head.dual, lambda best: best > 0.5
    )


@_claim(
    "5",
    "N sets the in-weights preference",
    "As N grows, {head.memory} falls by ≥ 0.25 in all, and never rises by over 0.1",
)
def _(evidence: Evidence, resets: Resets, head: Head) -> Outcome:
    values = _finals(evidence, resets.dial(), head.memory)
    steady = all(later <= earlier + 0.1 for earlier, later in pairwise(values))
    return decided(shown(values), steady and values[0] - values[-1] >= 0.25)


@_claim("5", "Every N on the dial keeps structural learning", "unseen ≥ 0.9 at each N")
def _(evidence: Evidence, resets: Resets) -> Outcome:
    return _reach(evidence, resets.dial(), "unseen", 0.9)


@_claim(
    "5",
    "Almost 90% of the in-weights preference can be kept",
    "At alpha 1.5 vanilla has {head.memory} > 0.5, and some k and N keep ≥ 85% of that with "
    "tail_in_context ≥ 0.9",
)
def _(evidence: Evidence, resets: Resets, head: Head, length: float) -> Outcome:
    evidence = evidence.until(length)
    vanilla = evidence.final(Arm(1.5), head.memory)
    arms = list(dict.fromkeys([*resets.dial(), *resets.searched(1.5)]))
    if vanilla <= 0.5 and any(map(evidence.finished, arms)):
        return decided(f"vanilla has no such preference to keep: {vanilla:.2f}", False)
    reading = [arm for arm in filter(evidence.finished, arms) if evidence.final(arm, _TAIL) >= 0.9]
    if (best := _highest(evidence, reading, head.memory)) is None:
        return some(evidence, arms, f"none has {_TAIL} ≥ 0.9", False)
    return some(evidence, arms, f"{best:.2f} against {vanilla:.2f}", best >= 0.85 * vanilla)


@_claim("6", "Vanilla embeddings split by class", "probe_head ≥ 0.95 at alpha 1.2")
def _(evidence: Evidence) -> Outcome:
    return _reach(evidence, [Arm(1.2)], "probe_head", 0.95)


@_claim(
    "6",
    "Structural learning goes as the probe rises above chance",
    "At alpha 1.2, unseen halves from its peak within a factor 2 of the step where probe_head "
    "reaches 0.65",
)
def _(evidence: Evidence) -> Outcome:
    unseen, probe = (evidence.curve(Arm(1.2), metric) for metric in ("unseen", "probe_head"))
    falls = unseen.index[(unseen.index > unseen.idxmax()) & (unseen < unseen.max() / 2)]
    rises = probe.index[probe >= 0.65]
    if falls.empty or rises.empty:
        return decided("unseen never halves" if falls.empty else "the probe never rises", False)
    return decided(f"steps {falls[0]:,} and {rises[0]:,}", falls[0] / 2 <= rises[0] <= falls[0] * 2)


@_claim(
    "6",
    "Active forgetting leaves no class in the embeddings",
    "At alpha 1.2, probe_head and probe_tail stay under 0.65 throughout",
)
def _(evidence: Evidence, resets: Resets) -> Outcome:
    peaks = [evidence.peak(resets.active(1.2), f"probe_{end}") for end in ("head", "tail")]
    return decided(shown(peaks), max(peaks) < 0.65)


@_claim(
    "6",
    "Temporary forgetting leaves class in the head alone",
    "At alpha 1.2, probe_head ends at ≥ 0.65 and probe_tail under it",
)
def _(evidence: Evidence, resets: Resets) -> Outcome:
    head, tail = (evidence.final(resets.temporary(1.2), f"probe_{end}") for end in ("head", "tail"))
    return decided(shown([head, tail]), head >= 0.65 > tail)


@_claim(
    "A.7",
    "More weight decay does not help",
    "At decay 0.1 and alpha 1.5, unseen and decile_9 gain ≤ 0.1",
)
def _(evidence: Evidence) -> Outcome:
    gains = [
        evidence.final(Arm(1.5, weight_decay=0.1), metric) - evidence.final(Arm(1.5), metric)
        for metric in ("unseen", "decile_9")
    ]
    return decided(shown(gains), max(gains) <= 0.1)


@_claim(
    "A.7",
    "Both kinds of forgetting mend the tail",
    "decile_9 ≥ 0.9 at alpha 1.5, active and temporary",
)
def _(evidence: Evidence, resets: Resets) -> Outcome:
    return _reach(evidence, [resets.active(1.5), resets.temporary(1.5)], "decile_9", 0.9)


@_claim(
    "A.8",
    "More ambiguity gives more in-context learning",
    "{head.context} gains ≥ 0.1 from ambiguity 0.01 to 0.5, as a mean over alpha 1.0001 and 1.5",
)
def _(evidence: Evidence, head: Head) -> Outcome:
    measured, change = _mean_change(evidence, OUTER_SKEWS, head.context, "ambiguity", 0.01, 0.5)
    return decided(measured, change >= 0.1)


@_claim(
    "A.8",
    "Transience holds at every ambiguity",
    "At alpha 1.0001 and 1.5 and each ambiguity over 0, {unseen} peaks at ≥ 0.5 and ends at ≤ 0.1",
)
def _(evidence: Evidence, unseen: str) -> Outcome:
    arms = [Arm(alpha, ambiguity=share) for share in AMBIGUITIES if share for alpha in OUTER_SKEWS]
    return _all_transient(evidence, arms, unseen)


@_claim(
    "A.9",
    "Transience holds at every vocabulary size",
    "At alpha 1.0001 and 1.5 and each size, {unseen} peaks at ≥ 0.5 and ends at ≤ 0.1",
)
def _(evidence: Evidence, unseen: str) -> Outcome:
    arms = [Arm(alpha, vocab_factor=factor) for factor in VOCAB_FACTORS for alpha in OUTER_SKEWS]
    return _all_transient(evidence, arms, unseen)


@_claim("A.9", "A small vocabulary mends the tail", "tail ≥ 0.9 at alpha 1.5 with a tenth of it")
def _(evidence: Evidence) -> Outcome:
    return _reach(evidence, [Arm(1.5, vocab_factor=_SMALLEST)], "tail", 0.9)


@_claim(
    "A.9",
    "A small vocabulary gives more in-context learning at high skew",
    f"With a tenth of it, {_TAIL} gains ≥ 0.1 at alpha 1.5",
)
def _(evidence: Evidence) -> Outcome:
    measured, change = _mean_change(evidence, [1.5], _TAIL, "vocab_factor", 1.0, _SMALLEST)
    return decided(measured, change >= 0.1)


@_claim(
    "A.9",
    "A small vocabulary gives less in-context learning at the other skews",
    "With a tenth of it, {head.context} falls by ≥ 0.1 at alpha 1.0001",
)
def _(evidence: Evidence, head: Head) -> Outcome:
    skews = [1.0001]
    measured, change = _mean_change(evidence, skews, head.context, "vocab_factor", 1.0, _SMALLEST)
    return decided(measured, change <= -0.1)


@_claim(
    "A.9",
    "A large vocabulary harms the tail",
    f"With twice the vocabulary, {_TAIL} falls by ≥ 0.1, as a mean over alpha 1.0001 and 1.5",
)
def _(evidence: Evidence) -> Outcome:
    measured, change = _mean_change(evidence, OUTER_SKEWS, _TAIL, "vocab_factor", 1.0, _LARGEST)
    return decided(measured, change <= -0.1)


@_claim(
    "A.11",
    "Vanilla training fails on all random tokens",
    "At alpha 1.5, unseen_fresh, unseen_uniform and unseen_wide end at ≤ 0.1",
)
def _(evidence: Evidence) -> Outcome:
    values = [evidence.final(Arm(1.5), f"unseen_{draw}") for draw in ("fresh", "uniform", "wide")]
    return decided(shown(values), max(values) <= 0.1)


@_claim(
    "A.11",
    "Forgetting handles only the distribution that it draws from",
    "At alpha 1.5, active and temporary have unseen_fresh ≥ 0.9 and unseen_uniform ≤ 0.5",
)
def _(evidence: Evidence, resets: Resets) -> Outcome:
    arms = [resets.active(1.5), resets.temporary(1.5)]
    fresh, uniform = (_finals(evidence, arms, f"unseen_{draw}") for draw in ("fresh", "uniform"))
    return decided(f"{shown(fresh)}; {shown(uniform)}", min(fresh) >= 0.9 and max(uniform) <= 0.5)


@_claim(
    "A.11",
    "Forgetting carries over a little to a wide normal distribution",
    "At alpha 1.5, active and temporary have unseen_wide ≥ 0.1",
)
def _(evidence: Evidence, resets: Resets) -> Outcome:
    return _reach(evidence, [resets.active(1.5), resets.temporary(1.5)], "unseen_wide", 0.1)


@_claim(
    OURS,
    "It is the forgetting that keeps new tokens, not the scale of its draw",
    "At some skew, active forgetting has unseen ≥ 0.1 above a run without it that starts at the "
    "resets' scale",
)
def _(evidence: Evidence, resets: Resets) -> Outcome:
    return _beats_control(evidence, resets, lambda alpha: [resets.active(alpha)], "unseen")


@_claim(
    OURS,
    "It is the forgetting that gives the dual process, not the scale of its draw",
    "At some skew, the best searched k and N have {head.dual} ≥ 0.1 above a run without resets "
    "that starts at their scale",
)
def _(evidence: Evidence, resets: Resets, head: Head) -> Outcome:
    return _beats_control(evidence, resets, resets.searched, head.dual)


@_claim(
    OURS,
    "Selective aliasing gives a dual process on the paper's head",
    "head_dual ≥ 0.85 at alpha 1.0001, 1.2 and 1.5",
)
def _(evidence: Evidence) -> Outcome:
    return _reach(evidence, _ALIASING, "head_dual", 0.85)


@_claim(
    OURS,
    "Selective aliasing keeps 90% of vanilla's memory of that head",
    "head_in_weights less 90% of vanilla's is ≥ 0 at alpha 1.0001, 1.2 and 1.5",
)
def _(evidence: Evidence) -> Outcome:
    def margin(arm: Arm) -> float:
        kept, vanilla = _finals(evidence, [arm, Arm(arm.alpha)], "head_in_weights")
        return kept - 0.9 * vanilla

    return every(_ALIASING, margin, lambda value: value >= 0)


@_claim(OURS, "Selective aliasing is nearly perfect at high skew", "dual ≥ 0.95 at alpha 1.5")
def _(evidence: Evidence) -> Outcome:
    return _reach(evidence, [Arm(1.5, "aliasing")], "dual", 0.95)
