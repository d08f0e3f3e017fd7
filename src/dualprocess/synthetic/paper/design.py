"""The runs of the paper's synthetic experiments. Steps are at full size until a `Scale` acts."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from ...common.methods import Method
from ...common.methods.renaming import AliasAtRate
from ...common.methods.resetting import Reset
from ..run import MODEL_STD, Run, Shape

SKEWS = (0.0, 1.0001, 1.2, 1.5)
ZIPF_SKEWS = SKEWS[1:]
"""Those with a head and a tail."""
STDS = (1.0, MODEL_STD)
"""The scales of a reset: that of the paper's experiments, and the model's own."""
PERIODS = (100, 1000, 5000)
DIAL = (1000, 5000, 10_000, 40_000)
DIAL_PERIOD = 100
SEARCH = ((100, 1000), (100, 10_000), (1000, 5000), (1000, 20_000))
"""The pairs of k and N that figure 5 chooses among."""
AMBIGUITIES = (0.0, 0.01, 0.1, 0.5)
VOCAB_FACTORS = (0.1, 1.0, 2.0)
ALIAS_RATE = 0.3
_FREQUENT_MASS = 0.87


@dataclass(frozen=True)
class Arm:
    """One condition, whatever the scale and the seed."""

    alpha: float
    ambiguity: float = Run.ambiguity
    vocab_factor: float = 1.0
    weight_decay: float = Run.weight_decay
    method: Method = field(default_factory=Method)
    spares: Literal["nothing", "head", "frequent"] = "nothing"
    """The rows that resets leave alone. How many they are depends on the scale."""


def control(alpha: float) -> Arm:
    return Arm(alpha, method=Method(init_std=STDS[0]))


def active(alpha: float, std: float, every: int = 1000) -> Arm:
    return Arm(alpha, method=Method((Reset(every=every, reset_std=std),)))


def temporary(alpha: float, std: float, every: int = DIAL_PERIOD, until: int = 10_000) -> Arm:
    return Arm(alpha, method=Method((Reset(every=every, until=until, reset_std=std),)))


def ours(alpha: float) -> Arm:
    """Spares the paper's head, redraws the other rows at every step, and renames at a flat rate."""
    reset = Reset(every=1, reset_std=MODEL_STD)
    return Arm(alpha, method=Method((reset, AliasAtRate(alias_rate=ALIAS_RATE))), spares="head")


def by_rarity(alpha: float) -> Arm:
    """Spares the ranks that hold most of the data, and renames sentences with rarer tokens."""
    return replace(active(alpha, MODEL_STD, every=1), spares="frequent")


def dial(std: float) -> list[Arm]:
    return [temporary(1.5, std, DIAL_PERIOD, until) for until in DIAL]


def searched(alpha: float, std: float) -> list[Arm]:
    return [temporary(alpha, std, *pair) for pair in SEARCH]


@dataclass(frozen=True)
class Scale:
    """A model and task, trained in `speed` times fewer steps than the paper's."""

    base: Run
    speed: int
    evals: int | None

    def steps(self, full: int) -> int:
        return max(full // self.speed, 1)

    def vocab(self, factor: float) -> int:
        return round(self.base.shape.vocab * factor)

    def label(self, arm: Arm) -> str:
        """The arm's method in words, with k and N in this scale's steps."""
        if arm.spares != "nothing":
            return "ours" if arm.spares == "head" else "renamed by rarity"
        method = self.run(arm, 0).method
        if not (reset := method.reset):
            return method.name
        until = f", N {reset.until:,}" if reset.until else ""
        return f"{method.name}, scale {reset.reset_std:g}, k {reset.every:,}{until}"

    def run(self, arm: Arm, seed: int) -> Run:
        """The arm's run, named by its method and what sets it apart."""
        run = replace(
            self.base,
            shape=replace(self.base.shape, vocab=self.vocab(arm.vocab_factor)),
            seed=seed,
            alpha=arm.alpha,
            ambiguity=arm.ambiguity,
            weight_decay=arm.weight_decay,
            method=arm.method,
        )
        if reset := arm.method.reset:
            until = reset.until and self.steps(reset.until)
            run = run.using(every=self.steps(reset.every), until=until)
        if arm.spares == "head":
            run = run.using(keep_top=run.shape.vocab // 2 // 10)  # A tenth of each class.
        if arm.spares == "frequent":
            shares = np.arange(1, run.shape.vocab // 2 + 1) ** -arm.alpha
            shares /= shares.sum()
            top = int(np.searchsorted(shares.cumsum(), _FREQUENT_MASS)) + 1
            # About four in five sentences whose rarest token is the last one spared are renamed.
            run = run.using(keep_top=top, alias=float(f"{2 * shares[top - 1]:.0e}"))
        row, usual = run.row(), self.base.row()
        names = ("ambiguity", "vocab", "weight_decay", "every", "until", "reset_std")
        return run.named(["alpha", *(name for name in names if row[name] != usual[name]), "seed"])


SCALES = {
    "full": Scale(Run(), 1, None),
    # Of the small settings tried, this one's vanilla runs looked most like the full-size ones: the
    # transient peak needs a third layer, a larger vocabulary and a lower rate than the demo's.
    "small": Scale(
        Run(shape=Shape(vocab=4000, layers=3, batch=32, dropout=0.0, steps=6250), lr=3e-4), 10, 20
    ),
}
