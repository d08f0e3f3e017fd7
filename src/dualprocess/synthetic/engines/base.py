"""What the training loop asks of an engine."""

from typing import Protocol

from torch import Tensor

from ..stack import Work


class Unavailable(Exception):
    """An engine cannot run here. The message says why."""


class Engine(Protocol):
    """The inner step, for one stack. All engines do the same arithmetic on the same draws."""

    def train(self, work: Work) -> Tensor:
        """Do each step's reset and update in place, and return the losses, `[R, S]`."""

    def predict(self, weights: Tensor, inputs: Tensor) -> Tensor:
        """The likeliest `[R, N, answers]` of `weights [R, size]` for `inputs [R, N, length]`."""
