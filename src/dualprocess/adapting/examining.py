"""Putting passages, words and prompts to a model, in the same way whatever its tokenizer."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from transformers import PreTrainedModel

from ..common import draws
from ..forgetting.outputs import undisturbed
from ..models.copying import can_repeat, copies_words
from ..models.framing import frame_of
from ..models.loading import hushed, is_decoder
from ..models.network import Network
from ..models.products import FastLinears
from ..models.questions import Asker, replies
from ..training.samples import spread
from .replacing import input_table
from .spellings import Vocabulary

ENGLISH = Path(__file__).with_name("english.txt")
_CHARACTERS_IN_A_TOKEN = 3  # About, in a language that the tokenizer was not made for.
_HIDDEN_EVERY = 7  # Words, for a masked model.
_WORD = re.compile(r"\S{1,16}")
_GENERATED = 24


def passages(documents: Iterable[str], count: int, length: int) -> list[str]:
    """About `count` times `length` tokens from all through `documents`, cut between words."""
    size = _CHARACTERS_IN_A_TOKEN * length
    cutter = re.compile(rf"\S.{{0,{size - 1}}}(?!\S)|\S{{1,{size}}}", re.DOTALL)
    found = [part for text in documents for part in cutter.findall(text)]
    share = count * size / max(sum(map(len, found)), 1)
    return spread(found, math.ceil(share * len(found)))


def old_text(model: PreTrainedModel, vocabulary: Vocabulary, count: int, length: int) -> list[str]:
    """Passages in the model's old language: a causal one writes them, each from a common word.

    A masked model cannot write, and gets English.
    """
    if not is_decoder(model.config):
        return passages(ENGLISH.read_text("utf-8").splitlines(), count, length)
    rows = len(input_table(model))
    ordinary = [at for at in vocabulary.spellings if at < rows]
    words = [at for at in ordinary if re.fullmatch(rb" [A-Z][a-z]+", vocabulary.spellings[at])]
    first = spread((words or ordinary)[:1_000], count)
    opening = frame_of(vocabulary.tokenizer, causal=True).opening
    prompts = torch.tensor([[*opening, at] for at in first], device=model.device)
    others = sorted(set(range(rows)).difference(ordinary))
    with undisturbed(model), FastLinears(), hushed():
        torch.manual_seed(draws.stream_seed(0, "adapt/old text"))
        plain = {"temperature": 1.0, "top_k": 0, "top_p": 1.0, "repetition_penalty": 1.0}
        ids = model.generate(  # type: ignore[operator]
            prompts,
            attention_mask=torch.ones_like(prompts),
            do_sample=True,
            max_new_tokens=length - prompts.shape[1],
            suppress_tokens=others or None,
            num_beams=1,
            **plain,
        )
    texts = vocabulary.tokenizer.batch_decode(ids, skip_special_tokens=True)
    return list(filter(None, (text.replace("\ufffd", "").strip() for text in texts)))


@dataclass(frozen=True)
class TextScore:
    """A model's cross-entropy on some passages."""

    nats: np.ndarray
    """For each passage."""
    sizes: np.ndarray
    """For each passage, the bytes that were scored."""
    tokens: int
    """The number of tokens that were scored."""

    @property
    def loss(self) -> float:
        return float(self.nats.sum() / self.tokens) if self.tokens else math.nan

    @property
    def bits_per_byte(self) -> float:
        size = self.sizes.sum()
        return float(self.nats.sum() / math.log(2) / size) if size else math.nan

    def error_of_gap(self, other: "TextScore") -> float:
        """The standard error of the gap in bits per byte to `other`, on the same passages."""
        gaps, count = (self.nats - other.nats) / math.log(2), len(self.nats)
        residuals = gaps - self.sizes * gaps.sum() / self.sizes.sum()
        return math.sqrt(count / (count - 1) * (residuals**2).sum()) / self.sizes.sum()


class Examiner:
    """Tests a model that reads `vocabulary`, and leaves it as it was."""

    def __init__(self, model: PreTrainedModel, vocabulary: Vocabulary) -> None:
        self._model, self._vocabulary, self._causal = model, vocabulary, is_decoder(model.config)
        self._tokenizer = tokenizer = vocabulary.tokenizer
        with undisturbed(model):
            self._network = Network(model, tokenizer, decoder=self._causal)
        self._asker = Asker(self._network)
        self._room = self._asker.room

    def count(self, texts: Sequence[str]) -> int:
        return sum(map(len, self._vocabulary.encode(texts)))

    def score(self, texts: Sequence[str]) -> TextScore:
        """The cross-entropy of `texts`. A masked model predicts every seventh word.

        What the tokenizer does not know is paid for in full: after the unknown token, eight bits
        for each of its bytes and for its end. Else a smaller vocabulary would look better.
        """
        nats, sizes = np.zeros(len(texts)), np.zeros(len(texts), int)
        questions, passage_of = [], []
        encodings = self._vocabulary.encodings(texts)
        for number, (text, found) in enumerate(zip(texts, encodings, strict=True)):
            asked, sizes[number] = self._asked(text, found.offsets, number)
            for token, is_asked, (start, end) in zip(found.ids, asked, found.offsets, strict=True):
                if is_asked and token == self._asker.unknown:
                    nats[number] += 8 * (len(text[start:end].encode()) + 1) * math.log(2)
            for at in range(0, len(asked), self._room):
                part = slice(at, at + self._room)
                questions.append(self._asker.question(found.ids[part], asked[part]))
                passage_of.append(number)
        answers = replies(self._network, questions)
        for number, reply in zip(passage_of, answers, strict=True):
            nats[number] += float(reply.losses.sum())
        return TextScore(nats, sizes, sum(len(reply.losses) for reply in answers))

    def _asked(
        self, text: str, offsets: Sequence[tuple[int, int]], number: int
    ) -> tuple[list[bool], int]:
        """Which tokens of the passage `number` are scored, and how many bytes they stand for."""
        if self._causal:
            return [True] * len(offsets), len(text.encode())
        words = [word.span() for word in _WORD.finditer(text)]
        hidden = words[number % _HIDDEN_EVERY :: _HIDDEN_EVERY]
        asked = [
            any(start < last and first < end for first, last in hidden) for start, end in offsets
        ]
        return asked, sum(len(text[first:last].encode()) + 1 for first, last in hidden)

    def copied(self, words: Sequence[Sequence[int]], examples: tuple[str, str]) -> int:
        """How many of `words` it repeats, in the prompt `examples`."""
        return sum(copies_words(self._network, words, examples))

    def repeats(self, tokens: Sequence[int]) -> list[bool]:
        """Which of them pass the test by which `tokens` verifies undertrained ones."""
        return can_repeat(self._network, tokens).tolist()

    def continuation(self, prompt: str, is_chat: bool) -> str:
        """The model's first choices. A chat's answer shows the token that ends it."""
        tokenizer = self._tokenizer
        if is_chat:
            asked = [{"role": "user", "content": prompt}]
            prompt = str(
                tokenizer.apply_chat_template(asked, tokenize=False, add_generation_prompt=True)
            )
        opening = [] if is_chat else frame_of(tokenizer, causal=True).opening
        ids = opening + self._vocabulary.encode([prompt])[0]
        ids = ids[-max(self._room - _GENERATED, self._room // 2, 1) :]
        given = torch.tensor([ids], device=self._model.device)
        with undisturbed(self._model), FastLinears(), hushed():
            found = self._model.generate(  # type: ignore[operator]
                given,
                attention_mask=torch.ones_like(given),
                do_sample=False,
                max_new_tokens=min(_GENERATED, self._network.max_tokens - len(ids)),
            )
        return str(tokenizer.decode(found[0]))[len(tokenizer.decode(ids)) :]
