"""The part of a language report that is about runs with `--new-tokens`."""

import math
from collections.abc import Iterator, Sequence

from ...pages.page import Table
from ...pages.views import RunView
from .findings import CLEAR, change, differing, doubt, failure, perplexity

LOSSES = ("open_loss", "known_loss", "first_loss", "repeat_loss")
SHARES = ("repeat_top1", "top1", "top10")
TREATMENTS = {
    "unknown": "One trained row stands for every symbol outside the vocabulary.",
    "rows": "Each new symbol has a random row of its own.",
    "alias": "New symbols get spare ids, for one sequence at a time.",
    "copy": "A head lets the model point at an earlier symbol of the line, new or known.",
}
METRICS = {
    "open_loss": "Cross-entropy over all held-out events, in nats. Lower is better. Each event is "
    "a known symbol, a first use or a repeat, and their chances add up to 1.",
    "known_loss": "The same over symbols of the vocabulary.",
    "first_loss": "Over the first use, in its sequence, of a symbol outside the vocabulary. "
    "The model need only say that something new comes.",
    "repeat_loss": "Over later uses of such a symbol. The model must say which one.",
    "repeat_top1": "The share of those repeats that the model's first guess names.",
    "top1, top10": "The share of all events that its first guess, or first ten, name. "
    "A first use cannot be named.",
}


def table(runs: Sequence[RunView], *, brief: bool = False) -> Table:
    def cells(run: RunView) -> list[str]:
        return ["" if math.isnan(value := run.final(name)) else f"{value:.3f}" for name in names]

    names = [*LOSSES, *(SHARES[:1] if brief else SHARES)]
    return Table(["run", *names], [[run.label, *cells(run)] for run in runs])


def findings(runs: Sequence[RunView]) -> Iterator[str]:
    ended = [run for run in runs if run.settings["status"] == "finished"]
    yield from filter(None, (failure(run, "open_loss") for run in ended))
    ended = [run for run in ended if not failure(run, "open_loss")]
    for run in ended:
        yield " ".join(_about(run, [other for other in ended if other is not run]))


def _about(run: RunView, others: Sequence[RunView]) -> Iterator[str]:
    yield (
        f"{run.label} has a perplexity of {perplexity(run.final('open_loss')):,.2f}. It expects "
        f"{run.final('new_mean'):.1%} of held-out events to be first uses of a new symbol, and "
        f"{run.final('first_share'):.1%} are."
    )
    if run.final("repeat_share") > 0:
        yield (
            f"Another {run.final('repeat_share'):.1%} repeat one, and its first guess names "
            f"{run.final('repeat_top1'):.0%} of those."
        )
    treatment = run.settings["new_tokens"]
    plain = [one for one in others if not one.method.techniques and not differing(run, one)]
    twins = [
        one for one in plain if one.settings["new_tokens"] == treatment and run.method.techniques
    ]
    usual = [one for one in plain if one.settings["new_tokens"] == "unknown" != treatment]
    for other in (twins or usual)[:1]:
        loss, other_loss = run.final("open_loss"), other.final("open_loss")
        yield f"Against {other.label}, perplexity is {change(loss, other_loss)}."
        if reason := doubt(run, other, "open_loss"):
            yield f"We cannot tell what made the difference: {reason}."
        elif twins:
            verb = "helped" if loss < other_loss - CLEAR else "did not help"
            yield f"On this one seed, forgetting {verb}."
