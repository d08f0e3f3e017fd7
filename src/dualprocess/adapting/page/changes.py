"""One run's model against its original: what got better, what got worse, and what it writes."""

import math
from collections.abc import Iterator
from typing import Any

from ...pages.comparison import Estimate, Gap, verdict
from ...pages.page import Section, Table
from ...results.notes import read_note
from .race import BITS, LEAST_BITS, Runner

_GENERATION = {"prompt": str, "chat": bool, "before": str, "after": str}
_RESTARTED = {"id": int, "token": str, "special": bool, "before": bool, "after": bool}
_MOST_NAMED = 10
_LEAST_COPYING = 0.05  # The smallest gap that matters, as a share of the new tokens.
_TITLES = {
    "text_tokens": ("Tokens in the held-out text", "the text's length"),
    BITS: ("Bits per byte, new text", "the new text"),
    f"old_{BITS}": ("Bits per byte, old language", "the old language"),
    "copied": ("New tokens copied", "copying"),
}
"""By metric: its title in the table, and its name in a sentence."""


def gaps(runner: Runner) -> dict[str, Gap]:
    """The saved model's gaps to its original, by metric. An untrained body has none."""
    found = {}
    for metric in _TITLES:
        before, after = runner.final(f"original_{metric}"), runner.final(metric)
        if not math.isfinite(before + after):
            continue
        if metric == "text_tokens":
            found[metric] = Gap(after, before, 0, least=1, lower_is_better=True)
        elif metric == "copied":
            tests = runner.final("copy_tests")
            now, was = (Estimate.of_share(count / tests, tests) for count in (after, before))
            found[metric] = Gap.between(now, was, _LEAST_COPYING)
        else:
            least = LEAST_BITS * before
            found[metric] = Gap.between(
                runner.estimate(metric), Estimate(before), least, lower_is_better=True
            )
    return found


def measures_table(runner: Runner) -> Table:
    rows = []
    for metric, gap in gaps(runner).items():
        title, digits = _TITLES[metric][0], 3 if metric.endswith(BITS) else 0
        before, after = runner.final(f"original_{metric}"), runner.final(metric)
        if metric == "copied":
            title, change = (
                f"{title}, of {runner.final('copy_tests'):.0f}",
                f"{after - before:+.0f}",
            )
        else:
            change = f"{after / before - 1:+.1%}" if before else ""
            change += f" ± {gap.reach / before:.1%}" if before and 0 < gap.reach < math.inf else ""
        outcome = "cannot tell" if gap.outcome == "unclear" else gap.outcome
        rows.append([title, f"{before:,.{digits}f}", f"{after:,.{digits}f}", change, outcome])
    return Table(["", "Before", "After", "Change", "Verdict"], rows)


def sentences(runner: Runner, *, is_alone: bool) -> Iterator[str]:
    """Which step was saved, whether adapting helped, and which undertrained tokens are repaired."""
    last = runner.run.settings["last_step"]
    name = "The adapted model" if is_alone else runner.label
    if runner.saved_step == 0:
        yield f"{name} is that of step 0: no later evaluation beat its starting rows."
    elif runner.saved_step < last:
        yield f"{name} is that of step {runner.saved_step:,} of {last:,}, which was the best."
    if found := gaps(runner):
        subject = "adapting" if is_alone else f"adapting as {runner.label}"
        yield verdict(subject, {_TITLES[metric][1]: gap for metric, gap in found.items()}) + "."
    if restarted := _note(runner).get("restarted"):
        yield from _repairs(restarted)


def generations(runner: Runner) -> Iterator[str]:
    for one in _note(runner).get("generations", ()):
        verb = "Asked" if one["chat"] else "After"
        yield f"{verb} {one['prompt']!r}, it wrote {one['before']!r}, and now {one['after']!r}."


def example_sections(runner: Runner, suffix: str) -> Iterator[Section]:
    """What the model writes, and its restarted tokens. `suffix` ends each title."""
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
        rows = [[str(one["id"]), f"“{one['token']}”", _repair(one)] for one in restarted]
        remark = "A token is repaired if the model can now repeat it, in the prompts of the audit."
        table = Table(["Id", "Token", "Now"], rows, searchable=len(rows) > 2 * _MOST_NAMED)
        yield Section(f"Undertrained tokens{suffix}", [remark, table])


def _repairs(restarted: list[dict[str, Any]]) -> Iterator[str]:
    for repair in dict.fromkeys(map(_repair, restarted)):
        names = [repr(one["token"]) for one in restarted if _repair(one) == repair]
        more = " and more" if len(names) > _MOST_NAMED else ""
        count = f"{len(names):,} of {len(restarted):,} tokens"
        yield f"{repair.capitalize()}, {count}: {', '.join(names[:_MOST_NAMED])}{more}."


def _repair(token: dict[str, Any]) -> str:
    if token["special"]:
        return "special, with a new row"  # No model is meant to repeat these.
    if token["after"]:
        return "repeated before and after" if token["before"] else "repaired"
    return "worse: no longer repeated" if token["before"] else "not repaired"


def _note(runner: Runner) -> dict[str, Any]:
    shape = {"generations?": [_GENERATION], "restarted?": [_RESTARTED]}
    return read_note(runner.run.folder, f"samples-{runner.run.settings['run']}", shape) or {}
