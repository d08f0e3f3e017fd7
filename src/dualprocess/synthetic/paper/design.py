"""The runs of the paper's synthetic experiments. Steps are at full size until a `Scale` acts."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from ..run import MODEL_STD, Run, Shape

SKEWS = (0.0, 1.0001, 1.2, 1.5)
ZIPF_SKEWS = SKEWS[1:]
"""Those with a head and a tail."""
OUTER_SKEWS = (1.0001, 1.5)
"""Those at which the claims about ambiguity and vocabulary are judged."""
AMBIGUITIES = (0.0, 0.01, 0.1, 0.5)
VOCAB_FACTORS = (0.1, 1.0, 2.0)
ACTIVE_PERIOD = 1000
ALIAS_RATE = 0.3
_FREQUENT_MASS = 0.87

Pair = tuple[int, int]
"""The k and N of temporary forgetting."""


@dataclass(frozen=True)
class Resets:
    """One way to carry out active and temporary forgetting, with the k and N that it is run at."""

    is_authors: bool
    """Whether it follows the authors' code. If not, it has the defaults of `train`."""
    std: float
    search: tuple[Pair, ...]
    """The pairs among which figure 5 chooses."""
    usual: Pair
    """The pair in every other figure."""
    dial_period: int
    dial_ends: tuple[int, ...]
    """The values of N in figure 4."""

    @property
    def words(self) -> str:
        whose = "the authors'" if self.is_authors else "the lab's"
        return f"{whose} resets at scale {self.std:g}"

    def active(self, alpha: float) -> "Arm":
        return Arm(alpha, "active", resets=self, k=ACTIVE_PERIOD)

    def temporary(self, alpha: float, pair: Pair | None = None) -> "Arm":
        k, n = pair or self.usual
        return Arm(alpha, "temporary", resets=self, k=k, n=n)

    def searched(self, alpha: float) -> list["Arm"]:
        return [self.temporary(alpha, pair) for pair in self.search]

    def dial(self) -> list["Arm"]:
        return [self.temporary(1.5, (self.dial_period, n)) for n in self.dial_ends]

    def flags(self, k: int, n: int | None) -> dict[str, Any]:
        """The flags of `train` for resets every `k` steps, up to step `n` or to the end."""
        if not self.is_authors:
            return {"every": k, "until": n, "reset_std": self.std}
        return {
            "every": k,
            "until": None if n is None else n + 1,  # The last reset may fall on step N itself.
            "reset_std": self.std,
            "keep_special": False,
            "reset_bias": False,
            "reset_optimizer": False,
            "restart_optimizer": n is not None,
        }


AUTHORS = Resets(
    is_authors=True,
    std=1.0,
    search=((10, 500), (250, 500), (250, 2000), (1000, 2500)),
    usual=(250, 2000),  # The search's best at alpha 1.5, at the paper's size.
    dial_period=1000,
    dial_ends=(2500, 10_000, 40_000),
)
"""What `paper` trains. Each pair of k and N is from one of the authors' grids."""
AUTHORS_AT_INITIAL_SCALE = replace(AUTHORS, std=MODEL_STD)
LABS = Resets(
    is_authors=False,
    std=1.0,
    search=((100, 1000), (100, 10_000), (1000, 5000), (1000, 20_000)),
    usual=(100, 1000),
    dial_period=100,
    dial_ends=(1000, 5000, 10_000, 40_000),
)
"""`paper` does not train these, but draws and judges those that a folder holds."""
LABS_AT_INITIAL_SCALE = replace(LABS, std=MODEL_STD)
ALL_RESETS = (AUTHORS, AUTHORS_AT_INITIAL_SCALE, LABS, LABS_AT_INITIAL_SCALE)


@dataclass(frozen=True)
class Arm:
    """One condition, whatever the scale and the seed.

    `aliasing` spares the paper's head, redraws the other rows at every step, and aliases at a flat
    rate. `by_rarity` spares the ranks that hold most of the data, and aliases rarer tokens.
    `prior` is the vanilla run, with its untrained rows drawn from a learnt prior.
    """

    alpha: float
    kind: Literal["vanilla", "control", "active", "temporary", "aliasing", "by_rarity", "prior"] = (
        "vanilla"
    )
    ambiguity: float = Run.ambiguity
    vocab_factor: float = 1.0
    weight_decay: float = Run.weight_decay
    resets: Resets | None = None
    k: int | None = None
    n: int | None = None


METHOD_NAMES = {
    "vanilla": "vanilla",
    "control": "control: starts at scale 1",
    "active": "active forgetting",
    "temporary": "temporary forgetting",
    "aliasing": "selective aliasing",
    "by_rarity": "selective aliasing, by rarity",
    "prior": "vanilla with a prior",
}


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

    def schedule(self, arm: Arm) -> str:
        """The arm's k and N in this scale's steps, as in `k 250, N 500`."""
        parts = {"k": arm.k, "N": arm.n}
        return ", ".join(f"{name} {self.steps(x):,}" for name, x in parts.items() if x)

    def run(self, arm: Arm, seed: int) -> Run:
        """The arm's run, named by its method and what sets it apart."""
        run = replace(
            self.base,
            shape=replace(self.base.shape, vocab=self.vocab(arm.vocab_factor)),
            seed=seed,
            alpha=arm.alpha,
            ambiguity=arm.ambiguity,
            weight_decay=arm.weight_decay,
        )
        run = run.using(**self._flags(arm))
        row, usual = run.row(), self.base.row()
        apart = ["ambiguity", "vocab", "weight_decay", "every", "until", "reset_std", "alias"]
        run = run.named(["alpha", *(name for name in apart if row[name] != usual[name]), "seed"])
        if arm.resets and arm.resets.is_authors:
            run = replace(run, name=run.name.replace("-", "-authors-", 1))
        return run.with_prior() if arm.kind == "prior" else run

    def _flags(self, arm: Arm) -> dict[str, Any]:
        ranks = self.vocab(arm.vocab_factor) // 2
        each_step = {"every": 1, "reset_std": MODEL_STD}
        if arm.resets and arm.k:
            return arm.resets.flags(self.steps(arm.k), arm.n and self.steps(arm.n))
        if arm.kind == "aliasing":
            return each_step | {"keep_top": ranks // 10, "alias_rate": ALIAS_RATE}
        if arm.kind == "by_rarity":
            shares = np.arange(1, ranks + 1) ** -arm.alpha
            shares /= shares.sum()
            top = int(np.searchsorted(shares.cumsum(), _FREQUENT_MASS)) + 1
            # About four in five sentences whose rarest token is the last one spared get aliases.
            return each_step | {"keep_top": top, "alias": float(f"{2 * shares[top - 1]:.0e}")}
        return {"init_std": AUTHORS.std} if arm.kind == "control" else {}


SCALES = {
    "full": Scale(Run(), 1, None),
    # Of the small settings tried, this one's vanilla runs looked most like the full-size ones: the
    # transient peak needs a third layer, a larger vocabulary and a lower rate than the demo's.
    "small": Scale(
        Run(shape=Shape(vocab=4000, layers=3, batch=32, dropout=0.0, steps=6250), lr=3e-4), 10, 20
    ),
}
