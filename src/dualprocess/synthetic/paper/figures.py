"""Which runs and metrics each of the paper's synthetic figures shows."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from ..tasks.grammar import DUAL
from .design import (
    AMBIGUITIES,
    DIAL,
    DIAL_PERIOD,
    PERIODS,
    SEARCH,
    SKEWS,
    STDS,
    VOCAB_FACTORS,
    Arm,
    Scale,
    active,
    control,
    dial,
    own_scale,
    searched,
    temporary,
)

CORE = 0
"""Stands where a figure's number does, for a comparison that the paper does not have."""

_FORGETTING = ("unseen", "unseen_fresh", "frequent_in_weights", "tail_in_context")
_STRATEGIES = ("unseen", "frequent_in_weights", "frequent_in_context", "tail_in_context")
_DRAWS = ("unseen", "unseen_fresh", "unseen_uniform", "unseen_wide")

Choose = Callable[[Sequence[Arm]], Arm]
"""Picks the best of the searched arms."""


@dataclass(frozen=True)
class Series:
    label: str
    arm: Arm
    metric: str = ""


@dataclass(frozen=True)
class Panel:
    title: str
    lines: Sequence[Series]


@dataclass(frozen=True)
class Chart:
    name: str
    kind: Literal["curves", "bars", "deciles", "pca", "tsne"]
    caption: str
    panels: Sequence[Panel]
    columns: int = 3
    table: Mapping[str, Arm] | None = None
    """Arms whose final scores are listed below the chart, by label."""


def arms(number: int, scale: Scale) -> list[Arm]:
    """All that a figure needs trained, the losers of a search too."""
    found: list[Arm] = []

    def note(options: Sequence[Arm]) -> Arm:
        found.extend(options)
        return options[0]

    for chart in charts(number, scale, note):
        found += [line.arm for panel in chart.panels for line in panel.lines]
    return list(dict.fromkeys(found))


def title(number: int) -> str:
    subject = _FIGURES[number][0]
    return subject if number == CORE else f"Figure {number}: {subject}"


def charts(number: int, scale: Scale, choose: Choose) -> list[Chart]:
    return list(_FIGURES[number][1](scale, choose))


def _core(scale: Scale, _: Choose) -> Iterator[Chart]:
    caption = "Vanilla training at four skews."
    rows = {"vanilla": _UNRESET["vanilla"]}
    yield Chart("core-vanilla", "curves", caption, _by_skew(rows, _FORGETTING), 4)
    panels: list[Panel] = []
    table: dict[str, Arm] = {}
    for alpha in SKEWS[1:]:
        stopped = temporary(alpha, STDS[0], *SEARCH[0])
        own = {_label(a, scale): a for a in (Arm(alpha), control(alpha), stopped, own_scale(alpha))}
        table |= {f"alpha {alpha:g}, {label}": arm for label, arm in own.items()}
        panels += [
            Panel(f"alpha {alpha:g}\n{metric}", [Series(*line, metric) for line in own.items()])
            for metric in (*DUAL, "dual")
        ]
    caption = "Four ways to train, at three skews. dual is the least of the other three."
    yield Chart("core", "curves", caption, panels, 4, table)


def _tsne(scale: Scale, _: Choose) -> Iterator[Chart]:
    caption = "t-SNE of the final token table at alpha 1.5, on the first seed."
    yield Chart("figure-1", "tsne", caption, _each(_methods(1.5, scale)))


def _skews(scale: Scale, _: Choose) -> Iterator[Chart]:
    caption = "Without resets: vanilla, and the control, whose table starts at scale 1."
    yield Chart("figure-3-vanilla", "curves", caption, _by_skew(_UNRESET, _FORGETTING), 4)
    for std in STDS:
        rows = {
            f"scale {std:g}, k {scale.steps(k):,}": [active(alpha, std, k) for alpha in SKEWS]
            for k in PERIODS
        }
        caption = f"Active forgetting with resets at scale {std:g}, every k steps."
        yield Chart(f"figure-3-active-{std:g}", "curves", caption, _by_skew(rows, _FORGETTING), 4)


def _dial(scale: Scale, _: Choose) -> Iterator[Chart]:
    panels = []
    for std in STDS:
        bars = {
            "N 0": Arm(1.5),
            **{f"N {scale.steps(n):,}": arm for n, arm in zip(DIAL, dial(std), strict=True)},
            "N ∞": active(1.5, std, DIAL_PERIOD),
            "control": control(1.5),
        }
        panels += [
            Panel(f"scale {std:g}\n{metric}", [Series(*bar, metric) for bar in bars.items()])
            for metric in _FORGETTING
        ]
    caption = (
        f"At the end of training, by the step N at which resets stop (alpha 1.5, k "
        f"{scale.steps(DIAL_PERIOD):,}). N 0 is vanilla, and N ∞ is active forgetting."
    )
    yield Chart("figure-4", "bars", caption, panels, 4)


def _search(scale: Scale, choose: Choose) -> Iterator[Chart]:
    best = {
        f"temporary, scale {std:g}": [choose(searched(alpha, std)) for alpha in SKEWS]
        for std in STDS
    }
    pairs = ", ".join(f"({scale.steps(k):,}; {scale.steps(n):,})" for k, n in SEARCH)
    caption = (
        f"For each skew and scale, the (k; N) with the highest final dual among {pairs}. The "
        "choice is made on the seeds shown, which flatters it."
    )
    table = {
        f"alpha {arm.alpha:g}, {_label(arm, scale)}": arm
        for column in zip(*(_UNRESET | best).values(), strict=True)
        for arm in column
    }
    yield Chart("figure-5", "curves", caption, _by_skew(_UNRESET | best, _FORGETTING), 4, table)


def _deciles(scale: Scale, _: Choose) -> Iterator[Chart]:
    lines = {"vanilla": Arm(1.5), "vanilla, weight decay 0.1": Arm(1.5, weight_decay=0.1)}
    lines |= _methods(1.5, scale)
    caption = "Final accuracy by token frequency at alpha 1.5. Weight decay is otherwise 0.01."
    yield Chart("figure-8", "deciles", caption, [Panel("", [Series(*x) for x in lines.items()])])


def _ambiguity(scale: Scale, _: Choose) -> Iterator[Chart]:
    rows = {
        f"ambiguity {share:g}": [Arm(alpha, ambiguity=share) for alpha in SKEWS]
        for share in AMBIGUITIES
    }
    caption = "Vanilla training, by the share of tokens that take either class."
    yield Chart("figure-9", "curves", caption, _by_skew(rows, _STRATEGIES), 4)


def _vocabulary(scale: Scale, _: Choose) -> Iterator[Chart]:
    rows = {
        f"vocab {scale.vocab(factor):,}": [Arm(alpha, vocab_factor=factor) for alpha in SKEWS]
        for factor in VOCAB_FACTORS
    }
    caption = "Vanilla training, by the size of the vocabulary."
    yield Chart("figure-10", "curves", caption, _by_skew(rows, _STRATEGIES), 4)


def _components(scale: Scale, _: Choose) -> Iterator[Chart]:
    caption = "PCA of the final token table at alpha 1.0001, on the first seed."
    yield Chart("figure-11", "pca", caption, _each(_methods(1.0001, scale)))


def _classes(scale: Scale, _: Choose) -> Iterator[Chart]:
    methods = _methods(1.2, scale)
    caption = "PCA of the final token table at alpha 1.2, on the first seed."
    yield Chart("figure-12", "pca", caption, _each(methods))
    caption = "A linear noun/adjective probe on the same runs' tables. Chance is 0.5."
    yield Chart("figure-12-probe", "curves", caption, _each(methods, ("probe_head", "probe_tail")))


def _draws(scale: Scale, _: Choose) -> Iterator[Chart]:
    caption = (
        "New tokens at alpha 1.5: with their rows as training left them, and drawn at the table's "
        "last scale, from U(0, 1), and from N(5, 25)."
    )
    yield Chart("figure-13", "curves", caption, _each(_methods(1.5, scale), _DRAWS))


_UNRESET = {"vanilla": [Arm(alpha) for alpha in SKEWS], "control": [*map(control, SKEWS)]}
_FIGURES: dict[int, tuple[str, Callable[[Scale, Choose], Iterator[Chart]]]] = {
    CORE: ("The core runs", _core),
    1: ("where new tokens lie", _tsne),
    3: ("vanilla training and active forgetting", _skews),
    4: ("N as a dial", _dial),
    5: ("temporary forgetting across skews", _search),
    8: ("accuracy by decile", _deciles),
    9: ("ambiguity", _ambiguity),
    10: ("vocabulary size", _vocabulary),
    11: ("principal components", _components),
    12: ("nouns and adjectives in the table", _classes),
    13: ("other random distributions", _draws),
}


def _label(arm: Arm, scale: Scale) -> str:
    method = scale.run(arm, 0).method
    if not (reset := method.reset):
        return method.name
    until = f", N {reset.until:,}" if reset.until else ""
    return f"{method.name}, scale {reset.reset_std:g}, k {reset.every:,}{until}"


def _methods(alpha: float, scale: Scale) -> dict[str, Arm]:
    """In two rows of three: vanilla beside the model's own scale, the control beside scale 1."""
    large, own = ([active(alpha, std), temporary(alpha, std)] for std in STDS)
    return {_label(arm, scale): arm for arm in (Arm(alpha), *own, control(alpha), *large)}


def _each(methods: Mapping[str, Arm], metrics: Sequence[str] = ("",)) -> list[Panel]:
    return [
        Panel(label, [Series(metric, arm, metric) for metric in metrics])
        for label, arm in methods.items()
    ]


def _by_skew(rows: Mapping[str, Sequence[Arm]], metrics: Sequence[str]) -> list[Panel]:
    return [
        Panel(f"{row}\n{metric}", [Series(f"alpha {arm.alpha:g}", arm, metric) for arm in own])
        for row, own in rows.items()
        for metric in metrics
    ]
