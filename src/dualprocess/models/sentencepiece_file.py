"""Appending tokens to SentencePiece's own file, from which llama.cpp takes a model's vocabulary.

The file is one protobuf message, whose field 1 repeats for each piece. Further pieces can follow at
its end, so nothing else in it needs to be understood.
"""

import struct
from collections.abc import Iterator

import numpy as np

from .json_files import Json

_PIECES = 1
_TEXT, _SCORE, _KIND = 1, 2, 3  # The fields of a piece.
_NORMAL, _CONTROL, _USER_DEFINED = 1, 3, 4
_NUMBER, _BYTES, _FLOAT = 0, 2, 5  # Protobuf's types.


def with_new_pieces(content: bytes, tokenizer: Json) -> bytes | None:
    """The file `content`, with the further tokens of a tokenizer.json.

    None if it is no such file, or numbers its pieces otherwise, as XLM-R's does.
    """
    try:
        pieces = [dict(_fields(value)) for field, value in _fields(content) if field == _PIECES]
        texts = [piece[_TEXT].decode() for piece in pieces]
        scores = [struct.unpack("<f", piece[_SCORE])[0] for piece in pieces if _SCORE in piece]
    except (IndexError, KeyError, ValueError, struct.error):
        return None
    vocabulary = tokenizer["model"]["vocab"]
    is_unigram = isinstance(vocabulary, list)
    likelihoods = dict(vocabulary) if is_unigram else {}
    ids = {piece: at for at, (piece, _) in enumerate(vocabulary)} if is_unigram else vocabulary
    added = {token["id"]: token for token in tokenizer["added_tokens"]}
    names = {at: piece for piece, at in ids.items()} | {at: added[at]["content"] for at in added}
    if not texts or any(names.get(at) != text for at, text in enumerate(texts) if at not in added):
        return None

    parts, rank = [content], np.float32(min(scores, default=0.0))
    for at in range(len(texts), max(names) + 1):
        name, kind = names.get(at, f"<unused{at}>"), _NORMAL
        if at in added:
            name, kind = name.replace(" ", "▁"), _CONTROL if added[at]["special"] else _USER_DEFINED
        # BPE merges by falling score. Near Llama's lowest, -1e9, floats are 64 apart.
        rank -= max(np.float32(1), abs(np.spacing(rank)))
        parts.append(_piece(name, likelihoods.get(name, float(rank)), kind))
    return b"".join(parts)


def _piece(text: str, score: float, kind: int) -> bytes:
    fields = _sized(_TEXT, text.encode())
    fields += _key(_SCORE, _FLOAT) + struct.pack("<f", score)
    fields += _key(_KIND, _NUMBER) + _varint(kind)
    return _sized(_PIECES, fields)


def _sized(field: int, value: bytes) -> bytes:
    return _key(field, _BYTES) + _varint(len(value)) + value


def _key(field: int, kind: int) -> bytes:
    return _varint(field << 3 | kind)


def _varint(number: int) -> bytes:
    """Seven bits in each byte, lowest first. The eighth says that more follow."""
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + _varint(number // 128)


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """The number and the bytes of each field that is text, a message or a float."""
    at = 0
    while at < len(message):
        key, at = _read_varint(message, at)
        field, kind = divmod(key, 8)
        if kind == _NUMBER:
            _, at = _read_varint(message, at)
        elif kind in (_BYTES, _FLOAT):
            size, at = _read_varint(message, at) if kind == _BYTES else (4, at)
            yield field, message[at : at + size]
            at += size
        else:
            raise ValueError("not a SentencePiece model")


def _read_varint(message: bytes, at: int) -> tuple[int, int]:
    """The number that starts at `at`, and the place after it."""
    number = shift = 0
    while message[at] >= 128:
        number, shift, at = number + ((message[at] - 128) << shift), shift + 7, at + 1
    return number + (message[at] << shift), at + 1
