"""Six small runs that show the dual process."""

from dataclasses import replace
from os import PathLike

from ...results import Results
from ...synthetic.config import MODEL_STD
from ..reporting import reported
from .config import DEMO, DemoSettings, SweepSettings
from .running import Study, make_plan, run_study

_EVALS, _EVAL_SIZE = 12, 500
_FLAGS: dict[str, dict[str, float]] = {
    "vanilla": {},
    "control": {"init_std": 1.0},
    "active": {"every": 1},
    "temporary": {"every": 1, "until": 500},
    "selective": {"every": 1, "reset_std": MODEL_STD, "keep_top": 8},
    "aliasing": {"alias": 5e-4, "every": 1, "reset_std": MODEL_STD, "keep_top": 100},
}


@reported
def demo(
    settings: DemoSettings | None = None, *, out: str | PathLike[str], device: str = "auto"
) -> Results:
    """Train the six runs into the results folder `out`, or resume them, and write the report."""
    settings = settings or DemoSettings()
    runs = [replace(DEMO, name=n, seed=settings.seed).using(**own) for n, own in _FLAGS.items()]
    manifest = {"seed": settings.seed, "demo": {run.name: run.row() for run in runs}}
    plan = make_plan(settings, device, evals=_EVALS, eval_size=_EVAL_SIZE)
    plan = replace(plan, native_bfloat16=False)  # The manual quotes each seed's figures.
    return run_study(
        Study(runs, plan, manifest, manifest), SweepSettings(quiet=settings.quiet), out
    )
