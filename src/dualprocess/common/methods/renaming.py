"""Aliasing: within one sentence, a rare token goes by a spare id whose row is random."""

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
        "aliasing": "In each sentence, rare tokens are renamed to spare ids with random rows."
    }

    alias: float = setting(
        above=0,
        help="Rename a token, for one sentence, with chance H / (H + its share of the data). "
        "Without it, or with None, nothing is renamed.",
    )

    def spare_rows(self, length: int) -> int:
        return max(_LEAST_ALIASES, length)

    def renamed_batches(self, ids: "Tensor", seed: int, steps: range, shares: "Tensor") -> "Tensor":
        import torch

        from ..draws import stream_key, uniform

        _, size, length = ids.shape
        step = torch.arange(steps.start, steps.stop, dtype=torch.int32, device=ids.device)
        sentences = torch.arange(size, device=ids.device)
        drawn = uniform(stream_key(seed, "alias"), step[:, None], sentences, length + 1)
        # A token's first place in its sentence picks its coin and its alias, so all its uses agree
        # and no two tokens share an alias.
        first = torch.empty_like(ids)
        for place in reversed(range(length)):
            first.masked_fill_(ids == ids[..., place, None], place)
        chosen = drawn.gather(-1, first) < self.alias / (
            self.alias + shares.to(ids.device, torch.float32)[ids]
        )
        count = self.spare_rows(length)
        aliases = len(shares) + ((drawn[..., -1:] * count).long() + first) % count
        return torch.where(chosen, aliases, ids)
