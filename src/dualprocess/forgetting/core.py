"""Forgetting, from top to bottom: the schedule, the spared rows, the draw and the optimizer.

A model that can count on a token's embedding memorises the token. If that embedding keeps being
replaced by random values, the model must work out the token's role from its context instead, and
it can then do the same for a token that it has never seen (Anand et al., 2024).

    weight = model.get_input_embeddings().weight
    table = Table(weight.detach(), std=1.0, optimizer_states=[optimizer.state[weight]])
    for step, batch in enumerate(batches):
        before_step([table], Schedule(every=10, until=1000), step)
        ...

    Active forgetting      resets throughout training    Schedule(every=k)
    Temporary forgetting   resets until step N           Schedule(every=k, until=N)
    Selective forgetting   spares some tokens            Table(..., kept=ids)

`dualprocess.Forgetting`, in reset.py, runs this code and puts guards around it. It finds the
tables of any model and this rank's shard of each, updates copies of the weights, and bounds the
steps of redrawn rows when others are spared.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ..common import draws
from ..common.schedule import Schedule
from .tables import kernels

MOMENTA = {"exp_avg", "momentum_buffer", "grad_avg", "sum", "s", "grad_sum_sq"}
"""The keys under which optimizers add up each weight's past gradients. Adam's is `exp_avg`."""

# Values drawn at a time. On a CPU the temporaries stay in cache; a GPU wants few launches.
_CPU_CHUNK, _DEVICE_CHUNK = 2**18, 2**23


@dataclass(frozen=True)
class Table:
    """Weights with a row for each token: `[tokens, width]` embeddings, or a `[tokens]` bias."""

    values: Tensor
    """Edited in place, so that tied weights, the optimizer and compiled graphs all follow."""
    std: float
    """The scale of new rows. A bias has 0."""
    kept: Tensor = field(default_factory=lambda: torch.zeros(0, dtype=torch.long))
    """The rows that are spared."""
    padding: int | None = None
    """A row that stays zero."""
    optimizer_states: Sequence[Mapping[str, Tensor]] = ()
    """What each optimizer remembers of these weights, as in `optimizer.state[weight]`."""
    stream: str = "reset/0"
    """The name of its random numbers. Tables with other names get other values."""
    first_row: int = 0
    first_column: int = 0
    """Where `values` begins in the whole table, if it is one rank's shard."""


def before_step(tables: Iterable[Table], schedule: Schedule, step: int, seed: int = 0) -> bool:
    """Reset the tables if that is due after `step` optimizer steps, and return whether it was.

    Resets fall on the multiples of `schedule.every` with `start < step < until`. Each comes before
    a forward pass, so that no evaluation or saved model holds a table that was just wiped.
    """
    if not schedule.due(step):
        return False
    for table in tables:
        rows = unspared_rows(table.values, table.kept)
        redraw(table, rows, seed, step)
        for state in table.optimizer_states:
            clear_optimizer(state, table, rows)
    return True


def unspared_rows(values: Tensor, kept: Tensor) -> Tensor:
    """The rows of `values` that a reset redraws: all but the `kept` ones, in ascending order."""
    is_reset = torch.ones(len(values), dtype=torch.bool, device=values.device)
    is_reset[kept] = False
    return is_reset.nonzero()[:, 0]


def redraw(table: Table, rows: Tensor, seed: int, step: int) -> None:
    """Give `rows` new values from a normal distribution of scale `table.std`.

    A value is a hash of the seed, the stream, the step, its row and its column. So there is no
    generator to save, a resumed run draws what an unbroken one does, and all ranks agree.
    """
    values = table.values
    if not table.std:
        fill(values, rows, 0)
        return
    key = draws.stream_key(seed, table.stream, values.device)
    first, end = table.first_column, table.first_column + values.shape[1]
    if kernels.suit(rows, values):  # The same values in one pass, for a large table on a CPU.
        hashes = draws.axes(key, step, rows + table.first_row, torch.arange(first, end))
        kernels.draw(values, rows, *hashes, table.std)
    else:
        for some in chunks(rows, values):
            noise = draws.normal(key, step, some + table.first_row, end)[:, first:]
            values.index_copy_(0, some, noise.mul_(table.std).to(values.dtype))
    if table.padding is not None:
        fill(values, rows[rows == table.padding], 0)
    torch.clear_autocast_cache()  # An enclosing autocast would reuse its cast of the old values.


def clear_optimizer(state: Mapping[str, Tensor], table: Table, rows: Tensor) -> None:
    """Make an optimizer forget the `rows` that were redrawn.

    Their momentum always goes, since it points where the old values needed to move. If no row is
    spared, the rest goes too, and the table trains as under a new optimizer.

    Otherwise the step count must go on, for the spared rows. Then the second moments stay as
    well: Adam corrects an empty one by that count, and would take far too large a step.
    """
    for key, value in state.items():
        if len(table.kept) and key not in MOMENTA:
            continue
        if value.shape == table.values.shape:
            fill(value, rows.to(value.device), 0)
        else:
            value.zero_()  # The step count, or a summary such as Adafactor's.


def fill(values: Tensor, rows: Tensor, value: float) -> None:
    """Set `rows` to one value."""
    if kernels.suit(rows, values):
        kernels.fill(values, rows, value)
    else:
        values.index_fill_(0, rows, value)


def chunks(rows: Tensor, values: Tensor) -> Sequence[Tensor]:
    """`rows` in pieces that bound the memory of working on those rows of `values`."""
    if not len(rows):
        return ()
    most_values = _CPU_CHUNK if rows.device.type == "cpu" else _DEVICE_CHUNK
    width = max(values.shape[1:].numel(), 1)
    return rows.split(max(most_values // width, 1))
