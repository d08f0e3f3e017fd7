"""How long a sweep will take."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike

from ...common.devices import advising_on_memory, resolve_device
from ..checkpoint import Record
from ..engines import make_engine
from ..evaluation import Evaluation
from ..layout import Layout
from ..loop import Plan
from ..memory import ADVICE, stack_size
from ..paper.settings import PaperSettings
from ..paper.study import paper_study
from ..run import Run
from ..settings import TrainSettings
from ..stack import Stack
from ..study import grid_study
from .running import as_named_in, disk_bytes

_TRIAL_SECONDS = 0.5
_TRIAL_RUNS = 48


@dataclass(frozen=True)
class Estimate:
    """The size of a sweep."""

    runs: int
    runs_left: int
    seconds: float
    """To train and evaluate what is left, in one process on this device."""
    disk_bytes: int
    """For the checkpoints of all runs."""


def estimate(
    settings: TrainSettings | PaperSettings, *, out: str | PathLike[str], device: str = "auto"
) -> Estimate:
    """How much `train` or `paper` has left to do, from a few timed steps. Nothing is written."""
    if isinstance(settings, PaperSettings):
        study = paper_study(settings, device)
    else:
        study = grid_study(settings, device)
    runs, plan = [run for run in study.runs if not run.prior], study.plan
    folder = study.folder(out, plan.device)
    folder.read()
    runs = as_named_in(folder, runs)
    records = [record for run in runs if (record := Record.resume(folder, run)).left()]
    seconds, layouts = 0.0, {run: Layout(run) for run in runs}
    for key in {layouts[record.run].key for record in records}:
        alike = [record for record in records if layouts[record.run].key == key]
        with advising_on_memory(ADVICE):
            per_step, per_evaluation = _trial([record.run for record in alike], plan)
        stops = plan.stops(alike[0].run.shape.steps)
        for record in alike:
            seconds += record.left() * per_step
            seconds += sum(stop >= record.step for stop in stops) * per_evaluation
    return Estimate(len(runs), len(records), seconds, disk_bytes(runs, plan))


def _trial(runs: Sequence[Run], plan: Plan) -> tuple[float, float]:
    """One run's seconds for a step and for an evaluation, in a stack that fills the device."""
    device = resolve_device(plan.device)
    size = min(stack_size(Layout(runs[0]), device, plan.eval_size), _TRIAL_RUNS)
    stack = Stack(runs[: min(size, 4) if device.type == "cpu" else size], device)
    engine, _ = make_engine(stack, plan.engine, bfloat16=plan.bfloat16, say=lambda line: None)
    evaluation = Evaluation(stack.tasks, plan.eval_size, causal=stack.shape.causal)
    engine.train(stack.work(1))
    steps, seconds = 1, 0.0
    while seconds < _TRIAL_SECONDS:
        steps *= 2
        started = time.monotonic()
        engine.train(stack.work(steps)).cpu()
        seconds = time.monotonic() - started
    started = time.monotonic()
    evaluation.of_stack(stack, engine)
    return seconds / steps / len(stack.runs), (time.monotonic() - started) / len(stack.runs)
