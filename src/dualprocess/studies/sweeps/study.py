"""A grid of synthetic runs."""

from dataclasses import fields
from itertools import product
from os import PathLike
from typing import Any

from ...common.settings import defaults, recorded
from ...results import Results
from ...synthetic.config import Run, Shape
from ..reporting import reported
from .config import TrainSettings
from .running import Study, make_plan, run_study


@reported
def train(settings: TrainSettings, *, out: str | PathLike[str], device: str = "auto") -> Results:
    """Train the grid into the results folder `out`, or resume it, and write the report."""
    return run_study(grid_study(settings, device), settings, out)


def grid_study(settings: TrainSettings, device: str) -> Study:
    plan = make_plan(settings, device, evals=settings.evals, eval_size=settings.eval_size)
    return Study(expand(settings), plan, recorded(settings), defaults(settings))


def expand(settings: TrainSettings) -> list[Run]:
    """One run for each distinct combination, named by its method and the settings that vary."""
    axes = settings._axes()
    combinations = (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))
    runs = list(dict.fromkeys(_run(vars(settings) | chosen) for chosen in combinations))
    rows = [run.row() for run in runs]
    varying = [name for name in axes if len({row[name] for row in rows} - {None}) > 1]
    if "until" not in varying and any(settings.keep_top) and len(set(settings.until)) > 1:
        varying.append("until")  # `selective` does not say whether it stops.
    return [run.named(varying) for run in runs]


def _run(values: dict[str, Any]) -> Run:
    if values["reset_std"] == "init":
        values["reset_std"] = values["init_std"]
    shape = Shape(**{spec.name: values[spec.name] for spec in fields(Shape)})
    own = {spec.name: values[spec.name] for spec in fields(Run) if spec.name in values}
    return Run(shape=shape, **own).using(**values)
