"""Batches for an open vocabulary: a sequence is one line, or a piece of a long one."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch
from scipy.optimize import brentq
from torch import Tensor

from ...common.labels import IGNORED
from ...forgetting.aliasing import Aliased, Order, chances
from ...models.open_model import NEW, OpenVocabulary
from ...models.predictions import Batch
from ..settings import PretrainSettings
from .batches import Sequences
from .token_store import Stream, TokenStore
from .vocabulary import spare_ids

_AT_A_TIME = 2**20
_SAMPLED_SEQUENCES = 512
_TOKENS_IN_A_HELD_OUT_BATCH = 2_048
_LEAST_HIDDEN, _MOST_HIDDEN = 1e-3, 0.5


class LineSequences(Sequences):
    """Sequences of one line each. They open with the separator, and are padded."""

    def __init__(
        self,
        tokens: TokenStore,
        settings: PretrainSettings,
        order: Order,
        example: Callable[[Tensor, Tensor, Aliased], Batch],
    ) -> None:
        """`order` and `example` are those of the treatment of new tokens."""
        assert settings.new_tokens
        self._make_example = example
        super().__init__(tokens, settings, causal=True)
        self._pieces = self._cut(self.train)
        self.lengths = self._pieces[:, 1]
        spare, unknown = spare_ids(self.tokenizer), self.tokenizer.unk_token_id
        self.vocabulary = OpenVocabulary(
            new_tokens=settings.new_tokens,
            unknown=unknown,
            special=self.special,
            spare=spare,
            alias_order=order,
        )
        self.hidden_share = self._drift()
        """The share of training events whose known token is treated as new."""
        self._aliasing = self.vocabulary.aliasing(
            len(self.tokenizer), counts=self.counts, half=self._half(), seed=settings.seed
        )
        self.vocabulary = replace(self.vocabulary, first_share=self._first_share())

    @property
    def epochs(self) -> float:
        return self._settings.steps * self._settings.batch / len(self._pieces)

    @property
    def new_share(self) -> float:
        """The share of training events that are outside the vocabulary, or treated so."""
        return self.hidden_share + 1 - int(self.counts.sum()) / int(self._pieces[:, 1].sum())

    def batch(self, step: int, rows: range) -> Batch:
        whole = self._pieces[self._order(step, range(self._settings.batch), len(self._pieces))[0]]
        tokens, real = self._read(self.train, whole[rows])
        batch = self._make_example(tokens, real, self._aliasing(tokens, step, real))
        return batch | {"events": torch.tensor(whole[:, 1].mean() * len(rows), dtype=torch.float32)}

    def held_out(self) -> Iterator[Batch]:
        """True ids as `tokens`, and the next ones as `labels`. No treatment or seed alters them.

        `costs` are those of naming each label that is outside the vocabulary: see `unknown.py`.
        """
        pieces = _spread(self._cut(self.dev), self._settings.eval_size)
        pieces = pieces[pieces[:, 1].argsort(kind="stable")]  # Like lengths need less padding.
        together = max(_TOKENS_IN_A_HELD_OUT_BATCH // self._settings.length, 1)
        for at in range(0, len(pieces), together):
            tokens, real = self._read(self.dev, some := pieces[at : at + together])
            labels = tokens.where(real, IGNORED)[:, 1:]
            places = some[:, :1] + np.arange(labels.shape[1])
            if self.spans is not None:
                labels[torch.from_numpy(~self._is_event(places))] = IGNORED
            costs, new = torch.zeros(labels.shape), (labels >= NEW).numpy()
            if self.unknown is not None:
                entries = self.unknown.places.searchsorted(places[new])
                costs.numpy()[new] = self.unknown.costs[entries]
            yield {"tokens": tokens[:, :-1], "labels": labels, "costs": costs}

    def _split(self, parts: dict[str, Stream]) -> tuple[Stream, Stream]:
        return parts["train"], parts["dev"]

    def _lines(self, stream: Stream) -> np.ndarray:
        """`[lines, 2]`: where each line starts, and its symbols."""
        found = []
        for at in range(0, len(stream), _AT_A_TIME):
            ids = stream.windows([at], min(_AT_A_TIME, len(stream) - at))[0].numpy()
            found.append(at + np.flatnonzero(ids == self.tokenizer.sep_token_id))
        ends = np.concatenate([*found, [len(stream)]])
        starts = np.concatenate([[0], ends[:-1] + 1])
        return np.stack([starts, ends - starts], 1)[ends > starts]

    def _cut(self, stream: Stream) -> np.ndarray:
        """As `_lines`, with each line that is too long cut into equal pieces."""
        starts, sizes = self._lines(stream).T
        counts = np.ceil(sizes / self._settings.length).astype(int)
        line = np.repeat(np.arange(len(sizes)), counts)
        part = np.arange(len(line)) - (counts.cumsum() - counts)[line]
        begin, end = (sizes[line] * edge // counts[line] for edge in (part, part + 1))
        return np.stack([starts[line] + begin, end - begin], 1)

    def _read(self, stream: Stream, pieces: np.ndarray) -> tuple[Tensor, Tensor]:
        """The ids after a separator, padded with more of them, and where they are real."""
        sizes = torch.from_numpy(pieces[:, 1] + 1)
        tokens = torch.full((len(pieces), int(sizes.max())), self.tokenizer.sep_token_id)
        for row, (start, size) in enumerate(pieces.tolist()):
            tokens[row, 1 : size + 1] = stream.windows([start], size)[0]
        return tokens, torch.arange(tokens.shape[1]) < sizes[:, None]

    def _drift(self) -> float:
        """The share of the last tenth of training that is known only because it was trained on.

        Later text will hold about so many more new tokens than training does. To teach the model
        that, and to train `unknown` where the vocabulary has room for everything, as large a share
        of the known tokens is hidden from it.
        """
        last = replace(self.train, start=self.train.stop - max(len(self.train) // 10, 1))
        late = last.counts(len(self.counts))
        late[self.special] = 0
        least = self.counts[self.counts > 0].min()  # What it takes to be in the vocabulary.
        share = int(late[self.counts - late < 0.9 * least].sum()) / len(last)
        return min(max(share, _LEAST_HIDDEN), _MOST_HIDDEN)

    def _half(self) -> float:
        """The `half` at which `Aliasing` hides `hidden_share` of the events."""
        counts = self.counts.double()
        wanted = min(self.hidden_share * len(self.train), _MOST_HIDDEN * float(counts.sum()))
        return brentq(
            lambda half: float(counts @ chances(counts, half)) - wanted, 1e-18, 2, xtol=1e-18
        )

    def _first_share(self) -> float:
        """Of the new tokens in training that could have been repeats, the share that were not."""
        tokens, real = self._read(self.train, _spread(self._pieces, _SAMPLED_SEQUENCES))
        new = self._aliasing(tokens, 0, real).new
        distinct = sum(len(row[renamed].unique()) for row, renamed in zip(tokens, new, strict=True))
        openers = int(new.any(1).sum())
        return round((distinct - openers + 1) / (int(new.sum()) - openers + 2), 6)


def _spread(pieces: np.ndarray, size: int) -> np.ndarray:
    size = min(size, len(pieces))
    return pieces[np.arange(size) * len(pieces) // size]
