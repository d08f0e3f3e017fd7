"""The tasks that give each word of a corpus a label."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from ...common.errors import InputError
from ...corpora.treebanks.sentence import Sentence
from ..vectors import ABSENT, Vectors
from . import TASKS
from .base import Labelling, Scores, Split, labelled


class _Entities(Labelling):
    """The task `ner`. Nearly every word is `O`, so it also gives the F1 of whole entities."""

    def _more_scores(self, vectors: Vectors, predicted: np.ndarray, right: np.ndarray) -> Scores:
        ends = np.cumsum([(vectors.rows(one.words) != ABSENT).sum() for one in self.dev])
        starts = set(ends.tolist())
        wanted = entity_spans(right, starts)
        found = [entity_spans(layer, starts) for layer in predicted]
        f1 = [2 * len(wanted & spans) / max(len(wanted) + len(spans), 1) for spans in found]
        return {"ner_f1": np.array(f1)}


def tagging_task(name: str, split: Split, settings: object = None) -> Labelling:
    examples = [[labelled(s, _labels(name, s)) for s in part] for part in (split.train, split.dev)]
    words = sum(len(sentence.words) for sentence in (*split.train, *split.dev))
    split.facts["unannotated_words"] = words - sum(len(e.labels) for e in chain(*examples))
    labels = {label for example in examples[0] for label in example.labels}
    if len(labels) < 2:
        raise InputError(
            f"{name} needs two labels or more, and every training word is {labels.pop()}"
        )
    return (_Entities if name == "ner" else Labelling)(name, *examples)


def entity_spans(
    tags: Sequence[str] | np.ndarray, sentence_starts: set[int]
) -> set[tuple[str, int, int]]:
    """Each entity's type, first word and last word. As in conlleval, a stray `I-` begins one."""
    spans: list[tuple[str, int, int]] = []
    for place, tag in enumerate(tags):
        if tag == "O":
            continue
        kind, first = tag[2:], place
        goes_on = tag[0] == "I" and place not in sentence_starts
        if goes_on and spans and (spans[-1][0], spans[-1][2]) == (kind, place - 1):
            first = spans.pop()[1]
        spans.append((kind, first, place))
    return set(spans)


def _labels(name: str, sentence: Sentence) -> Sequence[str | None]:
    annotation = getattr(sentence, TASKS[name].annotation)
    if TASKS[name].annotation != "phrases":
        return annotation
    edges = {start if name == "phrase-start" else end - 1 for _, start, end in annotation}
    return ["yes" if place in edges else "no" for place in range(len(sentence.words))]
