"""Which strategy a synthetic run uses, in plain words."""

import math
from collections.abc import Sequence

from ...pages.views import RunView
from . import notes as saved

RELIABLE, MOSTLY, MEMORISED = 0.9, 0.5, 0.25
ALIKE = 0.1  # Closer than this, one seed cannot tell two runs apart.

RULES = (
    f"A run counts as in-context when unseen and tail_in_context are both at least {MOSTLY}, and "
    f"as in-weights when frequent_in_weights is at least {MEMORISED} above its share of errors on "
    "val. A dual process is both."
)
LEARNED = "A run has learned the task when its val is at least halfway from guessing to 1."


def has_learned(run: RunView, metric: str = "val") -> bool:
    return run.final(metric) >= (1 + saved.guessing(run, metric)) / 2


def strategy(run: RunView) -> str:
    """A few words."""
    if run.settings["status"] == "diverged":
        return f"Diverged at step {run.settings['last_step']}"
    if run.settings["status"] == "failed":
        return "Failed with an error"
    if run.settings["status"] == "dropped":
        return f"Dropped from the search at step {run.settings['last_step']}"
    if run.curves.empty:
        return "Not started"
    name = _strategy(run)
    if run.settings["status"] != "finished":
        name += f" (so far: step {run.curves.index[-1]})"
    return name


def behaviour(run: RunView) -> str:
    """A sentence each for common, rare and new tokens."""
    if run.settings["status"] == "diverged":
        return "Its loss or weights stopped being finite. Try a lower learning rate."
    if not has_learned(run):
        return ""
    if not saved.is_grammar(run):
        failed = [name for name in saved.sets(run) if not has_learned(run, name)]
        return f"Is nearer to guessing than to 1 on {', '.join(failed)}." if failed else ""
    return " ".join(filter(None, [_common(run), _rare(run), _new(run)]))


def control_notes(runs: Sequence[RunView]) -> list[str]:
    """What the control is for, and how it compares with the temporary runs that it controls."""
    finished = [run for run in runs if run.settings["status"] == "finished"]
    controls = [run for run in finished if run.method.name == "control"]
    if not controls:
        if any(_rescaled(run) for run in runs):
            return [
                "Some runs redraw the table at another scale than it started at, and the scale "
                "alone can change the strategy. To tell it from forgetting, train a control: "
                "--init-std set to the reset scale, without --every."
            ]
        return []
    notes = [
        "What the control means: a reset at a large scale does two things. It erases the "
        "embeddings, and it makes them larger, so that training hardly moves the rare ones and "
        "they stay like new tokens. The control starts at such a scale and is never erased. Only "
        "what a run at that scale gains over the control is due to forgetting."
    ]
    for run in (run for run in finished if run.method.name == "temporary" and has_learned(run)):
        control = next((control for control in controls if _controls(control, run)), None)
        if control is None or math.isnan(gain := run.final("dual") - control.final("dual")):
            continue
        reading = "they do about as well, so the scale may explain the effect"
        if abs(gain) >= ALIKE:
            reading = "forgetting adds something" if gain > 0 else "forgetting does worse"
        notes.append(
            f"{run.label} has dual {run.final('dual'):.2f}, and {control.label} "
            f"{control.final('dual'):.2f}: on this seed {reading}."
        )
    return notes


def _strategy(run: RunView) -> str:
    if not has_learned(run):
        return "Has not learned the task"
    if not saved.is_grammar(run):
        if not {"in_context", "in_weights"} <= set(run.curves):
            return "Has learned the task"
        context, memory = has_learned(run, "in_context"), has_learned(run, "in_weights")
        if context:
            return "Dual process" if memory else "In-context"
        return "In-weights" if memory else "No clear strategy"
    if math.isnan(run.final("dual")):
        return "Too few unambiguous tokens to tell"
    in_weights = _remembers(run)
    if min(run.final("unseen"), run.final("tail_in_context")) >= MOSTLY:
        return "Dual process" if in_weights else "In-context"
    if run.final("tail_in_context") >= MOSTLY:
        return "Both, on trained tokens only" if in_weights else "In-context on trained tokens only"
    return "In-weights" if in_weights else "No clear strategy"


def _remembers(run: RunView) -> bool:
    """A wrong guess on a switched sentence looks like an answer from memory."""
    return run.final("frequent_in_weights") >= MEMORISED + 1 - run.final("val")


def _common(run: RunView) -> str:
    memory, context = run.final("frequent_in_weights"), run.final("frequent_in_context")
    if _remembers(run):
        return f"{'Answers' if memory >= MOSTLY else 'Often answers'} common tokens from memory."
    return "Reads common tokens from context." if context >= MOSTLY else ""


def _rare(run: RunView) -> str:
    context = run.final("tail_in_context")
    if context >= MOSTLY:
        return f"{'Reads' if context >= RELIABLE else 'Mostly reads'} rare ones from context."
    if run.final("tail_in_weights") >= MOSTLY:
        return "Answers rare ones from memory."
    if run.final("tail") < MOSTLY:
        return "Mostly fails on rare ones."
    return "" if math.isnan(context) else "Has no steady strategy for rare ones."


def _new(run: RunView) -> str:
    if run.final("unseen") >= MOSTLY:
        return f"Handles {'' if run.final('unseen') >= RELIABLE else 'most '}new tokens."
    if run.final("unseen_fresh") >= MOSTLY:
        return "Handles new tokens only if their rows are freshly drawn."
    best = run.curves.filter(["unseen", "unseen_fresh"]).max(axis=1)
    if best.max() >= MOSTLY:
        return f"Fails on new tokens, after handling {best.max():.0%} at step {best.idxmax()}."
    return "Fails on new tokens."


def _rescaled(run: RunView) -> bool:
    return bool(run.resets()) and run.settings.get("reset_std") != run.settings.get("init_std")


def _controls(control: RunView, run: RunView) -> bool:
    """Whether `control` is `run` without resets, started at the scale of those resets."""
    own = ("run", "method", "init_std")
    shared = {k: v for k, v in control.settings.items() if k not in own and v is not None}
    same = all(run.settings.get(name) == value for name, value in shared.items())
    return same and control.settings.get("init_std") == run.settings.get("reset_std")
