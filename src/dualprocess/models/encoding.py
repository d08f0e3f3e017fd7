"""Sentences as a model receives them, and which tokens make up each word."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from transformers import PreTrainedTokenizerBase, TokenizersBackend

MASK = -1


class Text(NamedTuple):
    """Words, some of which give way to one token that is not theirs."""

    words: tuple[str, ...]
    swaps: tuple[tuple[int, int], ...] = ()
    """Pairs of a word's position and what replaces it: a random vector's number, or `MASK`."""


class Encoded(NamedTuple):
    ids: np.ndarray
    spans: np.ndarray
    """`[words, 2]`: the slice of `ids` that each word takes. A lost word's is empty."""
    unseen: tuple[tuple[int, int], ...]
    """Pairs of a position in `ids` and the number of the random vector to feed there."""


def encode(tokenizer: TokenizersBackend, texts: Sequence[Text]) -> Iterator[Encoded]:
    """Tokenise the words joined by spaces, and find each word again by character offsets.

    Passing words one by one would lose the leading space that byte-level tokenizers keep.
    """
    for start in range(0, len(texts), 1_000):
        part = texts[start : start + 1_000]
        encoded = tokenizer(
            [" ".join(text.words) for text in part],
            return_offsets_mapping=True,
            return_special_tokens_mask=True,
            return_attention_mask=False,
            split_special_tokens=True,  # A corpus may hold the word "[SEP]" or "<s>".
            verbose=False,
        )
        columns = (encoded[key] for key in ("input_ids", "offset_mapping", "special_tokens_mask"))
        for text, ids, offsets, added in zip(part, *columns, strict=True):
            spans = _spans(text.words, np.array(offsets).reshape(-1, 2), np.array(added, bool))
            yield _swapped(text, np.array(ids, np.int32), spans, tokenizer.mask_token_id)


def framing(tokenizer: PreTrainedTokenizerBase) -> tuple[list[int], list[int]]:
    """The special tokens that the tokenizer puts before a text, and after it."""
    sample = tokenizer("a", return_special_tokens_mask=True)
    ids, added = sample["input_ids"], sample["special_tokens_mask"]
    plain = [place for place, mark in enumerate(added) if not mark] or [len(ids)]
    return ids[: plain[0]], ids[plain[-1] + 1 :]


def _spans(words: Sequence[str], offsets: np.ndarray, added: np.ndarray) -> np.ndarray:
    """A word owns the space before it, and every token that overlaps either."""
    (plain,) = np.nonzero(~added)
    starts = offsets[plain, 0]
    lasts = np.maximum(offsets[plain, 1] - 1, starts)
    ends = np.cumsum([len(word) + 1 for word in words]) - 1
    begins = np.concatenate([[0], ends[:-1]])
    spans = np.stack([np.searchsorted(lasts, begins), np.searchsorted(starts, ends)], axis=1)
    return (spans + (plain[0] if len(plain) else 0)).astype(np.int32)


def _swapped(text: Text, ids: np.ndarray, spans: np.ndarray, mask: int | None) -> Encoded:
    """Cut each swapped word down to one token. For a random vector, its id is only a stand-in."""
    unseen = []
    for word, swap in sorted(text.swaps):
        start, end = map(int, spans[word])
        if start == end:
            continue
        ids = np.delete(ids, slice(start + 1, end))
        spans = np.where(spans > start, np.maximum(spans - (end - start - 1), start + 1), spans)
        if swap == MASK:
            ids[start] = mask
        else:
            unseen.append((start, swap))
    return Encoded(ids, spans, tuple(unseen))
