"""The lab's tasks, a file each, and how a run finds its own."""

from dataclasses import MISSING, fields
from typing import Any

from ...common.errors import InputError
from ..own_code import Code, blaming, label, load
from ..run import TASK_FLAGS, Run
from .base import TaskBase
from .grammar import Grammar
from .labels import Labels
from .protocol import LabTask
from .user_task import UserTask

TASKS: dict[str, type] = {"grammar": Grammar, "labels": Labels}


def task_class(task: Code) -> type:
    """The class of a task that is given by its name in `TASKS`, as `FILE.py:NAME`, or itself."""
    if task in TASKS:
        return TASKS[str(task)]
    if isinstance(task, str) and ":" not in task:
        raise InputError(f"task must be {', '.join(TASKS)} or FILE.py:NAME, not {task!r}")
    kind = load(task)
    if not (isinstance(kind, type) and issubclass(kind, LabTask)):
        raise InputError(f"{label(task)} must be a subclass of dualprocess.synthetic.LabTask")
    return kind


def task_fields(task: Code) -> dict[str, Any]:
    """What the task takes, with the defaults. `MISSING` stands for a field without one."""
    if task_class(task) is Grammar:
        return dict.fromkeys(TASK_FLAGS, MISSING)
    specs = [spec for spec in fields(task_class(task)) if spec.init]
    return {spec.name: spec.default for spec in specs if spec.default_factory is MISSING}


def task_of(run: Run) -> TaskBase:
    """The run's task.

    The task takes its options, and those of the run's settings that it has a field for.
    """
    kind, settings = task_class(run.task), vars(run) | vars(run.shape)
    given = {name: settings[name] for name in TASK_FLAGS if name in task_fields(run.task)}
    if kind is Grammar:
        return Grammar(**given, counts=run.counts)
    with blaming(run.task):
        return UserTask(kind(**given, **dict(run.options)))
