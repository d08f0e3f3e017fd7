"""The paper's test of whether a part of speech is read from the context or from the weights."""

import math
import random
import re
import string
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...common.errors import InputError
from ...corpora.treebanks.sentence import Sentence
from ...models.encoding import Text
from ..fitting.intervals import half_width
from ..settings import SLOTS, TEMPLATES, ProbeSettings
from ..unseen import FIRST_OF_PRIOR
from ..vectors import ABSENT, Vectors, Words
from .base import BY_WORD, Classifier, Example, Scores, Split, labelled

_PURITY = 0.8
_MADE_UP_LETTERS = 8
# The orders take turns, so a probe that reads only a word's position scores 0.5.
VARIED = (
    *TEMPLATES,
    "A <adj> <noun> is here .",
    "This <noun> seems <adj> .",
    "I saw the <adj> <noun> .",
    "My <noun> was very <adj> .",
    "How <adj> the <noun> is !",
    "They found the <noun> <adj> .",
    "We like very <adj> <noun> .",
    "Is your <noun> really <adj> ?",
    "Too <adj> for a <noun> .",
    "Every <noun> became more <adj> .",
    "The most <adj> <noun> won .",
)
_CLAIMED = ("head_switch", "tail_switch", "unseen", "unseen_prior")
_FIRST_VECTORS = {"unseen": 0, "unseen_prior": FIRST_OF_PRIOR}
_ENOUGH_TEMPLATES = 6  # From here on, an interval also covers the choice of templates.


class WordLists(NamedTuple):
    """The commonest and the rarest words of one tag, out of `available`."""

    head: list[str]
    tail: list[str]
    available: int
    counts: Mapping[str, int]


@dataclass(frozen=True)
class Strategy:
    """A probe for the two tags, scored on held-out text and on filled templates.

    In a template a word's label is its slot's, so a switched set scores high when place wins.
    """

    train: Sequence[Example] = field(repr=False)
    sets: Mapping[str, Sequence[Example]] = field(repr=False)
    templates: Mapping[str, int] = field(default_factory=dict)
    """How many templates take turns in each set."""
    lists: pd.DataFrame = field(default_factory=pd.DataFrame, repr=False)
    name: str = "strategy"

    def words(self) -> Iterable[Words]:
        return (one.words for examples in (self.train, *self.sets.values()) for one in examples)

    def score(self, vectors: Vectors) -> Scores:
        classifier = Classifier.fit(vectors, self.train, self.name)
        answers = {name: classifier.answers(vectors, one) for name, one in self.sets.items()}
        scores: Scores = {}
        intervals, gains, by_word = {}, {}, []
        for name, (found, right) in answers.items():
            hits, cases = found == right, self._cases(name, vectors)
            scores[name], reach = hits.mean(1), self._reach(name, hits, cases)
            intervals[f"{name}_low"] = (scores[name] - reach).clip(min=0)
            intervals[f"{name}_high"] = (scores[name] + reach).clip(max=1)
            if name in ("head", "tail"):
                # Each word is compared with itself at layer 0, whose own gain is exactly 0.
                gain = gains[f"{name}_gain"] = scores[name] - scores[name][0]
                reach = self._reach(name, hits.astype(int) - hits[0], cases)
                reach[0] = 0
                gains[f"{name}_gain_low"] = (gain - reach).clip(min=-1)
                gains[f"{name}_gain_high"] = (gain + reach).clip(max=1)
            if not name.startswith("unseen"):
                by_word.append(_by_word(hits, cases))
        return {
            **scores,
            **intervals,
            **gains,
            BY_WORD: pd.concat(by_word, ignore_index=True),
            "dev_baseline": float((answers["dev"][1] == classifier.majority).mean()),
        }

    def _cases(self, name: str, vectors: Vectors) -> pd.DataFrame:
        """A row for each word of a set that the model could read."""
        rows = [
            (name, words.text.words[place], label, number)
            for number, (words, labels) in enumerate(self.sets[name])
            for place, label, row in zip(words.positions, labels, vectors.rows(words), strict=True)
            if row != ABSENT
        ]
        return pd.DataFrame(rows, columns=["set", "word", "label", "sentence"])

    def _reach(self, name: str, hits: np.ndarray, cases: pd.DataFrame) -> np.ndarray:
        """Half of the interval. The uses of one word, or of one template, are not independent."""
        units = cases["sentence" if name.startswith("unseen") else "word"]
        # Where every answer is right there is no spread to see, so the rule of three is the floor.
        reach = half_width(hits, units).clip(min=3 / units.nunique())
        if (templates := self.templates.get(name, 0)) >= _ENOUGH_TEMPLATES:
            return np.maximum(reach, half_width(hits, cases["sentence"] % templates))
        return reach


def _by_word(hits: np.ndarray, cases: pd.DataFrame) -> pd.DataFrame:
    layers = pd.DataFrame(hits.T).add_prefix("layer_")
    groups = layers.groupby([cases[key] for key in ("set", "word", "label")])
    return groups.size().to_frame("uses").join(groups.mean().round(3)).reset_index()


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
    head = list(zip(*(_dealt(one.head, count, draw) for one in lists), strict=True))
    tail = list(zip(*(_dealt(one.tail, count, draw) for one in lists), strict=True))
    stand_ins = [(lists[0].head[0],) * 2] * count  # The model reads vectors in their place.
    fillers = {
        "head": head,
        "tail": tail,
        "head_switch": [pair[::-1] for pair in head],
        "tail_switch": [pair[::-1] for pair in tail],
        "unseen": stand_ins,
        "unseen_subwords": [(_made_up(draw), _made_up(draw)) for _ in range(count)],
        "unseen_prior": stand_ins,
    }
    plans = {kind: (kind, settings.templates) for kind in fillers}
    if settings.templates == TEMPLATES:
        plans |= {f"{kind}_varied": (kind, VARIED) for kind in _CLAIMED}
    sets = {
        name: _templated(templates, fillers[kind], tags, _FIRST_VECTORS.get(kind))
        for name, (kind, templates) in plans.items()
    }
    sizes = {name: len(templates) for name, (_, templates) in plans.items()}
    return Strategy(fitted, {"dev": scored, **sets}, sizes, _frame(lists, tags))


def _templated(
    templates: Sequence[str],
    pairs: Sequence[Sequence[str]],
    tags: Sequence[str],
    first_vector: int | None,
) -> list[Example]:
    """A sentence for each pair. Vectors numbered from `first_vector`, if given, replace it."""
    examples = []
    for number, pair in enumerate(pairs):
        words, places = _filled(templates[number % len(templates)], pair)
        swaps: tuple[tuple[int, int], ...] = ()
        if first_vector is not None:
            vector = first_vector + 2 * number
            swaps = (places[0], vector), (places[1], vector + 1)
        examples.append(Example(Words(Text(words, swaps), places), tags))
    return examples


def _frame(lists: Sequence[WordLists], tags: Sequence[str]) -> pd.DataFrame:
    rows = [
        (end, tag, word, one.counts[word])
        for end in ("head", "tail")
        for tag, one in zip(tags, lists, strict=True)
        for word in getattr(one, end)
    ]
    return pd.DataFrame(rows, columns=["list", "tag", "word", "count"])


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
            known = Counter(t for one in sentences for t in one.cpos or one.fpos or () if t)
            raise InputError(
                f"strategy needs two words or more that are nearly always {tag}, and the corpus "
                f"has {len(pure)}; choose --tags among {' '.join(sorted(known)[:60])}"
            )
        pure.sort(key=lambda word: (-spellings[word].total(), zlib.crc32(word.encode()), word))
        ranked.append([_commonest(spellings[word]) for word in pure])
    counts = {word: spellings[word.lower()].total() for words in ranked for word in words}
    size = min(size, max(min(map(len, ranked)) // 3, 1))
    return [WordLists(words[:size], words[-size:], len(words), counts) for words in ranked]


def _commonest(spellings: Counter[str]) -> str:
    """The commonest spelling of a word. In a tie, lower case wins, as it sorts last."""
    return max(spellings, key=lambda spelling: (spellings[spelling], spelling))


def _matched(sentence: Sentence, tags: Sequence[str]) -> list[str | None]:
    """For each word, which of `tags` it has, as its coarse or its fine tag."""
    absent = (None,) * len(sentence.words)
    return [
        coarse if coarse in tags else fine if fine in tags else None
        for coarse, fine in zip(sentence.cpos or absent, sentence.fpos or absent, strict=True)
    ]


def _tagged(sentences: Sequence[Sentence], tags: Sequence[str]) -> list[Example]:
    examples = (labelled(sentence, _matched(sentence, tags)) for sentence in sentences)
    return [example for example in examples if example.labels]


def _dealt(words: Sequence[str], count: int, draw: random.Random) -> list[str]:
    """`count` words, none used again before all have been."""
    rounds = range(math.ceil(count / len(words)))
    return [word for _ in rounds for word in draw.sample(words, len(words))][:count]


def _made_up(draw: random.Random) -> str:
    return "".join(draw.choices(string.ascii_lowercase, k=_MADE_UP_LETTERS))


def _filled(template: str, pair: Sequence[str]) -> tuple[tuple[str, ...], list[int]]:
    words = re.sub(f"({'|'.join(SLOTS)})", r" \1 ", template).split()
    places = [words.index(slot) for slot in SLOTS]
    for place, word in zip(places, pair, strict=True):
        words[place] = word
    return tuple(words), places
