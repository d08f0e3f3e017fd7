"""`prev`, `dup` and `ind`: tasks on random sequences, which only the context can solve."""

import random
from collections.abc import Callable, Sequence
from functools import partial

from transformers import TokenizersBackend

from ...common.errors import InputError
from ...models.encoding import MASK, Text, encode
from ...models.network import Network
from ..vectors import Words
from .base import Example, Labelling

VOCABULARY = 32
_HALF = 5  # A sequence has twice this many words, after an opening word.


def generated_task(name: str, network: Network, examples: int, seed: int) -> Labelling:
    """Fit on `examples` sequences, and score on a third as many others."""
    opener, *vocabulary = single_token_words(network.tokenizer, seed)
    masked = not network.decoder and network.tokenizer.mask_token_id is not None
    draw = random.Random(f"{seed}/{name}")
    makers: dict[str, Callable[..., Example]] = {"prev": _previous, "dup": _duplicate}
    make = makers.get(name, partial(_induction, masked=masked))
    train = [make(opener, vocabulary, draw) for _ in range(examples)]
    used = {example.words.text for example in train}
    others = (make(opener, vocabulary, draw) for _ in range(examples))
    dev = [example for example in others if example.words.text not in used]
    return Labelling(name, train, dev[: examples // 3])


def single_token_words(tokenizer: TokenizersBackend, seed: int) -> list[str]:
    """Random words that are one token each inside a sentence.

    One more than the vocabulary: the first word of a text has no space before it, which changes
    its tokens, so every sequence opens with a word that is not scored.
    """
    ids = sorted(set(tokenizer.get_vocab().values()) - set(tokenizer.all_special_ids))
    random.Random(f"{seed}/vocabulary").shuffle(ids)
    words = []
    for token in ids:
        word = str(tokenizer.decode([token], clean_up_tokenization_spaces=False)).strip()
        if word.split() == [word] and word[0].isalnum():
            (tokens,) = encode(tokenizer, [Text((word, word))])
            if tokens.ids[slice(*tokens.spans[1])].tolist() == [token]:
                words.append(word)
        if len(words) > VOCABULARY:
            break
    if len(words) <= 2 * _HALF:
        raise InputError(
            f"prev, dup and ind need {2 * _HALF + 1} words that are one token each, and this "
            f"tokenizer has {len(words)}"
        )
    return words


def _previous(opener: str, vocabulary: Sequence[str], draw: random.Random) -> Example:
    """Name the word before this one."""
    words = (opener, *draw.choices(vocabulary, k=2 * _HALF))
    return Example(Words(Text(words), range(2, len(words))), words[1:-1])


def _duplicate(opener: str, vocabulary: Sequence[str], draw: random.Random) -> Example:
    """Say whether this word occurs twice. Only the second half is asked, as a decoder cannot look
    ahead; each of its words is a repeat half of the time, so its place gives nothing away."""
    drawn = draw.sample(vocabulary, 2 * _HALF)
    first, fresh = drawn[:_HALF], drawn[_HALF:]
    second = [draw.choice(pair) for pair in zip(draw.sample(first, _HALF), fresh, strict=True)]
    words = (opener, *first, *second)
    labels = ["twice" if word in first else "once" for word in second]
    return Example(Words(Text(words), range(1 + _HALF, len(words))), labels)


def _induction(
    opener: str, vocabulary: Sequence[str], draw: random.Random, masked: bool
) -> Example:
    """Name a word of the second copy: under its mask, or without masks at the word before it."""
    words = (opener, *draw.sample(vocabulary, _HALF) * 2)
    place = draw.randrange(2 + _HALF, len(words))
    if masked:
        return Example(Words(Text(words, ((place, MASK),)), [place]), [words[place]])
    return Example(Words(Text(words[:place]), [place - 1]), [words[place]])
