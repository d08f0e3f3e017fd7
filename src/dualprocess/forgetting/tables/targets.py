"""The parameters that forgetting edits, looked up afresh because wrapping can replace them."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, TypeAlias, TypeVar

import torch
from torch import Tensor, nn

from ...common.errors import InputError
from ..checks import Keep, MaskedIds, Stds, TableRef, TableRefs, kept_ids, scales, table_refs
from ..core import unspared_rows
from ..support import check_model, check_table
from . import lookup
from .companions import companions, tensors_of
from .scale import initial_std
from .shards import Shard, reshard, shard_of

Role: TypeAlias = Literal["input", "output", "bias"]
T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Target:
    """One parameter with a row per token."""

    name: str
    parameter: nn.Parameter
    role: Role
    table: int  # The position in `tables` of the table that it is or goes with.
    std: float
    kept: Tensor
    padding: int | None
    part: int = 0  # Above 0 for a further table of the same ids, which gets values of its own.

    def unspared(self, shard: Shard) -> Tensor:
        """The positions in `shard` of the rows that are not kept."""
        return unspared_rows(shard.values, shard.local(self.kept))

    @cached_property
    def reset_rows(self) -> Tensor:
        """`unspared`, in this rank's part of the parameter."""
        return self.unspared(shard_of(self.parameter))


class Tables:
    """The tables that the user chose, each with its scale and spared ids."""

    def __init__(
        self, model: nn.Module, tables: TableRefs, *, std: Stds, keep: Keep = None
    ) -> None:
        check_model(model)
        reshard(model)
        self.model = model
        refs = table_refs("tables", tables)
        self._names = None if refs is None else [n for ref in refs for n in self._paths(ref)]
        names = [lookup.name_of(model, weight) for weight in self._weights()]
        stds = self._by_table("std", scales("std", std), names)
        if lacking := [name for name in names if name not in stds]:
            raise InputError(f"std gives no scale for {lacking}; add them, or pass one number")
        self._stds = [initial_std(model, n) if stds[n] == "init" else stds[n] for n in names]
        kept = self._by_table("keep", kept_ids("keep", keep), names)
        self._kept = [kept.get(name, ()) for name in names]
        self._kept_tensors = [torch.tensor(ids, dtype=torch.long) for ids in self._kept]
        self._companions = [companions(model, name) for name in names]
        self.targets()

    @property
    def settings(self) -> object:
        """What every rank must agree on."""
        return self._stds, self._kept

    def targets(self, *, output: bool = False, bias: bool = False) -> list[Target]:
        """Each parameter once, however it is tied: the tables first, then what goes with them."""
        reshard(self.model)
        tables = [self._table(index, weight) for index, weight in enumerate(self._weights())]
        found = list(tables)
        for table in tables:
            found += self._further_inputs(table)
        for table in tables if output or bias else ():
            heads = [head for head in self.heads(table) if len(head) == len(table.parameter)]
            if output:
                untied = [head for head in heads if head is not table.parameter]
                found += [self._beside(table, h, "output", part) for part, h in enumerate(untied)]
            if bias:
                vectors = self._parameters(self._companions[table.table].outputs, ndim=1)
                for weight in [table.parameter, *heads]:
                    vectors += lookup.output_biases(self.model, weight)
                found += [self._beside(table, vector, "bias") for vector in vectors]
        distinct: dict[int, Target] = {}
        for target in found:
            distinct.setdefault(id(target.parameter), target)
        return list(distinct.values())

    def heads(self, table: Target) -> list[nn.Parameter]:
        """The matrices that were seen to score the table's tokens, or else the model's head."""
        if seen := self._companions[table.table].outputs:
            return self._parameters(seen, ndim=2)
        head = lookup.output_weight(lookup.owner_of(self.model, table.parameter))
        return [] if head is None else [head]

    def indexed(self) -> list[str]:
        """The names of all that the ids were seen to index, in any layout, buffers too."""
        return [name for seen in self._companions for name in seen.inputs + seen.outputs]

    def refuse_misses(self, fate: str, *, output: bool, any_layout: bool = False) -> None:
        """Raise if the ids index a weight that is not a target. `fate` says what it would miss.

        One that only may be indexed is refused too, unless the user named the tables: then a
        warning names what they left. So does one for a head that scores another vocabulary.
        `any_layout` is for a caller that deals with all of `indexed` itself.
        """
        for message, is_error in self._misses(fate, output, any_layout):
            if is_error:
                raise InputError(message)
            warnings.warn(message, stacklevel=3)

    def _misses(self, fate: str, output: bool, any_layout: bool) -> Iterator[tuple[str, bool]]:
        """A message for each weight that is left out, and whether that is an error."""
        tensors, targets = tensors_of(self.model), self.targets(output=True, bias=True)
        doubtful: dict[str, str] = {}  # Weights that the ids may index, each with the reason.
        foreign: dict[str, str] = {}  # Heads that score another vocabulary.
        certain: list[str] = []  # Weights that the ids were seen to index.
        for table, seen in zip(self._weights(), self._companions, strict=True):
            doubtful |= seen.doubtful_inputs | (seen.doubtful_outputs if output else {})
            certain += seen.inputs + (seen.outputs if output else [])
            head = lookup.output_weight(lookup.owner_of(self.model, table))
            if output and head is not None and not seen.outputs:
                reason = f"is the output, but that output table has {len(head)} rows"
                foreign[lookup.name_of(self.model, head)] = f"{reason} for {len(table)} tokens"
        learned = [name for name in certain if isinstance(tensors[name], nn.Parameter)]
        handled = {target.name for target in targets}.union(self.indexed() if any_layout else ())
        chosen = self._names or [targets[0].name]
        reasons = doubtful | foreign | dict.fromkeys(learned, "is also indexed by the token ids")
        for name, reason in reasons.items():
            if name in handled:
                continue
            message = f"{name} {reason}, and {fate}"
            if tensors[name].ndim == 2 and len(tensors[name]) == len(targets[0].parameter):
                message += f"; to include it, pass tables={[*chosen, name]}"
            must_choose = name in doubtful and self._names is None and name not in learned
            if must_choose:
                message += f"; to leave it out, pass tables={chosen}"
            yield message, must_choose or name in learned

    def _further_inputs(self, table: Target) -> list[Target]:
        """Untied copies of the table and, unless the user chose, the other tables of its ids."""
        owner = lookup.owner_of(self.model, table.parameter)
        copies = lookup.input_copies(owner, table.parameter)
        found = [self._beside(table, copy, "input") for copy in copies]
        if self._names is None:
            seen = self._parameters(self._companions[table.table].inputs, ndim=2)
            for part, weight in enumerate(seen, 1):
                if len(weight) == len(table.parameter) or lookup.is_embedding(self.model, weight):
                    found.append(self._beside(table, weight, "input", part))
        return found

    def _parameters(self, names: list[str], ndim: int) -> list[nn.Parameter]:
        found = (lookup.named(self.model, name) for name in dict.fromkeys(names))
        return [item for item in found if isinstance(item, nn.Parameter) and item.ndim == ndim]

    def _weights(self) -> list[nn.Parameter]:
        if self._names is None:
            return [lookup.default_table(self.model)]
        return [weight for name in self._names for weight in lookup.named_tables(self.model, name)]

    def _paths(self, ref: TableRef) -> list[str]:
        """The names by which to find `ref` again, since sharding replaces a parameter."""
        return [ref] if isinstance(ref, str) else self._names_of(ref)

    def _names_of(self, ref: TableRef) -> list[str]:
        return [lookup.name_of(self.model, one) for one in lookup.named_tables(self.model, ref)]

    def _by_table(self, option: str, given: T | Mapping[TableRef, T], names: list[str]) -> dict:
        """One value for all tables, or a mapping. A table in a `ModuleDict` may go by its key."""
        if not isinstance(given, Mapping):
            return dict.fromkeys(names, given)
        by_name: dict[str, T] = {}
        for ref, value in given.items():
            by_key = []
            if isinstance(ref, str) and lookup.named(self.model, ref) is None:
                by_key = [name for name in names if name.endswith((f".{ref}", f".{ref}.weight"))]
            by_name |= dict.fromkeys(by_key or self._names_of(ref), value)
        if strays := sorted(by_name.keys() - set(names)):
            raise InputError(f"{option} names {strays}, but the tables are {names}")
        return by_name

    def _table(self, index: int, weight: nn.Parameter) -> Target:
        name = lookup.name_of(self.model, weight)
        check_table(self.model, name)
        padding = lookup.padding_row(self.model, weight)
        kept = self._kept_tensors[index]
        target = Target(name, weight, "input", index, self._stds[index], kept, padding)
        check_ids("keep", self._kept[index], target)
        return target

    def _beside(self, table: Target, weight: nn.Parameter, role: Role, part: int = 0) -> Target:
        name = lookup.name_of(self.model, weight)
        check_table(self.model, name)
        padding = table.padding if role == "input" else None
        return replace(table, name=name, parameter=weight, role=role, padding=padding, part=part)


def check_ids(what: str, ids: tuple[int, ...], target: Target) -> None:
    """Refuse ids, given in ascending order, or a mask of them, that do not fit `target`."""
    if isinstance(ids, MaskedIds) and ids.length != len(target.parameter):
        raise InputError(
            f"{what} is a mask of {ids.length:,} places, and {target.name} has "
            f"{len(target.parameter):,} rows"
        )
    if ids:
        check_range(what, ids[-1], target)


def check_range(what: str, token: int, target: Target) -> None:
    rows = len(target.parameter)
    if not 0 <= token < rows:
        raise InputError(
            f"{what} holds id {token}, which is out of range: {target.name} has {rows} rows "
            f"(ids 0 to {rows - 1})"
        )
