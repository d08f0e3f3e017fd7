"""The `dualprocess` command: flags in, a library call out."""

from .entry import main

__all__ = ["main"]
