"""How well an adapted model reads the new language, in units that no tokenizer changes."""

import math
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.functional import cross_entropy, pad

from ..common.labels import IGNORED
from ..forgetting.monitor import undisturbed
from ..models.network import Network, Unseen
from ..models.predictions import Batch, predict
from ..probing.tasks.base import Classifier, Example, Labelling, Scores
from ..probing.vectors import Vectors, extract
from ..training.data.batches import Sequences
from ..training.data.vocabulary import frame_of
from .replacing import Change
from .spellings import Vocabulary


class Splice:
    """A part-of-speech probe, fitted on a model as it came and scored on what it becomes."""

    def __init__(self, task: Labelling, model: Any, tokenizer: Any, scratch: Path) -> None:
        self._task, self._scratch = task, scratch
        with self._vectors(model, tokenizer, task.train) as vectors:
            self._classifier = Classifier.fit(vectors, task.train, task.name)

    def score(self, model: Any, tokenizer: Any, say: Callable[[str], None]) -> Scores:
        with self._vectors(model, tokenizer, self._task.dev) as vectors:
            predicted, right = self._classifier.answers(vectors, self._task.dev)
        for what, count in vectors.skipped.items():
            say(f"The probe is scored without {count:,} {what}.")
        baseline = float((right == self._classifier.majority).mean())
        return {"cpos": (predicted == right).mean(1), "cpos_baseline": baseline}

    @contextmanager
    def _vectors(
        self, model: Any, tokenizer: Any, examples: Sequence[Example]
    ) -> Iterator[Vectors]:
        with tempfile.TemporaryFile(dir=self._scratch) as file, undisturbed(model):
            network, vectors = Network(model, tokenizer, decoder=False), Vectors(file, model.device)
            words, unseen = (example.words for example in examples), Unseen(network, 1.0, 0)
            extract(network, words, unseen, vectors, scratch=self._scratch, advance=lambda _: None)
            yield vectors


class AdaptEvaluator:
    """Leaves the model as it was. docs/adapt.md defines the metrics."""

    def __init__(
        self,
        model: Any,
        data: Sequences,
        settings: Any,
        say: Callable[[str], None],
        *,
        vocabulary: Vocabulary,
        original: Scores | None = None,
        splice: Splice | None = None,
    ) -> None:
        self._model, self._vocabulary, self._batches = model, vocabulary, list(data.held_out())
        self._original, self._splice, self._say = original or {}, splice, say

    def measure(self, scale: object) -> Scores:
        scores = {**losses(self._model, self._batches, self._vocabulary), **self._original}
        if self._splice:
            return scores | self._splice.score(self._model, self._vocabulary.tokenizer, self._say)
        return scores


def losses(model: Any, batches: Iterable[Batch], vocabulary: Vocabulary) -> dict[str, float]:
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


def original_scores(model: Any, data: Sequences, change: Change) -> Scores:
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


def _as_original(scores: dict[str, float]) -> Scores:
    found = scores.get("bits_per_byte")
    return {"original_bits_per_byte": found} if found else {}
