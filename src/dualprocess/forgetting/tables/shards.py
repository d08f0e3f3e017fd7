"""This rank's part of a tensor that may be sharded. A plain tensor is its own single shard."""

import hashlib
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeGuard

import torch
import torch.distributed as dist
from torch import Tensor, nn

from ...common.errors import InputError

if TYPE_CHECKING:
    from torch.distributed.tensor import DTensor


@dataclass(frozen=True)
class Shard:
    """`values` is a view of the given rows and columns of the whole tensor."""

    values: Tensor
    rows: range
    columns: slice

    def local(self, ids: Tensor) -> Tensor:
        """The positions in `values` of those of the global `ids` that this rank holds."""
        ids = ids.to(self.values.device)
        return ids[(ids >= self.rows.start) & (ids < self.rows.stop)] - self.rows.start


def is_sharded(tensor: Tensor) -> TypeGuard["DTensor"]:
    """Whether this is a DTensor. Asked by attribute, since importing that class is slow."""
    return hasattr(tensor, "placements")


def shard_of(tensor: Tensor) -> Shard:
    """This rank's part of `tensor`. Write to it: indexing a DTensor may edit a gathered copy."""
    if not is_sharded(tensor):
        return Shard(tensor.detach(), range(len(tensor)), slice(None))
    spans = [range(size) for size in tensor.shape]
    mesh = tensor.device_mesh
    for axis, placement in enumerate(tensor.placements):
        # Split as `torch.chunk` does: late ranks may get little or none.
        if (dim := getattr(placement, "dim", None)) is not None:
            span = spans[dim]
            size = math.ceil(len(span) / mesh.size(axis))
            first = size * mesh.get_local_rank(axis)
            spans[dim] = span[first : first + size]
    columns = slice(spans[1].start, spans[1].stop) if len(spans) > 1 else slice(None)
    return Shard(local(tensor), spans[0], columns)


def local(tensor: Tensor) -> Tensor:
    """A view of the values that this rank holds."""
    tensor = tensor.detach()
    return tensor.to_local() if is_sharded(tensor) else tensor


def gathered(tensor: Tensor) -> Tensor:
    """All the values, on every rank. For vectors only: never gather a table."""
    return tensor.full_tensor() if is_sharded(tensor) else tensor


def reshard(model: nn.Module) -> None:
    """Drop the gathered copies that FSDP2 can keep after a forward pass.

    While they exist a module's `weight` is the copy, and an edit of the shards goes unseen.
    """
    for module in model.modules():
        if hasattr(type(module), "reshard") and hasattr(type(module), "unshard"):
            module.reshard()  # type: ignore[operator]


def groups_of(tensor: Tensor) -> list[dist.ProcessGroup]:
    """The process groups over which a tensor is sharded or replicated."""
    return tensor.device_mesh.get_all_groups() if is_sharded(tensor) else []


def union(ids: Tensor, table: Tensor) -> Tensor:
    """The ids that any of the ranks sharing a sharded `table` passes."""
    if not is_sharded(table):
        return ids
    present = torch.zeros(len(table), dtype=torch.uint8, device=table.device_mesh.device_type)
    present[ids.to(present.device)] = 1
    for group in groups_of(table):
        dist.all_reduce(present, dist.ReduceOp.MAX, group)
    return present.nonzero()[:, 0]


def require_agreement(settings: object, model: nn.Module, table: Tensor) -> None:
    """Refuse settings that differ between the ranks of one model: its replicas would part."""
    wrappers = [m for m in model.modules() if isinstance(m, nn.parallel.DistributedDataParallel)]
    groups = groups_of(table) + [wrapper.process_group for wrapper in wrappers]
    if not groups:
        return
    digest = int.from_bytes(hashlib.blake2b(repr(settings).encode(), digest_size=7).digest())
    device = table.device_mesh.device_type if is_sharded(table) else table.device
    extremes = torch.tensor([digest, -digest], device=device)
    for group in groups:
        dist.all_reduce(extremes, dist.ReduceOp.MAX, group)
    highest, lowest = extremes[0], -extremes[1]
    if highest != lowest:
        raise InputError(
            "the ranks have different forgetting settings; pass the same schedule, seed, std and "
            "keep on every rank (count the whole corpus for keep, not one rank's share)"
        )
