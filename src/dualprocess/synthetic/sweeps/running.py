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
from ...common.progress import Progress
from ...results import Results, load
from ...results.folder_format import FAILED, MANIFEST, checkpoint_file
from ...results.notes import read_manifest
from ...results.writer import ResultsWriter
from ..checkpoint import Record
from ..engines.native import offers_bfloat16
from ..layout import Layout
from ..loop import Bench, Plan, evaluation_steps, train_records
from ..memory import stack_size
from ..run import Run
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
        """Refuses a run whose forgetting would never act, unless an older folder has it already."""
        folder = ResultsWriter(
            out,
            kind=self.kind,
            settings=self.manifest,
            absent=self.absent,
            device=device,
            may_grow=self.may_grow,
            facts=precision(self.runs, self.plan),
        )
        for run in self.runs if self.kind == "synthetic" else ():  # Others are not the user's own.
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
        native_bfloat16=lab.bfloat16,
    )


def precision(runs: Sequence[Run], plan: Plan) -> dict[str, bool]:
    """What a new folder notes for `as_begun`: whether the native engine will multiply in bf16."""
    if not plan.native_bfloat16 or plan.engine not in ("auto", "native"):
        return {"native_bfloat16": False}
    device = resolve_device(plan.device)
    return {"native_bfloat16": any(offers_bfloat16(one, device) for one in _layouts(runs))}


def as_begun(plan: Plan, folder: ResultsWriter) -> Plan:
    """A folder that the native engine began in float32 goes on in float32, in all its runs."""
    if (folder.path / MANIFEST).exists() and not read_manifest(folder.path).get("native_bfloat16"):
        return replace(plan, native_bfloat16=False)
    return plan


def run_study(study: Study, sweep: SweepSettings, out: str | PathLike[str]) -> Results:
    """Train what is left of the study's runs."""
    runs, plan = study.runs, study.plan
    cluster.check(sweep)
    device = f"{plan.device} on SLURM" if sweep.cluster == "slurm" else check_memory(runs, plan)
    check_disk(runs, plan, Path(out))
    if sweep.cluster == "slurm":  # Its nodes may lack bf16, so a new folder begins in float32.
        study = replace(study, plan=replace(plan, native_bfloat16=False))
    with study.folder(out, device) as folder:
        owner, plan = cluster.take_over(folder), as_begun(plan, folder)
        records = resumed(folder, runs)
        total, left = sum(run.shape.steps for run in runs), sum(r.left() for r in records)
        title = f"Training {len(runs)} runs" if len(runs) > 1 else "Training 1 run"
        with open_bench(folder, title, total, total - left, quiet=sweep.quiet) as bench:
            progress = bench.progress
            if left < total:
                progress.note("Resuming from the last checkpoint." if left else "Nothing to train.")
            if sweep.cluster:
                cluster.train_in_jobs(records, plan, bench, sweep, owner)
            else:
                train_records(records, plan, bench)
        raise_failures(records)
        return load(folder.path)


def resumed(folder: ResultsWriter, runs: Sequence[Run]) -> list[Record]:
    """The runs as far as the folder has them, listed in its tables."""
    records = [Record.resume(folder, run) for run in runs]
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
    """A checkpoint has the weights and AdamW's two moments, in float32."""
    floats = 0
    for run in runs:
        kept = len(evaluation_steps(run.shape.steps, plan.evals)) if plan.keep_weights else 0
        floats += (3 + kept) * Layout(run).size
    return 4 * floats


def _layouts(runs: Sequence[Run]) -> list[Layout]:
    """One of each kind."""
    return list({layout.key: layout for layout in map(Layout, runs)}.values())
