"""How a claim is judged: in each setting that the paper leaves open, and then once."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import pandas as pd

from .design import ALL_RESETS, AUTHORS, Arm
from .evidence import NOT_RUN, Evidence, NotRun, shown

HOLDS, FAILS, DEPENDS = "holds", "does not hold", "depends"
MISSES = "misses as run"
"""The claim is that some k and N work. Those that were run do not, and others are left to try."""
PAPER, OURS = "paper", "ours"


class Head(NamedTuple):
    """A definition of the common tokens, and the metrics that go with it."""

    words: str
    memory: str
    context: str
    dual: str


class Outcome(NamedTuple):
    measured: str
    verdict: str


HEADS = (
    Head("the paper's head", "head_in_weights", "head_in_context", "head_dual"),
    Head("head by frequency", "frequent_in_weights", "frequent_in_context", "dual"),
)
_SETTINGS: dict[str, dict[str, object]] = {
    "resets": {resets.words: resets for resets in ALL_RESETS},
    "length": {"at the end": 1.0, "half-way": 0.5},
    "head": {head.words: head for head in HEADS},
    "unseen": {"fresh random rows": "unseen_fresh", "rows as training left them": "unseen"},
}
"""What the paper's words leave open. A claim is judged with every value of those that it names."""


@dataclass(frozen=True)
class Claim:
    section: str
    """Of the paper; or OURS."""
    statement: str
    criterion: str
    check: Callable[..., Outcome]
    """Takes the evidence, and a keyword for each of `open_settings`."""
    open_settings: Sequence[str] = ()

    def judge(self, evidence: Evidence) -> list[dict[str, str]]:
        """A row for each setting. Other resets than the authors' have one only if they were run."""
        rows = []
        for labels in product(*(_SETTINGS[name] for name in self.open_settings)):
            pairs = zip(self.open_settings, labels, strict=True)
            chosen = {name: _SETTINGS[name][label] for name, label in pairs}
            try:
                outcome = self.check(evidence, **chosen)
            except NotRun:
                if chosen.get("resets", AUTHORS) != AUTHORS:
                    continue
                outcome = Outcome("", NOT_RUN)
            row = {"section": self.section, "claim": self.statement}
            row |= {"criterion": self.criterion.format(**chosen), **outcome._asdict()}
            rows.append(row | {"setting": ", ".join(labels)})
        overall = _overall([row["verdict"] for row in rows])
        source = OURS if self.section == OURS else PAPER
        return [row | {"overall": overall, "source": source} for row in rows]


def _overall(verdicts: Sequence[str]) -> str:
    judged = set(verdicts) - {NOT_RUN}
    if HOLDS in judged:
        return HOLDS if judged == {HOLDS} else DEPENDS
    if MISSES in judged:
        return MISSES
    return FAILS if judged else NOT_RUN


def tally(table: pd.DataFrame, source: str) -> Counter[str]:
    """The overall verdicts of the paper's claims, or of ours. Each claim counts once."""
    return Counter(table[table["source"] == source].drop_duplicates("claim")["overall"])


def decided(measured: str, holds: bool) -> Outcome:
    return Outcome(measured, HOLDS if holds else FAILS)


def every(
    arms: Iterable[Arm], measure: Callable[[Arm], float], meets: Callable[[float], bool]
) -> Outcome:
    """Judge the claim that all `arms` meet a bar.

    One arm can refute that every arm `meets` the bar; only all of them can show it.
    """
    values = [measured_if_run(measure, arm) for arm in arms]
    found = [value for value in values if value is not None]
    if not found:
        raise NotRun
    holds = all(map(meets, found))
    if holds and None in values:
        return Outcome(shown(values, meets), NOT_RUN)
    return decided(shown(values, meets), holds)


def some(evidence: Evidence, arms: Sequence[Arm], measured: str, holds: bool) -> Outcome:
    """Judge the claim that at least one of `arms` does a thing.

    One arm can show that some of `arms` does a thing; only all can show that none does.
    """
    finished = [arm for arm in arms if evidence.finished(arm)]
    if not finished:
        raise NotRun
    if len(finished) == len(arms):
        return decided(measured, holds)
    labels = set(map(evidence.scale.schedule, finished))
    which = f" ({labels.pop()})" if len(labels) == 1 else ""
    measured += f", from {len(finished)} of {len(arms)} runs{which}"
    return Outcome(measured, HOLDS if holds else MISSES)


def measured_if_run(measure: Callable[[Arm], float], arm: Arm) -> float | None:
    try:
        return measure(arm)
    except NotRun:
        return None
