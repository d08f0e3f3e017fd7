"""A learning rate of the table's own, which starts again in each period (Chen et al., 2023)."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor
from torch.optim import Optimizer

from ...common.schedule import Schedule
from ...common.settings import convert
from .wrappers import before_update


def rate_at(table_lr: Callable[[int], float], schedule: Schedule, step: int) -> float | None:
    """The table's rate, or None in a period that does not begin with a new table."""
    period, age = step - step % schedule.every, step % schedule.every
    if schedule.due(period) or (period == 0 and schedule.due(schedule.every)):
        return checked_rate(table_lr, age)
    return None


def checked_rate(table_lr: Callable[[int], float], age: int) -> float:
    return convert(f"table_lr({age})", table_lr(age), float, least=0)


class TableRate:
    """Moves the tables to parameter groups of their own for the length of each update.

    Between updates the groups are as the user made them, so schedulers and checkpoints see no
    difference.
    """

    def __init__(self, optimizer: Optimizer) -> None:
        self.rate: float | None = None
        self.tables: Sequence[Tensor] = ()
        self._optimizer = optimizer
        self._moved: list[tuple[dict[str, Any], list[Tensor]]] = []
        self._handles = [
            before_update(optimizer, self._split),
            optimizer.register_step_post_hook(self._join),
            optimizer.register_state_dict_pre_hook(self._join),  # After an interrupted update.
        ]

    def remove(self) -> None:
        self._join()
        for handle in self._handles:
            handle.remove()

    def _split(self) -> None:
        self._join()
        if self.rate is None:
            return
        tables = set(self.tables)
        groups = self._optimizer.param_groups
        for group in list(groups):
            members = group["params"]
            if moving := [p for p in members if p in tables]:
                self._moved.append((group, members))
                lr = group["lr"]  # Some optimizers insist on a tensor.
                lr = lr.new_tensor(self.rate) if isinstance(lr, Tensor) else self.rate
                groups.append({**group, "params": moving, "lr": lr})
                group["params"] = [p for p in members if p not in tables]

    def _join(self, *_: object) -> None:
        while self._moved:
            group, members = self._moved.pop()
            group["params"] = members
            self._optimizer.param_groups.pop()
