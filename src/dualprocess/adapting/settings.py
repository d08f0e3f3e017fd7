"""What `adapt` can be asked."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypeAlias

from ..common import shared_flags
from ..common.errors import InputError
from ..common.settings import changed, setting
from ..training.settings import (
    LanguageSettings,
    batch_flag,
    eval_size_flag,
    evals_flag,
    lr_flag,
    symbols_flag,
    vocab_flag,
)

Rule: TypeAlias = Literal["random", "shared", "pieces", "focus", "blend"]
DEFAULT_RULE: Rule = "blend"


@dataclass(frozen=True, kw_only=True)
class AdaptSettings(LanguageSettings):
    """Move a masked or causal language model to a new language or vocabulary.

    Trains new token tables while the body is frozen, and with --full-steps then everything.
    Several models or several --rows are compared in one report.
    """

    models: tuple[str, ...] = setting(
        (), positional=True, help="Hub names (NAME or NAME@REVISION) or folders."
    )
    rows: tuple[Rule, ...] = setting(
        (),
        help="How new rows start. random draws them all; shared copies those of tokens that the "
        "model has. The others copy too, and average for a new token: pieces its old pieces, focus "
        "the shared tokens that --text uses alike, and blend both; blend then fits how often "
        "each token is predicted. By default blend, or pieces with --undertrained.",
    )

    tokenizer: str | None = setting(
        None, help="The new tokenizer: a hub name or folder. By default one is trained on --text."
    )
    vocab: int = vocab_flag()
    symbols: bool = symbols_flag()
    add_tokens: Path | None = setting(
        None, help="Extend the model's tokenizer by this file's lines, and train only their rows."
    )
    undertrained: Path | None = setting(
        None,
        help="A results folder of `tokens`. Only its undertrained rows restart and are trained.",
    )

    steps: int = setting(300, least=1, most=10**9, help="Steps that train the tables alone.")
    lr: float = lr_flag(1e-3)
    full_steps: int = setting(0, least=0, most=10**9, help="Further steps that train everything.")
    full_lr: float = setting(1e-4, above=0, help="The highest learning rate of --full-steps.")
    weight_decay: float = setting(0.01, least=0, help="AdamW's weight decay, in --full-steps.")
    batch: int = batch_flag(16)
    length: int = setting(
        64, least=4, most=2**20, help="Tokens in a sequence. The default shrinks to fit a model."
    )
    evals: int = evals_flag(10)
    eval_size: int = eval_size_flag(128)
    floor: bool = setting(True, help="When several runs are compared, add an untrained body.")

    train: tuple[Path, ...] = setting(
        (),
        help="Masked models: treebanks in the old language, to fit a part-of-speech probe on.",
    )
    dev: tuple[Path, ...] = setting(
        (),
        help="Text to score on; by default the end of --text is held out. With --train, also "
        "treebanks in the new language, to score the probe on.",
    )
    sentences: int = setting(2_000, least=1, help="The most sentences of each side's treebanks.")
    allow_pickle: bool = shared_flags.allow_pickle(False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.models or not all(map(str.strip, self.models)):
            raise InputError("name a model to adapt, before any flag that takes several values")
        if not self.rows:
            object.__setattr__(self, "rows", ("pieces" if self.undertrained else DEFAULT_RULE,))
        if (given := changed(self, ["tokenizer", "add_tokens", "undertrained"]))[1:]:
            raise InputError(f"give {given[0]} or {given[1]}, not both")
        if given and (flags := changed(self, ["vocab", "symbols"])):
            raise InputError(f"{flags[0]} is for a new tokenizer; leave it out with {given[0]}")
        if not self.full_steps and (flags := changed(self, ["full_lr", "weight_decay"])):
            raise InputError(f"{flags[0]} needs --full-steps")
        if not self.train and changed(self, ["sentences"]):
            raise InputError("--sentences needs --train")
        for name in ("models", "rows"):
            object.__setattr__(self, name, tuple(dict.fromkeys(getattr(self, name))))
