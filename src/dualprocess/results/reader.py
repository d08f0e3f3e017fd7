"""Opening a results folder and its two tables."""

import io
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from ..common.errors import InputError
from ..common.text import delimiter
from . import folder_format
from .folder_format import METRIC_COLUMNS, METRICS, RUNS, STATUSES
from .notes import read_manifest, read_note

TABLES_NOTE = "tables"
_NOTHING_NOTED: dict[str, Any] = {"metrics": {}, "ends": {}, "numbers": []}
_NOTED = {"metrics": {str: int}, "ends": {str: str}, "numbers": [str]}
_PLAIN_NUMBER = r"-?[0-9]+(?:\.[0-9]+)?(?:e-?[0-9]+)?"
_HEADER = ",".join(METRIC_COLUMNS)  # With no rows under it, it does for either table.


@dataclass(frozen=True, eq=False)
class Results:
    """A results folder in memory."""

    path: Path
    manifest: dict[str, Any]
    """The format, the kind of experiment, its settings, library versions and the device."""
    runs: pd.DataFrame
    """One row per run: `run` and its settings."""
    metrics: pd.DataFrame
    """Long form: `run, step, layer, metric, value`."""


class SavedRuns(NamedTuple):
    """`runs.csv`, whose cells are still text, and `metrics.csv`."""

    runs: pd.DataFrame
    metrics: pd.DataFrame
    damage: dict[str, str]
    """What is wrong, for each run that has lost its row or some of its metrics."""


def load(path: str | PathLike[str]) -> Results:
    """Read the results folder at `path`, finished or not."""
    path = Path(path)
    manifest = read_manifest(path)
    runs, metrics, damage = read_tables(path)
    if damage:
        advice = "run the folder's command again to restore it"
        raise InputError(f"{next(iter(damage.values()))}; {advice}")
    typed = {name: cells if name == "run" else _typed(cells) for name, cells in runs.items()}
    return Results(path, manifest, pd.DataFrame(typed), metrics)


def read_tables(path: Path, *, may_be_lost: bool = False) -> SavedRuns:
    """Both tables, checked against what the writer noted. It may be replacing them just now."""
    noted = _noted(path)
    lines = {}
    for name in (METRICS, RUNS):  # The writer lists a run before it saves that run's metrics.
        file = folder_format.newest_table(path, name)
        is_lost = may_be_lost and not file.exists()
        lines[name] = [_HEADER] if is_lost else folder_format.table_lines(file)
    if noted != _noted(path):
        noted = _NOTHING_NOTED
    # A last line without its end may have lost digits, unless it is the one that was written.
    cut = {}
    for name, own in lines.items():
        above, last = own[:-1], "".join(own[-1:])
        if above and not last.endswith(("\n", "\r")) and last != noted["ends"].get(name):
            cut[name] = (
                f"{path / name} is cut short in line {len(above) + 1}, which has no line end"
            )
            lines[name] = above
    runs = _runs(lines[RUNS], path / RUNS, noted["numbers"])
    metrics = _metrics(lines[METRICS], path / METRICS)

    counts, listed = metrics["run"].value_counts(sort=False), set(runs["run"])
    damage = {
        str(run): cut.get(RUNS, f"{path / RUNS} lacks run {run!r}, which has metrics")
        for run in counts.index
        if run not in listed
    }
    for run in runs["run"]:
        found, saved = counts.get(run, 0), noted["metrics"].get(run, 0)
        if METRICS in cut and (not found or run == metrics["run"].iloc[-1]):
            damage[run] = cut[METRICS]
        elif noted["metrics"] and run not in noted["metrics"]:
            damage[run] = f"{path / RUNS} has a row {run!r} that no command wrote"
        elif found < saved:
            damage[run] = f"{path / METRICS} has {found} of the {saved} metrics of run {run!r}"
    return SavedRuns(runs, metrics, damage)


def read_runs(path: Path) -> pd.DataFrame:
    file = folder_format.newest_table(path, RUNS)
    return _runs(folder_format.table_lines(file), file)


def _noted(path: Path) -> dict[str, Any]:
    """What the writer noted of the tables. There is no note while it replaces them."""
    with suppress(InputError, FileNotFoundError):
        if noted := read_note(path, TABLES_NOTE, _NOTED):
            return dict(noted)
    return _NOTHING_NOTED


def _cells(lines: Sequence[str], file: Path, required: Sequence[str]) -> pd.DataFrame:
    """A CSV file as text, by line number. Blank rows and a spreadsheet's separators are fine."""
    start, header = next(((at, line) for at, line in enumerate(lines) if line.strip()), (0, ""))
    mark = delimiter([header])
    text = re.sub(f"(?m)^[{mark}]+\r?$", "", "".join(lines))  # Blank rows, however wide.

    def parsed(engine: Literal["c", "python"]) -> pd.DataFrame:
        return pd.read_csv(
            io.StringIO(text, newline=""),
            engine=engine,
            sep=mark,
            skipinitialspace=f"{mark} " in header,
            skiprows=start,
            skip_blank_lines=False,
            header=None,
            dtype=str,
            keep_default_na=False,
        )

    try:
        cells = parsed("c")
        if cells.iloc[:, -1].eq("").any():  # Only the slow engine tells missing cells from empty.
            cells = parsed("python")
    except ValueError as error:
        raise InputError(f"{file} is damaged: {error}") from None
    cells.index += start + 1
    names = cells.iloc[0].str.strip().str.lower()
    if missing := [name for name in required if name not in set(names)]:
        raise InputError(f"{file}, line {start + 1}: the header lacks {', '.join(missing)}")
    unnamed = cells[cells[0].fillna("").str.strip() == ""]
    blank = [line for line, row in unnamed.iterrows() if not "".join(row.dropna()).strip()]
    cells = cells.drop([start + 1, *blank])
    sizes = cells.count(axis=1)
    _refuse(file, sizes[sizes < len(names)], f"{{}} cells where the header has {len(names)}")
    cells = cells.set_axis(list(names), axis=1).loc[:, list((names != "") & ~names.duplicated())]
    return cells.apply(lambda column: column.str.removeprefix("'"))


def _refuse(file: Path, wrong: pd.Series, cause: str) -> None:
    """Name the first of the `wrong` cells, if there is any. It takes the place of `{}`."""
    if len(wrong):
        raise InputError(f"{file}, line {wrong.index[0]}: {cause.format(wrong.iloc[0])}")


def _runs(lines: Sequence[str], file: Path, numbers: Sequence[str] = ()) -> pd.DataFrame:
    runs = _cells(lines, file, ["run"])
    _refuse(file, runs["run"][runs["run"].duplicated()], "run {!r} is repeated")
    if "status" in runs:
        unknown = runs["status"][~runs["status"].isin(["", *STATUSES])]
        _refuse(file, unknown, f"the status is {{!r}}, not one of {', '.join(STATUSES)}")
    for name, cells in runs.filter(list(numbers)).items():
        is_wrong = [bool(cell.strip()) and not is_number(cell) for cell in cells.tolist()]
        if any(is_wrong):
            _refuse(file, cells[is_wrong], f"{name} is {{!r}}, not a number")
    return runs.reset_index(drop=True)


def _metrics(lines: Sequence[str], file: Path) -> pd.DataFrame:
    cells = _cells(lines, file, METRIC_COLUMNS)[list(METRIC_COLUMNS)]
    cells["metric"] = cells["metric"].str.strip()
    for name, digits in {"step": "[0-9]{1,18}", "layer": "[0-9]{0,18}"}.items():
        # pandas saves a column of whole numbers with empty cells as 1.0, 2.0 and so on.
        counts = cells[name].str.strip().str.removesuffix(".0")
        cause = f"the {name} {{!r}} is no whole number, or out of range"
        _refuse(file, counts[~counts.str.fullmatch(digits)], cause)
        cells[name] = counts.mask(counts == "").astype("Int64")
    unusual = cells["value"][~cells["value"].str.fullmatch(_PLAIN_NUMBER)]
    _refuse(file, unusual[unusual.map(is_number).eq(False)], "the value {!r} is not a number")
    repeats = cells["metric"][cells.duplicated(list(METRIC_COLUMNS[:-1]))]
    _refuse(file, repeats, "{} is repeated for this run and step")
    cells["value"] = cells["value"].to_numpy(object).astype(float)
    return cells.astype({"step": "int64"}).reset_index(drop=True)


def is_number(cell: str) -> bool:
    with suppress(ValueError):
        float(cell)
        return cell.isascii()
    return False


def _typed(column: pd.Series) -> pd.Series:
    """Numbers or booleans if every filled cell is one, else text. Empty cells are missing."""
    words = [cell.strip().lower() for cell in column.tolist()]
    if any(words) and set(words) <= {"true", "false", ""}:
        truths = [word == "true" if word else None for word in words]
        return pd.Series(truths, column.index, dtype="boolean")
    if not all(words):
        column = column.mask(np.array([not word for word in words]))
    with suppress(ValueError):
        return pd.to_numeric(column)
    return column
