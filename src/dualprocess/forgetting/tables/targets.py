"""The parameters that forgetting edits, looked up afresh because wrapping can replace them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import torch
from torch import Tensor, nn

from ...common.errors import InputError
from ..checks import Keep, Std, TableRefs, kept_ids, scale, table_refs
from ..support import check_model, check_table
from . import lookup
from .companions import companions, tensors_of
from .scale import initial_std
from .shards import Shard, reshard

Role: TypeAlias = Literal["input", "output", "bias"]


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
        chosen = torch.ones(len(shard.rows), dtype=torch.bool, device=shard.values.device)
        return chosen.index_fill_(0, shard.local(self.kept), False).nonzero()[:, 0]


class Tables:
    """The tables that the user chose, each with its scale and spared ids."""

    def __init__(self, model: nn.Module, tables: TableRefs, *, std: Std, keep: Keep = None) -> None:
        check_model(model)
        reshard(model)
        self.model = model
        refs = table_refs("tables", tables)
        self._names = None if refs is None else [self._name(ref) for ref in refs]
        names = [lookup.name_of(model, weight) for weight in self._weights()]
        std = scale("std", std)
        self._stds = [initial_std(model, name) if std == "init" else std for name in names]
        self._kept = self._kept_by_table(kept_ids("keep", keep), names)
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
        """The matrices that were seen to score the table's tokens, or else the one so named."""
        if seen := self._companions[table.table].outputs:
            return self._parameters(seen, ndim=2)
        head = lookup.output_weight(lookup.owner_of(self.model, table.parameter))
        return [] if head is None else [head]

    def indexed(self) -> list[str]:
        """The names of all that the ids were seen to index, in any layout, buffers too."""
        return [name for seen in self._companions for name in seen.inputs + seen.outputs]

    def missed(self, fate: str, *, output: bool, any_layout: bool = False) -> Iterator[str]:
        """A warning for each weight that the ids index, or may, and that is not a target.

        `any_layout` is for a caller that deals with all of `indexed` itself.
        """
        tensors, targets = tensors_of(self.model), self.targets(output=True, bias=True)
        reasons: dict[str, str] = {}
        for table, seen in zip(self._weights(), self._companions, strict=True):
            reasons |= seen.doubtful_inputs | (seen.doubtful_outputs if output else {})
            if not any_layout:
                certain = seen.inputs + (seen.outputs if output else [])
                learned = [name for name in certain if isinstance(tensors[name], nn.Parameter)]
                reasons |= dict.fromkeys(learned, "is also indexed by the token ids")
            head = lookup.output_weight(lookup.owner_of(self.model, table))
            if output and head is not None and not seen.outputs:
                reason = f"is the output, but that output table has {len(head)} rows"
                reasons[lookup.name_of(self.model, head)] = f"{reason} for {len(table)} tokens"
        handled = {target.name for target in targets}.union(self.indexed() if any_layout else ())
        for name, reason in reasons.items():
            if name not in handled:
                fits = tensors[name].ndim == 2 and len(tensors[name]) == len(targets[0].parameter)
                hint = f"; to include it, pass tables=[{targets[0].name!r}, {name!r}]"
                yield f"{name} {reason}, and {fate}{hint if fits else ''}"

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
        return [lookup.named_table(self.model, name) for name in self._names]

    def _name(self, ref: str | nn.Module | Tensor) -> str:
        """A name outlives the parameter, which sharding replaces."""
        weight = lookup.named_table(self.model, ref)
        return ref if isinstance(ref, str) else lookup.name_of(self.model, weight)

    def _kept_by_table(self, keep: tuple | dict, names: list[str]) -> list[tuple[int, ...]]:
        if isinstance(keep, tuple):
            return [keep] * len(names)
        by_name = {
            lookup.name_of(self.model, lookup.named_table(self.model, ref)): ids
            for ref, ids in keep.items()
        }
        if strays := sorted(by_name.keys() - set(names)):
            raise InputError(f"keep names {strays}, but the tables are {names}")
        return [by_name.get(name, ()) for name in names]

    def _table(self, index: int, weight: nn.Parameter) -> Target:
        name = lookup.name_of(self.model, weight)
        check_table(self.model, name)
        padding = lookup.padding_row(self.model, weight)
        kept = self._kept_tensors[index]
        target = Target(name, weight, "input", index, self._stds[index], kept, padding)
        if self._kept[index]:
            check_range("keep", self._kept[index][-1], target)
        return target

    def _beside(self, table: Target, weight: nn.Parameter, role: Role, part: int = 0) -> Target:
        name = lookup.name_of(self.model, weight)
        check_table(self.model, name)
        padding = table.padding if role == "input" else None
        return replace(table, name=name, parameter=weight, role=role, padding=padding, part=part)


def check_range(what: str, token: int, target: Target) -> None:
    rows = len(target.parameter)
    if not 0 <= token < rows:
        raise InputError(
            f"{what} holds id {token}, which is out of range: {target.name} has {rows} rows "
            f"(ids 0 to {rows - 1})"
        )
