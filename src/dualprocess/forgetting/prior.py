"""A distribution over embeddings, whose draws a trained model reads as tokens it has not met."""

import json
import math
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import torch
from torch import Tensor, nn

from ..common import draws
from ..common.errors import InputError
from . import checks
from .checks import Ids, TableRefs
from .core import chunks
from .prior_gaussian import fit_gaussian
from .prior_words import Words
from .support import check_loaded, check_model
from .symbols import FastTokenizer
from .tables import lookup
from .tables.companions import companions
from .tables.rows import swapped
from .tables.shards import is_sharded, shard_of
from .tables.targets import Tables, Target, check_ids

PRIOR_FILE = "prior.safetensors"
PRIOR_FOLDER = "prior"
"""Where a results folder keeps that file."""
PriorRef: TypeAlias = "TokenPrior | str | os.PathLike[str]"

_FORMAT = 1
_TENSORS = ("mean", "root", "unspaced", "sample_ids", "sample_rows")
_MOST_ROWS = 16_384  # More rows slow the fit, and hardly change it.
_SAMPLE = 32
_SAME_ROWS = 0.02  # As a share of a row's length. Rounding to bf16 moves a row by about 0.002.


@dataclass(frozen=True, eq=False, repr=False)
class TokenPrior:
    """A Gaussian from which one model's new tokens are drawn.

        prior = TokenPrior.fit(model, tokenizer)  # Or TokenPrior.load("runs/prior").
        add_tokens(model, ["frobnitz"], tokenizer=tokenizer, prior=prior)

    A draw holds all that a token id indexes, side by side, so that the parts stay correlated: the
    input row, those of further tables, an untied output row and the output bias.
    """

    mean: Tensor
    root: Tensor
    """A draw is `mean + noise @ root`."""
    unspaced: Tensor
    """What to add to a word's draw, for its token without the space before it."""
    widths: dict[str, int]
    """The parts of a draw, in order: `input`, and as the model has them `output` and `bias`.
    A second part of one kind is `input2`, and so on."""
    sample_ids: Tensor
    sample_rows: Tensor
    """A few of the model's input rows, by which it is recognised."""

    @classmethod
    def fit(
        cls,
        model: nn.Module,
        tokenizer: "FastTokenizer | None" = None,
        *,
        ids: Ids | None = None,
        tables: TableRefs = None,
    ) -> "TokenPrior":
        """The Gaussian with the mean and covariance of some of the model's own rows.

        Args:
            model: A Hugging Face model or any `nn.Module`, before it is sharded.
            tokenizer: With it, the rows are those of rare names, or the nearest thing that the
                vocabulary has. Without it they are all rows, which suits words less well.
            ids: The tokens to fit, in place of that choice.
            tables: The input tables, if they cannot be found.
        """
        targets = token_targets(model, tables)
        for target in targets:
            check_loaded(target.name, target.parameter)
            if is_sharded(target.parameter):
                raise InputError("fit the prior before the model is sharded")
        words = None if tokenizer is None else Words(tokenizer)
        size = min(len(target.parameter) for target in targets)
        chosen: Sequence[int]
        if ids is None:
            chosen = range(size) if words is None else words.like_names()
        else:
            chosen = checks.token_ids("ids", ids)
            check_ids("ids", chosen, targets[0])
        usable = [token for token in chosen if token < size and token != targets[0].padding]
        fitted = _thinned(usable, _MOST_ROWS)
        mean, root = fit_gaussian(rows_of(targets, fitted))

        bare = {} if words is None else words.unspaced()
        spaced = [token for token in fitted if bare.get(token, size) < size]
        offsets = rows_of(targets, [bare[token] for token in spaced]) - rows_of(targets, spaced)
        unspaced = offsets.mean(0) if spaced else torch.zeros_like(mean)
        sample = _thinned(fitted, _SAMPLE)
        sample_rows = rows_of(targets[:1], sample)
        return cls(mean, root, unspaced, _widths(targets), torch.tensor(sample), sample_rows)

    @classmethod
    def load(cls, folder: "str | os.PathLike[str]") -> "TokenPrior":
        """The prior that `save`, or `dualprocess prior`, wrote into `folder`."""
        from safetensors import SafetensorError, safe_open

        path = Path(folder).expanduser()
        places = path, path / PRIOR_FILE, path / PRIOR_FOLDER / PRIOR_FILE
        file = next(filter(Path.is_file, places), None)
        remedy = "`dualprocess prior MODEL --out FOLDER` learns one, or finishes learning it"
        if file is None:
            raise InputError(f"{folder} holds no {PRIOR_FILE}; {remedy}")
        try:
            with safe_open(file, "pt") as saved:
                facts = json.loads((saved.metadata() or {})["prior"])
                if facts["format"] > _FORMAT:
                    raise InputError(f"{file} is from a later release; upgrade dualprocess")
                tensors = {name: saved.get_tensor(name).clone() for name in _TENSORS}
        except (SafetensorError, KeyError) as error:
            raise InputError(f"{file} is damaged, or is not a prior; {remedy}") from error
        return cls(widths=facts["widths"], **tensors)

    def save(self, folder: "str | os.PathLike[str]") -> None:
        """Write `prior.safetensors` into `folder`, whole or not at all."""
        from safetensors.torch import save

        tensors = {name: getattr(self, name).detach().cpu().contiguous() for name in _TENSORS}
        facts = {"prior": json.dumps({"format": _FORMAT, "widths": self.widths})}
        Path(folder).mkdir(parents=True, exist_ok=True)
        partial = Path(folder) / f".{PRIOR_FILE}.partial"
        partial.write_bytes(save(tensors, facts))
        partial.replace(Path(folder) / PRIOR_FILE)

    def draw(
        self, ids: Tensor | Sequence[int], *, seed: int = 0, step: int = 0, use: str = "added"
    ) -> dict[str, Tensor]:
        """Rows for the tokens `ids`, by part: `[len(ids), width]` in float32, on the CPU.

        As in a reset, a row follows from the seed, the step and its id. `use` names the stream.
        """
        key = draws.stream_key(seed, f"{use}/prior")
        noise = draws.normal(key, step, torch.as_tensor(ids).cpu(), len(self.mean))
        with torch.autocast("cpu", enabled=False):
            return parts_of(self, self.mean + noise @ self.root)

    def redraw(
        self, model: nn.Module, ids: Ids, *, seed: int = 0, tables: TableRefs = None
    ) -> None:
        """Give existing tokens new rows, in place: those that training never reached, say."""
        targets, listed = token_targets(model, tables), checks.token_ids("ids", ids)
        check_prior(self, targets)
        check_ids("ids", listed, targets[0])
        write_draws(self, targets, torch.tensor(listed, dtype=torch.long), seed, "added", 0)

    def __repr__(self) -> str:
        return f"TokenPrior({self.widths})"


def parts_of(prior: TokenPrior, joined: Tensor) -> dict[str, Tensor]:
    """`[..., width]` draws, cut into the parts of `widths`."""
    return dict(zip(prior.widths, joined.split(list(prior.widths.values()), -1), strict=True))


def check_prior(prior: TokenPrior, targets: Sequence[Target]) -> None:
    """Refuse the `token_targets` of another model.

    Its own model may since have grown, be in bf16, or be loaded without its output layer.
    """
    remedy = "fit one with TokenPrior.fit(model, tokenizer), or run `dualprocess prior`"
    if not _widths(targets).items() <= prior.widths.items():
        raise InputError(
            f"this prior is another model's: it draws {prior.widths}, and this model's tokens "
            f"have {_widths(targets)}; {remedy}"
        )
    check_loaded(targets[0].name, targets[0].parameter)
    shard = shard_of(targets[0].parameter)
    is_here = (prior.sample_ids >= shard.rows.start) & (prior.sample_ids < shard.rows.stop)
    expected = prior.sample_rows[is_here][:, shard.columns]
    found = shard.values[shard.local(prior.sample_ids)].float().cpu()
    has_moved = (found - expected).norm(dim=1) > _SAME_ROWS * expected.norm(dim=1)
    is_shorter = int(prior.sample_ids.max()) >= len(targets[0].parameter)
    if is_shorter or has_moved.float().mean() > 0.5:
        raise InputError(
            f"this prior is another model's, or {targets[0].name} has been trained since it "
            f"was made; {remedy}"
        )


def write_draws(
    prior: TokenPrior, targets: Sequence[Target], ids: Tensor, seed: int, use: str, step: int
) -> None:
    """Put draws into the rows `ids` of `token_targets`, as far as this rank holds them."""
    for some in chunks(ids.cpu(), prior.root):
        drawn = prior.draw(some, seed=seed, step=step, use=use)
        for target, part in zip(targets, _widths(targets), strict=True):
            rows, shard = drawn[part], shard_of(target.parameter)
            is_here = (some >= shard.rows.start) & (some < shard.rows.stop)
            rows = rows[is_here, 0] if target.role == "bias" else rows[is_here, shard.columns]
            shard.values.index_copy_(0, shard.local(some), rows.to(shard.values))
    torch.clear_autocast_cache()  # An enclosing autocast would reuse its cast of the old rows.


def join_forms(prior: TokenPrior, targets: Sequence[Target], spaced: Tensor, bare: Tensor) -> None:
    """Make each of the tokens `bare` the word that its `spaced` one is, without the space."""
    offsets = parts_of(prior, prior.unspaced)
    for target, part in zip(targets, _widths(targets), strict=True):
        copy_rows(target, spaced, bare, offset=offsets[part])


def as_prior(name: str, value: object) -> TokenPrior | None:
    """The option called `name`, which is a prior, its folder or None."""
    if value is None or isinstance(value, TokenPrior):
        return value
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"{name} must be a TokenPrior or its folder, not {value!r}")
    return TokenPrior.load(value)


def one_source(std: object, prior: object) -> TokenPrior | None:
    """The prior, or None where rows are drawn at the scale `std`. Just one must be given."""
    if (std is None) == (prior is None):
        raise InputError(
            "pass either prior, such as TokenPrior.fit(model, tokenizer), or std, the scale at "
            "which the model's own forgetting drew rows"
        )
    return as_prior("prior", prior)


@contextmanager
def replaced(
    model: nn.Module,
    targets: Sequence[Target],
    ids: Tensor,
    prior: TokenPrior | None,
    seed: int,
    use: str,
    step: int = 0,
) -> Iterator[None]:
    """Until the block ends, `ids` have rows from `prior`, or else at the targets' own scale."""
    with swapped(model, [(target, ids) for target in targets], seed, use, step):
        if prior is not None:
            write_draws(prior, targets, ids, seed, use, step)
        yield


def token_tables(model: nn.Module) -> list[str] | None:
    """Among a plain module's embeddings, those that its ids index, if it takes no other ids."""
    modules = [] if lookup.owners(model) else model.modules()
    names = [lookup.name_of(model, m.weight) for m in modules if isinstance(m, nn.Embedding)]
    for name in names:
        seen = companions(model, name)
        if seen.inputs and not seen.other_ids:
            return [table for table in names if table in seen.inputs]
    return None


def token_targets(model: nn.Module, tables: TableRefs = None) -> list[Target]:
    """Every parameter with a row for each token, in the order of a draw's parts."""
    check_model(model)
    found = Tables(model, token_tables(model) if tables is None else tables, std=1.0)
    return found.targets(output=True, bias=True)


def rows_of(targets: Sequence[Target], ids: Tensor | Sequence[int]) -> Tensor:
    """The tokens' rows side by side, as in a draw."""
    ids = torch.as_tensor(ids, dtype=torch.long)
    parts = [target.parameter.detach()[ids].float().cpu() for target in targets]
    return torch.column_stack(parts)


def copy_rows(
    target: Target,
    sources: Tensor,
    copies: Tensor,
    *,
    factor: float = 1.0,
    offset: Tensor | None = None,
) -> None:
    """Set the rows `copies` to `factor` times those of `sources`, plus `offset`."""
    table = target.parameter.detach()
    is_held = torch.maximum(sources, copies) < len(table)  # A further table may be shorter.
    rows = factor * table[sources[is_held]].float()
    table[copies[is_held]] = (rows if offset is None else rows + offset.to(rows)).to(table.dtype)


def _widths(targets: Sequence[Target]) -> dict[str, int]:
    """Parts go by their role, because a wrapper such as LoRA's changes the parameters' names."""
    widths, seen = {}, Counter[str]()
    for target in targets:
        seen[target.role] += 1
        name = target.role if seen[target.role] == 1 else f"{target.role}{seen[target.role]}"
        widths[name] = target.parameter.shape[1:].numel()
    return widths


def _thinned(ids: list[int], most: int) -> list[int]:
    """At most `most` of them, evenly spaced."""
    return ids[:: max(1, math.ceil(len(ids) / most))]
