"""Giving a trained model new tokens."""

import re
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ..common import draws
from ..common.errors import InputError
from . import checks
from .checks import Std, TableRefs
from .optimizer.copies import bring_up_to_date
from .optimizer.state import extended, states_of
from .optimizer.wrappers import Optimizers
from .support import check_loaded, check_model
from .symbols import FastTokenizer, add_symbols, checked_symbols
from .tables import lookup
from .tables.companions import companions, tensors_of
from .tables.rows import redraw
from .tables.shards import is_sharded, shard_of
from .tables.targets import Tables, Target

# The attributes in which modules and configs state the number of tokens.
_SIZES = re.compile(r"num_embeddings|out_features|n_words|(?!type_)\w*vocab_size\w*")


def add_tokens(
    model: nn.Module,
    count: int | Iterable[str],
    *,
    std: Std | None = None,
    optimizer: Optimizer | Iterable[Optimizer] | None = None,
    seed: int = 0,
    tokenizer: "FastTokenizer | None" = None,
    tables: TableRefs = None,
) -> list[int]:
    """Grow `model` in place by `count` tokens, and return their ids.

    New rows are drawn as a reset draws them, which is what a model trained with forgetting has
    learned to read. Everything that a token id indexes grows, tied weights stay tied, and old rows
    are untouched.

    Args:
        model: A Hugging Face model or any `nn.Module`, before it is sharded or wrapped in DDP.
        count: How many tokens to add. With `tokenizer`, the tokens themselves.
        std: The scale at which training last drew rows, or `"init"`. It may be left out for a
            model that `pretrain` or `finetune` saved, whose config records it.
        optimizer: The optimizer, or a list of them, if training is to go on.
        seed: With the token's id, decides its row.
        tokenizer: It gets the tokens too, and chooses their ids, so the spare rows of a padded
            table are used first. A token that it already has keeps its id and its row. Where
            the space before a word is part of its token, the word gets one token with it and one
            without. Both get rows, and the id that is returned is the first one's.
        tables: The input tables, if they cannot be found.
    """
    seed = checks.seed("seed", seed)
    if tokenizer is not None:
        symbols = checked_symbols(tokenizer, count)
    elif isinstance(count, str | list | tuple | set):
        raise InputError("to add tokens by name, pass the tokenizer; otherwise pass their number")
    else:
        number = checks.whole_number("count", count)
    check_model(model)
    std = _recorded_std(model) if std is None else std
    found = Tables(model, _token_tables(model) if tables is None else tables, std=std)
    targets, optimizers = found.targets(output=True, bias=True), Optimizers(optimizer)
    _check_growable(model, targets, optimizers)
    found.refuse_misses("does not grow", output=True, any_layout=True)

    rows = len(targets[0].parameter)
    if tokenizer is None:
        ids = list(new := range(rows, rows + number))
    else:
        first, ids = _size(tokenizer), add_symbols(tokenizer, symbols)
        end = _size(tokenizer) if _size(tokenizer) > first else max(ids, default=-1) + 1
        new = range(min(first, rows), end)
    if new:
        _grow(found, targets, optimizers, new, seed)
    return ids


def _size(tokenizer: FastTokenizer) -> int:
    return max(tokenizer.get_vocab().values(), default=-1) + 1


def _recorded_std(model: nn.Module) -> float:
    for module in model.modules():
        record = getattr(getattr(module, "config", None), "dualprocess", None)
        if isinstance(record, Mapping) and record.get("std") is not None:
            return record["std"]
    raise InputError(
        "this model does not record the scale of its rows, so pass std: the one that its "
        'forgetting used, or "init" for its initial scale'
    )


def _token_tables(model: nn.Module) -> list[str] | None:
    """Among a plain module's embeddings, those that its ids index, if it takes no other ids."""
    modules = [] if lookup.owners(model) else model.modules()
    names = [lookup.name_of(model, m.weight) for m in modules if isinstance(m, nn.Embedding)]
    for name in names:
        seen = companions(model, name)
        if seen.inputs and not seen.other_ids:
            return [table for table in names if table in seen.inputs]
    return None


def _check_growable(model: nn.Module, targets: list[Target], optimizers: Optimizers) -> None:
    replicated = any(isinstance(m, nn.parallel.DistributedDataParallel) for m in model.modules())
    if replicated or any(is_sharded(target.parameter) for target in targets):
        raise InputError("add tokens before the model is sharded or wrapped in DDP")
    if len({len(target.parameter) for target in targets if not target.part}) > 1:
        raise InputError("the tables must have equally many rows; add to one vocabulary at a time")
    for target in targets:
        check_loaded(target.name, target.parameter)
        optimizers.check(model, target.parameter)


def _grow(
    found: Tables, targets: list[Target], optimizers: Optimizers, new: range, seed: int
) -> None:
    """Make room up to the end of `new`, and draw those rows."""
    rows = len(targets[0].parameter)
    size = max(rows, new.stop)
    tensors, drawn = tensors_of(found.model), {target.parameter for target in targets}
    unusual = [tensors[name] for name in found.indexed() if tensors[name] not in drawn]
    states = states_of(optimizers, [*drawn, *unusual])

    # A model with a shorter further table has its own rule for the ids past its end.
    growing: dict[Tensor, int] = {table: 0 for table in drawn if rows <= len(table) < size}
    if size > rows:
        growing |= {tensor: tensor.shape.index(rows) for tensor in unusual if rows in tensor.shape}
    old_sizes = {tensor: tensor.shape[axis] for tensor, axis in growing.items()}
    for tensor, axis in growing.items():
        fill = 0 if tensor in drawn else _unusual_fill(tensor, axis, size, targets[0].std, seed)
        _extend(tensor, axis, size - old_sizes[tensor], fill)
    ids = torch.arange(new.start, new.stop)
    for target in targets:
        shard = shard_of(target.parameter)
        redraw(target, shard, shard.local(ids), seed, "added", 0)

    for tensor, axis in growing.items():
        for state in states[tensor]:
            if not state.grow(axis, old_sizes[tensor]):
                kind = type(state.optimizer).__name__
                warnings.warn(f"{kind}'s state cannot grow, and starts anew", stacklevel=3)
    if new.start < rows:  # Spare rows have a history as wrong answers.
        others = torch.cat([torch.arange(new.start), torch.arange(new.stop, size)])
        for target in (replace(target, kept=others) for target in targets):
            for state in states[target.parameter]:
                state.clear(target)
                for key in state.copies & state.entries.keys():
                    bring_up_to_date(state.entries[key], target)
    _state_sizes(found.model, old_sizes, size)


def _unusual_fill(tensor: Tensor, axis: int, size: int, std: float, seed: int) -> Tensor | float:
    """A matrix with a column per token is drawn too. Anything else gets its mean."""
    if isinstance(tensor, nn.Parameter) and tensor.ndim == 2 and axis == 1 and len(tensor) > 1:
        ids = torch.arange(tensor.shape[axis], size)
        return std * draws.normal(draws.stream_key(seed, "added/columns"), 0, ids, len(tensor)).T
    return tensor.detach().mean(axis, keepdim=True) if tensor.is_floating_point() else 0


def _extend(tensor: Tensor, axis: int, count: int, fill: Tensor | float) -> None:
    """The tensor stays the same object, so whatever ties or trains it goes on doing so."""
    values, grad = extended(tensor.detach(), axis, count, fill), tensor.grad
    tensor.grad = None
    if tensor.requires_grad:
        # While an earlier loss is alive autograd expects the old shape, until the dtype changes.
        other = torch.float16 if tensor.dtype == torch.float32 else torch.float32
        tensor.data = tensor.new_empty(0, dtype=other)
    tensor.data = values
    if grad is not None:
        tensor.grad = extended(grad, axis, count, 0)


def _state_sizes(model: nn.Module, old_sizes: dict[Tensor, int], size: int) -> None:
    """Correct the numbers that the modules around the grown tensors, and their configs, state."""
    for module in model.modules():
        old = {old_sizes[tensor] for tensor in tensors_of(module).values() if tensor in old_sizes}
        for holder in (module, getattr(module, "config", None)):
            for name, value in list(getattr(holder, "__dict__", {}).items()):
                if _SIZES.fullmatch(name) and isinstance(value, int) and value in old:
                    vars(holder)[name] = size
