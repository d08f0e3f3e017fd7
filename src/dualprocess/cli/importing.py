"""A quicker start for a command."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing() -> Iterator[None]:
    """Pause the garbage collector while modules are imported.

    Imports make millions of objects and no garbage, and the collector would walk them often.
    """
    if "torch" in sys.modules:  # In a caller's own program, freezing would keep its garbage too.
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
