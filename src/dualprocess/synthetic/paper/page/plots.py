"""Drawing the charts that `paper` describes: means over seeds, with their standard errors."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ....pages.style import COLOURS, MARKERS, line_style, panels, short_number, with_legend
from ....pages.views import RunView, finals
from ...page.plots import AXIS_NAMES, maps

KINDS = ("curves", "bars", "deciles", *AXIS_NAMES)
_MOST_TICKS = 400
Runs = Mapping[str, RunView]
_SavedSeries = Mapping[str, Any]


def draw(chart: Mapping[str, Any], runs: Runs) -> Figure:
    """`runs` are the folder's, by name."""
    kind, parts, columns = chart["kind"], chart["panels"], chart["columns"]
    if kind in AXIS_NAMES:
        shown = [replace(runs[part["lines"][0]["runs"][0]], label=part["title"]) for part in parts]
        return maps(shown, kind)
    height = 3.8 if len(parts) == 1 else 2.3
    figure, axes = panels(len(parts), columns=columns, height=height, width=10 / columns)
    for index, (part, axis) in enumerate(zip(parts, axes, strict=True)):
        {"curves": _curves, "bars": _bars, "deciles": _deciles}[kind](axis, part["lines"], runs)
        bottom = {"bars": 0, "curves": -0.05 - 0.025 * len(part["lines"])}.get(kind, -0.03)
        axis.set(title=part["title"], ylim=(bottom, 1.03))
        axis.set_ylabel("" if index % columns else "Accuracy")
        if index < len(parts) - columns:
            axis.set_xlabel("")
    return with_legend(figure)


def _curves(axis: Axes, lines: Sequence[_SavedSeries], runs: Runs) -> None:
    for index, line in enumerate(lines):
        own = [runs[name].curves.reindex(columns=[line["metric"]]) for name in line["runs"]]
        _band(axis, pd.concat(own, axis=1).sort_index(), label=line["label"], **line_style(index))
        if resets := runs[line["runs"][0]].resets():  # A row of ticks, or a bar, for each line.
            marks = list(resets[:: len(resets) // _MOST_TICKS + 1])
            colour, height = line_style(index)["color"], -0.04 - 0.025 * index
            axis.plot(marks, [height] * len(marks), "|", color=colour, markersize=3)
            axis.plot([], [], "|", color="0.4", label="resets")
    steps = runs[lines[0]["runs"][0]].settings["steps"]
    axis.set_xscale("function", functions=(lambda x: np.sqrt(np.abs(x)), np.square))
    ticks = [float(f"{steps * share:.1g}") for share in (0, 0.08, 0.32)] + [steps]
    axis.set_xticks(ticks, map(short_number, ticks))
    axis.set(xlim=(0, steps), xlabel="Step (square-root scale)")


def _bars(axis: Axes, lines: Sequence[_SavedSeries], runs: Runs) -> None:
    for place, line in enumerate(lines):
        values = finals([runs[name] for name in line["runs"]], line["metric"])
        colour = COLOURS[0] if runs[line["runs"][0]].method.techniques else "0.6"
        axis.bar(place, values.mean(), yerr=values.sem(), color=colour)
    axis.set_xticks(range(len(lines)), [line["label"] for line in lines], rotation=90)


def _deciles(axis: Axes, lines: Sequence[_SavedSeries], runs: Runs) -> None:
    for index, line in enumerate(lines):
        own = [runs[name] for name in line["runs"]]
        values = pd.DataFrame([finals(own, f"decile_{tenth}") for tenth in range(10)])
        marker = MARKERS[index % len(MARKERS)]
        _band(axis, values, label=line["label"], marker=marker, markersize=4, **line_style(index))
    axis.set(xticks=range(10), xlabel="Tenth of ranks (0 is commonest)")


def _band(axis: Axes, values: pd.DataFrame, **look: Any) -> None:
    """`values` has a column per seed."""
    mean, error = values.mean(axis=1), values.sem(axis=1)
    axis.plot(mean.index, mean, linewidth=1.3, **look)
    axis.fill_between(mean.index, mean - error, mean + error, color=look["color"], alpha=0.2, lw=0)
