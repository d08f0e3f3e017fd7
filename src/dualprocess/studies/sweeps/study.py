"""A grid of synthetic runs."""

from os import PathLike

from ...common.settings import defaults, recorded
from ...results import Results
from ..reporting import reported
from .config import TrainSettings
from .grid import expand
from .running import Study, make_plan, run_study


@reported
def train(settings: TrainSettings, *, out: str | PathLike[str], device: str = "auto") -> Results:
    """Train the grid into the results folder `out`, or resume it, and write the report."""
    return run_study(grid_study(settings, device), settings, out)


def grid_study(settings: TrainSettings, device: str) -> Study:
    plan = make_plan(settings, device, evals=settings.evals, eval_size=settings.eval_size)
    return Study(expand(settings), plan, recorded(settings), defaults(settings))
