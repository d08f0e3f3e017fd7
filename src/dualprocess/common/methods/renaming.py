"""Aliasing: in some sentences, the tokens go by spare ids whose rows are random.

All of a sentence's tokens are renamed, not one alone: a known token beside an alias can give the
answer away, and the model then learns to read new tokens later.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from ..settings import setting
from .base import Technique

if TYPE_CHECKING:
    from torch import Tensor

_LEAST_ALIASES = 64


@dataclass(frozen=True, kw_only=True)
class _Renaming(Technique, ABC):
    commands = ("train",)

    @abstractmethod
    def chances(self, step: "Tensor", rarest: "Tensor") -> "Tensor":
        """The chance that a sentence is renamed, from its step and its rarest token's share."""

    def spare_rows(self, length: int) -> int:
        return max(_LEAST_ALIASES, length)

    def renamed_batches(self, ids: "Tensor", seed: int, steps: range, shares: "Tensor") -> "Tensor":
        import torch

        from ..draws import stream_key, uniform

        _, size, length = ids.shape
        step = torch.arange(steps.start, steps.stop, dtype=torch.int32, device=ids.device)
        sentences = torch.arange(size, device=ids.device)
        drawn = uniform(stream_key(seed, "alias"), step[:, None], sentences, 2)
        token_shares = shares.to(ids.device, torch.float32)[ids]
        rarest = token_shares.amin(-1, keepdim=True)
        chosen = drawn[..., :1] < self.chances(step[:, None, None], rarest)
        # A token's first place picks its alias, so all its uses agree and no two tokens share one.
        first = torch.empty_like(ids)
        for place in reversed(range(length)):
            first.masked_fill_(ids == ids[..., place, None], place)
        count = self.spare_rows(length)
        aliases = len(shares) + ((drawn[..., 1:] * count).long() + first) % count
        return torch.where(chosen & token_shares.isfinite(), aliases, ids)


@dataclass(frozen=True, kw_only=True)
class AliasByRarity(_Renaming):
    labels: ClassVar = {
        "aliasing": "In some sentences with rare tokens, all go by ids with random embeddings."
    }

    alias: float = setting(
        above=0,
        help="Rename a sentence's tokens with chance ALIAS / (ALIAS + its rarest token's share of "
        "the data). Without it, or with None, nothing is renamed.",
    )

    def chances(self, step: "Tensor", rarest: "Tensor") -> "Tensor":
        return self.alias / (self.alias + rarest)


@dataclass(frozen=True, kw_only=True)
class AliasAtRate(_Renaming):
    """Every token keeps most of its practice under its own id, so a spared one is remembered."""

    labels: ClassVar = {
        "renaming": "In a fixed share of all sentences, tokens go by ids with random embeddings."
    }

    alias_rate: float = setting(
        above=0,
        most=1,
        help="Rename the tokens of this share of all sentences, whatever the tokens are. Without "
        "it, or with None, nothing is renamed.",
    )
    alias_start: int = setting(0, least=0, absent=0, help="The step at which --alias-rate begins.")

    def idle(self, steps: int) -> str:
        if self.alias_start < steps:
            return ""
        return f"never renames: --alias-start is {self.alias_start:,}, and --steps is {steps:,}"

    def chances(self, step: "Tensor", rarest: "Tensor") -> "Tensor":
        return self.alias_rate * (step >= self.alias_start)
