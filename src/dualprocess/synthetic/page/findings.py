"""Which strategy a run uses, and whether forgetting helped it, where the runs can tell."""

import math
from collections.abc import Sequence

from ...pages.views import RunView
from . import notes
from .replicates import Replicates, replicates

_MARGIN = 0.1  # Over guessing, this is four standard errors of a set of 500 sentences.
_SOME_MEMORY = 0.25
_SEEDS, _ERRORS = 3, 3
_MARGIN_OF_FEW_SEEDS = 0.3  # Two seeds of one setting of the demo end up to 0.3 apart.
_DUALS = ("head_dual", "dual")

STRATEGY_RULES = (
    "A run has learned the task when its val is at least halfway from guessing to 1. It reads "
    f"from context, or answers from memory, where it scores {_MARGIN} more than guessing. It has "
    f"some memory when frequent_in_weights is {_SOME_MEMORY} above its share of errors on val."
)
VERDICT_RULES = (
    "A run that forgets is compared with a like run that does not. If it resets at another scale "
    "than it starts at, it must also beat a control that starts at that scale: large embeddings "
    "change the strategy even if they are never reset. "
    f"A gain counts if it ends {_MARGIN} above guessing, and is at least {_MARGIN} "
    f"and {_ERRORS} standard errors; with fewer than {_SEEDS} seeds, at least "
    f"{_MARGIN_OF_FEW_SEEDS}."
)


def has_learned(run: RunView) -> bool:
    return run.final("val") >= (1 + notes.guessing(run, "val")) / 2


def strategy(run: RunView) -> str:
    """A few words."""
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
        group.label: _verdict(group, [other for other in groups if other.is_baseline_of(group)])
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


def _verdict(group: Replicates, plain: Sequence[Replicates]) -> str:
    if reason := _no_comparison(group, plain):
        return f"Cannot tell: {reason}."
    run = group.first
    goals = _DUALS if notes.is_grammar(run) else notes.sets(run)
    shown = [*goals, "unseen", "unseen_fresh"] if notes.is_grammar(run) else goals
    shown = [metric for metric in shown if all(metric in g.first.curves for g in [group, *plain])]
    best = {metric: max(plain, key=lambda other: other.mean(metric)) for metric in shown}
    above = [name for name in shown if group.mean(name) >= notes.guessing(run, name) + _MARGIN]
    gains = [metric for metric in above if _is_ahead(group, best[metric], metric)]
    losses = [metric for metric in shown if _is_ahead(best[metric], group, metric)]

    if gains and losses:
        words = f"A trade: it gains on {', '.join(gains)} and loses on {', '.join(losses)}"
    elif helped := [metric for metric in gains if metric in goals]:
        words = f"Forgetting helped, on {' and '.join(helped)}"
    elif gains:
        words = "It gains on new tokens alone"
    elif losses:
        words = f"Forgetting did worse, on {' and '.join(losses)}"
    elif not set(above) & set(goals):
        words = f"Cannot tell: it is no better than guessing on {' or '.join(goals)}"
    else:
        words = "Cannot tell: another seed could undo a gap so small"
    seeds = min(len(other.runs) for other in [group, *plain])
    figures = "; ".join(
        f"{metric} {group.mean(metric):.2f} against {other.mean(metric):.2f} for {other.label}"
        for metric, other in best.items()
    )
    return f"{words} ({'one seed' if seeds == 1 else f'{seeds} seeds'}: {figures})."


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
    if unfinished := [other.label for other in [group, *plain] if not other.is_finished]:
        return f"{unfinished[0]} has not finished"
    if 2 * sum(map(has_learned, group.runs)) <= len(group.runs):
        return f"it has not learned the task (val {group.mean('val'):.2f})"
    if notes.is_grammar(run) and "dual" not in run.curves:
        return "too few tokens are unambiguous"
    return ""


def _is_ahead(one: Replicates, other: Replicates, metric: str) -> bool:
    margin = _MARGIN_OF_FEW_SEEDS
    if min(len(one.runs), len(other.runs)) >= _SEEDS:
        errors = (group.finals(metric).std() / len(group.runs) ** 0.5 for group in (one, other))
        margin = max(_MARGIN, _ERRORS * math.hypot(*errors))
    return one.mean(metric) - other.mean(metric) >= margin
