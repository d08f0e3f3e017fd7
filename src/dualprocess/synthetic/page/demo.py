"""The top of the demo's page: one picture and one table, in plain words."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from ...pages.page import Plot, Section, Table
from ...pages.style import panels
from ...pages.views import RunView
from ...results import Results
from .plots import METHOD_COLOURS

_MEASURES = {
    "unseen": "Uses new tokens",
    "tail_in_context": "Reads rare tokens",
    "head_in_weights": "Remembers common tokens",
}
_TRAININGS = {
    "vanilla": "Ordinary training",
    "active": "Active forgetting",
    "temporary": "Temporary forgetting",
    "vanilla+prior": "Ordinary training, then a prior",
}
_STORY = (
    "Each small model has to tell nouns from adjectives. It can remember a token's class, or read "
    "it from the token's place in the sentence. Active forgetting redraws the token embeddings "
    "throughout training, and temporary forgetting only at the start. A prior leaves the trained "
    "model as it is, and learns where to draw the embeddings of new and rare tokens."
)
_CAPTION = (
    "The share of test sentences that are answered rightly. New tokens are in no training "
    "sentence. The rarest and the commonest tenth of tokens are tested on sentences whose word "
    "order contradicts their usual class, so that context and memory give different answers. A "
    "model that copies the right tokens but guesses their class scores 50%."
)


def is_demo(results: Sequence[Results]) -> bool:
    return len(results) == 1 and "demo" in results[0].manifest["settings"]


def story(runs: Sequence[RunView]) -> Section:
    picture = Plot("demo", _bars(runs), _CAPTION)
    return Section("Memory, context, or both", [picture, _STORY, table(runs)])


def table(runs: Sequence[RunView]) -> Table:
    rows = [
        [_training(run), *(f"{run.final(metric):.0%}" for metric in _MEASURES)]
        for run in _measured(runs)
    ]
    return Table(["Training", *_MEASURES.values()], rows)


def _measured(runs: Sequence[RunView]) -> list[RunView]:
    return [run for run in runs if not run.curves.empty]


def _training(run: RunView) -> str:
    so_far = "" if run.settings["status"] == "finished" else f" ({run.settings['status']})"
    return _TRAININGS.get(run.label, run.label) + so_far


def _bars(runs: Sequence[RunView]) -> Figure:
    runs = _measured(runs)
    figure, axes = panels(len(_MEASURES), height=0.4 * len(runs) + 0.2, width=3.4)
    figure.set_layout_engine("constrained", w_pad=0.15)  # Room for the longest label.
    colours = [METHOD_COLOURS.get(run.label.rpartition("+")[2], "0.55") for run in runs]
    for axis, (metric, title) in zip(axes, _MEASURES.items(), strict=True):
        values = [run.final(metric) for run in runs]
        bars = axis.barh(list(map(_training, runs)), values, color=colours, height=0.65)
        axis.bar_label(bars, [f"{value:.0%}" for value in values], padding=3)
        axis.set(xlim=(0, 1.2), xticks=[])
        axis.set_title(title, loc="left", fontweight="bold")
        axis.tick_params(labelleft=axis is axes[0], left=False, labelsize=10)
        axis.spines["bottom"].set_visible(False)
        axis.invert_yaxis()
    return figure
