"""The paper's synthetic figures: what the paper says of each, its runs, and what they show."""

from collections.abc import Iterator, Sequence

from .charts import Chart, Choice, Panel, PaperFigure, Series, by_metric, by_skew, skew_name
from .design import (
    AMBIGUITIES,
    AUTHORS,
    AUTHORS_AT_INITIAL_SCALE,
    LABS,
    LABS_AT_INITIAL_SCALE,
    METHOD_NAMES,
    SKEWS,
    VOCAB_FACTORS,
    ZIPF_SKEWS,
    Arm,
    Resets,
    Scale,
)
from .evidence import Evidence, shown

CORE = 0
"""Stands where a figure's number does, for our own figures, which the paper does not have."""

_IN_CONTEXT = ("unseen", "head_in_context", "tail_in_context")
_DUAL_PROCESS = ("unseen", "head_in_weights", "tail_in_context")
_DRAWS = ("unseen_fresh", "unseen_uniform", "unseen_wide")
_VANILLA = [Arm(alpha) for alpha in SKEWS]
_AT_SCALE_1 = (AUTHORS, LABS)
_AT_INITIAL_SCALE = (AUTHORS_AT_INITIAL_SCALE, LABS_AT_INITIAL_SCALE)


class _Planning:
    """A `Choice` that notes which arms must be trained before the real choice can be made."""

    def __init__(self, scale: Scale) -> None:
        self.scale = scale
        self.needed: list[Arm] = []

    def best(self, arms: Sequence[Arm]) -> Arm:
        self.needed += arms
        return arms[0]

    def first(self, arms: Sequence[Arm]) -> Arm:
        return arms[0]


def arms(number: int, scale: Scale) -> list[Arm]:
    """All that a figure needs trained, the losers of a search too."""
    planning = _Planning(scale)
    drawn = [arm for chart in BY_NUMBER[number].charts(planning) for arm in chart.arms]
    found = dict.fromkeys([*drawn, *planning.needed])
    return [arm for arm in found if not arm.resets or arm.resets.is_authors]


def _active(choice: Choice, alpha: float, among: Sequence[Resets] = _AT_SCALE_1) -> Arm:
    return choice.first([resets.active(alpha) for resets in among])


def _temporary(choice: Choice, alpha: float, among: Sequence[Resets] = _AT_SCALE_1) -> Arm:
    return choice.first([resets.temporary(alpha) for resets in among])


def _best_temporary(choice: Choice, alpha: float, among: Sequence[Resets] = _AT_SCALE_1) -> Arm:
    return choice.first([choice.best(resets.searched(alpha)) for resets in among])


def _methods(choice: Choice, alpha: float) -> dict[str, Arm]:
    """The paper's three ways to train, by name."""
    compared = (Arm(alpha), _active(choice, alpha), _temporary(choice, alpha))
    return {METHOD_NAMES[arm.kind]: arm for arm in compared}


def _maps(choice: Choice, alpha: float) -> list[Panel]:
    return [Panel(name, [Series(name, arm)]) for name, arm in _methods(choice, alpha).items()]


def _overview(choice: Choice) -> Iterator[Chart]:
    panels = by_metric(_methods(choice, 1.5), ["unseen"])
    panels.append(Panel("Embeddings after vanilla training", [Series("", Arm(1.5))]))
    caption = (
        "The task; accuracy on new tokens, measured where the paper has a sketch; and t-SNE of the "
        "first seed's final embeddings. Alpha is 1.5."
    )
    yield Chart("figure-1", "overview", caption, panels, needs=[Arm(1.5)])


def _overview_saw(evidence: Evidence) -> str:
    head, tail, unseen = (evidence.show([Arm(1.5)], name) for name in ("head", "tail", "unseen"))
    return (
        f"Vanilla's accuracy ends at {head} on the paper's head, {tail} on the tail and {unseen} "
        "on new tokens."
    )


def _skews(choice: Choice) -> Iterator[Chart]:
    rows = {"Vanilla": _VANILLA, "Active forgetting": [_active(choice, alpha) for alpha in SKEWS]}
    caption = "In-context accuracy by skew."
    yield Chart("figure-3", "curves", caption, by_skew(rows, _IN_CONTEXT), colour="skew")


def _skews_saw(evidence: Evidence) -> str:
    left, fresh = (
        shown(evidence.peak(arm, name) if evidence.finished(arm) else None for arm in _VANILLA)
        for name in ("unseen", "unseen_fresh")
    )
    forgetting = [_active(evidence, alpha) for alpha in SKEWS]
    return (
        f"At alpha 0 / 1.0001 / 1.2 / 1.5, vanilla's accuracy on new tokens peaks at {left} and "
        f"ends at {evidence.show(_VANILLA, 'unseen')}. On freshly drawn embeddings it peaks at "
        f"{fresh}. With active forgetting it ends at {evidence.show(forgetting, 'unseen')}."
    )


def _dial_resets(choice: Choice) -> Resets:
    """The first kind of resets whose largest N has been run."""
    by_largest = {resets.dial()[-1]: resets for resets in _AT_SCALE_1}
    return by_largest[choice.first(list(by_largest))]


def _dial(choice: Choice) -> Iterator[Chart]:
    resets = _dial_resets(choice)
    dial = resets.dial()
    lines = {"N 0 (vanilla)": Arm(1.5)}
    lines |= {f"N {choice.scale.steps(arm.n):,}": arm for arm in dial if arm.n}
    lines["N ∞ (active forgetting)"] = resets.active(1.5)
    panels = by_metric(lines, ["head_in_weights", "unseen"])
    caption = "The preference for memory at alpha 1.5, by the step N at which resets stop."
    yield Chart("figure-4", "curves", caption, panels, 2, colour="dial", needs=dial)


def _dial_saw(evidence: Evidence) -> str:
    dial = _dial_resets(evidence).dial()
    stops = " / ".join(f"{evidence.scale.steps(arm.n):,}" for arm in dial if arm.n)
    return (
        f"With N of {stops}, memory ends at {evidence.show(dial, 'head_in_weights')} on the "
        f"paper's head and at {evidence.show(dial, 'frequent_in_weights')} on the head by "
        f"frequency. Accuracy on new tokens ends at {evidence.show(dial, 'unseen')}."
    )


def _search(choice: Choice) -> Iterator[Chart]:
    best = [_best_temporary(choice, alpha) for alpha in SKEWS]
    scores = {
        f"{skew_name(alpha)}; {choice.scale.schedule(arm)}; {resets.words}": arm
        for resets in (*_AT_SCALE_1, *_AT_INITIAL_SCALE)
        for alpha in SKEWS
        for arm in resets.searched(alpha)
    }
    caption = (
        "Temporary forgetting. Each skew has the k and N with the highest final dual among those "
        "in the table. The choice is made on the seeds shown, which flatters it."
    )
    panels = by_skew({"Temporary forgetting": best}, _DUAL_PROCESS)
    yield Chart("figure-5", "curves", caption, panels, colour="skew", scores=scores)


def _search_saw(evidence: Evidence) -> str:
    def best(when: Evidence, metric: str) -> str:
        return when.show([_best_temporary(when, alpha) for alpha in ZIPF_SKEWS], metric)

    half_way = evidence.until(0.5)
    return (
        "At alpha 1.0001 / 1.2 / 1.5, temporary forgetting ends with both strategies at "
        f"{best(evidence, 'dual')} on the head by frequency, and at {best(evidence, 'head_dual')} "
        f"on the paper's head. Stopped half-way, the best k and N have {best(half_way, 'dual')} "
        f"and {best(half_way, 'head_dual')}."
    )


def _decile_arms(choice: Choice) -> dict[str, Arm]:
    return _methods(choice, 1.5) | {"vanilla, weight decay 0.1": Arm(1.5, weight_decay=0.1)}


def _deciles(choice: Choice) -> Iterator[Chart]:
    lines = [Series(label, arm) for label, arm in _decile_arms(choice).items()]
    caption = "Final accuracy by token frequency at alpha 1.5. Weight decay is otherwise 0.01."
    yield Chart("figure-8", "deciles", caption, [Panel("", lines)])


def _deciles_saw(evidence: Evidence) -> str:
    return (
        "On the rarest tenth, vanilla training / active / temporary forgetting / more decay end at "
        f"{evidence.show(_decile_arms(evidence).values(), 'decile_9')}."
    )


def _varied(name: str, caption: str, rows: dict[str, list[Arm]]) -> Chart:
    """Vanilla runs that differ in one setting. The usual ones alone are not worth drawing."""
    others = [arm for row in rows.values() for arm in row if arm not in _VANILLA]
    return Chart(name, "curves", caption, by_skew(rows, _IN_CONTEXT), colour="skew", needs=others)


def _ambiguity(choice: Choice) -> Iterator[Chart]:
    rows = {
        f"Ambiguity {share:g}": [Arm(alpha, ambiguity=share) for alpha in SKEWS]
        for share in AMBIGUITIES
    }
    papers = {title: row for title, row in rows.items() if row[0].ambiguity}
    yield _varied("figure-9", "Vanilla training, by the share of ambiguous tokens.", papers)
    without = {title: row for title, row in rows.items() if title not in papers}
    caption = "Our addition: without ambiguity, the paper expects no in-context strategy at all."
    yield _varied("no-ambiguity", caption, without)


def _ambiguity_saw(evidence: Evidence) -> str:
    compared = [Arm(1.5, ambiguity=share) for share in AMBIGUITIES]
    return (
        "At alpha 1.5 and ambiguity 0 / 0.01 / 0.1 / 0.5, the context wins with "
        f"{evidence.show(compared, 'head_in_context')} on the paper's head and "
        f"{evidence.show(compared, 'frequent_in_context')} on the head by frequency."
    )


def _vocabulary(choice: Choice) -> Iterator[Chart]:
    rows = {
        f"Vocabulary {choice.scale.vocab(factor):,}": [Arm(a, vocab_factor=factor) for a in SKEWS]
        for factor in VOCAB_FACTORS
    }
    yield _varied("figure-10", "Vanilla training, by the size of the vocabulary.", rows)


def _vocabulary_saw(evidence: Evidence) -> str:
    compared = [Arm(1.5, vocab_factor=factor) for factor in VOCAB_FACTORS]
    return (
        "At alpha 1.5, from the smallest vocabulary to the largest, accuracy on the tail ends at "
        f"{evidence.show(compared, 'tail')}."
    )


def _components(choice: Choice) -> Iterator[Chart]:
    caption = "PCA of the first seed's final embeddings at alpha 1.0001."
    yield Chart("figure-11", "pca", caption, _maps(choice, 1.0001)[:2])


def _classes(choice: Choice) -> Iterator[Chart]:
    caption = "PCA of the first seed's final embeddings at alpha 1.2."
    yield Chart("figure-12", "pca", caption, _maps(choice, 1.2))
    caption = "A linear noun/adjective probe on the same runs' embeddings. Chance is 0.5."
    panels = by_metric(_methods(choice, 1.2), ["probe_head", "probe_tail"])
    yield Chart("figure-12-probe", "curves", caption, panels, 2)


def _probes_saw(evidence: Evidence, alpha: float) -> str:
    compared = _methods(evidence, alpha).values()
    return (
        "After vanilla training / active / temporary forgetting, a linear probe tells nouns from "
        f"adjectives with {evidence.show(compared, 'probe_head')} in the head and "
        f"{evidence.show(compared, 'probe_tail')} in the tail. Chance is 0.5."
    )


def _draws(choice: Choice) -> Iterator[Chart]:
    caption = "New tokens at alpha 1.5, by the distribution that their embeddings are drawn from."
    yield Chart("figure-13", "curves", caption, by_metric(_methods(choice, 1.5), _DRAWS))


def _draws_saw(evidence: Evidence) -> str:
    compared = _methods(evidence, 1.5).values()
    fresh, uniform, wide = (evidence.show(compared, name) for name in _DRAWS)
    return (
        f"Vanilla training / active / temporary forgetting end at {fresh} on rows drawn as in "
        f"training, {uniform} on U(0, 1) and {wide} on N(5, 25)."
    )


def _beyond(choice: Choice) -> Iterator[Chart]:
    panels: list[Panel] = []
    scores: dict[str, Arm] = {}
    for alpha in ZIPF_SKEWS:
        compared = [Arm(alpha), Arm(alpha, "control"), _best_temporary(choice, alpha)]
        compared += [Arm(alpha, "aliasing"), Arm(alpha, "by_rarity"), Arm(alpha, "prior")]
        lines = {METHOD_NAMES[arm.kind]: arm for arm in compared}
        scores |= {f"{skew_name(alpha)}; {label}": arm for label, arm in lines.items()}
        panels += by_metric(lines, _DUAL_PROCESS, skew_name(alpha))
    caption = (
        "Other ways to a dual process, beside temporary forgetting. Selective aliasing is told "
        "which tokens to remember. Each mark of the prior is learnt anew for the vanilla model of "
        "that step, which stays frozen; the one at step 0, on an untrained body, is its control."
    )
    yield Chart("both-strategies", "curves", caption, panels, scores=scores)

    rows = {"Vanilla": _VANILLA, "Control": [Arm(alpha, "control") for alpha in SKEWS]}
    caption = (
        "New tokens without any reset: with their embeddings as training left them, and freshly "
        "drawn. The control starts at the scale of the authors' resets."
    )
    panels = by_skew(rows, ["unseen", "unseen_fresh"])
    yield Chart("fresh-embeddings", "curves", caption, panels, 2, colour="skew")

    rows = {
        "Active forgetting": [_active(choice, alpha, _AT_INITIAL_SCALE) for alpha in SKEWS],
        "Temporary forgetting": [_best_temporary(choice, a, _AT_INITIAL_SCALE) for a in SKEWS],
    }
    caption = "Resets at the model's initial scale, which is what the paper's wording suggests."
    yield Chart("initial-scale", "curves", caption, by_skew(rows, _DUAL_PROCESS), colour="skew")


def _beyond_saw(evidence: Evidence) -> str:
    aliasing = [Arm(alpha, "aliasing") for alpha in ZIPF_SKEWS]
    prior = [Arm(alpha, "prior") for alpha in ZIPF_SKEWS]
    return (
        "At alpha 1.0001 / 1.2 / 1.5, both strategies end at "
        f"{evidence.show(aliasing, 'head_dual')} on the paper's head with selective aliasing, and "
        f"at {evidence.show(prior, 'head_dual')} with a prior."
    )


BY_NUMBER = {
    1: PaperFigure(
        "Figure 1: the task, and where new tokens lie",
        "After vanilla training the head's embeddings and those of new tokens lie apart, with the "
        "tail between them, so what the model does for the head does not carry over.",
        _overview,
        _overview_saw,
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
    CORE: PaperFigure("Beyond the paper", "", _beyond, _beyond_saw),
}
