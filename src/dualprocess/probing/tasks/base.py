"""What every task is: words to read, and scores made from their vectors."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np

from ...common.errors import InputError
from ...corpora.treebanks.sentence import Sentence
from ...models.encoding import Text
from ..fitting.logistic import LinearProbe, fit_logistic
from ..vectors import ABSENT, Vectors, Words

Scores = dict[str, Any]
"""By metric, an array with a value per layer, or one value where layers do not apply."""
BY_WORD, UNSEEN_STD = "by word", "unseen std"
"""Keys that are no metric: a data frame of accuracies, and the scale of the random vectors."""


class ProbeTask(Protocol):
    @property
    def name(self) -> str: ...

    def words(self) -> Iterable[Words]:
        """What the pass through the model must keep."""

    def score(self, vectors: Vectors) -> Scores:
        """Fit and score the probes. Anything left out is counted in `vectors.skipped`."""


@dataclass(frozen=True)
class Split:
    """The sentences that a task is fitted and scored on. `train` is a sample of `pool`."""

    train: Sequence[Sentence]
    dev: Sequence[Sentence]
    pool: Sequence[Sentence] = ()
    facts: dict[str, Any] = field(default_factory=dict)
    """What the report says about them. A task may add to it."""


class Example(NamedTuple):
    words: Words
    labels: Sequence[str]


def labelled(sentence: Sentence, labels: Sequence[str | None]) -> Example:
    """An example in which the model reads the whole sentence, and the probe its labelled words."""
    found = {place: label for place, label in enumerate(labels) if label}
    return Example(Words(Text(sentence.words), [*found]), [*found.values()])


def labelled_rows(
    vectors: Vectors, examples: Sequence[Example], task: str
) -> tuple[np.ndarray, np.ndarray]:
    """The rows and labels of the words that have vectors. A lost word takes its label along."""
    rows = np.concatenate([vectors.rows(example.words) for example in examples])
    labels = np.array([label for example in examples for label in example.labels], dtype=object)
    if (rows == ABSENT).all():
        causes = ", ".join(f"{count:,} {what}" for what, count in vectors.skipped.items())
        raise InputError(f"the model can read none of the words for {task}: there are {causes}")
    return rows[rows != ABSENT], labels[rows != ABSENT]


@dataclass(frozen=True)
class Classifier:
    """A probe for every layer, with the names of its classes."""

    task: str
    probe: LinearProbe
    classes: np.ndarray
    majority: str

    @classmethod
    def fit(cls, vectors: Vectors, examples: Sequence[Example], task: str) -> "Classifier":
        rows, labels = labelled_rows(vectors, examples, task)
        counts = Counter(labels)
        classes = sorted(counts)
        if len(classes) < 2:
            raise InputError(f"every word that the model can read for {task} is {classes[0]}")
        numbers = {label: number for number, label in enumerate(classes)}
        probe = fit_logistic(vectors, rows, np.array([numbers[label] for label in labels]))
        return cls(task, probe, np.array(classes, object), max(classes, key=counts.__getitem__))

    def answers(
        self, vectors: Vectors, examples: Sequence[Example]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The predicted labels, `[layers, words]`, and the right ones."""
        rows, labels = labelled_rows(vectors, examples, self.task)
        return self.classes[self.probe.predict(vectors, rows)], labels


@dataclass(frozen=True)
class Labelling:
    """Predict one label per word. The baseline always answers the commonest training label."""

    name: str
    train: Sequence[Example] = field(repr=False)
    dev: Sequence[Example] = field(repr=False)

    def words(self) -> Iterable[Words]:
        return (example.words for example in (*self.train, *self.dev))

    def score(self, vectors: Vectors) -> Scores:
        classifier = Classifier.fit(vectors, self.train, self.name)
        predicted, right = classifier.answers(vectors, self.dev)
        return {
            self.name: (predicted == right).mean(1),
            f"{self.name}_baseline": float((right == classifier.majority).mean()),
            **self._more_scores(vectors, predicted, right),
        }

    def _more_scores(self, vectors: Vectors, predicted: np.ndarray, right: np.ndarray) -> Scores:
        return {}
