"""The runs of the paper's synthetic experiments. Steps are at full size until a `Scale` acts."""

from dataclasses import dataclass, field, replace

from ...common.methods import Method
from ...common.methods.resetting import Reset
from ..run import MODEL_STD, Run, Shape
from ..tasks.grammar import Grammar

SKEWS = (0.0, 1.0001, 1.2, 1.5)
STDS = (1.0, MODEL_STD)
"""The scales of a reset: that of the paper's experiments, and the model's own."""
PERIODS = (100, 1000, 5000)
DIAL = (1000, 5000, 10_000, 40_000)
DIAL_PERIOD = 100
SEARCH = ((100, 1000), (100, 10_000), (1000, 5000), (1000, 20_000))
"""The pairs of k and N that figure 5 chooses among."""
AMBIGUITIES = (0.0, 0.01, 0.1, 0.5)
VOCAB_FACTORS = (0.1, 1.0, 2.0)


@dataclass(frozen=True)
class Arm:
    """One condition, whatever the scale and the seed."""

    alpha: float
    ambiguity: float = Run.ambiguity
    vocab_factor: float = 1.0
    weight_decay: float = Run.weight_decay
    method: Method = field(default_factory=Method)
    spared_mass: float = 0.0
    """If set, resets spare the ranks that hold this share of the data, and the rest are aliased."""


def control(alpha: float) -> Arm:
    return Arm(alpha, method=Method(init_std=STDS[0]))


def active(alpha: float, std: float, every: int = 1000) -> Arm:
    return Arm(alpha, method=Method((Reset(every=every, reset_std=std),)))


def temporary(alpha: float, std: float, every: int = DIAL_PERIOD, until: int = 10_000) -> Arm:
    return Arm(alpha, method=Method((Reset(every=every, until=until, reset_std=std),)))


def own_scale(alpha: float) -> Arm:
    """Our best way to a dual process with no row drawn above the model's own scale."""
    return replace(active(alpha, MODEL_STD, every=1), spared_mass=0.87)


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
        if arm.spared_mass:
            grammar = Grammar(vocab=run.shape.vocab, alpha=arm.alpha, seed=0, ambiguity=0)
            top = grammar.ranks_holding(arm.spared_mass)
            # About four in five sentences whose rarest token is the last one spared are renamed.
            run = run.using(keep_top=top, alias=float(f"{2 * grammar.probabilities[top - 1]:.0e}"))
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
