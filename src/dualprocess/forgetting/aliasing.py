"""Forgetting for one sequence at a time: its tokens go by spare ids."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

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
    """Not shifted. A label is an alias only where the model has been shown that alias."""
    new: Tensor
    """Where a token was renamed."""
    _uses: _Uses
    _spare: Tensor
    _order: Order
    _masked: bool

    def restore(self, predicted: Tensor) -> Tensor:
        """The true tokens of `predicted [batch, length]`, the model's guess at each position.

        An id that is no token's alias, in what the model sees from there, is left as it is.
        """
        names = self.names(torch.ones_like(self.new)).unflatten(0, self.new.shape)
        named = names == predicted[..., None]
        return self._uses.tokens.gather(1, named.byte().argmax(2)).where(named.any(2), predicted)

    def names(self, asked: Tensor) -> Tensor:
        """`[positions, place]`: the id that would repeat a place's token, after each one `asked`.

        Only the first place of each renamed token has one; the others are -1.
        """
        row, at = asked.nonzero().T
        seen = torch.full_like(at, asked.shape[1]) if self._masked else at + 1
        claims = self._uses.claims(row, seen, MATCHED.get(self._order, 0))
        if self._order not in MATCHED:
            return self.input_ids[row].where(claims != NOBODY, NOBODY)
        ranks = claims.argsort(1, descending=True).argsort(1)
        return self._spare[ranks.clamp(max=len(self._spare) - 1)].where(claims != NOBODY, NOBODY)


class Aliasing:
    """Renames tokens within each sequence, so that a model must read them from their context.

        spare = add_tokens(model, 64, std="init")
        aliasing = Aliasing(spare[0], spare=spare, rate=0.3, keep=special_ids)
        aliased = aliasing(ids, step)
        model(input_ids=aliased.input_ids, labels=aliased.labels).loss.backward()

    It renames tokens outside the vocabulary always, and known ones in training by `rate` or
    `counts`. It touches no weight and no optimizer, so it can go in a collator. With `rate`, have
    `Forgetting` redraw the spare rows at every step, or the model learns those very rows.

    Args:
        vocab: Ids from this one up are outside the vocabulary. Give each such token its own.
        spare: The rows that serve as aliases. `rate` needs one for each position of a sequence.
            Without it, the new tokens that find none free share the last one.
        unknown: The label of a renamed token that the model has not been shown, such as a first
            use. Without it, the label stays the true id, or is -100 outside the vocabulary.
        rate: The share of sequences in which every token outside `keep` is renamed.
        mask: For a masked model, the id of the mask token. It is never renamed.
        order: `"context"`: the k-th alias is the k-th likeliest new token at that position. Those
            come first that once followed the latest three tokens, then two, then one; among
            equals, the most recent. `"recent"`: by recency alone. In both, a first use is `unknown`
            in the input too. `"first"`: a token keeps one alias, given in order of first use.
            `"random"`: it keeps one that is drawn from the pool. The default is `"random"` with
            `rate` or `mask`, and otherwise `"context"`.
        counts: How often each id occurs in training. With them, rare tokens are renamed too.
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
        unknown: int | None = None,
        rate: float = 0.0,
        mask: int | None = None,
        order: Order | None = None,
        counts: Sequence[float] | Tensor | None = None,
        half: float = 1e-5,
        keep: Ids = (),
        seed: int = 0,
    ) -> None:
        self._vocab = checks.whole_number("vocab", vocab, least=1)
        self._unknown = convert("unknown", unknown, int | None, least=0)
        self._rate = checks.fraction("rate", rate)
        self._masked = convert("mask", mask, int | None, least=0) is not None
        usual = "random" if self._rate or self._masked else "context"
        self._order = convert("order", usual if order is None else order, Order)
        self._seed = checks.seed("seed", seed)
        if self._order in MATCHED and (self._masked or unknown is None):
            raise InputError(
                f"order={self._order!r} needs a causal model and an id for unknown; pass that, or "
                'order="random"'
            )
        roles = [token for token in (unknown, mask) if token is not None]
        kept = {*checks.token_ids("keep", keep), *roles}
        if max(kept, default=0) >= vocab:
            raise InputError(f"unknown, mask and keep must be in the vocabulary, below {vocab:,}")
        spare = checks.token_ids("spare", spare)
        if not spare:
            raise InputError("spare needs at least one id; add_tokens makes room for some")
        inside = {token for token in spare if token < vocab} - {unknown}
        taken = {token for token in inside if token not in kept or token == mask}
        if taken:
            raise InputError(
                f"spare holds id {min(taken)}, a token of the vocabulary, so two tokens would "
                f"share it. Use ids from {vocab:,} up, which add_tokens makes room for; or, if the "
                "data never holds the spare ids, list them in keep too"
            )
        self._spare, self._reserved, self._kept = (
            torch.tensor(sorted(ids), dtype=torch.long) for ids in (spare, inside, kept)
        )
        self._chances = None
        half = convert("half", half, float, least=0)
        if half > 0 and counts is not None:
            # Apple's GPUs lack float64. Draws are multiples of 2**-24, so none changes sides.
            exact = chances(_checked(counts, vocab), half)
            self._chances = ((exact * 2**24).ceil() / 2**24).float()

    def __call__(
        self,
        input_ids: Tensor,
        step: int | None = None,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
    ) -> Aliased:
        """Rename `input_ids [batch, length]`. Without a `step`, known tokens stay: for evaluation.

        Count the steps across epochs, so that each epoch renames other sequences. Where
        `attention_mask` is 0, the id is left alone and the label is -100. A masked model needs its
        `labels`; those of a causal one are `input_ids` again, with -100 where nothing is scored.
        """
        tokens, real, targets = self._read(input_ids, attention_mask, labels)
        step = None if step is None else checks.whole_number("step", step)
        # In evaluation, neither padding nor later tokens may change a draw.
        digests = _digests(tokens, real) if step is not None else tokens.new_zeros(len(tokens))
        new = self._chosen(tokens, step, digests) & real
        before = earlier_uses(tokens, new)
        uses, first = _Uses(tokens, new, _origins(before)), new & (before == NOBODY)
        spare = self._spare.to(tokens.device)
        if self._order in MATCHED:
            ranks = uses.ranks(before != NOBODY, MATCHED[self._order])
            aliases = self._unshown(tokens).where(first, spare[ranks.clamp(max=len(spare) - 1)])
        else:
            # Each renamed token's number, in the order of first uses.
            numbers = (first.cumsum(1) - 1).gather(1, uses.origins).clamp(0, len(spare) - 1)
            if self._order == "random":
                lots = self._lots("pool", step or 0, digests, len(spare))
                numbers = lots.argsort(dim=1, stable=True).gather(1, numbers)
            aliases = spare[numbers]
        ids = aliases.where(new, tokens)
        if self._masked:
            is_shown, its_alias = _aliases_shown(targets, tokens.where(new, NOBODY), ids)
            is_renamed = self._chosen(targets, step, digests)
            labels = its_alias.where(is_shown, self._unshown(targets).where(is_renamed, targets))
        else:
            labels = self._unshown(tokens).where(first, ids)
        labels = labels.masked_fill(~real | (targets == IGNORED), IGNORED)
        return Aliased(ids, labels, new, uses, spare, self._order, self._masked)

    def _read(
        self, input_ids: Tensor, attention_mask: Tensor | None, labels: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The ids, where they are no padding, and the labels."""
        is_tensor = isinstance(input_ids, Tensor)
        if not is_tensor or input_ids.ndim != 2 or input_ids.is_floating_point():
            raise InputError("input_ids must be a [batch, length] tensor of integers")
        for name, other in {"attention_mask": attention_mask, "labels": labels}.items():
            if other is not None and getattr(other, "shape", None) != input_ids.shape:
                raise InputError(f"{name} must be a tensor of the same shape as input_ids")
        if self._masked and labels is None:
            raise InputError("a masked model's labels are renamed too; pass them as labels")
        tokens = input_ids.long()
        targets = tokens if labels is None else labels.long()
        real = torch.ones_like(tokens).bool() if attention_mask is None else attention_mask != 0
        if not self._masked and ((targets != tokens) & (targets != IGNORED) & real).any():
            raise InputError(
                "a causal model's labels must be its input_ids, not shifted, or -100; for a masked "
                "model, give Aliasing the id of its mask token as mask"
            )
        if self._rate and tokens.shape[1] > len(self._spare):
            raise InputError(
                f"renaming a whole sequence of {tokens.shape[1]:,} tokens needs as many spare ids, "
                f"and there are {len(self._spare):,}"
            )
        clashes = tokens[real & torch.isin(tokens, self._reserved.to(tokens.device))]
        if len(clashes):
            raise InputError(
                f"input_ids holds id {int(clashes[0])}, which is also a spare id, so two tokens "
                "would share it; choose spare ids that the data never holds"
            )
        return tokens, real, targets

    def _chosen(self, tokens: Tensor, step: int | None, digests: Tensor) -> Tensor:
        """Where the tokens are that this step renames."""
        chosen = tokens >= self._vocab
        if step is not None and self._rate:
            chosen |= self._lots("rate", step, digests, 1) < self._rate
        if step is not None and self._chances is not None:
            lots = self._lots("hide", step, (digests[:, None] + tokens).flatten(), 1)
            limits = self._chances.to(tokens.device)[tokens.clamp(0, self._vocab - 1)]
            chosen |= lots.view(tokens.shape) < limits
        return chosen & ~torch.isin(tokens, self._kept.to(tokens.device))

    def _unshown(self, tokens: Tensor) -> Tensor:
        """The labels of renamed tokens whose alias the model has not been shown."""
        if self._unknown is None:
            return tokens.where(tokens < self._vocab, IGNORED)
        return torch.full_like(tokens, self._unknown)

    def _lots(self, use: str, step: int, rows: Tensor, width: int) -> Tensor:
        return draws.uniform(draws.stream_key(self._seed, f"alias/{use}"), step, rows, width)


def chances(counts: Tensor, half: float) -> Tensor:
    """Each token's chance of being renamed in a sequence."""
    return half / (half + counts / counts.sum())


def earlier_uses(tokens: Tensor, among: Tensor) -> Tensor:
    """For each place `among` those marked, the same token's last place before it, or -1."""
    apart = -1 - torch.arange(tokens.shape[1], device=tokens.device)  # Equal to no other place's.
    values, places = tokens.where(among, apart).sort(dim=1, stable=True)
    earlier = places[:, :-1].where(values[:, 1:] == values[:, :-1], NOBODY)
    return torch.full_like(places, NOBODY).scatter_(1, places[:, 1:], earlier)


def _aliases_shown(targets: Tensor, renamed: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
    """Whether each target is among the `renamed` tokens of its sequence, and if so its alias."""
    shown, places = renamed.sort(dim=1)
    at = torch.searchsorted(shown, targets.contiguous()).clamp(max=renamed.shape[1] - 1)
    return shown.gather(1, at) == targets, ids.gather(1, places).gather(1, at)


def _origins(before: Tensor) -> Tensor:
    """The place of each token's first use. Each pass doubles how far back the links reach."""
    origins = before.where(before != NOBODY, torch.arange(before.shape[1], device=before.device))
    for _ in range(before.shape[1].bit_length()):
        origins = origins.gather(1, origins)
    return origins


def _digests(tokens: Tensor, real: Tensor) -> Tensor:
    """A number for each sequence, from its tokens and their order."""
    places = real.cumsum(1) * real  # From 1, and 0 on padding.
    return ((tokens * 40_503 + 1) * places * 2_654_435_761).sum(1)


def _checked(counts: Sequence[float] | Tensor, vocab: int) -> Tensor:
    try:
        counts = torch.as_tensor(counts).cpu().double()
    except (TypeError, ValueError, RuntimeError):
        raise InputError("counts must be a list, array or tensor with a count per id") from None
    if counts.shape != (vocab,) or not (counts >= 0).all() or not counts.any():
        raise InputError(f"counts must hold {vocab:,} counts, one for each id, and not all zero")
    return counts
