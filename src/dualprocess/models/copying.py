"""The test of copying: a prompt shows a token, and the model is asked for it again.

`copies_words` takes the model's first choice. `can_repeat` is lenient, to find the tokens that are
of no use at all. `copied_share` is a choice among a few, for models too small for either.
Prompts are made of ids, so that a token stays itself whatever stands beside it.
"""

from collections.abc import Callable, Sequence
from itertools import islice, product
from typing import NamedTuple

import numpy as np
from transformers import TokenizersBackend

from ..common.labels import IGNORED
from .encoding import framing
from .network import Network
from .questions import Asker, Question, replies

LEAST_PROBABILITY = 0.01
_GREEDY_STEPS = 3
_TOKENS_TOGETHER = 256
_ROOM_FOR_WORDS = 16
_TOKEN = -1  # Its places in a prompt.
EXAMPLES = "Word: apple\nCopy: apple\nWord: river\nCopy: river\nWord:", "\nCopy:"
_FILLER = " river seven"
_REQUEST = 'Copy each string exactly.\nString: "', '"\nCopy: "', '"\nString: "'


class _Prompt(NamedTuple):
    """The ids before the answer, and those after it, which only a masked model reads."""

    before: list[int]
    after: list[int]


def copies_words(
    network: Network, words: Sequence[Sequence[int]], examples: tuple[str, str] = EXAMPLES
) -> list[bool]:
    """For each word, as ids, whether the model's first choices repeat it.

    `examples` are the text before the word, and that between it and its copy.
    """
    asker, tokenizer = Asker(network), network.tokenizer
    before, between = (tokenizer.encode(text, add_special_tokens=False) for text in examples)
    if asker.unknown in before + between or len(before + between) + _ROOM_FOR_WORDS > asker.room:
        before = between = _first_two(tokenizer)  # This prompt needs no language.
    questions = []
    for word in words:
        ids = [*before, *word, *between, *word][-asker.room :]
        questions.append(
            asker.question(ids, [at >= len(ids) - len(word) for at in range(len(ids))])
        )
    return [
        len(one.is_right) > 0 and bool(one.is_right.all()) for one in replies(network, questions)
    ]


def copied_share(network: Network, lists: Sequence[Sequence[int]]) -> float:
    """A decoder reads a list and its start again. How often does the next rank first in the list?

    Each list is cut at its own place, and only that answer counts.
    """
    questions = []
    for number, tokens in enumerate(lists):
        cut = 1 + number % (len(tokens) - 1)
        questions.append(
            _next_token([*tokens, *tokens[:cut]], tokens[cut])._replace(options=tokens)
        )
    return sum(bool(one.is_right) for one in replies(network, questions)) / len(lists)


def can_repeat(
    network: Network, tokens: Sequence[int], advance: Callable[[float], None] = lambda done: None
) -> np.ndarray:
    """For each token, whether any of three prompts gives it a probability of 0.01 or more.

    A decoder has three greedy steps to do so, and a masked model one mask. In a small vocabulary
    the bar is ten times a blind guess. `advance` gets the number of tokens settled.
    """
    bar = min(max(LEAST_PROBABILITY, 10 / network.embeddings.num_embeddings), 0.5)
    prompts, repeated = _prompts(network), set()
    for start in range(0, len(tokens), _TOKENS_TOGETHER):
        part = tokens[start : start + _TOKENS_TOGETHER]
        repeated |= _repeated(network, prompts, part, bar)
        advance(len(part))
    return np.array([token in repeated for token in tokens], bool)


def _repeated(
    network: Network, prompts: Sequence[_Prompt], tokens: Sequence[int], bar: float
) -> set[int]:
    """The tokens that reach `bar`. Most do at once, and only the others are asked again."""
    waiting, mask = list(dict.fromkeys(tokens)), network.tokenizer.mask_token_id
    texts = [
        {token: [token if at == _TOKEN else at for at in prompt.before] for token in waiting}
        for prompt in prompts
    ]
    steps = range(_GREEDY_STEPS if network.decoder else 1)
    for _, (prompt, text) in product(steps, zip(prompts, texts, strict=True)):
        if network.decoder:
            questions = [_next_token(text[token], token) for token in waiting]
        else:
            questions = [
                _next_token([*text[token], mask], token, prompt.after) for token in waiting
            ]
        found = dict(zip(waiting, replies(network, questions), strict=True))
        waiting = [token for token in waiting if (-found[token].losses).exp() < bar]
        for token in waiting:
            text[token].append(int(found[token].choices))
    return set(tokens) - set(waiting)


def _next_token(ids: Sequence[int], answer: int, after: Sequence[int] = ()) -> Question:
    """Asks for `answer` at the last place of `ids`."""
    return Question([*ids, *after], [IGNORED] * (len(ids) - 1) + [answer] + [IGNORED] * len(after))


def _prompts(network: Network) -> list[_Prompt]:
    """The prompts that fit the model. Two need no language, so they serve models of symbols."""
    tokenizer = network.tokenizer
    first, second, *_ = _known(tokenizer, _FILLER) + _first_two(tokenizer)
    line_end = (_known(tokenizer, "\n") or [second])[-1]
    bodies = [
        _Prompt([first, second, _TOKEN] * 3 + [first, second], [first]),
        _Prompt([_TOKEN, line_end] * 6, [line_end]),
    ]
    opening, between, again = (_known(tokenizer, text) for text in _REQUEST)
    if opening and between and again:
        shown = [*opening, first, *between, first, *again, _TOKEN, *between]
        bodies.append(_Prompt(shown, _known(tokenizer, '"')))
    start, end = framing(tokenizer)
    prompts = [_Prompt(start + before, after + end) for before, after in bodies]

    def length(prompt: _Prompt) -> int:
        return len(prompt.before) + (_GREEDY_STEPS if network.decoder else 1 + len(prompt.after))

    return [prompt for prompt in prompts if length(prompt) <= network.max_tokens]


def _first_two(tokenizer: TokenizersBackend) -> list[int]:
    """The two lowest ids that are not special."""
    added = tokenizer.added_tokens_decoder
    special = {*tokenizer.all_special_ids, *(at for at in added if added[at].special)}
    return list(islice((token for token in range(len(tokenizer)) if token not in special), 2))


def _known(tokenizer: TokenizersBackend, text: str) -> list[int]:
    """The text's ids; none if the tokenizer does not know all of it."""
    ids = tokenizer.encode(text, add_special_tokens=False)
    return [] if tokenizer.unk_token_id in ids else ids
