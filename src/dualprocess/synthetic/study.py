"""`demo` and `train`: six small runs that show the dual process, or a grid of any."""

from ast import literal_eval
from dataclasses import MISSING, fields, replace
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Any, get_type_hints

from ..common.errors import InputError
from ..common.settings import absent_values, changed, convert, recorded
from ..results import Results
from ..results.folder_format import MANIFEST
from ..results.notes import fits, read_manifest
from .checks import checked_digests, model_std
from .own_code import anchored, label
from .own_model import model_flags
from .run import MODEL_FLAGS, MODEL_STD, TASK_FLAGS, Run, Shape
from .settings import DEMO, DemoSettings, SweepSettings, TrainSettings, Unset, check_grid
from .sweeps.running import Study, make_plan, run_study
from .tasks import task_class, task_fields

_COLUMNS = ("run", "status", "last_step", "examples")
_DEMO_EVALS, _DEMO_EVAL_SIZE = 12, 500
_DEMO_RUNS: dict[str, dict[str, float]] = {
    "vanilla": {},
    "control": {"init_std": 1.0},
    "active": {"every": 1},
    "temporary": {"every": 1, "until": 500},
    "selective": {"every": 1, "reset_std": MODEL_STD, "keep_top": 8},
    "aliasing": {"alias_rate": 0.3, "every": 1, "reset_std": MODEL_STD, "keep_top": 100},
}
_FIRST_ALIASING = {"alias": 5e-4, "every": 1, "reset_std": MODEL_STD, "keep_top": 100}
"""That run in the folders that the demo began before it renamed at a flat rate."""


def demo(
    settings: DemoSettings | None = None, *, out: str | PathLike[str], device: str = "auto"
) -> Results:
    """Train the six runs into the results folder `out`, or resume them, and write the report."""
    settings = settings or DemoSettings()
    runs = [
        replace(DEMO, name=name, seed=settings.seed).using(**flags)
        for name, flags in _demo_runs(Path(out)).items()
    ]
    manifest = {"seed": settings.seed, "demo": {run.name: run.row() for run in runs}}
    plan = make_plan(settings, device, evals=_DEMO_EVALS, eval_size=_DEMO_EVAL_SIZE)
    plan = replace(plan, native_bfloat16=False)  # The manual quotes each seed's figures.
    return run_study(
        Study(runs, plan, manifest, manifest), SweepSettings(quiet=settings.quiet), out
    )


def _demo_runs(out: Path) -> dict[str, dict[str, float]]:
    saved = read_manifest(out)["settings"] if (out / MANIFEST).exists() else {}
    if fits(saved, {"demo": {"aliasing": {"alias": float}}}):
        return _DEMO_RUNS | {"aliasing": _FIRST_ALIASING}
    return _DEMO_RUNS


def train(settings: TrainSettings, *, out: str | PathLike[str], device: str = "auto") -> Results:
    """Train the grid into the results folder `out`, or resume it, and write the report."""
    return run_study(grid_study(settings, device), settings, out)


def grid_study(settings: TrainSettings, device: str) -> Study:
    plan = make_plan(settings, device, evals=settings.evals, eval_size=settings.eval_size)
    plan, runs = replace(plan, keep_weights=settings.keep_weights), expand(settings)
    # The manifest has the values that were taken, and names code without its path.
    manifest = recorded(settings) | _task_axes(settings) | checked_digests(runs)
    manifest |= {"task": label(settings.task), "model": settings.model and label(settings.model)}
    del manifest["option"]
    grows = ["steps"] if isinstance(settings.steps, int) else []
    return Study(runs, plan, manifest, absent_values(settings) | _options(settings), may_grow=grows)


def expand(settings: TrainSettings) -> list[Run]:
    """One run for each distinct combination, named by its method and the settings that vary."""
    check_grid(axes := settings._axes() | _task_axes(settings))
    fixed = vars(settings) | {"task": anchored(settings.task), "model": anchored(settings.model)}
    fixed["unused"], options = _unused(settings), list(_options(settings))
    combinations = (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))
    has_models_scale = isinstance(settings.init_std, Unset)
    runs = list(
        dict.fromkeys(_run(fixed | chosen, options, has_models_scale) for chosen in combinations)
    )
    rows = [run.row() for run in runs]
    varying = [name for name in axes if len({row[name] for row in rows} - {None}) > 1]
    if "until" not in varying and any(settings.keep_top) and len(set(settings.until)) > 1:
        varying.append("until")  # `selective` does not say whether it stops.
    return [run.named(varying) for run in runs]


def _run(values: dict[str, Any], options: list[str], has_models_scale: bool) -> Run:
    shape = Shape(**{spec.name: values[spec.name] for spec in fields(Shape)})
    given = {spec.name: values[spec.name] for spec in fields(Run) if spec.name in values}
    run = Run(shape=shape, options=tuple((name, values[name]) for name in options), **given)
    if run.model:
        run = replace(run, model_std=model_std(replace(run, seed=0)))
    if has_models_scale:
        values["init_std"] = run.model_std
    if values["reset_std"] == "init":
        values["reset_std"] = values["init_std"]
    return run.using(**values)


def _options(settings: TrainSettings) -> dict[str, Any]:
    """The task's fields that no flag sets, with their defaults."""
    taken = task_fields(settings.task)
    options = {name: taken[name] for name in taken if name not in TASK_FLAGS}
    ours = {*vars(settings), *vars(Run()), *_COLUMNS}
    if clash := sorted(ours & set(options)):
        raise InputError(f"{label(settings.task)}: the lab has its own {clash[0]}; rename yours")
    return {name: None if value is MISSING else value for name, value in options.items()}


def _task_axes(settings: TrainSettings) -> dict[str, tuple]:
    """The values of the task's fields, where `--option` or the task's defaults give them."""
    name, taken, options = label(settings.task), task_fields(settings.task), _options(settings)
    axes = {
        key: (value,)
        for key, value in taken.items()
        if value is not MISSING and (key in options or isinstance(getattr(settings, key), Unset))
    }
    given = [option.partition("=") for option in settings.option]
    for key, equals, text in given:
        key = key.replace("-", "_")
        if not equals or key not in options:
            has = f"has {', '.join(options)}" if options else "has none"
            raise InputError(
                f"--option takes NAME=VALUE, not {key + equals + text!r}; {name} {has}"
            )
        if [other.replace("-", "_") for other, *_ in given].count(key) > 1:
            raise InputError(f"--option {key} is given twice; write {key}=A,B for several values")
        kind = get_type_hints(task_class(settings.task))[key]
        axes[key] = tuple(convert(key, _value(word, kind), kind) for word in text.split(","))
    if missing := [key for key in options if key not in axes]:
        raise InputError(f"{name} needs --option {missing[0]}=VALUE")
    return axes


def _value(word: str, kind: Any) -> Any:
    try:
        return word if kind is str else literal_eval(word.capitalize())  # Takes true and none too.
    except (ValueError, SyntaxError):
        return word


def _unused(settings: TrainSettings) -> tuple[str, ...]:
    """The flags that the task or the model does not take. Giving one is an error."""
    owners = {name: settings.task for name in TASK_FLAGS if name not in task_fields(settings.task)}
    if model := settings.model:
        owners |= {name: model for name in MODEL_FLAGS if name not in model_flags(model)}
    for name, owner in owners.items():
        if given := changed(settings, [name]):
            raise InputError(f"{label(owner)} takes no {name}, so {given[0]} would do nothing")
    return tuple(owners)
