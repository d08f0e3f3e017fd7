"""The figures of lab runs. A line is the mean over seeds, in a band that spans them."""

import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from ...pages.comparison import Replicates
from ...pages.style import COLOURS, line_style, panels, short_number, with_legend
from ...pages.views import RunView
from .notes import WORDS

AXIS_NAMES = {"pca": "Component", "tsne": "t-SNE"}
METHOD_COLOURS = {
    "vanilla": COLOURS[0],
    "active": COLOURS[1],
    "temporary": COLOURS[2],
    "prior": COLOURS[3],
    "aliasing": COLOURS[4],
    "by_rarity": COLOURS[5],
    "control": "0.55",
}
Line = Callable[[RunView], pd.Series]
"""A run's values, by their places on the x axis."""
_MOST_RESET_LINES = 40
_GROUPS: dict[str, dict[str, Any]] = {
    "head_nouns": {"color": "#5E3C99", "marker": "o"},
    "head_adjectives": {"color": "#A6761D", "marker": "^"},
    "tail_nouns": {"edgecolor": "#9E8CCB", "facecolor": "none", "marker": "o"},
    "tail_adjectives": {"edgecolor": "#D8B365", "facecolor": "none", "marker": "^"},
    "unseen": {"color": "black", "marker": "x"},
}


def curves(groups: Sequence[Replicates], metrics: Sequence[str]) -> Figure:
    """A panel for each setting, with its metrics through training and its resets."""
    figure, axes = _share_panels([group.label for group in groups], "Training step", "Accuracy")
    for group, axis in zip(groups, axes, strict=True):
        for index, metric in enumerate(metrics):
            _band(axis, group, by_step(metric), WORDS.get(metric, metric), index)
        resets = group.first.resets()
        if len(resets) > _MOST_RESET_LINES:
            axis.axvspan(resets[0], resets[-1], color="0.9", label="Frequent resets", zorder=0)
        elif resets:
            axis.vlines(list(resets), -1, 2, color="0.75", linewidth=0.8, label="Reset", zorder=0)
        axis.set_xlim(0, group.first.settings["steps"])
    return with_legend(figure)


def compared(
    groups: Sequence[Replicates], lines: Mapping[str, Line], x: str, y: str, *, log: bool = False
) -> Figure:
    """A panel for each of `lines`, by title, with all settings in it."""
    figure, axes = _share_panels(list(lines), x, y)
    for line, axis in zip(lines.values(), axes, strict=True):
        for index, group in enumerate(groups):
            _band(axis, group, line, textwrap.fill(group.label, 40, max_lines=3), index)
        if log:
            places = line(groups[0].first).index
            axis.set_xscale("log")
            axis.set_xticks(places, map(short_number, places))
            axis.minorticks_off()
    return with_legend(figure)


def by_step(metric: str) -> Line:
    return lambda run: run.curves.reindex(columns=[metric])[metric]


def by_tenth(run: RunView) -> pd.Series:
    return pd.Series([run.final(f"decile_{tenth}") for tenth in range(10)])


def maps(runs: Sequence[RunView], method: str) -> Figure:
    """Each run's final embeddings, as `method` placed them."""
    name = AXIS_NAMES[method]
    figure, axes = _titled_panels([run.label for run in runs], f"{name} 1", f"{name} 2")
    for run, axis in zip(runs, axes, strict=True):
        scatter(axis, run, method)
    return with_legend(figure)


def scatter(axis: Axes, run: RunView, method: str) -> None:
    """One run's final embeddings, by group."""
    saved = run.embedding_maps()
    for group, look in _GROUPS.items():
        if (points := saved.get(f"{method}/{group}")) is not None:
            x, y = points.T
            axis.scatter(x, y, s=14, linewidths=0.8, label=group.replace("_", " "), **look)
    axis.set(xticks=[], yticks=[])


def _band(axis: Axes, group: Replicates, line: Line, label: str, index: int) -> None:
    seeds = pd.concat(map(line, group.runs), axis=1).sort_index().dropna(how="all")
    if seeds.empty:
        return
    seeds = seeds.interpolate("index", limit_area="inside")  # Folders may evaluate at other steps.
    look = line_style(index)
    if group.first.settings.get("prior"):  # It is measured at one step, or a few.
        look |= {"marker": "o", "clip_on": False}
    axis.plot(seeds.index, seeds.mean(axis=1), label=label, **look)
    if len(group.runs) > 1:
        ends = seeds.min(axis=1), seeds.max(axis=1)
        axis.fill_between(seeds.index, *ends, color=look["color"], alpha=0.2, linewidth=0)


def _share_panels(titles: Sequence[str], x: str, y: str) -> tuple[Figure, list[Axes]]:
    figure, axes = _titled_panels(titles, x, y)
    for axis in axes:
        axis.set(ylim=(-0.03, 1.03), yticks=[0, 0.5, 1])
        axis.grid(axis="y", color="0.85", linewidth=0.5)
        axis.xaxis.set_major_locator(MaxNLocator(3, integer=True, steps=[1, 2, 3, 5, 10]))
        axis.xaxis.set_major_formatter(FuncFormatter(lambda value, _: short_number(value)))
    return figure, axes


def _titled_panels(titles: Sequence[str], x: str, y: str) -> tuple[Figure, list[Axes]]:
    columns = 2 if len(titles) == 4 else 3
    figure, axes = panels(
        len(titles), columns=columns, width=10 / min(columns, max(len(titles), 2))
    )
    for index, (title, axis) in enumerate(zip(titles, axes, strict=True)):
        axis.set_title(textwrap.fill(title, 40, max_lines=4))
        axis.set_xlabel(x if index >= len(titles) - columns else "")
        axis.set_ylabel("" if index % columns else y)
    return figure, axes
