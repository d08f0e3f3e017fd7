"""Both paths together: what a fit saves, and how it ranks items."""

import json
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
import torch
from numpy import ndarray

from ..common.answers import STREAM_MODEL
from ..common.errors import InputError
from ..results.folder_format import read_arrays
from .basket_features import basket_candidates
from .candidates import Candidates
from .counts import Counts, SparseRows
from .features import candidates
from .log import BasketHistories, EventLog, Histories
from .ragged import pack, padded
from .scorer import NEW, OTHER, Scorer
from .weights import Embeddings, Weights

_VERSION = 2
"""Of the features and the files; the second added baskets. A scorer needs its own features."""
_TAIL_START = 500


class Ranking(NamedTuple):
    items: ndarray
    """`[histories, top]`, best first. A place that nothing fills has the chance 0."""
    chances: ndarray
    new: ndarray
    """The chance of an item that neither the model nor the history holds."""


class ItemNumbers:
    """Numbers for items' names, given in order of first appearance."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        self.names = list(names)
        self.numbers = {name: number for number, name in enumerate(self.names)}

    def number(self, names: Iterable[str]) -> tuple[list[int], list[str]]:
        """Their numbers, and those of them that are new. These are numbered on, but not kept."""
        known, new = self.numbers, dict[str, int]()
        numbers = [
            known[name] if name in known else new.setdefault(name, len(known) + len(new))
            for name in names
        ]
        return numbers, list(new)

    def extend(self, new: Sequence[str]) -> None:
        self.numbers.update((name, number) for number, name in enumerate(new, len(self.names)))
        self.names += new


class KnownNames(Set[str]):
    """The names that had a number when this was made. Later ones never disturb it."""

    def __init__(self, numbers: ItemNumbers) -> None:
        self._numbers, self._count = numbers, len(numbers.names)

    def __contains__(self, name: Any) -> bool:
        return self._numbers.numbers.get(name, self._count) < self._count

    def __iter__(self) -> Iterator[str]:
        return islice(self._numbers.names, self._count)

    def __len__(self) -> int:
        return self._count

    def __repr__(self) -> str:
        return repr(list(self))

    @classmethod
    def _from_iterable(cls, names: Iterable[Any]) -> set[Any]:  # What `&`, `|` and `-` return.
        return set(names)


@dataclass
class TwoPaths:
    """A fit's model. It knows the first `len(counts)` of `names`; during a fit there are more."""

    names: ItemNumbers
    log: EventLog
    weights: Weights
    counts: Counts
    scorer: Scorer
    time_unit: float
    new_share: float
    """How often a group's first event was a new item."""
    columns: dict[str, Any]
    """The flags with which its events were read, and their `habits`."""
    new_shift: float = 0.0
    """Added to the logit of a new item, as events are observed. It is never saved."""

    @cached_property
    def embeddings(self) -> Embeddings:
        return self.weights.frozen(self.counts)

    def weights_changed(self) -> None:
        vars(self).pop("embeddings", None)

    @property
    def has_baskets(self) -> bool:
        return self.columns["ties"] == "basket"

    def candidates(
        self, batch: Histories, embeddings: Embeddings, sampler: np.random.Generator | None = None
    ) -> Candidates:
        if isinstance(batch, BasketHistories):
            return basket_candidates(batch, self.counts, embeddings, self.time_unit, sampler)
        return candidates(batch, self.counts, embeddings, self.time_unit, sampler)

    @torch.no_grad()
    @torch.autocast("cpu", enabled=False)
    def rank(
        self,
        histories: Histories,
        top: int,
        *,
        exclude_seen: bool = False,
        allowed: ndarray | None = None,
        embeddings: Embeddings | None = None,
    ) -> Ranking:
        """`allowed` is a mask over all numbers in use. Leaving items out changes no chance."""
        top = min(top, len(self.counts) + int(histories.lengths.max(initial=0)))
        shape = (len(histories), top)
        found = Ranking(np.zeros(shape, np.int64), np.zeros(shape), np.zeros(len(histories)))
        is_empty = histories.lengths == 0
        if is_empty.any():
            chances = self.counts.popularity * (1 - self.new_share)
            if allowed is not None:
                chances = chances * allowed[: len(chances)]
            best = _best(np.arange(len(chances))[None], chances[None], top)
            found.items[is_empty], found.chances[is_empty] = best
            found.new[is_empty] = self.new_share
        others = np.flatnonzero(~is_empty)
        for which, batch in histories[others].batches():
            ranked = self._rank(batch, top, exclude_seen, allowed, embeddings or self.embeddings)
            for whole, part in zip(found, ranked, strict=True):
                whole[others[which]] = part
        return found

    def _rank(
        self,
        batch: Histories,
        top: int,
        exclude_seen: bool,
        allowed: ndarray | None,
        embeddings: Embeddings,
    ) -> Ranking:
        found = self.candidates(batch, embeddings)
        sizes, known = np.bincount(found.owners), len(self.counts)
        chances = np.exp(self.scorer(*found.matrices(), sizes).numpy().astype(float))
        in_tail = known - np.bincount(found.owners, found.items < known)
        chances[in_tail == 0, OTHER] = 0
        chances[:, NEW] *= np.exp(self.new_shift)
        chances /= chances.sum(1, keepdims=True)
        other, new, chances = chances[:, OTHER], chances[:, NEW], chances[:, :OTHER]

        wanted = np.ones(len(found.items), bool) if allowed is None else allowed[found.items]
        excluded = batch if exclude_seen else None
        if isinstance(batch, BasketHistories) and batch.is_open and not exclude_seen:
            excluded = batch.last_baskets()
        if excluded is not None:
            owners, _, places = excluded.latest(len(batch.items))
            wanted &= ~np.isin(pack(found.owners, found.items), pack(owners, batch.items[places]))
        items = padded(found.owners, found.items, len(batch), 0)
        best, best_chances = _best(
            items, chances * padded(found.owners, wanted, len(batch), 0), top
        )

        # An item that is no candidate seldom gets into the list, and only then are all ranked.
        for at in np.flatnonzero(other * _tail_share(0, in_tail) > best_chances[:, -1]):
            scores = self._tail_scores(batch[at : at + 1], embeddings)
            taken = items[at, : sizes[at]]
            scores[taken[taken < known]] = -1
            is_open = scores >= 0 if allowed is None else (scores >= 0) & allowed[:known]
            if excluded is not None:
                seen = batch.items[excluded.begins[at] : excluded.ends[at]]
                is_open[seen[seen < known]] = False
            tail, ranks = _best_with_ranks(scores, is_open, top)
            best[at], best_chances[at] = _best(
                np.r_[best[at], tail][None],
                np.r_[best_chances[at], other[at] * _tail_share(ranks, in_tail[at])][None],
                top,
            )
        return Ranking(best, best_chances, new)

    def _tail_scores(self, history: Histories, embeddings: Embeddings) -> ndarray:
        """The weights' chances, with some popularity mixed in for the items that have no row."""
        scores = self.counts.popularity / 4
        chances = embeddings.chances(embeddings.vectors(history))[0, : len(scores)]
        scores[: len(chances)] += chances
        return scores

    def save(self, folder: Path) -> None:
        counts = self.counts
        arrays = {name: getattr(counts, name) for name in ("items", "faded", "blend", "in_baskets")}
        arrays["names"] = np.frombuffer("\n".join(self.names.names).encode(), np.uint8)
        parts: dict[str, Mapping[str, Any]] = {"log": vars(self.log)}
        for name, rows in (("pairs", counts.pairs), ("triples", counts.triples)):
            rows.compact()
            parts[name] = {key: value for key, value in vars(rows).items() if key != "used"}
        parts |= {"weights": self.weights.tensors, "scorer": self.scorer.state_dict()}
        for part, values in parts.items():
            arrays |= {f"{part}/{name}": np.asarray(value) for name, value in values.items()}
        state = {"version": _VERSION, "span": counts.span, "now": counts.now}
        state |= {name: getattr(self, name) for name in ("time_unit", "new_share", "columns")}
        _write_arrays(folder / STREAM_MODEL, arrays, json.dumps(state))

    @classmethod
    def load(cls, folder: Path) -> "TwoPaths":
        arrays, state = read_arrays(folder / STREAM_MODEL)
        if state["version"] > _VERSION:
            raise InputError(f"{folder} was saved by a later version; upgrade dualprocess")

        def part(name: str) -> dict[str, ndarray]:
            return {
                key.partition("/")[2]: arrays[key] for key in arrays if key.startswith(f"{name}/")
            }

        def tensors(name: str) -> dict[str, torch.Tensor]:
            return {key: torch.from_numpy(value) for key, value in part(name).items()}

        pairs, triples = (
            SparseRows(**part(name), used=len(arrays[f"{name}/columns"]))
            for name in ("pairs", "triples")
        )
        items, faded, blend = (arrays[name] for name in ("items", "faded", "blend"))
        counts = Counts(state["span"], pairs, triples, items, faded, blend, state["now"])
        counts.in_baskets = arrays.get("in_baskets", counts.in_baskets)
        return cls(
            ItemNumbers(arrays["names"].tobytes().decode().split("\n")),
            EventLog(**part("log")),
            Weights(tensors("weights")),
            counts,
            Scorer.holding(tensors("scorer")),
            *(state[name] for name in ("time_unit", "new_share", "columns")),
        )


def _write_arrays(file: Path, arrays: dict[str, ndarray], state: str) -> None:
    """Write what `read_arrays` reads, without the copies in memory that `encode_arrays` makes."""
    crc = zlib.crc32(state.encode())
    for name in sorted(arrays):
        arrays[name] = np.ascontiguousarray(arrays[name])
        crc = zlib.crc32(arrays[name].ravel().data, crc)
    safetensors.numpy.save_file(arrays, file, {"state": state, "crc32": str(crc)})


def _tail_share(rank: ndarray | int, count: ndarray) -> ndarray:
    """The share of "some other item" that goes to the one at `rank` of `count`: Zipf's law."""
    return np.log1p(1 / (rank + _TAIL_START)) / np.log1p(np.maximum(count, 1) / _TAIL_START)


def _best(items: ndarray, chances: ndarray, top: int) -> tuple[ndarray, ndarray]:
    """Each row's `top` likeliest, in order, filled up with zeros."""
    order = np.argsort(-chances, axis=1, kind="stable")[:, :top]
    best, best_chances = np.zeros((len(items), top), np.int64), np.zeros((len(items), top))
    best[:, : order.shape[1]] = np.take_along_axis(items, order, 1)
    best_chances[:, : order.shape[1]] = np.take_along_axis(chances, order, 1)
    return best, best_chances


def _best_with_ranks(scores: ndarray, is_open: ndarray, top: int) -> tuple[ndarray, ndarray]:
    """The `top` open items, and their ranks among all. Of equal scores, the older item leads."""
    open_scores = scores[is_open]
    if not len(open_scores):
        return np.zeros(0, np.int64), np.zeros(0, np.int64)
    least = np.partition(open_scores, -min(top, len(open_scores)))[-min(top, len(open_scores))]
    leading = np.flatnonzero(scores >= least)
    leading = leading[np.argsort(-scores[leading], kind="stable")]
    ranks = np.flatnonzero(is_open[leading])[:top]
    return leading[ranks], ranks
