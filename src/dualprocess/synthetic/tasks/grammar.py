"""The paper's task: is the query a noun or an adjective?

Ids: nouns, adjectives, the copula, the mask, then held-out tokens. Within a class, ids go by rank.
A sentence is seven ids: `noun copula adj` or `copula adj noun`; the query; the three-token answer.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ...common.draws import bits, stream_key
from ..duals import DUAL, HEAD_DUAL
from ..embeddings import probe_accuracy
from ..lab_flags import check_keep_top
from .base import TaskBase, bands

_BINS = 10
_ENDS = {"head": 0, "tail": 9}  # Their tenths of the ranks.
_CPU = torch.device("cpu")


@dataclass(frozen=True, kw_only=True)
class Grammar(TaskBase):
    vocab: int
    alpha: float
    seed: int
    ambiguity: float
    counts: tuple[int, ...] = ()

    length = 7
    answers = 3

    @property
    def tokens(self) -> int:
        return self.vocab + 2 + self.vocab // 10

    @property
    def ranks(self) -> int:
        return self.vocab // 2

    @property
    def copula(self) -> int:
        return self.vocab

    @property
    def mask(self) -> int:
        return self.vocab + 1

    @property
    def held_out(self) -> range:
        return range(self.vocab + 2, self.tokens)

    @cached_property
    def probabilities(self) -> Tensor:
        """The probability of each rank within its class."""
        weights = torch.arange(1, self.ranks + 1, dtype=torch.float64) ** -self.alpha
        if self.counts:
            weights = torch.tensor(self.counts, dtype=torch.float64)
        return weights / weights.sum()

    @cached_property
    def ambiguous(self) -> Tensor:
        """Marks a share of the ranks in each of ten bins of equal probability mass."""
        mass_before = self.probabilities.cumsum(0) - self.probabilities
        bins = (mass_before * _BINS + 1e-9).long().clamp(max=_BINS - 1)
        key = stream_key(self.seed, "ambiguity")
        lots = bits(key, 0, torch.arange(self.ranks), torch.arange(1))
        ambiguous = torch.zeros(self.ranks, dtype=torch.bool)
        for index in range(_BINS):
            members = (bins == index).nonzero()[:, 0]
            shuffled = members[lots[members, 0].argsort(stable=True)]
            ambiguous[shuffled[: round(self.ambiguity * len(members))]] = True
        return ambiguous

    @cached_property
    def shares(self) -> Tensor:
        special = torch.full((2,), torch.inf)
        return torch.cat([self.probabilities.repeat(2) / 2, special, torch.zeros(self.vocab // 10)])

    def ranks_holding(self, mass: float) -> int:
        """How many of the commonest ranks it takes to make up that share of the data."""
        return int((self.probabilities.cumsum(0) < mass).sum()) + 1

    def keep(self, top: int, *, special: bool = True) -> list[int]:
        """The `top` commonest ranks of both classes, and the copula and mask."""
        check_keep_top(top, self.vocab)
        ids = [*range(top), *range(self.ranks, self.ranks + top)]
        return [*ids, self.copula, self.mask] if special else ids

    def batches(
        self, steps: range, size: int, device: torch.device = _CPU, stream: str = "train"
    ) -> Tensor:
        partner, stand_in = (ranks.to(device) for ranks in self._withheld)
        limits, ambiguous = _thresholds(self.probabilities).to(device), self.ambiguous.to(device)
        step = torch.arange(steps.start, steps.stop, dtype=torch.int32, device=device)
        rows, columns = (torch.arange(count, device=device) for count in (size, 6))
        drawn = bits(stream_key(self.seed, stream), step[:, None], rows, columns)
        noun, adjective = (_pick(limits, drawn[..., column]) for column in (0, 1))
        adjective = torch.where(partner[noun] == adjective, stand_in[noun], adjective)
        flip_noun, flip_adjective, copula_first, ask_noun = (drawn[..., 2:] < 0).unbind(-1)
        # From ranks to ids. Half of the time, an ambiguous rank takes the other class's token.
        noun = torch.where(ambiguous[noun] & flip_noun, noun + self.ranks, noun)
        is_flipped = ambiguous[adjective] & flip_adjective
        adjective = torch.where(is_flipped, adjective, adjective + self.ranks)
        return self._sentences(noun, adjective, copula_first, ask_noun)

    def sets(self, size: int) -> dict[str, Tensor]:
        """The evaluation sentences by metric.

        Deciles have half the size. There is no set where all its tokens are ambiguous.
        """
        sets = {"val": self.batches(range(1), size, stream="val")[0]}
        for name, tenth in _ENDS.items():
            if len(ranks := self._tenth(tenth)):
                noun, _, *form = self._draw(name, self._evenly(ranks), size)
                adjective = self._withheld[0][noun] + self.ranks
                sets[name] = self._sentences(noun, adjective, *form)
                sets |= self._switched(name, noun, adjective, *form)

        if (weights := self.probabilities * ~self.ambiguous).any():
            noun, adjective, *form = self._draw("frequent", weights, size)
            sets |= self._switched("frequent", noun, adjective + self.ranks, *form)

        start, count = self.held_out.start, len(self.held_out)
        first, gap, *form = self._draw("unseen", torch.ones(count), size)
        second = (first + 1 + gap % (count - 1)) % count  # Never the same token.
        sets["unseen"] = self._sentences(start + first, start + second, *form)

        for tenth in range(10):
            if len(ranks := self._tenth(tenth)):
                name = f"decile_{tenth}"
                noun, adjective, *form = self._draw(name, self._evenly(ranks), (size + 1) // 2)
                sets[name] = self._sentences(noun, adjective + self.ranks, *form)
        return sets

    def patches(self, size: int) -> dict[str, Tensor]:
        """Pairs of sentences before and after a patch.

        Both tokens get the rows of the other class's tokens of their ranks; or they swap places.
        Patching the query alone would leave two of a class, which training answers by place.
        """
        pairs = {}
        for first, inside in bands(torch.arange(1, self.ranks + 1)):
            if len(ranks := (inside & ~self.ambiguous).nonzero()[:, 0]) < 2:
                continue
            at, gap, order, ask_noun = self._draw(f"follows_{first}", torch.ones(len(ranks)), size)
            noun = ranks[at]
            adjective = ranks[(at + 1 + gap % (len(ranks) - 1)) % len(ranks)] + self.ranks
            before = self._sentences(noun, adjective, order, ask_noun)
            moved = self._sentences(adjective, noun, order, ~ask_noun)
            crossed = self._switched("", adjective - self.ranks, noun + self.ranks, order, ask_noun)
            pairs[f"follows_row_{first}"] = torch.stack([before, crossed["_in_weights"]], 1)
            pairs[f"follows_context_{first}"] = torch.stack([before, moved], 1)
        return pairs

    def examples(self) -> dict[str, Tensor]:
        """Sentences to show, each of which asks for its noun."""
        nouns = torch.tensor([0, self.ranks - 1, self.held_out[0]])
        adjectives = torch.tensor([self.ranks, self.vocab - 1, self.held_out[1]])
        no = torch.zeros(3, dtype=torch.bool)
        usual = self._sentences(nouns, adjectives, no, ~no)
        switched = self._switched("frequent", nouns, adjectives, no, no)["frequent_in_weights"]
        names = ("frequent", "rare", "unseen", "frequent_in_weights")
        return dict(zip(names, [*usual, switched[0]], strict=True))

    def guessing(self, sentences: Tensor) -> float:
        """The score for copying the right tokens, with a coin for the query's class."""
        return 0.5

    def word(self, token: int) -> str:
        if token < self.vocab:
            return f"{'noun' if token < self.ranks else 'adj'}{token % self.ranks + 1}"
        if token in self.held_out:
            return f"new{token - self.held_out.start + 1}"
        return "is" if token == self.copula else "[spare]"

    def more_metrics(self, accuracies: Mapping[str, float], table: Tensor) -> dict[str, float]:
        metrics = {
            f"probe_{name}": probe_accuracy(table[ranks], table[ranks + self.ranks])
            for name, tenth in _ENDS.items()
            if len(ranks := self._tenth(tenth)) > 1
        }
        for name, parts in (("dual", DUAL), ("head_dual", HEAD_DUAL)):
            if all(part in accuracies for part in parts):
                metrics[name] = min(accuracies[part] for part in parts)
        return metrics

    def groups(self) -> dict[str, Tensor]:
        groups = {"unseen": torch.tensor(self.held_out)}
        for name, tenth in _ENDS.items():
            ranks = self._tenth(tenth)
            groups |= {f"{name}_nouns": ranks, f"{name}_adjectives": ranks + self.ranks}
        return groups

    @cached_property
    def _withheld(self) -> tuple[Tensor, Tensor]:
        """By noun, the adjective that it never meets in training (or -1), and that one's stand-in.

        Pairing ranks half a tenth apart withholds very little probability.
        """
        partner = torch.full((self.ranks,), -1)
        stand_in = partner.clone()
        for tenth in _ENDS.values():
            nouns = self._tenth(tenth)
            partner[nouns] = nouns.roll(len(nouns) // 2)
            stand_in[nouns] = partner[nouns] + (1 if tenth == 0 else -1)
        return partner, stand_in

    def _tenth(self, index: int) -> Tensor:
        """The unambiguous ranks (from 0) in a tenth of all ranks."""
        ranks = torch.arange(index * self.ranks // 10, (index + 1) * self.ranks // 10)
        return ranks[~self.ambiguous[ranks]]

    def _evenly(self, ranks: Tensor) -> Tensor:
        return torch.zeros(self.ranks).index_fill(0, ranks, 1)

    def _draw(self, name: str, weights: Tensor, size: int) -> tuple[Tensor, ...]:
        """Two indices by `weights`, and two coins, for each of `size` sentences."""
        key = stream_key(self.seed, f"evaluation/{name}")
        drawn = bits(key, 0, torch.arange(size), torch.arange(4))
        return (*_pick(_thresholds(weights), drawn[:, :2]).T, *(drawn[:, 2:] < 0).T)

    def _sentences(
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

    def _switched(
        self, name: str, noun: Tensor, adjective: Tensor, copula_first: Tensor, ask_place: Tensor
    ) -> dict[str, Tensor]:
        """Sets in which the adjective stands in the noun's place, and the reverse."""
        by_place = self._sentences(adjective, noun, copula_first, ask_place)
        usual = self._sentences(noun, adjective, copula_first, ~ask_place)  # Same query.
        by_class = torch.cat([by_place[:, : -self.answers], usual[:, -self.answers :]], 1)
        return {f"{name}_in_context": by_place, f"{name}_in_weights": by_class}


def _thresholds(weights: Tensor) -> Tensor:
    """Cut the int32 range into one stretch per weight, in proportion."""
    total = weights.double().cumsum(0)
    return (total / total[-1] * 2**32).round().long() - 2**31


def _pick(limits: Tensor, drawn: Tensor) -> Tensor:
    """The index of the stretch that each random int32 falls in."""
    return torch.searchsorted(limits, drawn.long().contiguous(), right=True)
