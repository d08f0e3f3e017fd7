"""Active, temporary and selective forgetting: rows are redrawn on a schedule."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

from .. import shared_flags
from ..schedule import Schedule
from ..settings import setting
from .base import Technique


@dataclass(frozen=True, kw_only=True)
class Reset(Technique):
    commands = ("train", "pretrain")
    labels: ClassVar = {
        "active": "The embeddings are redrawn at regular steps, to the end.",
        "temporary": "The embeddings are redrawn at regular steps, early in training only.",
        "selective": "The embeddings are redrawn, except those of the commonest tokens.",
    }

    every: int = shared_flags.every()
    start: int = shared_flags.start(0)
    until: int | None = shared_flags.until(None)
    reset_std: float = shared_flags.reset_std(1.0)
    keep_top: int = setting(0, least=0, help="Spare this many of the commonest tokens.")
    keep_special: bool = setting(True, help="Spare the mask and the other special tokens.")
    reset_bias: bool = setting(True, help="Zero the output bias of the reset rows.")
    reset_optimizer: bool = setting(True, help="Clear the reset rows' AdamW state.")

    @property
    def name(self) -> str:
        return "selective" if self.keep_top else "active" if self.until is None else "temporary"

    @property
    def keeps_rows(self) -> bool:
        return self.keep_special or self.keep_top > 0

    @cached_property
    def schedule(self) -> Schedule:
        return Schedule(self.every, self.start, self.until)

    def idle(self, steps: int) -> str:
        if self.schedule.resets(steps):
            return ""
        first = self.schedule.first
        flag, end = ("--steps", steps) if first >= steps else ("--until", self.until)
        return f"never resets: the first reset would be at step {first:,}, and {flag} is {end:,}"

    def callback(self) -> tuple[str, dict[str, Any]]:
        same = ("every", "start", "until", "reset_bias", "reset_optimizer")
        return "ForgettingCallback", {"std": self.reset_std} | {n: getattr(self, n) for n in same}
