"""The path in weights: an embedding and a bias for each item that training has seen.

A history's vector is a mean of its latest embeddings, weighted by learnt places, plus a linear map
of the last one. With baskets, a basket's items share a place. An item's logit is its bias plus a
multiple of its cosine with that vector.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch.nn import functional

from .counts import PAIR_COUNTS, Counts
from .log import BasketHistories, Histories, opens
from .ragged import distinct

WIDTH, PLACES = 128, 20
_EVENTS_OF_BASKETS = 64
SCALE = 11.0
INITIAL_STD = 0.02
_DROPOUT, _NEGATIVES, _BATCH = 0.25, 512, 1_024
NO_ROW = -60.0
"""The bias of an item that has no row."""
_RATES = {"rows": 0.07, "bias": 0.05, "places": 0.05, "last": 0.02}
_DAMPING = 1.0
_NEIGHBOURS, _LEANING, _RARE = 20, 1.0, 30
_FAST = torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
_FOLD, _PADDING, _FEW_ROWS = 8, 8**3, 1_024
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
        """One pass in random order, by sampled softmax. Yields each step's number of histories."""
        count = len(self.tensors["rows"])
        chances = np.sqrt(np.bincount(histories.targets, minlength=count) + 1.0)
        chances /= chances.sum()
        size = min(max(len(histories.items) // 150, 32), _BATCH)
        size = max(size * len(histories) // len(histories.targets), 8)  # A basket has several.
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
        places, encode = _encoder(batch)
        used = distinct(np.concatenate([batch.items[places], batch.targets, negatives]))
        ids, entries = torch.from_numpy(used.keys), torch.from_numpy(used.inverse)
        read, scored = entries[: len(places)], entries[len(places) :]
        touched = {"rows": ids, "bias": ids}
        touched |= {"places": torch.arange(PLACES), "last": torch.arange(WIDTH)}
        values = {name: self.tensors[name].index_select(0, at) for name, at in touched.items()}
        norms = values["rows"].norm(dim=1, keepdim=True)
        rows = values["rows"] / norms
        leaves = {name: leaf.requires_grad_() for name, leaf in (values | {"rows": rows}).items()}

        vectors = encode(rows, read, leaves["places"], leaves["last"])
        start = random.integers(len(masks) - len(batch) + 1)
        vectors = SCALE * _unit(vectors * masks[start : start + len(batch)])
        vectors = vectors.index_select(0, torch.from_numpy(batch.answers[0]))
        sizes = [len(vectors), len(negatives)]
        right, wrong = rows.index_select(0, scored).split(sizes)
        biases = (leaves["bias"][:, 0] - offsets[ids]).index_select(0, scored).split(sizes)
        logit = (vectors * right).sum(1) + biases[0]
        # torch's exp2 takes a third of the time of its exp.
        factors = (biases[1] / math.log(2), vectors / math.log(2), wrong.T)
        others = torch.addmm(*(part.to(_FAST) for part in factors)).exp2().sum(1).float()
        # A large basket counts for more than a small one, but not in proportion.
        worth = torch.from_numpy(np.bincount(batch.answers[0])[batch.answers[0]] ** -0.5).float()
        loss = (((others + logit.exp()).log() - logit) * worth).sum()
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

    def frozen(self, counts: Counts | None = None) -> "Embeddings":
        """With the `counts` of the same items, a rare item's row leans towards its neighbours'."""
        rows, count = _unit(self.tensors["rows"]), len(self.tensors["rows"])
        if counts is not None:
            groups = counts.of_items("first_uses")
            owners, cells = counts.pairs.cells(np.arange(count), _NEIGHBOURS)
            near = counts.pairs.columns[cells]
            shares = counts.pairs.values[cells, PAIR_COUNTS.index("near")] / np.sqrt(
                groups[near] + 1
            )
            leaning = _LEANING / (1 + groups / _RARE)
            shares *= leaning[owners] / np.bincount(owners, shares)[owners]
            starts = np.searchsorted(owners, np.arange(count))
            read, starts_at = (torch.from_numpy(at).long() for at in (near, starts))
            each = torch.from_numpy(shares).float()
            rows = _unit(
                rows
                + functional.embedding_bag(
                    read, rows, starts_at, mode="sum", per_sample_weights=each
                )
            )
        spare = _PADDING - count % _PADDING if count > _FEW_ROWS else 1
        rows = functional.pad(rows, (0, 0, 0, spare))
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
        """The embeddings as if the `hidden` items had arrived after training."""
        return replace(self, bias=self.bias.index_fill(0, torch.from_numpy(hidden), NO_ROW))

    def blank(self) -> "Embeddings":
        """The embeddings with no row for any item."""
        return replace(
            self, rows=self.rows.new_zeros(1, WIDTH), bias=self.bias.new_full([1], NO_ROW)
        )

    def row_of(self, items: ndarray) -> ndarray:
        blank = len(self.rows) - 1
        rows = np.minimum(items, blank, dtype=np.int64)
        return np.where(self.bias.numpy()[rows] > NO_ROW, rows, blank)

    def has_row(self, items: ndarray) -> ndarray:
        return self.row_of(items) < len(self.rows) - 1

    def vectors(self, histories: Histories) -> Tensor:
        """`[histories, WIDTH]`, scaled so that a product with a row is a logit."""
        places, encode = _encoder(histories)
        read = torch.from_numpy(self.row_of(histories.items[places]))
        return SCALE * _unit(encode(self.rows, read, self.places, self.last))

    def chances(self, vectors: Tensor) -> ndarray:
        """`[histories, rows]`"""
        chances = torch.addmm(self.bias, vectors, self.rows.T).softmax(1)
        return chances.numpy() * (self.bias > NO_ROW).numpy()

    def best(self, vectors: Tensor, count: int) -> tuple[ndarray, ndarray]:
        """Up to `count` likeliest rows for each vector, best first, and their logits.

        A rough pass over all rows finds half as many again, and only those are scored exactly.
        """
        if len(self.rows) <= _FEW_ROWS:
            logits = torch.addmm(self.bias, vectors, self.rows.T).numpy()
            rows = _largest(logits, count)
            logits = np.take_along_axis(logits, rows, 1)
        else:
            rows = self._roughly_best(vectors, count * 3 // 2)
            chosen = functional.embedding(torch.from_numpy(rows), self.rows).numpy()
            logits = np.einsum("brw,bw->br", chosen, vectors.numpy()) + self.bias.numpy()[rows]
        order = np.argsort(-logits, axis=1)[:, :count]
        return np.take_along_axis(rows, order, 1), np.take_along_axis(logits, order, 1)

    @cached_property
    def _rough(self) -> Tensor:
        """The rows, with a bias that makes the best logits positive. It is in two halves, since
        kernels want an even width."""
        bias = self.bias - self.bias[self.bias > NO_ROW].median() + SCALE / 3
        return torch.cat([self.rows, bias[:, None].expand(-1, 2) / 2], 1).to(_FAST)

    def _roughly_best(self, vectors: Tensor, count: int) -> ndarray:
        size = min(max(_LOGITS_AT_A_TIME // len(self.rows), 32), len(vectors))
        room, found = torch.empty(len(self.rows) * size, dtype=_FAST), []
        for some in functional.pad(vectors, (0, 2), value=1).to(_FAST).split(size):
            logits = room[: len(self.rows) * len(some)].view(-1, len(some))
            torch.mm(self._rough, some.T, out=logits)
            # Positive floats sort as their bits do, and numpy has no bfloat16.
            bits = logits.view(torch.int16 if torch.bfloat16 == _FAST else torch.int32)
            found.append(_largest_rows(bits.numpy(), count))
        return np.concatenate(found)


def _largest_rows(values: ndarray, count: int) -> ndarray:
    """The rows of each column's `count` largest values.

    The rows are folded into a few layers. The largest values lie where the layers' maxima are.
    """
    rows, columns = values.shape
    if rows % _FOLD or rows <= _FEW_ROWS:
        return _largest(values.T.astype(np.int32, order="C"), count)
    best = _largest_rows(values.reshape(_FOLD, -1, columns).max(0), count)
    under = (best[:, None] + np.arange(0, rows, rows // _FOLD)[:, None]).reshape(columns, -1)
    near = values.take(under * columns + np.arange(columns)[:, None]).astype(np.int32)
    return np.take_along_axis(under, _largest(near, count), 1)


def _largest(values: ndarray, count: int) -> ndarray:
    """The columns of each row's largest. numpy finds them three times as fast as torch."""
    count = min(count, values.shape[1])
    return np.argpartition(values, -count, axis=1)[:, -count:]


def _unit(vectors: Tensor) -> Tensor:
    return vectors * (vectors.square().sum(1, keepdim=True) + 1e-12).rsqrt()


def _encoder(histories: Histories) -> tuple[ndarray, Callable[..., Tensor]]:
    """The places of the events that are read, and the function from their rows to vectors."""
    if isinstance(histories, BasketHistories):
        owners, _, places = histories.latest(_EVENTS_OF_BASKETS)
        ago = histories.baskets_ago(owners, places).clip(max=PLACES - 1)
        return places, partial(_encode_baskets, owners, ago)
    owners, gaps, places = histories.latest(PLACES)
    return places, partial(_encode_events, owners, gaps)


def _encode_events(
    owners: ndarray, gaps: ndarray, rows: Tensor, read: Tensor, places: Tensor, last: Tensor
) -> Tensor:
    """`read` has the rows of some histories, each newest first and none empty."""
    starts = torch.from_numpy(np.flatnonzero(gaps == 0))
    shares, sizes = places[:, 0].exp(), torch.from_numpy(np.bincount(owners))
    weights = shares.index_select(0, torch.from_numpy(gaps))
    sums = functional.embedding_bag(read, rows, starts, mode="sum", per_sample_weights=weights)
    return sums / shares.cumsum(0)[sizes - 1, None] + rows.index_select(0, read[starts]) @ last


def _encode_baskets(
    owners: ndarray, ago: ndarray, rows: Tensor, read: Tensor, places: Tensor, last: Tensor
) -> Tensor:
    """As `_encode_events`, with the last basket in place of the last event."""
    starts = torch.from_numpy(np.flatnonzero(opens(owners)))

    def direction(weights: Tensor) -> Tensor:
        return _unit(
            functional.embedding_bag(read, rows, starts, mode="sum", per_sample_weights=weights)
        )

    shares = places[:, 0].exp().index_select(0, torch.from_numpy(ago))
    return direction(shares) + direction(torch.from_numpy(ago == 0).float()) @ last
