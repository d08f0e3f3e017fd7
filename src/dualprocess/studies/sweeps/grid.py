"""From a grid of settings to named runs."""

from dataclasses import fields
from itertools import product
from typing import Any

from ...synthetic.config import Run, Shape
from .config import TrainSettings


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
