"""Making a tokenizer's vocabulary longer, so that a text gets shorter and every old token stays.

BPE goes on from the tokenizer's own merges (Purason et al., 2025): the commonest pair of neighbours
becomes a token, again and again. WordPiece and Unigram have no merges, and get the same tokens.
"""

import copy
import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise

from transformers import PreTrainedTokenizerBase

from ..common.errors import InputError
from ..common.settings import convert
from ..forgetting.symbols import Pieces
from ..models.loading import restore_splitting

Pair = tuple[str, str]

_LONGEST_WORD = 200
_PUBLISHED = 30_000  # Tokens. A smaller vocabulary is hardly one that llama.cpp knows.
# Llama's tokenizer takes a line as one word, but has no token that spans a space or holds a digit.
_SENTENCEPIECE_WORD = re.compile(r"▁?(?:[^\W\d_]|[^\x00-\u02ff\u2000-\u303f\w])+|.", re.DOTALL)

LLAMA_CPP_TEXT = (
    "\n \n\n \n\n\n \t \t\t \t\n  \n   \n    \n     \n🚀 (normal) 😶\u200d🌫️ (multiple emojis "
    "concatenated) ✅ 🦙🦙 3 33 333 3333 33333 333333 3333333 33333333 3.3 3..3 3...3 "
    "កាន់តែពិសេសអាច😁 ?我想在apple工作1314151天～ ------======= нещо на Български "  # noqa: RUF001
    "''''''```````\"\"\"\"......!!!!!!?????? I've been 'told he's there, 'RE you sure? "
    "'M not sure I'll make it, 'D you like some tea? We'Ve a'lL"
)
"""llama.cpp's converter hashes the ids of this text of its own, and refuses a hash that is new."""


def extend_tokenizer(
    tokenizer: PreTrainedTokenizerBase,
    text: Iterable[str],
    count: int,
    *,
    min_count: int = 2,
    shorter_by: float = 1.0,
) -> PreTrainedTokenizerBase:
    """Return a copy of `tokenizer` with up to `count` more tokens, learned from `text`.

    Old tokens keep their ids, and the chat template, byte fallback and all else stay as they are.

    Args:
        tokenizer: A fast Hugging Face tokenizer: BPE, WordPiece, Unigram or one of whole words.
        text: Documents in the new language.
        count: The most tokens to add.
        min_count: No token is added that `text` holds less often.
        shorter_by: No more are added once `text` has lost this share of its tokens.
    """
    if not getattr(tokenizer, "is_fast", False):
        raise InputError(f"{type(tokenizer).__name__} is not a fast Hugging Face tokenizer")
    if isinstance(text, str):
        raise InputError("text must be a list of documents in the new language")
    least = convert("min_count", min_count, int, least=1)
    share = convert("shorter_by", shorter_by, float, above=0, most=1)
    result = copy.deepcopy(tokenizer)
    restore_splitting(result)
    pieces = Pieces(result.backend_tokenizer)
    size, words = pieces.size + convert("count", count, int, least=1), _words(pieces, text)
    if pieces.kind == "WordLevel":
        for word, times in words.most_common():
            if times >= least and pieces.size < size:
                pieces.add(word)
    else:
        split: Counter[tuple[str, ...]] = Counter()
        for word, times in words.items():
            split[tuple(pieces.split(word))] += times
        _add_letters(pieces, split, size, least)
        _add_merges(pieces, split, size, least, share)
    result.backend_tokenizer.model = pieces.built().model
    return result


def _words(pieces: Pieces, texts: Iterable[str]) -> Counter[str]:
    added = sorted(map(str, pieces.backend.get_added_tokens_decoder().values()), key=len)
    markers = re.compile("|".join(map(re.escape, reversed(added))) or "$^")
    parts = (part for text in texts for part in markers.split(text) if part)
    words = (word for part in parts for word in pieces.words(part))
    if pieces.kind == "BPE" and "▁" in pieces.ids and not pieces.is_bytewise:
        words = (part for word in words for part in _SENTENCEPIECE_WORD.findall(word))
    return Counter(word[:_LONGEST_WORD] for word in words)


def _add_letters(pieces: Pieces, words: Counter[tuple[str, ...]], size: int, least: int) -> None:
    """Add the letters that the tokenizer spells in bytes or not at all, in up to half the room."""
    letters: Counter[str] = Counter()
    for word, times in words.items():
        for piece in word:
            if piece not in pieces.ids:
                letters[piece] += times
    for letter, times in letters.most_common((size - pieces.size + 1) // 2):
        if times >= least:
            pieces.add_word(letter)


def _add_merges(
    pieces: Pieces, split: Counter[tuple[str, ...]], size: int, least: int, share: float
) -> None:
    words, times = [list(word) for word in split], list(split.values())
    counts: Counter[Pair] = Counter()
    holders: defaultdict[Pair, set[int]] = defaultdict(set)
    for index, word in enumerate(words):
        for pair in pairwise(word):
            counts[pair] += times[index]
            holders[pair].add(index)
    queue = [(-count, pair) for pair, count in counts.items()]
    heapq.heapify(queue)
    to_save = share * sum(len(word) * count for word, count in split.items())
    barred = _recognised_by(pieces)
    for pair in _commonest(queue, counts, least):
        if pieces.size >= size or to_save <= 0:
            return
        # An old token that BPE never makes has never been trained, and must not come into use.
        if pieces.joined(*pair) in pieces.ids or not all(piece in pieces.ids for piece in pair):
            continue
        if pair in barred:
            continue
        pieces.merge(*pair)
        to_save -= counts[pair]
        changed: set[Pair] = set()
        for index in holders.pop(pair):
            for old in pairwise(words[index]):
                counts[old] -= times[index]
                changed.add(old)
            words[index] = pieces.merged(words[index], pair)
            for new in pairwise(words[index]):
                counts[new] += times[index]
                holders[new].add(index)
                changed.add(new)
        for one in changed:
            heapq.heappush(queue, (-counts[one], one))


def _recognised_by(pieces: Pieces) -> set[Pair]:
    """The pairs whose merging would change the ids by which llama.cpp knows this tokenizer."""
    words = pieces.words(LLAMA_CPP_TEXT) if pieces.is_bytewise and pieces.size >= _PUBLISHED else []
    return {pair for word in words for pair in pairwise(pieces.split(word))}


def _commonest(queue: list[tuple[int, Pair]], counts: Counter[Pair], least: int) -> Iterator[Pair]:
    """The pairs, commonest first. A queue entry whose count is out of date is passed over."""
    while queue and -queue[0][0] >= least:
        count, pair = heapq.heappop(queue)
        if counts[pair] == -count:
            yield pair
