"""How an adapted model compares with its original, in units that no tokenizer changes."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch import Tensor
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from ..forgetting.outputs import undisturbed
from ..models.copying import EXAMPLES
from ..models.loading import is_decoder
from ..models.network import Network, Unseen
from ..probing.tasks.base import Classifier, Example, Labelling, Scores
from ..probing.vectors import Vectors, extract
from ..training.samples import spread
from .examining import Examiner, TextScore
from .replacing import Change

CHOICE_COST = "choice_cost"
OTHER_EXAMPLES = "Say: window\nAgain: window\nSay: seven\nAgain: seven\nSay:", "\nAgain:"
"""A prompt for copying that no reported figure uses."""
_COPY_TESTS, _FEW = 48, 12
_COPYING_IS_WORTH = 0.2
"""Bits per byte, when the best step is chosen: copying every new token against copying none."""
_QUESTION = "What is the capital of France?"


class Splice:
    """A part-of-speech probe, fitted on a model as it came and scored on what it becomes."""

    def __init__(
        self,
        task: Labelling,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        scratch: Path,
    ) -> None:
        self._task, self._scratch = task, scratch
        with self._vectors(model, tokenizer, task.train) as vectors:
            self._classifier = Classifier.fit(vectors, task.train, task.name)

    def score(
        self, model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, say: Callable[[str], None]
    ) -> Scores:
        with self._vectors(model, tokenizer, self._task.dev) as vectors:
            predicted, right = self._classifier.answers(vectors, self._task.dev)
        for what, count in vectors.skipped.items():
            say(f"The probe is scored without {count:,} {what}.")
        baseline = float((right == self._classifier.majority).mean())
        return {"cpos": (predicted == right).mean(1), "cpos_baseline": baseline}

    @contextmanager
    def _vectors(
        self,
        model: PreTrainedModel,
        tokenizer: PreTrainedTokenizerBase,
        examples: Sequence[Example],
    ) -> Iterator[Vectors]:
        with tempfile.TemporaryFile(dir=self._scratch) as file, undisturbed(model):
            network, vectors = Network(model, tokenizer, decoder=False), Vectors(file, model.device)
            words, unseen = (example.words for example in examples), Unseen(network, 1.0, 0)
            extract(network, words, unseen, vectors, scratch=self._scratch, advance=lambda _: None)
            yield vectors


class Tests(NamedTuple):
    """Passages in the new and the old language, and the prompt in which new tokens are copied."""

    new_text: Sequence[str]
    old_text: Sequence[str]
    examples: tuple[str, str] = EXAMPLES


class Comparison:
    """What a user wants to know before and after, on the same text, words and prompts.

    It is made with the model as it came, or None for an untrained one, and keeps no
    model. docs/adapting.md defines the metrics.
    """

    def __init__(
        self,
        original: PreTrainedModel | None,
        change: Change,
        *,
        reported: Tests,
        for_choice: Tests,
        counts: Tensor,
    ) -> None:
        """`for_choice` give `choice_cost`, by which the best step is chosen. The choice would
        flatter any test that it saw. `counts` are of the new tokens in the training text."""
        self._change, self._reported, self._for_choice = change, reported, for_choice
        new = self._new_tokens(counts)
        self._tokens = spread(new, _COPY_TESTS)
        others = [token for token in new if token not in self._tokens]
        self._tokens_for_choice = spread(others if len(others) >= _FEW else new, _COPY_TESTS)
        self._prompts: list[tuple[str, bool]] = []
        self.original: dict[str, float] = {}
        self._original_texts: dict[str, TextScore] = {}
        if original is None:
            return
        if is_decoder(original.config):
            texts = reported.new_text[:1], reported.old_text[:1]
            self._prompts = [(_opening(text), False) for text in chain(*texts)]
            self._prompts += [(_QUESTION, True)] if change.old.tokenizer.chat_template else []
        examiner, pieces = Examiner(original, change.old), change.pieces(self._tokens)
        words = [[at] if at in change.again else pieces[at] for at in self._tokens]
        self._original_texts = _text_scores(examiner, reported)
        scores = self._metrics(examiner, self._original_texts, words)
        self.original = {f"original_{name}": value for name, value in scores.items()}
        self._before = self._examples(examiner)

    def scores(self, model: PreTrainedModel) -> dict[str, float]:
        """The metrics of `model`, beside the original's."""
        examiner = Examiner(model, self._change.new)
        texts = _text_scores(examiner, self._reported)
        scores = {"loss": texts["bits_per_byte"].loss}
        scores |= self._metrics(examiner, texts, [[token] for token in self._tokens])
        for name, before in self._original_texts.items():
            if np.count_nonzero(before.sizes) > 1:
                scores[f"{name}_error"] = texts[name].error_of_gap(before)
        if self._tokens:
            scores["copy_tests"] = len(self._tokens)
        if self._for_choice.new_text:
            scores[CHOICE_COST] = self._choice_cost(examiner)
        return scores | self.original

    def _metrics(
        self, examiner: Examiner, texts: dict[str, TextScore], words: Sequence[Sequence[int]]
    ) -> dict[str, float]:
        scores: dict[str, float] = {"text_tokens": examiner.count(self._reported.new_text)}
        scores |= {name: score.bits_per_byte for name, score in texts.items()}
        if words:
            scores["copied"] = examiner.copied(words, self._reported.examples)
        return scores

    def _choice_cost(self, examiner: Examiner) -> float:
        cost = sum(one.bits_per_byte for one in _text_scores(examiner, self._for_choice).values())
        if words := [[token] for token in self._tokens_for_choice]:
            copied = examiner.copied(words, self._for_choice.examples) / len(words)
            cost -= _COPYING_IS_WORTH * copied
        return cost

    def examples(self, model: PreTrainedModel) -> dict[str, list[dict[str, object]]]:
        """What it wrote before and writes now, and which restarted tokens it can repeat."""
        after = self._examples(Examiner(model, self._change.new))
        new, again = self._change.new, self._change.again
        names: dict[str, list[dict[str, object]]] = {
            "generations": [{"prompt": text, "chat": is_chat} for text, is_chat in self._prompts],
            "restarted": [
                {"id": at, "token": new.tokenizer.decode([at]), "special": at in new.special}
                for at in again
            ],
        }
        return {
            kind: [
                about | {"before": was, "after": now}
                for about, was, now in zip(
                    names[kind], self._before[kind], after[kind], strict=True
                )
            ]
            for kind in names
        }

    def _new_tokens(self, counts: Tensor) -> list[int]:
        """The ordinary tokens that have a new row, from common to rare."""
        change = self._change
        ordinary = change.new.spellings.keys()
        if change.is_partial:
            tokens = ordinary & change.fresh
        else:
            tokens = ordinary - change.new.shared(change.old).keys()
        return sorted(tokens, key=lambda at: (-counts[at], at))

    def _examples(self, examiner: Examiner) -> dict[str, list[str] | list[bool]]:
        again = list(self._change.again)
        return {
            "generations": [examiner.continuation(*prompt) for prompt in self._prompts],
            "restarted": examiner.repeats(again) if again else [],
        }


def _text_scores(examiner: Examiner, tests: Tests) -> dict[str, TextScore]:
    """The scores of the passages, by metric. An old language with nothing to score has none."""
    scores = {"bits_per_byte": examiner.score(tests.new_text)}
    if tests.old_text and (old := examiner.score(tests.old_text)).sizes.any():
        scores["old_bits_per_byte"] = old
    return scores


def _opening(text: str) -> str:
    return " ".join(text.split(" ")[:8])[:80]


class Before(NamedTuple):
    """What evaluations need of the model as it came."""

    comparison: Comparison
    splice: Splice | None


class AdaptEvaluator:
    """Measures a model against what `before` holds, and leaves it as it was.

    Only the first process evaluates, so the others have no `before`.
    """

    def __init__(
        self,
        model: PreTrainedModel,
        say: Callable[[str], None],
        tokenizer: PreTrainedTokenizerBase,
        before: Before | None,
    ) -> None:
        self._model, self._say, self._tokenizer, self._before = model, say, tokenizer, before

    def measure(self, step: int) -> Scores:
        assert self._before is not None
        comparison, splice = self._before
        scores: Scores = {**comparison.scores(self._model)}
        if splice:
            scores |= splice.score(self._model, self._tokenizer, self._say)
        return scores
