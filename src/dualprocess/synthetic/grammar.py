"""The language of the synthetic task, sampled in bulk.

Ids: nouns, adjectives, the copula, the mask, then held-out tokens. Within a class, ids go by rank.
A sentence is seven ids: `noun copula adj` or `copula adj noun`; the query; the three-token answer.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..common.draws import bits, stream_key

LENGTH = 7
ANSWER = 3
_BINS = 10


def table_size(vocab: int) -> int:
    """The rows of the token table: both classes, the copula, the mask and the held-out tokens."""
    return vocab + 2 + vocab // 10


class Grammar:
    """One run's token distribution. Everything it draws depends on the seed and the step alone."""

    def __init__(
        self,
        vocab: int,
        alpha: float,
        ambiguity: float,
        seed: int,
        device: torch.device | str = "cpu",
        counts: Sequence[int] = (),
    ) -> None:
        self.vocab, self.seed, self.device = vocab, seed, torch.device(device)
        self.ranks = vocab // 2
        self.copula, self.mask = vocab, vocab + 1
        self.held_out = torch.arange(vocab + 2, table_size(vocab))
        weights = torch.arange(1, self.ranks + 1, dtype=torch.float64) ** -alpha
        if counts:
            weights = torch.tensor(counts, dtype=torch.float64)
        self.probabilities = weights / weights.sum()
        self.ambiguous = self._mark(ambiguity)

        # Each unambiguous noun of the first and last tenth has one adjective that it never meets in
        # training. Pairing ranks half a tenth apart withholds very little probability.
        partner = torch.full((self.ranks,), -1)
        stand_in = torch.zeros(self.ranks, dtype=torch.int64)
        for tenth in (0, 9):
            nouns, adjectives = self.reserved_pairs(tenth)
            partner[nouns] = adjectives
            stand_in[nouns] = adjectives + (1 if tenth == 0 else -1)
        self._key = stream_key(seed, "train", self.device)
        self._partner, self._stand_in = partner.to(self.device), stand_in.to(self.device)
        self._limits = thresholds(self.probabilities).to(self.device)
        self._ambiguous = self.ambiguous.to(self.device)

    def tenth(self, index: int) -> Tensor:
        """The unambiguous ranks (from 0) in a tenth of all ranks."""
        ranks = torch.arange(index * self.ranks // 10, (index + 1) * self.ranks // 10)
        return ranks[~self.ambiguous[ranks]]

    def reserved_pairs(self, tenth: int) -> tuple[Tensor, Tensor]:
        """Noun ranks and adjective ranks of the first or last tenth that training never pairs."""
        ranks = self.tenth(tenth)
        return ranks, ranks.roll(len(ranks) // 2)

    def keep(self, top: int, *, special: bool = True) -> list[int]:
        """The ids of the `top` commonest ranks of both classes, and the copula and mask."""
        ids = [*range(top), *range(self.ranks, self.ranks + top)]
        return [*ids, self.copula, self.mask] if special else ids

    def sample(self, steps: range, size: int, *, stream: str | None = None) -> Tensor:
        """Training sentences, `[len(steps), size, 7]`, or like ones from another `stream`."""
        key = self._key if stream is None else stream_key(self.seed, stream, self.device)
        step = torch.arange(steps.start, steps.stop, dtype=torch.int32, device=self.device)
        rows, columns = (torch.arange(count, device=self.device) for count in (size, 6))
        drawn = bits(key, step[:, None], rows, columns)
        noun, adjective = (pick(self._limits, drawn[..., column]) for column in (0, 1))
        adjective = torch.where(self._partner[noun] == adjective, self._stand_in[noun], adjective)
        flip_noun, flip_adjective, copula_first, ask_noun = (drawn[..., 2:] < 0).unbind(-1)
        noun = noun + self.ranks * (self._ambiguous[noun] & flip_noun)
        adjective = adjective + self.ranks * ~(self._ambiguous[adjective] & flip_adjective)
        return self.sentences(noun, adjective, copula_first, ask_noun)

    def sentences(
        self, noun: Tensor, adjective: Tensor, copula_first: Tensor, ask_noun: Tensor
    ) -> Tensor:
        """Put token ids in the noun's and the adjective's place, and answer by place."""
        copula = torch.full_like(noun, self.copula)
        premise = torch.where(
            copula_first[..., None],
            torch.stack([copula, adjective, noun], -1),
            torch.stack([noun, copula, adjective], -1),
        )
        query = torch.where(ask_noun, noun, adjective)
        return torch.cat([premise, torch.stack([query, adjective, query, query], -1)], -1)

    def inputs(self, sentences: Tensor, *, causal: bool) -> Tensor:
        """What the model reads. Either way, its last three positions predict the answer.

        A masked model sees masks there. A causal one sees the sentence moved one place to the
        right, with the mask as a start token.
        """
        if causal:
            inputs = sentences.roll(1, -1)
            inputs[..., 0] = self.mask
        else:
            inputs = sentences.clone()
            inputs[..., -ANSWER:] = self.mask
        return inputs

    def _mark(self, ambiguity: float) -> Tensor:
        """Mark a share of the ranks in each of ten bins of equal probability mass."""
        mass_before = self.probabilities.cumsum(0) - self.probabilities
        bins = (mass_before * _BINS + 1e-9).long().clamp(max=_BINS - 1)
        lots = bits(
            stream_key(self.seed, "ambiguity"), 0, torch.arange(self.ranks), torch.arange(1)
        )
        ambiguous = torch.zeros(self.ranks, dtype=torch.bool)
        for index in range(_BINS):
            members = (bins == index).nonzero()[:, 0]
            shuffled = members[lots[members, 0].argsort(stable=True)]
            ambiguous[shuffled[: round(ambiguity * len(members))]] = True
        return ambiguous


def thresholds(weights: Tensor) -> Tensor:
    """Cut the int32 range into one stretch per weight, in proportion. For `pick`."""
    total = weights.double().cumsum(0)
    return (total / total[-1] * 2**32).round().long() - 2**31


def pick(limits: Tensor, drawn: Tensor) -> Tensor:
    """The index of the stretch that each random int32 falls in."""
    return torch.searchsorted(limits, drawn.long().contiguous(), right=True)
