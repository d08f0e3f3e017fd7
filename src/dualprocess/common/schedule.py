"""When resets happen. The library, its adapters, the lab and the report share this schedule."""

from dataclasses import dataclass

from .settings import Settings, setting

_ADAMS_MEMORY = 1_000  # Steps, at the usual beta2.


@dataclass(frozen=True)
class Schedule(Settings):
    """Resets fall on the multiples of `every` with `start < step < until`.

    A step is the number of optimizer steps done so far; its reset precedes the next one.
    """

    every: int = setting(help="Steps between resets.", least=1)
    start: int = setting(0, help="Resets come after this step.", least=0)
    until: int | None = setting(None, help="Resets come before this step.", least=0)

    @property
    def first(self) -> int:
        """The step of the first reset, unless `until` comes before it."""
        return (self.start // self.every + 1) * self.every

    @property
    def bounded_steps(self) -> int:
        """For how many steps after a reset the steps of the redrawn rows are bounded."""
        return max(self.every, _ADAMS_MEMORY)

    def due(self, step: int) -> bool:
        """Whether a reset falls on `step`."""
        return step in self.resets(step + 1)

    def resets(self, before: int) -> range:
        """The steps below `before` on which a reset falls."""
        stop = before if self.until is None else min(before, self.until)
        return range(self.first, stop, self.every)
