"""How far a run has come, from its checkpoint or, once it has ended, from the folder's tables."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ..common.errors import InputError
from .folder_format import DIVERGED, DROPPED, FINISHED, Arrays, Metric, checkpoint_file
from .notes import read_checkpoint
from .writer import ResultsWriter, differences


class Ended(NamedTuple):
    status: str
    step: int
    metrics: list[Metric]


def saved_run(path: Path, run: str) -> tuple[Arrays, dict[str, Any]] | None:
    """The arrays and the state in the checkpoint of `run`, or None if it has none."""
    try:
        saved = read_checkpoint(path, run)
    except InputError as error:
        raise InputError(f"{error}. Delete it to train that run again") from None
    if saved is None:
        return None
    arrays, state = saved
    return arrays, state | {"metrics": [Metric(*row) for row in state["metrics"]]}


def check_same_run(path: Path, run: str, saved_row: object, row: Mapping[str, Any]) -> None:
    """Refuse a checkpoint whose row of settings is not `row`.

    Settings that are newer than the checkpoint have been checked against the manifest.
    """
    if differences(saved_row, row, absent=row):
        raise InputError(
            f"{checkpoint_file(path, run)} is of another run, model or tokenizer; "
            "choose another folder with --out"
        )


def ended_run(folder: ResultsWriter, run: str) -> Ended | None:
    """What the tables say of a run that has ended, and so needs no checkpoint."""
    status, metrics = folder.runs.get(run, {}).get("status"), folder.metrics(run)
    if not metrics or status not in (FINISHED, DIVERGED, DROPPED):
        return None
    return Ended(status, folder.last_step(run), metrics)
