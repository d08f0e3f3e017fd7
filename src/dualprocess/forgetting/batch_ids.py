"""Reading the token ids out of a batch, whatever its shape."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ..common.errors import InputError

# Each field of ids, with the mask that marks its padding.
MASKS = {"input_ids": "attention_mask", "decoder_input_ids": "decoder_attention_mask"}


def ids_in(batch: Any) -> Tensor:
    """The batch's input ids as one flat int64 tensor, without the positions that are masked out.

    A batch is a mapping with `input_ids`, a tensor, array or (nested) list of ids, or an
    `(inputs, targets)` pair as a `DataLoader` makes it.
    """
    if isinstance(batch, Mapping):
        if "input_ids" not in batch:
            raise InputError(f"the batch has no input_ids, only {list(batch)}")
        present = [(ids, mask) for ids, mask in MASKS.items() if batch.get(ids) is not None]
        return torch.cat([unmasked(batch[ids], batch.get(mask)) for ids, mask in present])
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


def unmasked(ids: Any, mask: Any = None) -> Tensor:
    ids = _integers(_flat(ids))
    if mask is None or getattr(mask, "ndim", 0) > 2:  # A mask over pairs marks no padding.
        return ids
    mask = _flat(mask)
    return ids[mask.to(ids.device) != 0] if mask.shape == ids.shape else ids


def _flat(values: Any) -> Tensor:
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
