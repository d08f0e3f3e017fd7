"""Telling a batch's tokens from its other fields, such as targets or users, without guessing."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ..common.errors import InputError
from .batch_ids import MASKS, ids_in, unmasked

_MOST_COLUMNS = 4  # As in (user, item, rating, time). More numbers in a row are a sequence.


class Ambiguous(InputError):
    """A batch has several fields, and nothing says which holds the tokens."""


def tokens_in(batch: Any, field: str | int | None = None) -> Tensor:
    """The batch's input ids as one flat int64 tensor, without the positions that are masked out.

    A batch is a mapping with `input_ids` or one field, a tensor, array or (nested) list of ids,
    an `(inputs, targets)` pair, or a list of such examples. `field` names another key or position.
    """
    if isinstance(batch, Mapping):
        return _from_mapping(batch, field)
    if isinstance(batch, list) and batch and all(isinstance(x, Mapping | tuple) for x in batch):
        return torch.cat([tokens_in(example, field) for example in batch])
    if field is not None:
        return _from_field(batch, field)
    if isinstance(batch, list | tuple) and batch and _has_fields(batch):
        if not _inputs_come_first(batch):
            raise Ambiguous(f"any of the batch's {len(batch)} fields may hold the tokens")
        return tokens_in(batch[0])
    return unmasked(batch)


def _from_mapping(batch: Mapping[Any, Any], field: str | int | None) -> Tensor:
    if field is not None:
        if field not in batch:
            raise InputError(f"the batch has no field {field!r}, only {list(batch)}")
        return unmasked(batch[field], batch.get(MASKS.get(str(field), "attention_mask")))
    if "input_ids" in batch:
        return ids_in(batch)
    keys = [key for key in batch if key != "attention_mask"]
    if len(keys) != 1 or isinstance(batch[keys[0]], str):
        raise Ambiguous(f"the batch has no input_ids, only {list(batch)}")
    return _from_mapping(batch, keys[0])


def _from_field(batch: Any, field: str | int) -> Tensor:
    if isinstance(batch, list | tuple) and batch:
        if isinstance(field, int) and -len(batch) <= field < len(batch):
            chosen = batch[field]
            return tokens_in(chosen) if isinstance(chosen, Mapping) else unmasked(chosen)
        if field in getattr(batch, "_fields", ()):
            return unmasked(getattr(batch, str(field)))
        if isinstance(field, str) and isinstance(batch[0], Mapping):
            return _from_mapping(batch[0], field)
    raise InputError(f"the batch, a {type(batch).__name__}, has no field {field!r}")


def _has_fields(batch: list | tuple) -> bool:
    """Whether the items are different things, and not tokens or sequences of them.

    A `DataLoader` turns a tuple into a list, so the kind of container does not settle it.
    """
    depths = {_depth(item) for item in batch[: _MOST_COLUMNS + 1]}
    few = 1 < len(batch) <= _MOST_COLUMNS
    if depths == {0}:
        return few and isinstance(batch, tuple)
    if depths == {1} and isinstance(batch, list):
        are_arrays = all(hasattr(item, "ndim") for item in batch)
        return few and are_arrays and len({len(item) for item in batch}) == 1
    return True


def _inputs_come_first(batch: list | tuple) -> bool:
    """Whether the first field is sequences, as inputs are and user ids are not."""
    first = batch[0]
    if isinstance(first, Mapping) or len(batch) == 1:
        return True
    if _depth(first) == 1:  # One example, unless a loader has made a list of its columns.
        return isinstance(batch, tuple) and len(batch) == 2 and _depth(batch[1]) <= 1
    return _depth(first) > 1 and getattr(first, "shape", ())[1:] != (1,)


def _depth(value: Any) -> int:
    """The number of axes."""
    if isinstance(value, Mapping):
        return 2
    if isinstance(value, list | tuple):
        return 1 + (_depth(value[0]) if value else 0)
    return getattr(value, "ndim", 0)
