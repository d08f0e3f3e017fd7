"""The figures of language runs. Each has one line per run."""

import textwrap
from collections.abc import Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from ...common.errors import InputError
from ...pages.style import MARKERS, line_style, panels, short_number, with_legend
from ...pages.views import RunView
from ...results.folder_format import RUNS
from .metrics import TITLES

_CHANCE = {"copy": 0.1, "syllogism": 0.5}
_MOST_TICKS = 60


def error(run: RunView, metric: str) -> pd.Series:
    """The standard error of an accuracy over the run's prompts, at each evaluation."""
    share = run.curves[metric]
    return (share * (1 - share) / prompts(run)) ** 0.5


def prompts(run: RunView) -> int:
    """How many prompts each of the run's tests had."""
    if not run.settings.get("examples"):
        raise InputError(f"{run.folder / RUNS}, run {run.label!r}: the column examples is missing")
    return run.settings["examples"]


def curves(runs: Sequence[RunView], metrics: Sequence[str], unit: str) -> Figure:
    figure, axes = panels(len(metrics), columns=2 if len(metrics) == 4 else 3)
    for metric, axis in zip(metrics, axes, strict=True):
        chance = _CHANCE.get(metric.removesuffix("_unseen"))
        for index, run in enumerate(runs):
            if metric not in run.curves:
                continue
            values, look = run.curves[metric], line_style(index)
            axis.plot(values.index, values, label=_label(run), marker=".", **look)
            _mark_resets(axis, run.resets(), index, look["color"])
            if chance:
                low, high = values - error(run, metric), values + error(run, metric)
                axis.fill_between(values.index, low, high, color=look["color"], alpha=0.15, lw=0)
        if chance:
            axis.axhline(chance, color="0.5", linestyle=":", linewidth=1)
            axis.set_ylim(0, 1.03)
        elif unit.startswith("Loss"):
            ends = [run.final(metric) for run in runs if run.final(metric) < float("inf")]
            top = 1.6 * max(ends, default=0)
            if 0 < top < axis.get_ylim()[1]:
                axis.set_ylim(min(ends) * 0.9, top)  # A large table's first losses are huge.
        axis.set(title=TITLES[metric], xlabel="Training step", ylabel=unit)
        axis.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        axis.xaxis.set_major_formatter(FuncFormatter(lambda step, _: short_number(step)))
    return with_legend(figure)


def deciles(runs: Sequence[RunView]) -> Figure:
    figure, (axis,) = panels(1)
    for index, run in enumerate(runs):
        losses = [run.final(f"decile_{tenth}_loss") for tenth in range(10)]
        marker = MARKERS[index % len(MARKERS)]
        axis.plot(range(10), losses, label=_label(run), marker=marker, ms=4, **line_style(index))
    axis.set(xticks=range(10), xlabel="Tenth of ranks (0 is commonest)", ylabel="Loss (nats)")
    return with_legend(figure)


def _mark_resets(axis: Axes, steps: range, row: int, colour: str) -> None:
    """A tick for each along the bottom, or a bar where they are too many to tell apart."""
    many = len(steps) > _MOST_TICKS
    marks = [steps[0], steps[-1]] if many else list(steps)
    look: dict[str, Any] = {"lw": 3} if many else {"ls": "", "marker": "|", "ms": 4}
    heights = [0.02 + 0.03 * (row % 4)] * len(marks)
    axis.plot(marks, heights, color=colour, transform=axis.get_xaxis_transform(), **look)


def _label(run: RunView) -> str:
    return " " + textwrap.fill(run.label, 40, max_lines=2)  # A leading "_" would hide it.
