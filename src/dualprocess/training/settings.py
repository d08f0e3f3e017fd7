"""What `pretrain`, `finetune` and `adapt` can be asked."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from ..common import shared_flags
from ..common.errors import InputError
from ..common.methods import refuse_idle_flags
from ..common.schedule import Schedule
from ..common.settings import changed, setting
from ..corpora.config import TextSettings

vocab_flag = partial(
    setting, 8_000, least=2, most=10_000_000, help="The most tokens that a new tokenizer may have."
)
symbols_flag = partial(setting, False, help="Take each space-separated symbol as one token.")
length_flag = partial(setting, least=4, most=2**20, help="Tokens in a sequence.")
batch_flag = partial(
    setting, least=1, most=2**20, help="Sequences in a step, over all processes together."
)
lr_flag = partial(setting, above=0, help="AdamW's highest learning rate. It then falls to zero.")
evals_flag = partial(
    setting,
    least=1,
    most=50,
    help="Evaluations after step 0's. Each is at two thirds of the next one's step.",
)
eval_size_flag = partial(
    setting, least=1, most=100_000, help="Held-out sequences in an evaluation."
)


@dataclass(frozen=True, kw_only=True)
class LanguageSettings(TextSettings):
    """What all three share. The defaults are pretraining's."""

    tokenizer: str | None = setting(None, help="A hub name or folder. By default one is trained.")

    steps: int = shared_flags.steps(2_000)
    batch: int = batch_flag(32)
    length: int = length_flag(64)
    lr: float = lr_flag(1e-3)
    warmup: float = setting(0.05, least=0, most=1, help="The share of steps in which --lr rises.")
    weight_decay: float = shared_flags.weight_decay(0.01)
    mask_rate: float = setting(
        0.15, above=0, below=1, help="The share of tokens that a masked model predicts."
    )
    seed: int = setting(0, least=0, help="Decides the order of the data and every random draw.")

    evals: int = evals_flag(12)
    eval_size: int = eval_size_flag(512)

    accumulate: int = setting(
        1, least=1, recorded=False, help="Split each process's batch in this many, to save memory."
    )
    bfloat16: bool = setting(
        True,
        recorded=False,
        help="Multiply in bf16 on a GPU that has it; for adapt's new rows, on such a CPU too.",
    )
    checkpoint_seconds: float = shared_flags.checkpoint_seconds(60.0)
    quiet: bool = shared_flags.quiet(False)

    @property
    def _needs_text(self) -> bool:
        return True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self._needs_text and not self.text:
            raise InputError("name the text to train on with --text")


@dataclass(frozen=True, kw_only=True)
class ForgettingSettings(LanguageSettings):
    """What pretraining and fine-tuning add: the rows to spare, and the tests of unseen tokens."""

    keep_top: int = setting(0, least=0, help="Spare this many of the commonest tokens.")
    keep_mass: float = setting(
        0.0, least=0, below=1, help="Spare the commonest tokens, up to this share of the text."
    )
    keep_file: Path | None = setting(
        None,
        help="Spare the ids in this file, such as the keep.txt that `tokens` writes. Spaces, "
        "commas or semicolons may part them, and # begins a comment.",
    )
    keep_special: bool = setting(True, help="Spare the mask and the other special tokens.")

    examples: int = setting(
        400, least=10, most=15_600, help="Prompts in a decoder's copying and syllogism tests."
    )
    unseen_std: float | Literal["init", "table"] | None = setting(
        None,
        above=0,
        help="The scale of the random vectors in evaluations: a number, the model's initial scale, "
        "or that of its table now. By default they are drawn as the run last drew its rows.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(flags := changed(self, ["keep_top", "keep_mass", "keep_file"])) > 1:
            raise InputError(f"give {flags[0]} or {flags[1]}, not both")


@dataclass(frozen=True, kw_only=True)
class PretrainSettings(ForgettingSettings):
    """Train a new masked or causal language model on your text, with or without forgetting.

    Saves the model, and at each evaluation a checkpoint that `dualprocess probe` reads.
    """

    size: Literal["tiny", "small", "base"] = setting(
        "tiny", help="4 layers of width 128, 6 of 384, or 12 of 768."
    )
    model_config: str | None = setting(
        None, help="In place of --size: a config.json, or a folder or hub name that has one."
    )
    causal: bool = setting(False, help="Predict the next token, not masked ones.")
    vocab: int = vocab_flag()
    symbols: bool = symbols_flag()
    new_tokens: Literal["unknown", "rows", "alias", "copy"] | None = setting(
        None,
        help="With --symbols --causal: how symbols outside the vocabulary are read and predicted. "
        "copy adds a head that points back at them, alias renames them in each sequence, rows "
        "gives them random rows, and unknown has one row for all.",
    )
    alias_order: Literal["context", "recent", "first", "random"] = setting(
        "context",
        absent="context",
        help="Aliases go by what followed the latest symbols before, by how recent a symbol is, by "
        "its first use, or at random.",
    )

    every: int | None = shared_flags.every(None)
    until: int | None = shared_flags.until(None)
    start: int = shared_flags.start(0)
    reset_std: float | Literal["init"] | None = setting(
        None,
        above=0,
        help="The scale of a reset's draw. By default init, the scale that the table starts at.",
    )
    table_lr: float | None = setting(
        None,
        above=0,
        help="A highest rate of the table's own, which rises and falls anew between resets.",
    )
    init_std: float | None = setting(
        None,
        above=0,
        help="The table's initial scale, if not the model's. 1 without resets is the control.",
    )
    reset_bias: bool = shared_flags.reset_bias(True)
    reset_optimizer: bool = shared_flags.reset_optimizer(True)

    def __post_init__(self) -> None:
        super().__post_init__()
        refuse_idle_flags(self, "pretrain")
        if not self.every and (flags := changed(self, ["table_lr", "keep_file"])):
            raise InputError(f"{flags[0]} needs --every: without it nothing is ever reset")
        schedule = Schedule(self.every, self.start, self.until) if self.every else None
        if schedule and not schedule.resets(self.steps):
            raise InputError(
                f"nothing would ever be reset: the first reset falls on step {schedule.first:,}; "
                "check --every, --start, --until and --steps"
            )
        if self.tokenizer and (flags := changed(self, ["symbols", "vocab"])):
            raise InputError(f"{flags[0]} is for a new tokenizer; leave it out with --tokenizer")
        if self.model_config and changed(self, ["size"]):
            raise InputError("give --size or --model-config, not both")
        if self.new_tokens and not (self.symbols and (self.causal or self.model_config)):
            raise InputError("--new-tokens needs --symbols and --causal")
        if self.new_tokens != "alias" and changed(self, ["alias_order"]):
            raise InputError("--alias-order needs --new-tokens alias")


@dataclass(frozen=True, kw_only=True)
class FinetuneSettings(ForgettingSettings):
    """Fine-tune a pretrained language model with probabilistic forgetting, and then its control.

    The token table stays as it is in both runs.
    """

    model: str = setting(positional=True, help="A hub name (NAME or NAME@REVISION) or a folder.")
    p: float = setting(
        0.03, least=0, most=1, help="The chance that a token gets a random row for a step."
    )
    prior: Path | None = setting(
        None,
        help="A results folder of `prior`, to draw those rows from. By default a prior is fitted "
        "to the model's own rows.",
    )
    reset_std: float | Literal["init"] | None = setting(
        None,
        above=0,
        help="Draw plain random rows of this scale instead, as the paper does; init is the model's "
        "initial one.",
    )
    keep_mass: float = setting(
        0.8, least=0, below=1, help="Spare the commonest tokens, up to this share of the text."
    )
    control: bool = setting(True, recorded=False, help="Also train the same run with p = 0.")

    tokenizer: str | None = setting(None, help="A hub name or folder. By default the model's.")
    allow_pickle: bool = shared_flags.allow_pickle(False)
    steps: int = shared_flags.steps(300)
    batch: int = batch_flag(4)
    length: int = length_flag(128)
    lr: float = lr_flag(1e-4)
    evals: int = evals_flag(3)
    eval_size: int = eval_size_flag(64)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.prior and self.reset_std:
            raise InputError("give --prior or --reset-std, not both")
