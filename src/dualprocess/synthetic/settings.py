"""The settings of `demo` and `train`, and what `paper` and `tune` share with them."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import product
from typing import Any, Literal

from ..common import shared_flags
from ..common.errors import InputError
from ..common.methods import Reset, refuse_idle_flags
from ..common.settings import Settings, recorded, setting
from . import lab_flags as lab
from .own_code import Code
from .run import MODEL_STD, Run, Shape

MOST_RUNS = 10_000
TUNED = Run(shape=Shape(vocab=2000, layers=2, batch=32, dropout=0.0, steps=5000), lr=1e-3)
"""The task and model that `tune` searches on by default."""


class Unset(tuple):
    """A default that gives way to the task's or the model's own."""


@dataclass(frozen=True, kw_only=True)
class LabSettings(Settings):
    """How runs are carried out. These may change when a folder is resumed."""

    engine: Literal["auto", "native", "compiled", "plain"] = setting(
        "auto",
        recorded=False,
        help="auto is native on a CPU and compiled on a GPU; plain is the slow reference.",
    )
    bfloat16: bool = setting(
        True, recorded=False, help="Multiply in bf16 where the device is faster so."
    )
    checkpoint_seconds: float = shared_flags.checkpoint_seconds(15.0)
    quiet: bool = shared_flags.quiet(False)


@dataclass(frozen=True, kw_only=True)
class SweepSettings(LabSettings):
    """Where the runs of a sweep are carried out. These too may change on resuming."""

    cluster: Literal["local", "slurm"] | None = setting(
        None,
        recorded=False,
        help="Share the runs among jobs: on this machine's GPUs or cores, or on SLURM.",
    )
    jobs: int | None = setting(
        None,
        least=1,
        most=1000,
        recorded=False,
        help="How many jobs. By default one per GPU, or on SLURM one per 48 runs.",
    )
    job_minutes: int = setting(
        240, least=3, recorded=False, help="A SLURM job's time limit. It is requeued to go on."
    )
    sbatch: tuple[str, ...] = setting(
        (), recorded=False, help="SLURM options, such as partition=gpu gpus-per-node=1."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.jobs and not self.cluster:
            raise InputError("--jobs needs --cluster")
        if self.sbatch and self.cluster != "slurm":
            raise InputError("--sbatch needs --cluster slurm")
        for option in self.sbatch:
            if not re.fullmatch(r"[a-z][a-z_-]*=.+", option):
                raise InputError(f"an sbatch option is NAME=VALUE, without dashes; not {option!r}")
            if option.startswith("time="):
                raise InputError("set a job's time with --job-minutes, so it can requeue in time")


@dataclass(frozen=True, kw_only=True)
class DemoSettings(LabSettings):
    """Train three small models and learn a prior, to compare memory with reading the context."""

    seed: int = lab.seed(Run.seed)


@dataclass(frozen=True, kw_only=True)
class TrainSettings(SweepSettings):
    """Train on a synthetic task: the paper's, at its size, by default.

    A setting that is given several values makes a grid, with a run for each combination.
    """

    task: Code = setting(
        Run.task,
        absent="grammar",
        help="grammar, labels, or FILE.py:NAME of a LabTask. A task may have its own defaults "
        "for --alpha, --vocab and --ambiguity.",
    )
    option: tuple[str, ...] = setting(
        (), help="The task's own settings, as NAME=VALUE or NAME=VALUE,VALUE."
    )
    model: Code | None = setting(
        None, help="FILE.py:NAME of what makes a torch module, to train in place of BERT."
    )
    alpha: tuple[float, ...] = lab.alpha(Unset([Run.alpha]))
    vocab: tuple[int, ...] = lab.vocab(Unset([Shape.vocab]))
    ambiguity: tuple[float, ...] = lab.ambiguity(Unset([Run.ambiguity]))
    every: tuple[int | None, ...] = shared_flags.every((None,))
    until: tuple[int | None, ...] = shared_flags.until((None,))
    reset_std: tuple[float | Literal["init"], ...] = shared_flags.reset_std((Reset.reset_std,))
    init_std: tuple[float, ...] = setting(
        Unset([MODEL_STD]),
        above=0,
        help="The token table's initial scale. 1 without resets is the control.",
    )
    keep_top: tuple[int, ...] = setting(
        (0,), least=0, help="Spare this many of the commonest tokens; in grammar, of each class."
    )
    start: int = shared_flags.start(Reset.start)
    keep_special: bool = shared_flags.keep_special(Reset.keep_special)
    reset_bias: bool = shared_flags.reset_bias(Reset.reset_bias)
    reset_optimizer: bool = shared_flags.reset_optimizer(Reset.reset_optimizer)
    restart_optimizer: bool = setting(
        Reset.restart_optimizer,
        absent=False,
        help="Start AdamW anew for every weight at each reset, as the paper's authors do in "
        "temporary forgetting.",
    )
    alias_rate: tuple[float | None, ...] = setting(
        (None,),
        above=0,
        most=1,
        absent=(None,),
        help="Give aliases to the tokens of this share of all sentences, whatever the tokens are.",
    )
    alias_start: int = setting(0, least=0, absent=0, help="The step at which --alias-rate begins.")
    alias: tuple[float | None, ...] = setting(
        (None,),
        above=0,
        absent=(None,),
        help="Give aliases to a sentence's tokens with chance ALIAS / (ALIAS + its rarest token's "
        "share of the data).",
    )
    seed: tuple[int, ...] = lab.seed((Run.seed,))

    steps: int | tuple[int, ...] = shared_flags.steps(
        Shape.steps, help="Optimizer steps in a run. A used folder goes on to a larger number."
    )
    batch: int | tuple[int, ...] = lab.batch(Shape.batch)
    lr: float | tuple[float, ...] = lab.lr(Run.lr)
    weight_decay: float | tuple[float, ...] = shared_flags.weight_decay(Run.weight_decay)
    layers: int | tuple[int, ...] = lab.layers(Shape.layers)
    width: int | tuple[int, ...] = setting(
        Shape.width, least=2, help="The size of embeddings and hidden states."
    )
    heads: int | tuple[int, ...] = setting(Shape.heads, least=1, help="Attention heads in a layer.")
    feed_forward: int | tuple[int, ...] = setting(
        Shape.feed_forward, least=1, help="The feed-forward layers' size."
    )
    dropout: float | tuple[float, ...] = lab.dropout(Shape.dropout)
    causal: bool = lab.causal(Shape.causal)

    evals: int | None = setting(
        None,
        least=1,
        most=10_000,
        help="Evaluations in a run, densest early on. By default one per 300 steps, from 4 to 80.",
    )
    eval_size: int = setting(500, least=1, most=100_000, help="Sentences in an evaluation set.")
    prior: bool = setting(
        False,
        recorded=False,
        help="After each run, learn a prior for its frozen model, draw the held-out and the rarest "
        "tokens' embeddings from it, and record that as RUN+prior. A finished folder takes it too.",
    )
    keep_weights: bool = setting(
        False, absent=False, help="Save the weights at each evaluation, for export(..., step=)."
    )

    def __post_init__(self) -> None:
        # No type describes an unset default, or a class given as code. So these are set aside
        # while the other fields are converted.
        kept = {n: value for n, value in vars(self).items() if isinstance(value, Unset)}
        code = {n: value for n in ("task", "model") if callable(value := getattr(self, n))}
        vars(self).update(dict.fromkeys(code, ""))
        if isinstance(self.option, Mapping):
            vars(self)["option"] = [_option(*item) for item in self.option.items()]
        super().__post_init__()
        vars(self).update(kept | code)
        for spec in fields(self):
            if (values := getattr(self, spec.name)) == () and spec.default != ():
                raise InputError(f"{spec.name} needs at least one value")
            is_number = type(spec.default) in (int, float)
            if is_number and isinstance(values, tuple) and len(values) == 1:
                vars(self)[spec.name] = values[0]
        check_grid(self._axes())
        for vocab in self.vocab if self.task == Run.task else ():
            lab.check_vocab(vocab)
            lab.check_keep_top(max(self.keep_top), vocab)
        sizes: dict[str, Any] = {"width": [self.width], "heads": [self.heads]} | self._axes()
        for width, heads in product(sizes["width"], sizes["heads"]):
            if width % heads:
                raise InputError(f"width ({width}) must be a multiple of heads ({heads})")
        refuse_idle_flags(self, "train")

    def _axes(self) -> dict[str, Any]:
        """The settings that have several values, or may have. `option` is not yet among them."""
        return {n: x for n, x in recorded(self).items() if isinstance(x, tuple) and n != "option"}


def check_grid(axes: Mapping[str, Sequence[Any]]) -> None:
    if (count := math.prod(map(len, axes.values()))) > MOST_RUNS:
        raise InputError(f"the grid has {count:,} combinations; the limit is {MOST_RUNS:,}")


def _option(name: str, values: Any) -> str:
    several = values if isinstance(values, list | tuple | range) else [values]
    return f"{name}={','.join(map(str, several))}"
