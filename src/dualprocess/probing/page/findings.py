"""What the curves say, in plain words. Every threshold is named here and in the manual."""

import math
from collections import defaultdict
from typing import NamedTuple

from .curves import Curves

CHANCE, ABOVE_CHANCE = 0.5, 0.6  # On the balanced sets.
MOSTLY = 2 / 3
FALL = 0.1
RISE_SHARE = 0.9


def strategy_in_words(model: Curves) -> list[str]:
    """How the last checkpoint treats common, rare and unseen words."""
    when = f" at step {model.steps[-1]:,}" if model.is_series else ""
    return [
        f"{model.name}{when}, read at layer {model.layer}, where the probe does best on dev:",
        _known_in_words(model, "head", "Common words"),
        _known_in_words(model, "tail", "Rare words"),
        _unseen_in_words(model),
        _basis(model),
    ]


class _Figure(NamedTuple):
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.0%} ({self.low:.0%} to {self.high:.0%})"

    @property
    def beats_chance(self) -> bool:
        return self.value >= ABOVE_CHANCE and self.low > CHANCE


def _figure(model: Curves, metric: str, layer: int, at: int = -1) -> _Figure:
    metric = model.sturdiest(metric)
    tables = model.means[metric], *model.interval(metric)
    return _Figure(*(float(table[layer].iloc[at]) for table in tables))


def _known_in_words(model: Curves, end: str, words: str) -> str:
    usual, switch = (_figure(model, name, model.layer) for name in (end, f"{end}_switch"))
    if not usual.beats_chance:
        return f"{words} are not told apart, even in their usual places: {usual}."
    way = "both from the weights and in context"
    if switch.value >= MOSTLY:
        way = "mostly in context" if switch.low > CHANCE else "perhaps mostly in context"
    elif switch.value <= 1 - MOSTLY:
        way = f"{'' if switch.high < CHANCE else 'perhaps '}mostly from the weights"
    return f"{words} are read {way}: when two are switched, place wins {switch}."


def _unseen_in_words(model: Curves) -> str:
    by_layer = {layer: _figure(model, "unseen", layer) for layer in model.layers("unseen")}
    here, best = by_layer[model.layer], max(by_layer, key=by_layer.__getitem__)
    line = "It does not place unseen tokens from context here"
    if here.beats_chance and not _is_one_template(model):
        line = "It does place unseen tokens from context here"
    elif here.value >= ABOVE_CHANCE:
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


def is_transient(model: Curves, layer: int) -> bool:
    """Whether `unseen` rose clear of chance, then ended lower by `FALL`, by two standard errors
    over seeds, and under the peak's interval."""
    metric = model.sturdiest("unseen")
    means, errors = model.means[metric][layer], model.errors[metric][layer].fillna(0)
    peak = _figure(model, "unseen", layer, at := int(means.argmax()))
    noise = max(2 * math.hypot(errors.iloc[at], errors.iloc[-1]), peak.value - peak.low)
    return peak.beats_chance and bool(peak.value - means.iloc[-1] >= max(FALL, noise))


def transience_in_words(model: Curves) -> str:
    """The verdict on the paper's claim that structural in-context learning comes and goes."""
    layer = model.layer
    unseen, last = model.means[model.sturdiest("unseen")][layer], _figure(model, "unseen", layer)
    if is_transient(model, layer):
        verdict = "is partly transient" if last.beats_chance else "is transient"
    elif unseen.max() < ABOVE_CHANCE:
        verdict = "never appears"
    elif not last.beats_chance or unseen.max() - last.value >= FALL:
        verdict = "is too weak or too uneven for a verdict"
    else:
        verdict = "persists"
    fading = [str(one) for one in model.layers("unseen") if is_transient(model, one)]
    seeds = f"{model.seeds} seeds" if model.seeds > 1 else "one seed"
    return (
        f"In {model.name}, structural in-context learning {verdict}: at layer {layer}, accuracy on "
        f"unseen tokens peaks at {unseen.max():.0%} (step {unseen.idxmax():,}) and ends at "
        f"{last.value:.0%} (step {model.steps[-1]:,}), over {len(model.steps)} steps and "
        f"{seeds}. Layers where it rises and then falls: {', '.join(fading) or 'none'}."
    )


def early_layers(model: Curves, task: str) -> list[int]:
    """The first third of the layers, with the embeddings."""
    layers = model.layers(task)
    return [layer for layer in layers if layer <= max(layers[-1] // 3, 1)]


def pushdown_step(model: Curves, task: str) -> int | None:
    """The first step by which the early layers have made most of their gain; None without one."""
    early = model.means[task][early_layers(model, task)].max(axis=1)
    gain = early - early.iloc[0]
    if gain.iloc[-1] <= model.margin:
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
