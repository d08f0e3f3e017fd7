"""The network that turns the candidates' features into probabilities.

There is one softmax over a history's candidates and two more outcomes: some other known item, and
an item that neither the model nor the history holds. For a basket, the outcome is one of its items,
drawn at random.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor, nn

from .candidates import Candidates
from .log import Histories
from .ragged import locate, pack, spread

OTHER, NEW = -2, -1
"""Those outcomes' columns, which come after the candidates'."""
_HIDDEN, _SECOND = 64, 32
_FEWEST_STEPS = 60
_WORTH = 0.35
"""A basket counts as this power of its size. Recall weighs baskets alike, and NDCG does not."""


class Pace(NamedTuple):
    batch: int
    rate: float
    decay: float


FOR_EVENTS, FOR_BASKETS = Pace(256, 6e-3, 0.02), Pace(96, 4e-3, 0.1)


@dataclass(frozen=True)
class Examples:
    """Histories with their sampled candidates and what came next."""

    features: Tensor
    log_kept: Tensor
    context: Tensor
    sizes: Tensor
    shares: Tensor
    """Each candidate's share of its history's targets, times what that history counts."""
    missed: Tensor
    """`[histories, 2]`: the shares of `OTHER` and of `NEW`."""

    def __len__(self) -> int:
        return len(self.sizes)

    @classmethod
    def of(cls, found: Candidates, histories: Histories, known: int) -> "Examples":
        owners, targets = histories.answers[0], histories.targets
        each = np.bincount(owners)[owners] ** (_WORTH - 1)
        named, places = locate(pack(found.owners, found.items), pack(owners, targets))
        shares = np.zeros(len(found.items), np.float32)
        shares[places] = each[named]
        each[named] = 0
        missed = np.zeros((len(histories), 2), np.float32)
        np.add.at(missed, (owners, np.where(targets < known, OTHER, NEW)), each)

        features, context = found.matrices()
        halved = features.to(torch.half, memory_format=torch.contiguous_format)
        log_kept, sizes = map(torch.from_numpy, (found.log_kept, np.bincount(found.owners)))
        outcomes = map(torch.from_numpy, (shares, missed))
        return cls(halved, log_kept, context.contiguous(), sizes, *outcomes)

    def new_shares(self) -> ndarray:
        """For each history, the share of its targets that were new."""
        named = np.bincount(spread(self.sizes.numpy())[0], self.shares.numpy())
        return self.missed[:, NEW].numpy() / (named + self.missed.sum(1).numpy())

    @classmethod
    def joined(cls, parts: Sequence["Examples"]) -> "Examples":
        return cls(*map(torch.cat, zip(*(vars(part).values() for part in parts), strict=True)))


class Scorer(nn.Module):
    mean: Tensor
    std: Tensor
    context_mean: Tensor
    context_std: Tensor

    def __init__(self, features: int, context: int, seed: int = 0) -> None:
        super().__init__()
        for prefix, size in (("", features), ("context_", context)):
            self.register_buffer(f"{prefix}mean", torch.zeros(size))
            self.register_buffer(f"{prefix}std", torch.ones(size))
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            self.first = nn.Linear(features, _HIDDEN)
            self.second = nn.Linear(_HIDDEN, _SECOND)
            self.last = nn.Linear(_SECOND, 1)
            self.reader = nn.Linear(context, _HIDDEN)
            self.hint = nn.Linear(_HIDDEN, _HIDDEN)
            self.outcomes = nn.Linear(_HIDDEN, 2)

    @classmethod
    def sized_for(cls, examples: Examples, seed: int) -> "Scorer":
        scorer = cls(examples.features.shape[1], examples.context.shape[1], seed)
        for prefix, values in (("", examples.features), ("context_", examples.context)):
            some = values[:: len(values) // 50_000 + 1].float()
            getattr(scorer, f"{prefix}mean").copy_(some.mean(0))
            getattr(scorer, f"{prefix}std").copy_(some.std(0, correction=0).clamp(min=0.2))
        return scorer

    @classmethod
    def holding(cls, tensors: dict[str, Tensor]) -> "Scorer":
        scorer = cls(len(tensors["mean"]), len(tensors["context_mean"]))
        scorer.load_state_dict(tensors, assign=True)  # In their own type, not torch's default.
        return scorer

    def forward(
        self, features: Tensor, context: Tensor, sizes: ndarray, log_kept: Tensor | None = None
    ) -> Tensor:
        """Log-probabilities `[histories, most candidates + 2]`."""
        owners, places = map(torch.from_numpy, spread(sizes))
        state = self.reader((context - self.context_mean) / self.context_std).relu()
        weight = self.first.weight / self.std  # Cheaper than scaling the features.
        hints = self.hint(state) + self.first.bias - weight @ self.mean
        hidden = hints.index_select(0, owners).addmm_(features, weight.T).relu_()
        scores = self.last(self.second(hidden).relu_())[:, 0]
        if log_kept is not None:  # With this, the softmax over a sample is the exact likelihood.
            scores = scores - log_kept
        logits = scores.new_full((len(sizes), int(sizes.max())), -1e4)
        logits = logits.index_put_((owners, places), scores)
        return torch.cat([logits, self.outcomes(state)], 1).log_softmax(1)

    def of(self, examples: Examples, which: ndarray, starts: ndarray) -> tuple[Tensor, Tensor]:
        """The log-probabilities for some examples, and the true shares in the same shape."""
        sizes = examples.sizes.numpy()[which]
        owners, places = spread(sizes)
        rows = torch.from_numpy(starts[which][owners] + places)
        features = examples.features.index_select(0, rows).float()
        logs = self(features, examples.context[which], sizes, examples.log_kept[rows])
        shares = torch.zeros_like(logs)
        shares[owners, places], shares[:, OTHER:] = examples.shares[rows], examples.missed[which]
        return logs, shares

    def learn(
        self, examples: Examples, epochs: float, pace: Pace, random: np.random.Generator
    ) -> Iterator[float]:
        """Train on the examples. Yields the share of the work that each step does."""
        size = min(max(len(examples) // 50, 16), pace.batch, len(examples))
        steps = max(math.ceil(epochs * len(examples) / size), _FEWEST_STEPS)
        passes = steps * size // len(examples) + 2
        order = np.concatenate([random.permutation(len(examples)) for _ in range(passes)])
        starts = (examples.sizes.cumsum(0) - examples.sizes).numpy()
        optimizer = torch.optim.AdamW(
            self.parameters(), pace.rate, weight_decay=pace.decay, fused=True
        )
        for step in range(steps):
            optimizer.param_groups[0]["lr"] = pace.rate * min((step + 1) / 20, 1 - step / steps)
            which = order[step * size : (step + 1) * size]
            logs, shares = self.of(examples, which, starts)
            (-(logs * shares).sum() / len(which)).backward()
            optimizer.step()
            optimizer.zero_grad()
            yield 1 / steps

    @torch.no_grad()
    def chances_of_new(self, examples: Examples) -> ndarray:
        starts = (examples.sizes.cumsum(0) - examples.sizes).numpy()
        batches = np.array_split(np.arange(len(examples)), len(examples) // 1_024 + 1)
        logs = [self.of(examples, some, starts)[0][:, NEW] for some in batches]
        return torch.cat(logs).exp().numpy()

    @torch.no_grad()
    def calibrate(self, chances: ndarray, were_new: ndarray) -> None:
        """Shift the logit of `NEW` until these `chances` of it match what happened."""
        self.outcomes.bias[NEW] += matching_shift(chances, were_new)


def matching_shift(chances: ndarray, happened: ndarray) -> float:
    """What must be added to the logits of `chances` for them to sum to what `happened`.

    The shift has a standard normal prior, so that a few events move it little.
    """
    odds = chances.astype(float) / np.maximum(1 - chances, 1e-9)
    shift = 0.0
    for _ in range(30):  # Newton's method, in bounded steps.
        shifted = 1 - 1 / (1 + odds * math.exp(shift))
        slope, curve = (shifted - happened).sum() + shift, (shifted * (1 - shifted)).sum() + 1
        shift -= np.clip(slope / curve, -0.5, 0.5)
    return shift
