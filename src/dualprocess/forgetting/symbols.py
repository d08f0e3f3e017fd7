"""Adding tokens to a tokenizer, without changing how it reads the words that contain them."""

import re
from collections.abc import Iterable
from typing import Any

from ..common.errors import InputError


def checked_symbols(tokenizer: Any, tokens: Any) -> list[Any]:
    """`tokens` as a list, of strings or of `AddedToken`s with their own rules for matching."""
    from tokenizers import AddedToken

    if not hasattr(tokenizer, "add_tokens") or not hasattr(tokenizer, "get_vocab"):
        raise InputError(f"tokenizer must be a Hugging Face one, not {type(tokenizer).__name__}")
    if isinstance(tokens, str | bytes) or not isinstance(tokens, Iterable):
        raise InputError(f"with a tokenizer, pass a list of the tokens themselves, not {tokens!r}")
    tokens = sorted(tokens, key=str) if isinstance(tokens, set | frozenset) else list(tokens)
    for token in tokens:
        if not isinstance(token, str | AddedToken) or not str(token):
            raise InputError(f"each token must be text that is not empty, not {token!r}")
    return tokens


def add_symbols(tokenizer: Any, tokens: list[Any]) -> tuple[int, list[int]]:
    """The first id that was free, and the id of each token."""
    from tokenizers import AddedToken, models

    vocabulary = tokenizer.get_vocab()
    first = max(vocabulary.values(), default=-1) + 1
    new = {str(token): token for token in tokens if str(token) not in vocabulary}
    backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
    if isinstance(getattr(backend, "model", None), models.WordLevel):
        # An added token is also found inside longer symbols; a word of the vocabulary is not.
        words = [text for text, token in new.items() if token == text and _is_word(backend, text)]
        vocabulary |= {word: first + place for place, word in enumerate(words)}
        backend.model = models.WordLevel(vocabulary, backend.model.unk_token)
    added = [
        AddedToken(token, single_word=_has_word_ends(token), normalized=False)
        if isinstance(token, str)
        else token
        for text, token in new.items()
        if text not in vocabulary
    ]
    tokenizer.add_tokens(added)
    vocabulary = tokenizer.get_vocab()
    return first, [vocabulary[str(token)] for token in tokens]


def _is_word(backend: Any, text: str) -> bool:
    """Whether `text` reaches the tokenizer's vocabulary in one piece, and unchanged."""
    if backend.normalizer and backend.normalizer.normalize_str(text) != text:
        return False
    splitter = backend.pre_tokenizer
    return not splitter or [piece for piece, _ in splitter.pre_tokenize_str(text)] == [text]


def _has_word_ends(text: str) -> bool:
    """Markup such as `<image>` must be found even where it touches a word."""
    return bool(re.match(r"\w\w", text[0] + text[-1]))
