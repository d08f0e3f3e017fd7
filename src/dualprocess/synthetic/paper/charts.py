"""What a figure of `paper` is made of, apart from any drawing: charts, their panels and lines."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, Protocol

from .design import Arm, Scale
from .evidence import Evidence

BY_FREQUENCY = {"head_in_weights": "frequent_in_weights", "head_in_context": "frequent_in_context"}
"""For each metric of the paper's head, its twin on the head as the authors' code draws it."""


class Choice(Protocol):
    """Picks one arm among several. `Evidence` does so by what was run."""

    scale: Scale

    def best(self, arms: Sequence[Arm]) -> Arm: ...

    def first(self, arms: Sequence[Arm]) -> Arm: ...


@dataclass(frozen=True)
class Series:
    label: str
    arm: Arm
    metric: str = ""


@dataclass(frozen=True)
class Panel:
    title: str
    lines: Sequence[Series]
    row: str = ""
    """What the panels of its row have in common."""


@dataclass(frozen=True)
class Chart:
    name: str
    kind: Literal["curves", "deciles", "pca", "tsne", "overview"]
    caption: str
    panels: Sequence[Panel]
    columns: int = 3
    colour: Literal["method", "skew", "dial"] = "method"
    """What a line's colour stands for. In a dial, temporary forgetting gets lighter with N."""
    needs: Sequence[Arm] = ()
    """It is left out unless one of these has been run. By default any of its lines will do."""
    scores: Mapping[str, Arm] = field(default_factory=dict)
    """Arms whose final scores are listed below the chart, by label."""

    @property
    def arms(self) -> list[Arm]:
        return [line.arm for panel in self.panels for line in panel.lines]


@dataclass(frozen=True)
class PaperFigure:
    title: str
    says: str
    """The paper's finding, in our words."""
    charts: Callable[[Choice], Iterator[Chart]]
    saw: Callable[[Evidence], str]


def by_metric(lines: Mapping[str, Arm], metrics: Sequence[str], row: str = "") -> list[Panel]:
    """A panel for each metric, with a line for each arm. Uniform data has no tail to draw."""
    panels = []
    for metric in metrics:
        shown = {name: arm for name, arm in lines.items() if arm.alpha or "tail" not in metric}
        panels.append(Panel("", [Series(name, arm, metric) for name, arm in shown.items()], row))
    return panels


def by_skew(rows: Mapping[str, Sequence[Arm]], metrics: Sequence[str]) -> list[Panel]:
    """A row of panels for each of `rows`, with a line for each skew."""
    return [
        panel
        for row, arms in rows.items()
        for panel in by_metric({skew_name(arm.alpha): arm for arm in arms}, metrics, row)
    ]


def skew_name(alpha: float) -> str:
    return f"alpha {alpha:g}" if alpha else "uniform"
