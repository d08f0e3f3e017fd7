"""The paper's claims about its synthetic task, each with a criterion on the metrics.

The criteria were written before the experiments were run. Do not adjust one to a result.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

from .design import (
    AMBIGUITIES,
    SKEWS,
    STDS,
    VOCAB_FACTORS,
    Arm,
    active,
    control,
    dial,
    searched,
    temporary,
)
from .evidence import Evidence, NotRun

HOLDS, FAILS, NOT_RUN = "holds", "does not hold", "not run"
_MEMORY, _CONTEXT, _TAIL = "frequent_in_weights", "frequent_in_context", "tail_in_context"
_VANILLA = [Arm(alpha) for alpha in SKEWS]

Outcome = tuple[str, bool]
"""What was measured, and whether it meets the criterion."""


@dataclass(frozen=True)
class Claim:
    section: str
    statement: str
    criterion: str
    check: Callable[[Evidence], Outcome]

    def judge(self, evidence: Evidence) -> dict[str, str]:
        try:
            measured, holds = self.check(evidence)
            verdict = HOLDS if holds else FAILS
        except NotRun:
            measured, verdict = "", NOT_RUN
        row = {"section": self.section, "claim": self.statement, "criterion": self.criterion}
        return row | {"measured": measured, "verdict": verdict}


CLAIMS: list[Claim] = []


def _claim(section: str, statement: str, criterion: str) -> Callable[[Callable], None]:
    return lambda check: CLAIMS.append(Claim(section, statement, criterion, check))


def _at_each_scale(section: str, statement: str, criterion: str) -> Callable[[Callable], None]:
    """The paper does not give the scale of its resets, so the claim is judged at both."""
    return lambda check: CLAIMS.extend(
        Claim(section, f"{statement} (resets at {std:g})", criterion, partial(check, std=std))
        for std in STDS
    )


def _finals(evidence: Evidence, arms: Iterable[Arm], metric: str) -> list[float]:
    return [evidence.final(arm, metric) for arm in arms]


def _show(values: Iterable[float]) -> str:
    return " / ".join(f"{round(value, 2) + 0:.2f}" for value in values)


def _all(evidence: Evidence, arms: Iterable[Arm], metric: str, least: float) -> Outcome:
    values = _finals(evidence, arms, metric)
    return _show(values), min(values) >= least


def _some(evidence: Evidence, arms: Iterable[Arm], metric: str) -> list[float]:
    """The final values of those `arms` that were run. `_so_far` says what they can decide."""
    if not (run := [arm for arm in arms if evidence.finished(arm)]):
        raise NotRun
    return _finals(evidence, run, metric)


def _so_far(evidence: Evidence, arms: Iterable[Arm], outcome: Outcome) -> Outcome:
    """One arm can show that some of `arms` does a thing; only all can show that none does."""
    arms, (measured, holds) = list(arms), outcome
    if (run := sum(map(evidence.finished, arms))) == len(arms):
        return outcome
    if not holds:
        raise NotRun
    return f"{measured}, from {run} of the {len(arms)} settings", True


def _beats_control(
    evidence: Evidence, arms: Callable[[float], Sequence[Arm]], metric: str
) -> Outcome:
    """Whether, at some skew, the best of that skew's `arms` is 0.1 above the control."""
    gains = {}
    for alpha in SKEWS:
        with suppress(NotRun):
            best = max(_some(evidence, arms(alpha), metric))
            gains[alpha] = best - evidence.final(control(alpha), metric)
    shown = " / ".join(_show([gains[alpha]]) if alpha in gains else "not run" for alpha in SKEWS)
    needed = [arm for alpha in SKEWS for arm in (*arms(alpha), control(alpha))]
    return _so_far(evidence, needed, (shown, any(gain >= 0.1 for gain in gains.values())))


def _best_searched(
    evidence: Evidence,
    skews: Sequence[float],
    std: float,
    metric: str,
    meets: Callable[[float], bool],
) -> Outcome:
    """Whether, at each of `skews`, some searched k and N give a `metric` that `meets` the bar."""
    values = [max(_some(evidence, searched(alpha, std), metric)) for alpha in skews]
    needed = [arm for alpha in skews for arm in searched(alpha, std)]
    return _so_far(evidence, needed, (_show(values), all(map(meets, values))))


def _preference(evidence: Evidence, arm: Arm, tokens: str) -> float:
    """Above 0 where context wins more often than memory."""
    context, memory = (evidence.final(arm, f"{tokens}_in_{way}") for way in ("context", "weights"))
    return context - memory


def _peaks_and_ends(evidence: Evidence, arms: Sequence[Arm]) -> tuple[list[float], list[float]]:
    curves = [[evidence.curve(arm, name) for name in ("unseen", "unseen_fresh")] for arm in arms]
    peaks = [max(curve.max() for curve in pair) for pair in curves]
    return peaks, [max(curve.iloc[-1] for curve in pair) for pair in curves]


def _all_transient(evidence: Evidence, arms: Sequence[Arm]) -> Outcome:
    pairs = zip(*_peaks_and_ends(evidence, arms), strict=True)
    count = sum(peak >= 0.5 and end <= 0.1 for peak, end in pairs)
    return f"{count} of {len(arms)}", count == len(arms)


@_claim("3", "Vanilla training learns the task", "val ≥ 0.95 at every skew")
def _(evidence: Evidence) -> Outcome:
    return _all(evidence, _VANILLA, "val", 0.95)


@_claim(
    "3.1",
    "Structural in-context learning is transient",
    "At every skew the higher of unseen and unseen_fresh peaks at ≥ 0.5 and ends at ≤ 0.1",
)
def _(evidence: Evidence) -> Outcome:
    peaks, ends = _peaks_and_ends(evidence, _VANILLA)
    return f"peaks {_show(peaks)}; ends {_show(ends)}", _all_transient(evidence, _VANILLA)[1]


@_claim(
    "3.1",
    "More skew gives more in-weights learning",
    f"{_MEMORY} gains ≥ 0.2 from alpha 0 to 1.5, and never falls by over 0.05 on the way",
)
def _(evidence: Evidence) -> Outcome:
    values = _finals(evidence, _VANILLA, _MEMORY)
    steady = all(later >= earlier - 0.05 for earlier, later in pairwise(values))
    return _show(values), steady and values[-1] - values[0] >= 0.2


@_claim(
    "3.1", "Uniform data gives the most in-context learning", f"{_CONTEXT} is highest at alpha 0"
)
def _(evidence: Evidence) -> Outcome:
    values = _finals(evidence, _VANILLA, _CONTEXT)
    return _show(values), values[0] > max(values[1:])


@_claim(
    "3.1",
    "With any skew, common tokens are answered from memory",
    f"{_CONTEXT} less {_MEMORY} < 0 at alpha 1.0001, 1.2 and 1.5",
)
def _(evidence: Evidence) -> Outcome:
    values = [_preference(evidence, arm, "frequent") for arm in _VANILLA[1:]]
    return _show(values), max(values) < 0


@_claim(
    "3.1",
    "With moderate skew, rare tokens are read from context",
    f"{_TAIL} > 0.5 at alpha 1.0001 and 1.2",
)
def _(evidence: Evidence) -> Outcome:
    values = _finals(evidence, _VANILLA[1:3], _TAIL)
    return _show(values), min(values) > 0.5


@_claim("3.1", "With high skew, rare tokens fail", "tail ≤ 0.25 at alpha 1.5")
def _(evidence: Evidence) -> Outcome:
    return _show([value := evidence.final(Arm(1.5), "tail")]), value <= 0.25


@_claim(
    "3",
    "Without ambiguity no in-context strategy emerges",
    f"At ambiguity 0, {_CONTEXT} and {_TAIL} end at ≤ 0.25 at every skew",
)
def _(evidence: Evidence) -> Outcome:
    arms = [Arm(alpha, ambiguity=0.0) for alpha in SKEWS]
    values = [max(evidence.final(arm, _CONTEXT), evidence.final(arm, _TAIL)) for arm in arms]
    return _show(values), max(values) <= 0.25


@_claim(
    "A.8",
    "More ambiguity gives more in-context learning",
    f"{_CONTEXT} gains ≥ 0.1 from ambiguity 0.01 to 0.5, as a mean over the skews",
)
def _(evidence: Evidence) -> Outcome:
    low, high = (
        sum(_finals(evidence, [replace(arm, ambiguity=share) for arm in _VANILLA], _CONTEXT)) / 4
        for share in (0.01, 0.5)
    )
    return f"{low:.2f} to {high:.2f}", high - low >= 0.1


@_claim("A.8", "Transience holds at every ambiguity", "As above, at each ambiguity over 0 and skew")
def _(evidence: Evidence) -> Outcome:
    arms = [Arm(alpha, ambiguity=share) for share in AMBIGUITIES[1:] for alpha in SKEWS]
    return _all_transient(evidence, arms)


@_claim("A.9", "Transience holds at every vocabulary size", "As above, at each size and skew")
def _(evidence: Evidence) -> Outcome:
    arms = [Arm(alpha, vocab_factor=factor) for factor in VOCAB_FACTORS for alpha in SKEWS]
    return _all_transient(evidence, arms)


@_claim("A.9", "A small vocabulary mends the tail", "tail ≥ 0.9 at alpha 1.5 with a tenth of it")
def _(evidence: Evidence) -> Outcome:
    return _all(evidence, [Arm(1.5, vocab_factor=VOCAB_FACTORS[0])], "tail", 0.9)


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
    return _show(gains), max(gains) <= 0.1


@_at_each_scale("4", "Active forgetting keeps structural learning", "unseen ≥ 0.9 at every skew")
def _(evidence: Evidence, std: float) -> Outcome:
    return _all(evidence, [active(alpha, std) for alpha in SKEWS], "unseen", 0.9)


@_at_each_scale(
    "4",
    "Active forgetting makes head and tail use context",
    f"{_CONTEXT} and {_TAIL} > 0.5 at every skew",
)
def _(evidence: Evidence, std: float) -> Outcome:
    arms = [active(alpha, std) for alpha in SKEWS]
    values = [min(evidence.final(arm, _CONTEXT), evidence.final(arm, _TAIL)) for arm in arms]
    return _show(values), min(values) > 0.5


@_claim(
    "4",
    "It is the forgetting that does this, not the scale of its draw",
    "At some skew, active forgetting at scale 1 has unseen ≥ 0.1 above the control's",
)
def _(evidence: Evidence) -> Outcome:
    return _beats_control(evidence, lambda alpha: [active(alpha, 1.0)], "unseen")


@_at_each_scale(
    "5",
    "Temporary forgetting keeps structural learning",
    "At every skew some searched k and N give unseen ≥ 0.9",
)
def _(evidence: Evidence, std: float) -> Outcome:
    return _best_searched(evidence, SKEWS, std, "unseen", lambda best: best >= 0.9)


@_at_each_scale(
    "5",
    "It gives a dual process at any skew from 1 up",
    "At alpha 1.0001, 1.2 and 1.5 some searched k and N give dual > 0.5",
)
def _(evidence: Evidence, std: float) -> Outcome:
    return _best_searched(evidence, SKEWS[1:], std, "dual", lambda best: best > 0.5)


@_at_each_scale(
    "5",
    "N sets the in-weights preference",
    f"As N grows, {_MEMORY} falls by ≥ 0.25 in all, and never rises by over 0.1",
)
def _(evidence: Evidence, std: float) -> Outcome:
    values = _finals(evidence, dial(std), _MEMORY)
    steady = all(later <= earlier + 0.1 for earlier, later in pairwise(values))
    return _show(values), steady and values[0] - values[-1] >= 0.25


@_at_each_scale("5", "Every N on the dial keeps structural learning", "unseen ≥ 0.9 at each N")
def _(evidence: Evidence, std: float) -> Outcome:
    return _all(evidence, dial(std), "unseen", 0.9)


@_at_each_scale(
    "5",
    "Almost 90% of the in-weights preference can be kept",
    f"At alpha 1.5 some k and N keep ≥ 85% of vanilla's {_MEMORY} with {_TAIL} ≥ 0.9",
)
def _(evidence: Evidence, std: float) -> Outcome:
    vanilla = evidence.final(Arm(1.5), _MEMORY)
    tried = list(dict.fromkeys([*dial(std), *searched(1.5, std)]))
    pairs = zip(_some(evidence, tried, _MEMORY), _some(evidence, tried, _TAIL), strict=True)
    best = max((memory for memory, tail in pairs if tail >= 0.9), default=None)
    if best is None:
        return _so_far(evidence, tried, (f"none has {_TAIL} ≥ 0.9", False))
    return _so_far(evidence, tried, (f"{best:.2f} against {vanilla:.2f}", best >= 0.85 * vanilla))


@_claim(
    "5",
    "It is the forgetting that gives the dual process",
    "At some skew, the best searched k and N at scale 1 have dual ≥ 0.1 above the control's",
)
def _(evidence: Evidence) -> Outcome:
    return _beats_control(evidence, lambda alpha: searched(alpha, 1.0), "dual")


@_at_each_scale(
    "A.7",
    "Both kinds of forgetting mend the tail",
    "decile_9 ≥ 0.9 at alpha 1.5, active and temporary",
)
def _(evidence: Evidence, std: float) -> Outcome:
    return _all(evidence, [active(1.5, std), temporary(1.5, std)], "decile_9", 0.9)


@_claim("6", "Vanilla embeddings split by class", "probe_head ≥ 0.95 at alpha 1.2")
def _(evidence: Evidence) -> Outcome:
    return _all(evidence, [Arm(1.2)], "probe_head", 0.95)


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
        return "unseen never halves" if falls.empty else "probe_head stays under 0.65", False
    return f"steps {falls[0]:,} and {rises[0]:,}", falls[0] / 2 <= rises[0] <= falls[0] * 2


@_at_each_scale(
    "6",
    "Active forgetting leaves no class in the table",
    "At alpha 1.2, probe_head and probe_tail stay under 0.65 throughout",
)
def _(evidence: Evidence, std: float) -> Outcome:
    peaks = [evidence.curve(active(1.2, std), f"probe_{end}").max() for end in ("head", "tail")]
    return _show(peaks), max(peaks) < 0.65


@_at_each_scale(
    "6",
    "Temporary forgetting leaves class in the head alone",
    "At alpha 1.2, probe_head ends at ≥ 0.65 and probe_tail under it",
)
def _(evidence: Evidence, std: float) -> Outcome:
    head, tail = (evidence.final(temporary(1.2, std), f"probe_{end}") for end in ("head", "tail"))
    return _show([head, tail]), head >= 0.65 > tail


@_at_each_scale(
    "A.11",
    "Forgetting handles only the distribution that it draws from",
    "At alpha 1.5, active and temporary have unseen_fresh ≥ 0.9 and unseen_uniform ≤ 0.5",
)
def _(evidence: Evidence, std: float) -> Outcome:
    arms = [active(1.5, std), temporary(1.5, std)]
    fresh, uniform = (_finals(evidence, arms, f"unseen_{name}") for name in ("fresh", "uniform"))
    return f"{_show(fresh)}; {_show(uniform)}", min(fresh) >= 0.9 and max(uniform) <= 0.5
