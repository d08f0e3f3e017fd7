"""Runs of one shape, with their weights and AdamW state stacked on a leading axis."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..common.draws import stream_key
from .config import Run
from .grammar import ANSWER, Grammar
from .layout import Layout

BETA1, BETA2, EPS = 0.9, 0.999, 1e-8
STATE = ("weights", "exp_avg", "exp_avg_sq")


@dataclass(frozen=True)
class Work:
    """All that an engine needs for S consecutive steps of R runs."""

    steps: range
    inputs: Tensor
    """`[R, S, B, 7]` ids."""
    targets: Tensor
    """`[R, S, 3 B]` ids."""
    resets: Tensor
    """`[R, S]`: whether the step begins with a reset."""
    rates: Tensor
    """`[R, S, 3, 4]`: for the table, the output bias and the body, AdamW's decay factor, step
    size, `1 / sqrt(bias correction 2)`, and floor. Unspared rows' second moments are raised to
    `floor * gradient**2` before the update, so rows that were just reset take no oversized step.
    """


class Stack:
    """The whole state of training is `state` and `step`; the rest follows from the settings."""

    def __init__(self, runs: Sequence[Run], device: torch.device) -> None:
        self.runs, self.shape, self.device = list(runs), runs[0].shape, device
        self.layout = Layout(self.shape)
        self.step = 0
        self.state = torch.empty(len(STATE), len(runs), self.layout.size, device=device)
        self.grammars = [
            Grammar(self.shape.vocab, run.alpha, run.ambiguity, run.seed, device, run.counts)
            for run in runs
        ]
        forgets = torch.ones(len(runs), self.layout.rows, dtype=torch.bool)
        for index, run in enumerate(runs):
            forgets[index, self.grammars[index].keep(run.keep_top, special=run.keep_special)] = (
                False
            )
        self.forgets = forgets.to(device)
        """`[R, tokens]`: the rows that a reset redraws."""
        self.dropout_keys = self._keys("dropout")
        self.reset_keys = self._keys("reset/0")  # The stream that `Forgetting` uses.
        self.initialise()

    @property
    def weights(self) -> Tensor:
        """`[R, size]`."""
        return self.state[0]

    def initialise(self) -> None:
        """Give every run its initial weights and an empty optimizer state."""
        self.state.zero_()
        for weights, run in zip(self.weights, self.runs, strict=True):
            weights.copy_(self.layout.initial(run))

    def work(self, count: int) -> Work:
        """The batches and optimizer rates of the next `count` steps."""
        steps = range(self.step, self.step + count)
        sentences = torch.stack(
            [grammar.sample(steps, self.shape.batch) for grammar in self.grammars]
        )
        inputs = self.grammars[0].inputs(sentences, causal=self.shape.causal)
        rates = torch.stack([_rates(run, steps) for run in self.runs]).to(self.device)
        due = [run.resets(steps.stop) for run in self.runs]
        resets = torch.tensor([[step in own for step in steps] for own in due], device=self.device)
        return Work(steps, inputs, sentences[..., -ANSWER:].flatten(2).contiguous(), resets, rates)

    def _keys(self, stream: str) -> Tensor:
        return torch.stack([stream_key(run.seed, stream) for run in self.runs]).to(self.device)


def cleared_state(run: Run) -> int:
    """How many of `STATE` a reset replaces. Under a shared step count the second moment stays."""
    if not run.reset_optimizer:
        return 1
    return 2 if run.spares_rows else 3


def _rates(run: Run, steps: range) -> Tensor:
    step = torch.arange(steps.start, steps.stop)
    resets = run.resets(steps.stop)
    count = (step + 1)[:, None].repeat(1, 3)  # AdamW's step count, by part.
    floored = torch.zeros(len(steps), 3, dtype=torch.bool)
    if resets and run.reset_optimizer:
        parts = slice(2 if run.reset_bias else 1)
        latest = (step - (step - resets[0]) % resets.step).clamp(max=resets[-1])
        latest = torch.where(step < resets[0], 0, latest)
        if run.spares_rows:
            floored[:, parts] = ((latest == step) & (step > 0))[:, None]
        else:
            count[:, parts] -= latest[:, None]
    first, second = 1 - BETA1 ** count.double(), 1 - BETA2 ** count.double()
    decay = torch.full_like(first, 1 - run.lr * run.weight_decay)
    return torch.stack([decay, run.lr / first, second.rsqrt(), second * floored], -1).float()
