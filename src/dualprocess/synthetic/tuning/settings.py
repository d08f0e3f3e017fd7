"""What `tune` can be asked."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ...common import shared_flags
from ...common.errors import InputError
from ...common.settings import setting
from ...corpora.config import ReadSettings
from .. import lab_flags as lab
from ..settings import TUNED, LabSettings

_MOST_VALUES = 12
_LEAST_STEPS = 20


@dataclass(frozen=True, kw_only=True)
class TuneSettings(ReadSettings, LabSettings):
    """Find the forgetting settings that give a wanted behaviour on the synthetic task.

    The winner is trained again on fresh seeds, beside vanilla and the control.
    """

    in_weights: float | None = setting(
        None,
        least=0,
        most=1,
        help="The frequent_in_weights to aim at. Without it, the highest dual is sought.",
    )
    unseen: float = setting(0.9, least=0, most=1, help="With --in-weights: keep unseen this high.")
    budget: float = setting(
        60.0, least=2, most=10_000, help="The most that may be trained to choose, in whole runs."
    )

    alpha: float = lab.alpha(TUNED.alpha)
    counts: Path | None = setting(None, help="A CSV file of token counts, in place of --alpha.")
    text: tuple[Path, ...] = setting(
        (), help="Files or folders whose words or events are counted, likewise."
    )
    vocab: int = lab.vocab(TUNED.shape.vocab)
    ambiguity: float = lab.ambiguity(TUNED.ambiguity)

    every: tuple[int, ...] = shared_flags.every((1, 10), help="The values of k to try.")
    until: tuple[int | None, ...] = setting(
        (),
        least=1,
        help="The values of N to try. By default 2%, 5% and 10% of the steps, and None.",
    )
    reset_std: tuple[float | Literal["init"], ...] = setting(
        (1.0, 0.7, 0.5, "init"),
        above=0,
        help="The scales of a reset to try; init is the model's own.",
    )
    keep_top: tuple[int, ...] = setting(
        (),
        least=0,
        help="The numbers of each class's commonest tokens to try sparing. By default none, and "
        "those that make up 80% of the data.",
    )

    steps: int = shared_flags.steps(TUNED.shape.steps)
    batch: int = lab.batch(TUNED.shape.batch)
    lr: float = lab.lr(TUNED.lr)
    layers: int = lab.layers(TUNED.shape.layers)
    dropout: float = lab.dropout(TUNED.shape.dropout)
    causal: bool = lab.causal(TUNED.shape.causal)
    seed: int = setting(0, least=0, help="The search's seed. The play-off takes the next ones.")
    fresh_seeds: int = setting(
        3, least=1, most=100, help="Seeds that confirm the winner, from seed + 100."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        lab.check_vocab(self.vocab)
        if self.has_events and not self.text:
            raise InputError("--group and --order need --text")
        if self.counts and self.text:
            raise InputError("give --counts or --text, not both")
        if (self.counts or self.text) and self.alpha != TUNED.alpha:
            raise InputError("--counts and --text take the place of --alpha; give only one")
        if self.in_weights is None and self.unseen != TuneSettings.unseen:
            raise InputError("--unseen needs --in-weights: the highest dual is sought without it")
        if self.steps < _LEAST_STEPS:
            raise InputError(f"a search needs at least {_LEAST_STEPS} steps, not {self.steps}")
        if not self.every or not self.reset_std:
            raise InputError("every and reset_std each need at least one value")
        for name in ("every", "until", "reset_std", "keep_top"):
            if len(getattr(self, name)) > _MOST_VALUES:
                raise InputError(f"{name} takes at most {_MOST_VALUES} values")
