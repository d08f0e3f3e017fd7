"""The paper's test of whether a part of speech is read from the context or from the weights."""

import random
import re
import string
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ...common.errors import InputError
from ...corpora.treebanks.sentence import Sentence
from ...models.encoding import Text
from ..config import SLOTS, ProbeSettings
from ..vectors import Vectors, Words
from .base import Classifier, Example, Scores, Split

_PURITY = 0.8
_MADE_UP_LETTERS = 8


class WordLists(NamedTuple):
    """The commonest and the rarest words of one tag, out of `available`."""

    head: list[str]
    tail: list[str]
    available: int


@dataclass(frozen=True)
class Strategy:
    """A probe for the two tags, scored on held-out text and on filled templates.

    In a template a word's label is its slot's, so a switched set scores high when place wins.
    """

    train: Sequence[Example] = field(repr=False)
    sets: Mapping[str, Sequence[Example]] = field(repr=False)
    name: str = "strategy"

    def words(self) -> Iterable[Words]:
        return (one.words for examples in (self.train, *self.sets.values()) for one in examples)

    def score(self, vectors: Vectors) -> Scores:
        classifier = Classifier.fit(vectors, self.train, self.name)
        answers = {name: classifier.answers(vectors, one) for name, one in self.sets.items()}
        accuracy = {name: (found == right).mean(1) for name, (found, right) in answers.items()}
        return {
            **accuracy,
            **{f"{end}_gain": accuracy[end] - accuracy[end][0] for end in ("head", "tail")},
            "dev_baseline": float((answers["dev"][1] == classifier.majority).mean()),
        }


def strategy_task(name: str, split: Split, settings: ProbeSettings) -> Strategy:
    tags, count = settings.tags, settings.examples or 0
    lists = word_lists(split.pool, tags, settings.list_size)
    split.facts.update(list_size=len(lists[0].head), list_words=[one.available for one in lists])
    fitted, scored = _tagged(split.train, tags), _tagged(split.dev, tags)
    for tag in tags:
        if not any(tag in example.labels for example in fitted):
            raise InputError(
                f"no sentence that strategy is fitted on has a {tag}; use more --sentences"
            )
    if not scored:
        raise InputError(f"no dev sentence has a word tagged {tags[0]} or {tags[1]}")
    draw = random.Random(f"{settings.seed}/strategy")
    head, tail = (
        list(zip(*(_dealt(getattr(one, end), count, draw) for one in lists), strict=True))
        for end in ("head", "tail")
    )
    fillers = {
        "head": head,
        "tail": tail,
        "head_switch": [pair[::-1] for pair in head],
        "tail_switch": [pair[::-1] for pair in tail],
        "unseen": [(lists[0].head[0],) * 2] * count,  # A stand-in, which the model never sees.
        "unseen_subwords": [(_made_up(draw), _made_up(draw)) for _ in range(count)],
    }
    sets = {"dev": scored}
    for kind, pairs in fillers.items():
        sets[kind] = []
        for number, pair in enumerate(pairs):
            words, places = _filled(settings.templates[number % len(settings.templates)], pair)
            swaps = zip(places, (2 * number, 2 * number + 1), strict=True)
            text = Text(words, tuple(swaps) if kind == "unseen" else ())
            sets[kind].append(Example(Words(text, places), tags))
    return Strategy(fitted, sets)


def word_lists(sentences: Sequence[Sentence], tags: Sequence[str], size: int) -> list[WordLists]:
    """For each tag, the words that have it in over 80% of their uses, by frequency.

    Case is ignored in counting, and a word keeps its commonest spelling. A checksum of the word
    breaks ties: the alphabet would give a tail that starts with few letters.
    """
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    uses: dict[str | None, Counter[str]] = defaultdict(Counter)
    for sentence in sentences:
        for word, tag in zip(sentence.words, _matched(sentence, tags), strict=True):
            spellings[word.lower()][word] += 1
            uses[tag][word.lower()] += 1
    ranked = []
    for tag in tags:
        pure = [w for w, count in uses[tag].items() if count > _PURITY * spellings[w].total()]
        if len(pure) < 2:
            known = Counter(t for one in sentences for t in one.cpos or one.fpos or ())
            raise InputError(
                f"strategy needs two words or more that are nearly always {tag}, and the corpus "
                f"has {len(pure)}; choose --tags among {' '.join(sorted(known)[:60])}"
            )
        pure.sort(key=lambda word: (-spellings[word].total(), zlib.crc32(word.encode()), word))
        ranked.append([max(sorted(spellings[w])[::-1], key=spellings[w].__getitem__) for w in pure])
    size = min(size, max(min(map(len, ranked)) // 3, 1))
    return [WordLists(words[:size], words[-size:], len(words)) for words in ranked]


def _matched(sentence: Sentence, tags: Sequence[str]) -> list[str | None]:
    """For each word, which of `tags` it has, as its coarse or its fine tag."""
    absent = (None,) * len(sentence.words)
    return [
        coarse if coarse in tags else fine if fine in tags else None
        for coarse, fine in zip(sentence.cpos or absent, sentence.fpos or absent, strict=True)
    ]


def _tagged(sentences: Sequence[Sentence], tags: Sequence[str]) -> list[Example]:
    examples = []
    for sentence in sentences:
        if found := {place: tag for place, tag in enumerate(_matched(sentence, tags)) if tag}:
            examples.append(Example(Words(Text(sentence.words), [*found]), [*found.values()]))
    return examples


def _dealt(words: Sequence[str], count: int, draw: random.Random) -> list[str]:
    """`count` words, none used again before all have been."""
    rounds = range(-(-count // len(words)))
    return [word for _ in rounds for word in draw.sample(words, len(words))][:count]


def _made_up(draw: random.Random) -> str:
    return "".join(draw.choices(string.ascii_lowercase, k=_MADE_UP_LETTERS))


def _filled(template: str, pair: Sequence[str]) -> tuple[tuple[str, ...], list[int]]:
    words = re.sub(f"({'|'.join(SLOTS)})", r" \1 ", template).split()
    places = [words.index(slot) for slot in SLOTS]
    for place, word in zip(places, pair, strict=True):
        words[place] = word
    return tuple(words), places
