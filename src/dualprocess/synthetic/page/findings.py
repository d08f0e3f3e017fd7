"""Which strategy a run uses, and whether forgetting helped it, where the runs can tell."""

import math
from collections.abc import Sequence

from ...common.methods import Method
from ...pages.comparison import (
    RULE,
    Gap,
    Replicates,
    differences,
    obstacle,
    replicates,
    seeds_text,
    verdict,
)
from ...pages.views import RunView
from . import notes

_MARGIN = 0.1  # Over guessing, this is four standard errors of a set of 500 sentences.
_SOME_MEMORY = 0.25
_SEED_SPREAD = 0.11  # Two seeds of one small model end up to 0.3 apart.
_DUALS = ("head_dual", "dual")
_NEW_TOKENS = ("unseen", "unseen_fresh")
_FORGETTING = {"method", "init_std", *Method().row("train")}

STRATEGY_RULES = (
    "A run has learned the task when its val is at least halfway from guessing to 1. It reads "
    f"from context, or answers from memory, where it scores {_MARGIN} more than guessing. It has "
    f"some memory when frequent_in_weights is {_SOME_MEMORY} above its share of errors on val."
)
VERDICT_RULES = (
    "A run that forgets is compared with a like run that does not. If it resets at another scale "
    "than it starts at, it must also beat a control that starts at that scale: large embeddings "
    "change the strategy even if they are never reset. "
    f"{RULE} A gap of {_MARGIN} matters, and a gain must also end {_MARGIN} above guessing."
)


def has_learned(run: RunView) -> bool:
    return run.final("val") >= (1 + notes.guessing(run, "val")) / 2


def strategy(run: RunView) -> str:
    """The strategy that a run ends with, in a few words."""
    status, step = run.settings["status"], run.settings["last_step"]
    stopped = {
        "diverged": f"Diverged at step {step}",
        "failed": "Failed with an error",
        "dropped": f"Dropped from the search at step {step}",
    }
    if status in stopped or run.curves.empty:
        return stopped.get(status, "Not started")
    so_far = "" if status == "finished" else f" (so far: step {run.curves.index[-1]})"
    return _strategy(run) + so_far


def lost_ability(run: RunView) -> str:
    """A sentence, if the run read new tokens for a while and no longer does."""
    best = run.curves.filter(["unseen", "unseen_fresh"]).max(axis=1)
    level = notes.guessing(run, "unseen") + _MARGIN
    if best.empty or not best.max() >= level > best.iloc[-1]:
        return ""
    return f"Read {best.max():.0%} of new tokens at step {best.idxmax()}, and then lost that."


def verdicts(runs: Sequence[RunView]) -> dict[str, str]:
    """Whether forgetting helped, for each setting that forgets, by its label."""
    groups = replicates(runs)
    return {
        group.label: _verdict(group, [other for other in groups if _is_baseline(other, group)])
        for group in groups
        if group.first.method.forgets and not group.first.settings.get("prior")
    }


def _strategy(run: RunView) -> str:
    def uses(metric: str) -> bool:
        return run.final(metric) >= notes.guessing(run, metric) + _MARGIN

    if not has_learned(run):
        return "Has not learned the task"
    if not notes.is_grammar(run):
        if not {"in_context", "in_weights"} <= set(run.curves):
            return "Has learned the task"
        if uses("in_context"):
            return "Dual process" if uses("in_weights") else "In-context"
        return "In-weights" if uses("in_weights") else "No clear strategy"
    if math.isnan(run.final("dual")):
        return "Cannot tell: too few tokens are unambiguous"
    reads_new = uses("unseen") or uses("unseen_fresh")
    fresh = ", if new tokens are freshly drawn" if reads_new and not uses("unseen") else ""
    context = f"In-context{fresh}" if reads_new else "In-context on trained tokens only"
    if not uses("frequent_in_weights"):
        # A wrong guess on a switched sentence looks like an answer from memory.
        remembers = run.final("frequent_in_weights") >= _SOME_MEMORY + 1 - run.final("val")
        if uses("tail_in_context"):
            return f"{context}, with some memory" if remembers else context
        return "Partly in-weights" if remembers else "No clear strategy"
    if not uses("tail_in_context"):
        return "In-weights"
    if not reads_new:
        return "Both, on trained tokens only"
    head = "" if uses("head_in_weights") else " on frequent tokens"
    return f"Dual process{head}{fresh}"


def _is_baseline(plain: Replicates, group: Replicates) -> bool:
    """Whether `plain` is `group` without forgetting, begun at a scale that `group` draws at."""
    scales = [group.first.settings.get(name) for name in ("init_std", "reset_std")]
    return (
        not plain.first.method.forgets
        and plain.first.settings.get("init_std") in scales
        and not differences(group.first, plain.first, besides=_FORGETTING)
    )


def _verdict(group: Replicates, plain: Sequence[Replicates]) -> str:
    """On each metric, `group` is set against the best of the `plain` runs."""
    if doubt := _no_comparison(group, plain):
        return f"{verdict('forgetting', {}, doubt)}."
    run = group.first
    metrics = [*_DUALS, *_NEW_TOKENS] if notes.is_grammar(run) else notes.sets(run)
    metrics = [name for name in metrics if all(name in one.first.curves for one in [group, *plain])]
    gaps, figures = {}, []
    for metric in metrics:
        best = max(plain, key=lambda other: other.mean(metric))
        ours, theirs = (one.estimate(metric, _SEED_SPREAD) for one in (group, best))
        gap = Gap.between(ours, theirs, least=_MARGIN)
        figures.append(f"{metric} {gap.text()} from {best.label}")
        beats_guessing = group.mean(metric) >= notes.guessing(run, metric) + _MARGIN
        if beats_guessing or gap.outcome == "worse":
            gaps[metric] = gap
    doubt = "" if gaps else "it is no better than guessing"
    sentence = verdict("forgetting", gaps, doubt)
    return f"{sentence} ({seeds_text(group, *plain)}: {'; '.join(figures)})."


def _no_comparison(group: Replicates, plain: Sequence[Replicates]) -> str:
    run = group.first
    if idle := run.method.idle(run.settings["steps"]):
        return f"it {idle}"
    if not plain:
        return "there is no like run without forgetting"
    scale = run.settings.get("reset_std") or run.settings.get("init_std")
    if scale not in [other.first.settings.get("init_std") for other in plain]:
        return (
            "there is no control, and the scale of its resets alone can change the strategy "
            f"(a control has --init-std {scale:g} and no resets)"
        )
    for other in plain:
        if reason := obstacle(group, other, _FORGETTING):
            return reason
    if 2 * sum(map(has_learned, group.runs)) <= len(group.runs):
        return f"it has not learned the task (val {group.mean('val'):.2f})"
    if notes.is_grammar(run) and "dual" not in run.curves:
        return "too few tokens are unambiguous"
    return ""
