"""BERT in plain PyTorch, for R models at once: every weight has a leading axis of runs."""

import math
from collections.abc import Mapping

import torch
import torch.nn.functional as F
from torch import Tensor

from ..common.draws import bits
from .layout import Layout

NORM_EPS = 1e-12

Weights = Mapping[str, Tensor]


def dropout_threshold(rate: float) -> int:
    """The least random int32 at which dropout keeps a value."""
    return min(round(rate * 2**32), 2**32 - 1) - 2**31


class Dropout:
    """One step's masks. A mask's row is the token's place in the batch; its column, the site's."""

    def __init__(self, layout: Layout, keys: Tensor, step: Tensor) -> None:
        self._rate, self._length = layout.shape.dropout, layout.length
        self._keys, self._step = keys, step
        self._column = 0  # Sites take columns in the order in which the forward pass meets them.

    def __call__(self, x: Tensor) -> Tensor:
        """Apply dropout to `x [R, B, T, ...]`, the last T positions of each sentence."""
        if not self._rate:
            return x
        rows = torch.arange(x.shape[1] * self._length, device=x.device).view(-1, self._length)
        columns = torch.arange(math.prod(x.shape[3:]), device=x.device) + self._column
        self._column += len(columns)
        drawn = bits(self._keys, self._step, rows[:, -x.shape[2] :].flatten(), columns)
        return x * ((drawn.view(x.shape) >= dropout_threshold(self._rate)) / (1 - self._rate))


def hidden_states(
    w: Weights,
    inputs: Tensor,
    layout: Layout,
    dropout: Dropout | None,
    attention: list[Tensor] | None = None,
) -> Tensor:
    """From ids `[R, B, length]` to what the output layer reads, `[R, B * answers, width]`.

    Each layer adds its weights, `[R, B, from, heads, to]`, to `attention`.
    """
    shape, length = layout.shape, layout.length
    drop = dropout or (lambda x: x)
    # Unlike indexing, gather sums its gradient in a fixed order on the CPU.
    index = inputs.flatten(1)[..., None].expand(-1, -1, shape.width)
    x = w["table"].gather(1, index).unflatten(1, (-1, length))
    x = drop(_norm(w, "embedding_norm", x + (w["position"] + w["segment"])[:, None]))
    for layer in range(shape.layers):
        is_last = layer == shape.layers - 1 and attention is None
        queries = layout.answers if is_last else length  # No others are read.
        q, k, v = _linear(w, f"{layer}.qkv", x).unflatten(-1, (3, shape.heads, -1)).unbind(-3)
        scores = torch.einsum("rbqhd,rbkhd->rbqhk", q[:, :, -queries:], k) / math.sqrt(q.shape[-1])
        if shape.causal:
            later = torch.ones(length, length, dtype=torch.bool, device=x.device).triu(1)
            scores = scores.masked_fill(later[-queries:, None], -math.inf)
        if attention is not None:
            attention.append(scores.softmax(-1))
        mixed = torch.einsum("rbqhk,rbkhd->rbqhd", drop(scores.softmax(-1)), v).flatten(-2)
        x = x[:, :, -queries:] + drop(_linear(w, f"{layer}.attention", mixed))
        x = _norm(w, f"{layer}.attention_norm", x)
        x = x + drop(_linear(w, f"{layer}.down", F.gelu(_linear(w, f"{layer}.up", x))))
        x = _norm(w, f"{layer}.output_norm", x)
    return _norm(w, "head_norm", F.gelu(_linear(w, "head", x[:, :, -layout.answers :]))).flatten(
        1, 2
    )


def logits(hidden: Tensor, table: Tensor, bias: Tensor) -> Tensor:
    """The tied output layer: `[R, N, width]` to `[R, N, tokens]`."""
    return torch.baddbmm(bias[:, None], hidden, table.mT)


def output_loss(hidden: Tensor, table: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
    """Each run's mean cross-entropy, `[R]`, for `targets [R, N]`."""
    scores = logits(hidden, table, bias).flatten(0, 1).float()
    return F.cross_entropy(scores, targets.flatten(), reduction="none").view_as(targets).mean(1)


def _linear(w: Weights, name: str, x: Tensor) -> Tensor:
    out = torch.baddbmm(w[f"{name}.bias"][:, None], x.flatten(1, 2), w[f"{name}.weight"].mT)
    return out.unflatten(1, x.shape[1:3])


def _norm(w: Weights, name: str, x: Tensor) -> Tensor:
    scale, shift = w[f"{name}.weight"][:, None, None], w[f"{name}.bias"][:, None, None]
    return torch.addcmul(shift, F.layer_norm(x.float(), x.shape[-1:], eps=NORM_EPS), scale)
