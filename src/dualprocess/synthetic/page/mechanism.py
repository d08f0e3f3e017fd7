"""How a run gives its answers: examples, attention, and the two patches."""

import textwrap
from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.figure import Figure

from ...pages.page import Plot, Section, Table
from ...pages.style import COLOURS, line_style, panels, short_number, with_legend
from ...pages.views import RunView
from . import notes, plots

_MOST_WORDS = 80  # Along one side of a map.
_PATCHES = {"row": "follows the row (in weights)", "context": "follows the context"}


def answers(runs: Sequence[RunView]) -> Iterator[str | Table]:
    """A few sentences with each run's answers."""
    rows = [
        [
            run.label,
            kind,
            *(" ".join(example[part]) for part in ("question", "right", "given")),
            "yes" if example["given"] == example["right"] else "no",
        ]
        for run in runs
        for kind, example in notes.note(run)["examples"].items()
    ]
    if rows:
        yield (
            "Real inputs, and what each model answered when it was last saved. frequent and rare "
            "ask about the commonest and the rarest token; the others stand for their metrics."
        )
        header = ["Run", "Kind", "Input", "Wanted", "Answer", "Right"]
        yield Table(header, rows, searchable=len(runs) > 6)


def sections(runs: Sequence[RunView], suffix: str) -> Iterator[Section]:
    if patched := [run for run in runs if not notes.follows(run, "row").empty]:
        blocks: list[str | Plot] = [
            "Two patches are made to a sentence that the model answers rightly. One gives the "
            "token that is asked about the row of a token with another answer (in the paper's "
            "task, both words get rows of the other class), and leaves the context alone. The "
            "other keeps the rows, and changes what the context says of the token. A model that "
            "answers from memory follows the first, and one that reads the context the second. "
            "Shown is the share of sentences whose answer is right before and changes just so.",
            Plot(f"patches{suffix}", by_rank(patched), "At the last evaluation."),
            Plot(
                f"patches-training{suffix}",
                through_training(patched),
                "The same through training, for the commonest and the rarest band of ranks.",
            ),
        ]
        yield Section("Which one the answer follows: the row or the context", blocks)
    maps = [
        Plot(
            f"attention{suffix}-{number}",
            attention(run),
            f"{run.label}. Each line shows where one position looks; darker is more.",
        )
        for number, run in enumerate(runs, 1)
        if notes.attention(run)
    ]
    if maps:
        yield Section("Attention", ["By layer and head. The last lines give the answer.", *maps])


def by_rank(runs: Sequence[RunView]) -> Figure:
    figure, axes = plots.run_panels(runs, "Ranks from (1 is commonest)", "Share of answers")
    for run, axis in zip(runs, axes, strict=True):
        for index, (patch, label) in enumerate(_PATCHES.items()):
            last = notes.follows(run, patch).iloc[-1]
            axis.plot(last.index, last, marker="o", label=label, **line_style(index))
        axis.set(xscale="log", ylim=(-0.03, 1.03))
        axis.set_xticks(last.index, map(short_number, last.index))
        axis.minorticks_off()
    return with_legend(figure)


def through_training(runs: Sequence[RunView]) -> Figure:
    figure, axes = plots.run_panels(runs, "Training step", "Share of answers")
    for run, axis in zip(runs, axes, strict=True):
        for index, patch in enumerate(_PATCHES):
            shares = notes.follows(run, patch)
            for name, band, dashes in (("commonest", 0, "-"), ("rarest", -1, ":")):
                look = shares.index, shares.iloc[:, band], dashes
                axis.plot(*look, color=COLOURS[index], label=f"{patch}, {name}")
        plots.mark_resets(axis, run)
    return with_legend(figure)


def attention(run: RunView) -> Figure:
    """A panel for each sentence, with one square under another for each layer and head."""
    maps, examples = notes.attention(run), notes.note(run)["examples"]
    layers, heads, length, _ = next(iter(maps.values())).shape
    names = [f"layer {i + 1}, head {j + 1}" for i, j in np.ndindex(layers, heads)]
    lines = len(names) * length
    figure, axes = panels(len(maps), height=min(0.13 * lines + 1, 14))
    for (kind, weights), axis in zip(maps.items(), axes, strict=True):
        words = [textwrap.shorten(word, 16, placeholder="…") for word in examples[kind]["read"]]
        axis.imshow(weights.reshape(lines, length), cmap="Blues", vmin=0, vmax=1, aspect="auto")
        axis.hlines(np.arange(length, lines, length) - 0.5, -0.5, length - 0.5, "black", lw=0.8)
        axis.set(title=kind, xlabel="Looked at", yticks=[])
        if length <= _MOST_WORDS / 2:
            axis.set_xticks(range(length), words, rotation=90)
        if lines <= _MOST_WORDS:
            axis.set_yticks(range(lines), words * len(names))
        axis.tick_params(labelsize=7, length=0)
    axes[-1].secondary_yaxis("right").set_ticks((np.arange(len(names)) + 0.5) * length - 0.5, names)
    return figure
