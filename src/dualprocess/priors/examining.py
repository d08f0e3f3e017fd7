"""Tests that set new tokens beside a model's own: the same texts, as written and renamed."""

import random
from collections.abc import Sequence
from itertools import permutations
from typing import NamedTuple

import torch
from torch import Tensor

from ..forgetting.growing import add_tokens
from ..forgetting.prior import TokenPrior, join_forms, token_targets, write_draws
from ..forgetting.prior_words import Words
from ..models.copying import copies_words
from ..models.network import Network
from ..models.questions import Asker, Question, replies
from .renaming import NewWord, Passage, Renamer, Role, Span, as_written, renamed

_IDLE_WORDS, _FEWEST_WORDS = 1_000, 16
_NAMES = "Alice Ben Clara Daniel Ellen Frank Grace Henry Julia Martin Rose Simon"
_OTHER_PERSON = "When {0} and {1} went to the shop, {2} gave a book to {3}"
_CAUSAL_STRIDE, _MASKED_STRIDE = 2, 7  # One in so many of the other tokens is scored.
_COMPLETED = {
    "The quolt is a small bird, and the zarvel is a large fish. The feathers of the": (
        "quolt zarvel"
    ),
    "Tovrik lent his bicycle to Belisa. A week later, she returned it to": "Tovrik Belisa",
    '"Where is Marzo?" asked Ondine.\n"I have not seen him," I said. "Why do you ask,': (
        "Marzo Ondine"
    ),
}
_COMPLETION_TOKENS = 8


class Text(NamedTuple):
    """A text, and those of its words that become new tokens."""

    spans: list[Span]
    words: list[str]


class Examiner:
    """Tests the model's own tokens until `use` is called, and new tokens from then on."""

    def __init__(self, network: Network, renamer: Renamer) -> None:
        self.asker, self._network, self._renamer = Asker(network), network, renamer
        self.words: list[NewWord] = []
        """The new words. A text takes a few of them, and the others stand idle in the softmax."""

    def use(self, prior: TokenPrior, seed: int = 0) -> None:
        """Draw the new words from `prior`. The first call grows the model by their rows."""
        model = self._network.model
        if not self.words:
            count = min(_IDLE_WORDS, self._network.embeddings.num_embeddings // 10)
            ids = add_tokens(model, 2 * max(count, _FEWEST_WORDS), prior=prior)
            self.words = list(map(NewWord, ids[::2], ids[1::2]))
        spaced, bare = torch.tensor(self.words).T
        targets = token_targets(model)
        write_draws(prior, targets, spaced, seed, "examined", 0)
        join_forms(prior, targets, spaced, bare)

    def text(self, content: str, words: Sequence[str]) -> Text:
        """`words` are matched whatever their case, since a tokenizer may drop it."""
        ids = self._network.tokenizer.encode(content, add_special_tokens=False)
        spans, wanted = self._renamer.spans(ids), {word.lower() for word in words}
        found = (span.word for span in spans if span.word.lower() in wanted)
        return Text(spans, list(dict.fromkeys(found)))

    def copied(self, count: int) -> float:
        """The share of words that the model repeats after two examples. Its own are rare names."""
        own = Words(self._network.tokenizer).like_names()
        tokens = [word.spaced for word in self.words] or own[:: max(len(own) // count, 1)]
        found = copies_words(self._network, [[token] for token in tokens[:count]])
        return sum(found) / len(found)

    def other_person(self, count: int) -> float:
        """Two people are named, and one of them acts. Is the other one the first choice?"""
        pairs = random.Random(0).sample(list(permutations(_NAMES.split(), 2)), count // 2)
        texts = [
            self.text(_OTHER_PERSON.format(*pair, giver, taker), pair)
            for pair in pairs
            for giver, taker in permutations(pair)
        ]
        return float(self.last_words(texts).float().mean())

    def last_words(self, texts: Sequence[Text]) -> Tensor:
        """For each text, whether the model's first choices are all the tokens of its last word."""
        stop = self._network.tokenizer.encode(".", add_special_tokens=False)
        closing = [] if self._network.decoder else stop
        questions = []
        for number, text in enumerate(texts):
            ids = self._passage(text, number).ids
            answer = 1 if self.words else len(text.spans[-1].ids)
            asked = [False] * (len(ids) - answer) + [True] * answer + [False] * len(closing)
            room = self.asker.room
            questions.append(self.asker.question([*ids, *closing][-room:], asked[-room:]))
        return torch.stack([reply.is_right.all() for reply in replies(self._network, questions)])

    def repeats(self, passages: Sequence[list[Span]]) -> dict[str, float]:
        """The loss on a repeated word, over all its pieces, and that on the tokens around it."""
        texts = [Text(spans, self._renamer.repeated(spans)) for spans in passages]
        texts = [Text(spans, words[:_FEWEST_WORDS]) for spans, words in texts]
        losses, roles = self._losses([self._passage(text, at) for at, text in enumerate(texts)])
        uses = sum(span.word in text.words for text in texts for span in text.spans)
        repeats = uses - sum(len(text.words) for text in texts)
        return {
            "repeat_loss": float(losses[roles != Role.OTHER].sum()) / repeats,
            "other_loss": float(losses[roles == Role.OTHER].mean()),
        }

    def ordinary_loss(self, passages: Sequence[list[Span]]) -> float:
        """The loss on the passages as they are written, where every new token is idle."""
        return float(self._losses([as_written(spans, ()) for spans in passages])[0].mean())

    def completions(self) -> dict[str, str]:
        """For a few prompts, what a decoder writes next, or a masked model's choice for a mask."""
        found = {}
        for number, (prompt, words) in enumerate(_COMPLETED.items()):
            text = self.text(prompt, words.split())
            ids = self._passage(text, number).ids
            if len(ids) + _COMPLETION_TOKENS <= self.asker.room:
                found[prompt] = self._spelled(self._continuation(ids), self._names(text, number))
        return found

    def _continuation(self, ids: list[int]) -> list[int]:
        if not self._network.decoder:
            stop = self._network.tokenizer.encode(".", add_special_tokens=False)
            asked = [False] * len(ids) + [True] + [False] * len(stop)
            return [self._choice(self.asker.question([*ids, 0, *stop], asked))]
        written: list[int] = []
        for _ in range(_COMPLETION_TOKENS):
            asked = [False] * (len(ids) + len(written)) + [True]
            written.append(self._choice(self.asker.question([*ids, *written, 0], asked)))
        return written

    def _choice(self, question: Question) -> int:
        return int(replies(self._network, [question])[0].choices)

    def _spelled(self, ids: list[int], names: dict[str, NewWord]) -> str:
        """The text of `ids`. A new token that the prompt did not hold is shown as `<new>`."""
        spellings = {token: " <new>" for word in self.words for token in word}
        for word, name in names.items():
            spellings |= {name.spaced: f" {word}", name.bare: word}
        decode = self._network.tokenizer.decode
        return "".join(spellings.get(at) or self._renamer.text(at) or decode([at]) for at in ids)

    def _names(self, text: Text, number: int) -> dict[str, NewWord]:
        if not self.words:
            return {}
        chosen = random.Random(number).sample(self.words, len(text.words))
        return dict(zip(text.words, chosen, strict=True))

    def _passage(self, text: Text, number: int) -> Passage:
        if not self.words:
            return as_written(text.spans, text.words)
        return renamed(text.spans, self._names(text, number))

    def _losses(self, passages: Sequence[Passage]) -> tuple[Tensor, Tensor]:
        """The losses and roles of all repeats, and of the same other tokens under any names."""
        stride = _CAUSAL_STRIDE if self._network.decoder else _MASKED_STRIDE
        questions, scored = [], []
        for passage in passages:
            roles = torch.tensor(passage.roles)
            is_other = roles == Role.OTHER
            is_repeat = (roles == Role.NAME_AGAIN) | (roles == Role.WORD_AGAIN)
            asked = is_repeat | (is_other & (is_other.cumsum(0) % stride == 0))
            questions.append(self.asker.question(passage.ids, asked.tolist()))
            scored.append(roles[asked])
        losses = [reply.losses for reply in replies(self._network, questions)]
        return torch.cat(losses), torch.cat(scored)
