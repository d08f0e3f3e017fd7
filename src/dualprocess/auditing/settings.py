"""What `dualprocess tokens` can be asked."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..common import shared_flags
from ..common.errors import InputError
from ..common.settings import changed, setting
from ..corpora.config import ReadSettings

_NEED_TEXT = ("field", "measure", "length", "unseen_std", "keep_mass")


@dataclass(frozen=True, kw_only=True)
class TokensSettings(ReadSettings):
    """List the tokens that a model has not learnt, and those that it leans on.

    Scores every token's embedding, checks the worst with prompts, and writes tokens.csv.
    """

    model: str = setting(
        "",
        positional=True,
        help="A hub name (NAME or NAME@REVISION), a model's folder, or a series as for probe.",
    )
    text: tuple[Path, ...] = setting(
        (), help="Files or folders of your own text, in which tokens are counted and measured."
    )
    verify: int | None = setting(
        None,
        least=0,
        help="How many of the worst ordinary tokens get prompts. By default 2% of them, or all "
        "that look untrained, from 50 to 5,000.",
    )
    measure: int | None = setting(
        None,
        least=0,
        help="How many tokens of --text have their row replaced. By default from 30 to 1,000, the "
        "fewer the larger the model.",
    )
    length: int = setting(32, least=4, most=4_096, help="The most tokens in a measured passage.")
    unseen_std: float | Literal["init", "table"] | None = setting(
        None,
        above=0,
        help="The scale of the random rows: a number, the model's initial scale, or that of its "
        "embeddings now. By default the scale at which pretrain last drew rows, else init.",
    )
    keep_mass: float = setting(
        0.8,
        least=0,
        most=1,
        help="keep.txt holds the commonest tokens, up to this share of --text.",
    )
    model_seeds: tuple[int, ...] = setting((), least=0, help="The one seed of a series to read.")
    model_steps: tuple[int, ...] = setting((), least=0, help="The steps of a series to read.")
    tokenizer: str | None = setting(
        None, help="A hub name or folder, for a model that was saved without its tokenizer."
    )
    allow_pickle: bool = shared_flags.allow_pickle(False)
    seed: int = setting(0, least=0, help="Decides the samples and the random rows.")
    quiet: bool = shared_flags.quiet(False)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.model.strip():
            raise InputError("name a model, before any flag that takes several values")
        if not self.text and self.has_events:
            raise InputError(f"--{'group' if self.group else 'order'} needs --text")
        if not self.text and (flags := changed(self, _NEED_TEXT)):
            raise InputError(f"{flags[0]} needs --text")
