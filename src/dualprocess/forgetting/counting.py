"""Choosing the tokens to spare by counting a corpus."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from ..common.errors import InputError
from . import checks
from .batch_ids import ids_in
from .checks import Ids

_TOKENS_AT_A_TIME = 2**20


def frequent_tokens(
    data: Any, *, top: int | None = None, mass: float | None = None, ignore: Ids = ()
) -> list[int]:
    """The commonest token ids in `data`, commonest first; ties go to the lower id.

    Pass the result as `keep` for selective forgetting, or as a monitor's `head`. With several
    processes, count the same data on each.

    Args:
        data: A data loader, dataset or other finite iterable of batches, or one tensor or array
            of ids (a memory-mapped one is read in pieces). A batch is a mapping with `input_ids`,
            an `(inputs, targets)` pair, or ids. Positions with a zero `attention_mask` are
            not counted.
        top: How many ids to return, at most: an id that never occurs is never returned.
        mass: Instead of `top`, return the fewest ids that make up this share of the tokens.
        ignore: Ids to leave out of the count and the result, such as unmasked padding.
    """
    if (top is None) == (mass is None):
        raise InputError("pass either top (a number of ids) or mass (a share of the tokens)")
    if top is not None:
        top = checks.whole_number("top", top)
    share = 1.0 if mass is None else checks.fraction("mass", mass)
    ignored = torch.tensor(checks.token_ids("ignore", ignore), dtype=torch.long)

    counts = _count(data)
    counts[ignored[ignored < len(counts)]] = 0
    if not counts.any():
        raise InputError("data holds no tokens to count")
    return commonest(counts, top=top, mass=share)


def commonest(counts: Tensor, *, top: int | None = None, mass: float = 1.0) -> list[int]:
    """As `frequent_tokens`, from how often each id occurs."""
    counts, ids = counts.sort(descending=True, stable=True)
    before = (counts.cumsum(0) - counts).double() / counts.sum()
    return ids[before < mass][:top].tolist()


def _count(data: Any) -> Tensor:
    counts = torch.zeros(0, dtype=torch.long)
    for ids in _pooled(ids_in(batch).cpu() for batch in _batches(data)):
        if ids.min() < 0:
            raise InputError(f"data holds id {int(ids.min())}, which is out of range")
        new = torch.bincount(ids, minlength=len(counts))
        new[: len(counts)] += counts
        counts = new
    return counts


def _batches(data: Any) -> Iterable[Any]:
    if isinstance(data, Mapping | str):
        return [data]
    if isinstance(data, Tensor) or hasattr(data, "__array_interface__"):
        flat = data.reshape(-1)
        return (flat[at : at + _TOKENS_AT_A_TIME] for at in range(0, len(flat), _TOKENS_AT_A_TIME))
    if isinstance(data, list | tuple) and data and isinstance(data[0], int):
        return [data]
    try:
        return iter(data)
    except TypeError:
        raise InputError(f"data must be an iterable of batches, not {data!r}") from None


def _pooled(pieces: Iterable[Tensor]) -> Iterator[Tensor]:
    """Short documents joined, since each count costs a pass over the vocabulary."""
    pool, size = [], 0
    for piece in pieces:
        pool.append(piece.clone())  # A loader may reuse its buffer.
        size += len(piece)
        if size >= _TOKENS_AT_A_TIME or (size and len(pool) >= 4096):
            yield torch.cat(pool)
            pool, size = [], 0
    if size:
        yield torch.cat(pool)
