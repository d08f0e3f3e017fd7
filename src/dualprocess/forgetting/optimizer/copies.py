"""Copies of a table that would bring its old rows back: slow weights, averages, starting points.

They are known by their values, whoever keeps them and under whatever name.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity
from torch.optim.swa_utils import AveragedModel

from ..tables.rows import chunks
from ..tables.shards import local, shard_of
from ..tables.targets import Target

_SAMPLE_ROWS = 64
_WATCHED_STEPS = 32  # Several times as long as Lookahead and its kin wait between two pulls.


def resembles(tensor: Any, table: Tensor) -> bool:
    """Whether `tensor` is a copy of `table`, perhaps from some steps ago."""
    if not isinstance(tensor, Tensor) or tensor is table or tensor.shape != table.shape:
        return False
    if tensor.is_sparse or tensor.is_meta or type(local(tensor)) is not Tensor:
        return False
    stride = max(1, len(local(table)) // _SAMPLE_ROWS)
    own = local(table)[::stride].flatten().float()
    other = local(tensor)[::stride].flatten().to(own)
    if other.shape != own.shape or not 0.5 < other.norm() / own.norm() < 2:
        return False
    return bool(cosine_similarity(other, own, dim=0) > 0.5)


def held_elsewhere(
    model: nn.Module, targets: Sequence[Target], optimizers: list[Any], callbacks: list[Any]
) -> tuple[list[tuple[Target, Tensor]], list[str]]:
    """The copies outside the table's own state that must follow a reset, and warnings.

    What a callback holds, other than an `AveragedModel`, may be a snapshot that must not change.
    """
    attributes = [(type(c).__name__, value) for c in callbacks for value in vars(c).values()]
    candidates = [*model.modules(), *(value for _, value in attributes)]
    averages = [item for item in candidates if isinstance(item, AveragedModel)]
    own = set(model.parameters())
    held: list[Any] = list(averages)
    for optimizer in optimizers:  # What it trains is no copy, though it may have begun as one.
        own.update(p for group in optimizer.param_groups for p in group["params"])
        held += [value for name, value in vars(optimizer).items() if name != "state"]
        state = getattr(optimizer, "state", {})
        held += [value for key, value in state.items() if not isinstance(key, Tensor)]
    own.difference_update(*(average.parameters() for average in averages))
    copies, messages = [], []
    for target in targets:
        if target.role == "bias":
            continue
        copies += [(target, copy) for copy in _copies_in(held, target.parameter, own)]
        messages += [
            f"{name} keeps its own copy of the weights, which is not reset; if it averages them, "
            f"the reset rows of {target.name} shrink towards zero there"
            for name, value in attributes
            if not isinstance(value, AveragedModel)
            and list(_copies_in(value, target.parameter, own))
        ]
    return copies, messages


def _copies_in(value: Any, table: Tensor, own: set[Any], depth: int = 5) -> Iterator[Tensor]:
    """The copies in nested containers. `own` are the model's parameters, which are none."""
    items: Iterable[Any] = ()
    if isinstance(value, Tensor):
        if value not in own and resembles(value, table):
            yield value
    elif isinstance(value, nn.Module):
        items = value.parameters()
    elif isinstance(value, Mapping):  # Without what is filed under another parameter.
        items = [v for key, v in value.items() if key is table or not isinstance(key, Tensor)]
    elif isinstance(value, list | tuple):
        items = value
    for item in items if depth else ():
        yield from _copies_in(item, table, own, depth - 1)


def bring_up_to_date(copy: Tensor, target: Target) -> None:
    """Give `copy` the rows that were just reset."""
    shard, values = shard_of(target.parameter), local(copy)
    for rows in chunks(target.unspared(shard), copy):
        values.index_copy_(0, rows.to(values.device), shard.values[rows].to(values))


class Watch:
    """Looks at the outcome of the first reset, in case a copy was out of sight.

    Learning moves new rows somewhat towards the old ones too, but only a copy moves them straight
    there: a part of the old values was random, and cannot be learned again.
    """

    def __init__(self, targets: Sequence[Target], step: int) -> None:
        """Make it just before the reset."""
        self.until = step + _WATCHED_STEPS
        self._targets = [target for target in targets if target.role != "bias"]
        self._rows = [t.unspared(shard_of(t.parameter))[:_SAMPLE_ROWS] for t in self._targets]
        self._old = self._new = self._samples()

    def note_reset(self) -> None:
        self._new = self._samples()

    def returned(self) -> Iterator[str]:
        """The names of the tables whose old rows are coming back."""
        samples = zip(self._targets, self._old, self._new, self._samples(), strict=True)
        for target, old, new, now in samples:
            if len(old) < 32:  # Too few values to rule out chance.
                continue
            # Weight decay moves along the new values, so leave that direction out.
            old, moved = (x - new * (x @ new) / (new @ new) for x in (old, now - new))
            if moved @ old > 0.05 * (old @ old) and cosine_similarity(moved, old, dim=0) > 0.9:
                yield target.name

    def _samples(self) -> list[Tensor]:
        return [
            local(target.parameter)[rows].flatten().to(torch.float32)
            for target, rows in zip(self._targets, self._rows, strict=True)
        ]
