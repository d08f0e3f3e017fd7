"""The path in weights: an embedding and a bias for each item that training has seen.

A history's vector is a mean of its latest embeddings, weighted by learnt places, plus a linear map
of the last one. An item's logit is its bias plus a multiple of its cosine with that vector.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch.nn import functional

from .log import Histories
from .ragged import distinct

WIDTH, PLACES = 64, 20
SCALE = 12.0
INITIAL_STD = 0.02
_DROPOUT, _NEGATIVES, _BATCH = 0.25, 512, 1_024
NO_ROW = -60.0
"""The bias of an item that has no row."""
_RATES = {"rows": 0.1, "bias": 0.05, "places": 0.05, "last": 0.02}
_DAMPING = 1.0
_FAST = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
_FOLD = 32  # The best logits are looked for among the maxima of this many.
_LOGITS_AT_A_TIME = 3_000_000  # They then stay in the processor's cache.


class Weights:
    """What training changes. A step touches only the rows that it uses, so that its cost does not
    grow with the number of items. The optimizer is Adagrad, with one sum of squares for a row."""

    def __init__(self, tensors: dict[str, Tensor] | None = None) -> None:
        if tensors is None:
            tensors = {
                "rows": torch.zeros(0, WIDTH),
                "bias": torch.zeros(0, 1),
                "places": -torch.arange(1.0, PLACES + 1).log()[:, None] / 2,
                "last": torch.zeros(WIDTH, WIDTH),
            }
            tensors |= {f"{name}_squares": torch.zeros(len(t), 1) for name, t in tensors.items()}
        self.tensors = tensors

    def grow(self, items: int, random: np.random.Generator) -> None:
        """Give a row to each of the first `items` that has none."""
        for name in ("rows", "bias", "rows_squares", "bias_squares"):
            old = self.tensors[name]
            added = torch.zeros(items - len(old), old.shape[1])
            if name == "rows":
                added += torch.from_numpy(random.normal(0, INITIAL_STD, added.shape))
            self.tensors[name] = torch.cat([old, added])

    def train(self, histories: Histories, random: np.random.Generator) -> Iterator[int]:
        """One pass in random order, by sampled softmax. Yields each step's number of targets."""
        count = len(self.tensors["rows"])
        chances = np.sqrt(np.bincount(histories.targets, minlength=count) + 1.0)
        chances /= chances.sum()
        size = min(max(len(histories) // 100, 32), _BATCH)
        order = random.permutation(len(histories))
        starts = range(0, len(order), size)
        drawn = random.choice(count, (len(starts), min(_NEGATIVES, 2 * count)), p=chances)
        offsets = torch.from_numpy(np.log(chances * drawn.shape[1])).float()
        # Drawing a mask for each step would take longer than the step's matrix products.
        masks = torch.from_numpy(random.random((8 * size, WIDTH)) >= _DROPOUT) / (1 - _DROPOUT)
        for start, negatives in zip(starts, drawn, strict=True):
            batch = histories[order[start : start + size]]
            self._step(batch, negatives, offsets, masks, random)
            yield len(batch)

    def _step(
        self,
        batch: Histories,
        negatives: ndarray,
        offsets: Tensor,
        masks: Tensor,
        random: np.random.Generator,
    ) -> None:
        owners, gaps, places = batch.latest(PLACES)
        used = distinct(np.concatenate([batch.items[places], batch.targets, negatives]))
        ids, entries = torch.from_numpy(used.keys), torch.from_numpy(used.inverse)
        read, scored = entries[: len(places)], entries[len(places) :]
        touched = {"rows": ids, "bias": ids}
        touched |= {"places": torch.arange(PLACES), "last": torch.arange(WIDTH)}
        values = {name: self.tensors[name].index_select(0, at) for name, at in touched.items()}
        norms = values["rows"].norm(dim=1, keepdim=True)
        rows = values["rows"] / norms
        leaves = {name: leaf.requires_grad_() for name, leaf in (values | {"rows": rows}).items()}

        vectors = _encode(rows, read, owners, gaps, leaves["places"], leaves["last"])
        start = random.integers(len(masks) - len(batch) + 1)
        vectors = SCALE * _unit(vectors * masks[start : start + len(batch)])
        sizes = [len(batch), len(negatives)]
        right, wrong = rows.index_select(0, scored).split(sizes)
        biases = (leaves["bias"][:, 0] - offsets[ids]).index_select(0, scored).split(sizes)
        logit = (vectors * right).sum(1) + biases[0]
        # torch's exp2 takes a third of the time of its exp.
        factors = (biases[1] / math.log(2), vectors / math.log(2), wrong.T)
        others = torch.addmm(*(part.to(_FAST) for part in factors)).exp2().sum(1).float()
        loss = ((others + logit.exp()).log() - logit).sum()
        gradients = dict(zip(leaves, torch.autograd.grad(loss, [*leaves.values()]), strict=True))

        with torch.no_grad():
            along = torch.linalg.vecdot(gradients["rows"], rows)[:, None]
            gradients["rows"].addcmul_(rows, along, value=-1).div_(norms)  # Through the division.
            for name, at in touched.items():
                gradient, squares = gradients[name], self.tensors[f"{name}_squares"]
                square = gradient.norm(dim=1, keepdim=True) ** 2 / gradient.shape[1]
                sums = squares.index_select(0, at) + square
                squares.index_copy_(0, at, sums)
                values[name].addcmul_(gradient, (sums + _DAMPING).rsqrt(), value=-_RATES[name])
                self.tensors[name].numpy()[at] = values[name].detach().numpy()

    def frozen(self) -> "Embeddings":
        count = len(self.tensors["rows"])
        spare = _FOLD - count % _FOLD
        rows = functional.pad(_unit(self.tensors["rows"]), (0, 0, 0, spare))
        bias = functional.pad(self.tensors["bias"][:, 0], (0, spare), value=NO_ROW)
        return Embeddings(rows, bias, self.tensors["places"].clone(), self.tensors["last"].clone())


@dataclass(frozen=True)
class Embeddings:
    """The weights, ready to answer. The last row is zero, and stands for any item without one."""

    rows: Tensor
    bias: Tensor
    places: Tensor
    last: Tensor

    def without(self, hidden: ndarray) -> "Embeddings":
        """As if these items had arrived after training."""
        return replace(self, bias=self.bias.index_fill(0, torch.from_numpy(hidden), NO_ROW))

    def blank(self) -> "Embeddings":
        """As if every item had."""
        return replace(self, rows=torch.zeros(_FOLD, WIDTH), bias=torch.full([_FOLD], NO_ROW))

    def row_of(self, items: ndarray) -> ndarray:
        blank = len(self.rows) - 1
        rows = np.minimum(items, blank, dtype=np.int64)
        return np.where(self.bias.numpy()[rows] > NO_ROW, rows, blank)

    def has_row(self, items: ndarray) -> ndarray:
        return self.row_of(items) < len(self.rows) - 1

    def vectors(self, histories: Histories) -> Tensor:
        """`[histories, WIDTH]`, scaled so that a product with a row is a logit."""
        owners, gaps, places = histories.latest(PLACES)
        read = torch.from_numpy(self.row_of(histories.items[places]))
        return SCALE * _unit(_encode(self.rows, read, owners, gaps, self.places, self.last))

    def chances(self, vectors: Tensor) -> ndarray:
        """`[histories, rows]`"""
        chances = torch.addmm(self.bias, vectors, self.rows.T).softmax(1)
        return chances.numpy() * (self.bias.numpy() > NO_ROW)

    def best(self, vectors: Tensor, count: int) -> tuple[ndarray, ndarray]:
        """Up to `count` likeliest rows for each vector, best first, and their logits.

        A rough pass over all rows finds half as many again, and only those are scored exactly.
        """
        size = max(_LOGITS_AT_A_TIME // len(self.rows), 32)
        extended = functional.pad(vectors, (0, 2), value=1).to(_FAST)
        room = torch.empty(len(self.rows) * min(size, len(vectors)), dtype=_FAST)
        rows = torch.cat([self._roughly(some, count * 3 // 2, room) for some in extended.split(size)])
        logits = torch.bmm(functional.embedding(rows, self.rows), vectors[:, :, None])[:, :, 0]
        logits += self.bias[rows]
        order = np.argsort(-logits.numpy(), axis=1)[:, :count]
        return np.take_along_axis(rows.numpy(), order, 1), np.take_along_axis(logits.numpy(), order, 1)

    @cached_property
    def _rough(self) -> Tensor:
        """The rows with the bias, which is in two halves since kernels want an even width."""
        return torch.cat([self.rows, self.bias[:, None].expand(-1, 2) / 2], 1).to(_FAST)

    def _roughly(self, vectors: Tensor, count: int, room: Tensor) -> Tensor:
        size, columns = len(vectors), len(self.rows) // _FOLD
        logits = torch.mm(self._rough, vectors.T, out=room[: len(self.rows) * size].view(-1, size))
        # The best of all lie in the columns that have the best maxima.
        maxima = logits.view(_FOLD, columns, size).amax(0).T.contiguous()
        rows = (_largest(maxima, count)[:, None] + columns * torch.arange(_FOLD)[:, None]).flatten(1)
        return rows.gather(1, _largest(logits.T.gather(1, rows), count))


def _largest(values: Tensor, count: int) -> Tensor:
    """The columns of each row's largest. numpy finds them three times as fast as torch."""
    count = min(count, values.shape[1])
    return torch.from_numpy(np.argpartition(values.float().numpy(), -count, axis=1)[:, -count:])


def _unit(vectors: Tensor) -> Tensor:
    return vectors * (vectors.square().sum(1, keepdim=True) + 1e-12).rsqrt()


def _encode(
    rows: Tensor, read: Tensor, owners: ndarray, gaps: ndarray, places: Tensor, last: Tensor
) -> Tensor:
    """`read` has the rows of some histories, each newest first and none empty."""
    starts = torch.from_numpy(np.flatnonzero(gaps == 0))
    shares, sizes = places[:, 0].exp(), torch.from_numpy(np.bincount(owners))
    weights = shares.index_select(0, torch.from_numpy(gaps))
    sums = functional.embedding_bag(read, rows, starts, mode="sum", per_sample_weights=weights)
    return sums / shares.cumsum(0)[sizes - 1, None] + rows.index_select(0, read[starts]) @ last
