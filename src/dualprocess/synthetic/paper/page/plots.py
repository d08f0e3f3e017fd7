"""Drawing a chart of the paper's: means over seeds, with their standard errors."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ....pages.style import MARKERS, panels, short_number, with_legend
from ...page.plots import AXIS_NAMES, METHOD_COLOURS, maps, scatter
from ...run import Run
from ..charts import BY_FREQUENCY, Chart, Panel, Series
from ..design import SKEWS
from ..evidence import Evidence
from .diagram import draw_task

TITLES = {
    "unseen": "New tokens",
    "unseen_fresh": "New tokens, freshly drawn",
    "unseen_uniform": "New tokens, from U(0, 1)",
    "unseen_wide": "New tokens, from N(5, 25)",
    "head_in_weights": "Common tokens, from memory",
    "head_in_context": "Common tokens, from context",
    "tail_in_context": "Rare tokens, from context",
    "probe_head": "Probe on the head",
    "probe_tail": "Probe on the tail",
}
_BY_FREQUENCY_KEY = "head by frequency"


def drawable(chart: Chart, evidence: Evidence) -> list[Panel]:
    """The chart's panels that the folder has runs for. A row is drawn whole or not at all."""
    if not any(map(evidence.finished, chart.needs or chart.arms)):
        return []
    run = [p for p in chart.panels if any(evidence.finished(line.arm) for line in p.lines)]
    return [p for p in chart.panels if p in run or (p.row and p.row in {one.row for one in run})]


def draw(chart: Chart, evidence: Evidence) -> Figure:
    shown = drawable(chart, evidence)
    if chart.kind == "overview":
        return _overview(chart, evidence)
    if chart.kind in AXIS_NAMES:
        runs = [replace(evidence.runs(one.lines[0].arm)[0], label=one.title) for one in shown]
        return maps(runs, chart.kind)
    columns = min(chart.columns, len(shown))
    height = 2.2 if len(shown) > columns else 3.0
    width = 10 / max(columns, 1.4)
    figure, axes = panels(len(shown), columns=columns, height=height, width=width)
    for index, (panel, axis) in enumerate(zip(shown, axes, strict=True)):
        (_deciles if chart.kind == "deciles" else _curves)(axis, chart, panel.lines, evidence)
        axis.set(ylim=(-0.04, 1.04), yticks=[0, 0.5, 1])
        if index < columns:
            axis.set_title(TITLES.get(panel.lines[0].metric, ""))
        if index % columns == 0:
            axis.set_ylabel(f"{panel.row}\nAccuracy".strip())
        if index < len(shown) - columns:
            axis.set_xlabel("")
    if any(panel.lines[0].metric in BY_FREQUENCY for panel in shown):
        axes[-1].plot([], [], "--", color="0.3", label=_BY_FREQUENCY_KEY)
    return with_legend(figure)


def _overview(chart: Chart, evidence: Evidence) -> Figure:
    new_tokens, embeddings = chart.panels
    figure, (task, curves, points) = panels(3, height=2.8, width=3.6)
    draw_task(task)
    _curves(curves, chart, new_tokens.lines, evidence)
    curves.set(title=TITLES["unseen"], ylabel="Accuracy", ylim=(-0.04, 1.04), yticks=[0, 0.5, 1])
    scatter(points, evidence.runs(embeddings.lines[0].arm)[0], "tsne")
    points.set_title(embeddings.title)
    return with_legend(figure)


def _colour(chart: Chart, lines: Sequence[Series], line: Series) -> Any:
    arm = line.arm
    if chart.colour == "skew":
        return colormaps["viridis"](0.85 * SKEWS.index(arm.alpha) / (len(SKEWS) - 1))
    if chart.colour == "dial" and arm.kind == "temporary":
        dial = [other for other in lines if other.arm.kind == "temporary"]
        return colormaps["Greens"](0.95 - 0.6 * dial.index(line) / len(dial))
    return METHOD_COLOURS[arm.kind] if arm.weight_decay == Run.weight_decay else "black"


def _curves(axis: Axes, chart: Chart, lines: Sequence[Series], evidence: Evidence) -> None:
    for line in (line for line in lines if evidence.finished(line.arm)):
        look: dict[str, Any] = {"color": _colour(chart, lines, line)}
        if line.arm.kind == "prior":  # It is measured at a few steps.
            look |= {"marker": "o", "markersize": 3.5, "clip_on": False}
        _band(axis, evidence.seeds(line.arm, line.metric), label=line.label, **look)
        if line.metric in BY_FREQUENCY:
            by_frequency = evidence.seeds(line.arm, BY_FREQUENCY[line.metric])
            _band(axis, by_frequency, linestyle="--", linewidth=1.0, **look)
    steps = evidence.scale.base.shape.steps
    axis.set_xscale("function", functions=(lambda x: np.sqrt(np.abs(x)), np.square))
    ticks = [float(f"{steps * share:.1g}") for share in (0, 0.08, 0.32)] + [steps]
    axis.set_xticks(ticks, map(short_number, ticks))
    axis.set(xlim=(0, steps), xlabel="Training step (square-root scale)")


def _deciles(axis: Axes, chart: Chart, lines: Sequence[Series], evidence: Evidence) -> None:
    for line, marker in zip(lines, MARKERS, strict=False):
        if evidence.finished(line.arm):
            tenths = [evidence.seeds(line.arm, f"decile_{tenth}") for tenth in range(10)]
            values = pd.DataFrame([tenth.to_numpy()[-1] for tenth in tenths])
            colour = _colour(chart, lines, line)
            _band(axis, values, label=line.label, color=colour, marker=marker, markersize=4)
    axis.set(xticks=range(10), xlabel="Tenth of ranks (0 is commonest)")


def _band(axis: Axes, values: pd.DataFrame, **look: Any) -> None:
    """The mean of the columns of `values`, one for each seed, in a band of one standard error."""
    mean = values.mean(axis=1)
    axis.plot(mean.index, mean, **{"linewidth": 1.5, **look})
    if len(values.columns) > 1:
        error = values.sem(axis=1)
        axis.fill_between(
            mean.index, mean - error, mean + error, color=look["color"], alpha=0.2, lw=0
        )
