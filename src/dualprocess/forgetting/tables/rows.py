"""Writing random rows into a table, for good or for a while."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from .. import core
from ..support import check_loaded
from .shards import Shard, local, reshard, shard_of
from .targets import Target


def plain_table(target: Target, shard: Shard, use: str) -> core.Table:
    """This rank's part of `target`, as the core takes it. `use` names the purpose of its draws."""
    stream = f"{use}/{target.table}"
    if target.role == "output":
        stream += "/output"
    if target.part:
        stream += f"/{target.part}"
    return core.Table(
        shard.values,
        std=0.0 if target.role == "bias" else target.std,
        kept=shard.local(target.kept),
        padding=None if target.padding is None else target.padding - shard.rows.start,
        stream=stream,
        first_row=shard.rows.start,
        first_column=shard.columns.start or 0,
    )


def redraw(target: Target, shard: Shard, rows: Tensor, seed: int, use: str, step: int) -> None:
    """Give the local `rows` their values for this step: random, or zero for biases and padding."""
    core.redraw(plain_table(target, shard, use), rows, seed, step)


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
