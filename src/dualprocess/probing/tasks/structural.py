"""Hewitt and Manning's structural probes, `depth` and `dist`, for all layers at once.

A probe is a matrix B. A word's depth in the parse is read as |Bh|^2, and the distance between two
words as |B(h - g)|^2.
"""

import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain, count, islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...common import draws
from ...common.errors import InputError
from ...corpora.treebanks.sentence import Sentence
from ...models.encoding import Text
from ..fitting import tree_scores as trees
from ..fitting.logistic import moments
from ..settings import ProbeSettings
from ..vectors import ABSENT, Vectors, Words
from .base import Scores, Split

RANK = 64
_BATCH = 20
_EPOCHS = 10
_LEAST_STEPS = 300
_RATE = 0.75  # Divided by the width: 0.001 for bert-base, and a like step in any other model.


class _Parse(NamedTuple):
    """The words of a sentence that hang from a root. `heads` counts among them alone."""

    words: Words
    heads: list[int]
    scored: np.ndarray
    """Those that are not punctuation."""


class _Parsed(NamedTuple):
    parse: _Parse
    rows: np.ndarray


@dataclass(frozen=True)
class Structural:
    """The task `depth` or `dist`. Its baseline reads a sentence as a chain from left to right."""

    name: str
    train: Sequence[Sentence] = field(repr=False)
    dev: Sequence[Sentence] = field(repr=False)
    seed: int

    def words(self) -> Iterable[Words]:
        return (parse.words for parse in _parses([*self.train, *self.dev]))

    def score(self, vectors: Vectors) -> Scores:
        train, dev = self._whole(vectors, self.train), self._whole(vectors, self.dev)
        _check(self.name, [one.parse for one in train], [one.parse for one in dev])
        matrix = self._fit(vectors, train)
        correlations, right, total = [], np.zeros(vectors.layers + 1), 0
        for parse, rows in dev:
            places = np.arange(len(rows), dtype=np.float32)
            line = places if self.name == "depth" else abs(places[:, None] - places)
            found = self._predict((vectors.read(rows) @ matrix)[:, None])[:, 0].cpu().numpy()
            found = np.concatenate([found, line[None]])  # The baseline rides as one more layer.
            if len(rows) in trees.SPEARMAN_LENGTHS:
                by_word = trees.spearman(found, self._target(parse)).reshape(len(found), -1)
                correlations.append((len(rows), by_word.mean(1)))
            if len(words := parse.scored):
                check = trees.right_roots if self.name == "depth" else trees.right_edges
                right += check(found, parse.heads, words)
                total += 1 if self.name == "depth" else len(words) - 1
        second = "depth_root" if self.name == "depth" else "dist_uuas"
        both = {self.name: trees.mean_over_lengths(correlations), second: right / max(total, 1)}
        return {
            **{name: values[:-1] for name, values in both.items()},
            **{f"{name}_baseline": float(values[-1]) for name, values in both.items()},
        }

    def _whole(self, vectors: Vectors, sentences: Sequence[Sentence]) -> list[_Parsed]:
        found = [_Parsed(parse, vectors.rows(parse.words)) for parse in _parses(sentences)]
        # A sentence with no rows at all was too long, and has been counted as that.
        if broken := sum(0 < (rows == ABSENT).sum() < len(rows) for _, rows in found):
            vectors.skipped[f"sentences left out of {self.name} for a dropped word"] += broken
        return [one for one in found if ABSENT not in one.rows]

    def _target(self, parse: _Parse) -> np.ndarray:
        return (trees.depths if self.name == "depth" else trees.distances)(parse.heads)

    def _predict(self, points: Tensor) -> Tensor:
        """From `[layers, sentences, words, rank]` to a value per word, or per pair of words."""
        if self.name == "depth":
            return points.square().sum(-1)
        points = points - points[:, :, :1]  # Far from the origin, the sum below would cancel.
        norms = points.square().sum(-1)
        return norms[..., :, None] + norms[..., None, :] - 2 * points @ points.mT

    def _fit(self, vectors: Vectors, train: Sequence[_Parsed]) -> Tensor:
        """Adam on the absolute error. Returns B transposed: `[layers, width, rank]`."""
        mean, deviation = moments(vectors, np.sort(np.concatenate([one.rows for one in train])))
        # A diagonal scale is part of B, so it changes how fast the fit goes but not what it can be.
        scale = (mean**2 + deviation**2 + 1e-20).rsqrt().mT
        rank, features = min(RANK, vectors.width), torch.arange(vectors.width, device=mean.device)
        start = draws.normal(draws.stream_key(self.seed, "probe/structural"), 0, features, rank)
        matrix = (start / (vectors.width * rank) ** 0.5).repeat(vectors.layers, 1, 1)
        optimizer = torch.optim.Adam([matrix.requires_grad_()])
        ordered = sorted(train, key=lambda one: len(one.rows))
        batches = [ordered[first : first + _BATCH] for first in range(0, len(ordered), _BATCH)]
        steps, draw = max(_EPOCHS * len(batches), _LEAST_STEPS), random.Random(self.seed)
        epochs = (draw.sample(batches, len(batches)) for _ in count())
        for step, batch in enumerate(islice(chain.from_iterable(epochs), steps)):
            optimizer.param_groups[0]["lr"] = _RATE / vectors.width * (1 - step / steps)
            with torch.enable_grad():
                self._loss(vectors, batch, matrix * scale).backward()
            optimizer.step()
            optimizer.zero_grad()
        return matrix.detach() * scale

    def _loss(self, vectors: Vectors, batch: Sequence[_Parsed], matrix: Tensor) -> Tensor:
        """Each sentence's mean error, summed over the sentences and the layers."""
        lengths = np.array([len(one.rows) for one in batch])
        # Padding repeats a sentence's last word.
        places = np.minimum(np.arange(lengths.max()), lengths[:, None] - 1)
        places += (np.cumsum(lengths) - lengths)[:, None]
        points = vectors.read(np.concatenate([one.rows for one in batch])) @ matrix
        points = points.index_select(1, torch.from_numpy(places.ravel()).to(matrix.device))
        predicted = self._predict(points.unflatten(1, places.shape))
        targets, weights = np.zeros((2, *predicted.shape[1:]), np.float32)
        for index, (parse, _) in enumerate(batch):
            target = self._target(parse)
            corner = (index, *map(slice, target.shape))
            targets[corner], weights[corner] = target, 1 / target.size
        errors = (predicted - torch.from_numpy(targets).to(matrix.device)).abs()
        return (errors * torch.from_numpy(weights).to(matrix.device)).sum()


def structural_task(name: str, split: Split, settings: ProbeSettings) -> Structural:
    train, dev = _parses(split.train), _parses(split.dev)
    _check(name, train, dev)
    words = sum(len(sentence.words) for sentence in (*split.train, *split.dev))
    split.facts["unannotated_words"] = words - sum(len(parse.heads) for parse in train + dev)
    return Structural(name, split.train, split.dev, settings.seed)


def _check(name: str, train: Sequence[_Parse], dev: Sequence[_Parse]) -> None:
    if not train or not any(len(one.heads) in trees.SPEARMAN_LENGTHS for one in dev):
        raise InputError(
            f"{name} needs training sentences, and dev sentences of 5 to 50 words, that the model "
            "can read; name a corpus that has some with --train and --dev"
        )


def _parses(sentences: Sequence[Sentence]) -> list[_Parse]:
    return [parse for parse in map(_parse, sentences) if parse.heads]


def _parse(sentence: Sentence) -> _Parse:
    """The sentence's parse, without any word that lacks a head or hangs from one that does."""
    heads = dict(enumerate(sentence.heads or (), 1))
    while loose := [word for word, head in heads.items() if head != 0 and head not in heads]:
        for word in loose:
            del heads[word]
    numbers: dict[int | None, int] = {word: number for number, word in enumerate((0, *heads))}
    places, tags = [word - 1 for word in heads], sentence.cpos or [None] * len(sentence.words)
    return _Parse(
        Words(Text(sentence.words), places),
        [numbers[head] for head in heads.values()],
        np.flatnonzero([tags[place] != "PUNCT" for place in places]),
    )
