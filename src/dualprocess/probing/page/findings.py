"""What the curves say, in plain words. Every threshold is named here and in the manual."""

import math
from collections import defaultdict
from typing import NamedTuple

from .curves import NO_LAYER, Curves

CHANCE, ABOVE_CHANCE = 0.5, 0.6  # On the balanced sets.
MOSTLY = 2 / 3
FALL = 0.1
RISE_SHARE = 0.9


class _Accuracy(NamedTuple):
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.0%} ({self.low:.0%} to {self.high:.0%})"

    @property
    def beats_chance(self) -> bool:
        return self.value >= ABOVE_CHANCE and self.low > CHANCE

    @property
    def is_at_chance(self) -> bool:
        """Or below it. A wide interval is neither this nor `beats_chance`."""
        return self.value < ABOVE_CHANCE and self.high < MOSTLY


def _by_step(model: Curves, metric: str, layer: int) -> dict[int, _Accuracy]:
    metric = model.sturdiest(metric)
    columns = [frame[layer] for frame in (model.means[metric], *model.interval(metric))]
    return {step: _Accuracy(*(column[step] for column in columns)) for step in columns[0].index}


def _last(model: Curves, metric: str, layer: int) -> _Accuracy:
    return [*_by_step(model, metric, layer).values()][-1]


def _why_not(model: Curves) -> str:
    """Empty if the probe works. One that does not scores 50% on everything, whatever the model."""
    common = _last(model, "head", model.layer)
    if common.beats_chance:
        return ""
    return (
        f"the probe of layer {model.layer} is not clearly above chance even on common words in "
        f"their usual places: {common}, where chance is 50%"
    )


def strategy_in_words(model: Curves) -> str:
    """How the last checkpoint treats common, rare and unseen words."""
    if reason := _why_not(model):
        return (
            f"We cannot tell which strategy {model.title} uses: {reason}. So its scores on "
            "switched and unseen words say nothing. Train the model for longer, or fit the probe "
            "on more sentences in the model's language."
        )
    chosen = ", where the probe does best on dev" if model.fixed_layer is None else ", as asked"
    return (
        f"{model.title}, read at layer {model.layer}{chosen}: "
        f"{_known_in_words(model, 'head', 'Common words')} "
        f"{_known_in_words(model, 'tail', 'Rare words')} {_unseen_in_words(model)} {_basis(model)}"
    )


def _known_in_words(model: Curves, end: str, words: str) -> str:
    usual, switch = (_last(model, name, model.layer) for name in (end, f"{end}_switch"))
    if not usual.beats_chance:
        return f"{words} are not told apart, even in their usual places: {usual}."
    evidence = f"when two are switched, place wins {switch}"
    if switch.value >= MOSTLY:
        strategy = "mostly in context" if switch.low > CHANCE else "perhaps mostly in context"
    elif switch.value <= 1 - MOSTLY:
        strategy = f"{'' if switch.high < CHANCE else 'perhaps '}mostly from the weights"
    elif switch.low < 1 - MOSTLY and switch.high > MOSTLY:
        return f"We cannot tell how {words.lower()} are read, as the interval is wide: {evidence}."
    else:
        strategy = "both from the weights and in context"
    return f"{words} are read {strategy}: {evidence}."


def _unseen_in_words(model: Curves) -> str:
    by_layer = {layer: _last(model, "unseen", layer) for layer in model.layers("unseen")}
    here, best = by_layer[model.layer], max(by_layer, key=by_layer.__getitem__)
    if here.is_at_chance:
        line = "It does not place unseen tokens from context here"
    elif here.beats_chance and not _is_one_template(model):
        line = "It does place unseen tokens from context here"
    else:
        line = "Whether it places unseen tokens from context here is unclear"
    line += f": {here}, where chance is 50%"
    if by_layer[best].beats_chance and by_layer[best].value >= here.value + FALL:
        line += f"; layer {best} reaches {by_layer[best]}"
    return f"{line}."


def _is_one_template(model: Curves) -> bool:
    return model.templates == 1 and model.sturdiest("unseen") == "unseen"


def _basis(model: Curves) -> str:
    basis = f"rest on {model.templates} templates"
    if _is_one_template(model):
        basis = "rest on one template, in which a word's position alone gives its tag"
    elif model.sturdiest("unseen") != "unseen":
        basis = "rest on varied templates, in both word orders"
    return f"Switches and unseen tokens {basis}. Intervals hold at 95% for all layers at once."


def _unseen_where_probed(model: Curves, layer: int) -> dict[int, _Accuracy]:
    """By step, without the steps at which the probe fails on common words too."""
    common, unseen = (_by_step(model, metric, layer) for metric in ("head", "unseen"))
    return {step: unseen[step] for step in unseen if common[step].beats_chance}


def is_transient(model: Curves, layer: int) -> bool:
    """Whether `unseen` rose clear of chance, then ended lower by `FALL`, by two standard errors
    over seeds, and under the peak's interval."""
    unseen, end = _unseen_where_probed(model, layer), model.steps[-1]
    if end not in unseen:
        return False
    errors = model.errors[model.sturdiest("unseen")][layer].fillna(0)
    peak = unseen[top := max(unseen, key=lambda step: unseen[step].value)]
    noise = max(2 * math.hypot(errors[top], errors[end]), peak.value - peak.low)
    return peak.beats_chance and bool(peak.value - unseen[end].value >= max(FALL, noise))


def transience_in_words(model: Curves) -> str:
    """The verdict on the paper's claim that structural in-context learning comes and goes."""
    layer, end = model.layer, model.steps[-1]
    unseen = _unseen_where_probed(model, layer)
    unknown = f"In {model.name}, we cannot tell whether structural in-context learning is transient"
    if reason := _why_not(model):
        return f"{unknown}: at the last step, {reason}."
    if len(unseen) < 2:
        return f"{unknown}: before the last step, the probe is at chance on common words too."
    peak, last = unseen[top := max(unseen, key=lambda step: unseen[step].value)], unseen[end]
    opening = f"In {model.name}, structural in-context learning"
    if is_transient(model, layer):
        verdict = f"{opening} is {'partly ' if last.beats_chance else ''}transient"
    elif all(accuracy.is_at_chance for accuracy in unseen.values()):
        verdict = f"{opening} never appears"
    elif last.beats_chance and peak.value - last.value < FALL:
        verdict = f"{opening} persists"
    else:
        verdict = f"{unknown}, as it is too weak or too uneven"
    fading = [str(one) for one in model.layers("unseen") if is_transient(model, one)]
    steps = f"{len(unseen)} steps"
    if left_out := len(model.steps) - len(unseen):
        steps += f" (and not {left_out} more, at which the probe fails on common words)"
    seeds = f"{model.seeds} seeds" if model.seeds > 1 else "one seed"
    return (
        f"{verdict}: at layer {layer}, accuracy on unseen tokens peaks at {peak} at step {top:,} "
        f"and ends at {last} at step {end:,}, over {steps} and {seeds}. Layers where it rises and "
        f"then falls: {', '.join(fading) or 'none'}."
    )


def pushdown_step(model: Curves, task: str) -> int | None:
    """The first step by which the first third of the layers has made most of its gain. None if
    those layers gain nothing, or end no better than the baseline."""
    layers = model.layers(task)
    early = model.means[task][[n for n in layers if n <= max(layers[-1] // 3, 1)]].max(axis=1)
    gain, baseline = early - early.iloc[0], model.final(f"{task}_baseline")[NO_LAYER]
    if min(gain.iloc[-1], early.iloc[-1] - baseline) <= model.margin:
        return None
    return int((gain >= RISE_SHARE * gain.iloc[-1]).idxmax())


def order_in_words(model: Curves) -> str:
    """The order in which tasks reach the early layers."""
    by_step: dict[int, list[str]] = defaultdict(list)
    never: list[str] = []
    for task in model.tasks:
        step = pushdown_step(model, task)
        (never if step is None else by_step[step]).append(task)
    if not by_step:
        return f"In {model.name}, no task is pushed down: the early layers do not improve."
    order = " → ".join(f"{', '.join(by_step[step])} (step {step:,})" for step in sorted(by_step))
    rest = f" The early layers do not improve on {', '.join(never)}." if never else ""
    return (
        f"In {model.name}, tasks are pushed down in this order: {order}. Each step is the first by "
        f"which the first third of the layers has made {RISE_SHARE:.0%} of its gain.{rest}"
    )
