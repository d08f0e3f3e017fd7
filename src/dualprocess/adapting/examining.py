"""Putting passages, words and prompts to a model, in the same way whatever its tokenizer."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from importlib.resources import files
from itertools import islice

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel

from ..common import draws
from ..common.labels import IGNORED
from ..forgetting.monitor import undisturbed
from ..models.loading import hushed, is_decoder
from ..models.network import Network
from ..models.predictions import predict
from ..models.products import FastLinears
from ..models.repeating import can_repeat
from ..training.data.framing import frame_of
from ..training.samples import spread
from . import chat
from .replacing import input_table
from .spellings import Vocabulary

Row = tuple[list[int], list[int]]
"""Ids, and for each the label that is predicted there."""

_CHARACTERS_IN_A_TOKEN = 3  # About, in a language that the tokenizer was not made for.
_TOKENS_AT_A_TIME = 512
_HIDDEN_EVERY = 7  # Words, for a masked model.
_WORD = re.compile(r"\S{1,16}")
_COPY_PROMPT = "Word: apple\nCopy: apple\nWord: river\nCopy: river\nWord:", "\nCopy:"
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
        english = files(__package__).joinpath("english.txt").read_text("utf-8")
        return passages(english.splitlines(), count, length)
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
    nats: float
    scored: int
    """How many tokens those are for."""
    size: int
    """And how many bytes."""

    @property
    def loss(self) -> float:
        return self.nats / self.scored if self.scored else math.nan

    @property
    def bits_per_byte(self) -> float:
        return self.nats / math.log(2) / self.size if self.size else math.nan


class Examiner:
    """Of a model that reads `vocabulary`, and is left as it was."""

    def __init__(self, model: PreTrainedModel, vocabulary: Vocabulary, special: Sequence[int]):
        """`special` are the special tokens that a text may hold, besides a chat's markers."""
        self._model, self._vocabulary, self._causal = model, vocabulary, is_decoder(model.config)
        self._tokenizer = tokenizer = vocabulary.tokenizer
        self._reader, frame = (
            chat.reader(tokenizer, special),
            frame_of(tokenizer, causal=self._causal),
        )
        self._opening, self._closing = frame.opening or frame.separator, frame.closing
        self._unknown = (
            None if [tokenizer.unk_token_id] == frame.separator else tokenizer.unk_token_id
        )
        with undisturbed(model):
            self._network = Network(model, tokenizer, decoder=self._causal)
        self._room = self._network.max_tokens - len(self._opening) - len(self._closing)

    def count(self, texts: Sequence[str]) -> int:
        return sum(map(len, self._reader.encode_batch(list(texts), add_special_tokens=False)))

    def score(self, texts: Sequence[str]) -> TextScore:
        """A masked model predicts every seventh word.

        What the tokenizer does not know is paid for in full: after the unknown token, eight bits
        for each of its bytes and for its end. Else a smaller vocabulary would look better.
        """
        rows: list[Row] = []
        spelled = size = 0
        encoded = self._reader.encode_batch(list(texts), add_special_tokens=False)
        for number, (text, found) in enumerate(zip(texts, encoded, strict=True)):
            words = [word.span() for word in _WORD.finditer(text)]
            spans = (
                [(0, len(text))] if self._causal else words[number % _HIDDEN_EVERY :: _HIDDEN_EVERY]
            )
            asked = [
                self._causal or any(start < last and first < end for first, last in spans)
                for start, end in found.offsets
            ]
            size += sum(
                len(text[first:last].encode()) + (not self._causal) for first, last in spans
            )
            for token, is_asked, (start, end) in zip(found.ids, asked, found.offsets, strict=True):
                if is_asked and token == self._unknown:
                    spelled += 8 * (len(text[start:end].encode()) + 1)
            for at in range(0, len(asked), self._room):
                part = slice(at, at + self._room)
                rows.append(self._row(found.ids[part], asked[part]))
        losses = [loss for _, loss, _ in self._answers(rows)]
        nats = sum(float(loss.sum()) for loss in losses) + spelled * math.log(2)
        return TextScore(nats, sum(map(len, losses)), size)

    def copies(self, words: Sequence[Sequence[int]]) -> list[bool]:
        """For each word, as ids, whether the model's first choices repeat it after two examples."""
        before, between = self._vocabulary.encode(_COPY_PROMPT)
        if self._unknown in before + between or len(before + between) + 16 > self._room:
            between = list(islice(self._vocabulary.spellings, 2))  # It needs no language.
            before = between
        rows = []
        for word in words:
            ids = [*before, *word, *between, *word][-self._room :]
            rows.append(self._row(ids, [at >= len(ids) - len(word) for at in range(len(ids))]))
        right = {number: bool(hits.all()) for number, _, hits in self._answers(rows)}
        return [bool(word) and right.get(number, False) for number, word in enumerate(words)]

    def repeats(self, tokens: Sequence[int]) -> list[bool]:
        """The test by which `tokens` verifies that one is undertrained."""
        with undisturbed(self._model):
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
        ids = opening + self._reader.encode(prompt, add_special_tokens=False).ids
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

    def _row(self, ids: list[int], asked: list[bool]) -> Row:
        pairs = list(zip(ids, asked, strict=True))
        labels = [token if is_asked else IGNORED for token, is_asked in pairs]
        labels = [*(IGNORED for _ in self._opening), *labels, *(IGNORED for _ in self._closing)]
        if self._causal:
            return [*self._opening, *ids], [*labels[1:], IGNORED]
        shown = [self._tokenizer.mask_token_id if is_asked else token for token, is_asked in pairs]
        return [*self._opening, *shown, *self._closing], labels

    def _answers(self, rows: Sequence[Row]) -> Iterator[tuple[int, Tensor, Tensor]]:
        """A row's number, its losses, and which of its labels are the model's first choice."""
        model, last = self._model, self._network.embeddings.num_embeddings - 1
        for group in self._groups(rows):
            ids = pad_sequence([torch.tensor(rows[at][0]) for at in group], True).clamp(max=last)
            labels = pad_sequence([torch.tensor(rows[at][1]) for at in group], True, IGNORED)
            batch = {"input_ids": ids, "labels": labels.clamp(max=last)}
            with undisturbed(model), torch.no_grad(), FastLinears():
                logits, kept = predict(
                    model, {key: on.to(model.device) for key, on in batch.items()}
                )
            losses = cross_entropy(logits, kept, ignore_index=IGNORED, reduction="none")
            sizes, is_scored = (labels != IGNORED).sum(1).tolist(), kept != IGNORED
            hits = (logits.argmax(1) == kept)[is_scored]
            yield from zip(group, losses[is_scored].split(sizes), hits.split(sizes), strict=True)

    def _groups(self, rows: Sequence[Row]) -> Iterator[list[int]]:
        """Longest first. Padding follows the text, so only a masked model would be misled by it."""
        scored = (at for at, (_, labels) in enumerate(rows) if set(labels) - {IGNORED})
        waiting = sorted(scored, key=lambda at: -len(rows[at][0]))
        while waiting:
            length = len(rows[waiting[0]][0])
            group = waiting[: max(_TOKENS_AT_A_TIME // length, 1)]
            group = [at for at in group if self._causal or len(rows[at][0]) == length]
            waiting = waiting[len(group) :]
            yield group
