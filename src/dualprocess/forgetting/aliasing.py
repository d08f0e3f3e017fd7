"""Forgetting for one sequence at a time: new and rare tokens get spare ids."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..common import draws
from ..common.errors import InputError
from ..common.labels import IGNORED
from ..common.settings import convert
from . import checks
from .checks import Ids

Order = Literal["context", "recent", "first", "random"]
NOBODY = -1
MATCHED = {"context": 3, "recent": 0}
"""The orders that rank the new tokens anew at each position, and the tokens that they compare."""
_PAIRS_AT_A_TIME = 2**22


@dataclass(frozen=True)
class _Uses:
    """Where a batch's new tokens stand. Each is known by the place of its first use."""

    tokens: Tensor
    new: Tensor
    origins: Tensor

    def claims(self, row: Tensor, at: Tensor, matched: int) -> Tensor:
        """`[positions, place]`: how strongly the token that a place began is expected `at` each.

        A use counts first by how many of the `matched` tokens before it are the latest ones again,
        and then by how recent it is. A token has the claim of its best use; other places have -1.
        """
        tokens, at = self.tokens[row], at[:, None]
        places = torch.arange(tokens.shape[1], device=tokens.device)
        claims, matching = places, places < at
        for back in range(1, matched + 1):
            same = tokens == tokens.gather(1, (at - back).clamp(min=0))
            matching = matching & pad(same, (back, 0))[:, :-back]
            claims = claims + matching * len(places)
        claims = claims.where(self.new[row] & (places < at), NOBODY)
        return torch.full_like(claims, NOBODY).scatter_reduce_(1, self.origins[row], claims, "amax")

    def ranks(self, repeats: Tensor, matched: int) -> Tensor:
        """At each of the `repeats`, how many other tokens had a stronger claim."""
        found = torch.zeros_like(self.tokens)
        for part in repeats.nonzero().split(_PAIRS_AT_A_TIME // max(found.shape[1], 1)):
            row, at = part.T
            claims = self.claims(row, at, matched)
            found[row, at] = (claims > claims.gather(1, self.origins[row, at, None])).sum(1)
        return found


@dataclass(frozen=True)
class Aliased:
    """A batch under its aliases. Every tensor is `[batch, length]`."""

    input_ids: Tensor
    labels: Tensor
    """As `input_ids`, but a first use is `unknown`: nothing can foretell its alias. Not shifted."""
    new: Tensor
    """Where a token was renamed."""
    _uses: _Uses
    _spare: Tensor
    _order: Order

    def restore(self, predicted: Tensor) -> Tensor:
        """The true tokens of `predicted [batch, length]`, the ids to follow each position.

        An id that is no token's alias by then is left as it is.
        """
        names = self.names(torch.ones_like(self.new)).unflatten(0, self.new.shape)
        named = names == predicted[..., None]
        return self._uses.tokens.gather(1, named.byte().argmax(2)).where(named.any(2), predicted)

    def names(self, asked: Tensor) -> Tensor:
        """`[positions, place]`: the id that would repeat a place's token, after each one `asked`.

        Only the first place of each renamed token has one; the others are -1.
        """
        row, at = asked.nonzero().T
        claims = self._uses.claims(row, at + 1, MATCHED.get(self._order, 0))
        if self._order not in MATCHED:
            return self.input_ids[row].where(claims != NOBODY, NOBODY)
        ranks = claims.argsort(1, descending=True).argsort(1)
        return self._spare[ranks.clamp(max=len(self._spare) - 1)].where(claims != NOBODY, NOBODY)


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
        order: `"context"`: the k-th alias is the k-th likeliest new token at that position. Those
            come first that once followed the latest three tokens, then two, then one; among
            equals, the most recent. `"recent"`: by recency alone. In both, a first use is `unknown`
            in the input too. `"first"`: a token keeps one alias, given in order of first use.
            `"random"`: it keeps one that is drawn from the pool.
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
        order: Order = "context",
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
        before = earlier_uses(tokens, new)
        uses, first = _Uses(tokens, new, _origins(before)), new & (before == NOBODY)
        if self._order in MATCHED:
            ranks = uses.ranks(before != NOBODY, MATCHED[self._order])
            aliases = spare[ranks.clamp(max=len(spare) - 1)].masked_fill(first, self._unknown)
        else:
            numbers = (first.cumsum(1) - 1).gather(1, uses.origins).clamp(0, len(spare) - 1)
            if self._order == "random":
                key = draws.stream_key(self._seed, "alias/pool")
                lots = draws.uniform(key, step or 0, _digests(tokens, real), len(spare))
                numbers = lots.argsort(dim=1, stable=True).gather(1, numbers)
            aliases = spare[numbers]
        ids = aliases.where(new, tokens)
        labels = ids.masked_fill(first, self._unknown).masked_fill(~real, IGNORED)
        return Aliased(ids, labels, new, uses, spare, self._order)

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


def earlier_uses(tokens: Tensor, among: Tensor) -> Tensor:
    """For each place `among` those marked, the same token's last place before it, or -1."""
    apart = -1 - torch.arange(tokens.shape[1], device=tokens.device)
    values, places = tokens.where(among, apart).sort(dim=1, stable=True)
    earlier = places[:, :-1].where(values[:, 1:] == values[:, :-1], NOBODY)
    return torch.full_like(places, NOBODY).scatter_(1, places[:, 1:], earlier)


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
