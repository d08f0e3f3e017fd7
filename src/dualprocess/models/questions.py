"""Asking a causal or masked model for some of the tokens of a sequence, many sequences at once."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..common.labels import IGNORED
from ..forgetting.outputs import undisturbed
from .framing import frame_of
from .network import Network

_TOKENS_AT_A_TIME = 512


class Question(NamedTuple):
    """What the model reads, and what it should predict at each place, or `IGNORED`."""

    ids: Sequence[int]
    labels: Sequence[int]
    options: Sequence[int] = ()
    """The tokens among which it chooses, if not the whole vocabulary."""


class Reply(NamedTuple):
    """One value for each label of a question."""

    losses: Tensor
    choices: Tensor
    is_right: Tensor


class Asker:
    """Makes questions of a model's ids, framed as the start of a document."""

    def __init__(self, network: Network) -> None:
        self.network, tokenizer = network, network.tokenizer
        frame = frame_of(tokenizer, causal=network.decoder)
        self._opening, self._closing = frame.opening or frame.separator, frame.closing
        self.room = network.max_tokens - len(self._opening) - len(self._closing)
        """The most ids in a question."""
        is_separator = [tokenizer.unk_token_id] == frame.separator  # As in gpt2.
        self.unknown: int | None = None if is_separator else tokenizer.unk_token_id
        """The id of text that the tokenizer does not know."""

    def question(self, ids: Sequence[int], asked: Sequence[bool]) -> Question:
        """A decoder predicts each `asked` token from those before. A masked model sees a mask."""
        last_row = self.network.embeddings.num_embeddings - 1  # A special token may lack a row.
        ids = [min(token, last_row) for token in (*self._opening, *ids, *self._closing)]
        asked = [False] * len(self._opening) + list(asked) + [False] * len(self._closing)
        pairs = list(zip(ids, asked, strict=True))
        labels = [token if is_asked else IGNORED for token, is_asked in pairs]
        if self.network.decoder:
            return Question(ids, [*labels[1:], IGNORED])
        mask = self.network.tokenizer.mask_token_id
        return Question([mask if is_asked else token for token, is_asked in pairs], labels)


def replies(network: Network, questions: Sequence[Question]) -> list[Reply]:
    """The model's reply to each question. All must have equally many `options`."""
    nothing = torch.zeros(0)
    found = [Reply(nothing, nothing.long(), nothing.bool())] * len(questions)
    with undisturbed(network.model):
        for numbers in _batches(network, questions):
            batch = [questions[number] for number in numbers]
            ids = pad_sequence([torch.tensor(one.ids) for one in batch], True)
            labels = pad_sequence([torch.tensor(one.labels) for one in batch], True, IGNORED)
            is_asked = labels != IGNORED
            sizes, options = is_asked.sum(1), None
            if batch[0].options:
                options = torch.tensor([one.options for one in batch]).repeat_interleave(sizes, 0)
            losses, choices = network.guesses(ids, labels, options)
            columns = losses, choices, choices == labels[is_asked]
            parts = (column.split(sizes.tolist()) for column in columns)
            for number, *reply in zip(numbers, *parts, strict=True):
                found[number] = Reply(*reply)
    return found


def _batches(network: Network, questions: Sequence[Question]) -> Iterator[list[int]]:
    """The numbers of the questions that have a label, longest first.

    Padding follows the text. Only a masked model would read it, so its batches have one length.
    """
    lengths = [len(one.ids) for one in questions]
    waiting = [at for at, one in enumerate(questions) if set(one.labels) - {IGNORED}]
    waiting.sort(key=lambda at: -lengths[at])
    while waiting:
        longest = lengths[waiting[0]]
        batch = waiting[: max(_TOKENS_AT_A_TIME // longest, 1)]
        if not network.decoder:
            batch = [at for at in batch if lengths[at] == longest]
        waiting = waiting[len(batch) :]
        yield batch
