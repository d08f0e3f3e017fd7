"""What an optimizer remembers about a table's rows: clearing it, and making room in it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ..tables.rows import fill
from ..tables.shards import Shard, shard_of
from ..tables.targets import Target
from .copies import resembles
from .wrappers import Optimizers, group_of

# State is known by its key, which optimizers share across libraries.
_ROW_HISTORY = {"exp_avg", "momentum_buffer", "grad_avg", "sum", "s", "grad_sum_sq"}
# Clearing these for some rows, under a step count that goes on, would inflate the rows' steps.
_STEP_SIZES = {
    *("exp_avg_sq", "max_exp_avg_sq", "exp_inf", "square_avg", "acc_delta"),
    *("row_var", "col_var", "variance", "exp_avg_sq_row", "exp_avg_sq_col", "RMS"),
}
_BY_COLUMN = {"col_var", "exp_avg_sq_col"}
_COUNTS = {"step", "mu_product"}
_KNOWN = _ROW_HISTORY | _STEP_SIZES | _COUNTS
# Those of bitsandbytes begin at zero, but are packed in blocks. Its paged optimizers never free
# what they have allocated, so these must be cleared in place.
_PACKED = {"state1", "state2", "absmax1", "absmax2", "gnorm_vec", "unorm_vec"}
_CODE_BOOKS = {"qmap1", "qmap2"}  # Shared among all parameters.


@dataclass
class State:
    """One optimizer's entries for one parameter."""

    optimizer: Any
    parameter: Tensor
    entries: dict[str, Any]
    rebuilt: bool  # Whether emptied entries are made again. A wrapper makes its own only once.
    copies: set[str]  # The keys that hold a copy of the weights.

    @property
    def unknown(self) -> set[str]:
        return self.entries.keys() - _KNOWN - self.copies

    def count_goes_on(self, target: Target) -> bool:
        """Whether the step count is shared: with spared rows, or with the parameter's group."""
        in_group = "exp_avg_sq" in self.entries and not self.entries.keys() & _COUNTS
        return len(target.kept) > 0 or (in_group and not self.unknown)

    def stuck(self, target: Target) -> set[str]:
        """The keys that hold something of the reset rows, and that `clear` cannot clear."""
        by_row = {key for key in self.unknown if getattr(self.entries[key], "ndim", 0) > 0}
        if self.count_goes_on(target):
            return by_row
        return set() if self.rebuilt else by_row - _PACKED - _CODE_BOOKS

    def clear(self, target: Target) -> None:
        """Forget the rows that were reset."""
        if self.count_goes_on(target):
            self._clear_rows(target)
            return
        unknown = self.unknown - _PACKED - _CODE_BOOKS
        if unknown and self.rebuilt:
            self.entries.clear()  # Only the optimizer knows how these begin.
            return
        # In place: a distributed checkpoint with a missing entry does not load.
        for key in self.entries.keys() - unknown - self.copies - _CODE_BOOKS:
            value = self.entries[key]
            if isinstance(value, Tensor) and value.is_sparse:
                value.zero_()
            elif isinstance(value, Tensor):
                with editable(value) as shard:
                    if value.shape == self.parameter.shape:
                        fill(shard.values, target.unspared(shard), self._start(key))
                    else:
                        shard.values.fill_(self._start(key))
            elif value is not None:
                self.entries[key] = type(value)(self._start(key))

    def _clear_rows(self, target: Target) -> None:
        """Spared rows, step sizes and the step count stay."""
        for key in _ROW_HISTORY & self.entries.keys():
            value = self.entries[key]
            if value is None:
                continue
            if value.is_sparse:  # SGD's momentum under sparse gradients.
                value = self.entries[key] = value.coalesce()
                spared = torch.isin(value.indices()[0], target.kept.to(value.device))
                value.values()[~spared] = 0
            else:
                with editable(value) as shard:
                    fill(shard.values, target.unspared(shard), self._start(key))

    def grow(self, axis: int, old: int) -> bool:
        """Follow a parameter that had `old` places on `axis`. False if the state was dropped.

        New places have no momentum, and the mean step size: with none, and a step count that goes
        on, their first steps would be several times too large.
        """
        count = self.parameter.shape[axis] - old
        shape = (*self.parameter.shape[:axis], old, *self.parameter.shape[axis + 1 :])
        if self.rebuilt and not all(_is_laid_out(self.entries[k], shape) for k in self.unknown):
            self.entries.clear()
            return False
        for key, value in self.entries.items():
            if not isinstance(value, Tensor) or value.ndim == 0:
                continue
            along = axis if value.ndim == self.parameter.ndim else 0
            if value.shape[along] != old or (key in _BY_COLUMN and axis == 0):
                continue
            if value.is_sparse:
                self.entries[key] = extended(value, along, count, 0)
                continue
            value = _dequantized(value)
            new: Tensor | float
            if key in self.copies:
                new = self.parameter.detach().narrow(axis, old, count)
            else:
                new = self._start(key) if key in _ROW_HISTORY else value.mean(along, keepdim=True)
            self.entries[key] = extended(value, along, count, new)
        return True

    def _start(self, key: str) -> float:
        if key == "sum":
            group = group_of(self.optimizer, self.parameter) or {}
            return group.get("initial_accumulator_value", 0)
        return 1 if key == "mu_product" else 0


def states_of(optimizers: Optimizers, parameters: list[Tensor]) -> dict[Tensor, list[State]]:
    """Call it before the parameters change, while their copies still resemble them."""
    states: dict[Tensor, list[State]] = {parameter: [] for parameter in parameters}
    for layer in optimizers.layers:
        state_of = getattr(layer, "state", {})
        held = {p: state_of[p] for p in parameters if isinstance(state_of.get(p), dict)}
        copies = {  # A bias may be too near zero to tell by, but has the same keys as its table.
            key
            for parameter, entries in held.items()
            for key in entries.keys() - _KNOWN
            if parameter.ndim > 1 and resembles(entries[key], parameter)
        }
        for parameter, entries in held.items():
            if not any(state.entries is entries for state in states[parameter]):
                rebuilt = any(layer is inner for inner in optimizers)
                state = State(layer, parameter, entries, rebuilt, copies & entries.keys())
                states[parameter].append(state)
    return states


@contextmanager
def editable(value: Tensor) -> Iterator[Shard]:
    """This rank's part of a state tensor. A quantized one can only be read and written whole."""
    shard = shard_of(value) if value.ndim else Shard(value, range(0), slice(None))
    plain = _dequantized(shard.values)
    yield replace(shard, values=plain)
    if plain is not shard.values:
        shard.values.copy_(plain)


def extended(tensor: Tensor, axis: int, count: int, new: Tensor | float) -> Tensor:
    """`tensor` with `count` more places on `axis`. In a sparse one they are empty."""
    shape = list(tensor.shape)
    if tensor.is_sparse:
        shape[axis] += count
        return tensor.clone().sparse_resize_(shape, tensor.sparse_dim(), tensor.dense_dim())
    shape[axis] = count
    return torch.cat([tensor, torch.as_tensor(new).to(tensor).expand(shape)], axis)


def _is_laid_out(value: object, shape: tuple[int, ...]) -> bool:
    """Whether `value` is one number, or one for each weight."""
    if isinstance(value, Tensor):
        return value.numel() == 1 or value.shape == shape
    return not isinstance(value, list | tuple)


def _dequantized(value: Tensor) -> Tensor:
    return value if type(value) is Tensor else value.dequantize()
