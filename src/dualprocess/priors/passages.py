"""Cutting a text into passages, and giving their repeated words new tokens."""

import random
from collections.abc import Iterator, Sequence
from typing import TypeVar

from ..adapting.drills import Drills
from ..common.errors import InputError
from ..common.labels import IGNORED
from ..models.framing import frame_of
from ..training.data.batches import Sequences
from ..training.data.token_store import Stream
from .renaming import NewWord, Passage, Renamer, Role, Span, renamed

T = TypeVar("T")

_DRILL_EVERY, _DRILL_LENGTH, _DRILL_WORDS = 8, 64, 16
_MOST_PASSAGES, _MOST_HELD_OUT = 4_000, 32
_NEVER_RENAMED = 100  # The commonest words. With more spared, a prior would be of names alone.
_SPECIAL_TOKENS = 2  # Room for those that open and close a sequence.


class Passages:
    """The passages of a text in which some word comes twice. Others would teach nothing."""

    def __init__(self, data: Sequences, length: int, seed: int) -> None:
        self._data, self._seed, self._longest = data, seed, length - _SPECIAL_TOKENS
        self.renamer = Renamer(data.tokenizer)
        self._separator = frame_of(data.tokenizer, causal=data.causal).separator
        self._line_end = data.tokenizer.encode("\n", add_special_tokens=False)[-1:]
        self._train = self._sample(data.train, _MOST_PASSAGES)
        held_out = self._sample(data.dev, _MOST_HELD_OUT)
        if not self._train or len(held_out) < 2:
            raise InputError(
                "the text has too few passages in which an uncommon word comes twice, and a prior "
                "learns from those; give a longer --text, in the model's own language"
            )
        self.dev, self.test = held_out[::2], held_out[1::2]
        """The first choose between the fitted and the learnt prior. The others are reported."""

    @property
    def sample(self) -> list[list[Span]]:
        """A few training passages, from all through the text."""
        return _spread(self._train, 24)

    def example(self, number: int, words: Sequence[NewWord]) -> Passage:
        """The training example `number`, whose new tokens are the first of `words`."""
        drills_before, place = divmod(number, _DRILL_EVERY)
        if place == _DRILL_EVERY - 1:
            return self._drill(number, words[:_DRILL_WORDS])
        epoch, place = divmod(number - drills_before, len(self._train))
        order = list(range(len(self._train)))
        random.Random(f"{self._seed}/prior/order/{epoch}").shuffle(order)
        spans = self._train[order[place]]
        repeated = self.renamer.repeated(spans, _NEVER_RENAMED)
        return renamed(spans, dict(zip(repeated, words, strict=False)))

    def _drill(self, number: int, words: Sequence[NewWord]) -> Passage:
        data, new = self._data, [word.spaced for word in words]
        drills = Drills(data.tokenizer, new, data.counts, data.special, self._seed)
        ids, next_tokens = drills.drill(number, min(_DRILL_LENGTH, self._longest))
        is_copy = [False, *(next_tokens[:-1] != IGNORED).tolist()]
        return Passage(ids.tolist(), [Role.COPY if one else Role.UNSCORED for one in is_copy])

    def _sample(self, stream: Stream, most: int) -> list[list[Span]]:
        """Up to `most` passages. A long text is read at evenly spaced places, not whole."""
        stretch = 32 * self._longest
        places = range(0, len(stream), stretch)
        stretches = _spread(places, max(most // 16, 4))
        if len(stretches) == len(places):
            stretch, stretches = len(stream), [0]
        found: list[list[Span]] = []
        for start in stretches:
            ids = stream.windows([start], min(stretch, len(stream) - start))[0].tolist()
            found += map(self.renamer.spans, self._cut(ids))
        return _spread([spans for spans in found if self.renamer.repeated(spans)], most)

    def _cut(self, ids: list[int]) -> Iterator[list[int]]:
        """A passage ends with a document if it can. Short documents become its lines."""
        passage: list[int] = []
        for token in ids:
            ends_document = [token] == self._separator
            if not ends_document:
                passage.append(token)
            elif passage and len(passage) < self._longest // 2:
                passage += self._line_end
                continue
            if passage and (ends_document or len(passage) >= self._longest):
                yield passage
                passage = []
        if passage:
            yield passage


def _spread(items: Sequence[T], most: int) -> list[T]:
    """Up to `most` of the items, evenly spaced."""
    count = min(most, len(items))
    return [items[at * len(items) // count] for at in range(count)]
