"""The paper's synthetic task, and the engine that trains many models on it at once."""

from typing import TYPE_CHECKING

from ..common.lazy import exports

if TYPE_CHECKING:
    from .exporting import export
    from .own_loop import Task

__all__ = ["Task", "export"]
__getattr__ = exports(__name__, {"Task": ".own_loop", "export": ".exporting"})
