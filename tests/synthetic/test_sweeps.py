import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from types import SimpleNamespace

import pandas as pd
import psutil
import pytest
import torch

from dualprocess import InputError
from dualprocess.cli import main
from dualprocess.common.errors import RunsFailed
from dualprocess.results import load
from dualprocess.results.notes import read_checkpoint
from dualprocess.results.store import Store
from dualprocess.studies import estimate
from dualprocess.synthetic.stack import Stack
from dualprocess.synthetic.study import expand
from dualprocess.synthetic.sweeps import cluster as jobs
from dualprocess.synthetic.sweeps import running
from tests.bare import train
from tests.synthetic.tiny import TINY, train_by_flags

GRID = replace(TINY, seed=[0, 1], vocab=[40, 60], steps=30)


@pytest.mark.slow
def test_a_failing_run_leaves_the_rest_alone_and_is_retried(tmp_path, monkeypatch):
    unbroken, work = train(GRID, out=tmp_path / "unbroken"), Stack.work

    def fail(stack, count):
        if stack.step > 10 and any(run.name == "vanilla-vocab40-seed1" for run in stack.runs):
            raise RuntimeError("out of luck")
        return work(stack, count)

    with monkeypatch.context() as patch:
        patch.setattr(Stack, "work", fail)
        with pytest.raises(
            RunsFailed, match=r"1 of 4 runs failed.*seed1: RuntimeError: out of luck"
        ):
            train(GRID, out=tmp_path / "out")
    statuses = load(tmp_path / "out").runs["status"].tolist()
    assert statuses == ["finished", "failed", "finished", "finished"]
    assert estimate(GRID, out=tmp_path / "out").runs_left == 1
    pd.testing.assert_frame_equal(train(GRID, out=tmp_path / "out").metrics, unbroken.metrics)


@pytest.mark.slow
def test_a_dry_run_counts_and_writes_nothing(tmp_path, capsys):
    flags = "train --vocab 40 --layers 1 --seed 0 1 2 --every None 5 --eval-size 10 --dry-run"
    assert main([*flags.split(), "--out", str(tmp_path / "out")]) == 0
    assert "Runs: 6, of which 6 are left" in capsys.readouterr().out
    assert not (tmp_path / "out").exists()


def test_a_sweep_too_large_for_the_disk_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10**5))
    with pytest.raises(InputError, match="checkpoints of 4 runs need"):
        train(GRID, out=tmp_path / "new" / "out")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--jobs 2", "--jobs needs --cluster"),
        ("--sbatch partition=a", "needs --cluster slurm"),
        ("--cluster slurm --sbatch gpu", "NAME=VALUE"),
        ("--cluster slurm --sbatch time=5", "--job-minutes"),
        ("--cluster slurm", "not on the path"),
    ],
)
def test_bad_cluster_flags(tmp_path, capsys, monkeypatch, flags, cause):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert main(["train", *flags.split(), "--out", str(tmp_path / "out")]) == 2
    assert cause in capsys.readouterr().err


def test_local_jobs_take_the_gpus_in_turn(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6")
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    plan = running.make_plan(GRID, "auto", evals=1, eval_size=1)
    placed = [jobs._placed(jobs._ClusterJob(i, [], plan, tmp_path, ""), 3, 2) for i in range(3)]
    assert [job.plan.device for job in placed] == ["cuda:0", "cuda:1", "cuda:0"]
    assert {(job.threads, job.visible_gpus) for job in placed} == {(2, "4,6")}


def test_a_job_of_an_earlier_command_writes_no_checkpoint(tmp_path):
    plan = running.make_plan(GRID, "cpu", evals=1, eval_size=1)
    job = jobs._ClusterJob(0, expand(GRID)[:1], plan, tmp_path, jobs.take_over(Store(tmp_path)))
    jobs.take_over(Store(tmp_path))
    with pytest.raises(InputError, match="a later command has taken over"):
        job()
    assert not (tmp_path / "checkpoints").exists()


@pytest.mark.parametrize(
    ("squeue", "ask", "ended"),
    [("echo 7_0; echo 7_1", True, [0, 2]), ("exit 1", True, [0]), ("true", False, [0])],
)
def test_a_slurm_job_ends_with_its_result_or_by_leaving_the_queue(
    tmp_path, monkeypatch, squeue, ask, ended
):
    (tmp_path / "squeue").write_text(f"#!/bin/sh\n{squeue}\n")
    (tmp_path / "squeue").chmod(0o755)
    (tmp_path / "0").touch()
    monkeypatch.setenv("PATH", str(tmp_path))
    queued = {
        n: SimpleNamespace(job_id=f"7_{n}", paths=SimpleNamespace(result_pickle=tmp_path / str(n)))
        for n in range(3)
    }
    assert jobs._ended_on_slurm(queued, ask=ask) == ended


def test_slurm_jobs_do_not_inherit_the_allocation_that_submits_them(tmp_path, monkeypatch):
    for name, body in {"sbatch": f"env > {tmp_path}/seen; exit 1", "srun": ""}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    kept = {"SLURM_CONF", "SBATCH_ACCOUNT"}
    given = kept | {"SLURM_JOB_ID", "SLURM_CPU_BIND", "SBATCH_CPU_BIND"}
    for name in given:
        monkeypatch.setenv(name, "1")
    with pytest.raises(InputError, match="SLURM refused"):
        train(replace(GRID, cluster="slurm"), out=tmp_path / "out")
    seen = {line.partition("=")[0] for line in (tmp_path / "seen").read_text().splitlines()}
    assert seen & given == kept
    assert given <= os.environ.keys()


@pytest.mark.slow
def test_jobs_survive_preemption_and_each_other(tmp_path):
    """One job is preempted and requeued, the other killed; a second command finishes its run."""
    flags = "train --vocab 60 --layers 1 --width 32 --batch 16 --seed 0 1 --steps 4000 --evals 30"
    flags = [*flags.split(), "--eval-size=20", "--device=cpu"]
    arguments = [
        *flags,
        "--cluster=local",
        "--jobs=2",
        "--checkpoint-seconds=0",
        f"--out={tmp_path}/jobs",
    ]
    command = [sys.executable, "-m", "dualprocess", *arguments]
    process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
    try:
        signals = {0: signal.SIGUSR2, 1: signal.SIGKILL}
        while signals:
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.01)
            for seed in list(signals):
                saved = read_checkpoint(tmp_path / "jobs", f"vanilla-seed{seed}")
                if saved and saved[1]["step"] > 20:
                    controllers = sorted(
                        psutil.Process(process.pid).children(), key=lambda p: p.pid
                    )
                    os.kill(controllers[seed].children()[0].pid, signals.pop(seed))
        assert "1 of 2 runs failed (vanilla-seed1: its job ended" in process.communicate()[1]
    finally:
        process.terminate()
    assert process.returncode == 1
    assert any("Requeued job" in log.read_text() for log in tmp_path.glob("jobs/jobs/*.out"))
    assert load(tmp_path / "jobs").runs["status"].tolist() == ["finished", "failed"]

    train_by_flags(arguments)
    train_by_flags([*flags, f"--out={tmp_path}/here"])
    for name in ("runs.csv", "metrics.csv"):
        assert (tmp_path / "jobs" / name).read_text() == (tmp_path / "here" / name).read_text()
