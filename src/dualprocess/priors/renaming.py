"""Passages in which some words are replaced by new tokens."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

from ..forgetting.prior_words import Words
from ..forgetting.symbols import FastTokenizer, is_unspaced

_COMMON_WORDS = 500
_SHORTEST_WORD = 3  # In letters.


class Role(IntEnum):
    """What a token is to its passage."""

    OTHER = 0
    FIRST = 1
    """Of a chosen word, where it first comes. Nothing could predict a new token there."""
    NAME_AGAIN = 2
    """Of a chosen word that is capitalised, where it comes again."""
    WORD_AGAIN = 3
    COPY = 4
    """In a drill, a new token that can be told for certain."""
    UNSCORED = 5


class Passage(NamedTuple):
    ids: list[int]
    roles: list[Role]


class Span(NamedTuple):
    """The tokens of one word, or a token that is part of none."""

    ids: list[int]
    text: str

    @property
    def word(self) -> str:
        return self.text.strip()

    @property
    def is_bare(self) -> bool:
        """Whether it lacks the space that its script puts before a word, as after a quote mark."""
        return not self.text.startswith(" ") and not is_unspaced(self.text)


class NewWord(NamedTuple):
    """A new word's token with the space before it, and the one without."""

    spaced: int
    bare: int


class Renamer:
    """Finds the words in a model's tokens."""

    def __init__(self, tokenizer: FastTokenizer) -> None:
        words = Words(tokenizer)
        self._texts = words.texts
        self._ranks: dict[str, int] = {}
        for rank, token in enumerate(words.whole()):
            self._ranks.setdefault(self._texts[token].strip().lower(), rank)

    def text(self, token: int) -> str:
        """What a token adds to a sentence; nothing for a special one."""
        return self._texts.get(token, "")

    def spans(self, ids: Sequence[int]) -> list[Span]:
        """A word is a run of letters. In a script without spaces, each token counts as one."""
        spans: list[Span] = []
        for token in ids:
            text = self.text(token)
            follows_letter = bool(spans) and spans[-1].text[-1:].isalpha()
            if follows_letter and text.isalpha() and not is_unspaced(text):
                spans[-1] = Span([*spans[-1].ids, token], spans[-1].text + text)
            else:
                spans.append(Span([token], text))
        return spans

    def repeated(self, spans: Sequence[Span], common: int = _COMMON_WORDS) -> list[str]:
        """The words that come twice or more, but for the vocabulary's `common` first words."""
        counts = Counter(span.word for span in spans if span.word.isalpha())
        return [
            word
            for word, count in counts.items()
            if count > 1
            and self._ranks.get(word.lower(), common) >= common
            and (len(word) >= _SHORTEST_WORD or is_unspaced(word))
        ]


def as_written(spans: Sequence[Span], chosen: Collection[str]) -> Passage:
    """In the model's own tokens. Each piece of a `chosen` word has that word's role."""
    return _passage(spans, chosen, [span.ids for span in spans])


def renamed(spans: Sequence[Span], names: Mapping[str, NewWord]) -> Passage:
    """With a new token in place of each word in `names`."""
    tokens = []
    for span in spans:
        if name := names.get(span.word):
            tokens.append([name.bare if span.is_bare else name.spaced])
        else:
            tokens.append(span.ids)
    return _passage(spans, names, tokens)


def _passage(spans: Sequence[Span], chosen: Collection[str], tokens: list[list[int]]) -> Passage:
    passage, met = Passage([], []), set()
    for span, ids in zip(spans, tokens, strict=True):
        role = Role.OTHER
        if span.word in met:
            role = Role.NAME_AGAIN if span.word[0].isupper() else Role.WORD_AGAIN
        elif span.word in chosen:
            role = Role.FIRST
            met.add(span.word)
        passage.ids.extend(ids)
        passage.roles.extend([role] * len(ids))
    return passage
