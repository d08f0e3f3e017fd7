"""Evaluating every run of a stack."""

import torch

from .engines import Engine
from .evaluation import DRAWN, Evaluation
from .stack import Stack


class Scorer:
    """Holds the stack's evaluation sets. Scoring leaves the runs as they are."""

    def __init__(self, stack: Stack, engine: Engine, size: int) -> None:
        self._stack, self._engine = stack, engine
        self._sets = [Evaluation(g, size, causal=stack.shape.causal) for g in stack.grammars]
        self._inputs = torch.stack([sets.inputs for sets in self._sets]).to(stack.device)
        self._unseen = torch.stack([sets.unseen_inputs for sets in self._sets]).to(stack.device)

    def metrics(self) -> list[dict[str, float]]:
        """Each run's metrics now, before any reset that falls on this step."""
        stack = self._stack
        answers = self._engine.predict(stack.weights, self._inputs).cpu()
        altered = stack.weights.clone()
        views, held_out = stack.layout.views(altered), slice(stack.shape.vocab + 2, None)
        views["bias"][:, held_out] = 0
        drawn = {}
        for name in DRAWN:
            for table, run, sets in zip(views["table"], stack.runs, self._sets, strict=True):
                table[held_out] = sets.drawn_rows(name, run.last_std(stack.step), stack.shape.width)
            drawn[name] = self._engine.predict(altered, self._unseen).cpu()
        tables = stack.layout.views(stack.weights)["table"].cpu()
        return [
            sets.metrics(
                answers[index], {name: drawn[name][index] for name in DRAWN}, tables[index]
            )
            for index, sets in enumerate(self._sets)
        ]
