"""Writing random rows into a table, for good or for a while."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from ...common import draws
from ..support import check_loaded
from . import kernels
from .shards import Shard, local, reshard, shard_of
from .targets import Target

# Values drawn at a time. On a CPU the temporaries stay in cache; a GPU wants few launches.
_CPU_CHUNK = 2**18
_DEVICE_CHUNK = 2**23


def chunks(rows: Tensor, table: Tensor) -> Sequence[Tensor]:
    """`rows` in pieces that bound the memory of working on them."""
    values = _CPU_CHUNK if rows.device.type == "cpu" else _DEVICE_CHUNK
    return rows.split(max(1, values // max(1, table.shape[1:].numel()))) if len(rows) else ()


def fill(values: Tensor, rows: Tensor, value: float) -> None:
    if kernels.suit(rows, values):
        kernels.fill(values, rows, value)
    else:
        values.index_fill_(0, rows, value)


def redraw(target: Target, shard: Shard, rows: Tensor, seed: int, use: str, step: int) -> None:
    """Give the local `rows` their values for this step: random, or zero for biases and padding."""
    values = shard.values
    if target.role == "bias":
        values.index_fill_(0, rows, 0)
        return
    stream = f"{use}/{target.table}" + ("/output" if target.role == "output" else "")
    stream += f"/{target.part}" if target.part else ""
    key = draws.stream_key(seed, stream, values.device)
    width = target.parameter.shape[1]
    if kernels.suit(rows, values):
        columns = torch.arange(width, device=rows.device)[shard.columns]
        axes = draws.axes(key, step, rows + shard.rows.start, columns)
        kernels.draw(values, rows, *axes, target.std)
    else:
        for part in chunks(rows, target.parameter):
            drawn = draws.normal(key, step, part + shard.rows.start, width)
            values.index_copy_(0, part, drawn.mul_(target.std)[:, shard.columns].to(values.dtype))
    if target.padding is not None:
        values.index_fill_(0, rows[rows == target.padding - shard.rows.start], 0)
    torch.clear_autocast_cache()  # An enclosing autocast would reuse its cast of the old values.


@contextmanager
def swapped(
    model: nn.Module, choices: Sequence[tuple[Target, Tensor]], seed: int, use: str, step: int
) -> Iterator[None]:
    """Redraw the chosen ids of each target until the block ends. Only those rows are copied."""
    saved = []
    try:
        for target, ids in choices:
            check_loaded(target.name, target.parameter)
            shard = shard_of(target.parameter)
            rows = shard.local(ids)
            saved.append((target.parameter, rows, shard.values[rows]))
            redraw(target, shard, rows, seed, use, step)
        yield
    finally:
        for parameter, rows, original in saved:
            values = local(parameter)  # Not the old view: FSDP2 can move a shard on first use.
            values.index_copy_(0, rows.to(values.device), original.to(values))
        torch.clear_autocast_cache()
        reshard(model)
