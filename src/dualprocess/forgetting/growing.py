"""Giving a trained model new tokens."""

import re
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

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
from .prior import (
    PriorRef,
    TokenPrior,
    as_prior,
    check_prior,
    copy_rows,
    join_forms,
    token_tables,
    write_draws,
)
from .prior_gaussian import fit_gaussian
from .support import check_loaded, check_model
from .swamping import refuse_swamping
from .symbols import Addition, FastTokenizer, checked_symbols
from .tables.companions import tensors_of
from .tables.rows import redraw
from .tables.shards import is_sharded, shard_of
from .tables.targets import Tables, Target

# The attributes in which modules and configs state the number of tokens.
_SIZES = re.compile(r"num_embeddings|out_features|n_words|(?!type_)\w*vocab_size\w*")
# Without a prior, a word's two forms share a row. The bare one's is shorter, to lose a tie.
_UNSPACED_LENGTH = 0.9


def add_tokens(
    model: nn.Module,
    count: int | Iterable[str],
    *,
    prior: "PriorRef | None" = None,
    std: Std | None = None,
    optimizer: Optimizer | Iterable[Optimizer] | None = None,
    seed: int = 0,
    tokenizer: "FastTokenizer | None" = None,
    tables: TableRefs = None,
) -> list[int]:
    """Grow `model` in place by `count` tokens, and return their ids.

    The new rows are ones that the model can read and repeat at once. If it was saved by a run with
    forgetting, they are drawn as its resets drew them. Otherwise they come from a `TokenPrior`
    that is fitted to its own rows. Everything that a token id indexes grows, tied weights stay
    tied, and old rows are untouched. Rows that would swamp the old tokens are refused.

    Args:
        model: A Hugging Face model or any `nn.Module`, before it is sharded or wrapped in DDP.
        count: How many tokens to add. With `tokenizer`, the tokens themselves.
        prior: A `TokenPrior`, or the folder of `dualprocess prior`, to draw from.
        std: In place of a prior, the scale at which your own forgetting drew rows, or `"init"`.
        optimizer: The optimizer, or a list of them, if training is to go on.
        seed: With the token's id, decides its row.
        tokenizer: It gets the tokens too, and chooses their ids, so the spare rows of a padded
            table are used first. A token that it already has keeps its id and its row. Where
            the space before a word is part of its token, the word gets one token with it and one
            without. Their rows make them one word, and the first one's id is returned.
        tables: The input tables, if they cannot be found.
    """
    seed = checks.seed("seed", seed)
    if tokenizer is not None:
        symbols = checked_symbols(tokenizer, count)
        number = len(symbols)
    elif isinstance(count, str | list | tuple | set):
        raise InputError("to add tokens by name, pass the tokenizer; otherwise pass their number")
    else:
        number = checks.whole_number("count", count)
    check_model(model)
    prior = as_prior("prior", prior)
    if prior is not None and std is not None:
        raise InputError("pass prior or std, and not both")
    if prior is None and std is None:
        std = recorded_std(model)
    tables = token_tables(model) if tables is None else checks.table_refs("tables", tables)
    found = Tables(model, tables, std=1.0 if std is None else std)
    targets, optimizers = found.targets(output=True, bias=True), Optimizers(optimizer)
    _check_growable(model, targets, optimizers)
    found.refuse_misses("does not grow", output=True, any_layout=True)
    if prior is not None:
        check_prior(prior, targets)
    elif std is None:
        prior = TokenPrior.fit(model, tokenizer, tables=tables)
    refuse_swamping(model, targets, number, prior)

    rows = len(targets[0].parameter)
    if tokenizer is None:
        new = range(rows, rows + number)
        ids, unspaced = list(new), {}
    else:
        first, addition = _size(tokenizer), Addition(tokenizer, symbols)
        ids, unspaced = addition.apply(), addition.unspaced()
        # The tokenizer may already have had some of the tokens, without the model having rows.
        has_grown = _size(tokenizer) > first
        end = _size(tokenizer) if has_grown else max(ids, default=-1) + 1
        new = range(min(first, rows), end)
    if new:
        _grow(found, targets, optimizers, _NewRows(new, unspaced, prior, seed))
    return ids


def _size(tokenizer: FastTokenizer) -> int:
    return max(tokenizer.get_vocab().values(), default=-1) + 1


def recorded_std(model: nn.Module) -> float | None:
    """The scale at which training last drew rows, if the model's config records one."""
    for module in model.modules():
        record = getattr(getattr(module, "config", None), "dualprocess", None)
        if isinstance(record, Mapping) and record.get("std") is not None:
            return record["std"]
    return None


def _check_growable(model: nn.Module, targets: list[Target], optimizers: Optimizers) -> None:
    replicated = any(isinstance(m, nn.parallel.DistributedDataParallel) for m in model.modules())
    if replicated or any(is_sharded(target.parameter) for target in targets):
        raise InputError("add tokens before the model is sharded or wrapped in DDP")
    if len({len(target.parameter) for target in targets if not target.part}) > 1:
        raise InputError("the tables must have equally many rows; add to one vocabulary at a time")
    for target in targets:
        if {"modules_to_save", "original_module"} & set(target.name.split(".")):
            raise InputError(
                f"peft keeps two copies of {target.name}, for modules_to_save, and its adapter "
                "would not load again; add tokens before get_peft_model"
            )
        check_loaded(target.name, target.parameter)
        optimizers.check(model, target.parameter)


@dataclass(frozen=True)
class _NewRows:
    """The rows to draw: from `prior`, or else at each table's scale."""

    ids: range
    unspaced: dict[int, int]
    """For a word's token with the space before it, the one without."""
    prior: TokenPrior | None
    seed: int

    def write(self, targets: list[Target]) -> None:
        """Draw the rows. Then make each word's new form from its other one, which may be old."""
        ids = torch.arange(self.ids.start, self.ids.stop)
        spaced, bare = torch.tensor(list(self.unspaced.items()), dtype=torch.long).view(-1, 2).T
        bare_is_new = torch.isin(bare, ids)
        only_spaced_is_new = torch.isin(spaced, ids) & ~bare_is_new
        if self.prior is None:
            for target in targets:
                shard = shard_of(target.parameter)
                redraw(target, shard, shard.local(ids), self.seed, "added", 0)
                copy_rows(target, spaced[bare_is_new], bare[bare_is_new], factor=_UNSPACED_LENGTH)
                copy_rows(target, bare[only_spaced_is_new], spaced[only_spaced_is_new])
            return
        write_draws(self.prior, targets, ids, self.seed, "added", 0)
        join_forms(self.prior, targets, spaced[bare_is_new], bare[bare_is_new])
        backwards = replace(self.prior, unspaced=-self.prior.unspaced)
        join_forms(backwards, targets, bare[only_spaced_is_new], spaced[only_spaced_is_new])

    def unusual(self, tensor: Tensor, axis: int, size: int, std: float) -> Tensor | float:
        """The fill for another layout. A column per token is drawn; all else gets its mean."""
        if isinstance(tensor, nn.Parameter) and tensor.ndim == 2 and axis == 1 and len(tensor) > 1:
            key = draws.stream_key(self.seed, "added/columns")
            noise = draws.normal(key, 0, torch.arange(tensor.shape[axis], size), len(tensor))
            if self.prior is None:
                return std * noise.T
            mean, root = fit_gaussian(tensor.detach().T.cpu())
            return (mean + noise @ root).T
        return tensor.detach().mean(axis, keepdim=True) if tensor.is_floating_point() else 0


def _grow(found: Tables, targets: list[Target], optimizers: Optimizers, new_rows: _NewRows) -> None:
    """Make room for the new rows, write them, and bring the optimizers and configs into line."""
    rows, new = len(targets[0].parameter), new_rows.ids
    size = max(rows, new.stop)
    tensors, drawn = tensors_of(found.model), {target.parameter for target in targets}
    # All else that the ids index, such as a buffer, or a head with a column for each token.
    unusual = [tensors[name] for name in found.indexed() if tensors[name] not in drawn]
    states = states_of(optimizers, [*drawn, *unusual])

    # The axis along which each tensor grows. A shorter further table stays as it is: its model has
    # a rule of its own for the ids past its end.
    axes: dict[Tensor, int] = {table: 0 for table in drawn if rows <= len(table) < size}
    if size > rows:
        axes |= {tensor: tensor.shape.index(rows) for tensor in unusual if rows in tensor.shape}
    old_sizes = {tensor: tensor.shape[axis] for tensor, axis in axes.items()}
    for tensor, axis in axes.items():
        fill = 0 if tensor in drawn else new_rows.unusual(tensor, axis, size, targets[0].std)
        _extend(tensor, axis, size - old_sizes[tensor], fill)
    new_rows.write(targets)

    for tensor, axis in axes.items():
        for state in states[tensor]:
            if not state.grow(axis, old_sizes[tensor]):
                kind = type(state.optimizer).__name__
                warnings.warn(f"{kind}'s state cannot grow, and starts anew", stacklevel=3)
    if new.start < rows:  # Spare rows have a history as wrong answers.
        others = torch.cat([torch.arange(new.start), torch.arange(new.stop, size)])
        for target in targets:
            target = replace(target, kept=others)
            for state in states[target.parameter]:
                state.clear(target)
                for key in state.copies & state.entries.keys():
                    bring_up_to_date(state.entries[key], target)
    _state_sizes(found.model, old_sizes, size)


def _extend(tensor: Tensor, axis: int, count: int, fill: Tensor | float) -> None:
    """Lengthen a tensor in place. It stays the same object, so it stays tied and trained."""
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
