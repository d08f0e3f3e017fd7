"""Warnings about settings that work, but probably not as their user meant."""

from collections.abc import Iterator, Sequence

from torch import nn

from ..common.schedule import Schedule
from .optimizer.wrappers import Optimizers, group_of
from .tables import lookup
from .tables.targets import Tables, Target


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


def about_tables(tables: Tables, targets: Sequence[Target]) -> Iterator[str]:
    for target in targets:
        if target.role != "input" or target.part:
            continue
        rows = len(target.parameter)
        owner = lookup.owner_of(tables.model, target.parameter)
        if len(target.kept) == rows:
            yield f"keep holds every row of {target.name}, so nothing in it is ever reset"
        elif _is_pretrained(owner, target):
            yield (
                f"{target.name} is pretrained, and a reset destroys what it has learned; for "
                "fine-tuning, use ProbabilisticForgetting"
            )
        heads = [head for head in tables.heads(target) if len(head) == rows]
        if heads and not any(head is target.parameter for head in heads):
            yield (
                f"{lookup.name_of(tables.model, heads[0])} is an untied head, so the model cannot "
                "learn to copy a token whose row was redrawn; tie it to the input table if the "
                "model should predict new tokens"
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
        for optimizer in optimizers:
            if "d" in (group_of(optimizer, target.parameter) or ()):  # Prodigy and D-Adaptation.
                yield (
                    f"{type(optimizer).__name__} infers its learning rate from how far the weights "
                    "have moved, and a reset inflates it; train the tables with another optimizer"
                )


def _is_pretrained(owner: nn.Module | None, target: Target) -> bool:
    """By the marks that `from_pretrained` leaves. The model's outlives sharding and copying.

    A `name_or_path` proves nothing: a new model made from a published config has one too.
    """
    loaded = getattr(target.parameter, "_is_hf_initialized", False)
    return loaded or getattr(owner, "_weight_conversions", None) is not None
