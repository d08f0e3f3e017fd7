"""A task of your own, for the lab."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, dataclass_transform

import torch
from torch import Tensor

from ...common.draws import stream_seed


@dataclass_transform(kw_only_default=True, eq_default=False)
@dataclass(kw_only=True, eq=False)
class LabTask(ABC):
    """Sentences of `length` ids below `tokens`, whose last `answers` the model must give.

    A subclass is a dataclass. Its fields `vocab`, `alpha` and `ambiguity` take the flags of those
    names, and the others take `--option`. What is listed below may be an attribute or a property.

    Attributes:
        tokens: How many ids there are. The lab adds a mask of its own.
        length: The ids in a sentence, with its answer.
        answers: The ids in an answer; 1 by default.
        special: Ids that resets spare and aliasing leaves alone, such as separators and labels.
        held_out: The range of ids that only the set `unseen` holds.
    """

    seed: int = 0

    if TYPE_CHECKING:

        @property
        def tokens(self) -> int: ...
        @property
        def length(self) -> int: ...
        @property
        def answers(self) -> int: ...
        @property
        def special(self) -> Sequence[int]: ...
        @property
        def held_out(self) -> range: ...

    else:
        answers, special, held_out = 1, (), range(0)

    def __init_subclass__(cls) -> None:
        dataclass(kw_only=True, eq=False)(cls)

    @abstractmethod
    def batch(self, step: int, size: int) -> Tensor:
        """Training sentences, `[size, length]`. The seed and the step must fix them."""

    def sets(self, size: int) -> Mapping[str, Tensor]:
        """Sentences by metric, each ending in the answer that the metric counts as right.

        Without a set `val`, the lab takes the batch of a step that it never trains on.
        """
        return {}

    def word(self, token: int) -> str:
        """How the report writes an id."""
        return str(token)

    def generator(self, key: int | str) -> torch.Generator:
        """A new generator that the seed and `key` fix. Take a step or a set's name for the key."""
        return torch.Generator().manual_seed(stream_seed(self.seed, f"task/{key}"))
