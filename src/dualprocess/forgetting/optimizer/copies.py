"""Copies of a table that would bring its old rows back: slow weights, averages, starting points.

They are known by their values, whoever keeps them and under whatever name.
"""

from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn.functional import cosine_similarity
from torch.optim.swa_utils import AveragedModel

from ...common.errors import InputError
from ..core import chunks
from ..tables.shards import local, shard_of
from ..tables.targets import Target
from .wrappers import Optimizers, before_update, group_of, is_stock

_SAMPLE_ROWS = 64
_WATCHED_STEPS = 256  # Lookahead and its kin wait 5 to 100 steps between two pulls.


def resembles(tensor: object, table: Tensor) -> bool:
    """Whether `tensor` is a copy of `table`, perhaps from some steps ago."""
    if not isinstance(tensor, Tensor) or tensor is table or tensor.shape != table.shape:
        return False
    if tensor.is_sparse or tensor.is_meta or type(local(tensor)) is not Tensor:
        return False
    stride = max(1, len(local(table)) // _SAMPLE_ROWS)
    sample = local(table)[::stride].flatten().float()
    other = local(tensor)[::stride].flatten().to(sample)
    if other.shape != sample.shape or not 0.5 < other.norm() / sample.norm() < 2:
        return False
    return bool(cosine_similarity(other, sample, dim=0) > 0.5)


def held_elsewhere(
    model: nn.Module,
    targets: Sequence[Target],
    optimizers: Optimizers,
    callbacks: Sequence[object],
    named: Sequence[object] | None,
) -> list[tuple[Target, Tensor]]:
    """The copies outside the table's own state that must follow a reset.

    `named` is the option `copies`. What a callback holds, other than an `AveragedModel`, may be an
    average that must follow or a snapshot that must not, so that option has to settle it.
    """
    attributes = [value for callback in callbacks for value in vars(callback).values()]
    averages = [item for item in (*model.modules(), *attributes) if isinstance(item, AveragedModel)]
    originals: set[Tensor] = set(model.parameters())
    held: list[object] = list(averages)
    for optimizer in optimizers.layers:  # What it trains is no copy, though it began as one.
        originals.update(p for group in optimizer.param_groups for p in group["params"])
        held += [value for name, value in vars(optimizer).items() if name != "state"]
        state = getattr(optimizer, "state", {})
        held += [value for key, value in state.items() if not isinstance(key, Tensor)]
    originals.difference_update(*(average.parameters() for average in averages))
    given = [
        item if isinstance(item, Tensor | nn.Module | Mapping) else getattr(item, "__dict__", item)
        for item in named or ()
    ]
    found = []
    for target in (target for target in targets if target.role != "bias"):
        copies = {*_copies_in(held, target, originals)}
        copies.update(_copies_in(given, target, {other.parameter for other in targets}))
        found += [(target, copy) for copy in copies]
        for callback in callbacks if named is None else ():
            if set(_copies_in(vars(callback), target, originals)) - copies:
                raise InputError(
                    f"{type(callback).__name__} keeps its own copy of the weights, which a reset "
                    f"of {target.name} would miss. If it is an average, pass that callback in "
                    "copies=[...]; if it is a snapshot that must not change, pass copies=[]"
                )
    return found


def _copies_in(
    value: object, target: Target, originals: set[Tensor], depth: int = 6
) -> Iterator[Tensor]:
    """The copies of `target` in nested containers. The `originals` never count as copies."""
    table = target.parameter
    if isinstance(value, Tensor):
        if value not in originals and resembles(value, table):
            yield value
    elif isinstance(value, nn.Module):  # A slow average may no longer resemble its table.
        for name, weight in value.named_parameters():
            ends_alike = f".{target.name}".endswith(f".{name.removeprefix('module.')}")
            is_namesake = ends_alike and "." in name and weight.shape == table.shape
            if weight not in originals and (is_namesake or resembles(weight, table)):
                yield weight
    elif depth and isinstance(value, Mapping):  # Without what is filed under another parameter.
        items = [item for key, item in value.items() if key is table or not isinstance(key, Tensor)]
        yield from _copies_in(items, target, originals, depth)
    elif depth and isinstance(value, list | tuple):
        for item in value:
            yield from _copies_in(item, target, originals, depth - 1)


def bring_up_to_date(copy: Tensor, target: Target) -> None:
    """Give `copy` the rows that were just reset."""
    shard, values = shard_of(target.parameter), local(copy)
    for rows in chunks(target.reset_rows, copy):
        values.index_copy_(0, rows.to(values.device), shard.values[rows].to(values))


class Watch:
    """Stops training if the old rows come back after the first reset, from an unknown copy.

    Learning can lead back to the old rows too, so the two must be told apart. Torch's own
    optimizers hold no copy, so only a move between their updates is suspect. With any other
    optimizer every move is suspect, but only one that heads almost straight for the old rows.
    """

    def __init__(self, targets: Sequence[Target], optimizers: Optimizers) -> None:
        """Record the old rows, so it must be made just before the reset."""
        trainers = {
            target: [one for one in optimizers if group_of(one, target.parameter) is not None]
            for target in targets
            if target.role != "bias"
        }
        self._targets = [target for target in trainers if trainers[target]]
        self._optimizer = type(optimizers.layers[-1]).__name__ if optimizers.layers else ""
        self._checks_left = _WATCHED_STEPS
        self._old = self._last = self._samples()
        updating = {one for some in trainers.values() for one in some}
        self._sees_updates = all(map(is_stock, updating))
        self._handles = []
        for optimizer in filter(is_stock, updating):
            after = torch.compiler.disable(lambda *_: self.accept())
            self._handles.append(before_update(optimizer, self._before_update))
            self._handles.append(optimizer.register_step_post_hook(after))

    @property
    def done(self) -> bool:
        return self._checks_left <= 0

    def remove(self) -> None:
        while self._handles:
            self._handles.pop().remove()

    def accept(self) -> None:
        """Take the rows as they are now, after a reset or an update."""
        if not self.done:
            self._last = self._samples()

    def before_step(self, *, resetting: bool) -> None:
        """Check the rows, unless a hook will do so before the update and no reset comes first."""
        if not self._sees_updates:
            self._before_update()
        elif resetting:
            self._check()

    def _before_update(self) -> None:
        self._check()
        self._checks_left -= 1

    def _check(self) -> None:
        if self.done:
            return
        before, self._last = self._last, self._samples()
        for target, *samples in zip(self._targets, self._old, before, self._last, strict=True):
            if _is_pulled_back(*samples, least_cosine=0.5 if self._sees_updates else 0.9):
                raise InputError(
                    f"the old rows of {target.name} are coming back after a reset: "
                    f"{self._optimizer}, or something around it such as Lookahead, keeps its own "
                    "copy of the weights. Pass that copy as copies=[...], or train the table "
                    "without it"
                )

    def _samples(self) -> list[Tensor]:
        return [
            local(target.parameter)[target.reset_rows[:_SAMPLE_ROWS]].flatten().float()
            for target in self._targets
        ]


def _is_pulled_back(old: Tensor, before: Tensor, now: Tensor, *, least_cosine: float) -> bool:
    """Whether the move from `before` to `now` heads for the `old` values."""
    if len(old) < 32:  # Too few values to rule out chance.
        return False
    # Weight decay moves along the present values, so leave that direction out.
    old, moved = _without(old, before), _without(now - before, before)
    by_chance = 6 / len(old) ** 0.5  # Six standard deviations of two random vectors' cosine.
    least_cosine = max(least_cosine, min(by_chance, 0.9))
    is_far = moved @ old > 0.02 * (old @ old)
    return bool(is_far & (cosine_similarity(moved, old, dim=0) > least_cosine))


def _without(vector: Tensor, direction: Tensor) -> Tensor:
    return vector - direction * (vector @ direction) / (direction @ direction)
