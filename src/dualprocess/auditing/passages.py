"""One pass over the user's text: how often each token occurs, and a few passages that hold it."""

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from tokenizers import models
from transformers import TokenizersBackend

from ..common.errors import InputError
from ..corpora.documents import Document
from ..models.open_model import NEW, ordinary, true_ids
from ..models.reading import TextReader

PER_TOKEN = 4
_EMPTY = -1
_CHARACTERS_AT_A_TIME = 500_000


class Passages:
    """A text's counts of tokens, and samples of its equal passages of up to `length` tokens.

    Every passage draws a lot, and each token keeps those with the lowest, so memory follows the
    vocabulary and not the text. A decoder predicts nothing from a passage's last token, so there
    a token is not `readable`. If `numbered`, symbols outside the vocabulary are told apart in the
    passages, as `true_ids` does; either way they count as the unknown token.
    """

    def __init__(
        self,
        documents: Iterable[Document],
        tokenizer: TokenizersBackend,
        *,
        length: int,
        causal: bool,
        numbered: bool = False,
        seed: int,
        advance: Callable[[float], None] = lambda characters: None,
    ) -> None:
        vocabulary, self._tokenizer = tokenizer.get_vocab(), tokenizer
        self._reader = TextReader(tokenizer)
        self._known = ordinary(vocabulary, tokenizer.all_special_ids)
        size = max(vocabulary.values()) + 1
        self.counts, self.readable = np.zeros(size, np.int64), np.zeros(size, np.int64)
        self.length, self._causal, self._draw = length, causal, np.random.default_rng(seed)
        self._passages, self._lots = np.empty((0, length), np.int32), np.empty(0)
        self._tokens = self._rows = np.empty(0, np.int64)  # Pairs, by token and then by lot.
        digest = hashlib.blake2b(digest_size=8)
        for group in _grouped(documents):
            passages = self._cut(self._ids(group, numbered))
            passages = passages if numbered else self._closed(passages)
            digest.update(passages.astype("<i4").tobytes())
            self._take(passages)
            advance(sum(len(document.text) for document in group))
        self.digest = digest.hexdigest()
        if not self.counts.any():
            raise InputError("the text gives no tokens")

    def of(self, token: int) -> list[np.ndarray]:
        """Up to `PER_TOKEN` random passages in which `token` is readable."""
        start, end = np.searchsorted(self._tokens, [token, token + 1])
        return [ids[ids != _EMPTY] for ids in self._passages[self._rows[start:end]]]

    def around(self, token: int, reach: int) -> tuple[str, str]:
        """The text before and after one use of `token`; none if it is never readable."""
        for ids in map(self._closed, self.of(token)):
            at = ids.tolist().index(token)
            sides = ids[max(at - reach, 0) : at], ids[at + 1 : at + 1 + reach]
            before, after = (str(self._tokenizer.decode(side)) for side in sides)
            return before, after
        return "", ""

    def _ids(self, documents: list[Document], numbered: bool) -> list[list[int]]:
        """An event's id may hold a space, at which a tokenizer of symbols would split it."""
        by_word = isinstance(self._tokenizer.backend_tokenizer.model, models.WordLevel)
        if numbered or (by_word and any(one.items for one in documents)):
            return [true_ids(one.symbols(), self._known)[0] for one in documents]
        return self._reader.ids(documents)

    def _closed(self, ids: np.ndarray) -> np.ndarray:
        return np.where(ids >= NEW, self._tokenizer.unk_token_id or 0, ids)

    def _cut(self, documents: Iterable[list[int]]) -> np.ndarray:
        rows = []
        for ids in documents:
            parts = math.ceil(len(ids) / self.length)
            for part in range(parts):
                piece = ids[len(ids) * part // parts : len(ids) * (part + 1) // parts]
                rows.append(piece + [_EMPTY] * (self.length - len(piece)))
        return np.array(rows, np.int32).reshape(-1, self.length)

    def _take(self, passages: np.ndarray) -> None:
        filled, closed = passages != _EMPTY, self._closed(passages)
        self.counts += np.bincount(closed[filled], minlength=len(self.counts))
        rows, columns = np.nonzero(filled[:, 1:] if self._causal else filled)
        tokens = closed[rows, columns].astype(np.int64)
        self.readable += np.bincount(tokens, minlength=len(self.counts))

        tokens, rows = np.divmod(np.unique(tokens * len(passages) + rows), max(len(passages), 1))
        tokens = np.concatenate([self._tokens, tokens])
        rows = np.concatenate([self._rows, rows + len(self._passages)])
        lots = np.concatenate([self._lots, self._draw.random(len(passages))])
        order = np.lexsort((lots[rows], tokens))
        tokens, rows = tokens[order], rows[order]
        kept = np.arange(len(tokens)) - np.searchsorted(tokens, tokens) < PER_TOKEN
        needed, self._rows = np.unique(rows[kept], return_inverse=True)
        self._tokens, self._lots = tokens[kept], lots[needed]
        self._passages = np.concatenate([self._passages, passages])[needed]


def _grouped(documents: Iterable[Document]) -> Iterator[list[Document]]:
    group, size = [], 0
    for document in documents:
        group.append(document)
        if (size := size + len(document.text)) >= _CHARACTERS_AT_A_TIME:
            yield group
            group, size = [], 0
    if group:
        yield group
