"""What a language run has achieved, and its place in a results folder."""

import shutil
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ..common.processes import is_main_process
from ..common.progress import warn
from ..results.folder_format import (
    CHECKPOINTS,
    FINISHED,
    MODEL_FILES,
    UNFINISHED,
    Metric,
    is_whole,
    model_files,
)
from ..results.recovery import check_same_run, ended_run, saved_run
from ..results.writer import ResultsWriter
from .plan import RunPlan


@dataclass(kw_only=True)
class LanguageRecord:
    """The checkpoint holds this with the weights, so that a resumed run repeats no metric."""

    status: str = UNFINISHED
    step: int = 0
    losses: tuple[float, int] = (0.0, 0)
    """The sum and count of training losses since the last evaluation."""
    metrics: list[Metric] = field(default_factory=list)
    best_step: int | None = None
    """The evaluation of least cost so far, if the run is to end with its weights."""

    @classmethod
    def resume(cls, folder: ResultsWriter, run: RunPlan) -> tuple[Self, dict[str, np.ndarray]]:
        """The record and the checkpoint's arrays. A run that lost its final model starts anew."""
        record, arrays = cls._saved(folder, run)
        if record.status == FINISHED and not _has_model(folder, run, record.step):
            return cls(), {}
        return record, arrays

    @classmethod
    def _saved(cls, folder: ResultsWriter, run: RunPlan) -> tuple[Self, dict[str, np.ndarray]]:
        if saved := saved_run(folder.path, run.name):
            arrays, state = saved
            check_same_run(folder.path, run.name, state.pop("row", None), run.row)
            return cls(**state), dict(arrays)
        if ended := ended_run(folder, run.name):
            best = folder.runs[run.name].get("best_step")
            return cls(**ended._asdict(), best_step=int(float(best)) if best else None), {}
        return cls(), {}

    def metrics_at(self, step: int) -> dict[str, float]:
        return {row.metric: row.value for row in self.metrics if row.step == step}

    def enter(self, folder: ResultsWriter, run: RunPlan) -> None:
        """Bring the folder's tables up to date."""
        row = run.row | {"status": self.status, "last_step": self.step}
        if self.best_step is not None:
            row["best_step"] = self.best_step
        folder.set_run(run.name, row, self.metrics)
        folder.flush()

    def save(self, folder: ResultsWriter, run: RunPlan, tensors: Mapping[str, Tensor]) -> None:
        """Write the checkpoint and the tables. An ended run's checkpoint has no weights."""
        arrays = {}
        if self.status == UNFINISHED:
            arrays = {key: values.detach().cpu().numpy() for key, values in tensors.items()}
        folder.write_checkpoint(run.name, arrays, asdict(self) | {"row": run.row})
        self.enter(folder, run)


def restore_optimizer(
    optimizer: Optimizer, trained: Mapping[str, nn.Parameter], arrays: dict[str, np.ndarray]
) -> None:
    """Move the state out of a checkpoint's `arrays`, whose keys are `PART/PARAMETER`."""
    saved = optimizer.state_dict()
    order = [id(weights) for group in optimizer.param_groups for weights in group["params"]]
    for key in list(arrays):
        part, _, name = key.partition("/")
        values = torch.from_numpy(arrays.pop(key))
        state = saved["state"].setdefault(order.index(id(trained[name])), {})
        state[part] = values.reshape(()) if part == "step" else values
    optimizer.load_state_dict(saved)


def _has_model(folder: ResultsWriter, run: RunPlan, step: int) -> bool:
    """Whether the final model is whole, or can be copied from the last of the series."""
    model, last = folder.path / run.model_folder, folder.path / CHECKPOINTS / f"step-{step}"
    has_copy = run.saves_series and is_whole(last, MODEL_FILES)
    if is_whole(model, [*run.saved_files, *(file.name for file in model_files(last) if has_copy)]):
        return True
    remedy = f"copying it from {last}" if has_copy else f"training {run.name} again"
    warn(f"{model} is missing or damaged; {remedy}.")
    if has_copy and is_main_process():
        with folder.write_folder(run.model_folder) as draft:
            for file in model_files(last):
                shutil.copy(file, draft)
    return has_copy
