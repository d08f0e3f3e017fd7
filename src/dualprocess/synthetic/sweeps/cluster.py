"""Sharing a sweep among submitit jobs, on this machine or on SLURM.

Jobs write only their own runs' checkpoints. The process that holds the folder watches those and
keeps the tables.
"""

import math
import os
import shutil
import subprocess
import sys
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from ...common.errors import InputError
from ...common.progress import Progress
from ...results.folder_format import FAILED, JOBS, Arrays, checkpoint_file
from ...results.notes import read_note
from ...results.store import Store
from ..checkpoint import Record
from ..loop import Bench, Plan, train_records
from ..run import Run
from ..settings import SweepSettings

_RUNS_PER_SLURM_JOB = 48
_MOST_REQUEUES = 1000
_LOCAL_MINUTES = 60 * 24 * 365
_SECONDS_BETWEEN_LOOKS = 1.0
_LOOKS_BETWEEN_SQUEUES = 30
_KEPT = ("SLURM_CONF", "SLURM_CLUSTERS", "SBATCH_")
_OWNER, _VISIBLE_GPUS = "owner", "CUDA_VISIBLE_DEVICES"


def check(sweep: SweepSettings) -> None:
    """Refuse a cluster that cannot be used from here."""
    if sweep.cluster and not find_spec("submitit"):
        raise InputError("--cluster needs submitit: install this package's cluster extra")
    if sweep.cluster == "slurm" and not shutil.which("sbatch"):
        raise InputError("--cluster slurm needs SLURM's sbatch, which is not on the path")


def take_over(store: Store) -> str:
    """Name this process as the folder's owner. Jobs of an earlier one stop at their next save."""
    owner = uuid.uuid4().hex
    store.write_note(_OWNER, owner)
    return owner


class _JobStore(Store):
    def __init__(self, path: Path, owner: str) -> None:
        super().__init__(path)
        self._owner = owner

    def write_checkpoint(self, name: str, arrays: Arrays, state: Any) -> None:
        if read_note(self.path, _OWNER, str) != self._owner:
            raise InputError(f"a later command has taken over {self.path}")
        super().write_checkpoint(name, arrays, state)


@dataclass(frozen=True)
class _ClusterJob:
    """One job's share of the runs.

    Started again after a requeue, it goes on from its checkpoints.
    """

    index: int
    runs: Sequence[Run]
    plan: Plan
    path: Path
    owner: str
    threads: int | None = None
    visible_gpus: str | None = None

    def __call__(self) -> dict[str, str]:
        """Returns the error of each run that failed."""
        if self.visible_gpus is not None:  # The local executor hides them all.
            os.environ[_VISIBLE_GPUS] = self.visible_gpus
        if self.threads:
            torch.set_num_threads(self.threads)
        store = _JobStore(self.path, self.owner)
        records = [Record.read(store, run) for run in self.runs]
        with Progress(f"Job {self.index}", sum(record.left() for record in records)) as progress:
            bench = Bench(store, progress, timings=f"timings-{self.index}")
            try:
                train_records(records, self.plan, bench)
            except KeyboardInterrupt:  # Leave no result, so that the command waits for a requeue.
                sys.exit("Stopped by a signal. Started again, this job goes on from here.")
        return {record.run.name: record.error for record in records if record.status == FAILED}

    def checkpoint(self) -> Any:
        """What submitit requeues when the job is preempted or out of time."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def train_in_jobs(
    records: Sequence[Record], plan: Plan, bench: Bench, sweep: SweepSettings, owner: str
) -> None:
    """Train the records in jobs, and keep them up to date. Leaving early cancels the jobs."""
    pending = [record for record in records if record.left()]
    if not pending:
        return
    gpus = torch.cuda.device_count() if plan.device in ("auto", "cuda") else 0
    usual = math.ceil(len(pending) / _RUNS_PER_SLURM_JOB) if sweep.cluster == "slurm" else gpus
    count = min(sweep.jobs or max(usual, 1), len(pending))
    # Dealt in turn by shape, so that every job has about the same work.
    pending.sort(key=lambda record: repr(record.run.shape))
    shares = [pending[index::count] for index in range(count)]
    path = bench.store.path.absolute()
    tasks = [
        _ClusterJob(i, [r.run for r in share], plan, path, owner) for i, share in enumerate(shares)
    ]
    if sweep.cluster == "local":
        tasks = [_placed(task, count, gpus) for task in tasks]

    running = dict(enumerate(_submit(tasks, sweep, path / JOBS)))
    bench.progress.note(f"Jobs submitted: {count}. Their logs are in {path / JOBS}.")
    seen: dict[str, int] = {}
    try:
        looks = 0
        while running:
            time.sleep(_SECONDS_BETWEEN_LOOKS)
            looks += 1
            if sweep.cluster == "slurm":
                ended = _ended_on_slurm(running, ask=looks % _LOOKS_BETWEEN_SQUEUES == 0)
            else:
                ended = [index for index, job in running.items() if job.done()]
            _catch_up(pending, bench, seen)
            for index in ended:
                _conclude(running.pop(index), shares[index], bench)
    finally:
        for job in running.values():
            with suppress(OSError, subprocess.SubprocessError):
                job.cancel(check=False)


def _placed(task: _ClusterJob, count: int, gpus: int) -> _ClusterJob:
    """Give a local job its GPU and its share of the cores."""
    device = f"cuda:{task.index % gpus}" if gpus else task.plan.device
    everything = ",".join(map(str, range(torch.cuda.device_count())))
    return replace(
        task,
        plan=replace(task.plan, device=device),
        threads=max(torch.get_num_threads() // count, 1),
        visible_gpus=os.environ.get(_VISIBLE_GPUS, everything),
    )


def _submit(tasks: Sequence[_ClusterJob], sweep: SweepSettings, logs: Path) -> list[Any]:
    import submitit

    if sweep.cluster == "local":
        local = submitit.LocalExecutor(logs, max_num_timeout=_MOST_REQUEUES)
        local.update_parameters(timeout_min=_LOCAL_MINUTES, stderr_to_stdout=True)
        return [local.submit(task) for task in tasks]
    slurm = submitit.SlurmExecutor(logs, max_num_timeout=_MOST_REQUEUES)
    options = dict(option.split("=", 1) for option in sweep.sbatch)
    slurm.update_parameters(
        job_name="dualprocess",
        time=sweep.job_minutes,
        stderr_to_stdout=True,
        additional_parameters={"requeue": True, **options},
    )
    try:
        with _outside_allocation():
            return slurm.submit_array(tasks)
    except submitit.core.utils.FailedJobError as error:
        raise InputError(f"SLURM refused the jobs: {' '.join(str(error).split())}") from None


@contextmanager
def _outside_allocation() -> Iterator[None]:
    """Submit jobs as if from outside any allocation.

    Jobs would inherit the CPU binding of the allocation that submits them.
    """
    from submitit.helpers import clean_env

    # Where SLURM is, and the user's own defaults for sbatch.
    kept = {k: v for k, v in os.environ.items() if k.startswith(_KEPT) and "_BIND" not in k}
    with clean_env():
        os.environ.update(kept)
        yield


def _ended_on_slurm(jobs: Mapping[int, Any], *, ask: bool) -> list[int]:
    """The jobs that have a result; if we `ask`, also those that left the queue without one.

    submitit would ask sacct, which fails on a cluster that keeps no accounts.
    """
    gone: set[str] = set()
    if ask:
        command = ["squeue", "--me", "--all", "--array", "--noheader", "--format=%i"]
        queue = subprocess.run(command, capture_output=True, text=True, check=False)
        if not queue.returncode:
            gone = {job.job_id for job in jobs.values()} - set(queue.stdout.split())
    return [i for i, job in jobs.items() if job.job_id in gone or job.paths.result_pickle.exists()]


def _catch_up(records: Sequence[Record], bench: Bench, seen: dict[str, int]) -> None:
    """Read the checkpoints that have changed since they were last `seen`."""
    changed = []
    for record in records:
        file = checkpoint_file(bench.store.path, record.run.name)
        if (
            record.left()
            and file.exists()
            and seen.get(file.name) != (now := file.stat().st_mtime_ns)
        ):
            seen[file.name], before = now, record.left()
            record.reload(bench.store)
            bench.progress.advance(before - record.left())
            changed.append(record)
    if changed:
        bench.on_save(changed)


def _conclude(job: Any, records: Sequence[Record], bench: Bench) -> None:
    """Mark what an ended job left unfinished as failed."""
    errors: dict[str, str] = {}
    if job.paths.result_pickle.exists():  # A job that was killed has none.
        with suppress(Exception):  # Its log says what it raised.
            errors = job.result()
    for record in records:
        record.reload(bench.store)  # A file's time may be too coarse to show the last save.
        if record.left():
            record.status = FAILED
            record.error = f"{errors.get(record.run.name, 'its job ended')}; see {job.paths.stdout}"
    bench.on_save(records)
