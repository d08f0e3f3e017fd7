"""What `paper` can be asked."""

from dataclasses import dataclass
from typing import Literal

from ...common.errors import InputError
from ...common.settings import setting
from ..settings import SweepSettings

FIGURES = (1, 3, 4, 5, 8, 9, 10, 11, 12, 13)
PROBE_FIGURES = (2, 6, 7)
"""The paper's figures that are of real models, not of the synthetic task."""
PROBE_COMMAND = (
    "dualprocess probe multiberts --allow-pickle --layer 7 "
    "--tasks strategy cpos fpos dep depth dist"
)
_MOST_SEEDS = 100


@dataclass(frozen=True, kw_only=True)
class PaperSettings(SweepSettings):
    """Run the paper's synthetic experiments, draw its figures, and check its claims."""

    scale: Literal["small", "full"] = setting(
        "small", help="small takes under an hour of one core; full is the paper's size."
    )
    figures: tuple[int, ...] = setting(
        FIGURES, recorded=False, help="The paper's figures to make. They share their runs."
    )
    core: bool = setting(
        False,
        recorded=False,
        help="In place of the paper's figures, make our own: selective aliasing and a prior, "
        "beside vanilla, the control and temporary forgetting.",
    )
    runs: tuple[str, ...] = setting(
        (),
        recorded=False,
        help="Of those runs, train only the ones whose names match a pattern, such as "
        "'vanilla-alpha1.5-*'. The others can be added later.",
    )
    seed: tuple[int, ...] = setting(
        (),
        least=0,
        help="By default 0 1 2 at full scale, and 0 at small scale. A used folder takes more.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if real := sorted(set(self.figures) & set(PROBE_FIGURES)):
            raise InputError(f"figure {real[0]} is of real models. This draws it: {PROBE_COMMAND}")
        if not self.figures or set(self.figures) - set(FIGURES):
            raise InputError(
                f"figures takes the numbers of the synthetic ones: {' '.join(map(str, FIGURES))}"
            )
        if self.core and self.figures != FIGURES:
            raise InputError("give --core or --figures; one after the other can share a folder")
        if len(self.seed) > _MOST_SEEDS:
            raise InputError(f"{len(self.seed):,} seeds were given; the limit is {_MOST_SEEDS}")
        usual = (0, 1, 2) if self.scale == "full" else (0,)
        object.__setattr__(self, "seed", tuple(dict.fromkeys(self.seed or usual)))
