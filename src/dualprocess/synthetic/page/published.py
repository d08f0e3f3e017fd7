"""The published findings on the labels task, judged on whichever runs can test them."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from matplotlib.figure import Figure

from ...pages.page import Plot, Section, Table
from ...pages.style import line_style, with_legend
from ...pages.views import RunView
from . import plots
from .advice import Replicates, arms_of, pairs_of
from .findings import ALIKE

_LEARNED, _REMEMBERED = 0.75, 0.5  # About halfway from guessing to 1.
_MOST_PANELS = 12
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
    blocks: list[str | Table | Plot] = [
        "The first four are as reported by Chan et al., Reddy and Singh et al., and are judged "
        "on runs that do not forget. The criteria are ours. Values are means over seeds.",
        Table(["Claim", "Verdict", "Measured", "Criterion"], rows),
    ]
    if arms:
        caption = "The longest runs. Thick lines are means, thin ones seeds. Grey marks resets."
        blocks.insert(1, Plot("fading", _courses(_longest(arms)[:_MOST_PANELS]), caption))
    return Section("Published findings", blocks)


def _longest(arms: Sequence[Replicates]) -> list[Replicates]:
    most = max((arm.runs[0].settings["steps"] for arm in arms), default=0)
    return [arm for arm in arms if arm.runs[0].settings["steps"] == most]


def _courses(arms: Sequence[Replicates]) -> Figure:
    titled = [replace(arm.runs[0], label=arm.label) for arm in arms]
    figure, axes = plots.run_panels(titled, "Training step", "Accuracy")
    for arm, axis in zip(arms, axes, strict=True):
        for index, metric in enumerate(("in_context", "in_weights", "unseen")):
            look = line_style(index)
            axis.plot(arm.curve(metric), label=metric, **look)
            for run in arm.runs:
                axis.plot(run.curves[metric], color=look["color"], linewidth=0.5, alpha=0.4)
        plots.mark_resets(axis, arm.runs[0])
    return with_legend(figure)


def _series(arms: Sequence[Replicates], setting: str) -> Iterator[dict[float, Replicates]]:
    """Arms without forgetting that differ only in `setting`, by its value."""
    groups: dict[frozenset, dict[float, Replicates]] = defaultdict(dict)
    for arm in (arm for arm in arms if not arm.method.techniques):
        others = frozenset(item for item in arm.rest if item[0] != setting)
        groups[others | {arm.method}][arm.runs[0].settings[setting]] = arm
    return (dict(sorted(group.items())) for group in groups.values() if len(group) > 1)


def _favours_context(setting: str, arms: Sequence[Replicates]) -> _Tests:
    for series in _series(arms, setting):
        scores = [arm["in_context"] for arm in series.values()]
        text = ", ".join(f"{s:.2f} at {value:g}" for value, s in zip(series, scores, strict=True))
        yield scores[-1] - scores[0] >= ALIKE, text


def _skew(arms: Sequence[Replicates]) -> _Tests:
    for series in (series for series in _series(arms, "alpha") if 0 in series):
        both = [a["unseen"] >= _LEARNED and a["in_weights"] >= _REMEMBERED for a in series.values()]
        cells = (f"{a['unseen']:.2f} / {a['in_weights']:.2f} at {x:g}" for x, a in series.items())
        yield any(both) and not both[0], ", ".join(cells)


def _course(arm: Replicates) -> tuple[float, float, str]:
    curve = arm.curve("in_context")
    peak, end = curve.max(), curve.iloc[-1]
    return peak, peak - end, f"{arm.label}: {peak:.2f} at step {curve.idxmax():,}, then {end:.2f}"


def _fades(arms: Sequence[Replicates]) -> _Tests:
    """A shorter run says nothing against a longer one."""
    plain = [arm for arm in arms if not arm.method.techniques and _course(arm)[0] >= _LEARNED]
    for _, fall, text in map(_course, _longest(plain)):
        yield fall >= ALIKE, text


def _stops_fading(arms: Sequence[Replicates]) -> _Tests:
    for arm, plain in pairs_of(arms):
        (peak, fall, text), (plain_peak, plain_fall, _) = _course(arm), _course(plain)
        if plain_peak >= _LEARNED and plain_fall >= ALIKE:
            yield peak >= _LEARNED and fall < ALIKE, text


_HIGHER = f"in_context is at least {ALIKE} higher at the largest value than at the smallest"
_CLAIMS: list[tuple[str, str, Callable[[Sequence[Replicates]], _Tests]]] = [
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
