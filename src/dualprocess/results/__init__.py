"""The results folder. This package is the only code that knows its format."""

from .reader import Results, load

__all__ = ["Results", "load"]
