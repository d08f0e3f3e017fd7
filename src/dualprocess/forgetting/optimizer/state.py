"""What an optimizer remembers about a table's rows: clearing it, and making room in it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ..core import MOMENTA, clear_optimizer, fill
from ..tables.rows import plain_table
from ..tables.shards import Shard, shard_of
from ..tables.targets import Target
from .copies import resembles
from .wrappers import Optimizers, group_of

# State is known by its key, which optimizers share across libraries.
# Clearing these for some rows, under a step count that goes on, would inflate the rows' steps.
_STEP_SIZES = {
    *("exp_avg_sq", "max_exp_avg_sq", "exp_inf", "square_avg", "acc_delta"),
    *("row_var", "col_var", "variance", "exp_avg_sq_row", "exp_avg_sq_col", "RMS"),
}
_BY_COLUMN = {"col_var", "exp_avg_sq_col"}
_COUNTS = {"step", "mu_product"}
_KNOWN = MOMENTA | _STEP_SIZES | _COUNTS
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
        """The keys that hold something of the reset rows, and that cannot be cleared."""
        by_row = {key for key in self.unknown if getattr(self.entries[key], "ndim", 0) > 0}
        if self.count_goes_on(target):
            return by_row
        return set() if self.rebuilt else by_row - _PACKED - _CODE_BOOKS

    def clear(self, target: Target) -> None:
        """Forget the rows that `target` does not spare."""
        table = plain_table(target, shard_of(target.parameter), "reset")
        with self.clearing(target) as entries:
            clear_optimizer(entries, table, target.reset_rows)

    @contextmanager
    def clearing(self, target: Target) -> Iterator[dict[str, Tensor]]:
        """Yield the entries for the core to clear, as this rank's plain tensors.

        Those of other kinds are cleared here: numbers, sparse tensors, and what does not begin at
        zero. All are cleared in place, since a distributed checkpoint that lacks one does not load.
        """
        plain = {}
        with ExitStack() as stack:
            for key in self._keys_to_clear(target):
                value, start = self.entries[key], self._start(key)
                if not isinstance(value, Tensor):
                    self.entries[key] = None if value is None else type(value)(start)
                elif value.is_sparse:  # SGD's momentum under sparse gradients.
                    value = self.entries[key] = value.coalesce()
                    is_spared = torch.isin(value.indices()[0], target.kept.to(value.device))
                    value.values()[~is_spared] = 0
                else:
                    shard = stack.enter_context(editable(value))
                    if start == 0:
                        plain[key] = shard.values
                    elif value.shape == self.parameter.shape:
                        fill(shard.values, target.unspared(shard), start)
                    else:
                        shard.values.fill_(start)
            yield plain

    def _keys_to_clear(self, target: Target) -> set[str]:
        """If only the optimizer knows how some entries begin, all are dropped for it to remake."""
        if self.count_goes_on(target):
            return MOMENTA & self.entries.keys()
        unknown = self.unknown - _PACKED - _CODE_BOOKS
        if unknown and self.rebuilt:
            self.entries.clear()
        return self.entries.keys() - unknown - self.copies - _CODE_BOOKS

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
                new = self._start(key) if key in MOMENTA else value.mean(along, keepdim=True)
            self.entries[key] = extended(value, along, count, new)
        return True

    def _start(self, key: str) -> float:
        """The value that the entry `key` has in a new optimizer."""
        if key == "sum":
            group = group_of(self.optimizer, self.parameter) or {}
            return group.get("initial_accumulator_value", 0)
        return 1 if key == "mu_product" else 0


def states_of(optimizers: Optimizers, parameters: list[Tensor]) -> dict[Tensor, list[State]]:
    """Each parameter's state in each optimizer.

    Call it before the parameters change, while their copies still resemble them.
    """
    states: dict[Tensor, list[State]] = {parameter: [] for parameter in parameters}
    for layer in optimizers.layers:
        state_of = getattr(layer, "state", {})
        held = {p: state_of[p] for p in parameters if isinstance(state_of.get(p), dict)}
        # A bias may be too near zero to recognise a copy of, so it goes by its table's keys.
        copies = {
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
