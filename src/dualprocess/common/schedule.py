"""When resets happen. The library, its adapters, the lab and the report share this schedule."""

from dataclasses import dataclass
from numbers import Integral

from .errors import InputError


@dataclass(frozen=True)
class Schedule:
    """Resets fall on the multiples of `every` with `start < step < until`.

    A step is the number of optimizer steps done so far; its reset precedes the next one.
    """

    every: int
    start: int = 0
    until: int | None = None

    def __post_init__(self) -> None:
        _check_count("every", self.every, least=1)
        _check_count("start", self.start, least=0)
        if self.until is not None:
            _check_count("until", self.until, least=0)

    @property
    def first(self) -> int:
        """The step of the first reset, unless `until` comes before it."""
        return (self.start // self.every + 1) * self.every

    def due(self, step: int) -> bool:
        """Whether a reset falls on `step`."""
        return step in self.resets(step + 1)

    def resets(self, before: int) -> range:
        """The steps below `before` on which a reset falls."""
        stop = before if self.until is None else min(before, self.until)
        return range(self.first, stop, self.every)


def _check_count(name: str, value: object, *, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
