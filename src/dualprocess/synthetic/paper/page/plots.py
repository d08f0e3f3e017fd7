"""Drawing a chart of the paper's: means over seeds, with their standard errors."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ....pages.style import COLOURS, MARKERS, line_style, panels, short_number, with_legend
from ...page.plots import AXIS_NAMES, maps
from ..evidence import Evidence
from ..figures import Chart, Panel, Series

TITLES = {
    "unseen": "New tokens",
    "unseen_fresh": "New tokens, fresh rows",
    "unseen_uniform": "New tokens, from U(0, 1)",
    "unseen_wide": "New tokens, from N(5, 25)",
    "head_in_weights": "Head (top tenth), from memory",
    "frequent_in_weights": "Head (by frequency), from memory",
    "head_in_context": "Head (top tenth), from context",
    "frequent_in_context": "Head (by frequency), from context",
    "tail_in_context": "Tail, from context",
    "head_dual": "Both strategies, top tenth",
    "dual": "Both strategies, by frequency",
    "probe_head": "Probe on the head",
    "probe_tail": "Probe on the tail",
}


def drawable(chart: Chart, evidence: Evidence) -> list[Panel]:
    """The chart's panels that the folder has runs for."""
    return [
        panel
        for panel in chart.panels
        if any(map(evidence.finished, panel.needs or [line.arm for line in panel.lines]))
    ]


def draw(chart: Chart, evidence: Evidence) -> Figure:
    shown = drawable(chart, evidence)
    if chart.kind in AXIS_NAMES:
        runs = [replace(evidence.runs(one.lines[0].arm)[0], label=one.title) for one in shown]
        return maps(runs, chart.kind)
    columns = min(chart.columns, len(shown))
    height, width = (3.8, 7.0) if len(shown) == 1 else (2.0, 11 / chart.columns)
    figure, axes = panels(len(shown), columns=columns, height=height, width=width)
    fill = {"curves": _curves, "bars": _bars, "deciles": _deciles}[chart.kind]
    for index, (panel, axis) in enumerate(zip(shown, axes, strict=True)):
        fill(axis, panel.lines, evidence)
        axis.set(ylim=(-0.04, 1.04), yticks=[0, 0.5, 1])
        row, column = divmod(index, columns)
        _name(axis, panel, shown[row * columns : (row + 1) * columns], row, column)
        if column > 0:
            axis.tick_params(labelleft=False)
        if index < len(shown) - columns:
            axis.set_xlabel("")
    return with_legend(figure)


def _name(axis: Axes, panel: Panel, neighbours: Sequence[Panel], row: int, column: int) -> None:
    """In a grid of conditions by metrics, each is named once, at the edge."""
    metrics = {line.metric for line in panel.lines}
    metric = TITLES.get(metrics.pop(), "") if len(metrics) == 1 else ""
    if metric and all(other.title == panel.title for other in neighbours):
        axis.set_title(metric.replace(", ", ",\n", 1) if row == 0 else "")
        axis.set_ylabel(panel.title.replace("; ", "\n") if column == 0 else "")
    else:
        axis.set_title(f"{panel.title}\n{metric}".strip())
        axis.set_ylabel("Accuracy" if column == 0 else "")


def _curves(axis: Axes, lines: Sequence[Series], evidence: Evidence) -> None:
    for index, line in enumerate(lines):
        if not evidence.finished(line.arm):
            continue
        label = TITLES.get(line.label, line.label)
        _band(axis, evidence.seeds(line.arm, line.metric), label=label, **line_style(index))
        reset = evidence.runs(line.arm)[0].method.reset
        if reset and reset.until:
            axis.axvline(
                reset.until, color="0.6", linewidth=0.8, label="temporary resets stop", zorder=0
            )
    steps = evidence.scale.base.shape.steps
    axis.set_xscale("function", functions=(lambda x: np.sqrt(np.abs(x)), np.square))
    ticks = [float(f"{steps * share:.1g}") for share in (0, 0.08, 0.32)] + [steps]
    axis.set_xticks(ticks, map(short_number, ticks))
    axis.set(xlim=(0, steps), xlabel="Step (square-root scale)")


def _bars(axis: Axes, lines: Sequence[Series], evidence: Evidence) -> None:
    for place, line in enumerate(lines):
        if evidence.finished(line.arm):
            values = evidence.seeds(line.arm, line.metric).iloc[-1]
            colour = COLOURS[0] if line.arm.method.reset else "0.6"
            axis.bar(place, values.mean(), yerr=values.sem(), color=colour)
        else:
            axis.text(place, 0.02, "not run", rotation=90, ha="center", color="0.4")
    axis.set_xticks(range(len(lines)), [line.label for line in lines], rotation=90)
    axis.set_xlim(-0.6, len(lines) - 0.4)


def _deciles(axis: Axes, lines: Sequence[Series], evidence: Evidence) -> None:
    for index, line in enumerate(lines):
        if evidence.finished(line.arm):
            tenths = [evidence.seeds(line.arm, f"decile_{tenth}") for tenth in range(10)]
            values = pd.DataFrame([tenth.to_numpy()[-1] for tenth in tenths])
            marker = MARKERS[index % len(MARKERS)]
            _band(axis, values, label=line.label, marker=marker, markersize=4, **line_style(index))
    axis.set(xticks=range(10), xlabel="Tenth of ranks (0 is commonest)")


def _band(axis: Axes, values: pd.DataFrame, **look: Any) -> None:
    """`values` has a column per seed."""
    mean = values.mean(axis=1)
    axis.plot(mean.index, mean, linewidth=2.2 if look["linestyle"] == ":" else 1.4, **look)
    if len(values.columns) > 1:
        error = values.sem(axis=1)
        axis.fill_between(
            mean.index, mean - error, mean + error, color=look["color"], alpha=0.2, lw=0
        )
