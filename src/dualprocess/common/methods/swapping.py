"""Probabilistic forgetting: some of a batch's tokens have a random row for one step."""

from dataclasses import dataclass
from typing import Any, ClassVar

from .. import shared_flags
from ..settings import setting
from .base import Technique


@dataclass(frozen=True, kw_only=True)
class Swap(Technique):
    commands = ("finetune",)
    labels: ClassVar = {"probabilistic": "At each step, some tokens are given a random row."}

    p: float = setting(least=0, most=1, help="The chance that a token gets a random row.")
    reset_std: float = shared_flags.reset_std()

    def callback(self) -> tuple[str, dict[str, Any]]:
        return "ProbabilisticForgettingCallback", {"p": self.p, "std": self.reset_std}
