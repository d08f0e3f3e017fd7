"""What a run has achieved, and its place in a results folder."""

from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor

from ..common.errors import InputError
from ..results.folder_format import DIVERGED, DROPPED, FINISHED, UNFINISHED, Arrays, Metric
from ..results.notes import read_checkpoint
from ..results.recovery import check_same_run, ended_run, saved_run
from ..results.store import Store
from ..results.writer import ResultsWriter
from .layout import Layout
from .run import Run
from .stack import STATE
from .tasks import task_of


@dataclass(eq=False)
class Record:
    """A run with its status, its step and its metrics so far.

    The checkpoint holds the metrics too, so the tables can always be made again from it.
    """

    run: Run
    status: str = UNFINISHED
    step: int = 0
    metrics: list[Metric] = field(default_factory=list)
    error: str = ""

    @classmethod
    def read(cls, store: Store, run: Run) -> Self:
        """The run as its checkpoint has it; at the start, if there is none."""
        if (saved := saved_run(store.path, run.name)) is None:
            return cls(run)
        state, steps = saved[1], run.shape.steps
        if state["settings"]["steps"] < steps:  # The run was given more. Nothing depends on them.
            state["settings"]["steps"] = steps
            state["status"] = UNFINISHED if state["status"] == FINISHED else state["status"]
        state["settings"]["method"] = run.method.name  # It follows from the other settings.
        check_same_run(store.path, run.name, state["settings"], run.row())
        return cls(run, state["status"], state["step"], state["metrics"])

    @classmethod
    def resume(cls, folder: ResultsWriter, run: Run) -> Self:
        """As `read`, but an ended run whose checkpoint was deleted comes from the tables.

        If it has since been given more steps, it starts again.
        """
        record = cls.read(folder, run)
        ended = None if record.metrics else ended_run(folder, run.name)
        if ended and (ended.status != FINISHED or ended.step >= run.shape.steps):
            return cls(run, *ended)
        return record

    def reload(self, store: Store) -> None:
        """Become what the checkpoint says."""
        vars(self).update(vars(self.read(store, self.run)))

    def at(self, step: int) -> dict[str, float]:
        """The metrics of the evaluation at `step`."""
        return {row.metric: row.value for row in self.metrics if row.step == step}

    def left(self, pause: int | None = None) -> int:
        """The steps still to train, to the end or to `pause`."""
        end = min(self.run.shape.steps, pause or self.run.shape.steps)
        return max(end - self.step, 0) if self.status == UNFINISHED else 0

    def enter(self, folder: ResultsWriter) -> None:
        """Put the run in the folder's tables, for the next flush."""
        row = self.run.row() | {"status": self.status, "last_step": self.step}
        folder.set_run(self.run.name, row, self.metrics)

    def save(self, store: Store, state: Tensor) -> None:
        """Write the checkpoint from the run's `state [3, size]`."""
        self._write(store, {} if self.status == DIVERGED else self._named(state))

    def keep_weights(self, store: Store, weights: Tensor) -> None:
        """Save the weights of this step in a file of their own, which later steps leave alone."""
        name = kept_name(self.run.name, self.step)
        store.write_checkpoint(name, self._named(weights[None]), self._description())

    def drop(self, store: Store) -> None:
        """End the run where it is. Its checkpoint keeps the metrics and loses the weights."""
        self.status = DROPPED
        self._write(store, {})

    def branch(self, store: Store, trunk: "Record") -> None:
        """Go on from where `trunk` is, a run that has done just what this one would have."""
        self.step, self.metrics = trunk.step, list(trunk.metrics)
        self._write(store, trunk._arrays(store))

    def restore(self, store: Store, state: Tensor) -> None:
        """Fill `state [3, size]` from the checkpoint."""
        arrays = self._arrays(store)
        for name, view in Layout(self.run).views(state).items():
            for index, part in enumerate(STATE):
                view[index] = torch.from_numpy(arrays[f"{part}/{name}"])

    def weights_at(self, store: Store, step: int) -> Tensor:
        """The flat weights at the run's latest step, or at one where they were kept."""
        arrays = self._arrays(store, None if step == self.step else step)
        layout = Layout(self.run)
        weights = torch.zeros(layout.size)
        for name, view in layout.views(weights).items():
            view.copy_(torch.from_numpy(arrays[f"weights/{name}"]))
        return weights

    def _arrays(self, store: Store, kept_at: int | None = None) -> Arrays:
        name = self.run.name if kept_at is None else kept_name(self.run.name, kept_at)
        saved = read_checkpoint(store.path, name)
        if saved is None:
            raise InputError(f"the checkpoint of {self.run.name} has gone from {store.path}")
        return saved[0]

    def _named(self, state: Tensor) -> Arrays:
        return {
            f"{part}/{name}": tensor.numpy()
            for name, view in Layout(self.run).views(state.cpu()).items()
            for part, tensor in zip(STATE, view, strict=False)
        }

    def _description(self) -> dict[str, object]:
        """What `export` needs to build the model and the task again."""
        run, task = self.run, task_of(self.run)
        found = {"settings": run.row(), "length": task.length, "step": self.step}
        return found | {"counts": run.counts, "digest": task.digest()}

    def _write(self, store: Store, arrays: Arrays) -> None:
        progress = {"status": self.status, "metrics": self.metrics}
        store.write_checkpoint(self.run.name, arrays, self._description() | progress)


def kept_name(run: str, step: int) -> str:
    """The name of the checkpoint that `--keep-weights` writes."""
    return f"step-{step}/{run}"
