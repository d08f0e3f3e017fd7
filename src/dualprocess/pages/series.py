"""What the pages about a series of checkpoints share."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from ..results import Results
from .style import short_number


def repeats(folder: Results) -> dict[str, str]:
    """Each checkpoint that has the weights of another in its series, with the one that is kept.

    That is the earliest, unless the last step is among them: published series have served their
    final weights under early steps.
    """
    steps = folder.metrics.groupby("run")["step"].first()
    runs = folder.runs.reindex(columns=["run", "model", "fingerprint"]).join(steps, "run", "inner")
    found: dict[str, str] = {}
    for _, series in runs.sort_values("step", kind="stable").groupby("model"):
        for _, same in series.groupby("fingerprint"):
            final = same[same["step"] == series["step"].max()]
            kept = (final if len(final) else same)["run"].iloc[0]
            found |= {run: kept for run in same["run"] if run != kept}
    return found


def step_axis(panel: Axes, steps: Sequence[int]) -> None:
    """Put steps on the x-axis: in logarithms, if most would crowd into its first tenth."""
    first, last = min(steps), max(steps)
    if np.median(steps) < last / 10:
        least = min(step for step in steps if step > 0)
        panel.set_xscale("symlog", linthresh=10 ** np.floor(np.log10(least)), linscale=0.5)
        panel.xaxis.set_minor_locator(NullLocator())
        panel.set_xlim(first * 0.8 if first else -least / 5, last * 1.3)
    else:
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        panel.set_xlim(first - (last - first) / 25, last + (last - first) / 25)
    panel.xaxis.set_major_formatter(FuncFormatter(lambda step, _: short_number(step)))
    panel.set_xlabel("Step")
