"""The paper's synthetic figures: what the paper says of each, its runs, and what they show."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from .design import (
    AMBIGUITIES,
    DIAL,
    DIAL_PERIOD,
    PERIODS,
    SEARCH,
    SKEWS,
    STDS,
    VOCAB_FACTORS,
    ZIPF_SKEWS,
    Arm,
    Scale,
    active,
    by_rarity,
    control,
    dial,
    ours,
    searched,
    temporary,
)
from .evidence import Evidence, shown

CORE = 0
"""Stands where a figure's number does, for a comparison that the paper does not have."""

_DUAL_PROCESS = ("unseen", "head_in_weights", "frequent_in_weights", "tail_in_context")
_FORGETTING = ("unseen_fresh", *_DUAL_PROCESS)
_STRATEGIES = ("unseen", "head_in_context", "frequent_in_context", "tail_in_context")
_DRAWS = ("unseen", "unseen_fresh", "unseen_uniform", "unseen_wide")
_VANILLA = [Arm(alpha) for alpha in SKEWS]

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
    needs: Sequence[Arm] = ()
    """It is left out unless one of these has been run. By default any of its lines will do."""


@dataclass(frozen=True)
class Chart:
    name: str
    kind: Literal["curves", "bars", "deciles", "pca", "tsne"]
    caption: str
    panels: Sequence[Panel]
    columns: int = 3
    scores: Mapping[str, Arm] = field(default_factory=dict)
    """Arms whose final scores are listed below the chart, by label."""


@dataclass(frozen=True)
class PaperFigure:
    title: str
    says: str
    """The paper's finding, in our words."""
    charts: Callable[[Scale, Choose], Iterator[Chart]]
    saw: Callable[[Evidence], str]


def arms(number: int, scale: Scale) -> list[Arm]:
    """All that a figure needs trained, the losers of a search too."""
    found: list[Arm] = []

    def note(options: Sequence[Arm]) -> Arm:
        found.extend(options)
        return options[0]

    if number == CORE:
        found.append(Arm(0.0))  # Most claims about vanilla training are of all four skews.
    for chart in BY_NUMBER[number].charts(scale, note):
        found += [line.arm for panel in chart.panels for line in panel.lines]
    return list(dict.fromkeys(found))


def _core(scale: Scale, _: Choose) -> Iterator[Chart]:
    panels: list[Panel] = []
    scores: dict[str, Arm] = {}
    for alpha in ZIPF_SKEWS:
        stopped = temporary(alpha, STDS[0], *SEARCH[0])
        compared = (Arm(alpha), control(alpha), stopped, ours(alpha), by_rarity(alpha))
        lines = {scale.label(arm): arm for arm in compared}
        scores |= {f"alpha {alpha:g}, {label}": arm for label, arm in lines.items()}
        panels += _by_metric(f"alpha {alpha:g}", lines, ("head_dual", "dual"), [by_rarity(alpha)])
    caption = "Both strategies at once, on each definition of the head."
    yield Chart("core", "curves", caption, panels[::2] + panels[1::2], 3, scores)


def _core_saw(evidence: Evidence) -> str:
    flat, rare = ([method(alpha) for alpha in ZIPF_SKEWS] for method in (ours, by_rarity))
    return (
        f"At alpha 1.0001 / 1.2 / 1.5, ours ends with head_dual {evidence.show(flat, 'head_dual')} "
        f"and dual {evidence.show(flat, 'dual')}. Renaming by rarity ends with "
        f"{evidence.show(rare, 'head_dual')} and {evidence.show(rare, 'dual')}."
    )


def _tsne(scale: Scale, _: Choose) -> Iterator[Chart]:
    caption = "t-SNE of the final embeddings at alpha 1.5, on the first seed."
    yield Chart("figure-1", "tsne", caption, _each(_methods(1.5, scale)))


def _tsne_saw(evidence: Evidence) -> str:
    head, tail, unseen = (evidence.show([Arm(1.5)], name) for name in ("head", "tail", "unseen"))
    return (
        f"Vanilla's accuracy ends at {head} on the paper's head, {tail} on the tail and {unseen} "
        "on new tokens."
    )


def _skews(scale: Scale, _: Choose) -> Iterator[Chart]:
    rows = {"vanilla": _VANILLA, "control": [control(alpha) for alpha in SKEWS]}
    caption = "Without resets: vanilla, and the control, whose embeddings start at scale 1."
    yield Chart("figure-3-vanilla", "curves", caption, _by_skew(rows, _FORGETTING), 5)
    for std in STDS:
        rows = {f"k {scale.steps(k):,}": [active(a, std, k) for a in SKEWS] for k in PERIODS}
        caption = f"Active forgetting with resets at scale {std:g}, every k steps."
        yield Chart(f"figure-3-active-{std:g}", "curves", caption, _by_skew(rows, _FORGETTING), 5)


def _skews_saw(evidence: Evidence) -> str:
    left, fresh = (
        shown(evidence.peak(arm, name) if evidence.finished(arm) else None for arm in _VANILLA)
        for name in ("unseen", "unseen_fresh")
    )
    forgetting = [active(alpha, STDS[0]) for alpha in SKEWS]
    return (
        f"At alpha 0 / 1.0001 / 1.2 / 1.5, vanilla's accuracy on new tokens peaks at {fresh} on "
        f"fresh random rows and at {left} on rows as training left them, where it ends at "
        f"{evidence.show(_VANILLA, 'unseen')}. With active forgetting at scale 1 and k "
        f"{evidence.scale.steps(1000):,} it ends at {evidence.show(forgetting, 'unseen')}, and in "
        f"the control at {evidence.show(map(control, SKEWS), 'unseen')}."
    )


def _dial(scale: Scale, _: Choose) -> Iterator[Chart]:
    panels = []
    for std in STDS:
        bars = {
            "N 0": Arm(1.5),
            **{f"N {scale.steps(n):,}": arm for n, arm in zip(DIAL, dial(std), strict=True)},
            "N ∞": active(1.5, std, DIAL_PERIOD),
            "control": control(1.5),
        }
        panels += _by_metric(f"resets at {std:g}", bars, _DUAL_PROCESS, dial(std))
    caption = (
        f"At the end of training, by the step N at which resets stop (alpha 1.5, k "
        f"{scale.steps(DIAL_PERIOD):,}). N 0 is vanilla, and N ∞ is active forgetting."
    )
    yield Chart("figure-4", "bars", caption, panels, 4)


def _dial_saw(evidence: Evidence) -> str:
    unseen, head, frequent, _ = (evidence.show(dial(STDS[0]), name) for name in _DUAL_PROCESS)
    stops = " / ".join(f"{evidence.scale.steps(until):,}" for until in DIAL)
    return (
        f"With resets at scale 1 and N of {stops}, memory ends at {head} on the paper's head and "
        f"at {frequent} on the head by frequency. Accuracy on new tokens ends at {unseen}."
    )


def _search(scale: Scale, choose: Choose) -> Iterator[Chart]:
    pairs = ", ".join(f"({scale.steps(k):,}; {scale.steps(n):,})" for k, n in SEARCH)
    for std, name in zip(STDS, ("figure-5", "figure-5-at-0.02"), strict=True):
        panels: list[Panel] = []
        scores: dict[str, Arm] = {}
        for alpha in SKEWS:
            best = choose(searched(alpha, std))
            lines = {"vanilla": Arm(alpha), "control": control(alpha), "temporary": best}
            if alpha and std == STDS[0]:
                lines["ours"] = ours(alpha)
            row = scale.run(best, 0).row()
            title = f"alpha {alpha:g}; k {row['every']:,}, N {row['until']:,}"
            panels += _by_metric(title, lines, _DUAL_PROCESS, [best])
            scores |= {f"alpha {alpha:g}, {scale.label(arm)}": arm for arm in lines.values()}
        caption = (
            f"Temporary forgetting with resets at scale {std:g}. Each skew has the (k; N) with the "
            f"highest final dual, of those among {pairs} that were run. The choice is made on the "
            "seeds shown, which flatters it."
        )
        yield Chart(name, "curves", caption, panels, 4, scores)


def _search_saw(evidence: Evidence) -> str:
    best = [evidence.best(searched(alpha, STDS[0])) for alpha in ZIPF_SKEWS]
    flat = [ours(alpha) for alpha in ZIPF_SKEWS]
    return (
        "At alpha 1.0001 / 1.2 / 1.5, temporary forgetting at scale 1 holds both strategies with "
        f"{evidence.show(best, 'head_dual')} on the paper's head and {evidence.show(best, 'dual')} "
        f"on the head by frequency. Ours has {evidence.show(flat, 'head_dual')} and "
        f"{evidence.show(flat, 'dual')}."
    )


def _deciles(scale: Scale, _: Choose) -> Iterator[Chart]:
    methods = {"vanilla": Arm(1.5), "vanilla, weight decay 0.1": Arm(1.5, weight_decay=0.1)}
    lines = [Series(*line) for line in (methods | _methods(1.5, scale)).items()]
    caption = "Final accuracy by token frequency at alpha 1.5. Weight decay is otherwise 0.01."
    yield Chart("figure-8", "deciles", caption, [Panel("", lines)])


def _deciles_saw(evidence: Evidence) -> str:
    compared = [Arm(1.5), Arm(1.5, weight_decay=0.1), active(1.5, 1.0), temporary(1.5, 1.0)]
    return (
        "On the rarest tenth, vanilla / more decay / active / temporary forgetting at scale 1 "
        f"end at {evidence.show(compared, 'decile_9')}."
    )


def _ambiguity(scale: Scale, _: Choose) -> Iterator[Chart]:
    rows = {
        f"ambiguity {share:g}": [Arm(alpha, ambiguity=share) for alpha in SKEWS]
        for share in AMBIGUITIES
    }
    caption = "Vanilla training, by the share of tokens that take either class."
    yield Chart("figure-9", "curves", caption, _by_skew(rows, _STRATEGIES, varied=True), 4)


def _ambiguity_saw(evidence: Evidence) -> str:
    compared = [Arm(1.2, ambiguity=share) for share in AMBIGUITIES]
    return (
        "At alpha 1.2 and ambiguity 0 / 0.01 / 0.1 / 0.5, the context wins with "
        f"{evidence.show(compared, 'head_in_context')} on the paper's head and "
        f"{evidence.show(compared, 'frequent_in_context')} on the head by frequency."
    )


def _vocabulary(scale: Scale, _: Choose) -> Iterator[Chart]:
    rows = {
        f"vocabulary {scale.vocab(factor):,}": [Arm(alpha, vocab_factor=factor) for alpha in SKEWS]
        for factor in VOCAB_FACTORS
    }
    caption = "Vanilla training, by the size of the vocabulary."
    yield Chart("figure-10", "curves", caption, _by_skew(rows, _STRATEGIES, varied=True), 4)


def _vocabulary_saw(evidence: Evidence) -> str:
    compared = [Arm(1.5, vocab_factor=factor) for factor in VOCAB_FACTORS]
    return (
        "At alpha 1.5, from the smallest vocabulary to the largest, accuracy on the tail ends at "
        f"{evidence.show(compared, 'tail')}."
    )


def _components(scale: Scale, _: Choose) -> Iterator[Chart]:
    caption = "PCA of the final embeddings at alpha 1.0001, on the first seed."
    yield Chart("figure-11", "pca", caption, _each(_methods(1.0001, scale)))


def _classes(scale: Scale, _: Choose) -> Iterator[Chart]:
    methods = _methods(1.2, scale)
    caption = "PCA of the final embeddings at alpha 1.2, on the first seed."
    yield Chart("figure-12", "pca", caption, _each(methods))
    caption = "A linear noun/adjective probe on the same runs' embeddings. Chance is 0.5."
    yield Chart("figure-12-probe", "curves", caption, _each(methods, ("probe_head", "probe_tail")))


def _probes_saw(evidence: Evidence, alpha: float) -> str:
    compared = [Arm(alpha), active(alpha, 1.0), temporary(alpha, 1.0)]
    return (
        "After vanilla training / active / temporary forgetting at scale 1, a linear probe tells "
        f"nouns from adjectives with {evidence.show(compared, 'probe_head')} in the head and "
        f"{evidence.show(compared, 'probe_tail')} in the tail. Chance is 0.5."
    )


def _draws(scale: Scale, _: Choose) -> Iterator[Chart]:
    caption = (
        "New tokens at alpha 1.5: with their rows as training left them, and drawn at the "
        "embeddings' last scale, from U(0, 1), and from N(5, 25)."
    )
    yield Chart("figure-13", "curves", caption, _each(_methods(1.5, scale), _DRAWS))


def _draws_saw(evidence: Evidence) -> str:
    compared = [Arm(1.5), active(1.5, 1.0), temporary(1.5, 1.0)]
    _, fresh, uniform, wide = (evidence.show(compared, name) for name in _DRAWS)
    return (
        f"Vanilla training / active / temporary forgetting at scale 1 end at {fresh} on rows "
        f"drawn as in training, {uniform} on U(0, 1) and {wide} on N(5, 25)."
    )


BY_NUMBER = {
    1: PaperFigure(
        "Figure 1: where new tokens lie",
        "After vanilla training the head's embeddings and those of new tokens lie apart, with the "
        "tail between them, so what the model does for the head does not carry over.",
        _tsne,
        _tsne_saw,
    ),
    3: PaperFigure(
        "Figure 3: vanilla training and active forgetting",
        "Vanilla training handles new tokens early, then loses them at every skew. Active "
        "forgetting keeps them, and makes the head and the tail prefer the context.",
        _skews,
        _skews_saw,
    ),
    4: PaperFigure(
        "Figure 4: N as a dial",
        "The later the resets stop, the less the model answers from memory. Every N above 0 "
        "keeps new tokens.",
        _dial,
        _dial_saw,
    ),
    5: PaperFigure(
        "Figure 5: temporary forgetting across skews",
        "With the right k and N, one model handles new tokens, answers the head from memory and "
        "reads the tail from context, at any skew from 1 up.",
        _search,
        _search_saw,
    ),
    8: PaperFigure(
        "Figure 8: accuracy by decile",
        "At high skew the tail fails. More weight decay does not help; both kinds of forgetting "
        "take it to nearly perfect.",
        _deciles,
        _deciles_saw,
    ),
    9: PaperFigure(
        "Figure 9: ambiguity",
        "The more tokens are ambiguous, the more the others are read from context too. New "
        "tokens are lost at every ambiguity.",
        _ambiguity,
        _ambiguity_saw,
    ),
    10: PaperFigure(
        "Figure 10: vocabulary size",
        "A small vocabulary favours memory, but mends the tail at high skew. New tokens are lost "
        "at every size.",
        _vocabulary,
        _vocabulary_saw,
    ),
    11: PaperFigure(
        "Figure 11: principal components",
        "Vanilla training gives the embeddings a structure that new tokens lie outside. After "
        "active forgetting they look as they did at the start.",
        _components,
        lambda evidence: _probes_saw(evidence, 1.0001),
    ),
    12: PaperFigure(
        "Figure 12: nouns and adjectives in the embeddings",
        "Vanilla training separates the classes, and active forgetting does not. Temporary "
        "forgetting separates them in the head alone.",
        _classes,
        lambda evidence: _probes_saw(evidence, 1.2),
    ),
    13: PaperFigure(
        "Figure 13: other random distributions",
        "Vanilla training fails on all random tokens. Forgetting succeeds on those of its own "
        "distribution, and a little on a wide normal one.",
        _draws,
        _draws_saw,
    ),
    CORE: PaperFigure("Beyond the paper: two kinds of renaming", "", _core, _core_saw),
}


def _methods(alpha: float, scale: Scale) -> dict[str, Arm]:
    """In two rows of three: vanilla beside the model's own scale, the control beside scale 1."""
    large, small = ([active(alpha, std), temporary(alpha, std)] for std in STDS)
    return {scale.label(arm): arm for arm in (Arm(alpha), *small, control(alpha), *large)}


def _each(methods: Mapping[str, Arm], metrics: Sequence[str] = ("",)) -> list[Panel]:
    return [
        Panel(label, [Series(metric, arm, metric) for metric in metrics])
        for label, arm in methods.items()
    ]


def _by_metric(
    title: str, lines: Mapping[str, Arm], metrics: Sequence[str], needs: Sequence[Arm] = ()
) -> list[Panel]:
    return [
        Panel(title, [Series(label, arm, metric) for label, arm in lines.items()], needs)
        for metric in metrics
    ]


def _by_skew(
    rows: Mapping[str, Sequence[Arm]], metrics: Sequence[str], *, varied: bool = False
) -> list[Panel]:
    """With `varied`, vanilla's own row is not worth showing without another to compare it to."""
    others = [arm for row in rows.values() for arm in row if arm not in _VANILLA] if varied else []
    panels = []
    for title, row in rows.items():
        lines = {f"alpha {arm.alpha:g}": arm for arm in row}
        panels += _by_metric(title, lines, metrics, others if row == _VANILLA else ())
    return panels
