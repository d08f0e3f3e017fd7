"""The runs `RUN+prior`: what a prior does for a finished run, recorded beside it."""

from collections.abc import Sequence

from ..common.devices import resolve_device
from ..common.progress import Progress
from ..results.folder_format import DIVERGED, FINISHED, Metric, checkpoint_file
from ..results.writer import ResultsWriter
from .checkpoint import Record, kept_name
from .engines import make_engine
from .evaluation import Evaluation
from .loop import Plan, describe_runs, map_embeddings
from .priors import redrawn
from .stack import Stack


def pending_priors(records: Sequence[Record]) -> dict[Record, Record]:
    """Each prior that is still to be learnt, with the run that it is for."""
    trained = {record.run.identity: record for record in records}
    return {
        record: trained[record.run.without_prior().identity]
        for record in records
        if record.run.prior and record.left()
    }


def learn_priors(records: Sequence[Record], plan: Plan, folder: ResultsWriter, quiet: bool) -> None:
    """Learn the pending priors of the runs that have ended, and enter them in the folder."""
    pending = pending_priors(records)
    stages = {
        record: _stages(trained, plan, folder)
        for record, trained in pending.items()
        if trained.status == FINISHED
    }
    for record, trained in pending.items():
        if trained.status == DIVERGED:
            record.status = DIVERGED
            record.enter(folder)
    if stages:
        total = sum(map(len, stages.values()))
        with Progress("Learning priors", total, quiet=quiet) as progress:
            for record, steps in stages.items():
                _learn(record, pending[record], steps, plan, folder, progress)
                record.enter(folder)
                folder.flush()
    folder.flush()


def _stages(trained: Record, plan: Plan, folder: ResultsWriter) -> list[int]:
    """The last step; and if the run kept earlier weights, those of some stages, and step 0."""
    kept = [
        step
        for step in plan.stages(trained.step)
        if checkpoint_file(folder.path, kept_name(trained.run.name, step)).exists()
    ]
    return sorted({*kept, trained.step})


def _learn(
    record: Record,
    trained: Record,
    steps: Sequence[int],
    plan: Plan,
    folder: ResultsWriter,
    progress: Progress,
) -> None:
    stack = Stack([record.run], resolve_device(plan.device))
    # Only predictions are needed, and nothing is compiled for those.
    name = plan.engine if stack.device.type == "cpu" and plan.engine != "compiled" else "plain"
    engine, _ = make_engine(stack, name, bfloat16=False, say=progress.note_once)
    evaluation = Evaluation(stack.tasks, plan.eval_size, causal=stack.shape.causal)
    record.metrics.clear()
    for step in steps:
        stack.weights[0] = redrawn(record.run, trained.weights_at(folder, step).to(stack.device))
        stack.step = record.step = step
        (scores,) = evaluation.of_stack(stack, engine)
        record.metrics += [Metric(step, None, *item) for item in scores.items()]
        progress.advance(1)
    describe_runs([record], stack, engine, plan, folder)
    map_embeddings([record], stack, folder)
    record.status = FINISHED
    record.save(folder, stack.weights)
