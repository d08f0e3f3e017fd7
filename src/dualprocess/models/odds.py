"""What comes next, over an open vocabulary: a known token, a repeat, or something new."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..common.errors import InputError
from ..common.labels import IGNORED

NEVER = -1e30
"""The score of what cannot be. With infinity, a row of nothing else would give NaN gradients."""


@dataclass(frozen=True)
class Odds:
    """One softmax over the rows of the vocabulary and the places of the sequence so far.

    A token's probability is its row's plus that of the places that hold it. A token outside the
    vocabulary has an id from the number of rows up. Its first use has the row `unknown`.
    """

    _rows: Tensor  # [..., vocabulary]
    _places: Tensor  # [..., length]; NEVER for those that cannot be pointed at.
    _tokens: Tensor  # [..., length]: what each place holds.
    _unknown: int

    @property
    def new(self) -> Tensor:
        """`[...]`: the chance of a token that neither the vocabulary nor the sequence holds."""
        return (self._rows[..., self._unknown] - self._total()).exp()

    def losses(self, targets: Tensor) -> Tensor:
        """`[...]`: the cross-entropy of the true next tokens, in nats; 0 where one is -100."""
        if targets.shape != self._rows.shape[:-1]:
            raise InputError(
                f"targets must have the shape {tuple(self._rows.shape[:-1])}, one for each "
                f"position, not {tuple(targets.shape)}"
            )
        pointed = _Total.apply(self._places.where(self._tokens == targets[..., None], NEVER))
        known = targets < self._rows.shape[-1]
        row = targets.where(known, self._unknown).clamp(min=0)
        logit, all_rows = _RowAndTotal.apply(self._rows, row)
        named = logit.where(known | (pointed <= NEVER / 2), NEVER)  # A repeat has no row.
        total = torch.logaddexp(all_rows, _Total.apply(self._places))
        return (total - torch.logaddexp(named, pointed)).where(targets != IGNORED, 0)

    def top(self, count: int = 1) -> tuple[Tensor, Tensor]:
        """The likeliest tokens and their probabilities, each `[..., count]`; never `unknown`.

        Where fewer tokens are possible, the rest have probability 0.
        """
        vocab, total = self._rows.shape[-1], self._total()[..., None]
        # Only the best rows and the tokens of the sequence can win. A token's places add up at
        # its first one, and its row joins them there.
        tokens = self._tokens.contiguous()
        ordered, places = tokens.sort(dim=-1, stable=True)
        first = places.gather(-1, torch.searchsorted(ordered, tokens))
        held = torch.zeros_like(self._places).scatter_add_(-1, first, (self._places - total).exp())
        is_first = first == torch.arange(tokens.shape[-1], device=tokens.device)
        own_rows = (self._rows.gather(-1, tokens.clamp(0, vocab - 1)) - total).exp()
        held += own_rows.where(is_first & (tokens >= 0) & (tokens < vocab), 0)

        logits, named = self._rows.topk(min(count + 1, vocab))  # One of them may be `unknown`.
        nearest = torch.searchsorted(ordered, named).clamp(max=tokens.shape[-1] - 1)
        others = (logits - total).exp().where(ordered.gather(-1, nearest) != named, 0)

        candidates, shares = torch.cat([named, tokens], -1), torch.cat([others, held], -1)
        shares = shares.where(candidates != self._unknown, 0)
        best, columns = shares.topk(min(count, shares.shape[-1]))
        return candidates.gather(-1, columns), best

    def _total(self) -> Tensor:
        return torch.logaddexp(_Total.apply(self._rows), _Total.apply(self._places))


class _Total(torch.autograd.Function):
    """`logsumexp` of the last dimension. Torch's own is slow where `exp` underflows."""

    @staticmethod
    def forward(ctx: Any, scores: Tensor) -> Tensor:
        ctx.save_for_backward(shares := scores.softmax(-1))
        return scores.amax(-1) - shares.amax(-1).log()

    @staticmethod
    def backward(ctx: Any, d_total: Tensor) -> Tensor:
        return ctx.saved_tensors[0] * d_total[..., None]


class _RowAndTotal(torch.autograd.Function):
    """One logit and the log of the sum of all, for the cost of a usual cross-entropy.

    `gather` and `logsumexp` would make five more tensors of the logits' size between them.
    """

    @staticmethod
    def forward(ctx: Any, logits: Tensor, row: Tensor) -> tuple[Tensor, Tensor]:
        shares, row = logits.log_softmax(-1), row[..., None]
        ctx.save_for_backward(shares, row)
        logit = logits.gather(-1, row)[..., 0]
        return logit, logit - shares.gather(-1, row)[..., 0]

    @staticmethod
    def backward(ctx: Any, d_logit: Tensor, d_total: Tensor) -> tuple[Tensor, None]:
        shares, row = ctx.saved_tensors
        return shares.exp().mul_(d_total[..., None]).scatter_add_(-1, row, d_logit[..., None]), None
