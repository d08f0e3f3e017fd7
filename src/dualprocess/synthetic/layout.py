"""Where each weight of a model lies in its flat buffer, and its initial value."""

import math
from functools import lru_cache
from itertools import accumulate

import torch
from torch import Tensor, nn

from ..common.draws import normal, stream_key, stream_seed
from ..common.errors import InputError
from .aliases import spare_rows
from .own_code import Code, label, load
from .own_model import build, named_weights
from .run import MODEL_STD, Run, Shape
from .tasks import task_of

_ALIGNMENT = 16  # Floats in a cache line.


class Layout:
    """The order of a model's weights in its flat buffer.

    The token table, the output bias, then the body. Matrices are `[out, in]`, as in torch. The
    native kernel takes the offsets in this order.
    """

    def __init__(self, run: Run) -> None:
        shape, task = run.shape, task_of(run)
        self.shape, self.length, self.answers = shape, task.length, task.answers
        self.spare = spare_rows(task.length) if run.method.aliases else 0
        self.first_spare, self.rows = task.rows, task.rows + self.spare
        self.key = (shape, run.model, run.task, self.rows, self.spare, self.length, self.answers)
        """What runs must have in common to share a stack."""
        self.module = None
        """A module like the runs', if they have a model of their own."""
        self.shapes: dict[str, tuple[int, ...]] = {"table": (self.rows, 1), "bias": (self.rows,)}
        if run.model:
            self.module = _specimen(run.model, load(run.model), self.rows, shape, self.length)
            self.names = named_weights(self.module, self.rows)
            self.shapes |= {name: (*w.shape,) for name, w in self._tensors(self.module).items()}
            if self.shapes["table"][0] != self.rows:
                raise InputError(f"{label(run.model)} must embed exactly {self.rows:,} ids")
        else:
            self._add_bert()
        self.width = self.shapes["table"][1]
        sizes = [math.prod(dims) for dims in self.shapes.values()]
        self._spans = [math.ceil(size / _ALIGNMENT) * _ALIGNMENT for size in sizes]
        self.offsets = [0, *accumulate(self._spans[:-1])]
        self.size = sum(self._spans)

    def views(self, flat: Tensor) -> dict[str, Tensor]:
        """Each weight of `flat [..., size]` by name, sharing its memory."""
        parts = flat.split(self._spans, -1)
        return {
            name: part[..., : math.prod(dims)].view((*flat.shape[:-1], *dims))
            for (name, dims), part in zip(self.shapes.items(), parts, strict=True)
        }

    def initial(self, run: Run) -> Tensor:
        """BERT's initialisation or the module's own, from the run's seed."""
        flat = torch.zeros(self.size)
        views = self.views(flat)
        stds = {"table": run.init_std}
        if run.model:
            settings = vars(self.shape) | {"length": self.length}
            module = build(run.model, self.rows, settings, stream_seed(run.seed, "init"))
            for name, weight in self._tensors(module).items():
                views[name].copy_(weight.detach())
            stds = stds if run.method.init_std else {}
        else:
            stds = {name: MODEL_STD for name in views if views[name].ndim == 2} | stds
            for name in (name for name in views if name.endswith("norm.weight")):
                views[name].fill_(1)
        for name, std in stds.items():
            key, (rows, width) = stream_key(run.seed, f"init/{name}"), self.shapes[name]
            views[name].copy_(normal(key, 0, torch.arange(rows), width) * std)
        return flat

    def _tensors(self, module: nn.Module) -> dict[str, Tensor]:
        tensors = dict(module.named_parameters()) | dict(module.named_buffers())
        return {ours: tensors[theirs] for ours, theirs in self.names.items()}

    def _add_bert(self) -> None:
        width, wide = self.shape.width, self.shape.feed_forward
        self.shapes["table"] = (self.rows, width)
        self.shapes |= {"position": (self.length, width), "segment": (1, width)}
        self._add("embedding_norm", width)
        self._add("head", width, width)
        self._add("head_norm", width)
        for layer in range(self.shape.layers):
            self._add(f"{layer}.qkv", 3 * width, width)
            self._add(f"{layer}.attention", width, width)
            self._add(f"{layer}.attention_norm", width)
            self._add(f"{layer}.up", wide, width)
            self._add(f"{layer}.down", width, wide)
            self._add(f"{layer}.output_norm", width)

    def _add(self, name: str, *dims: int) -> None:
        self.shapes |= {f"{name}.weight": dims, f"{name}.bias": dims[:1]}


@lru_cache(maxsize=8)
def _specimen(model: Code, make: object, rows: int, shape: Shape, length: int) -> nn.Module:
    """One module of the user's model.

    `make` is only for the cache: an edited file defines another.
    """
    return build(model, rows, vars(shape) | {"length": length}, 0).eval()
