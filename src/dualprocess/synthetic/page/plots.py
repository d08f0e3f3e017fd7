"""The figures of synthetic runs. Each has one panel per run."""

import textwrap
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ...pages.style import COLOURS, line_style, panels, with_legend
from ...pages.views import RunView

AXIS_NAMES = {"pca": "Component", "tsne": "t-SNE"}
_MOST_RESET_LINES = 40
_GROUPS: dict[str, dict[str, Any]] = {
    "head_nouns": {"color": COLOURS[0], "marker": "o"},
    "head_adjectives": {"color": COLOURS[1], "marker": "^"},
    "tail_nouns": {"edgecolor": COLOURS[5], "facecolor": "none", "marker": "o"},
    "tail_adjectives": {"edgecolor": COLOURS[4], "facecolor": "none", "marker": "^"},
    "unseen": {"color": "black", "marker": "x"},
}


def curves(runs: Sequence[RunView], metrics: Sequence[str]) -> Figure:
    """Accuracy through training, with resets marked."""
    figure, axes = run_panels(runs, "Training step", "Accuracy")
    for run, axis in zip(runs, axes, strict=True):
        for index, metric in enumerate(metrics):
            if metric in run.curves:
                axis.plot(run.curves.index, run.curves[metric], label=metric, **line_style(index))
        mark_resets(axis, run)
    return with_legend(figure)


def mark_resets(axis: Axes, run: RunView) -> None:
    """Also sets the limits of a panel of shares by step."""
    resets = run.resets()
    if len(resets) > _MOST_RESET_LINES:
        axis.axvspan(resets[0], resets[-1], color="0.9", label="frequent resets", zorder=0)
    elif resets:
        axis.vlines(list(resets), -1, 2, color="0.75", linewidth=0.8, label="reset", zorder=0)
    axis.set(xlim=(0, run.settings["steps"]), ylim=(-0.03, 1.03))
    axis.xaxis.set_major_locator(MaxNLocator(4, integer=True))


def deciles(runs: Sequence[RunView]) -> Figure:
    """The last evaluation's accuracy by tenth of ranks."""
    figure, axes = run_panels(runs, "Tenth of ranks (0 is commonest)", "Accuracy")
    for run, axis in zip(runs, axes, strict=True):
        axis.bar(range(10), [run.final(f"decile_{tenth}") for tenth in range(10)])
        axis.set(xticks=range(10), xlim=(-0.6, 9.6), ylim=(0, 1.03))
    return figure


def maps(runs: Sequence[RunView], method: str) -> Figure:
    """The rows of the final table, as `method` placed them."""
    figure, axes = run_panels(runs, f"{AXIS_NAMES[method]} 1", f"{AXIS_NAMES[method]} 2")
    for run, axis in zip(runs, axes, strict=True):
        saved = run.embedding_maps()
        for group, look in _GROUPS.items():
            if (points := saved.get(f"{method}/{group}")) is not None:
                x, y = points.T
                axis.scatter(x, y, s=14, linewidths=0.8, label=group.replace("_", " "), **look)
    return with_legend(figure)


def run_panels(runs: Sequence[RunView], x: str, y: str) -> tuple[Figure, list[Axes]]:
    figure, axes = panels(len(runs), columns=2 if len(runs) == 4 else 3)
    for run, axis in zip(runs, axes, strict=True):
        axis.set(title=textwrap.fill(run.label, 40, max_lines=4), xlabel=x, ylabel=y)
    return figure, axes
