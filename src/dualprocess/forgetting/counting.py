"""Choosing the tokens to spare by counting a corpus."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, default_collate

from ..common.errors import InputError
from ..common.settings import convert, fits
from . import checks
from .batch_ids import Ambiguous, tokens_in
from .checks import Ids

_TOKENS_AT_A_TIME = 2**20


def frequent_tokens(
    data: Any,
    *,
    top: int | None = None,
    mass: float | None = None,
    min_count: int | None = None,
    ignore: Ids = (),
    field: str | int | None = None,
) -> list[int]:
    """The commonest token ids in `data`, commonest first; ties go to the lower id.

    Pass the result as `keep` for selective forgetting, or as a monitor's `head`. With several
    processes, count the same data on each.

    Args:
        data: A data loader, dataset or other finite iterable of batches; one tensor or array of
            ids (a memory-mapped one is read in pieces); or a `Counter` of ids. A batch is ids, a
            mapping with `input_ids` or with one field, or an `(inputs, targets)` pair. Positions
            with a zero `attention_mask` are not counted.
        top: How many ids to return, at most: an id that never occurs is never returned.
        mass: Instead of `top`, return the fewest ids that make up this share of the tokens.
        min_count: Return only ids that occur this often. Use it alone, or with either of those.
        ignore: Ids to leave out of the count and the result, such as unmasked padding.
        field: The key or position that holds the tokens, in batches of any other kind. Where it
            is needed and missing, the data is refused.
    """
    if (top is not None and mass is not None) or (top, mass, min_count) == (None, None, None):
        raise InputError(
            "pass either top (a number of ids) or mass (a share of the tokens), or min_count"
        )
    top = convert("top", top, int | None, least=0)
    least = 1 if min_count is None else checks.whole_number("min_count", min_count, least=1)
    share = 1.0 if mass is None else checks.fraction("mass", mass)
    ignored = torch.tensor(checks.token_ids("ignore", ignore), dtype=torch.long)
    if field is not None and not isinstance(field, str):
        field = convert("field", field, int | str)

    try:
        counts = _given_counts(data) if _is_counter(data, field) else _count(data, field)
    except Ambiguous as error:
        raise InputError(f"{error}; name the key or position to count with field=") from None
    counts[ignored[ignored < len(counts)]] = 0
    if not counts.any():
        raise InputError("data holds no tokens to count; is it empty, used up or all ignored?")
    common_enough = int((counts >= least).sum())
    return commonest(counts, top=top, mass=share)[:common_enough]


def commonest(counts: Tensor, *, top: int | None = None, mass: float = 1.0) -> list[int]:
    """As `frequent_tokens`, from how often each id occurs."""
    counts, ids = counts.sort(descending=True, stable=True)
    before = (counts.cumsum(0) - counts).double() / counts.sum()
    return ids[before < mass][:top].tolist()


def _is_counter(data: object, field: str | int | None) -> bool:
    return field is None and isinstance(data, Mapping) and all(fits(n, int) for n in data.values())


def _given_counts(data: Mapping[Any, Any]) -> Tensor:
    ids = checks.token_ids("data", data.keys())
    counts = torch.zeros(max(ids, default=-1) + 1, dtype=torch.long)
    amounts = [checks.whole_number("each count in data", n) for n in data.values()]
    return counts.index_add_(
        0, torch.tensor(list(map(int, data)), dtype=torch.long), counts.new_tensor(amounts)
    )


def _count(data: object, field: str | int | None) -> Tensor:
    counts = torch.zeros(0, dtype=torch.long)
    for ids in _pooled(tokens_in(batch, field).cpu() for batch in _batches(data, field)):
        if ids.min() < 0:
            raise InputError(f"data holds id {int(ids.min())}, which is out of range")
        new = torch.bincount(ids, minlength=len(counts))
        new[: len(counts)] += counts
        counts = new
    return counts


def _batches(data: Any, field: str | int | None) -> Iterable[Any]:
    if isinstance(data, Mapping | str):
        return [data]
    if isinstance(data, DataLoader) and data.batch_sampler is not None and field is None:
        return _loaded(data)
    if hasattr(data, "to_numpy") and getattr(data, "ndim", 1) == 1:  # A data frame's column.
        data = data.to_numpy()
    if isinstance(data, Tensor) or hasattr(data, "__array_interface__"):
        if field is not None:
            raise InputError("an array has no fields; pass the column that holds the tokens")
        flat = data.reshape(-1)
        return (flat[at : at + _TOKENS_AT_A_TIME] for at in range(0, len(flat), _TOKENS_AT_A_TIME))
    if isinstance(data, list | tuple) and data and isinstance(data[0], int):
        return [list(data)]
    if isinstance(data, tuple) and data and not isinstance(data[0], tuple | Mapping):
        if field is not None:
            return [data]
        if len(data) == 2:
            raise Ambiguous("data may be a list of two batches, or inputs and targets")
    if field is None and isinstance(data, list) and _are_documents(data):
        return map(list, data)
    try:
        return iter(data)
    except TypeError:
        raise InputError(f"data must be an iterable of batches, not {data!r}") from None


def _are_documents(data: list[Any]) -> bool:
    """Whether `data` is tuples of ids that differ in length, and so are not a table's rows."""
    if not all(isinstance(row, tuple) and (not row or isinstance(row[0], int)) for row in data):
        return False
    return len({len(row) for row in data}) > 1


def _loaded(loader: DataLoader[Any]) -> Iterator[Any]:
    """A loader's batches. It collates a list of ids into one tensor per place, like fields."""
    example = None
    if loader.collate_fn is default_collate and not isinstance(loader.dataset, IterableDataset):
        example = loader.dataset[0] if len(loader) else None
    first_of_pair = example[0] if isinstance(example, tuple) and len(example) == 2 else None
    for batch in loader:
        if _is_id_list(example):
            yield torch.stack(batch)
        elif _is_id_list(first_of_pair):
            yield torch.stack(batch[0])
        else:  # In a batch, unlike in an example, a flat field has one value per example.
            yield list(batch) if isinstance(batch, tuple) else batch


def _is_id_list(value: object) -> bool:
    return isinstance(value, list) and all(fits(item, int) for item in value)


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
