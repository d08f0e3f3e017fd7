"""How far a model leans on a token's row: the loss that is added when it reads a random one.

Only the input row is replaced. Where logits sit far from zero, as gpt2's do, one random output row
would win every softmax, and every token would get the same figure.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import chain, islice, zip_longest
from typing import NamedTuple

import numpy as np
import torch

from ..common.labels import IGNORED
from ..models.encoding import framing
from ..models.network import Network, Unseen
from .passages import PER_TOKEN, Passages

_MASK_EVERY = 4
_BATCH_TOKENS = 512
_OPERATIONS = 1e13  # The default budget for one checkpoint: a minute or two of a CPU.
_FEWEST, _MOST = 30, 1_000


class _Trial(NamedTuple):
    token: int
    ids: np.ndarray
    labels: np.ndarray
    """What each place predicts, or `IGNORED`."""
    places: np.ndarray
    """Where the token is read."""


def bands(counts: np.ndarray) -> np.ndarray:
    """The number of digits of each count: 0 for none, 1 for 1 to 9, 2 for 10 to 99, and so on."""
    return np.searchsorted(10 ** np.arange(18), counts, side="right")


def affordable(network: Network, length: int) -> int:
    """How many tokens are measured by default. Each passage is run twice."""
    each = 2 * PER_TOKEN * length * 2 * network.model.num_parameters()
    return int(np.clip(_OPERATIONS // each, _FEWEST, _MOST))


def chosen_tokens(passages: Passages, allowed: np.ndarray, most: int, seed: int) -> list[int]:
    """The tokens whose reliance is measured.

    Each band of counts takes a turn, from the commonest, and gives one of its tokens by lot.
    """
    allowed = allowed[allowed < len(passages.counts)]
    pool = np.random.default_rng(seed).permutation(allowed[passages.readable[allowed] > 0])
    band = bands(passages.counts[pool])
    turns = zip_longest(*(pool[band == number].tolist() for number in np.unique(band)[::-1]))
    return list(islice((token for token in chain(*turns) if token is not None), most))


def reliance(
    network: Network,
    passages: Passages,
    tokens: Sequence[int],
    unseen: Unseen,
    advance: Callable[[float], None] = lambda share: None,
) -> dict[int, float]:
    """For each token, the nats that a random row adds to the rest of a passage, per use."""
    frame = framing(network.tokenizer)
    by_length: dict[int, list[_Trial]] = defaultdict(list)
    for token in tokens:
        for passage in passages.of(token):
            trial = _trial(network, frame, token, passage)
            if (trial.labels != IGNORED).any():
                by_length[len(trial.ids)].append(trial)
    total = sum(map(len, by_length.values()))
    added: dict[int, float] = defaultdict(float)
    uses: dict[int, int] = defaultdict(int)
    for length, trials in by_length.items():
        size = max(_BATCH_TOKENS // length, 1)
        for batch in (trials[start : start + size] for start in range(0, len(trials), size)):
            for trial, change in zip(batch, _changes(network, batch, unseen), strict=True):
                added[trial.token] += change
                uses[trial.token] += len(trial.places)
            advance(len(batch) / total)
    return {token: added[token] / uses[token] for token in tokens if token in uses}


def _trial(
    network: Network, frame: tuple[list[int], list[int]], token: int, passage: np.ndarray
) -> _Trial:
    """A decoder predicts all that follows the token. A masked model predicts every fourth place,
    counted from the one after the token, or before it at a passage's end."""
    opening, closing = frame
    places = np.flatnonzero(passage == token)
    if network.decoder:
        ids, labels, closing = passage[:-1], passage[1:].copy(), []
        places = places[places < len(ids)]
        labels[: places[0]] = IGNORED  # These cannot change.
    else:
        beside = places[0] + (1 if places[0] + 1 < len(passage) else -1)
        hidden = ((np.arange(len(passage)) - beside) % _MASK_EVERY == 0) & (passage != token)
        ids = np.where(hidden, network.tokenizer.mask_token_id, passage)
        labels = np.where(hidden, passage, IGNORED)
    return _Trial(
        token,
        np.array([*opening, *ids, *closing], np.int64),
        np.pad(labels.astype(np.int64), (len(opening), len(closing)), constant_values=IGNORED),
        places + len(opening),
    )


def _changes(network: Network, batch: Sequence[_Trial], unseen: Unseen) -> list[float]:
    ids = torch.from_numpy(np.stack([trial.ids for trial in batch]))
    labels = torch.from_numpy(np.stack([trial.labels for trial in batch]))
    usual, _ = network.guesses(ids, labels)
    places = [(row, at, trial.token) for row, trial in enumerate(batch) for at in trial.places]
    with network.feeding(torch.tensor(places), unseen):
        replaced, _ = network.guesses(ids, labels)
    rows = (labels != IGNORED).nonzero()[:, 0]
    return torch.zeros(len(batch)).index_add(0, rows, replaced - usual).tolist()
