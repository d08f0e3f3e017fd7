"""The figures of a `tokens` report."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.ticker import FuncFormatter

from ...pages.series import step_axis
from ...pages.style import COLOURS, MARKERS, line_style, panels, short_number, with_legend
from ...results.token_files import LOOKS_UNUSED
from .saved import Band

_KINDS = ("ordinary", "byte", "unreachable", "special", "padding")


def scores_by_id(audit: pd.DataFrame, names: Mapping[int, str]) -> Figure:
    """The tokens in `names` are labelled above the panel, as the worst lie close together."""
    figure, (panel,) = panels(1, height=4.2, width=8)
    for place, token in enumerate(sorted(names)):
        panel.annotate(
            _drawable(names[token]),
            (token, audit["score"][token]),
            xytext=((place + 0.3) / len(names), 1.15),
            textcoords="axes fraction",
            rotation=40,
            fontsize=8,
            arrowprops={"arrowstyle": "-", "color": "grey", "linewidth": 0.4, "relpos": (0, 0)},
        )
    for index, kind in enumerate(_KINDS):
        _points(panel, audit[audit["kind"] == kind], "id", "score", kind, index)
    _points(panel, audit[audit["verified"].eq(1).fillna(False)], "id", "score", "verified", 6)
    _score_axis(panel)
    panel.set_xlabel("Token id")
    panel.xaxis.set_major_formatter(FuncFormatter(lambda value, _: short_number(value)))
    return with_legend(figure)


def against_count(audit: pd.DataFrame) -> Figure:
    """The score, and the reliance if any was measured."""
    audit = audit[audit["kind"].isin(["ordinary", "byte"])]
    columns = ["score", "reliance"] if audit["reliance"].count() else ["score"]
    figure, axes = panels(len(columns), height=3.2, width=4.4)
    for panel, column in zip(axes, columns, strict=True):
        _points(panel, audit[~audit["undertrained"]], "count", column, "trained", 0)
        _points(panel, audit[audit["undertrained"]], "count", column, "undertrained", 1)
        panel.set_xscale("symlog", linthresh=1, linscale=0.4)
        panel.xaxis.set_major_formatter(FuncFormatter(lambda value, _: short_number(value)))
        panel.set(xlabel="Count in the text", ylabel="Reliance (nats per use)")
        panel.set_xlim(-0.3, 1.5 * max(audit["count"].max(), 1))
    _score_axis(axes[0])
    return with_legend(figure)


def bands_by_step(bands: Sequence[Band]) -> Figure:
    figure, (leaning, scores) = panels(2, height=3.2, width=4.4)
    for index, band in enumerate(bands):
        look = {**line_style(index), "marker": MARKERS[index % len(MARKERS)], "markersize": 3}
        scores.plot(band.score.index, band.score, label=f"count {band.label}", **look)
        leaning.plot(band.reliance.index, band.reliance, **look)
        low, high = band.reliance - band.error, band.reliance + band.error
        leaning.fill_between(low.index, low, high, color=look["color"], alpha=0.2, linewidth=0)
    leaning.set_ylabel("Mean reliance (nats per use)")
    scores.set_ylabel("Median score")
    for panel in (leaning, scores):
        step_axis(panel, bands[0].score.index.tolist())
    return with_legend(figure)


def _drawable(name: str) -> str:
    """No font has every token's letters."""
    known = get_font(findfont(FontProperties())).get_charmap()
    name = "".join(letter if ord(letter) in known else f"⟨U+{ord(letter):04X}⟩" for letter in name)
    return name if len(name) <= 22 else f"{name[:21]}…"


def _points(panel: Axes, rows: pd.DataFrame, x: str, y: str, label: str, index: int) -> None:
    if count := rows[y].count():
        size, alpha = (1.5, 0.4) if count > 2_000 else (3.5, 0.8)
        look: dict[str, Any] = {
            "markersize": size,
            "alpha": alpha,
            "markeredgewidth": 0,
            "color": COLOURS[index],
        }
        panel.plot(rows[x], rows[y], MARKERS[index], label=label, rasterized=True, **look)


def _score_axis(panel: Axes) -> None:
    panel.axhline(LOOKS_UNUSED, color="grey", linestyle=":", linewidth=1, zorder=0)
    panel.set_ylabel("Score (higher is less trained)")
