"""The lab: synthetic tasks, and the engine that trains many models on them at once.

A model is one flat buffer. In a sweep, only the command writes the folder's tables; a cluster's job
writes just checkpoints.
"""

from typing import TYPE_CHECKING

from ..common.lazy import exports

if TYPE_CHECKING:
    from .exporting import export, export_task
    from .own_loop import RunTask, Task
    from .tasks import LabTask

__all__ = ["LabTask", "RunTask", "Task", "export", "export_task"]
_MODULES = {"LabTask": ".tasks", "RunTask": ".own_loop", "Task": ".own_loop"}
__getattr__ = exports(__name__, _MODULES | {"export": ".exporting", "export_task": ".exporting"})
