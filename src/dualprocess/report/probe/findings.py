"""What the curves say, in plain words. Every threshold is named here and in the manual."""

import math
from collections import defaultdict

from .curves import Curves

ABOVE_CHANCE = 0.6  # On the balanced sets, where chance is 0.5.
MOSTLY = 2 / 3
FALL = 0.1
RISE_SHARE = 0.9


def strategy_in_words(model: Curves) -> list[str]:
    """How the last checkpoint treats common, rare and unseen words."""
    layer = model.layer
    at = {name: model.final(name)[layer] for name in model.means if layer in model.means[name]}
    when = f" at step {model.steps[-1]:,}" if model.is_series else ""
    lines = [f"{model.name}{when}, read at layer {layer}, where the probe does best on dev:"]
    for end, words in (("head", "Common words"), ("tail", "Rare words")):
        switch = at[f"{end}_switch"]
        if at[end] < ABOVE_CHANCE:
            lines.append(f"{words} are not told apart, even in their usual places ({at[end]:.0%}).")
            continue
        way = "both from the weights and in context"
        if switch >= MOSTLY:
            way = "mostly in context"
        elif switch <= 1 - MOSTLY:
            way = "mostly from the weights"
        lines.append(
            f"{words} are read {way}: when two are switched, place wins {switch:.0%} of the time."
        )
    unseen = model.final("unseen")
    verdict = "does" if at["unseen"] >= ABOVE_CHANCE else "does not"
    line = f"It {verdict} place unseen tokens from context here ({at['unseen']:.0%}; chance is 50%)"
    if unseen.max() >= max(ABOVE_CHANCE, at["unseen"] + FALL):
        line += f"; layer {unseen.idxmax()} reaches {unseen.max():.0%}"
    return [*lines, line + "."]


def is_transient(model: Curves, layer: int) -> bool:
    """Whether `unseen` rose above chance, then ended lower by `FALL` and two standard errors."""
    means, errors = model.means["unseen"][layer], model.errors["unseen"][layer].fillna(0)
    noise = 2 * math.hypot(errors.iloc[int(means.argmax())], errors.iloc[-1])
    return bool(means.max() >= ABOVE_CHANCE and means.max() - means.iloc[-1] >= max(FALL, noise))


def transience_in_words(model: Curves) -> str:
    """The verdict on the paper's claim that structural in-context learning comes and goes."""
    layer = model.layer
    unseen = model.means["unseen"][layer]
    if is_transient(model, layer):
        verdict = "is transient" if unseen.iloc[-1] < ABOVE_CHANCE else "is partly transient"
    elif unseen.max() < ABOVE_CHANCE:
        verdict = "never appears"
    elif unseen.iloc[-1] < ABOVE_CHANCE or unseen.max() - unseen.iloc[-1] >= FALL:
        verdict = "is too weak or too uneven for a verdict"
    else:
        verdict = "persists"
    fading = [str(one) for one in model.layers("unseen") if is_transient(model, one)]
    seeds = f"{model.seeds} seeds" if model.seeds > 1 else "one seed"
    return (
        f"In {model.name}, structural in-context learning {verdict}: at layer {layer}, accuracy on "
        f"unseen tokens peaks at {unseen.max():.0%} (step {unseen.idxmax():,}) and ends at "
        f"{unseen.iloc[-1]:.0%} (step {model.steps[-1]:,}), over {len(model.steps)} steps and "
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
