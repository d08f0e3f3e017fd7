"""Held-out tokens that a tokenizer maps to its unknown token, and what it costs to name them.

Left unscored, they would make a smaller vocabulary look better. So the unknown token's chance is
shared among the symbols that it stood for in training, by their counts. All that training never
shows count as one more symbol, as frequent as those that it shows once together (Good-Turing).
Every vocabulary then predicts the same events.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from tokenizers.models import WordLevel
from transformers import PreTrainedTokenizerBase

from ...corpora.documents import Document
from ...models.framing import frame_of
from ...models.open_model import NEW
from ...models.reading import TextReader


class UnknownTokens(NamedTuple):
    """The unknown tokens of the held-out part. Each array has an entry for each."""

    places: np.ndarray
    costs: np.ndarray
    """In nats, of saying which symbol it is, given that it is unknown."""
    sizes: np.ndarray
    """In bytes."""
    is_new: np.ndarray
    """Whether training never shows it."""


class UnknownNames:
    """Collects the text of unknown tokens while a corpus is tokenised, held-out part first."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        self._reader = TextReader(tokenizer, quiet=True)
        self._has_symbols = isinstance(self._reader.backend.model, WordLevel)
        self._separator = frame_of(tokenizer, causal=True).separator
        is_separator = [tokenizer.unk_token_id] == self._separator  # As in gpt2, which knows all.
        self._id = None if is_separator else tokenizer.unk_token_id
        self._held_out: dict[int, str] = {}
        self._training: Counter[str] = Counter()

    def add(
        self, part: str, start: int, documents: Sequence[Document], ids: Sequence[list[int]]
    ) -> None:
        """Note the unknown tokens of `documents`, whose `ids` begin at `start` in their part."""
        if part == "train" and not self._held_out:
            return
        for document, line in zip(documents, ids, strict=True):
            if self._id in line or max(line, default=0) >= NEW:
                names = self._names(document, line)
                if part == "train":
                    self._training.update(names)
                else:
                    ids_at = enumerate(line, start)
                    places = [at for at, one in ids_at if one == self._id or one >= NEW]
                    self._held_out.update(zip(places, names, strict=False))
            start += len(line) + len(self._separator)

    def found(self) -> UnknownTokens | None:
        if not self._held_out:
            return None
        names, counts = self._held_out.values(), self._training
        once = max(sum(count == 1 for count in counts.values()), 1)
        seen = np.array([counts[name] for name in names])
        costs = np.log((counts.total() + once) / np.where(seen, seen, once))
        sizes = np.array([len(name.encode()) for name in names])
        return UnknownTokens(np.array(list(self._held_out)), costs, sizes, seen == 0)

    def _names(self, document: Document, ids: list[int]) -> list[str]:
        if max(ids) >= NEW:  # Under `--new-tokens`, they are numbered.
            return [name for name, one in zip(document.symbols(), ids, strict=True) if one >= NEW]
        if self._has_symbols and len(document.items) == len(ids):
            return [name for name, one in zip(document.items, ids, strict=True) if one == self._id]
        text = self._reader.text(document)
        found = self._reader.backend.encode(text, add_special_tokens=False)
        spans = zip(found.ids, found.offsets, strict=True)
        return [text[start:end] for token, (start, end) in spans if token == self._id]
