"""What the lab asks of a task."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from ...common.settings import Settings


@dataclass(frozen=True, kw_only=True)
class LabTask(Settings, ABC):
    """Sentences of `length` ids, whose last `answers` the model must give."""

    vocab: int
    alpha: float
    seed: int

    length = 0
    answers = 1

    @property
    @abstractmethod
    def tokens(self) -> int:
        """How many ids there are, held-out ones included."""

    @abstractmethod
    def batches(self, steps: range, size: int, device: torch.device) -> Tensor:
        """Training sentences, `[len(steps), size, length]`. The seed and a step fix its batch."""

    @abstractmethod
    def sets(self, size: int) -> dict[str, Tensor]:
        """Whole sentences by metric, each ending in the answer that the metric counts as right."""

    @property
    def mask(self) -> int:
        """The id that hides the answer. By default it comes after the task's own."""
        return self.tokens

    @property
    def held_out(self) -> range:
        """The ids that only the set `unseen` holds."""
        return range(0)

    @abstractmethod
    def keep(self, top: int, *, special: bool = True) -> list[int]:
        """The ids that a reset spares: the `top` commonest, and the structural ones."""

    def more_metrics(self, accuracies: Mapping[str, float], table: Tensor) -> dict[str, float]:
        """Metrics beyond the sets' accuracies."""
        return {}

    def groups(self) -> dict[str, Tensor]:
        """Ids by name, for the maps of the token table."""
        return {}

    def inputs(self, sentences: Tensor, *, causal: bool) -> Tensor:
        """What the model reads. Either way, its last positions predict the answer.

        A masked model sees masks there. A causal one sees the sentence moved one place to the
        right, with the mask as a start token.
        """
        if causal:
            inputs = sentences.roll(1, -1)
            inputs[..., 0] = self.mask
        else:
            inputs = sentences.clone()
            inputs[..., -self.answers :] = self.mask
        return inputs
