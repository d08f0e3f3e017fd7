"""What `dualprocess probe` can be asked."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from ..common import shared_flags
from ..common.errors import InputError
from ..common.settings import Settings, setting
from .tasks import TASKS

if TYPE_CHECKING:
    TaskName = str
else:
    TaskName = Literal[*TASKS, "syllogism"]  # The syllogism fits no probe.
SLOTS = ("<noun>", "<adj>")
TEMPLATES = ("The <noun> is <adj> .",)

_FULL = {"sentences": None, "dev_sentences": None, "examples": 1_500}
_QUICK = {"sentences": 2_000, "dev_sentences": 400, "examples": 400}


@dataclass(frozen=True, kw_only=True)
class ProbeSettings(Settings):
    """Show whether a model reads a word's role from its context or from its weights.

    Fits a linear probe to every layer of each model or checkpoint, and writes a report.
    """

    models: tuple[str, ...] = setting(
        (),
        positional=True,
        help="Hub names (NAME or NAME@REVISION), model folders, folders of checkpoints, the series "
        "multiberts or pythia:SIZE, or patterns with {seed}, {step} or {thousands}.",
    )
    tasks: tuple[TaskName, ...] = setting(("strategy",), help="What to probe for.")
    train: tuple[Path, ...] = setting(
        (),
        help="Files or folders to fit the probes on. Each task takes the first format among them "
        "that has its annotation. By default UD English EWT, downloaded once.",
    )
    dev: tuple[Path, ...] = setting(
        (), help="Files or folders to score on. By default a tenth held out of --train."
    )
    quick: bool = setting(
        False, help="A first look: 2,000 sentences, 400 dev sentences and 400 examples."
    )
    sentences: int | None = setting(
        None, least=1, help="Fit on a random sample of this many sentences. By default on all."
    )
    dev_sentences: int | None = setting(
        None, least=1, help="Score on a random sample of this many sentences. By default on all."
    )
    examples: int | None = setting(
        None,
        least=10,
        most=1_000_000,
        help="Sentences in each templated or generated set; 1,500 by default.",
    )
    templates: tuple[str, ...] = setting(
        TEMPLATES,
        help="Sentences for strategy, each with <noun> and <adj> once. With the default, the "
        "verdict rests on twelve English ones. Of your own, give six or more, in both orders.",
    )
    tags: tuple[str, ...] = setting(
        ("NOUN", "ADJ"), help="The two tags, coarse or fine, whose words fill <noun> and <adj>."
    )
    list_size: int = setting(
        1_500,
        least=1,
        help="Words in each head and tail list; at most a third of the rarer tag's words.",
    )
    unseen_std: float | Literal["init", "table"] | None = setting(
        None,
        above=0,
        help="The scale of the random vectors that stand for unseen tokens: a number, the model's "
        "initial scale, or that of its embeddings now. By default the scale at which pretrain "
        "last drew rows, else init.",
    )
    layer: int | None = setting(
        None,
        least=0,
        recorded=False,
        help="Read the verdict and the curves through training at this layer; the paper takes 7. "
        "By default the best on --dev. All layers are probed anyway, so a rerun may change it.",
    )
    margin: float = setting(
        0.01,
        least=0,
        below=1,
        help="A task is pushed down to the earliest layer that scores within this of the best.",
    )
    model_seeds: tuple[int, ...] = setting((), least=0, help="The seeds of a series to probe.")
    model_steps: tuple[int, ...] = setting((), least=0, help="The steps of a series to probe.")
    tokenizer: str | None = setting(
        None, help="A hub name or folder, for models that were saved without their tokenizer."
    )
    allow_pickle: bool = shared_flags.allow_pickle(False)
    seed: int = setting(0, least=0, help="Decides the samples, examples and random vectors.")
    quiet: bool = shared_flags.quiet(False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.models or not all(map(str.strip, self.models)):
            raise InputError("name a model to probe, before any flag that takes several values")
        if not self.tasks or not self.templates:
            raise InputError("tasks and templates each need at least one value")
        if self.layer is not None and "strategy" not in self.tasks:
            raise InputError("--layer is for the task strategy; other tasks are shown by layer")
        if self.dev and not self.train:
            raise InputError("dev needs train: name the corpus to fit the probes on as well")
        if len(self.tags) != 2 or self.tags[0] == self.tags[1]:
            raise InputError(f"tags takes two different tags, not {' '.join(self.tags) or 'none'}")
        for template in self.templates:
            if any(template.count(slot) != 1 for slot in SLOTS):
                raise InputError(
                    f"the template {template!r} must hold <noun> and <adj> once each; "
                    "put quotes around a template"
                )
        for name, default in (_QUICK if self.quick else _FULL).items():
            if getattr(self, name) is None:
                object.__setattr__(self, name, default)
        for name in ("models", "tasks", "train", "dev", "model_seeds", "model_steps"):
            object.__setattr__(self, name, tuple(dict.fromkeys(getattr(self, name))))
