"""Tokens as the bytes that they stand for, so that any two vocabularies can be compared."""

import json
from collections.abc import Collection, Sequence

from tokenizers import Encoding
from transformers import PreTrainedTokenizerBase
from transformers.convert_slow_tokenizer import bytes_to_unicode

from ..forgetting.symbols import BYTE_TOKEN
from ..models.reading import bare_backend
from ..training.model_config import ROLES

_BYTE_OF = {letter: byte for byte, letter in bytes_to_unicode().items()}
# Text is read after one of these, as inside a sentence. Few tokens merge with all three.
_BEFORE = ("0", "q", "\n")


class Vocabulary:
    """A tokenizer's tokens, with the bytes that each stands for.

    A token that begins a word is spelled with a space, whether `Ġ`, `▁` or no `##` marks it.
    """

    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        self._core = core = bare_backend(tokenizer)
        self.tokenizer, self.ids = tokenizer, tokenizer.get_vocab()
        self.size = max(self.ids.values()) + 1
        added = core.get_added_tokens_decoder()
        self.special = {*tokenizer.all_special_ids, *(at for at in added if added[at].special)}
        self._parts = json.loads(core.to_str())
        marks = json.dumps([self._parts["pre_tokenizer"], self._parts["decoder"]])
        self.is_bytewise = '"ByteLevel"' in marks
        self.spellings = {
            at: self._spelled(piece, is_added=at in added)
            for piece, at in sorted(self.ids.items(), key=lambda item: item[1])
            if at not in self.special
        }
        """By id, for all but the special tokens."""
        # Of two with one spelling, as `A` and `<0x41>` or `,` and `##,`, the plainer one is used.
        by_length = sorted(self.ids, key=lambda piece: (-len(piece), piece))
        self._spelled_so = {
            self.spellings[at]: at for at in map(self.ids.get, by_length) if at in self.spellings
        }

    def shared(self, old: "Vocabulary") -> dict[int, int]:
        """The id in `old` of each token that it has too. Special tokens go by their role."""
        found = {}
        for piece, at in self.ids.items():
            spelling, namesake = self.spellings.get(at), old.ids.get(piece)
            if namesake is not None and old.spellings.get(namesake) == spelling:
                found[at] = namesake
            elif spelling in old._spelled_so:
                found[at] = old._spelled_so[spelling]
        for role in ROLES:
            new_id, old_id = (getattr(one.tokenizer, f"{role}_token_id") for one in (self, old))
            if new_id is not None and old_id is not None:
                found.setdefault(new_id, old_id)
        return found

    def pieces(self, spellings: Sequence[bytes], avoid: Collection[int] = ()) -> list[list[int]]:
        """The tokens that this vocabulary makes of each spelling, if it may not use `avoid`."""
        found: dict[int, list[int]] = {}
        texts = {at: one.decode(errors="ignore") for at, one in enumerate(spellings)}
        waiting = [at for at, text in texts.items() if text.encode() == spellings[at]]
        unwanted = self.special.union(avoid)
        for before in _BEFORE:
            lead, *encoded = self.encode([before, *(before + texts[at] for at in waiting)])
            for at, ids in zip(waiting, encoded, strict=True):
                rest = ids[len(lead) :]
                if rest and ids[: len(lead)] == lead and unwanted.isdisjoint(rest):
                    found[at] = rest
            waiting = [at for at in waiting if at not in found]
        return [found.get(at) or self._longest(one, unwanted) for at, one in enumerate(spellings)]

    def encodings(self, texts: Sequence[str]) -> list[Encoding]:
        """Each text's ids, with their offsets in it."""
        return self._core.encode_batch(list(texts), add_special_tokens=False)

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [one.ids for one in self._core.encode_batch_fast(texts, add_special_tokens=False)]

    def _longest(self, spelling: bytes, unwanted: Collection[int]) -> list[int]:
        """For what the tokenizer cannot be asked, such as half a character: longest first."""
        ids, start = [], 0
        while start < len(spelling):
            for end in range(len(spelling), start, -1):
                at = self._spelled_so.get(spelling[start:end])
                if at is not None and at not in unwanted:
                    ids.append(at)
                    break
            start = end
        return ids

    def _spelled(self, piece: str, *, is_added: bool) -> bytes:
        model = self._parts["model"]
        inner, last = model.get("continuing_subword_prefix"), model.get("end_of_word_suffix")
        if inner and piece.startswith(inner) and piece != inner:
            return piece.removeprefix(inner).encode()
        is_word = bool(inner) or model["type"] == "WordLevel"
        if last and piece.endswith(last):
            piece, is_word = piece.removesuffix(last), True
        if self.is_bytewise and not is_added and _BYTE_OF.keys() >= set(piece):
            raw = bytes(map(_BYTE_OF.__getitem__, piece))
        elif byte := BYTE_TOKEN.fullmatch(piece):
            return bytes.fromhex(byte[1])
        else:
            raw = piece.replace("▁", " ").encode()
        return b" " + raw if is_word and self._needs_space(piece) else raw

    def _needs_space(self, word: str) -> bool:
        """Punctuation is cut off a word with or without one, and mostly comes without."""
        splitter = self._core.pre_tokenizer
        if splitter is None or word.startswith(("▁", "Ġ")):
            return False
        return word[:1].isalnum() or len(splitter.pre_tokenize_str(f"a{word}")) == 1
