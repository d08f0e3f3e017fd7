"""Synthetic runs, from their settings to a results folder with its report."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from ...common.devices import resolve_device
from ...common.errors import InputError, RunsFailed
from ...common.progress import Progress, warn
from ...results import Results, load
from ...results.folder_format import FAILED, FINISHED, checkpoint_file
from ...results.writer import ResultsWriter
from ..checkpoint import Record
from ..layout import Layout
from ..loop import Bench, Plan, train_records
from ..memory import stack_size
from ..prior_runs import learn_priors, pending_priors
from ..run import Run, identity
from ..settings import LabSettings, SweepSettings
from . import cluster


@dataclass(frozen=True)
class Study:
    """Runs that are known before training starts."""

    runs: Sequence[Run]
    plan: Plan
    manifest: Mapping[str, Any]
    """The settings that a used folder must match."""
    absent: Mapping[str, Any]
    kind: str = "synthetic"
    may_grow: Sequence[str] = ()

    def folder(self, out: str | PathLike[str], device: str) -> ResultsWriter:
        """The writer of `out`. A new folder refuses a user's run whose forgetting never acts."""
        folder = ResultsWriter(
            out,
            kind=self.kind,
            settings=self.manifest,
            absent=self.absent,
            device=device,
            may_grow=self.may_grow,
        )
        for run in self.runs if self.kind == "synthetic" else ():
            if (idle := run.method.idle(run.shape.steps)) and not folder.check():
                raise InputError(f"the run {run.name} {idle}")
        return folder


def make_plan(lab: LabSettings, device: str, *, evals: int | None, eval_size: int) -> Plan:
    return Plan(
        device=device,
        engine=lab.engine,
        bfloat16=lab.bfloat16,
        evals=evals,
        eval_size=eval_size,
        checkpoint_seconds=lab.checkpoint_seconds,
    )


def run_study(study: Study, sweep: SweepSettings, out: str | PathLike[str]) -> Results:
    """Train what is left of the study's runs."""
    runs, plan = study.runs, study.plan
    cluster.check(sweep)
    device = f"{plan.device} on SLURM" if sweep.cluster == "slurm" else check_memory(runs, plan)
    check_disk(runs, plan, Path(out))
    with study.folder(out, device) as folder:
        owner = cluster.take_over(folder)
        records = resumed(folder, runs)
        _train(_to_train(records, folder), plan, sweep, folder, owner)
        learn_priors(records, plan, folder, sweep.quiet)
        raise_failures(records)
        return load(folder.path)


def _to_train(records: Sequence[Record], folder: ResultsWriter) -> list[Record]:
    """The runs that are not priors. One starts again if a prior needs weights that it has lost."""
    for trained in pending_priors(records).values():
        has_weights = checkpoint_file(folder.path, trained.run.name).exists()
        if trained.status == FINISHED and not has_weights:
            warn(f"{trained.run.name} has no checkpoint, so it is trained again for its prior")
            trained.reload(folder)
    return [record for record in records if not record.run.prior]


def _train(
    records: Sequence[Record], plan: Plan, sweep: SweepSettings, folder: ResultsWriter, owner: str
) -> None:
    total = sum(record.run.shape.steps for record in records)
    left = sum(record.left() for record in records)
    title = f"Training {len(records)} runs" if len(records) > 1 else "Training 1 run"
    with open_bench(folder, title, total, total - left, quiet=sweep.quiet) as bench:
        if not left:
            bench.progress.note("Nothing to train.")
        elif left < total:
            bench.progress.note("Resuming from the last checkpoint.")
        if sweep.cluster:
            cluster.train_in_jobs(records, plan, bench, sweep, owner)
        else:
            train_records(records, plan, bench)


def as_named_in(folder: ResultsWriter, runs: Sequence[Run]) -> list[Run]:
    """The runs, under the names of those in the folder that have the same settings."""
    names = {identity(row): name for name, row in folder.runs.items()}
    return [
        run if run.name in folder.runs else replace(run, name=names.get(run.identity, run.name))
        for run in runs
    ]


def resumed(folder: ResultsWriter, runs: Sequence[Run]) -> list[Record]:
    """The runs as far as the folder has them, listed in its tables."""
    records = [Record.resume(folder, run) for run in as_named_in(folder, runs)]
    _enter(folder, records)
    return records


@contextmanager
def open_bench(
    folder: ResultsWriter, title: str, total: int, done: int, *, quiet: bool
) -> Iterator[Bench]:
    """A progress display over `total` steps, with saves entered in the folder's tables."""
    with Progress(title, total, done=done, quiet=quiet) as progress:
        yield Bench(folder, progress, partial(_enter, folder))


def _enter(folder: ResultsWriter, records: Sequence[Record]) -> None:
    """Bring the folder's tables up to date with `records`."""
    for record in records:
        record.enter(folder)
    folder.flush()


def raise_failures(records: Sequence[Record]) -> None:
    if failed := [record for record in records if record.status == FAILED]:
        first = f"{failed[0].run.name}: {failed[0].error}"
        raise RunsFailed(f"{len(failed)} of {len(records)} runs failed ({first})")


def check_memory(runs: Sequence[Run], plan: Plan) -> str:
    """Refuse a model that cannot fit on the plan's device, and return that device's name."""
    device = resolve_device(plan.device)
    for layout in _layouts(runs):
        stack_size(layout, device, plan.eval_size)
    return str(device)


def check_disk(runs: Sequence[Run], plan: Plan, out: Path) -> None:
    """Refuse a new sweep whose checkpoints cannot fit. A resumed one may be pruned as it goes."""
    if any(checkpoint_file(out, run.name).exists() for run in runs):
        return
    needed = disk_bytes(runs, plan)
    free = shutil.disk_usage(next(p for p in (out, *out.absolute().parents) if p.exists())).free
    if needed > free:
        raise InputError(
            f"the checkpoints of {len(runs):,} runs need {needed / 1e6:,.0f} MB, and the disk of "
            f"{out} has {free / 1e6:,.0f} MB free"
        )


def disk_bytes(runs: Sequence[Run], plan: Plan) -> int:
    """The size of the runs' checkpoints.

    A checkpoint has the weights and AdamW's two moments, in float32.
    """
    floats = 0
    for run in runs:
        kept = len(plan.stops(run.shape.steps)) if plan.keep_weights else 0
        floats += (3 + kept) * Layout(run).size
    return 4 * floats


def _layouts(runs: Sequence[Run]) -> list[Layout]:
    """The distinct layouts of the runs."""
    return list({layout.key: layout for layout in map(Layout, runs)}.values())
