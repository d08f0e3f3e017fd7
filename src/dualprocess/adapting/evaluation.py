"""How an adapted model compares with its original, in units that no tokenizer changes."""

import math
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, pad
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from ..common.labels import IGNORED
from ..forgetting.outputs import undisturbed
from ..models.framing import frame_of
from ..models.loading import is_decoder
from ..models.network import Network, Unseen
from ..models.predictions import Batch, predict
from ..probing.tasks.base import Classifier, Example, Labelling, Scores
from ..probing.vectors import Vectors, extract
from ..training.data.batches import Sequences
from ..training.samples import spread
from .examining import Examiner
from .replacing import Change
from .spellings import Vocabulary

_COPY_TESTS = 48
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
        new_text: Sequence[str],
        old_text: Sequence[str],
        counts: Tensor,
        special: Sequence[int],
        scores_new_text: bool,
    ) -> None:
        """`counts` are of the new tokens in the training text, and `special` as for `Examiner`."""
        self._change, self._special, self.scores_new_text = change, special, scores_new_text
        self._new_text, self._old_text = new_text, old_text
        self._tokens, pieces = self._to_copy(counts)
        self._prompts: list[tuple[str, bool]] = []
        self.original: dict[str, float] = {}
        if original is None:
            return
        if is_decoder(original.config):
            self._prompts = [(_opening(texts[0]), False) for texts in (new_text, old_text) if texts]
            self._prompts += [(_QUESTION, True)] if change.old.tokenizer.chat_template else []
        examiner = Examiner(original, change.old, special)
        scores = self._scores(examiner, pieces)
        self.original = {f"original_{name}": scores[name] for name in scores if name != "loss"}
        self._before = self._examples(examiner)

    def scores(self, model: PreTrainedModel) -> dict[str, float]:
        examiner = Examiner(model, self._change.new, self._special)
        scores = self._scores(examiner, [[token] for token in self._tokens])
        return scores | self.original | ({"copy_tests": len(self._tokens)} if self._tokens else {})

    def examples(self, model: PreTrainedModel) -> dict[str, list[dict[str, object]]]:
        """What it wrote before and writes now, and which restarted tokens it can repeat."""
        after = self._examples(Examiner(model, self._change.new, self._special))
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

    def _to_copy(self, counts: Tensor) -> tuple[list[int], list[list[int]]]:
        """New tokens from common to rare, and what the original read in their place."""
        change = self._change
        known = set() if change.is_partial else change.new.shared(change.old).keys()
        tokens = change.fresh if change.is_partial else change.new.spellings.keys() - known
        tokens = sorted(tokens & change.new.spellings.keys(), key=lambda at: (-counts[at], at))
        tokens = spread(tokens, _COPY_TESTS)
        pieces = change.pieces(tokens)
        return tokens, [[at] if at in change.again else pieces[at] for at in tokens]

    def _scores(self, examiner: Examiner, words: Sequence[Sequence[int]]) -> dict[str, float]:
        scores: dict[str, float] = {"text_tokens": examiner.count(self._new_text)}
        if self.scores_new_text:
            new = examiner.score(self._new_text)
            scores |= {"loss": new.loss, "bits_per_byte": new.bits_per_byte}
        if self._old_text and (old := examiner.score(self._old_text)).size:
            scores["old_bits_per_byte"] = old.bits_per_byte
        if words:
            scores["copied"] = sum(examiner.copies(words))
        return scores

    def _examples(self, examiner: Examiner) -> dict[str, list[str] | list[bool]]:
        again = list(self._change.again)
        return {
            "generations": [examiner.continuation(*prompt) for prompt in self._prompts],
            "restarted": examiner.repeats(again) if again else [],
        }


def _opening(text: str) -> str:
    return " ".join(text.split(" ")[:8])[:80]


class Before(NamedTuple):
    """What evaluations need of the model as it came."""

    original: Mapping[str, float] = MappingProxyType({})
    comparison: Comparison | None = None
    splice: Splice | None = None


class AdaptEvaluator:
    """Leaves the model as it was.

    Where only some rows are new, small differences count, so `comparison` scores both models on the
    very same passages. A new vocabulary is scored on windows of its own tokens.
    """

    def __init__(
        self,
        model: PreTrainedModel,
        say: Callable[[str], None],
        *,
        data: Sequences,
        vocabulary: Vocabulary,
        before: Before,
    ) -> None:
        self._model, self._vocabulary, self._batches = model, vocabulary, list(data.held_out())
        self._before, self._say = before, say

    def measure(self, step: int) -> Scores:
        original, comparison, splice = self._before
        scores: Scores = {}
        if not (comparison and comparison.scores_new_text):
            scores |= {**losses(self._model, self._batches, self._vocabulary), **original}
        if comparison:
            scores |= comparison.scores(self._model)
        if splice:
            scores |= splice.score(self._model, self._vocabulary.tokenizer, self._say)
        return scores


def losses(
    model: PreTrainedModel, batches: Iterable[Batch], vocabulary: Vocabulary
) -> dict[str, float]:
    nats, scored = 0.0, []
    with undisturbed(model), torch.no_grad():
        for batch in batches:
            logits, labels = predict(model, {key: on.to(model.device) for key, on in batch.items()})
            nats += float(cross_entropy(logits, labels, ignore_index=IGNORED, reduction="sum"))
            scored += labels[labels != IGNORED].tolist()
    size = sum(len(vocabulary.spellings.get(token, b"")) for token in scored)
    if not size:
        return {"loss": math.nan}
    return {"loss": nats / len(scored), "bits_per_byte": nats / math.log(2) / size}


def original_scores(model: PreTrainedModel, data: Sequences, change: Change) -> dict[str, float]:
    """A decoder as it came, on the same held-out text in its own tokens: the score to beat."""
    old, new = change.old, change.new
    if old.ids == new.ids:  # Tokenising anew would move the edges, and hide a small cost.
        return _as_original(losses(model, data.held_out(), old))
    with undisturbed(model):
        network = Network(model, old.tokenizer, decoder=True)
    frame = frame_of(old.tokenizer, causal=True)
    batches = []
    for row in (row for batch in data.held_out() for row in batch["input_ids"].tolist()):
        ids: list[int] = []
        for is_text, tokens in groupby(row, new.spellings.__contains__):
            if is_text:
                text = b"".join(new.spellings[token] for token in tokens)
                ids += old.encode([text.decode(errors="ignore")])[0]
            else:
                ids += frame.separator if ids else frame.opening or frame.separator
        inputs = torch.tensor([ids[: network.max_tokens]], dtype=torch.long)
        if inputs.numel() < 2 or inputs.max() >= network.embeddings.num_embeddings:
            continue
        if old.tokenizer.unk_token_id in set(ids) - {*frame.separator}:
            return {}  # It cannot spell this text, and its loss on the rest would flatter it.
        labels = pad(inputs[:, 1:], (0, 1), value=IGNORED)
        labels[torch.from_numpy(np.isin(labels, list(old.special)))] = IGNORED
        batches.append({"input_ids": inputs, "labels": labels})
    return _as_original(losses(model, batches, old))


def _as_original(scores: dict[str, float]) -> dict[str, float]:
    found = scores.get("bits_per_byte")
    return {"original_bits_per_byte": found} if found else {}
