"""What the adapters share: options checked now, for objects that are made once training starts."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

from ..common.errors import InputError
from ..common.schedule import Schedule
from ..forgetting import checks
from ..forgetting.monitor import Monitor, held_out
from ..forgetting.prior import one_source
from ..forgetting.reset import Forgetting, require_a_reset

T = TypeVar("T")


class Recipe(Generic[T]):
    """The keyword options of a class whose positional arguments the framework supplies later."""

    def __init__(self, make: Callable[..., T], **options: Any) -> None:
        parameters = inspect.signature(make).parameters.values()
        known = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]
        if unknown := sorted(options.keys() - set(known)):
            raise InputError(f"unknown option {', '.join(unknown)}; the options are {known}")
        if "prior" in known:
            options["prior"] = one_source(options.get("std"), options.get("prior"))
            if options["prior"] is not None:
                options.pop("std", None)
        self._make = make
        self._options = checks.checked(**options)

    def make(self, *arguments: object) -> T:
        return self._make(*arguments, **self._options)


class ForgettingRecipe(Recipe[Forgetting]):
    def __init__(self, **options: Any) -> None:
        super().__init__(Forgetting, **options)
        self.schedule = Schedule(options["every"], options.get("start", 0), options.get("until"))
        require_a_reset(self.schedule)

    def logs(self, steps: int) -> dict[str, int]:
        """What has happened in the first `steps` steps. It needs no state, so it resumes."""
        resets = self.schedule.resets(steps)
        last = {"forgetting/last_reset": resets[-1]} if resets else {}
        return {"forgetting/resets": len(resets), **last}


class MonitorRecipe(Recipe[Monitor]):
    def __init__(self, batches: Iterable[Any], every: int, **options: Any) -> None:
        super().__init__(Monitor, **options)
        self.schedule = Schedule(every)
        self.batches = held_out(batches)

    @staticmethod
    def logs(monitor: Monitor) -> dict[str, float]:
        return {f"monitor/{name}": value for name, value in monitor.measure().items()}
