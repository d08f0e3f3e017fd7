"""Aliasing: in a sentence that holds a rare token, the tokens go by spare ids with random rows.

All of them are renamed, not the rare one alone: a known token beside an alias can give the answer
away, and the model then learns to read new tokens later.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from ..settings import setting
from .base import Way

if TYPE_CHECKING:
    from torch import Tensor

_LEAST_ALIASES = 64


@dataclass(frozen=True, kw_only=True)
class Alias(Way):
    commands = ("train",)
    labels: ClassVar = {
        "aliasing": "In some sentences with rare tokens, all go by spare ids with random rows."
    }

    alias: float = setting(
        above=0,
        help="Rename a sentence's tokens with chance ALIAS / (ALIAS + its rarest token's share of "
        "the data). Without it, or with None, nothing is renamed.",
    )

    def spare_rows(self, length: int) -> int:
        return max(_LEAST_ALIASES, length)

    def renamed_batches(self, ids: "Tensor", seed: int, steps: range, shares: "Tensor") -> "Tensor":
        import torch

        from ..draws import stream_key, uniform

        _, size, length = ids.shape
        step = torch.arange(steps.start, steps.stop, dtype=torch.int32, device=ids.device)
        sentences = torch.arange(size, device=ids.device)
        drawn = uniform(stream_key(seed, "alias"), step[:, None], sentences, 2)
        own = shares.to(ids.device, torch.float32)[ids]
        chosen = drawn[..., :1] < self.alias / (self.alias + own.amin(-1, keepdim=True))
        # A token's first place picks its alias, so all its uses agree and no two tokens share one.
        first = torch.empty_like(ids)
        for place in reversed(range(length)):
            first.masked_fill_(ids == ids[..., place, None], place)
        count = self.spare_rows(length)
        aliases = len(shares) + ((drawn[..., 1:] * count).long() + first) % count
        return torch.where(chosen & own.isfinite(), aliases, ids)
