"""When a training loop saves, and where its time goes."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

_MOST_TIME_SAVING = 0.03


class Pacer:
    """Times a run's activities, and says when to save.

    A save is due every `seconds`, or less often where saving is slow. With 0, it always is.
    """

    def __init__(self, seconds: float) -> None:
        self._least_wait, self._due_at = seconds, time.monotonic() + seconds
        self.spent: dict[str, float] = defaultdict(float)

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._due_at

    @property
    def seconds(self) -> dict[str, float]:
        """The seconds spent on each activity, for the folder's note of timings."""
        return {name: round(value, 3) for name, value in self.spent.items()}

    @contextmanager
    def timed(self, activity: str) -> Iterator[None]:
        started = time.monotonic()
        yield
        self.spent[activity] += time.monotonic() - started

    @contextmanager
    def saving(self) -> Iterator[None]:
        before = self.spent["saving"]
        with self.timed("saving"):
            yield
        wait = max(self._least_wait, (self.spent["saving"] - before) / _MOST_TIME_SAVING)
        self._due_at = time.monotonic() + (wait if self._least_wait else 0)
