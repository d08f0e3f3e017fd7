"""Adding words to a tokenizer: text comes back as it went in, and a word's token is used for it.

`add_tokens` of `tokenizers` cuts a token out of the text before the tokenizer proper sees it. That
is exact for markup, but it leaves the space before a word as a token of its own, reads `ü` back as
a byte, and makes some tokenizers put a space after the word. Where it would do such harm, the word
goes into the vocabulary itself.
"""

import json
import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, TypeAlias

from ..common.errors import InputError

if TYPE_CHECKING:
    from tokenizers import AddedToken, Tokenizer
    from transformers import PreTrainedTokenizerBase

FastTokenizer: TypeAlias = "PreTrainedTokenizerBase | Tokenizer"

# Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese put no space between words.
_UNSPACED = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u2e80-\u312f\u31a0-\u9fff\uf900-\ufaff\uff66-\uff9f"
    "\U00020000-\U0003ffff]"
)
BYTE_TOKEN = re.compile("<0x([0-9A-Fa-f]{2})>")
"""How SentencePiece writes a byte of a letter that it lacks."""


class Pieces:
    """The vocabulary of a `tokenizers` model, open to additions. Old tokens keep their ids."""

    def __init__(self, backend: "Tokenizer") -> None:
        self.backend, self._state = backend, json.loads(backend.to_str())
        self._model = self._state["model"]
        self.kind: str = self._model["type"]
        self.ids = backend.get_vocab()
        self.size = self._first = max(self.ids.values(), default=-1) + 1
        marks = json.dumps([self._state["pre_tokenizer"], self._state["decoder"]])
        self.is_bytewise = '"ByteLevel"' in marks
        self._inner = self._model.get("continuing_subword_prefix") or ""
        self._merges: dict[tuple[str, str], int] = {}
        self._scores = dict(self._model["vocab"] if self.kind == "Unigram" else ())
        self._likeliest = max(filter(None, self._scores.values()), default=0.0)

    def words(self, text: str) -> list[str]:
        """The stretches of `text` that the model splits one at a time, in its own spelling."""
        if self.backend.normalizer:
            text = self.backend.normalizer.normalize_str(text)
        if not self.backend.pre_tokenizer:
            return [text]
        return [word for word, _ in self.backend.pre_tokenizer.pre_tokenize_str(text)]

    def split(self, word: str) -> list[str]:
        """A word's old pieces. A letter that the vocabulary lacks is a piece of its own."""
        tokens = self.backend.model.tokenize(word)
        if self.is_bytewise or self.kind in ("WordPiece", "WordLevel"):
            return [token.value for token in tokens]
        pieces, rest = [], word
        for token in tokens:
            if BYTE_TOKEN.fullmatch(token.value) or token.value == self._model.get("unk_token"):
                continue
            if token.value not in self.ids:  # Unigram gives the unknown letters themselves.
                continue
            spelled = token.value.removesuffix(self._model.get("end_of_word_suffix") or "")
            unknown, _, rest = rest.partition(spelled.removeprefix(self._inner))
            pieces += [*unknown, token.value]
        return [*pieces, *rest]

    def joined(self, left: str, right: str) -> str:
        return left + right.removeprefix(self._inner)

    def add(self, piece: str, score: float = 0.0) -> None:
        """Add a piece. `score` is its log-probability, which only Unigram asks for."""
        if piece not in self.ids:
            self.ids[piece], self.size = self.size, self.size + 1
            self._scores[piece] = score

    def merge(self, left: str, right: str) -> None:
        """Add the two pieces' join. BPE makes it after all earlier merges; Unigram prefers it."""
        both = self._scores.get(left, 0.0) + self._scores.get(right, 0.0)
        self.add(self.joined(left, right), both + 0.01)
        self._merges.setdefault((left, right), len(self._merges))

    def add_word(self, word: str) -> str:
        """Add a word as one token, and return that token's name.

        BPE can only reach it two pieces at a time, so each step on the way is a token too.
        """
        if self.kind != "BPE":
            self.add(word, self._likeliest)  # So that no other way to split the word wins.
            return word
        pieces = self.split(word)
        for piece in pieces:
            self.add(piece)
        while len(pieces) > 1:
            # The first pair's token will turn up in other words, so it should be a long one.
            pairs = list(pairwise(pieces))
            known = [pair for pair in pairs if pair in self._merges]
            earliest = min(known, key=self._merges.__getitem__, default=None)
            pair = earliest or max(pairs, key=_length)
            self.merge(*pair)
            pieces = self.merged(pieces, pair)
        return pieces[0]

    def merged(self, pieces: Sequence[str], pair: tuple[str, str]) -> list[str]:
        """The pieces after one merge."""
        result: list[str] = []
        for piece in pieces:
            if result and (result[-1], piece) == pair:
                result[-1] = self.joined(*pair)
            else:
                result.append(piece)
        return result

    def built(self) -> "Tokenizer":
        """A copy of the tokenizer with the additions."""
        from tokenizers import Tokenizer

        model = dict(self._model)
        # Added tokens join the model's vocabulary: on loading they are numbered from its end.
        if self.size > self._first and self.kind == "Unigram":
            later = sorted(self.ids, key=self.ids.__getitem__)
            later = [piece for piece in later if self.ids[piece] >= len(model["vocab"])]
            lowest = min(self._scores.values())
            entries = [*model["vocab"], *((piece, lowest) for piece in later)]
            model["vocab"] = [(piece, self._scores.get(piece, score)) for piece, score in entries]
        elif self.size > self._first:
            model["vocab"] = self.ids
        if self.kind == "BPE":
            model["merges"] = [*model["merges"], *self._merges]
        state = self._state | {"model": model, "truncation": None, "padding": None}
        return Tokenizer.from_str(json.dumps(state))


def _length(pair: tuple[str, str]) -> int:
    return len(pair[0]) + len(pair[1])


def checked_symbols(tokenizer: object, tokens: object) -> "list[str | AddedToken]":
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


def backend_of(tokenizer: FastTokenizer) -> "Tokenizer":
    """The object of the `tokenizers` library that does a tokenizer's work."""
    from tokenizers import Tokenizer

    backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
    if not isinstance(backend, Tokenizer):
        raise InputError(
            f"{type(tokenizer).__name__} is not a fast Hugging Face tokenizer; load one with "
            "AutoTokenizer"
        )
    return backend


def add_symbols(tokenizer: FastTokenizer, tokens: "Sequence[str | AddedToken]") -> list[int]:
    """Add them in place, and return the id that each has inside a sentence."""
    return Addition(tokenizer, tokens).apply()


class Addition:
    """Decides for each token whether it is cut out of the text or goes into the vocabulary.

    Making it refuses any token that cannot be added. Only `apply` changes the tokenizer.
    """

    def __init__(self, tokenizer: FastTokenizer, tokens: "Sequence[str | AddedToken]") -> None:
        self._tokenizer, backend = tokenizer, backend_of(tokenizer)
        self.pieces = pieces = Pieces(backend)
        self._unspaced: dict[str, str] = {}
        self.cut_out: dict[str, AddedToken] = {}
        """By their text as the tokenizer sees it, so that an uncased one adds a word once."""
        self._added = {token.content for token in backend.get_added_tokens_decoder().values()}
        # Old Llama files put their mark for a space before every text, and so before every token.
        self._normalizes = not backend.normalizer or backend.normalizer.normalize_str("a") == "a"
        self._keeps_spaces = pieces.kind in ("BPE", "Unigram")
        self._can_cut = not self._keeps_spaces or self._cutting_is_exact()
        spaced = ("".join(self._inside(f" {token}")) for token in tokens)
        self._sorted = sorted({*pieces.ids, *spaced})
        self._names = [self._add(token) for token in tokens]

    def apply(self) -> list[int]:
        """Add the tokens, and return the id that each has inside a sentence."""
        self.pieces.backend.model = self.pieces.built().model
        self._tokenizer.add_tokens(list(self.cut_out.values()))
        ids = self.pieces.backend.get_vocab()
        return [ids[name] for name in self._names]

    def unspaced(self) -> dict[int, int]:
        """After `apply`: for each word's token with the space before it, the one without."""
        ids = self.pieces.backend.get_vocab()
        return {ids[spaced]: ids[bare] for spaced, bare in self._unspaced.items() if spaced != bare}

    def _add(self, token: "str | AddedToken") -> str:
        """Plan one token, and return its name in the vocabulary."""
        if not isinstance(token, str):
            return self.cut_out.setdefault(token.content, token).content
        if token in self._added:
            return token
        is_known = token in self.pieces.ids and not self._is_taken_for_bytes(token)
        if not self._keeps_spaces:
            return token if is_known else self._add_without_spaces(token)
        if _is_word(token) and not is_unspaced(token):
            name = self._add_word(token)
            is_old = self.pieces.backend.token_to_id(name) is not None
            return token if is_known and is_old and self.pieces.is_bytewise else name
        if is_known:
            return token
        parts = self._inside(token)
        suits_cutting = self._can_cut and not self._is_taken_for_bytes(token)
        if len(parts) == 1 and (self.pieces.kind == "Unigram" or not suits_cutting):
            return self.pieces.add_word(parts[0])
        return self._cut(token)

    def _add_without_spaces(self, token: str) -> str:
        """Plan a token for a tokenizer that drops spaces.

        WordPiece would find a word of its vocabulary at the start of longer words, so cut it out.
        """
        words = self.pieces.words(token)
        if len(words) == 1 and (self.pieces.kind == "WordLevel" or words[0] in self.pieces.ids):
            return self.pieces.add_word(words[0])
        return self._cut(token)

    def _add_word(self, word: str) -> str:
        """Plan a word's token with the space before it, and one for the start of a line."""
        spaced, bare = self._inside(f" {word}"), self._inside(word)
        if len(spaced) > 1 or len(bare) > 1:  # No token of the vocabulary can span these parts.
            if self._is_taken_for_bytes(word):
                return self._cut(f" {word}")
            return self._both_forms(self._cut(word), self._cut(f" {word}"))
        if not spaced or not bare:
            raise InputError(f"this tokenizer drops {word!r} from any text; leave it out")
        if spaced[0] in self.pieces.ids and self.pieces.words(word) == spaced:
            return spaced[0]
        if self.pieces.kind == "Unigram" or not self._can_cut or self._would_split(spaced[0]):
            # If the bare form were cut out, it would be found inside the spaced one.
            return self._both_forms(self.pieces.add_word(bare[0]), self.pieces.add_word(spaced[0]))
        if bare[0] in self.pieces.ids or self._is_taken_for_bytes(word):
            return self._both_forms(self.pieces.add_word(bare[0]), self._cut(f" {word}"))
        return self._both_forms(self._cut(word), self._cut(f" {word}"))

    def _both_forms(self, bare: str, spaced: str) -> str:
        """Note that two tokens are one word, and return the one that stands inside a sentence."""
        self._unspaced[spaced] = bare
        return spaced

    def _cut(self, text: str) -> str:
        """Plan `text` as an added token, which is cut out before the tokenizer proper runs."""
        if self._is_taken_for_bytes(text) or not self._can_cut:
            raise InputError(
                f"{text.strip() or text!r} cannot be one token of this tokenizer, which would give "
                "back other text in its place; add its parts one by one, or accept that by passing "
                "a tokenizers.AddedToken"
            )
        token, normalizer = self._added_token(text), self.pieces.backend.normalizer
        seen = normalizer.normalize_str(text) if normalizer and token.normalized else text
        return self.cut_out.setdefault(seen, token).content

    def _added_token(self, text: str) -> "AddedToken":
        """Markup such as `<image>` is found as it is written, even where it touches a word."""
        from tokenizers import AddedToken

        has_letters_at_ends = bool(re.match(r"\w", text[0]) and re.match(r"\w", text[-1]))
        is_whole = has_letters_at_ends and not _UNSPACED.search(text)
        normalized = _is_word(text) and self._normalizes
        return AddedToken(text, single_word=is_whole, normalized=normalized)

    def _inside(self, text: str) -> list[str]:
        """The model's words for `text` where it does not open a sentence."""
        lead = self.pieces.words("0")
        first, *others = self.pieces.words(f"0{text}")[len(lead) - 1 :]
        first = first.removeprefix(lead[-1])  # The text may have joined the lead's last word.
        return [word for word in (first, *others) if word]

    def _would_split(self, word: str) -> bool:
        """Whether `word` is a token or begins one: cut out, ` cat` would split ` category`."""
        after = bisect_right(self._sorted, word)
        longer = self._sorted[after : after + 1]
        return word in self.pieces.ids or any(token.startswith(word) for token in longer)

    def _is_taken_for_bytes(self, text: str) -> bool:
        """A byte-level decoder reads a token as bytes if all its letters can stand for bytes."""
        from tokenizers import decoders

        return self.pieces.is_bytewise and decoders.ByteLevel().decode([text]) != text

    def _cutting_is_exact(self) -> bool:
        """Whether text survives a cut. Some tokenizers lose the space before it, or add one."""
        trial = self.pieces.built()
        letter = min((one for one in self.pieces.ids if one.isalnum()), key=len, default="a")[0]
        text = f"{letter} {letter * 9}"
        before = trial.decode(trial.encode(text, add_special_tokens=False).ids)
        trial.add_tokens([self._added_token(text[1:-1])])
        return trial.decode(trial.encode(text, add_special_tokens=False).ids) == before


def is_unspaced(text: str) -> bool:
    """Whether it begins in a script that puts no space between words."""
    return bool(_UNSPACED.match(text))


def _is_word(text: str) -> bool:
    return bool(re.match(r" ?\w", text))
