"""The lab: synthetic tasks, and the engine that trains many models on them at once."""

from typing import TYPE_CHECKING

from ..common.lazy import exports

if TYPE_CHECKING:
    from .exporting import export
    from .own_loop import Task
    from .tasks import LabTask

__all__ = ["LabTask", "Task", "export"]
__getattr__ = exports(__name__, {"LabTask": ".tasks", "Task": ".own_loop", "export": ".exporting"})
