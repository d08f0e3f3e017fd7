"""One run's model against its original: what got better, what got worse, and what it writes."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...pages.page import Section, Table
from ...results.notes import read_note
from .race import BITS, Runner

_GENERATION = {"prompt": str, "chat": bool, "before": str, "after": str}
_RESTARTED = {"id": int, "token": str, "special": bool, "before": bool, "after": bool}
_MOST_NAMED = 10
_UNCHANGED = 0.0005  # Less than the last digit shown.


class Measure(NamedTuple):
    title: str
    before: str
    after: str
    change: str
    is_worse: bool


def measures(runner: Runner) -> list[Measure]:
    """Empty if the original was not scored, as for an untrained body."""
    found = []
    for metric, title, digits in (
        ("text_tokens", "Tokens in the held-out text", 0),
        (BITS, "Bits per byte, new text", 3),
        (f"old_{BITS}", "Bits per byte, old language", 3),
    ):
        before, after = runner.final(f"original_{metric}"), runner.final(metric)
        if before > 0 and math.isfinite(after):
            share = after / before - 1
            words = ("fewer", "more: worse") if metric == "text_tokens" else ("better", "worse")
            change = (
                "the same" if abs(share) < _UNCHANGED else f"{abs(share):.1%} {words[share > 0]}"
            )
            cells = (f"{value:,.{digits}f}" for value in (before, after))
            found.append(Measure(title, next(cells), next(cells), change, share >= _UNCHANGED))
    before, after = runner.final("original_copied"), runner.final("copied")
    if math.isfinite(before + after):
        title = f"New tokens copied, of {runner.final('copy_tests'):.0f}"
        change = "the same" if after == before else "better" if after > before else "worse"
        found.append(Measure(title, f"{before:.0f}", f"{after:.0f}", change, after < before))
    return found


def measures_table(runner: Runner) -> Table:
    return Table(["", "Before", "After", "Change"], [one[:4] for one in measures(runner)])


def sentences(runner: Runner, *, is_alone: bool) -> Iterator[str]:
    """Which step was saved, what is worse, and which undertrained tokens are repaired."""
    last = runner.run.settings["last_step"]
    name = "The adapted model" if is_alone else runner.label
    if runner.saved_step == 0:
        yield f"{name} is that of step 0: no later evaluation beat its starting rows."
    elif runner.saved_step < last:
        yield f"{name} is that of step {runner.saved_step:,} of {last:,}, which was the best."
    compared = measures(runner)
    if worse := [one for one in compared if one.is_worse]:
        listed = "; ".join(f"{one.title.lower()} ({one.before} to {one.after})" for one in worse)
        count = f"{len(worse)} of {len(compared)} measures"
        yield f"{name} is worse than the original on {count}: {listed}."
    if restarted := _note(runner).get("restarted"):
        yield from _repairs(restarted)


def generations(runner: Runner) -> Iterator[str]:
    for one in _note(runner).get("generations", ()):
        verb = "Asked" if one["chat"] else "After"
        yield f"{verb} {one['prompt']!r}, it wrote {one['before']!r}, and now {one['after']!r}."


def example_sections(runner: Runner, suffix: str) -> Iterator[Section]:
    """`suffix` tells the titles of several runs apart."""
    note = _note(runner)
    if written := note.get("generations"):
        rows = [
            [
                ("In the chat template: " if one["chat"] else "") + one["prompt"],
                one["before"],
                one["after"],
            ]
            for one in written
        ]
        remark = "Each token is the model's first choice. No prompt was chosen by its answer."
        yield Section(
            f"What it writes{suffix}", [remark, Table(["Prompt", "Before", "After"], rows)]
        )
    if restarted := note.get("restarted"):
        rows = [[str(one["id"]), f"“{one['token']}”", _verdict(one)] for one in restarted]
        remark = "A token is repaired if the model can now repeat it, in the prompts of the audit."
        table = Table(["Id", "Token", "Now"], rows, searchable=len(rows) > 2 * _MOST_NAMED)
        yield Section(f"Undertrained tokens{suffix}", [remark, table])


def _repairs(restarted: list[dict[str, Any]]) -> Iterator[str]:
    for verdict in dict.fromkeys(map(_verdict, restarted)):
        names = [repr(one["token"]) for one in restarted if _verdict(one) == verdict]
        more = " and more" if len(names) > _MOST_NAMED else ""
        count = f"{len(names):,} of {len(restarted):,} tokens"
        yield f"{verdict.capitalize()}, {count}: {', '.join(names[:_MOST_NAMED])}{more}."


def _verdict(token: dict[str, Any]) -> str:
    if token["special"]:
        return "special, with a new row"  # No model is meant to repeat these.
    if token["after"]:
        return "repeated before and after" if token["before"] else "repaired"
    return "worse: no longer repeated" if token["before"] else "not repaired"


def _note(runner: Runner) -> dict[str, Any]:
    shape = {"generations?": [_GENERATION], "restarted?": [_RESTARTED]}
    return read_note(runner.run.folder, f"samples-{runner.run.settings['run']}", shape) or {}
