"""Stopping `train` in every way, through real processes."""

import errno
import os
import signal
import subprocess
import sys
import time

import pytest

from dualprocess.cli import main
from dualprocess.common.signals import held_signals, raise_on_sigterm
from dualprocess.results import load
from dualprocess.results.notes import read_checkpoint
from tests.synthetic.tiny import train_by_flags

FLAGS = "train --vocab 60 --layers 1 --width 32 --batch 16 --lr 1e-3 --every None 7 --eval-size 20"
STEPS = {"auto": 3000, "plain": 200}


def command(out, engine="auto"):
    own = f"--steps {STEPS[engine]} --evals 20 --engine {engine} --device cpu"
    return [*FLAGS.split(), *own.split(), "--out", str(out)]


def contents(folder):
    saved = [read_checkpoint(folder, run)[0] for run in ("vanilla", "active")]
    weights = [{name: array.tobytes() for name, array in arrays.items()} for arrays in saved]
    return weights, (folder / "metrics.csv").read_text(), (folder / "runs.csv").read_text()


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folders = {engine: tmp_path_factory.mktemp(engine) for engine in STEPS}
    for engine, folder in folders.items():
        train_by_flags(command(folder, engine))
    return {engine: contents(folder) for engine, folder in folders.items()}


@pytest.mark.parametrize(
    ("number", "status", "engine"),
    [(signal.SIGINT, 130, "plain"), (signal.SIGTERM, 143, "auto"), (signal.SIGKILL, -9, "auto")],
)
@pytest.mark.slow
def test_a_stopped_run_resumes_to_the_same_result(
    tmp_path, capsys, unbroken, number, status, engine
):
    arguments = [sys.executable, "-m", "dualprocess", *command(tmp_path, engine)]
    process = subprocess.Popen(
        [*arguments, "--checkpoint-seconds", "0"], stderr=subprocess.PIPE, text=True
    )
    try:
        while not (saved := read_checkpoint(tmp_path, "active")) or saved[1]["step"] < 20:
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.01)
        process.send_signal(signal.SIGSTOP)  # So that it cannot finish while we look.
        assert main(command(tmp_path, engine)) == 2
        assert "in use by another process" in capsys.readouterr().err
        process.send_signal(number)
        process.send_signal(signal.SIGCONT)
        assert "Traceback" not in process.communicate()[1]
    finally:
        process.kill()
    assert process.returncode == status
    assert set(load(tmp_path).runs["status"]) == {"unfinished"}

    train_by_flags(command(tmp_path, engine))
    assert "Resuming" in capsys.readouterr().err
    assert contents(tmp_path) == unbroken[engine]


@pytest.mark.parametrize("writes", range(45, 50))  # Each of the five files of one save in turn.
@pytest.mark.slow
def test_a_full_disk_loses_only_the_latest_work(tmp_path, capsys, monkeypatch, unbroken, writes):
    left = iter(range(writes))

    def fsync(_):
        if next(left, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        assert main([*command(tmp_path), "--checkpoint-seconds", "0"]) == 1
    assert "No space left on device" in capsys.readouterr().err
    assert not list(tmp_path.rglob("*.partial"))
    assert load(tmp_path).runs["last_step"].min() > 0
    train_by_flags(command(tmp_path))
    assert contents(tmp_path) == unbroken["auto"]


def test_a_second_sigterm_waits_for_the_save_but_a_second_ctrl_c_does_not():
    saved = []
    for number in (signal.SIGTERM, signal.SIGINT):
        with pytest.raises(KeyboardInterrupt), raise_on_sigterm(), held_signals():
            signal.raise_signal(number)
            signal.raise_signal(number)
            saved.append(number)
    assert saved == [signal.SIGTERM]


def test_other_settings_are_refused(tmp_path, capsys):
    train_by_flags(short := [*command(tmp_path), "--steps", "8"])
    assert main([*short, "--lr", "0.5"]) == 2
    assert "lr was 0.001, now 0.5" in capsys.readouterr().err


def test_a_damaged_checkpoint_is_refused(tmp_path, capsys):
    train_by_flags(short := [*command(tmp_path), "--steps", "8"])
    (tmp_path / "checkpoints" / "active.safetensors").write_bytes(b"")
    assert main(short) == 2
    assert "active.safetensors is damaged" in capsys.readouterr().err
