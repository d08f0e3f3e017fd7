"""The path in context: candidates for each history, described without their ids.

The candidates are the history's own items, the best by counts of pairs and of triples, the best by
the weights, and what is trending. One request is a batch of one, and takes the same steps.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch.nn import functional

from .counts import ITEM_COUNTS, PAIR_COUNTS, Counts
from .log import Histories
from .ragged import best_first, distinct, locate, pack, padded, spread, unpack
from .weights import Embeddings

HISTORY = 256
"""The latest events of a history that are read."""
SOURCES = 24
"""Its latest different items, whose pairs are looked up."""
_CELLS_OF_LAST, _CELLS_OF_OTHERS, _CELLS_OF_TRIPLE = 150, 50, 10
_BY_PAIRS, _BY_WEIGHTS, _TRENDING = 50, 40, 12
_LEADING, _KEPT = 4, 0.15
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


def candidates(
    histories: Histories,
    counts: Counts,
    embeddings: Embeddings,
    time_unit: float,
    sampler: np.random.Generator | None = None,
) -> Candidates:
    """The candidates of each history, none of which is empty.

    With a `sampler`, for training, most unlikely candidates are dropped.
    """
    every = np.arange(len(histories))
    seen = _Seen(histories, time_unit)
    links = _Links(seen, counts)
    vectors = embeddings.vectors(histories)
    rows, logits = embeddings.best(vectors, _BY_WEIGHTS)
    by_weights, weight_ranks = np.nonzero(embeddings.has_row(rows))
    trending = counts.trending[:_TRENDING]
    offers = [
        (seen.keys, seen.ranks // _LEADING),
        links.best,
        (links.triple_keys, links.triple_ranks),
        (pack(by_weights, rows[by_weights, weight_ranks]), weight_ranks),
        (pack(every[:, None], trending).ravel(), np.tile(np.arange(len(trending)) + 2, len(every))),
    ]
    offered = distinct(np.concatenate([keys for keys, _ in offers]))
    keys, log_kept = offered.keys, np.zeros(len(offered.keys), np.float32)
    if sampler is not None:
        is_leading = offered.sums(np.concatenate([ranks < _LEADING for _, ranks in offers])) > 0
        kept = is_leading | (sampler.random(len(keys)) < _KEPT)
        kept[locate(keys, pack(every, histories.targets))[1]] = True
        log_kept[~is_leading] = np.log(_KEPT)
        keys, log_kept = keys[kept], log_kept[kept]

    owners, items = unpack(keys)
    alone, last = _of_items(items, counts), _of_items(seen.last, counts)
    born_apart = np.abs(alone.pop("born") - last.pop("born")[owners])
    total = np.logaddexp.reduce(logits, axis=1)
    columns = seen.columns(keys) | links.columns(keys) | alone
    columns["born_apart"] = _log(born_apart / counts.span, 1e-5)
    columns |= _of_weights(owners, items, seen, embeddings, vectors, total)
    context = seen.context() | links.context() | last
    shares = {"known": seen.items < len(counts), "with_row": embeddings.has_row(seen.items)}
    context |= {name: seen.mean(marks) for name, marks in shares.items()}
    context |= {
        "last_has_row": embeddings.has_row(seen.last),
        "weights_total": np.maximum(total, 0),
        "weights_first": logits[:, 0] - total,
        "weights_last": logits[:, -1].clip(total - 15) - total,
    }
    return Candidates(owners, items, columns, context, log_kept)


class _Seen:
    """The different items of each history. An event's gap is the number of events since."""

    def __init__(self, histories: Histories, time_unit: float) -> None:
        self.histories = histories
        owners, self.gaps, self.places = histories.latest(HISTORY)
        self.event_owners = owners
        self.uses = distinct(pack(owners, histories.items[self.places]))
        self.keys = self.uses.keys
        self.owners, self.items = unpack(self.keys)
        self.last = histories.items[histories.ends - 1]
        self.sizes = np.bincount(self.owners)
        self.ranks = np.empty(len(self.keys), np.int64)
        """0 for the latest item of a history, 1 for the different one before, and so on."""
        self.ranks[np.argsort(self.uses.first)] = spread(self.sizes)[1]
        ages = (
            histories.times[histories.ends - 1][owners] - histories.times[self.places]
        ) / time_unit
        self.ages = np.log1p(np.where(ages > 0, ages, 0))
        self.counts = self.uses.sums()
        self.recency = self.uses.sums(1 / (1 + self.gaps))
        self.timely = self.uses.sums(1 / (1 + self.gaps) ** 0.5 / (1 + self.ages) ** 2)

    def mean(self, values: ndarray) -> ndarray:
        return np.bincount(self.owners, values) / self.sizes

    def _matches(self, back: int, gap: int) -> ndarray:
        """For each event, whether the one `back` before it has the item at `gap` from the end."""
        histories, owners = self.histories, self.event_owners
        there, latest = self.places - back, histories.ends[owners] - 1 - gap
        inside = (there >= histories.begins[owners]) & (there < latest)
        return inside & (
            histories.items.take(there, mode="clip") == histories.items.take(latest, mode="clip")
        )

    @cached_property
    def _followed(self) -> list[ndarray]:
        """Whether each event came after the latest item, the latest two, and the latest three."""
        return list(np.logical_and.accumulate([self._matches(at + 1, at) for at in range(3)]))

    def columns(self, keys: ndarray) -> Columns:
        latest, sums = self.uses.first, self.uses.sums
        gap, closeness = self.gaps[latest], 1 / (1 + self.gaps) ** 0.5
        columns = {
            "seen": np.ones(len(gap)),
            "seen_count": np.log1p(self.counts),
            "seen_once": self.counts == 1,
            "seen_gap": np.log1p(gap),
            "seen_rank": np.log1p(self.ranks),
            "is_last": gap == 0,
            "is_last_but_one": gap == 1,
            "recency": np.log1p(4 * self.recency),
            "timely": _log(self.timely, 0.01),
            "seen_age": self.ages[latest],
            "opened": sums(self.places == self.histories.begins[self.event_owners]),
            "followed_last": np.log1p(sums(self._followed[0])),
            "followed_last_lately": np.log1p(4 * sums(self._followed[0] * closeness)),
            "followed_last_two": np.log1p(4 * sums(self._followed[1] * closeness)),
            "followed_last_three": np.log1p(4 * sums(self._followed[2] * closeness)),
            "followed_at_two": np.log1p(sums(self._matches(2, 1))),
            "preceded_last": np.log1p(sums(self._matches(-1, 0))),
        }
        found, places = locate(keys, self.keys)
        return _scattered(columns, found, places, len(keys))

    def context(self) -> Columns:
        histories, owners = self.histories, self.event_owners
        read = np.bincount(owners)
        is_repeat = np.ones(len(owners), bool)
        is_repeat[self.uses.order[np.cumsum(self.counts) - 1]] = False  # An item's oldest use.
        lately = 0.7**self.gaps
        return {
            "length": np.log(histories.lengths.clip(max=4 * HISTORY)),
            "is_single": read == 1,
            "different": np.log(self.sizes),
            "repeats": 1 - self.sizes / read,
            "repeats_lately": np.bincount(owners, is_repeat * lately),
            "doubles": np.bincount(
                owners, (self.gaps > 0) & (np.diff(self.uses.inverse, prepend=-1) == 0)
            )
            / read,
            "last_count": np.log(self.counts[self.uses.inverse[self.gaps == 0]]),
            "last_two_matched": np.log1p(np.bincount(owners, self._followed[1])),
            "has_times": ~np.isnan(histories.times[histories.ends - 1]),
            "last_pause": np.bincount(owners, self.ages * (self.gaps == 1)),
            "mean_age": np.bincount(owners, self.ages) / read,
        }


class _Links:
    """The cells of the counts that the histories' items lead to."""

    def __init__(self, seen: _Seen, counts: Counts) -> None:
        self.seen, self.counts = seen, counts
        sources = np.flatnonzero((seen.ranks < SOURCES) & (seen.items < len(counts)))
        rows, is_last = seen.items[sources], seen.ranks[sources] == 0
        most = np.where(is_last, _CELLS_OF_LAST, _CELLS_OF_OTHERS)
        self.source, self.cells = counts.pairs.cells(rows, most)
        owners = seen.owners[sources]
        self.linked = distinct(pack(owners[self.source], counts.pairs.columns[self.cells]))
        uses = counts.of_items("first_uses")[rows]
        self.weights = {
            "last": is_last,
            "recent": seen.recency[sources] / (uses + 2),
            "all": np.sqrt(seen.timely[sources] / (uses + 2)),
        }
        self.fading = np.exp((counts.pairs.stamps[rows] - counts.now) * counts.pair_rates.max())
        values = counts.pairs.values.take(self.cells, 0)
        near, near_now = (values[:, PAIR_COUNTS.index(name)] for name in ("near", "near_now"))
        weight = np.sqrt(seen.recency[sources]) / (uses + 2) ** 0.75
        self.scores = self.linked.sums(
            weight[self.source] * (near + 3 * near_now * self.fading[self.source])
        )
        self.owners = unpack(self.linked.keys)[0]
        order, ranks = best_first(self.owners, self.scores)
        self.ranks = np.empty_like(ranks)
        self.ranks[order] = ranks
        chosen = self.ranks < _BY_PAIRS
        self.best = self.linked.keys[chosen], self.ranks[chosen]

        histories = seen.histories
        before = histories.items.take(histories.ends - 2, mode="clip")
        able = np.flatnonzero(
            (histories.lengths > 1) & (np.maximum(before, seen.last) < len(counts))
        )
        rows = counts.triple_row(before[able], seen.last[able])
        owners, cells = counts.triples.cells(rows, _CELLS_OF_TRIPLE)
        self.triple_keys = pack(able[owners], counts.triples.columns[cells])
        self.triple_ranks = cells - counts.triples.starts[rows][owners]
        self.triple_counts = counts.triples.values[cells, 0]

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
            "link_score": _log(self.scores[found], 0.003),
            "link_rank": 1 / np.sqrt(1 + self.ranks[found]),
        }
        bags = (
            torch.arange(len(values)),
            torch.from_numpy(values),
            torch.from_numpy(np.cumsum(sizes) - sizes),
        )
        for (kind, weights), floor in zip(self.weights.items(), (0.3, 0.003, 0.02), strict=True):
            each = torch.from_numpy(weights.astype(np.float32)[source])
            sums = functional.embedding_bag(*bags, mode="sum", per_sample_weights=each)
            logs = _log(sums.numpy(), floor).T
            columns |= {f"{kind}_{name}": log for name, log in zip(PAIR_COUNTS, logs, strict=True)}
        columns = _scattered(columns, slice(None), places, len(keys))
        found, places = locate(keys, self.triple_keys)
        return columns | _scattered(
            {"triples": np.log1p(self.triple_counts)}, found, places, len(keys)
        )

    def context(self) -> Columns:
        count, total = len(self.seen.sizes), np.bincount
        return {
            "linked": np.log1p(total(self.owners, minlength=count)),
            "link_total": _log(total(self.owners, self.scores, count), 0.01),
            "link_first": _log(total(self.owners, self.scores * (self.ranks == 0), count), 0.003),
            "triple_total": np.log1p(total(unpack(self.triple_keys)[0], self.triple_counts, count)),
        }


def _of_items(items: ndarray, counts: Counts) -> Columns:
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
        "age": _log((counts.now - born) / counts.now, 0.01),
        "idle": _log((counts.now - last_used) / counts.span, 0.001),
        "born": born,
        "popularity": _log(counts.popularity.take(items, mode="clip") * known * len(counts), 0.03),
        **{f"uses_{at}": _log(uses, 0.3) for at, uses in enumerate(faded)},
    }


def _of_weights(
    owners: ndarray,
    items: ndarray,
    seen: _Seen,
    embeddings: Embeddings,
    vectors: Tensor,
    total: ndarray,
) -> Columns:
    count, blank = len(vectors), len(embeddings.rows) - 1
    rows = embeddings.row_of(items)
    recent = np.flatnonzero(seen.ranks < SOURCES)
    sources = np.full((count, seen.ranks[recent].max() + 1), blank)
    sources[seen.owners[recent], seen.ranks[recent]] = embeddings.row_of(seen.items[recent])
    wanted = padded(owners, rows, count, blank)
    left, right = (
        functional.embedding(torch.from_numpy(at), embeddings.rows) for at in (sources, wanted)
    )
    products = torch.bmm(torch.cat([vectors[:, None], left], 1), right.mT).numpy()
    cosines = products[:, 1:] * (sources[:, :, None] != wanted[:, None])  # Not with itself.
    closeness = (1 / (1 + np.arange(sources.shape[1], dtype=np.float32)))[None]
    strong = np.maximum(cosines, 0) ** 2
    places = owners * wanted.shape[1] + spread(np.bincount(owners))[1]
    has_row = rows < blank
    logit = products[:, 0].take(places) + embeddings.bias.numpy()[rows]
    return {
        "has_row": has_row,
        "weights": np.maximum(logit - total[owners] + 12, 0) * has_row,
        "cosine": products[:, 0].take(places),
        "cosine_last": cosines[:, 0].take(places),
        "cosine_best": np.maximum(cosines.max(1), 0).take(places),
        "cosine_all": _log((strong * strong).sum(1).take(places), 0.01),
        "cosine_recent": _log((closeness @ strong).take(places), 0.03),
    }


def _log(values: ndarray, floor: float) -> ndarray:
    """0 at 0, and the logarithm well above `floor`."""
    return np.log(values.astype(np.float32, copy=False) * np.float32(1 / floor) + 1)


def _scattered(columns: Columns, found: ndarray | slice, places: ndarray, size: int) -> Columns:
    """Columns of `size` zeros, with the values at `found` put in `places`."""
    wide = np.zeros((len(columns), size), np.float32)
    for row, values in zip(wide, columns.values(), strict=True):
        row[places] = values[found]
    return dict(zip(columns, wide, strict=True))
