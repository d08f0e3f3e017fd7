"""Aliasing in the lab: in some sentences, the tokens go by spare ids whose rows are random.

All of a sentence's tokens get aliases, not one alone: a known token beside an alias can give the
answer away, and the model then learns to read new tokens later.
"""

import torch
from torch import Tensor

from ..common.draws import stream_key, uniform
from ..common.methods import Aliases

_LEAST_SPARE_ROWS = 64


def spare_rows(length: int) -> int:
    """How many rows aliasing adds to the table, for sentences of `length` tokens."""
    return max(_LEAST_SPARE_ROWS, length)


def aliased(ids: Tensor, aliases: Aliases, seed: int, steps: range, shares: Tensor) -> Tensor:
    """The sentences `[steps, batch, length]`, with aliases in those that are chosen.

    `shares` has each token's share of the data, and infinity for a structural one, which keeps its
    id. The spare ids come after all of those.
    """
    _, size, length = ids.shape
    step = torch.arange(steps.start, steps.stop, dtype=torch.int32, device=ids.device)
    sentences = torch.arange(size, device=ids.device)
    lots = uniform(stream_key(seed, "alias"), step[:, None], sentences, 2)
    token_shares = shares.to(ids.device, torch.float32)[ids]
    rarest = token_shares.amin(-1, keepdim=True)
    chosen = lots[..., :1] < _chances(aliases, step[:, None, None], rarest)

    # A token's first place picks its alias, so all its uses agree and no two tokens share one.
    count = spare_rows(length)
    offset = (lots[..., 1:] * count).long()
    spare_ids = len(shares) + (offset + first_places(ids)) % count
    return torch.where(chosen & token_shares.isfinite(), spare_ids, ids)


def first_places(ids: Tensor) -> Tensor:
    """For each token of the sentences `[..., length]`, the first place where it stands."""
    first = torch.empty_like(ids)
    for place in reversed(range(ids.shape[-1])):
        first.masked_fill_(ids == ids[..., place, None], place)
    return first


def _chances(aliases: Aliases, step: Tensor, rarest: Tensor) -> Tensor:
    """The chance that a sentence is chosen, from its step and its rarest token's share."""
    chances = torch.zeros_like(rarest)
    if aliases.alias:
        chances = aliases.alias / (aliases.alias + rarest)
    if aliases.alias_rate:
        has_begun = step >= (aliases.alias_start or 0)
        chances = torch.maximum(chances, aliases.alias_rate * has_begun)
    return chances
