"""The published findings on the labels task, judged on whichever runs can test them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from ..page import Section, Table
from ..views import RunView
from .advice import Arm, arms_of, pairs_of
from .findings import ALIKE

_LEARNED, _REMEMBERED = 0.75, 0.5  # About halfway from guessing to 1.
_Tests = Iterator[tuple[bool, str]]
"""For each comparison that the runs allow, whether it agrees, and its figures."""


def published(runs: Sequence[RunView]) -> Section:
    arms, rows = arms_of(runs), []
    for claim, criterion, test in _CLAIMS:
        found = list(test(arms))
        agrees = {holds for holds, _ in found}
        verdict = "mixed" if len(agrees) > 1 else "holds" if True in agrees else "does not hold"
        measured = "; ".join(text for _, text in found)
        rows.append([claim, verdict if found else "not run", measured, criterion])
    return Section(
        "Published findings",
        [
            "The first four are as reported by Chan et al., Reddy and Singh et al., and are judged "
            "on runs that do not forget. The criteria are ours. Values are means over seeds.",
            Table(["Claim", "Verdict", "Measured", "Criterion"], rows),
        ],
    )


def _series(arms: Sequence[Arm], setting: str) -> Iterator[dict[float, Arm]]:
    """Arms without forgetting that differ only in `setting`, by its value."""
    groups: dict[frozenset, dict[float, Arm]] = defaultdict(dict)
    for arm in (arm for arm in arms if not arm.method.ways):
        others = frozenset(item for item in arm.rest if item[0] != setting)
        groups[others | {arm.method}][arm.runs[0].settings[setting]] = arm
    return (dict(sorted(group.items())) for group in groups.values() if len(group) > 1)


def _favours_context(setting: str, arms: Sequence[Arm]) -> _Tests:
    for series in _series(arms, setting):
        scores = [arm["in_context"] for arm in series.values()]
        text = ", ".join(f"{s:.2f} at {value:g}" for value, s in zip(series, scores, strict=True))
        yield scores[-1] - scores[0] >= ALIKE, text


def _skew(arms: Sequence[Arm]) -> _Tests:
    for series in (series for series in _series(arms, "alpha") if 0 in series):
        both = [a["unseen"] >= _LEARNED and a["in_weights"] >= _REMEMBERED for a in series.values()]
        cells = (f"{a['unseen']:.2f} / {a['in_weights']:.2f} at {x:g}" for x, a in series.items())
        yield any(both) and not both[0], ", ".join(cells)


def _course(arm: Arm) -> tuple[float, float, str]:
    curve = arm.curve("in_context")
    peak, end = curve.max(), curve.iloc[-1]
    return peak, peak - end, f"{arm.label}: {peak:.2f} at step {curve.idxmax():,}, then {end:.2f}"


def _fades(arms: Sequence[Arm]) -> _Tests:
    """A shorter run says nothing against a longer one."""
    plain = [arm for arm in arms if not arm.method.ways and _course(arm)[0] >= _LEARNED]
    longest = max((arm.runs[0].settings["steps"] for arm in plain), default=0)
    for _, fall, text in (_course(a) for a in plain if a.runs[0].settings["steps"] == longest):
        yield fall >= ALIKE, text


def _stops_fading(arms: Sequence[Arm]) -> _Tests:
    for arm, plain in pairs_of(arms):
        (peak, fall, text), (plain_peak, plain_fall, _) = _course(arm), _course(plain)
        if plain_peak >= _LEARNED and plain_fall >= ALIKE:
            yield peak >= _LEARNED and fall < ALIKE, text


_HIGHER = f"in_context is at least {ALIKE} higher at the largest value than at the smallest"
_CLAIMS: list[tuple[str, str, Callable[[Sequence[Arm]], _Tests]]] = [
    ("Burstiness favours context", _HIGHER, partial(_favours_context, "burstiness")),
    ("More classes favour context", _HIGHER, partial(_favours_context, "vocab")),
    (
        "Skew lets both strategies live",
        f"unseen / in_weights reach {_LEARNED} / {_REMEMBERED} at some alpha, but not at 0",
        _skew,
    ),
    (
        "In-context learning fades",
        f"In the longest runs where in_context reaches {_LEARNED}, it ends {ALIKE} or more lower",
        _fades,
    ),
    (
        "Forgetting or aliasing stops the fading",
        f"Beside a run that fades, in_context reaches {_LEARNED} and falls by less than {ALIKE}",
        _stops_fading,
    ),
]
