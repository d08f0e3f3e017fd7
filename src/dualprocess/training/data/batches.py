"""Batches from a stream of tokens. Each depends on the seed and the step alone."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from ...common import draws
from ...common.errors import InputError
from ...common.labels import IGNORED
from ...models.framing import frame_of
from ...models.predictions import Batch
from ..settings import LanguageSettings
from .token_store import Stream, TokenStore

_TOKENS_IN_A_HELD_OUT_BATCH = 1_024


class Sequences:
    """The training and held-out sequences. Documents are packed, so there is no padding."""

    lengths: np.ndarray | None = None
    """Of the training sequences, if they are not all full."""

    def __init__(self, tokens: TokenStore, settings: LanguageSettings, *, causal: bool) -> None:
        self.tokenizer, self.digest, self.causal = tokens.tokenizer, tokens.digest, causal
        self._settings, self._frame = settings, frame_of(tokens.tokenizer, causal=causal)
        self._span = settings.length - len(self._frame.opening) - len(self._frame.closing)
        self.train, self.dev = self._split(tokens.parts)
        self.unknown, self.spans = tokens.unknown, tokens.spans
        self.special = sorted(set(self.tokenizer.all_special_ids))
        counts = self.train.counts(len(self.tokenizer))
        unknown = self.tokenizer.unk_token_id
        is_separator = unknown is None or [unknown] == self._frame.separator
        self.unknown_share = 0.0 if is_separator else int(counts[unknown]) / len(self.train)
        counts[self.special] = 0
        self.counts = counts
        """How often each ordinary token occurs in training."""
        self._ordinary = counts.nonzero()[:, 0]
        if len(self._ordinary) < 2:
            raise InputError(
                "the text has fewer than two different tokens that the tokenizer knows"
            )

    def keep_to(self, rows: int) -> list[int]:
        """Leave out the ids past a table of `rows`. Returns those of them that batches hold."""
        size = len(self.counts)
        if size <= rows:
            return []
        used = (self.train.counts(size) + self.dev.counts(size)).nonzero()[:, 0].tolist()
        used += [*self._frame.opening, *self._frame.closing]
        used += [] if self.causal else [self.tokenizer.mask_token_id]
        self.counts = self.counts[:rows]
        self.special = [token for token in self.special if token < rows]
        return sorted({token for token in used if token >= rows})

    @property
    def epochs(self) -> float:
        """How many times the whole run goes through the text."""
        return self._settings.steps * self._settings.batch / (len(self.train) // self._span)

    def batch(self, step: int, rows: range) -> Batch:
        """The given `rows` of the step's batch."""
        windows, shifts = self._order(step, rows, len(self.train) // self._span)
        starts, seed = windows * self._span + shifts % self._span, self._settings.seed
        starts = starts.clip(max=len(self.train) - self._span)
        ids = self.train.windows(starts.tolist(), self._span)
        return self._example(ids, seed, step, rows)

    def held_out(self) -> Iterator[Batch]:
        """The same under every seed. Special tokens are not scored, `[UNK]` among them."""
        for _, batch in self._held_out_windows():
            batch["labels"][torch.isin(batch["labels"], torch.tensor(self.special))] = IGNORED
            yield batch

    def held_out_unknown(self) -> Iterator[tuple[Batch, np.ndarray]]:
        """The same batches with only unknown tokens scored, and their entries in `unknown`."""
        if self.unknown is None:
            return
        for places, batch in self._held_out_windows():
            labels = batch["labels"]
            asked = np.isin(places, self.unknown.places) & (labels != IGNORED).numpy()
            if asked.any():
                labels[torch.from_numpy(~asked)] = IGNORED
                yield batch, np.searchsorted(self.unknown.places, places[asked])

    def _held_out_windows(self) -> Iterator[tuple[np.ndarray, Batch]]:
        """Each batch, after the places of its labels in `dev`."""
        span = min(self._span, len(self.dev))
        windows = self._around_events(span) if self.spans is not None else None
        count = len(self.dev) // span if windows is None else len(windows)
        size = min(count, self._settings.eval_size)
        chosen = np.arange(size) * count // size
        starts = chosen * span if windows is None else windows[chosen, 0]
        first = int(self.causal) - len(self._frame.opening)  # The place of a window's first label.
        together = max(_TOKENS_IN_A_HELD_OUT_BATCH // self._settings.length, 1)
        for at in range(0, size, together):
            rows = range(at, min(at + together, size))
            ids = self.dev.windows(starts[rows].tolist(), span)
            batch = self._example(ids, -1, 0, rows)
            places = starts[rows, None] + first + np.arange(batch["labels"].shape[1])
            if windows is not None:
                _, since, until = windows[chosen[rows]].T[..., None]
                scored = self._is_event(places) & (places >= since) & (places < until)
                batch["labels"][torch.from_numpy(~scored)] = IGNORED
            yield places, batch

    def _around_events(self, span: int) -> np.ndarray:
        """`[windows, 3]`: each one's start, and the places from and to which it is scored.

        A window scores the documents that it holds whole, so that none loses its history.
        """
        assert self.spans is not None
        starts, ends = self.spans[:, 0].copy(), self.spans[:, 2]
        windows, last = [], len(starts) - 1
        while last >= 0:
            start = max(ends[last] - span, 0)
            first = min(int(starts.searchsorted(start, "right")), last)
            windows.append((start, starts[first], ends[last]))
            last = first - 1
        return np.array(windows[::-1])

    def _is_event(self, places: np.ndarray) -> np.ndarray:
        """Which places in `dev` are held-out events, and not their history."""
        assert self.spans is not None
        document = self.spans[:, 0].searchsorted(places, "right") - 1
        return (places >= self.spans[document, 1]) & (places < self.spans[document, 2])

    def unseen_share(self) -> float:
        """The share of held-out tokens that training never shows, or the tokenizer lacks."""
        counts = self.dev.counts(len(self.counts))
        if self.spans is not None:  # Histories do not count.
            labels = torch.cat([batch["labels"] for _, batch in self._held_out_windows()])
            counts = labels[labels != IGNORED].bincount(minlength=len(counts))[: len(counts)]
        counts[[token for token in self.special if token != self.tokenizer.unk_token_id]] = 0
        return int(counts[self.counts == 0].sum()) / max(int(counts.sum()), 1)

    def _order(self, step: int, rows: range, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Which of `count` sequences each row is, and a number that is new in each epoch."""
        numbers = step * self._settings.batch + np.arange(rows.start, rows.stop)
        epochs, places = np.divmod(numbers, count)
        shifts = np.empty_like(places)
        for epoch in np.unique(epochs).tolist():
            drawn = _draw(self._settings.seed, "order", epoch, torch.arange(1), 5)[0]
            shift, *keys = (int(key) for key in drawn * 2**23)
            within = epochs == epoch
            places[within], shifts[within] = shuffled(places[within], count, keys), shift
        return places, shifts

    def _split(self, parts: dict[str, Stream]) -> tuple[Stream, Stream]:
        train, dev, settings, span = parts["train"], parts["dev"], self._settings, self._span
        if len(dev) < span and (settings.dev or settings.has_events):
            raise InputError(
                f"{(settings.dev or settings.text)[0]} has {len(dev):,} tokens, fewer than "
                f"one sequence of {span:,} to score on; give more text, or lower --length"
            )
        if len(train) < settings.batch * span:
            raise InputError(
                f"{settings.text[0]} is shorter than one batch: it leaves {len(train):,} tokens to "
                f"train on, and a batch takes {settings.batch * span:,}; give more text, or lower "
                "--batch or --length"
            )
        if dev.counts(len(self.tokenizer))[self.tokenizer.all_special_ids].sum() >= len(dev):
            raise InputError(
                "the tokenizer knows none of the held-out text, so nothing could be scored; "
                "--symbols --causal --new-tokens copy can predict new symbols"
            )
        return train, dev

    def _example(self, ids: Tensor, seed: int, step: int, rows: range) -> Batch:
        opening, closing = (
            torch.tensor(tokens, dtype=torch.long).expand(len(ids), -1)
            for tokens in self._frame[:2]
        )
        if self.causal:
            ids = torch.cat([opening, ids], 1)
            labels = torch.nn.functional.pad(ids[:, 1:], (0, 1), value=IGNORED)
            return {"input_ids": ids, "labels": labels}
        # BERT's recipe, with as many labels in each row, so that parts of a batch weigh the same.
        span = ids.shape[1]
        count = max(round(self._settings.mask_rate * span), 1)
        drawn = _draw(seed, "mask", step, torch.arange(rows.start, rows.stop), span + 2 * count)
        order, fate, other = drawn.split([span, count, count], 1)
        places = order.argsort(dim=1, stable=True)[:, :count]
        true = ids.gather(1, places)
        wrong = self._ordinary[(other.double() * len(self._ordinary)).long()]
        shown = torch.where(fate < 0.8, self.tokenizer.mask_token_id, wrong.where(fate < 0.9, true))
        labels = torch.full_like(ids, IGNORED).scatter(1, places, true)
        return {
            "input_ids": torch.cat([opening, ids.scatter(1, places, shown), closing], 1),
            "labels": torch.nn.functional.pad(
                labels, (opening.shape[1], closing.shape[1]), value=IGNORED
            ),
        }


def shuffled(places: np.ndarray, count: int, keys: list[int]) -> np.ndarray:
    """Where a permutation of `range(count)` sends `places`, without holding the permutation.

    It is a Feistel network with a round for each key, repeated on results that are too large.
    """
    bits = np.uint64(((count - 1).bit_length() + 1) // 2 or 1)
    low = (np.uint64(1) << bits) - np.uint64(1)
    found, waiting = places.astype(np.uint64), np.ones(len(places), bool)
    while waiting.any():
        left, right = found[waiting] >> bits, found[waiting] & low
        for key in keys:
            mixed = (right + np.uint64(key)) * np.uint64(0x9E3779B97F4A7C15)
            mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
            left, right = right, left ^ (mixed >> (np.uint64(64) - bits))
        found[waiting] = (left << bits) | right
        waiting = found >= count
    return found.astype(np.int64)


def _draw(seed: int, use: str, step: int, rows: Tensor, width: int) -> Tensor:
    return draws.uniform(draws.stream_key(seed, f"language/{use}"), step, rows, width)
