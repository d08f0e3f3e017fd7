"""Stopping cleanly on Ctrl-C and SIGTERM."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Terminated(KeyboardInterrupt):
    """SIGTERM arrived. It unwinds as Ctrl-C does."""


@contextmanager
def raise_on_sigterm() -> Iterator[None]:
    """Turn SIGTERM into `Terminated` inside the block."""
    arrived: list[int] = []

    def terminate(number: int, _: object) -> None:
        arrived.append(number)
        raise Terminated

    try:
        with _handling([signal.SIGTERM], terminate):
            yield
    except KeyboardInterrupt:
        if arrived:  # DuckDB drops our exception, and reports only that it was interrupted.
            raise Terminated from None
        raise


@contextmanager
def held_signals() -> Iterator[list[int]]:
    """Collect Ctrl-C and SIGTERM in a list, and deliver the first one on leaving.

    The block can watch the list and save its work first. A second Ctrl-C stops it at once; a second
    SIGTERM does not, since SLURM sends two.
    """
    held: list[int] = []

    def hold(number: int, _: object) -> None:
        if held and number == signal.SIGINT:
            raise KeyboardInterrupt
        held.append(number)

    with _handling([signal.SIGINT, signal.SIGTERM], hold):
        yield held
    if held:
        signal.raise_signal(held[0])
        raise KeyboardInterrupt  # The earlier handler returned, but the work is unfinished.


@contextmanager
def _handling(numbers: list[signal.Signals], handler: Callable[..., None]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        numbers = []  # Only the main thread may set handlers.
    earlier = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, previous in earlier.items():
            signal.signal(number, previous or signal.SIG_DFL)
