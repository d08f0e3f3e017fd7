"""A series beside section 2 of the paper: its figures 2, 6 and 7, and its claims."""

import math
from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from ...pages.comparison import Estimate, Gap
from ...pages.page import Plot, Table
from ...pages.series import step_axis
from ...pages.style import short_number
from . import plots
from .curves import Curves, in_words
from .findings import CHANCE, LEAST, by_step, early_layers, is_above_chance, probed_steps, why_not

# Figure 2 of Anand et al. (2024), read off their plot: MultiBERTs at layer 7, over three seeds.
PAPER = pd.DataFrame(
    {
        "unseen_subwords": [0.57, 0.75, 0.76, 0.66, 0.51, 0.50],
        "head_gain": [0.20, 0.10, 0.11, 0.04, 0.00, 0.00],
        "tail_gain": [0.27, 0.17, 0.12, 0.10, 0.02, 0.00],
        "head_in_weights": [0.74, 0.73, 0.72, 0.79, 0.78, 0.80],
        "tail_in_weights": [0.55, 0.55, 0.59, 0.61, 0.62, 0.65],
    },
    index=[20_000, 60_000, 180_000, 500_000, 1_000_000, 2_000_000],
)
PAPER_SIZE = "MultiBERTs, 110M weights, 12 layers, 2M steps, 3 seeds"
LEAST_CHANGE = 0.05
"""The smallest change in a gain or a preference that matters. The paper's least is 0.06."""

_UNSEEN = {"unseen_subwords": "Made-up words", "unseen": "Random vectors"}
_PANELS = {
    "Unseen token accuracy": _UNSEEN,
    "Gain over layer 0": {"head_gain": "Head", "tail_gain": "Tail"},
    "Preference for in-weights": {"head_in_weights": "Head", "tail_in_weights": "Tail"},
}
_VERDICTS = {"better": "holds", "unclear": "cannot tell"}


class Claim(NamedTuple):
    claim: str
    verdict: str
    evidence: str


def size_of(model: Curves) -> str:
    """Such as `0.4M weights, 4 layers, 8k steps, 3 seeds`."""
    depth = max(frame.columns.max() for frame in model.means.values())
    weights = f"{round(model.weights / 1e6, 1):g}M weights, " if model.weights else ""
    seeds = f"{model.seeds} seeds" if model.seeds > 1 else "one seed"
    return f"{weights}{depth} layers, {short_number(model.steps[-1])} steps, {seeds}"


def blocks(model: Curves, suffix: str) -> Iterator[str | Table | Plot]:
    """`suffix` sets the names of this series' figures apart from another's."""
    yield (
        f"The paper probes {PAPER_SIZE}. {model.name} has {size_of(model)}. The more they differ, "
        "the less a claim that fails here says about the paper's models. Claims are judged on the "
        "paper's test, with the templates that were asked for."
    )
    yield Table(["The paper's claim", "Here", "Evidence"], list(claims(model)))
    bands = "one standard error over seeds" if model.seeds > 1 else "95% intervals"
    if model.has_strategy:
        yield Plot(
            f"figure-2{suffix}",
            figure_2(model),
            f"Figure 2, for {model.name}, above the paper's values as read off its plot. The "
            "paper's text speaks of random vectors, but its unseen words went through the "
            "tokenizer, as made-up words do here. The preference is how often two switched words "
            f"keep their usual tags. Bands: {bands}.",
        )
        caption = f"Figure 6: unseen tokens at every layer of {model.name}."
        yield Plot(
            f"figure-6{suffix}", _titled(plots.layers_by_step(model, _UNSEEN), model), caption
        )
    if model.tasks:
        caption = f"Figure 7: {model.name} by layer and step. Dotted: the baseline."
        yield Plot(f"figure-7{suffix}", _titled(plots.pushdown_by_layer(model), model), caption)


def figure_2(model: Curves) -> Figure:
    """The series in the paper's three panels, and the paper's own values under each."""
    figure = Figure(figsize=(9.9, 5.8), layout="constrained")
    upper, lower = figure.subfigures(2, 1)  # type: ignore[misc]
    upper.suptitle(f"This series: {size_of(model)}; layer {model.layer}", fontweight="bold")
    lower.suptitle(f"The paper: {PAPER_SIZE}; layer 7", fontweight="bold")
    columns = zip(upper.subplots(1, 3), lower.subplots(1, 3), _PANELS.items(), strict=True)
    for ours, theirs, (title, labels) in columns:
        theirs.sharey(ours)
        for index, (metric, label) in enumerate(labels.items()):
            plots.line(ours, *_curve(model, metric), index, label)
            if metric in PAPER:
                plots.line(theirs, PAPER[metric], None, index, label)
        for panel, steps in ((ours, model.steps), (theirs, PAPER.index.tolist())):
            plots.strategy_panel(panel, title, tuple(labels))
            step_axis(panel, steps)
            if "head_in_weights" in labels:
                panel.set_ylabel("Share of switched words")
    return figure


def claims(model: Curves) -> Iterator[Claim]:
    """A verdict on each claim of section 2 and of appendix A.4 that the folder has metrics for."""
    if model.has_strategy:
        steps = probed_steps(model, model.layer)
        if why_not(model) or len(steps) < 2:
            yield Claim("All of section 2", "cannot tell", "The probe works at too few steps.")
        else:
            yield from _of_strategy(model, steps)
    for task in model.tasks:
        claim = f"{in_words(task)} is pushed down: later layers lose their lead"
        if model.final(task).max() - model.final(f"{task}_baseline").max() <= model.margin:
            yield Claim(claim, "cannot tell", "No layer ends above the baseline.")
        else:
            yield _fall(claim, _lead_of_later_layers(model, task), model.margin)


def _lead_of_later_layers(model: Curves, task: str) -> dict[int, Estimate]:
    """At each step, how far the best layer is ahead of the best of the first third."""
    means, errors, leads = model.means[task], model.errors[task].fillna(0), {}
    for step in means.index:
        scores = {layer: means[layer][step] for layer in model.layers(task)}
        best = max(scores, key=scores.__getitem__)
        early = max(early_layers(model, task), key=scores.__getitem__)
        error = math.hypot(errors[best][step], errors[early][step])
        leads[step] = Estimate(scores[best] - scores[early], error, max(model.seeds - 1, 1))
    return leads


def _of_strategy(model: Curves, steps: list[int]) -> Iterator[Claim]:
    """`steps` are those at which the probe works."""

    def curve(metric: str, layer: int = model.layer) -> dict[int, Estimate]:
        estimates = by_step(model, metric, layer)
        return {step: estimates[step] for step in steps}

    first, last = steps[0], steps[-1]
    for metric, tokens in _UNSEEN.items():
        # Figure 6 asks the same of every layer. The intervals allow for taking the best.
        peaks = model.means[metric].loc[steps].max()
        best = model.layers(metric)[int(peaks.argmax())]
        for layer in dict.fromkeys([model.layer, best]):
            unseen = curve(metric, layer)
            top = max(steps, key=lambda step: unseen[step].value)
            rise = Gap.between(unseen[top], CHANCE, LEAST)
            claim = f"{tokens} come to be read from context, at layer {layer}"
            yield _claim(claim, rise, f"Step {top:,}, chance")
            if is_above_chance(unseen[top]):
                yield _fall("That ability then fades", unseen, LEAST)
    for end in ("head", "tail"):
        yield _fall(
            f"The gain from context fades for the {end}", curve(f"{end}_gain"), LEAST_CHANGE
        )
    lag = Gap.between(_mean(curve("tail_gain")), _mean(curve("head_gain")), LEAST_CHANGE)
    yield _claim("The tail keeps more of that gain", lag, "Tail, head over all steps")
    weights = {end: _in_weights(curve(f"{end}_switch")) for end in ("head", "tail")}
    for end, preference in weights.items():
        growth = Gap.between(preference[last], preference[first], LEAST_CHANGE)
        yield _claim(
            f"The {end} comes to rely more on weights", growth, f"Steps {last:,}, {first:,}"
        )
    lead = Gap.between(weights["head"][last], weights["tail"][last], LEAST_CHANGE)
    yield _claim("The head relies on them more than the tail", lead, f"Head, tail at step {last:,}")


def _fall(claim: str, curve: dict[int, Estimate], least: float) -> Claim:
    """The claim that a curve ends below its highest earlier point."""
    *earlier, last = curve
    top = max(earlier, key=lambda step: curve[step].value)
    return _claim(claim, Gap.between(curve[top], curve[last], least), f"Steps {top:,}, {last:,}")


def _claim(claim: str, gap: Gap, compared: str) -> Claim:
    """The claim that the first value of `gap` is the higher."""
    return Claim(claim, _VERDICTS.get(gap.outcome, "does not hold"), f"{compared}: {gap.text()}.")


def _mean(curve: dict[int, Estimate]) -> Estimate:
    """The mean over steps. They share their words and seeds, so its error is no smaller."""
    points = curve.values()
    value, error = fmean(one.value for one in points), fmean(one.error for one in points)
    return Estimate(value, error, min(one.degrees for one in points))


def _in_weights(by_place: dict[int, Estimate]) -> dict[int, Estimate]:
    """There are two tags, so a switched word that does not get its place's tag keeps its own."""
    return {step: Estimate(1 - one.value, one.error, one.degrees) for step, one in by_place.items()}


def _curve(model: Curves, metric: str) -> tuple[pd.Series, plots.Band]:
    if not metric.endswith("_in_weights"):
        return plots.curve_by_step(model, metric, model.layer)
    switch = metric.replace("in_weights", "switch")
    means, (low, high) = plots.curve_by_step(model, switch, model.layer)
    return 1 - means, (1 - high, 1 - low)


def _titled(figure: Figure, model: Curves) -> Figure:
    figure.suptitle(f"This series: {size_of(model)}\nThe paper: {PAPER_SIZE}", fontsize=9)
    return figure
