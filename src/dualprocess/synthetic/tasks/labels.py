"""The bursty item-label task of Chan et al., Reddy and Singh et al., with a token for each class.

Ids: the classes by rank, the labels, then held-out classes.
"""

from functools import cached_property

import torch
from torch import Generator, Tensor

from .protocol import LabTask


class Labels(LabTask):
    """Each model reads pairs of an item and its label, then one more item, and must give its label.

    It can remember each item's label (in weights), or find the item among the pairs (in context).
    in_weights asks for an item that no pair holds. in_context shows two known items with new
    labels, and unseen two items that training never saw.
    """

    vocab: int = 2048
    alpha: float = 0.0
    burstiness: int = 4
    """How often the query's class is among the pairs. Each other class there is as frequent."""
    pairs: int = 8
    labels: int = 32

    def __post_init__(self) -> None:
        if self.pairs % 2 or not 2 <= self.pairs < self.vocab:
            raise ValueError(f"pairs must be even, at least 2 and below vocab, not {self.pairs}")
        if self.burstiness < 0 or self.pairs % (self.burstiness or 1):
            raise ValueError(f"burstiness must be 0 or divide {self.pairs}, not {self.burstiness}")
        if self.labels < 3:
            raise ValueError(f"labels must be at least 3, not {self.labels}")

    @property
    def tokens(self) -> int:
        return self.held_out.stop

    @property
    def length(self) -> int:
        return 2 * self.pairs + 2

    @property
    def special(self) -> range:
        return range(self.vocab, self.vocab + self.labels)

    @property
    def held_out(self) -> range:
        return range(self.special.stop, self.special.stop + max(self.vocab // 10, 2))

    def batch(self, step: int, size: int) -> Tensor:
        return self._usual(self.generator(step), size, shown=self.burstiness > 0)

    def sets(self, size: int) -> dict[str, Tensor]:
        draws = self.generator("sets")
        known = _distinct(draws, self._limits, size, 2)
        evenly = torch.arange(1, len(self.held_out) + 1) / len(self.held_out)
        new = self.held_out.start + _distinct(draws, evenly, size, 2)
        return {
            "val": self._usual(draws, size, shown=self.burstiness > 0),
            "in_context": self._relabelled(draws, known),
            "in_weights": self._usual(draws, size, shown=False),
            "unseen": self._relabelled(draws, new),
        }

    def word(self, token: int) -> str:
        if token in self.special:
            return f"L{token - self.special.start}"
        return f"item{token}" if token < self.vocab else f"new{token - self.held_out.start}"

    @cached_property
    def _limits(self) -> Tensor:
        total = (torch.arange(1, self.vocab + 1, dtype=torch.float64) ** -self.alpha).cumsum(0)
        return total / total[-1]

    def _usual(self, draws: Generator, size: int, *, shown: bool) -> Tensor:
        """Sentences with each class's own label. Unless `shown`, the query is one class more."""
        count = self.pairs // (self.burstiness or 1)
        classes = _distinct(draws, self._limits, size, count if shown else count + 1)
        return self._sentences(draws, classes, classes % self.labels, count)

    def _relabelled(self, draws: Generator, classes: Tensor) -> Tensor:
        """Sentences that only the context can answer.

        Two classes with two labels, neither of them the query's own.
        """
        others = torch.rand(len(classes), self.labels - 1, generator=draws).argsort()[:, :2]
        return self._sentences(draws, classes, (classes[:, -1:] + 1 + others) % self.labels, 2)

    def _sentences(self, draws: Generator, classes: Tensor, labels: Tensor, count: int) -> Tensor:
        """Sentences from classes and their labels.

        The first `count` classes fill the pairs equally, in any order. The last is the query.
        """
        order = torch.rand(len(classes), self.pairs + 1, generator=draws)
        order[:, -1] = 1
        order = order.argsort() % count
        order[:, -1] = classes.shape[1] - 1
        pairs = [classes.gather(1, order), self.vocab + labels.gather(1, order)]
        return torch.stack(pairs, -1).flatten(1)


def _distinct(draws: Generator, limits: Tensor, size: int, count: int) -> Tensor:
    """`[size, count]` ranks, in any order. One that is drawn twice gives way to the next."""
    lots = torch.rand(2, size, count, generator=draws, dtype=limits.dtype)
    ranks, places = torch.searchsorted(limits, lots[0].sort().values), torch.arange(count)
    ranks = (ranks - places).cummax(1).values.clamp(max=len(limits) - count) + places
    return ranks.gather(1, lots[1].argsort())
