"""What `prior` can be asked."""

from dataclasses import dataclass
from pathlib import Path

from ..common import shared_flags
from ..common.errors import InputError
from ..common.settings import Settings, setting
from ..corpora.config import DEFAULT_FIELD
from ..training.settings import LanguageSettings, batch_flag

_PASSAGES = Path(__file__).parent


@dataclass(frozen=True, kw_only=True)
class PriorSettings(Settings):
    """Learn how to draw new tokens that a causal or masked language model can use at once.

    The model is not changed. Pass the results folder to add_tokens, as its prior.
    """

    model: str = setting(positional=True, help="A hub name (NAME or NAME@REVISION) or a folder.")
    text: tuple[Path, ...] = setting(
        (),
        help="Files or folders like the text that the new tokens will stand in. Its end is held "
        "out. By default, English passages that come with the package.",
    )
    field: str = shared_flags.field(DEFAULT_FIELD)
    steps: int = shared_flags.steps(200)
    batch: int = batch_flag(3)
    lr: float = setting(
        0.02, above=0, help="Adam's highest learning rate, in standard deviations of the rows."
    )
    seed: int = setting(0, least=0, help="Decides the order of the text and every random draw.")

    bfloat16: bool = setting(
        True, recorded=False, help="Multiply in bf16 where the device has it and the model allows."
    )
    allow_pickle: bool = shared_flags.allow_pickle(False)
    checkpoint_seconds: float = shared_flags.checkpoint_seconds(60.0)
    quiet: bool = shared_flags.quiet(False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.model.strip():
            raise InputError("name the model to learn a prior for")
        if self.field != DEFAULT_FIELD and not self.text:
            raise InputError("--field needs --text")


def trainer_settings(settings: PriorSettings, length: int) -> LanguageSettings:
    """The settings in the trainer's terms, for sequences of `length` tokens."""
    return LanguageSettings(
        text=settings.text or (_PASSAGES / "train.jsonl",),
        dev=() if settings.text else (_PASSAGES / "dev.jsonl",),
        field=settings.field,
        steps=settings.steps,
        batch=settings.batch,
        length=length,
        lr=settings.lr,
        warmup=0.02,
        seed=settings.seed,
        evals=1,
        eval_size=64,
        bfloat16=settings.bfloat16,
        checkpoint_seconds=settings.checkpoint_seconds,
        quiet=settings.quiet,
    )
