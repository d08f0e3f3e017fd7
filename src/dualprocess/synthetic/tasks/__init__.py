"""The lab's tasks, a file each."""

from ..config import Run
from .base import LabTask
from .grammar import Grammar

TASKS: dict[str, type[LabTask]] = {"grammar": Grammar}


def task_of(run: Run) -> LabTask:
    """The task takes those of the run's settings that it has a field for."""
    kind, given = TASKS[run.task], vars(run) | vars(run.shape)
    return kind(**{name: given[name] for name in kind.__dataclass_fields__ if name in given})
