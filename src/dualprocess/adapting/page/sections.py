"""The report of `adapt`: before against after, and loss against tokens of the new language."""

import math
import textwrap
from collections.abc import Iterator, Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from ...pages.comparison import RULE, Gap, Replicates, obstacle, verdict
from ...pages.page import Plot, Section, Table
from ...pages.style import line_style, panels, short_number, with_legend
from ...pages.views import settings_section
from ...results import Results
from ...results.folder_format import DIVERGED, FINISHED
from ...training.page.samples import samples_section
from . import changes
from .race import BITS, LEAST_BITS, Runner, goal, runners

COMPARED = True
_ORIGINAL = f"original_{BITS}"
_MOST_LINES = 14
_GLOSSARY = {  # By the metric that a run must have for the page to show it.
    "text_tokens": ("Tokens in the held-out text", "Fewer make a text quicker to read and write."),
    BITS: (
        "Bits per byte",
        "Cross-entropy on held-out text, over its bytes, so that tokenizers can be compared. Lower "
        "is better. A masked model is scored on its masked tokens alone.",
    ),
    f"old_{BITS}": (
        "Old language",
        "Passages that a causal model wrote before it was adapted, or English for a masked one.",
    ),
    "copied": (
        "New tokens copied",
        "How many the model repeats as its first choice, after two examples of copying. Before, "
        "the same words are in their old pieces.",
    ),
    "cpos": (
        "Part-of-speech accuracy",
        "In the new language, of a probe that was fitted in the old one before adapting. Shown for "
        "the last layer; metrics.csv has all, as cpos.",
    ),
}
_FLOOR = "untrained", "The same training on a body with random weights."
_MOST_DETAILED = 4
# The columns that follow from which model a run starts from, and by which rule.
_STUDIED = {"rows", "model", "architecture", "weights", "vocab", "tokens_digest"}


def sections(results: Sequence[Results]) -> list[Section]:
    field, found = runners(results), []
    for one in _compared(field)[:_MOST_DETAILED]:
        suffix = f": {one.label}" if len(field) > 1 else ""
        blocks: list[str | Table | Plot] = [
            *changes.sentences(one, is_alone=len(field) == 1),
            changes.measures_table(one),
        ]
        found += [
            Section(f"Before and after{suffix}", blocks),
            *changes.example_sections(one, suffix),
        ]
    blocks = [*_progress(field)]
    if shown := [one for one in field if len(one.curve(BITS)) > 1][:_MOST_LINES]:
        caption = "Held-out scores against the tokens trained on. Step 0 is in the table."
        more = f" These are {len(shown)} of {len(field)} runs." if len(shown) < len(field) else ""
        blocks.append(Plot("adapt-curves", _curves(shown), caption + more))
    terms = [_GLOSSARY[name] for name in _GLOSSARY if any(len(one.curve(name)) for one in field)]
    if any(one.is_floor for one in field):
        terms.append(_FLOOR)
    return [
        *found,
        Section("Learning the new text", [*blocks, _race_table(field)]),
        *samples_section([one.run for one in field]),
        Section("Terms", [Table(["Term", "Meaning"], terms), RULE]),
        settings_section([one.run for one in field]),
    ]


def summary(*results: Results) -> Table:
    field = runners(results)
    return (
        changes.measures_table(field[0])
        if len(field) == len(_compared(field)) == 1
        else _race_table(field)
    )


def findings(*results: Results) -> Iterator[str]:
    field = runners(results)
    if len(field) == len(_compared(field)) == 1:
        yield from changes.generations(field[0])
    else:
        yield from _progress(field)
    for one in _compared(field):
        yield from changes.sentences(one, is_alone=len(field) == 1)


def _compared(field: Sequence[Runner]) -> list[Runner]:
    """The finished runs whose original was scored on the same passages."""
    return [one for one in field if one.has_finished and len(one.curve("original_text_tokens"))]


def _race_table(field: Sequence[Runner]) -> Table:
    columns = {
        "bits/byte at start": [_cell(next(iter(one.curve(BITS)), math.nan)) for one in field],
        "saved": [_cell(one.final()) for one in field],
    }
    if (last := goal(field)) and _are_alike(field):
        needed = (one.tokens_to(last.final()) for one in field)
        title = f"tokens to {last.final():.3f}"
        columns[title] = ["never" if math.isnan(n) else f"{n:,.0f}" for n in needed]
    for title, metric in (
        ("original", _ORIGINAL),
        ("old language", f"old_{BITS}"),
        ("part of speech", "cpos"),
    ):
        if any(cells := [_cell(one.final(metric)) for one in field]):
            columns[title] = cells
    columns["folder"] = [
        str(one.run.settings.get("folder")) if one.has_finished else "" for one in field
    ]
    rows = zip((one.label for one in field), *columns.values(), strict=True)
    return Table(["run", *columns], list(rows))


def _progress(field: Sequence[Runner]) -> Iterator[str]:
    for one in field:
        if (status := one.run.settings["status"]) != FINISHED:
            verb = "diverged" if status == DIVERGED else "is"
            yield f"{one.label} {verb} at step {one.run.settings['last_step']:,}."
    ended = [one for one in field if one.has_finished]
    if not (trained := [one for one in ended if not one.is_floor]):
        return
    if not _are_alike(ended):
        yield "These runs cannot be compared: their text differs, or what is predicted of it."
        return
    best, *others = sorted(trained, key=Runner.final)
    if others:
        yield _against(best, others[0])
    else:
        start = best.curve(BITS).iloc[0]
        yield f"{best.label} went from {start:.3f} to {best.final():.3f} bits per byte."
    if floors := [one.final() for one in ended if one.is_floor]:
        behind = [one.label for one in trained if one.final() >= min(floors)]
        warning = f" That is no worse than {', '.join(behind)}." if behind else ""
        yield f"An untrained body ends at {min(floors):.3f}.{warning}"


def _against(best: Runner, second: Runner) -> str:
    """Whether the run that ends lowest is ahead of the next, and how much sooner it got there."""
    gap = Gap.between(
        best.estimate(), second.estimate(), LEAST_BITS * second.final(), lower_is_better=True
    )
    doubt = obstacle(Replicates([best.run]), Replicates([second.run]), _STUDIED)
    judged = verdict(f"starting as {best.label}", {"bits per byte": gap}, doubt)
    needed, theirs = (one.tokens_to(second.final()) for one in (best, second))
    when = f"after {needed:,.0f} tokens" if needed else "before any training"
    return (
        f"{best.label}, against {second.label}: {gap.text(3)}. It reaches {second.final():.3f} "
        f"{when}, and {second.label} after {theirs:,.0f}. {judged}."
    )


def _are_alike(field: Sequence[Runner]) -> bool:
    return len({one.text for one in field}) == 1


def _cell(value: float) -> str:
    return "" if math.isnan(value) else f"{value:.3f}"


def _curves(field: Sequence[Runner]) -> Figure:
    drawn = {BITS: ("Bits per byte", _ORIGINAL, "original")}
    if any(len(one.curve("cpos")) for one in field):
        drawn["cpos"] = ("Part-of-speech accuracy", "cpos_baseline", "commonest tag")
    figure, axes = panels(len(drawn), height=3.4, width=4.2)
    for (metric, (unit, reference, meaning)), axis in zip(drawn.items(), axes, strict=True):
        for index, one in enumerate(field):
            look = {"color": "0.5", "linestyle": ":"} if one.is_floor else line_style(index)
            label = " " + textwrap.fill(one.label, 40, max_lines=2)  # A leading "_" would hide it.
            axis.plot(one.curve(metric).iloc[1:], label=label, marker=".", **look)
        ends = [one.final(metric) for one in field if math.isfinite(one.final(metric))]
        levels = {one.final(reference) for one in field if len(one.curve(reference))}
        for level in levels:
            if metric != BITS or level < 1.5 * max(ends):
                axis.axhline(level, color="0.2", linewidth=0.7, label=meaning)
        if metric == BITS and axis.get_ylim()[1] > 1.6 * max(ends):  # First losses can be huge.
            axis.set_ylim(0.95 * min(*ends, *levels, math.inf), 1.6 * max(ends))
        axis.set(xlabel="Tokens of the new text", ylabel=unit)
        if axis.dataLim.x1 > 10 * axis.dataLim.x0 > 0:  # A shorter span would have too few ticks.
            axis.set_xscale("log")
            axis.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axis.xaxis.set_major_formatter(FuncFormatter(lambda tokens, _: short_number(tokens)))
        axis.xaxis.set_minor_formatter(NullFormatter())
    return with_legend(figure)
