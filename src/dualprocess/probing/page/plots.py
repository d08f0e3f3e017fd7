"""The figures of a probe report."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ...pages.series import step_axis
from ...pages.style import MARKERS, line_style, panels, short_number, with_legend
from .curves import GAINS, NO_LAYER, SYLLOGISMS, Curves, in_words

Band = tuple[pd.Series, pd.Series]
_LEAST_SPAN = 0.1
SWITCHES = ("head_switch", "tail_switch")
_STEP_PANELS = {
    "Unseen tokens": ("unseen", "unseen_subwords", "unseen_prior"),
    "Gain over layer 0": GAINS,
    "Switched words, scored by place": SWITCHES,
}
_LAYER_PANELS = {"Words in their usual places": ("head", "tail", "dev"), **_STEP_PANELS}


def strategy_by_layer(model: Curves) -> Figure:
    figure, axes = panels(len(_LAYER_PANELS), columns=2)
    for panel, (title, metrics) in zip(axes, _LAYER_PANELS.items(), strict=True):
        for index, metric in enumerate(_with_twins(model, metrics)):
            low, high = (end.iloc[-1] for end in model.interval(metric))
            line(panel, model.final(metric), (low, high), index, in_words(metric))
        strategy_panel(panel, title, metrics)
        _layer_axis(panel)
    return figure


def strategy_by_step(model: Curves) -> Figure:
    """All the sets of the strategy test through training, at the layer where it is read."""
    figure, axes = panels(len(_STEP_PANELS))
    for panel, (title, metrics) in zip(axes, _STEP_PANELS.items(), strict=True):
        for index, metric in enumerate(_with_twins(model, metrics)):
            _by_step(panel, model, metric, model.layer, index, in_words(metric))
        strategy_panel(panel, title, metrics)
        step_axis(panel, model.steps)
    return figure


def layers_by_step(model: Curves, titles: Mapping[str, str]) -> Figure:
    """A panel for each metric in `titles`, with a line for each layer."""
    figure, axes = panels(len(titles), height=3, width=4)
    layers = model.layers("dev")
    colours = _colour_bar(figure, axes, "Layer", layers)
    for panel, (metric, title) in zip(axes, titles.items(), strict=True):
        for layer, colour in zip(layers, colours, strict=True):
            means = model.means[metric][layer]
            line(panel, means, _spread(means, model.errors[metric][layer]), 0, "", color=colour)
        panel.set_title(title)
        _accuracy_axis(panel)
        step_axis(panel, model.steps)
    return figure


def series_compared(models: Sequence[Curves], metrics: Sequence[str]) -> Figure:
    """A panel per metric. Those of the strategy test are read at each model's own layer."""
    figure, axes = panels(len(metrics), height=3)
    for panel, metric in zip(axes, metrics, strict=True):
        for index, model in enumerate(models):
            layer = NO_LAYER if metric in SYLLOGISMS else model.layer
            label = model.name if layer == NO_LAYER else f"{model.name}, layer {layer}"
            _by_step(panel, model, metric, layer, index, label)
        panel.set_title(in_words(metric))
        _accuracy_axis(panel)
        step_axis(panel, [step for model in models for step in model.steps])
    return with_legend(figure)


def tasks_by_layer(models: Sequence[Curves]) -> Figure:
    tasks = list(dict.fromkeys(task for model in models for task in model.tasks))
    figure, axes = panels(len(tasks), height=2.3)
    for panel, task in zip(axes, tasks, strict=True):
        for index, model in enumerate(models):
            if task in model.tasks:
                band = _spread(model.final(task), model.errors[task].iloc[-1])
                line(panel, model.final(task), band, index, model.name)
                _task_panel(panel, model, task)
    return with_legend(figure)


def pushdown_by_layer(model: Curves) -> Figure:
    """A panel for each task, with a line for each step."""
    figure, axes = panels(len(model.tasks), height=2.3)
    colours = dict(zip(model.steps, _colour_bar(figure, axes, "Step", model.steps), strict=True))
    for panel, task in zip(axes, model.tasks, strict=True):
        means, errors = model.means[task].T, model.errors[task].T
        for step in means.columns:
            band = _spread(means[step], errors[step])
            line(panel, means[step], band, 0, "", color=colours[int(step)], marker="")
        _task_panel(panel, model, task)
        _widen(panel)
    return figure


def pushdown_by_step(model: Curves, tasks: Sequence[str]) -> Figure:
    figure, axes = panels(len(tasks), height=1.9)
    for panel, task in zip(axes, tasks, strict=True):
        _by_step(panel, model, f"{task}_pushdown", NO_LAYER, 0, "")
        panel.set(
            title=in_words(task),
            ylabel="Earliest layer",
            ylim=(-0.4, model.means[task].shape[1] - 0.6),
        )
        panel.yaxis.set_major_locator(MaxNLocator(5, integer=True))
        step_axis(panel, model.steps)
    return figure


def _with_twins(model: Curves, metrics: Sequence[str]) -> list[str]:
    """Those of `metrics` that the folder has, then their twins over varied templates."""
    saved = [metric for metric in metrics if metric in model.means]
    return list(dict.fromkeys([*saved, *map(model.sturdiest, saved)]))


def _spread(means: pd.Series, errors: pd.Series) -> Band:
    return means - errors, means + errors


def line(
    panel: Axes, means: pd.Series, band: Band | None, index: int, label: str, **look: Any
) -> None:
    """Draw `means` against their index, in the look of the panel's `index`-th line."""
    look = {**line_style(index), "marker": MARKERS[index % len(MARKERS)], **look}
    if label:  # Without the space, matplotlib would hide a name that starts with `_`.
        look["label"] = f" {label}" if len(label) <= 90 else f"...{label[-87:]}"
    places = np.asarray(means.index, float)
    panel.plot(places, np.asarray(means, float), markersize=3, linewidth=1.3, **look)
    if band is not None and band[0].notna().any():
        low, high = (np.asarray(end, float) for end in band)
        panel.fill_between(places, low, high, color=look["color"], alpha=0.15, linewidth=0)


def curve_by_step(model: Curves, metric: str, layer: int) -> tuple[pd.Series, Band]:
    """The means, and a band: a standard error over seeds or, with one seed, the 95% interval."""
    frames = model.means[metric], model.errors[metric], *model.interval(metric)
    means, errors, low, high = (frame[layer].reindex(model.steps) for frame in frames)
    has_interval = model.seeds == 1 and layer != NO_LAYER
    return means, (low, high) if has_interval else _spread(means, errors)


def _by_step(panel: Axes, model: Curves, metric: str, layer: int, index: int, label: str) -> None:
    line(panel, *curve_by_step(model, metric, layer), index, label)


def strategy_panel(panel: Axes, title: str, metrics: Sequence[str]) -> None:
    if metrics == GAINS:
        _reference(panel, 0)
        panel.set_ylabel("Difference in accuracy")
    else:
        _accuracy_axis(panel)
    panel.set_title(title)
    panel.legend(fontsize=8)


def _task_panel(panel: Axes, model: Curves, task: str) -> None:
    _reference(panel, model.final(f"{task}_baseline")[NO_LAYER])
    panel.set(title=in_words(task), ylabel="Spearman" if task in ("depth", "dist") else "Accuracy")
    _layer_axis(panel)


def _widen(panel: Axes) -> None:
    """Keep the y-axis from magnifying differences too small to matter."""
    low, high = panel.get_ylim()
    missing = max(_LEAST_SPAN - (high - low), 0)
    panel.set_ylim(low - missing / 2, high + missing / 2)


def _reference(panel: Axes, value: float) -> None:
    panel.axhline(value, color="grey", linestyle=":", linewidth=1, zorder=0)


def _accuracy_axis(panel: Axes) -> None:
    _reference(panel, 0.5)
    panel.set(ylabel="Accuracy", ylim=(-0.03, 1.03))


def _layer_axis(panel: Axes) -> None:
    panel.set_xlabel("Layer")
    panel.xaxis.set_major_locator(MaxNLocator(7, integer=True))


def _colour_bar(figure: Figure, axes: Sequence[Axes], title: str, values: list[int]) -> np.ndarray:
    """One colour per value, from light to dark, evenly spaced whatever the values are."""
    count = len(values)
    colours = matplotlib.colormaps["viridis"](np.linspace(0.92, 0, count))
    scale = ScalarMappable(BoundaryNorm(np.arange(count + 1) - 0.5, count), ListedColormap(colours))
    bar = figure.colorbar(scale, ax=list(axes), label=title, aspect=30)
    ticks = np.unique(np.linspace(0, count - 1, min(count, 13)).round().astype(int))
    bar.set_ticks(ticks.tolist(), labels=[short_number(values[tick]) for tick in ticks])
    bar.minorticks_off()
    return colours
