"""What the lab asks of a task. `Grammar` gives it all; `UserTask` derives it from a `LabTask`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

_BAND = 4


class TaskBase(ABC):
    """Sentences of `length` ids, whose last `answers` the model must give."""

    seed: int
    length: int
    answers: int
    about = ""
    """What the report says of it."""

    @property
    @abstractmethod
    def tokens(self) -> int:
        """How many ids there are, held-out ones included."""

    @property
    def mask(self) -> int:
        """The id that hides the answer. By default it comes after the task's own."""
        return self.tokens

    @property
    def rows(self) -> int:
        return max(self.tokens, self.mask + 1)

    @property
    @abstractmethod
    def held_out(self) -> range:
        """The ids that only the set `unseen` holds."""

    @property
    @abstractmethod
    def shares(self) -> Tensor:
        """Each row's share of the training tokens that are not special; infinity for those."""

    @abstractmethod
    def batches(self, steps: range, size: int, device: torch.device) -> Tensor:
        """Training sentences, `[len(steps), size, length]`. The seed and a step fix its batch."""

    @abstractmethod
    def sets(self, size: int) -> dict[str, Tensor]:
        """Whole sentences by metric, each ending in the answer that the metric counts as right."""

    @abstractmethod
    def patches(self, size: int) -> dict[str, Tensor]:
        """For `follows_row_R` and `follows_context_R`, up to `size` pairs `[N, 2, length]`.

        A pair is a sentence before and after a patch, and counts if both are answered rightly.
        Giving a token another's row is the same as writing the other's id throughout.
        """

    @abstractmethod
    def examples(self) -> dict[str, Tensor]:
        """Sentences to show: `frequent`, `rare`, and then some by the name of their set."""

    @abstractmethod
    def guessing(self, sentences: Tensor) -> float:
        """What a model with no strategy can score on a set."""

    @abstractmethod
    def word(self, token: int) -> str:
        """How the report writes an id."""

    @abstractmethod
    def keep(self, top: int, *, special: bool = True) -> list[int]:
        """The ids that a reset spares: the `top` commonest, and the structural ones."""

    def more_metrics(self, accuracies: Mapping[str, float], table: Tensor) -> dict[str, float]:
        """Metrics beyond the sets' accuracies."""
        return {}

    def digest(self) -> str:
        """A checksum of the task's data, if its user can edit it."""
        return ""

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


def bands(ranks: Tensor) -> Iterator[tuple[int, Tensor]]:
    """For the ranks 1 to 3, 4 to 15 and so on: the first, and which of `ranks` (from 1) are in."""
    first = 1
    while (ranks >= first).any():
        yield first, (first <= ranks) & (ranks < first * _BAND)
        first *= _BAND
