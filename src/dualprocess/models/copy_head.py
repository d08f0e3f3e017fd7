"""A head by which any decoder can point at an earlier place, as well as name a row."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from ..common.errors import InputError
from ..forgetting import checks
from ..forgetting.checks import Ids
from .odds import NEVER, Odds

FEATURES = (
    *("log gap", "gap 1", "gap 2"),
    *("constant", "new", "log count"),
    *("1 before matches", "2 before match", "3 before match", "latest use"),
)
_BASE = 1_000  # Of the rotary positions.


class CopyHead(nn.Module):
    """Lets a decoder repeat tokens of its own sequence, those outside its vocabulary included.

        head = CopyHead(width, unknown=0)
        hidden = body(tokens.where(tokens < vocab, 0))
        head(hidden, output_layer(hidden), tokens).losses(next_tokens).mean().backward()

    A place's score is the product of a query and its key, which is made from the states at, before
    and after it. To that come exact features of the true tokens, which the body cannot tell apart:
    how recent the place is, and whether the tokens before it match the latest ones. The state
    chooses the features' weights.

    Args:
        width: The size of the decoder's states.
        unknown: The row that stands for a token's first use, if it is outside the vocabulary.
        ignore: Ids that are never pointed at, such as padding and the start of a sequence.
        size: The size of queries and keys, a multiple of 4.
    """

    def __init__(self, width: int, *, unknown: int, ignore: Ids = (), size: int = 64) -> None:
        super().__init__()
        width = checks.whole_number("width", width, least=1)
        self._unknown = checks.whole_number("unknown", unknown)
        self._ignored = (*checks.token_ids("ignore", ignore), unknown)
        if checks.whole_number("size", size, least=4) % 4:
            raise InputError(f"size must be a multiple of 4, not {size}")
        self._sizes = [size] * 4 + [len(FEATURES)]  # Query; key, from here, before and after.
        self.project = nn.Linear(width, sum(self._sizes))
        nn.init.normal_(self.project.weight, std=0.02)
        nn.init.zeros_(self.project.bias)

    def forward(self, hidden: Tensor, logits: Tensor, tokens: Tensor) -> Odds:
        """The odds of the token after each position.

        `hidden` is `[batch, length, width]`, and `logits` `[batch, length, vocabulary]`. `tokens`
        are the true ids, each outside the vocabulary with an id of its own. Pad on the right.
        """
        if tokens.ndim != 2 or not hidden.shape[:-1] == logits.shape[:-1] == tokens.shape:
            shapes = ", ".join(str(tuple(one.shape)) for one in (hidden, logits, tokens))
            raise InputError(f"hidden, logits and tokens must share [batch, length], not {shapes}")
        scores = self._scores(hidden, tokens, logits.shape[-1])
        return Odds(logits.float(), scores, tokens[:, None].expand_as(scores), self._unknown)

    def _scores(self, hidden: Tensor, tokens: Tensor, vocab: int) -> Tensor:
        """`[batch, position, place]`, for the places up to and with that position."""
        query, key, earlier, later, weights = self.project(hidden).float().split(self._sizes, -1)
        query, key = _rotated(query) / query.shape[-1] ** 0.5, key + pad(earlier, (0, 0, 1, -1))
        nearest = (query * _rotated(key)).sum(2)  # What follows the latest place is not known yet.
        key = _rotated(key + pad(later, (0, 0, -1, 1)))
        places = torch.arange(tokens.shape[1], device=tokens.device)
        gap = places[:, None] + 1 - places  # From a place to the token that is predicted.
        same = (tokens[:, :, None] == tokens[:, None]) & (gap > 0)

        by_gap = torch.stack([gap.clamp(min=1).log(), gap == 1, gap == 2], 1)
        by_place = torch.stack([torch.ones_like(tokens), tokens >= vocab, same.sum(2).log()], 2)
        one = pad(same, (1, -1))
        two = one & pad(one, (1, -1, 1, -1))
        three = one & pad(two, (1, -1, 1, -1))
        next_use = places[:, None].where(same & (gap > 1), len(places)).amin(1)
        by_pair = torch.stack([one, two, three, next_use[:, None] > places[:, None]], 2)

        gap_weights, place_weights, pair_weights = weights.split([3, 3, 4], -1)
        nearest = nearest + (place_weights * by_place).sum(2)
        with torch.autocast(tokens.device.type, enabled=False):
            scores = torch.cat([query, place_weights], -1) @ torch.cat([key, by_place], -1).mT
            scores = scores.diagonal_scatter(nearest, dim1=1, dim2=2)
            scores = scores + torch.einsum("btf,tfs->bts", gap_weights, by_gap)
            scores = scores + (pair_weights[:, :, None] @ by_pair.float())[:, :, 0]
        allowed = ~torch.isin(tokens, tokens.new_tensor(self._ignored))
        return scores.where(allowed[:, None] & (gap > 0), NEVER)


def _rotated(vectors: Tensor) -> Tensor:
    """Rotary positions, on the first half of the dimensions."""
    length, quarter = vectors.shape[1], vectors.shape[2] // 4
    rates = _BASE ** -(torch.arange(quarter, device=vectors.device) / quarter)
    angles = torch.arange(length, device=vectors.device)[:, None] * rates
    x, y, rest = vectors.split([quarter, quarter, 2 * quarter], -1)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([x * cos - y * sin, x * sin + y * cos, rest], -1)
