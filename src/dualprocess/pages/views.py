"""Training runs as the report needs them, apart from any drawing."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..common.errors import InputError
from ..common.methods import Method
from ..common.settings import convert
from ..results import Results
from ..results.folder_format import METRICS, RUNS
from ..results.notes import read_arrays
from .page import Section, Table

_NEEDED: dict[str, Any] = {"method": str, "status": str, "last_step": int, "steps": int}
_NEEDED |= dict.fromkeys(("every", "start", "until"), int | None)


@dataclass(frozen=True)
class RunView:
    """One run. `label` is its name, after its folder's when several folders are compared."""

    label: str
    folder: Path
    settings: dict[str, Any]
    method: Method
    curves: pd.DataFrame
    """One row per evaluated step, one column per metric."""
    inputs: dict[str, str] = field(default_factory=dict)
    """For a setting that names a file, what the file held, where the manifest says."""

    def final(self, metric: str) -> float:
        """The value at the last evaluation, or NaN if there is none."""
        return float(self.curves[metric].iloc[-1]) if metric in self.curves else math.nan

    def resets(self) -> range:
        """The steps of the resets so far."""
        return self.method.resets(int(self.settings["last_step"]))

    def embedding_maps(self) -> dict[str, np.ndarray]:
        """Points by `METHOD/GROUP`; empty until the run has finished."""
        return read_arrays(self.folder, f"embeddings/{self.settings['run']}") or {}


def run_views(results: Sequence[Results]) -> list[RunView]:
    """Every run of the folders."""
    names = [folder.path.resolve().name for folder in results]
    if len(set(names)) < len(names):
        names = [str(folder.path) for folder in results]
    views = []
    for name, folder in zip(names, results, strict=True):
        by_run = dict(iter(folder.metrics.groupby("run")))
        for row in folder.runs.to_dict("records"):
            settings = {str(key): None if pd.isna(value) else value for key, value in row.items()}
            method = _checked_method(folder, settings)
            metrics = by_run.get(row["run"], folder.metrics.iloc[:0])
            curves = metrics.pivot_table(index="step", columns="metric", values="value")
            if settings["status"] == "finished" and settings["last_step"] not in curves.index:
                raise InputError(
                    f"{folder.path / METRICS} lacks the last metrics of {row['run']}; run the "
                    "folder's command again to restore them from its checkpoint"
                )
            is_clear = len(results) == 1 or name == row["run"]
            label = row["run"] if is_clear else f"{name}/{row['run']}"
            views.append(RunView(label, folder.path, settings, method, curves, _inputs(folder)))
    return views


def one_by_one(results: Sequence[Results]) -> Iterator[tuple[Results, str, str]]:
    """Each folder, with what sets its headings and its figures' names apart from the others'."""
    for number, folder in enumerate(results, 1):
        if len(results) > 1:
            yield folder, f" ({folder.path.resolve().name})", f"-{number}"
        else:
            yield folder, "", ""


def finals(runs: Sequence[RunView], metric: str) -> pd.Series:
    """Each run's last value; missing for one that did not finish."""
    done = [run.final(metric) if run.settings["status"] == "finished" else None for run in runs]
    return pd.Series(done, dtype=float)


def mean_text(runs: Sequence[RunView], metric: str) -> str:
    """A cell such as `0.52 ± 0.01`: the mean and standard error of the runs' last values."""
    values = finals(runs, metric).dropna()
    error = f" ± {values.std() / len(values) ** 0.5:.2f}" if len(values) > 1 else ""
    return f"{float(values.mean()):.2f}{error}" if len(values) else ""


def settings_section(runs: Sequence[RunView]) -> Section:
    names = [
        name for name in dict.fromkeys(n for run in runs for n in run.settings) if name != "run"
    ]
    cells = {name: [setting_text(run.settings.get(name)) for run in runs] for name in names}
    differing = [name for name in names if len(set(cells[name])) > 1]
    shared = [
        f"{name} {cells[name][0]}" for name in names if name not in differing and cells[name][0]
    ]
    blocks = []
    if differing:
        rows = [[name, *cells[name]] for name in differing]
        blocks.append(Table(["Setting", *(run.label for run in runs)], rows))
    return Section("Settings", [*blocks, f"In every run: {', '.join(shared)}."])


def setting_text(value: Any) -> str:
    return "" if value is None else str(value).removesuffix(".0")


def _inputs(folder: Results) -> dict[str, str]:
    config = folder.manifest["settings"].get("architecture")
    return {"model_config": json.dumps(config, sort_keys=True)} if config else {}


def _checked_method(folder: Results, row: dict[str, Any]) -> Method:
    # pandas makes floats of a column of whole numbers that has an empty cell.
    row = row | {name: int(x) for name, x in row.items() if isinstance(x, float) and x.is_integer()}
    try:
        for column, kind in _NEEDED.items():
            if column not in row:
                raise InputError(f"the column {column} is missing")
            convert(column, row[column], kind)
        convert("examples", row.get("examples"), int | None)  # Only language runs have it.
        if row["method"] == "control" and row.get("p") is None:  # Not that of `finetune`.
            return Method(init_std=convert("init_std", row.get("init_std"), float))
        return Method.of(row)
    except InputError as error:
        raise InputError(f"{folder.path / RUNS}, run {row['run']!r}: {error}") from None
