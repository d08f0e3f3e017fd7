"""Warnings about settings that work, but probably not as their user meant."""

from collections.abc import Iterator, Sequence

from torch import nn

from ..common.schedule import Schedule
from .optimizer.state import unknown_keys
from .optimizer.wrappers import Optimizers
from .tables import lookup
from .tables.targets import Target

_NO_COINCIDENCE = 10_000  # With fewer rows, a table of positions may well be as long.


def about_schedule(schedule: Schedule, steps: int | None = None) -> Iterator[str]:
    """`steps` is the length of the run, where a framework knows it."""
    if steps is None and not schedule.due(schedule.first):
        limit = f"until={schedule.until}"
    elif steps is not None and schedule.due(schedule.first) and not schedule.resets(steps):
        limit = f"the end of training at step {steps}"
    else:
        return
    yield (
        f"the forgetting schedule never fires: its first reset would be at step {schedule.first}, "
        f"which is not before {limit}"
    )


def about_tables(model: nn.Module, targets: Sequence[Target], reset_output: bool) -> Iterator[str]:
    for target in targets:
        if target.role != "input":
            continue
        rows = len(target.parameter)
        owner = lookup.owner_of(model, target.parameter)
        if len(target.kept) == rows:
            yield f"keep holds every row of {target.name}, so nothing in it is ever reset"
        elif _is_pretrained(owner, target):
            yield (
                f"{target.name} is pretrained, and a reset destroys what it has learned; for "
                "fine-tuning, use ProbabilisticForgetting"
            )
        head = lookup.output_weight(owner)
        named = any(other.parameter is head for other in targets)
        if reset_output and head is not None and not named:
            yield (
                f"the output table has {len(head)} rows and {target.name} has {rows}, so it is "
                "not reset; add it to tables, or pass reset_output=False"
            )


def about_other_tables(model: nn.Module, targets: Sequence[Target]) -> Iterator[str]:
    """Some models have further per-token tables, where they could go on memorising."""
    table = targets[0]
    rows = len(table.parameter)
    if rows < _NO_COINCIDENCE:
        return
    known = {target.parameter for target in targets}
    known.add(lookup.output_weight(lookup.owner_of(model, table.parameter)))
    for name, parameter in model.named_parameters():
        if parameter.ndim == 2 and len(parameter) == rows and parameter not in known:
            yield (
                f"{name} also has a row per token, and is not reset; say which tables to reset "
                f"with tables=[{table.name!r}, ...]"
            )


def about_training(targets: Sequence[Target], optimizers: Optimizers) -> Iterator[str]:
    for target in targets:
        if target.role == "bias":
            continue
        if not target.parameter.requires_grad:
            yield f"{target.name} is frozen, so it cannot be learned again after a reset"
        elif not optimizers.trains(target.parameter):
            yield (
                f"{target.name} is in no optimizer that forgetting was given, so its state is "
                "not cleared and it may never be learned again after a reset"
            )


def about_state(targets: Sequence[Target], optimizers: Optimizers) -> Iterator[str]:
    for target in targets:
        for optimizer in optimizers:
            if len(target.kept) and (keys := unknown_keys(optimizer, target.parameter)):
                yield (
                    f"{type(optimizer).__name__}'s state {keys} for {target.name} cannot be "
                    "cleared for only some rows, and is left as it is"
                )


def _is_pretrained(owner: nn.Module | None, target: Target) -> bool:
    """By the marks that `from_pretrained` leaves. The model's outlives sharding and copying.

    A `name_or_path` proves nothing: a new model made from a published config has one too.
    """
    loaded = getattr(target.parameter, "_is_hf_initialized", False)
    return loaded or getattr(owner, "_weight_conversions", None) is not None
