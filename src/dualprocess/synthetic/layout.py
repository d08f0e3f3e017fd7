"""Where each weight of a model lies in its flat buffer, and its initial value."""

import math
from itertools import accumulate

import torch
from torch import Tensor

from ..common.draws import normal, stream_key
from .config import MODEL_STD, Run
from .tasks import task_of

_ALIGNMENT = 16  # Floats in a cache line.


class Layout:
    """The token table, the output bias, then the body. Matrices are `[out, in]`, as in torch.

    The native kernel takes the offsets in this order.
    """

    def __init__(self, run: Run) -> None:
        shape, task, width = run.shape, task_of(run), run.shape.width
        self.shape, self.length, self.answers = shape, task.length, task.answers
        self.rows, self.width = max(task.tokens, task.mask + 1), width
        self.key = (shape, type(task), self.rows, self.length, self.answers)
        """What runs must have in common to share a stack."""
        self.shapes: dict[str, tuple[int, ...]] = {
            "table": (self.rows, width),
            "bias": (self.rows,),
            "position": (self.length, width),
            "segment": (1, width),
        }
        self._add("embedding_norm", width)
        self._add("head", width, width)
        self._add("head_norm", width)
        for layer in range(shape.layers):
            self._add(f"{layer}.qkv", 3 * width, width)
            self._add(f"{layer}.attention", width, width)
            self._add(f"{layer}.attention_norm", width)
            self._add(f"{layer}.up", shape.feed_forward, width)
            self._add(f"{layer}.down", width, shape.feed_forward)
            self._add(f"{layer}.output_norm", width)
        self._spans = [
            -(-math.prod(dims) // _ALIGNMENT) * _ALIGNMENT for dims in self.shapes.values()
        ]
        self.offsets = [0, *accumulate(self._spans[:-1])]
        self.size = sum(self._spans)
        self.checkpoint_bytes = 3 * 4 * self.size  # The weights and two moments.

    def views(self, flat: Tensor) -> dict[str, Tensor]:
        """Each weight of `flat [..., size]` by name, sharing its memory."""
        parts = flat.split(self._spans, -1)
        return {
            name: part[..., : math.prod(dims)].unflatten(-1, dims)
            for (name, dims), part in zip(self.shapes.items(), parts, strict=True)
        }

    def initial(self, run: Run) -> Tensor:
        """BERT's initialisation, from the run's seed."""
        flat = torch.zeros(self.size)
        for name, weight in self.views(flat).items():
            if weight.ndim == 2:
                key, rows = stream_key(run.seed, f"init/{name}"), torch.arange(len(weight))
                std = run.init_std if name == "table" else MODEL_STD
                weight.copy_(normal(key, 0, rows, weight.shape[1]) * std)
            elif name.endswith("norm.weight"):
                weight.fill_(1)
        return flat

    def _add(self, name: str, *dims: int) -> None:
        self.shapes |= {f"{name}.weight": dims, f"{name}.bias": dims[:1]}
