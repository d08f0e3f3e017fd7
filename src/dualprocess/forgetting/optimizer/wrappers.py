"""The optimizers behind their wrappers, and a way to act just before they update."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.hooks import RemovableHandle

from ...common.errors import InputError
from ..support import check_master_copy, check_optimizer


class Optimizers:
    """None, one or several optimizers, each of which may be wrapped."""

    def __init__(self, given: object) -> None:
        if isinstance(given, dict):
            given = given.values()
        if not isinstance(given, Iterable):
            given = [] if given is None else [given]
        self._innermost: list[Optimizer] = []
        self.layers: list[Any] = []  # Every optimizer and wrapper, each after those inside it.
        seen: set[int] = set()
        for optimizer in given:
            self._add(optimizer, seen)

    def _add(self, optimizer: Any, seen: set[int]) -> None:
        check_optimizer(optimizer)
        if not hasattr(optimizer, "param_groups"):
            raise InputError(
                "optimizer must be a torch optimizer, a list of them or None, "
                f"not {type(optimizer).__name__}"
            )
        if id(optimizer) in seen:
            return
        seen.add(id(optimizer))
        inside = _inside(optimizer)
        for inner in inside:
            self._add(inner, seen)
        if not any(inner is layer for inner in inside for layer in self.layers):
            self._innermost.append(optimizer)
        self.layers.append(optimizer)

    def __iter__(self) -> Iterator[Optimizer]:
        """The innermost ones, which make the update and run the hooks."""
        return iter(self._innermost)

    @cached_property
    def stock(self) -> bool:
        return all(map(is_stock, self.layers))

    def trains(self, parameter: Tensor) -> bool:
        """Whether any optimizer trains `parameter`.

        Wrappers are asked too: the one inside a ZeroRedundancyOptimizer has only this rank's share.
        """
        return any(group_of(layer, parameter) is not None for layer in self.layers)

    def require_training(self, name: str, table: Tensor) -> None:
        """Refuse a table that could not be learned again after a reset."""
        if not table.requires_grad:
            raise InputError(f"{name} is frozen, so it cannot be learned again after a reset")
        if self.layers and not self.trains(table):
            raise InputError(
                f"{name} is in no optimizer that forgetting was given, so its state would not be "
                "cleared; pass the optimizer that trains it, or a list of all of them"
            )
        for optimizer in self:
            # Prodigy and D-Adaptation call that distance d. In Adafactor, d is a threshold.
            has_d = "d" in (group_of(optimizer, table) or ())
            if has_d and not isinstance(optimizer, torch.optim.Adafactor):
                raise InputError(
                    f"{type(optimizer).__name__} infers its learning rate from how far the weights "
                    "have moved, and a reset inflates it; train the tables with another optimizer"
                )

    def check(self, model: nn.Module, weight: nn.Parameter) -> None:
        """Refuse an optimizer that trains a master copy of `weight`."""
        in_model = set(model.parameters())
        for optimizer in self:
            held = (p for group in optimizer.param_groups for p in group["params"])
            others = [] if self.trains(weight) else [p for p in held if p not in in_model]
            check_master_copy(weight, optimizer, others)


def is_stock(optimizer: object) -> bool:
    """Whether it is one of torch's, which never write a copy back into the weights."""
    return type(optimizer).__module__.startswith("torch.optim.")


def group_of(optimizer: Optimizer, parameter: Tensor) -> dict[str, Any] | None:
    for group in optimizer.param_groups:
        if any(member is parameter for member in group["params"]):
            return group
    return None


def before_update(optimizer: Optimizer | None, action: Callable[[], None]) -> RemovableHandle:
    """Run `action` in each `step` of `optimizer` (None: of any), once the gradients exist.

    Lightning computes them in the closure that it passes, so a plain pre-hook would be too early.
    """
    action = torch.compiler.disable(action)  # In case the step is compiled.

    def hook(_: Optimizer, args: tuple, kwargs: dict) -> tuple[tuple, dict] | None:
        positional = len(args) > 1  # The first argument is the optimizer.
        closure = args[1] if positional else kwargs.get("closure")
        if not callable(closure):
            action()
            return None

        def closure_then_action() -> object:
            loss = closure()
            action()
            return loss

        if positional:
            return (args[0], closure_then_action, *args[2:]), kwargs
        return args, {**kwargs, "closure": closure_then_action}

    if optimizer is None:
        return register_optimizer_step_pre_hook(hook)
    return optimizer.register_step_pre_hook(hook)


def _inside(optimizer: object) -> list[Any]:
    """The optimizers among its attributes, under any name, alone or in a container."""
    found: list[Any] = []
    for value in vars(optimizer).values():
        if isinstance(value, dict):
            value = list(value.values())
        found += value if isinstance(value, list | tuple) else [value]
    return [item for item in found if hasattr(item, "param_groups") and hasattr(item, "step")]
