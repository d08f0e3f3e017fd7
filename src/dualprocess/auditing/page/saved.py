"""What a `tokens` folder holds beside tokens.csv: the note, and the metrics of a series."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from ...pages.series import repeats
from ...results import Results
from ...results.notes import read_note

_LISTING = {
    **dict.fromkeys(("source", "basis"), str),
    **dict.fromkeys(("suspects", "confirmed", "controls", "controls_repeated"), int),
    "predicts": bool,
    "unknown": int | None,
    "examples": [{"id": int, "before": str, "after": str}],
}
_NOTE = {"table?": _LISTING, "signatures?": {str: str | None}, "gaps?": {str: str}}
_LEAST_RELIANCE = 0.05  # Nats per use.


class Band(NamedTuple):
    """The tokens whose counts have the same number of digits. Each series is by step."""

    digits: int
    score: pd.Series
    reliance: pd.Series
    error: pd.Series
    measured: pd.Series

    @property
    def label(self) -> str:
        return f"{10 ** (self.digits - 1):,} to {10**self.digits - 1:,}" if self.digits else "none"

    @property
    def moved_at(self) -> int | None:
        """The step from which reliance stays over half of its last value, if that is clear of 0."""
        last, error = self.reliance.iloc[-1], self.error.iloc[-1]
        if not (last > _LEAST_RELIANCE and last > 2 * error):
            return None
        stays = (self.reliance >= last / 2)[::-1].cummin()
        return int(stays[stays].index.min())


def note(folder: Path) -> dict[str, Any]:
    return {"signatures": {}, "gaps": {}, **(read_note(folder, "tokens", _NOTE) or {})}


def by_step(results: Results) -> pd.DataFrame:
    """Steps down, metrics across. Checkpoints that repeat another's weights are left out."""
    metrics = results.metrics[~results.metrics["run"].isin(repeats(results))]
    return metrics.pivot_table("value", "step", "metric")


def bands(curves: pd.DataFrame) -> list[Band]:
    """The commonest first."""
    names = (re.fullmatch("band_([0-9]{1,2})_score", name) for name in curves.columns)
    found = []
    for digits in sorted((int(name[1]) for name in names if name), reverse=True):
        columns = [
            f"band_{digits}_{x}" for x in ("score", "reliance", "reliance_error", "measured")
        ]
        found.append(Band(digits, *(one for _, one in curves.reindex(columns=columns).items())))
    return found
