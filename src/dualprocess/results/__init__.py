"""The results folder. This package is the only code that knows its format."""

from typing import TYPE_CHECKING

from ..common.lazy import exports

if TYPE_CHECKING:
    from .reader import Results, load

__all__ = ["Results", "load"]
__getattr__ = exports(__name__, {"Results": ".reader", "load": ".reader"})
