"""What each row of a token table stands for, from the tokenizer alone."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from tokenizers import Tokenizer, models
from transformers import TokenizersBackend
from transformers.convert_slow_tokenizer import bytes_to_unicode

_BYTE_OF = {letter: byte for byte, letter in bytes_to_unicode().items()}
_FALLBACK = re.compile("<0x([0-9A-Fa-f]{2})>")
_NEVER_IN_UTF_8 = {bytes([byte]) for byte in (0xC0, 0xC1, *range(0xF5, 0x100))}
# Readers of CSV drop these, or end a line at them.
_ESCAPES = str.maketrans({"\0": r"\x00", "\r": r"\x0d", "\ufeff": r"\ufeff"})
# A token is reachable if its text gives it back after one of these: some only begin a word, some
# only continue one, and some merge with a letter or a digit before them.
_BEFORE = ("", "q", "0", ".", "\n", "ж")


class TokenKinds(NamedTuple):
    """The text and the kind of each token, by id."""

    texts: list[str]
    kinds: np.ndarray
    """`ordinary`, `special`, `byte`, `unreachable` or `padding`."""
    impossible: np.ndarray
    """The ids of the bytes that UTF-8 never holds."""

    def ids(self, kind: str) -> np.ndarray:
        return np.flatnonzero(self.kinds == kind)


def token_kinds(tokenizer: TokenizersBackend, rows: int) -> TokenKinds:
    core = tokenizer.backend_tokenizer
    core.no_truncation()  # transformers sets both again at each call of its own.
    core.no_padding()
    pieces = {
        token: piece for token in range(rows) if (piece := core.id_to_token(token)) is not None
    }
    added = core.get_added_tokens_decoder()
    special = {*tokenizer.all_special_ids, *(token for token in added if added[token].special)}
    plain = [token for token in pieces if token not in special]
    decoded = dict(zip(plain, _decoded(core, plain), strict=True))
    shows_pieces = isinstance(core.model, models.WordLevel | models.WordPiece) or not core.decoder
    texts, kinds, impossible = [""] * rows, np.full(rows, "padding", object), []
    for token, piece in pieces.items():
        if token in special:
            texts[token], kinds[token] = piece, "special"
        elif raw := _raw_bytes(piece, decoded[token]):
            texts[token], kinds[token] = _spelled(raw), "byte"
            if raw in _NEVER_IN_UTF_8:
                impossible.append(token)
        else:
            text = piece if shows_pieces else decoded[token]
            texts[token], kinds[token] = text.translate(_ESCAPES), "ordinary"
    ordinary = {token: decoded[token] for token in np.flatnonzero(kinds == "ordinary").tolist()}
    kinds[_unreachable(core, ordinary)] = "unreachable"
    return TokenKinds(texts, kinds, np.array(sorted(impossible), int))


def _decoded(core: Tokenizer, tokens: Sequence[int]) -> list[str]:
    """Each token's text inside a sentence. At the start of one, decoders drop a leading space."""
    letters = (token for token in sorted(tokens) if core.decode([token]).isalnum())
    before = [next(letters, 0)]
    cut = len(core.decode(before, skip_special_tokens=False))
    pairs = [[*before, token] for token in tokens]
    return [text[cut:] for text in core.decode_batch(pairs, skip_special_tokens=False)]


def _raw_bytes(piece: str, text: str) -> bytes | None:
    """The bytes of a token that is part of a character, a fallback byte, or one control code."""
    if match := _FALLBACK.fullmatch(piece):
        return bytes.fromhex(match[1]) if text.strip() != piece else None
    if "\ufffd" in text and all(letter in _BYTE_OF for letter in piece):
        raw = bytes(_BYTE_OF[letter] for letter in piece)
        return raw if raw != text.encode() else None
    is_control = len(text) == 1 and text.isascii() and unicodedata.category(text) == "Cc"
    return text.encode() if is_control and text != "\n" else None


def _spelled(raw: bytes) -> str:
    if len(raw) == 1:
        return f"\\x{raw[0]:02x}"
    return raw.decode(errors="backslashreplace").translate(_ESCAPES)


def _unreachable(core: Tokenizer, texts: dict[int, str]) -> list[int]:
    if isinstance(core.model, models.WordLevel):
        return []  # Symbols are looked up whole, even those that hold a space.
    lost = _never_merged(core, texts)
    waiting = sorted(texts.keys() - lost) if core.decoder else []  # Else their texts are unknown.
    for before in _BEFORE:
        trials = [before + texts[token] for token in waiting]
        found = core.encode_batch_fast(trials, add_special_tokens=False)
        waiting = [token for token, one in zip(waiting, found, strict=True) if token not in one.ids]
    return lost + waiting


def _never_merged(core: Tokenizer, tokens: Iterable[int]) -> list[int]:
    """Tokens that BPE does not make even of their own letters."""
    model, added = core.model, core.get_added_tokens_decoder()
    if (
        not isinstance(model, models.BPE)
        or model.continuing_subword_prefix
        or model.end_of_word_suffix
    ):
        return []
    pieces = ((token, core.id_to_token(token) or "") for token in tokens if token not in added)
    return [
        token for token, piece in pieces if [one.id for one in model.tokenize(piece)] != [token]
    ]
