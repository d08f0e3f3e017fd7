"""The parameters that forgetting edits, looked up afresh because wrapping can replace them."""

from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor, nn

from ...common.errors import InputError
from ..checks import Keep, Std, TableRefs, kept_ids, scale, table_refs
from ..support import check_model, check_table
from . import lookup
from .scale import initial_std
from .shards import Shard, reshard


@dataclass(frozen=True, eq=False)
class Target:
    """One parameter with a row per token."""

    name: str
    parameter: nn.Parameter
    role: Literal["input", "output", "bias"]
    table: int  # The position in `tables` of the table that it is or goes with.
    std: float
    kept: Tensor
    padding: int | None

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
            owner = lookup.owner_of(self.model, table.parameter)
            for copy in lookup.input_copies(owner, table.parameter):
                found.append(self._beside(table, copy, "input"))
            head = lookup.output_weight(owner)
            heads = [head] if head is not None and len(head) == len(table.parameter) else []
            if output:
                found += [self._beside(table, weight, "output") for weight in heads]
            if bias:
                for weight in [table.parameter, *heads]:
                    vectors = lookup.output_biases(self.model, weight)
                    found += [self._beside(table, vector, "bias") for vector in vectors]
        distinct: dict[int, Target] = {}
        for target in found:
            distinct.setdefault(id(target.parameter), target)
        return list(distinct.values())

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

    def _beside(
        self, table: Target, weight: nn.Parameter, role: Literal["input", "output", "bias"]
    ) -> Target:
        name = lookup.name_of(self.model, weight)
        check_table(self.model, name)
        padding = table.padding if role == "input" else None
        return replace(table, name=name, parameter=weight, role=role, padding=padding)


def check_range(what: str, token: int, target: Target) -> None:
    rows = len(target.parameter)
    if not 0 <= token < rows:
        raise InputError(
            f"{what} holds id {token}, which is out of range: {target.name} has {rows} rows "
            f"(ids 0 to {rows - 1})"
        )
