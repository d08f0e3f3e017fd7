"""A task's metrics, from a model's answers to its evaluation sets."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..common.draws import normal, stream_key, uniform
from .engines import Engine
from .stack import Stack
from .tasks import TaskBase

DRAWN = ("unseen_fresh", "unseen_uniform", "unseen_wide")
"""The `unseen` sentences again, with the held-out rows drawn at evaluation."""
_PATCH_SHARE = 5  # A band of ranks has a fifth as many pairs as a set has sentences.
Answer = Callable[[Tensor], Tensor]
"""From inputs `[R, N, length]` on the CPU to the likeliest answers, `[R, N, answers]`."""


class _Questions:
    """One run's sets as model inputs. Up to 40% of them are repeats, which are asked once.

    A set is of sentences, or of pairs that count only if both are right.
    """

    def __init__(self, task: TaskBase, sets: Mapping[str, Tensor], causal: bool) -> None:
        asked = [task.inputs(ids.flatten(0, -2), causal=causal) for ids in sets.values()]
        inputs, places = np.unique(torch.cat(asked).numpy(), axis=0, return_inverse=True)
        self.inputs = torch.from_numpy(inputs)
        self._places = torch.from_numpy(places).flatten().split([len(ids) for ids in asked])
        self._right = {name: ids[..., -task.answers :] for name, ids in sets.items()}

    def accuracies(self, answers: Tensor) -> dict[str, float]:
        return {
            name: int((answers[at].view_as(right) == right).flatten(1).all(1).sum()) / len(right)
            for (name, right), at in zip(self._right.items(), self._places, strict=True)
        }


class Evaluation:
    """The fixed evaluation sentences of R runs. Their tasks are of one kind."""

    def __init__(self, tasks: Sequence[TaskBase], size: int, *, causal: bool) -> None:
        self._tasks, self._all, self._unseen = tasks, [], []
        for task in tasks:
            sets = task.sets(size)
            patches = task.patches(math.ceil(size / _PATCH_SHARE))
            self._all.append(_Questions(task, sets | patches, causal))
            if task.held_out and "unseen" in sets:
                self._unseen.append(_Questions(task, {"unseen": sets["unseen"]}, causal))

    def metrics(
        self, answer: Answer, tables: Tensor, biases: Tensor, stds: Sequence[float | None]
    ) -> list[dict[str, float]]:
        """Each run's metrics, from the answers that `answer` gives.

        `answer` must read `tables` and `biases`, whose held-out rows are overwritten. `stds` are
        the scales that the tables were last drawn at. None stands for held-out rows that a prior
        has just drawn, which are fresh as they are.
        """
        trained = tables.to("cpu", copy=True)
        metrics = _ask(answer, self._all)
        for name in DRAWN if self._unseen else ():
            for task, table, bias, std in zip(self._tasks, tables, biases, stds, strict=True):
                rows = slice(task.held_out.start, task.held_out.stop)
                if std is not None or name != "unseen_fresh":
                    table[rows], bias[rows] = drawn_rows(task, name, std or 0, table.shape[1]), 0
            for scores, drawn in zip(metrics, _ask(answer, self._unseen), strict=True):
                scores[name] = drawn["unseen"]
        return [
            scores | task.more_metrics(scores, table)
            for scores, task, table in zip(metrics, self._tasks, trained, strict=True)
        ]

    def of_stack(self, stack: Stack, engine: Engine) -> list[dict[str, float]]:
        """Each run's metrics now, before any reset that falls on this step."""
        weights = stack.weights.clone()
        views = stack.layout.views(weights)
        stds = [
            None if run.prior else run.method.last_std(stack.step, run.model_std)
            for run in stack.runs
        ]
        return self.metrics(partial(engine.predict, weights), views["table"], views["bias"], stds)


def drawn_rows(task: TaskBase, name: str, std: float, width: int) -> Tensor:
    """New held-out rows for one of `DRAWN`."""
    key, rows = stream_key(task.seed, name), torch.tensor(task.held_out)
    if name == "unseen_uniform":
        return uniform(key, 0, rows, width)
    drawn = normal(key, 0, rows, width)
    return drawn * std if name == "unseen_fresh" else drawn * 5 + 5


def _ask(answer: Answer, runs: Sequence[_Questions]) -> list[dict[str, float]]:
    answers = answer(pad_sequence([run.inputs for run in runs], batch_first=True)).cpu()
    return [run.accuracies(given) for run, given in zip(runs, answers, strict=True)]
