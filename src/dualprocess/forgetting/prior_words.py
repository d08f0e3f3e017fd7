"""Which of a tokenizer's tokens a new word should resemble."""

from typing import TYPE_CHECKING

from .symbols import FastTokenizer, backend_of

if TYPE_CHECKING:
    from tokenizers import Tokenizer

_ENOUGH = 1000  # A kind of token with fewer members is passed over for a broader kind.
_SHORTEST = 3  # In letters. Shorter tokens are mostly the beginnings of words.


class Words:
    """A vocabulary's tokens, as the text that each adds to a sentence: ` Paris`, or `ing`."""

    def __init__(self, tokenizer: FastTokenizer) -> None:
        self.texts = _texts(backend_of(tokenizer))
        """By id, in ascending order. Special and added tokens are left out."""

    def whole(self) -> list[int]:
        """The tokens that are a space and then letters."""
        return [
            token
            for token, text in self.texts.items()
            if text.startswith(" ") and text[1:].isalpha() and len(text) > _SHORTEST
        ]

    def like_names(self) -> list[int]:
        """Rare tokens of the kind nearest to names, which a model knows mostly from their context.

        Those are capitalised words. A vocabulary without capitals has whole words, and one
        without spaces has runs of letters. Tokenizers number their tokens from common to rare.
        """
        whole = self.whole()
        capitalised = [token for token in whole if self.texts[token].istitle()]
        letters = [token for token, text in self.texts.items() if text.strip().isalpha()]
        for kind in (capitalised, whole, letters):
            if len(kind) >= _ENOUGH:
                return kind[len(kind) // 2 :]
        return list(self.texts)

    def unspaced(self) -> dict[int, int]:
        """For each whole word that also has a token without its space, that token."""
        ids = {text: token for token, text in self.texts.items()}
        bare = {token: self.texts[token][1:] for token in self.whole()}
        return {token: ids[text] for token, text in bare.items() if text in ids}


def _texts(backend: "Tokenizer") -> dict[int, str]:
    """Each token is decoded after another, since decoders drop the space that opens a text."""
    added = backend.get_added_tokens_decoder()
    ids = sorted(set(backend.get_vocab().values()) - added.keys())
    if not ids:
        return {}
    lead = backend.decode(ids[-1:])
    decoded = backend.decode_batch([[ids[-1], token] for token in ids])
    return {token: text.removeprefix(lead) for token, text in zip(ids, decoded, strict=True)}
