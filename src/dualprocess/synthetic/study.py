"""`demo` and `train`: a few small runs that show the dual process, or a grid of any."""

from ast import literal_eval
from dataclasses import MISSING, fields, replace
from itertools import product
from os import PathLike
from pathlib import Path
from typing import Any, get_type_hints

from ..common.errors import InputError
from ..common.settings import absent_values, changed, convert, recorded
from ..results import Results
from ..results.notes import fits, read_manifest
from ..results.writer import has_progress
from .checks import checked_digests, model_std
from .own_code import anchored, label
from .own_model import model_flags
from .priors import check_prior
from .run import MODEL_FLAGS, TASK_FLAGS, Run, Shape
from .settings import DemoSettings, SweepSettings, TrainSettings, Unset, check_grid
from .sweeps.running import Study, make_plan, run_study
from .tasks import task_class, task_fields

_COLUMNS = ("run", "status", "last_step", "examples")
_DEMO_EVALS, _DEMO_EVAL_SIZE = 12, 500
_DEMO = Run(shape=Shape(vocab=1000, layers=3, batch=32, steps=12_000), lr=3e-4)
_DEMO_RUNS: dict[str, dict[str, int]] = {
    "vanilla": {},
    "active": {"every": 1},
    "temporary": {"every": 1, "until": 500},
}


def demo(
    settings: DemoSettings | None = None, *, out: str | PathLike[str], device: str = "auto"
) -> Results:
    """Train the demo's runs into the results folder `out`, or resume them, and write the report."""
    settings = settings or DemoSettings()
    rows = _begun_demo(Path(out)) or _demo_rows(settings.seed)
    runs = [Run.of_row(name, row) for name, row in rows.items()]
    manifest = {"seed": settings.seed, "demo": rows}
    plan = make_plan(settings, device, evals=_DEMO_EVALS, eval_size=_DEMO_EVAL_SIZE)
    return run_study(Study(runs, plan, manifest, {}), SweepSettings(quiet=settings.quiet), out)


def _demo_rows(seed: int) -> dict[str, dict[str, Any]]:
    """The settings of each run, by its name."""
    base = replace(_DEMO, seed=seed)
    runs = [replace(base, name=name).using(**flags) for name, flags in _DEMO_RUNS.items()]
    return {run.name: run.row() for run in [*runs, runs[0].with_prior()]}


def _begun_demo(out: Path) -> dict[str, dict[str, Any]] | None:
    """The settings of the runs that a used folder was begun with, and goes on with."""
    if not has_progress(out):
        return None
    saved = read_manifest(out)["settings"]
    return saved["demo"] if fits(saved, {"demo": {str: {"steps": int}}}) else None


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
    if settings.prior:
        for run in runs:
            check_prior(run)
        runs = [each for run in runs for each in (run, run.with_prior())]
    return Study(runs, plan, manifest, absent_values(settings) | _options(settings), may_grow=grows)


def expand(settings: TrainSettings) -> list[Run]:
    """One run for each distinct combination, named by its method and the settings that vary."""
    check_grid(axes := settings._axes() | _task_axes(settings))
    fixed = vars(settings) | {"task": anchored(settings.task), "model": anchored(settings.model)}
    fixed["unused"], options = _unused(settings), list(_options(settings))
    del fixed["prior"]  # It adds runs, and changes none.
    combinations = (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))
    has_models_scale = isinstance(settings.init_std, Unset)
    runs = list(
        dict.fromkeys(_run(fixed | chosen, options, has_models_scale) for chosen in combinations)
    )
    rows = [run.row() for run in runs]
    varying = [name for name in axes if len({row[name] for row in rows} - {None}) > 1]
    if "until" not in varying and any(settings.keep_top) and len(set(settings.until)) > 1:
        varying.append("until")  # `selective` does not say whether it stops.
    if any(settings.alias) and any(settings.alias_rate):  # `aliasing` does not say which.
        varying += [name for name in ("alias", "alias_rate") if name not in varying]
    return [run.named(varying) for run in runs]


def _run(values: dict[str, Any], options: list[str], has_models_scale: bool) -> Run:
    shape = Shape.of(values)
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
