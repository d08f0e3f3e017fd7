"""Drills, which teach a model to copy new tokens: a run of random tokens is said twice."""

import random
from collections.abc import Collection, Sequence
from itertools import accumulate

import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from ..common.labels import IGNORED

_LONGEST_RUN = 12
_SHORT_RUN, _TOKENS_TO_LEARN_FROM = 3, 6


class Drills:
    """Sequences for a causal model. Half of a run's tokens are `new`, and only those are scored."""

    def __init__(
        self,
        tokenizer: PreTrainedTokenizerBase,
        new: Sequence[int],
        counts: Tensor,
        avoid: Collection[int],
        seed: int,
    ) -> None:
        """The other half are drawn by the root of their `counts`, and are not in `avoid`."""
        self._new, self._is_new, self._seed = new, set(new), seed
        weights = counts.double().sqrt()
        weights[[token for token in {*new, *avoid} if token < len(weights)]] = 0
        self._cumulative = list(accumulate((weights + 1e-9).tolist()))
        self._line_end = tokenizer.encode("\n", add_special_tokens=False)[-1:]

    def drill(self, number: int, length: int) -> tuple[Tensor, Tensor]:
        """The ids and labels of the drill `number`: lines that each say a run twice."""
        draw = random.Random(f"{self._seed}/drill/{number}")
        size = draw.randint(1, _LONGEST_RUN)
        ids: list[int] = []
        labels: list[int] = []
        while len(ids) < length:
            size = max(min(size, (length - len(ids) - 1) // 2), 1)
            run = self._run(draw, size)
            copy = [token if token in self._is_new else IGNORED for token in run]
            # Where the copy begins can only be told from a few short lines before this one.
            if size > _SHORT_RUN or len(ids) < _TOKENS_TO_LEARN_FROM:
                copy[0] = IGNORED
            ids += [*run, *run, *self._line_end]
            labels += [IGNORED] * size + copy + [IGNORED] * len(self._line_end)
        return torch.tensor(ids[:length]), torch.tensor([*labels[1:length], IGNORED])

    def _run(self, draw: random.Random, size: int) -> list[int]:
        old = draw.choices(range(len(self._cumulative)), cum_weights=self._cumulative, k=size)
        return [draw.choice(self._new) if size == 1 or draw.random() < 0.5 else at for at in old]
