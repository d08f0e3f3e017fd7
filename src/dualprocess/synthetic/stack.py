"""Runs of one shape, with their weights and AdamW state stacked on a leading axis."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..common.draws import stream_key
from ..common.methods import Reset
from .aliases import aliased
from .layout import Layout
from .run import Run
from .tasks import task_of

BETA1, BETA2, EPS = 0.9, 0.999, 1e-8
STATE = ("weights", "exp_avg", "exp_avg_sq")
_NEVER = Reset(every=1, until=0)


@dataclass(frozen=True)
class Work:
    """All that an engine needs for S consecutive steps of R runs."""

    steps: range
    inputs: Tensor
    """`[R, S, B, length]` ids."""
    targets: Tensor
    """`[R, S, B * answers]` ids."""
    resets: Tensor
    """`[R, S]`: whether the step begins with a reset."""
    rates: Tensor
    """`[R, S, 3, 5]`: for the table, the output bias and the body, AdamW's decay factor, step size
    and `1 / sqrt(bias correction 2)`, and then `share` and `past`, which bound the steps of rows
    that were reset as `StepBound` does. Before the update, the second moment of such a row becomes
    `past * moment + share * gradient**2`; where `past` is 0, it is only ever raised to that.
    """


class Stack:
    """Runs that are trained together.

    The whole state of training is `state` and `step`; the rest follows from the settings.
    """

    def __init__(self, runs: Sequence[Run], device: torch.device) -> None:
        self.runs, self.shape, self.device = list(runs), runs[0].shape, device
        self.layout = Layout(runs[0])
        self.step = 0
        self.state = torch.empty(len(STATE), len(runs), self.layout.size, device=device)
        self.tasks = [task_of(run) for run in runs]
        self.resets = [run.method.reset or _NEVER for run in runs]
        self.spare_stds = [r.method.reset.reset_std if r.method.reset else r.init_std for r in runs]
        """The scale of each run's spare rows: that of its resets, or else its table's."""
        forgets = torch.ones(len(runs), self.layout.rows, dtype=torch.bool)
        forgets[:, self.layout.first_spare :] = False
        for rows, task, reset in zip(forgets, self.tasks, self.resets, strict=True):
            rows[task.keep(reset.keep_top, special=reset.keep_special)] = False
        self.forgets = forgets.to(device)
        """`[R, tokens]`: the rows that a reset redraws."""
        self.dropout_keys = self._keys("dropout")
        self.reset_keys = self._keys("reset/0")  # The stream that `Forgetting` uses.
        self.initialise()

    @property
    def weights(self) -> Tensor:
        """The flat weights of all runs, `[R, size]`."""
        return self.state[0]

    def initialise(self) -> None:
        """Give every run its initial weights and an empty optimizer state."""
        self.state.zero_()
        for weights, run in zip(self.weights, self.runs, strict=True):
            weights.copy_(self.layout.initial(run))

    def work(self, count: int) -> Work:
        """The batches and optimizer rates of the next `count` steps."""
        steps = range(self.step, self.step + count)
        inputs, targets = [], []
        for run, task in zip(self.runs, self.tasks, strict=True):
            sentences = task.batches(steps, self.shape.batch, self.device)
            if run.method.aliases:
                sentences = aliased(sentences, run.method.aliases, run.seed, steps, task.shares)
            inputs.append(task.inputs(sentences, causal=self.shape.causal))
            targets.append(sentences[..., -task.answers :].flatten(1))
        rates = torch.stack([_rates(run, steps) for run in self.runs]).to(self.device)
        due = [run.method.resets(steps.stop) for run in self.runs]
        resets = torch.tensor(
            [[step in each for step in steps] for each in due], device=self.device
        )
        return Work(steps, torch.stack(inputs), torch.stack(targets), resets, rates)

    def _keys(self, stream: str) -> Tensor:
        return torch.stack([stream_key(run.seed, stream) for run in self.runs]).to(self.device)


def cleared_state(reset: Reset) -> int:
    """How many of `STATE` a reset replaces. Under a shared step count the second moment stays."""
    if not reset.reset_optimizer:
        return 1
    return 2 if reset.keeps_rows else 3


def _rates(run: Run, steps: range) -> Tensor:
    """One run's part of `Work.rates`."""
    step = torch.arange(steps.start, steps.stop, dtype=torch.float64)
    counts = (step + 1)[:, None].repeat(1, 3)  # AdamW's step count, by part.
    ages = torch.full_like(counts, torch.inf)  # Infinity leaves a step unbounded.
    reset, resets = run.method.reset, run.method.resets(steps.stop)
    if reset and resets:
        latest = (step - step % reset.every).clamp(max=resets[-1])  # The latest reset's step.
        latest[step < resets[0]] = 0
        age = step - latest + 1  # The number of the update, counted from that reset.
        cleared = slice(2 if reset.reset_bias else 1)  # The table, and perhaps the bias.
        if reset.restart_optimizer:
            counts[:] = age[:, None]
        elif reset.reset_optimizer and not reset.keeps_rows:
            counts[:, cleared] = age[:, None]
        elif reset.reset_optimizer:  # The spared rows need their count, so the others are bounded.
            is_bounded = (step >= resets[0]) & (age <= reset.schedule.bounded_steps)
            ages[:, cleared] = torch.where(is_bounded, age, torch.inf)[:, None]
    correction1, correction2 = 1 - BETA1**counts, 1 - BETA2**counts
    decay = torch.full_like(counts, 1 - run.lr * run.weight_decay)
    adamw = [decay, run.lr / correction1, correction2.rsqrt()]
    return torch.stack([*adamw, correction2 / ages, 1 - 1 / ages], -1).float()
