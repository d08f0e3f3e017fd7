"""The look that all figures share."""

import math
from contextlib import AbstractContextManager
from typing import Any

import matplotlib
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

# Okabe and Ito's palette, which stays distinct under colour blindness. Dashes and markers repeat
# the distinction, so colour never carries it alone.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
DASHES = ("-", "--", "-.", ":")
MARKERS = ("o", "s", "^", "D", "v", "P", "X")


def style() -> AbstractContextManager[None]:
    """The settings under which figures are drawn and saved. `$` in a label is plain text."""
    settings: dict[Any, Any] = {
        "axes.prop_cycle": cycler(color=COLOURS),
        "axes.spines.right": False,
        "axes.spines.top": False,
        "axes.titlesize": 10,
        "axes.titley": 1.0,  # Left to matplotlib, it measures every tick label at each draw.
        "figure.autolayout": False,
        "figure.constrained_layout.use": False,
        "font.size": 9,
        "image.cmap": "cividis",
        "legend.frameon": False,
        "pdf.fonttype": 42,
        "text.parse_math": False,
        "text.usetex": False,
    }
    return matplotlib.rc_context(settings)


def line_style(index: int) -> dict[str, Any]:
    """Keyword arguments that set the `index`-th line of a plot apart."""
    return {"color": COLOURS[index % len(COLOURS)], "linestyle": DASHES[index % len(DASHES)]}


def panels(
    count: int, *, columns: int = 3, height: float = 2.6, width: float = 3.3
) -> tuple[Figure, list[Axes]]:
    """A figure with `count` panels, filled row by row. It is not registered with pyplot."""
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(max(width * columns, 6.6), height * rows + 0.5), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def with_legend(figure: Figure) -> Figure:
    """One legend under all panels."""
    handles: dict[str, Artist] = {}
    for axis in figure.axes:
        handles |= {
            label: handle for handle, label in zip(*axis.get_legend_handles_labels(), strict=True)
        }
    if handles:
        longest = max(len(line) for label in handles for line in label.split("\n"))
        inches = 0.6 + 0.07 * longest  # A key, and its text in the style's font.
        fitting = max(int(figure.get_figwidth() / inches), 1)
        columns = math.ceil(len(handles) / math.ceil(len(handles) / fitting))  # Even rows.
        place: Any = "outside lower center"  # Missing from matplotlib's annotations.
        figure.legend(handles.values(), handles.keys(), loc=place, ncols=columns)
    return figure


def short_number(number: float) -> str:
    for size, letter in ((1e6, "M"), (1e3, "k")):
        if number >= size:
            return f"{number / size:.4g}{letter}"
    return f"{number:g}"
