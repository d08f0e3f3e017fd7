"""What describes a candidate without its id, whether an event or a basket comes next."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch.nn import functional

from .counts import ITEM_COUNTS, PAIR_COUNTS, Counts
from .log import BasketHistories, Histories
from .ragged import best_first, distinct, locate, pack, padded, spread, unpack
from .weights import Embeddings

_BY_PAIRS, _BY_WEIGHTS = 50, 40
LEADING, _KEPT = 4, 0.15
"""Training keeps the leading candidates of each kind, and this share of the rest."""

Columns = dict[str, ndarray]


@dataclass(frozen=True)
class Candidates:
    owners: ndarray
    """Each candidate's history. They are sorted by this, and then by item."""
    items: ndarray
    columns: Columns
    """A feature of each candidate."""
    context: Columns
    """A feature of each history."""
    log_kept: ndarray
    """The log of the chance with which each was kept, if they were sampled."""

    def matrices(self) -> tuple[Tensor, Tensor]:
        """`[candidates, features]` and `[histories, features]`"""
        first, second = (
            torch.from_numpy(np.stack([*columns.values()], dtype=np.float32)).T
            for columns in (self.columns, self.context)
        )
        return first, second


class Offer(NamedTuple):
    """Candidates of one kind."""

    keys: ndarray
    """Each packs a history and an item."""
    ranks: ndarray


class Sources(NamedTuple):
    """The items of the histories that are looked up, and each one's rank in its history."""

    owners: ndarray
    items: ndarray
    ranks: ndarray


def gathered(
    offers: Sequence[Offer], histories: Histories, sampler: np.random.Generator | None
) -> tuple[ndarray, ndarray]:
    """The sorted keys of all offers, and the log of the chance with which each was kept.

    With a `sampler`, for training, most unlikely ones are dropped, but no target.
    """
    offered = distinct(np.concatenate([offer.keys for offer in offers]))
    keys, log_kept = offered.keys, np.zeros(len(offered.keys), np.float32)
    if sampler is None:
        return keys, log_kept
    is_leading = offered.sums(np.concatenate([offer.ranks < LEADING for offer in offers])) > 0
    kept = is_leading | (sampler.random(len(keys)) < _KEPT)
    log_kept[~is_leading] = np.log(_KEPT)
    targets = locate(keys, pack(histories.answers[0], histories.targets))[1]
    kept[targets] = True
    if isinstance(histories, BasketHistories):
        # With several targets no weighting is exact. This one makes the softmax's sum unbiased.
        log_kept[targets] = 0
    return keys[kept], log_kept[kept]


def trending(counts: Counts, histories: int, most: int) -> Offer:
    items = counts.trending[:most]
    keys = pack(np.arange(histories)[:, None], items).ravel()
    return Offer(keys, np.tile(np.arange(len(items)) + 2, histories))


class Links:
    """The cells of the counts of pairs that the `sources`, all known items, lead to.

    Of each, the `most` strongest cells are read. Candidates are chosen by a sum over the sources
    with their `importance`. Each of `weights` gives more sums, and the floor of their logarithm.
    """

    def __init__(
        self,
        sources: Sources,
        counts: Counts,
        most: ndarray | int,
        importance: ndarray,
        weights: dict[str, tuple[ndarray, float]],
    ) -> None:
        self.counts, self.weights = counts, weights
        self.source, self.cells = counts.pairs.cells(sources.items, most)
        self.linked = distinct(pack(sources.owners[self.source], counts.pairs.columns[self.cells]))
        idle = counts.now - counts.pairs.stamps[sources.items]
        self.fading = np.exp(-idle * counts.pair_rates.max())
        values = counts.pairs.values.take(self.cells, 0)
        near, near_now = (values[:, PAIR_COUNTS.index(name)] for name in ("near", "near_now"))
        self.scores = self.linked.sums(
            importance[self.source] * (near + 3 * near_now * self.fading[self.source])
        )
        self.owners = unpack(self.linked.keys)[0]
        order, ranks = best_first(self.owners, self.scores)
        self.ranks = np.empty_like(ranks)
        self.ranks[order] = ranks
        chosen = self.ranks < _BY_PAIRS
        self.offer = Offer(self.linked.keys[chosen], self.ranks[chosen])

    def columns(self, keys: ndarray) -> Columns:
        found, places = locate(keys, self.linked.keys)
        is_wanted = np.zeros(len(self.linked.keys), bool)
        is_wanted[found] = True
        entries = self.linked.order[is_wanted[self.linked.inverse[self.linked.order]]]
        sizes, source = self.linked.sums()[found], self.source[entries]
        values = self.counts.pairs.values.take(self.cells[entries], 0)
        values[:, self.counts.pair_rates > 0] *= self.fading[source, None].astype(np.float32)
        columns = {
            "links": np.log1p(sizes),
            "link_score": soft_log(self.scores[found], 0.003),
            "link_rank": 1 / np.sqrt(1 + self.ranks[found]),
        }
        bags = (
            torch.arange(len(values)),
            torch.from_numpy(values),
            torch.from_numpy(np.cumsum(sizes) - sizes),
        )
        for kind, (weights, floor) in self.weights.items():
            each = torch.from_numpy(weights.astype(np.float32)[source])
            sums = functional.embedding_bag(*bags, mode="sum", per_sample_weights=each)
            logs = soft_log(sums.numpy(), floor).T
            columns |= {f"{kind}_{name}": log for name, log in zip(PAIR_COUNTS, logs, strict=True)}
        return scattered(columns, slice(None), places, len(keys))

    def context(self, histories: int) -> Columns:
        best = self.scores * (self.ranks == 0)
        return {
            "linked": np.log1p(np.bincount(self.owners, minlength=histories)),
            "link_total": soft_log(np.bincount(self.owners, self.scores, histories), 0.01),
            "link_first": soft_log(np.bincount(self.owners, best, histories), 0.003),
        }


class ByWeights:
    """What the path in weights says about each history."""

    def __init__(self, histories: Histories, embeddings: Embeddings) -> None:
        self.embeddings, self.vectors = embeddings, embeddings.vectors(histories)
        rows, self.logits = embeddings.best(self.vectors, _BY_WEIGHTS)
        self.total = np.logaddexp.reduce(self.logits, axis=1)
        owners, ranks = np.nonzero(embeddings.has_row(rows))
        self.offer = Offer(pack(owners, rows[owners, ranks]), ranks)

    def columns(self, keys: ndarray, sources: Sources) -> Columns:
        embeddings, vectors = self.embeddings, self.vectors
        count, blank = len(vectors), len(embeddings.rows) - 1
        owners, items = unpack(keys)
        rows = embeddings.row_of(items)
        read = np.full((count, sources.ranks.max() + 1), blank)
        read[sources.owners, sources.ranks] = embeddings.row_of(sources.items)
        wanted = padded(owners, rows, count, blank)
        left, right = (
            functional.embedding(torch.from_numpy(at), embeddings.rows) for at in (read, wanted)
        )
        products = torch.bmm(torch.cat([vectors[:, None], left], 1), right.mT).numpy()
        cosines = products[:, 1:] * (read[:, :, None] != wanted[:, None])  # Not with itself.
        closeness = (1 / (1 + np.arange(read.shape[1], dtype=np.float32)))[None]
        strong = np.maximum(cosines, 0) ** 2
        places = owners * wanted.shape[1] + spread(np.bincount(owners))[1]
        has_row = rows < blank
        logit = products[:, 0].take(places) + embeddings.bias.numpy()[rows]
        return {
            "has_row": has_row,
            "weights": np.maximum(logit - self.total[owners] + 12, 0) * has_row,
            "cosine": products[:, 0].take(places),
            "cosine_last": cosines[:, 0].take(places),
            "cosine_best": np.maximum(cosines.max(1), 0).take(places),
            "cosine_all": soft_log((strong * strong).sum(1).take(places), 0.01),
            "cosine_recent": soft_log((closeness @ strong).take(places), 0.03),
        }

    def context(self) -> Columns:
        return {
            "weights_total": np.maximum(self.total, 0),
            "weights_first": self.logits[:, 0] - self.total,
            "weights_last": self.logits[:, -1].clip(self.total - 15) - self.total,
        }


def item_columns(items: ndarray, counts: Counts) -> Columns:
    known = items < len(counts)
    raw = counts.items.take(items, 0, mode="clip").T.astype(np.float32) * known
    faded = counts.faded.take(items, 0, mode="clip").T.astype(np.float32) * known
    of = dict(zip(ITEM_COUNTS, raw, strict=True))
    born, last_used = (np.where(known, of[name], counts.now) for name in ("born", "last_used"))
    return {
        "is_known": known,
        "groups": np.log1p(of["first_uses"]),
        "returns": np.log((of["second_uses"] + 0.5) / (of["first_uses"] + 2)),
        "uses_per_group": np.log((of["uses"] + 2) / (of["first_uses"] + 2)),
        "doubles_itself": np.log((of["doubles"] + 0.3) / (of["uses"] + 3)),
        "opens": np.log((of["openings"] + 0.5) / (of["first_uses"] + 2)),
        "age": soft_log((counts.now - born) / counts.now, 0.01),
        "idle": soft_log((counts.now - last_used) / counts.span, 0.001),
        "born": born,
        "popularity": soft_log(
            counts.popularity.take(items, mode="clip") * known * len(counts), 0.03
        ),
        **{f"uses_{at}": soft_log(uses, 0.3) for at, uses in enumerate(faded)},
    }


def soft_log(values: ndarray, floor: float) -> ndarray:
    """0 at 0, and the logarithm well above `floor`."""
    return np.log(values.astype(np.float32, copy=False) * np.float32(1 / floor) + 1)


def scattered(columns: Columns, found: ndarray | slice, places: ndarray, size: int) -> Columns:
    """Columns of `size` zeros, with the values at `found` put in `places`."""
    wide = np.zeros((len(columns), size), np.float32)
    for row, values in zip(wide, columns.values(), strict=True):
        row[places] = values[found]
    return dict(zip(columns, wide, strict=True))
