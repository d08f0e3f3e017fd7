"""What the curves say, in plain words. Every threshold is named here and in the manual."""

from collections import defaultdict

from ...pages.comparison import Estimate, Gap
from .curves import NO_LAYER, Curves

CHANCE = Estimate(0.5)  # On the balanced sets.
LEAST = 0.1
"""The smallest gap in accuracy that matters: above chance, or below a peak."""
MOSTLY = 1 / 6
"""How far from chance the switched sets must be for one strategy to prevail: 2/3 or 1/3."""
RISE_SHARE = 0.9


def by_step(model: Curves, metric: str, layer: int) -> dict[int, Estimate]:
    """A metric at each step, with its error over words and that over seeds."""
    low, high = model.interval(metric)
    found = {}
    for step in model.means[metric].index:
        value = model.means[metric][layer][step]
        estimate = Estimate.of_interval(value, low[layer][step], high[layer][step])
        if (error := model.errors[metric][layer][step]) > 0:
            estimate = estimate.widened(Estimate(value, error, model.seeds - 1))
        found[step] = estimate
    return found


def percent(accuracy: Estimate) -> str:
    """Such as `80% (70% to 90%)`."""
    low, high = max(accuracy.value - accuracy.reach, 0), min(accuracy.value + accuracy.reach, 1)
    return f"{accuracy.value:.0%} ({low:.0%} to {high:.0%})"


def _last(model: Curves, metric: str, layer: int) -> Estimate:
    return list(by_step(model, model.sturdiest(metric), layer).values())[-1]


def is_above_chance(accuracy: Estimate) -> bool:
    return Gap.between(accuracy, CHANCE, LEAST).outcome == "better"


def _is_at_chance(accuracy: Estimate) -> bool:
    """Whether it is at chance or below. With a wide interval it is neither this nor above."""
    return Gap.between(accuracy, CHANCE, LEAST).outcome in ("alike", "worse")


def why_not(model: Curves) -> str:
    """Why the probe says nothing, or empty if it works.

    One that fails on common words scores 50% on everything, whatever the model does.
    """
    common = _last(model, "head", model.layer)
    if is_above_chance(common):
        return ""
    return (
        f"the probe of layer {model.layer} is not clearly above chance even on common words in "
        f"their usual places: {percent(common)}, where chance is 50%"
    )


def strategy_in_words(model: Curves) -> str:
    """How the last checkpoint treats common, rare and unseen words."""
    if reason := why_not(model):
        return (
            f"We cannot tell which strategy {model.title} uses: {reason}. So its scores on "
            "switched and unseen words say nothing. Train the model for longer, or fit the probe "
            "on more sentences in the model's language."
        )
    chosen = ", where the probe does best on dev" if model.fixed_layer is None else ", as asked"
    sentences = [
        f"{model.title}, read at layer {model.layer}{chosen}:",
        _known_in_words(model, "head", "Common words"),
        _known_in_words(model, "tail", "Rare words"),
        _unseen_in_words(model),
    ]
    if "unseen_prior" in model.means:
        from_prior = percent(_last(model, "unseen_prior", model.layer))
        sentences.append(f"On tokens drawn from its fitted prior, it scores {from_prior}.")
    return " ".join([*sentences, _basis(model)])


def _known_in_words(model: Curves, end: str, words: str) -> str:
    usual, switch = (_last(model, name, model.layer) for name in (end, f"{end}_switch"))
    if not is_above_chance(usual):
        clearly = "" if _is_at_chance(usual) else "clearly "
        return f"{words} are not {clearly}told apart, even in their usual places: {percent(usual)}."
    evidence = f"when two are switched, place wins {percent(switch)}"
    outcome = Gap.between(switch, CHANCE, MOSTLY).outcome
    if outcome == "unclear":
        return f"We cannot tell how {words.lower()} are read, as the interval is wide: {evidence}."
    strategy = {
        "better": "mostly in context",
        "worse": "mostly from the weights",
        "alike": "both from the weights and in context",
    }
    return f"{words} are read {strategy[outcome]}: {evidence}."


def _unseen_in_words(model: Curves) -> str:
    by_layer = {layer: _last(model, "unseen", layer) for layer in model.layers("unseen")}
    here, best = by_layer[model.layer], max(by_layer, key=lambda layer: by_layer[layer].value)
    if _is_at_chance(here):
        line = "It does not place unseen tokens from context here"
    elif is_above_chance(here) and not _is_one_template(model):
        line = "It does place unseen tokens from context here"
    else:
        line = "We cannot tell whether it places unseen tokens from context here"
    line += f": {percent(here)}, where chance is 50%"
    if is_above_chance(by_layer[best]) and by_layer[best].value >= here.value + LEAST:
        line += f"; layer {best} reaches {percent(by_layer[best])}"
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


def probed_steps(model: Curves, layer: int) -> list[int]:
    """The steps at which the probe works: it is above chance on common words."""
    common = by_step(model, "head", layer)
    return [step for step, accuracy in common.items() if is_above_chance(accuracy)]


def _unseen_where_probed(model: Curves, layer: int) -> dict[int, Estimate]:
    unseen = by_step(model, model.sturdiest("unseen"), layer)
    return {step: unseen[step] for step in probed_steps(model, layer)}


def is_transient(model: Curves, layer: int) -> bool:
    """Whether `unseen` rose above chance, and ended below that peak."""
    unseen, end = _unseen_where_probed(model, layer), model.steps[-1]
    if end not in unseen:
        return False
    peak = max(unseen.values(), key=lambda accuracy: accuracy.value)
    return is_above_chance(peak) and Gap.between(unseen[end], peak, LEAST).outcome == "worse"


def transience_in_words(model: Curves) -> str:
    """The verdict on the paper's claim that structural in-context learning comes and goes."""
    layer, end = model.layer, model.steps[-1]
    unseen = _unseen_where_probed(model, layer)
    unknown = f"In {model.name}, we cannot tell whether structural in-context learning is transient"
    if reason := why_not(model):
        return f"{unknown}: at the last step, {reason}."
    if len(unseen) < 2:
        return f"{unknown}: before the last step, the probe is at chance on common words too."
    top = max(unseen, key=lambda step: unseen[step].value)
    peak, last = unseen[top], unseen[end]
    has_not_fallen = top == end or Gap.between(last, peak, LEAST).outcome == "alike"
    opening = f"In {model.name}, structural in-context learning"
    if is_transient(model, layer):
        verdict = f"{opening} is {'partly ' if is_above_chance(last) else ''}transient"
    elif all(map(_is_at_chance, unseen.values())):
        verdict = f"{opening} never appears"
    elif is_above_chance(last) and has_not_fallen:
        verdict = f"{opening} persists"
    else:
        verdict = f"{unknown}, as it is too weak or too uneven"
    fading = [str(one) for one in model.layers("unseen") if is_transient(model, one)]
    best = model.best_layer(model.sturdiest("unseen"))
    at_best = _last(model, "unseen", best)
    elsewhere = f" Layer {best} ends highest, at {percent(at_best)}." if best != layer else ""
    steps = f"{len(unseen)} steps"
    if left_out := len(model.steps) - len(unseen):
        steps += f" (and not {left_out} more, at which the probe fails on common words)"
    seeds = f"{model.seeds} seeds" if model.seeds > 1 else "one seed"
    return (
        f"{verdict}: at layer {layer}, accuracy on unseen tokens peaks at {percent(peak)} at step "
        f"{top:,} and ends at {percent(last)} at step {end:,}, over {steps} and {seeds}."
        f"{elsewhere} Layers where it rises and then falls: {', '.join(fading) or 'none'}."
    )


def early_layers(model: Curves, task: str) -> list[int]:
    """The first third of the layers, with the embeddings."""
    layers = model.layers(task)
    return [layer for layer in layers if layer <= max(layers[-1] // 3, 1)]


def pushdown_step(model: Curves, task: str) -> int | None:
    """The first step by which the early layers have made most of their gain.

    None if they gain nothing, or end no better than the baseline.
    """
    early = model.means[task][early_layers(model, task)].max(axis=1)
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
        return f"In {model.name}, the early layers do not improve on any task."
    order = " → ".join(f"{', '.join(by_step[step])} (step {step:,})" for step in sorted(by_step))
    rest = f" The early layers do not improve on {', '.join(never)}." if never else ""
    return (
        f"In {model.name}, the early layers learn the tasks in this order: {order}. Each step is "
        f"the first by which the first third of the layers has made {RISE_SHARE:.0%} of its "
        f"gain.{rest}"
    )
