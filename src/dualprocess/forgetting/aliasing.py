"""Forgetting for one sequence at a time: new and rare tokens get spare ids."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from ..common import draws
from ..common.errors import InputError
from ..common.settings import convert
from . import checks
from .checks import Ids
from .outputs import IGNORED

Order = Literal["recent", "first", "random"]
NOBODY = -1
_PAIRS_AT_A_TIME = 2**24


@dataclass(frozen=True)
class Aliased:
    """A batch under its aliases. Every tensor is `[batch, length]`."""

    input_ids: Tensor
    labels: Tensor
    """As `input_ids`, but a first use is `unknown`: nothing can foretell its alias. Not shifted."""
    new: Tensor
    """Where a token was renamed."""
    _tokens: Tensor
    _spare: Tensor | None
    """The ids by recency, if aliases change along a sequence."""

    def restore(self, predicted: Tensor) -> Tensor:
        """The true tokens of `predicted [batch, length]`, the ids to follow each position.

        An id that is no token's alias by then is left as it is.
        """
        named = self.names() == predicted[..., None]
        latest = named.shape[2] - 1 - named.flip(2).byte().argmax(2)
        return self._tokens.gather(1, latest).where(named.any(2), predicted)

    def names(self) -> Tensor:
        """`[batch, after, place]`: the id that would repeat a place's token, after a position.

        Only the latest place of each renamed token has one; the others are -1.
        """
        latest = _latest(self.new, neighbours(self._tokens, self.new)[1])
        if self._spare is None:
            return self.input_ids[:, None].where(latest, NOBODY)
        since = latest.flip(2).cumsum(2).flip(2) - 1
        return self._spare[since.clamp(0, len(self._spare) - 1)].where(latest, NOBODY)


class Aliasing:
    """Renames new tokens within each sequence, so that a model can learn to repeat any of them.

        aliasing = Aliasing(1000, spare=range(1000, 1032), unknown=0)
        aliased = aliasing(ids, step)
        model(input_ids=aliased.input_ids, labels=aliased.labels).loss.backward()

    It touches no weight and no optimizer, so it can go in a collator, under any trainer.

    Args:
        vocab: Ids from this one up are outside the vocabulary. Give each such token its own.
        spare: The rows that serve as aliases. With more new tokens than these in a sequence, the
            rest share the last one.
        unknown: The label of a token's first use in its sequence.
        order: `"recent"`: the k-th alias is the k-th most recently used new token, and a first use
            is `unknown` in the input too. `"first"`: a token keeps one alias, given in order of
            first use. `"random"`: it keeps one that is drawn from the pool.
        counts: How often each id occurs in training. With them, known tokens are renamed too.
        half: A known token is renamed with the chance `half / (half + its share of the counts)`.
        keep: Ids that are never renamed, such as special tokens.
        seed: With the step and the sequence's own tokens, decides every draw. So neither the batch
            nor the process that a sequence falls in matters.
    """

    def __init__(
        self,
        vocab: int,
        *,
        spare: Ids,
        unknown: int,
        order: Order = "recent",
        counts: Any = None,
        half: float = 1e-5,
        keep: Ids = (),
        seed: int = 0,
    ) -> None:
        self._vocab = checks.whole_number("vocab", vocab, least=1)
        self._spare = torch.tensor(checks.token_ids("spare", spare), dtype=torch.long)
        self._unknown = checks.whole_number("unknown", unknown)
        self._order = convert("order", order, Order)
        self._seed = checks.seed("seed", seed)
        half = convert("half", half, float, least=0)
        if not len(self._spare):
            raise InputError("spare needs at least one id; add_tokens makes room for some")
        kept = torch.tensor([*checks.token_ids("keep", keep), unknown], dtype=torch.long)
        if int(kept.max()) >= vocab:
            raise InputError(f"unknown and keep must be in the vocabulary, below {vocab:,}")
        self._chances = None
        if counts is not None and half:
            self._chances = chances(_checked(counts, vocab), half).index_fill(0, kept, 0)

    def __call__(
        self, input_ids: Tensor, step: int | None = None, attention_mask: Tensor | None = None
    ) -> Aliased:
        """Rename `input_ids [batch, length]`. Without a `step`, known tokens stay: for evaluation.

        Where `attention_mask` is 0, the id is left alone and the label is -100.
        """
        if (
            not isinstance(input_ids, Tensor)
            or input_ids.ndim != 2
            or input_ids.is_floating_point()
        ):
            raise InputError("input_ids must be a [batch, length] tensor of integers")
        tokens, spare = input_ids.long(), self._spare.to(input_ids.device)
        real = torch.ones_like(tokens, dtype=torch.bool)
        if attention_mask is not None:
            real = attention_mask != 0
        new = self._chosen(tokens, step, real)
        before, after = neighbours(tokens, new)
        first = new & (before == NOBODY)
        if self._order == "recent":
            aliases = spare[_recency(new, before, after).clamp(max=len(spare) - 1)]
            aliases = aliases.masked_fill(first, self._unknown)
        else:
            numbers = (first.cumsum(1) - 1).gather(1, _origins(before)).clamp(0, len(spare) - 1)
            if self._order == "random":
                key = draws.stream_key(self._seed, "alias/pool")
                lots = draws.uniform(key, step or 0, _digests(tokens, real), len(spare))
                numbers = lots.argsort(dim=1, stable=True).gather(1, numbers)
            aliases = spare[numbers]
        ids = aliases.where(new, tokens)
        labels = ids.masked_fill(first, self._unknown).masked_fill(~real, IGNORED)
        return Aliased(ids, labels, new, tokens, spare if self._order == "recent" else None)

    def _chosen(self, tokens: Tensor, step: int | None, real: Tensor) -> Tensor:
        """Where the tokens are that this step renames."""
        new = tokens >= self._vocab
        if step is not None and self._chances is not None:
            key, step = (
                draws.stream_key(self._seed, "alias/hide"),
                checks.whole_number("step", step),
            )
            pairs = (_digests(tokens, real)[:, None] + tokens).flatten()
            lots = draws.uniform(key, step, pairs, 1).view_as(tokens)
            new |= lots < self._chances.to(tokens.device)[tokens.clamp(0, self._vocab - 1)]
        return new & real


def chances(counts: Tensor, half: float) -> Tensor:
    """Each token's chance of being renamed in a sequence."""
    return half / (half + counts / counts.sum())


def neighbours(tokens: Tensor, among: Tensor) -> tuple[Tensor, Tensor]:
    """For each place `among` those marked, the same token's place before (or -1) and after it."""
    length = tokens.shape[1]
    apart = -1 - torch.arange(length, device=tokens.device)
    values, places = tokens.where(among, apart).sort(dim=1, stable=True)
    same = values[:, 1:] == values[:, :-1]
    before = torch.full_like(places, NOBODY)
    after = torch.full_like(places, length)
    before.scatter_(1, places[:, 1:], places[:, :-1].where(same, NOBODY))
    after.scatter_(1, places[:, :-1], places[:, 1:].where(same, length))
    return before, after


def _latest(new: Tensor, after: Tensor) -> Tensor:
    """`[batch, position, place]`: whether a place is its token's latest, up to that position."""
    places = torch.arange(new.shape[1], device=new.device)
    return new[:, None] & (places <= places[:, None]) & (after[:, None] > places[:, None])


def _recency(new: Tensor, before: Tensor, after: Tensor) -> Tensor:
    """At each repeat, how many other new tokens were used since the token's last use."""
    found, places = torch.zeros_like(before), torch.arange(new.shape[1], device=new.device)
    after = after.where(new, NOBODY)
    for part in (before != NOBODY).nonzero().split(_PAIRS_AT_A_TIME // max(len(places), 1)):
        row, at = part.T
        between = (places > before[row, at, None]) & (places < at[:, None])
        found[row, at] = (between & (after[row] > at[:, None])).sum(1)
    return found


def _origins(before: Tensor) -> Tensor:
    """The place of each token's first use. Each pass doubles how far back the links reach."""
    origins = before.where(before != NOBODY, torch.arange(before.shape[1], device=before.device))
    for _ in range(before.shape[1].bit_length()):
        origins = origins.gather(1, origins)
    return origins


def _digests(tokens: Tensor, real: Tensor) -> Tensor:
    """A number for each sequence, from its tokens and their order."""
    return ((tokens * 40_503 + 1) * real.cumsum(1) * real * 2_654_435_761).sum(1)


def _checked(counts: Any, vocab: int) -> Tensor:
    try:
        counts = torch.as_tensor(counts).cpu().double()
    except (TypeError, ValueError, RuntimeError):
        raise InputError("counts must be a list, array or tensor with a count per id") from None
    if counts.shape != (vocab,) or not (counts >= 0).all() or not counts.any():
        raise InputError(f"counts must hold {vocab:,} counts, one for each id, and not all zero")
    return counts
