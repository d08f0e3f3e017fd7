"""What `adapt` can be asked."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, TypeAlias

from ..common import shared_flags
from ..common.errors import InputError
from ..common.settings import changed, setting
from ..training.settings import LanguageSettings

Rule: TypeAlias = Literal["random", "shared", "pieces", "focus", "blend", "prior"]
DEFAULT_RULE: Rule = "blend"
TABLE_LR, VOCAB = 1e-3, 8_000
_FOR_NEW_ROWS = {"batch": 8, "evals": 3, "eval_size": 64}
_FOR_WHOLE_TABLES = {"batch": 16, "evals": 10, "eval_size": 128}


@dataclass(frozen=True, kw_only=True)
class AdaptSettings(LanguageSettings):
    """Give a masked or causal language model tokens for a new language or field.

    Extends its tokenizer, and trains the new rows while all else is frozen. --vocab, --symbols or
    --tokenizer replace the vocabulary instead, and --full-steps then trains everything.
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
        "each token is predicted. prior draws rows that the model can copy at once, but that mean "
        "nothing. By default blend; with --undertrained pieces, or prior if there is no --text.",
    )

    extend: int | None = setting(
        None,
        least=1,
        most=1_000_000,
        help="How many tokens to learn from --text. By default as many as the steps can train.",
    )
    tokenizer: str | None = setting(None, help="Move to this tokenizer: a hub name or folder.")
    vocab: int | None = setting(
        None,
        least=2,
        most=10_000_000,
        help="Replace the vocabulary by one of this many tokens, trained on --text.",
    )
    symbols: bool = setting(
        False, help="Replace it by the commonest space-separated symbols: 8,000, or --vocab."
    )
    add_tokens: Path | None = setting(
        None, help="Extend the model's tokenizer by this file's lines, in place of learned tokens."
    )
    undertrained: Path | None = setting(
        None,
        help="A results folder of `tokens`. Only its undertrained rows restart, and with --text "
        "are trained.",
    )

    steps: int = setting(300, least=1, most=10**9, help="Steps that train the new rows alone.")
    lr: float | None = setting(  # type: ignore[assignment]
        None,
        above=0,
        help="Their highest learning rate. By default 0.001, or for a causal model that keeps its "
        "old rows one that suits their scale and --steps.",
    )
    full_steps: int = setting(0, least=0, most=10**9, help="Further steps that train everything.")
    full_lr: float = setting(1e-4, above=0, help="The highest learning rate of --full-steps.")
    weight_decay: float = setting(0.01, least=0, help="AdamW's weight decay, in --full-steps.")
    batch: int | None = setting(  # type: ignore[assignment]
        None, least=1, most=2**20, help="Sequences in a step: 8, or 16 for another vocabulary."
    )
    length: int = setting(
        64, least=4, most=2**20, help="Tokens in a sequence. The default shrinks to fit a model."
    )
    evals: int | None = setting(  # type: ignore[assignment]
        None,
        least=1,
        most=50,
        help="Evaluations after step 0's: 3, or 10 for another vocabulary. The best is saved.",
    )
    eval_size: int | None = setting(  # type: ignore[assignment]
        None,
        least=1,
        most=100_000,
        help="Held-out sequences in an evaluation: 64, or 128 for another vocabulary.",
    )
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

    @property
    def _needs_text(self) -> bool:
        return not self.undertrained

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.models or not all(map(str.strip, self.models)):
            raise InputError("name a model to adapt, before any flag that takes several values")
        if not self.text and (flags := changed(self, ["steps", "full_steps", "lr"])):
            raise InputError(f"{flags[0]} needs --text: without it nothing is trained")
        if not self.rows:
            repairing = "pieces" if self.text else "prior"
            object.__setattr__(self, "rows", (repairing if self.undertrained else DEFAULT_RULE,))
        given = changed(self, ["extend", "tokenizer", "add_tokens", "undertrained"])
        if len(given) > 1:
            raise InputError(f"give {given[0]} or {given[1]}, not both")
        if given and (flags := changed(self, ["vocab", "symbols"])):
            raise InputError(f"{flags[0]} is for a new tokenizer; leave it out with {given[0]}")
        if not self.full_steps and (flags := changed(self, ["full_lr", "weight_decay"])):
            raise InputError(f"{flags[0]} needs --full-steps")
        if not self.train and changed(self, ["sentences"]):
            raise InputError("--sentences needs --train")
        for name in ("models", "rows"):
            object.__setattr__(self, name, tuple(dict.fromkeys(getattr(self, name))))


def completed(settings: AdaptSettings) -> AdaptSettings:
    """`settings`, with the sizes that were left open."""
    learns_vocabulary = settings.vocab or settings.symbols
    usual: dict[str, Any] = _FOR_NEW_ROWS
    if learns_vocabulary:
        usual = _FOR_WHOLE_TABLES | {"vocab": VOCAB}
    elif settings.tokenizer:
        usual = _FOR_WHOLE_TABLES
    left_open = {name: value for name, value in usual.items() if getattr(settings, name) is None}
    return replace(settings, **left_open)
