"""Reading the token ids out of a batch, whatever its shape."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ..common.errors import InputError

# Each field of ids, with the mask that marks its padding.
_MASKS = {"input_ids": "attention_mask", "decoder_input_ids": "decoder_attention_mask"}
_MOST_COLUMNS = 4  # As in (user, item, rating, time). More numbers in a row are a sequence.


class Ambiguous(InputError):
    """A batch has several fields, and nothing says which holds the tokens."""


def ids_in(batch: object) -> Tensor:
    """The batch's input ids as one flat int64 tensor, without the positions that are masked out.

    A batch is a mapping with `input_ids`, a tensor, array or (nested) list of ids, or an
    `(inputs, targets)` pair as a `DataLoader` makes it.
    """
    if isinstance(batch, Mapping):
        if "input_ids" not in batch:
            raise InputError(f"the batch has no input_ids, only {list(batch)}")
        present = [(ids, mask) for ids, mask in _MASKS.items() if batch.get(ids) is not None]
        return torch.cat([_unmasked(batch[ids], batch.get(mask)) for ids, mask in present])
    if isinstance(batch, list | tuple) and batch:
        if all(isinstance(example, Mapping) for example in batch):
            return torch.cat([ids_in(example) for example in batch])
        if _inputs_come_first(batch):
            return ids_in(batch[0])
    return _integers(_flat(batch))


def _inputs_come_first(batch: list | tuple) -> bool:
    """Whether this is `(inputs, targets, ...)`, and not a list of sequences."""
    if isinstance(batch[0], Mapping):
        return True
    if isinstance(batch, list) and all(getattr(item, "ndim", None) == 1 for item in batch):
        return len(batch) == 2 and len(batch[0]) == len(batch[1])
    return getattr(batch[0], "ndim", 0) > 0


def tokens_in(batch: object, field: str | int | None = None) -> Tensor:
    """As `ids_in`, for data that no model is known to read: it may be users, items and ratings.

    A mapping may have one field of any name. `field` names another key or position.
    """
    if isinstance(batch, Mapping):
        return _from_mapping(batch, field)
    if isinstance(batch, list) and batch and all(isinstance(x, Mapping | tuple) for x in batch):
        return torch.cat([tokens_in(example, field) for example in batch])
    if field is not None:
        return _from_field(batch, field)
    if isinstance(batch, list | tuple) and batch and _has_fields(batch):
        if not _begins_with_sequences(batch):
            raise Ambiguous(f"any of the batch's {len(batch)} fields may hold the tokens")
        return tokens_in(batch[0])
    return _unmasked(batch)


def _from_mapping(batch: Mapping[Any, Any], field: str | int | None) -> Tensor:
    if field is not None:
        if field not in batch:
            raise InputError(f"the batch has no field {field!r}, only {list(batch)}")
        return _unmasked(batch[field], batch.get(_MASKS.get(str(field), "attention_mask")))
    if "input_ids" in batch:
        return ids_in(batch)
    keys = [key for key in batch if key != "attention_mask"]
    if len(keys) != 1 or isinstance(batch[keys[0]], str):
        raise Ambiguous(f"the batch has no input_ids, only {list(batch)}")
    return _from_mapping(batch, keys[0])


def _from_field(batch: object, field: str | int) -> Tensor:
    if isinstance(batch, list | tuple) and batch:
        if isinstance(field, int) and -len(batch) <= field < len(batch):
            chosen = batch[field]
            return tokens_in(chosen) if isinstance(chosen, Mapping) else _unmasked(chosen)
        if field in getattr(batch, "_fields", ()):
            return _unmasked(getattr(batch, str(field)))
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


def _begins_with_sequences(batch: list | tuple) -> bool:
    """Whether the first field is sequences, as inputs are and user ids are not."""
    first = batch[0]
    if isinstance(first, Mapping) or len(batch) == 1:
        return True
    if _depth(first) == 1:  # One example, unless a loader has made a list of its columns.
        return isinstance(batch, tuple) and len(batch) == 2 and _depth(batch[1]) <= 1
    return _depth(first) > 1 and getattr(first, "shape", ())[1:] != (1,)


def _depth(value: object) -> int:
    """The number of axes."""
    if isinstance(value, Mapping):
        return 2
    if isinstance(value, list | tuple):
        return 1 + (_depth(value[0]) if value else 0)
    return getattr(value, "ndim", 0)


def _unmasked(ids: object, mask: object = None) -> Tensor:
    ids = _integers(_flat(ids))
    if mask is None or getattr(mask, "ndim", 0) > 2:  # A mask over pairs marks no padding.
        return ids
    mask = _flat(mask)
    return ids[mask.to(ids.device) != 0] if mask.shape == ids.shape else ids


def _flat(values: object) -> Tensor:
    if isinstance(values, Tensor):
        return values.reshape(-1)
    if isinstance(values, str):
        raise InputError("expected token ids, not text; tokenize it first")
    if isinstance(values, list | tuple) and values and hasattr(values[0], "__len__"):
        return torch.cat([_flat(row) for row in values if len(row)] or [torch.empty(0)])
    try:
        return torch.tensor(values).reshape(-1)  # A copy: a memory-mapped corpus is read-only.
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"expected token ids, not {type(values).__name__}") from error


def _integers(ids: Tensor) -> Tensor:
    if ids.numel() and (ids.is_floating_point() or ids.is_complex() or ids.dtype == torch.bool):
        raise InputError(f"token ids must be integers, not {ids.dtype}")
    return ids.long()
