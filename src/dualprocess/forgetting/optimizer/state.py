"""Clearing what an optimizer remembers about the rows that were reset."""

from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from ..tables.shards import local, shard_of
from ..tables.targets import Target
from .wrappers import group_of

# State is known by its key, which optimizers share across libraries.
_ROW_HISTORY = {"exp_avg", "momentum_buffer", "grad_avg", "sum"}
# Clearing these for some rows, under a step count that goes on, would inflate the rows' steps.
_STEP_SIZES = {
    *("exp_avg_sq", "max_exp_avg_sq", "exp_inf", "square_avg", "acc_delta"),
    *("row_var", "col_var", "variance", "exp_avg_sq_row", "exp_avg_sq_col", "RMS"),
}
_COUNTS = {"step", "mu_product"}
_KNOWN = _ROW_HISTORY | _STEP_SIZES | _COUNTS


def unknown_keys(optimizer: Optimizer, parameter: Tensor) -> list[str]:
    return sorted(map(str, optimizer.state.get(parameter, {}).keys() - _KNOWN))


def clear_all(optimizer: Optimizer, parameter: Tensor) -> None:
    """Make the parameter's state that of a new optimizer, step count too.

    In place where possible: a distributed checkpoint with a missing entry does not load.
    """
    state = optimizer.state.get(parameter, {})
    if unknown_keys(optimizer, parameter):
        state.clear()  # Only the optimizer knows how these begin; it rebuilds them as it steps.
    for key, value in state.items():
        start = _start(key, optimizer, parameter)
        if isinstance(value, Tensor):
            value.zero_() if value.is_sparse else local(value).fill_(start)
        elif value is not None:
            state[key] = type(value)(start)


def clear_rows(optimizer: Optimizer, target: Target) -> None:
    """Clear the unspared rows' history. Spared rows, step sizes and the step count stay."""
    state = optimizer.state.get(target.parameter, {})
    for key in _ROW_HISTORY & state.keys():
        value = state[key]
        if value is None:
            continue
        if value.is_sparse:  # SGD's momentum under sparse gradients.
            value = state[key] = value.coalesce()
            spared = torch.isin(value.indices()[0], target.kept.to(value.device))
            value.values()[~spared] = 0
        else:
            shard = shard_of(value)
            start = _start(key, optimizer, target.parameter)
            shard.values.index_fill_(0, target.unspared(shard), start)


def _start(key: str, optimizer: Optimizer, parameter: Tensor) -> Any:
    if key == "sum":
        return (group_of(optimizer, parameter) or {}).get("initial_accumulator_value", 0)
    return 1 if key == "mu_product" else 0
