"""Stopping, resuming, and several processes."""

import errno
import os
from dataclasses import replace

import pytest
import torch

from dualprocess import InputError
from dualprocess.common.errors import RunsFailed
from dualprocess.results import load
from dualprocess.studies import FinetuneSettings
from dualprocess.training.loop import LanguageLoop
from tests.bare import finetune, pretrain
from tests.forgetting import ranks
from tests.probing import tiny
from tests.training import toy
from tests.training.stops import contents, crash, interrupt, stopping

METHODS = {"active": {"every": 2}, "selective": {"every": 1, "keep_mass": 0.5, "reset_std": "init"}}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "how", "at", "seconds", "saved"),
    [
        ("active", interrupt, 4, 60, 4),
        ("selective", interrupt, 5, 60, 5),
        ("selective", crash, 7, 0, 6),
        ("active", crash, 7, 60, 0),
    ],
)
def test_a_stopped_run_resumes_exactly(files, tmp_path, capsys, method, how, at, seconds, saved):
    settings = toy.settings(files, **METHODS[method], checkpoint_seconds=seconds)
    pretrain(settings, out=tmp_path / "whole")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stopping(patch, how, at)
        pretrain(settings, out=tmp_path / "out")
    assert load(tmp_path / "out").runs["status"].tolist() == ["unfinished"]
    assert not (tmp_path / "out/model").exists()
    pretrain(replace(settings, quiet=False), out=tmp_path / "out")
    assert (f"Resuming from step {saved}." in capsys.readouterr().err) == bool(saved)
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")
    kinds = {file.suffix for file in (tmp_path / "out").rglob("*.*") if file.name != ".lock"}
    assert kinds == {".json", ".csv", ".safetensors", ".bin"}
    assert sorted(file.name for file in (tmp_path / "out").rglob("*.bin")) == [
        "dev.bin",
        "train.bin",
    ]


@pytest.mark.slow
def test_fine_tuning_resumes_in_its_control(files, tmp_path):
    start = tiny.save(tmp_path / "start", "gpt2")
    settings = FinetuneSettings(model=start, text=files / "text.txt", **toy.SMALL, quiet=True)
    finetune(settings, out=tmp_path / "whole")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stopping(patch, interrupt, 3, "control")
        finetune(settings, out=tmp_path / "out")
    finetune(settings, out=tmp_path / "out")
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")
    tiny.save(start, "gpt2", seed=1)
    with pytest.raises(InputError, match="weights_digest was"):
        finetune(settings, out=tmp_path / "out")


def test_a_full_disk_loses_nothing_that_was_saved(files, tmp_path):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    settings = toy.settings(files, checkpoint_seconds=0)
    pretrain(settings, out=tmp_path / "whole")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(OSError, match="No space"):
        stopping(patch, lambda: patch.setattr(os, "fsync", full), 8)
        pretrain(settings, out=tmp_path / "out")
    assert not [*(tmp_path / "out").rglob("*.partial")]
    pretrain(settings, out=tmp_path / "out")
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")


def test_a_used_folder_keeps_to_its_text_and_settings(files, tmp_path, monkeypatch):
    (text := tmp_path / "a.txt").write_text("\n".join(toy.lines()))
    settings = toy.settings(files, text=text)
    pretrain(settings, out=tmp_path / "out")
    before = contents(tmp_path / "out")
    monkeypatch.setattr(LanguageLoop, "carry_out", None)
    (tmp_path / "out/checkpoints/vanilla.safetensors").unlink()
    text.write_bytes("\r\n\r\n".join(toy.lines()).encode("utf-16"))
    pretrain(settings, out=tmp_path / "out")
    with pytest.raises(InputError, match="lr was"):
        pretrain(replace(settings, lr=1), out=tmp_path / "out")
    text.write_text("\n".join(toy.lines(seed=1)))
    with pytest.raises(InputError, match="text_digest was"):
        pretrain(settings, out=tmp_path / "out")
    assert contents(tmp_path / "out") == before


def test_a_run_that_diverges_fails_each_time_and_leaves_no_model(files, tmp_path):
    for _ in range(2):
        with pytest.raises(RunsFailed, match=r"vanilla diverged at step \d.*Lower --lr"):
            pretrain(toy.settings(files, lr=1e30), out=tmp_path)
    assert load(tmp_path).runs["status"].tolist() == ["diverged"]
    assert not (tmp_path / "model").exists()


def without_dropout(folder):
    return toy.settings(folder, "llama", **METHODS["selective"])


def two_ranks_train(folder):
    pretrain(without_dropout(folder), out=folder / "two", device="cpu")


def a_signal_to_one_rank_stops_both_and_they_resume(folder):
    settings = toy.settings(folder, every=2)
    pretrain(settings, out=folder / "whole", device="cpu")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stopping(patch, interrupt if os.environ["RANK"] == "1" else lambda: None, 3)
        pretrain(settings, out=folder / "out", device="cpu")
    torch.distributed.barrier()
    assert load(folder / "out").runs["last_step"].tolist() == [3]
    pretrain(settings, out=folder / "out", device="cpu")
    assert contents(folder / "out") == contents(folder / "whole")


def two_ranks_fine_tune(folder):
    own = {"model": folder / "two", "text": folder / "text.txt", "quiet": True}
    results = finetune(FinetuneSettings(**own, **toy.SMALL), out=folder / "tuned", device="cpu")
    assert results.runs["status"].tolist() == ["finished"] * 2


CHECKS = [two_ranks_train, a_signal_to_one_rank_stops_both_and_they_resume, two_ranks_fine_tune]


@pytest.mark.slow
def test_two_ranks_train_as_one_process_does(tmp_path):
    ranks.launch("tests.training.test_resuming", CHECKS, toy.write(tmp_path))
    alone = pretrain(without_dropout(tmp_path), out=tmp_path / "one")
    one, two = toy.weights(tmp_path / "one"), toy.weights(tmp_path / "two")
    torch.testing.assert_close(one, two, rtol=1e-3, atol=2e-5)
    assert toy.last(load(tmp_path / "two")) == pytest.approx(toy.last(alone), abs=1e-3)


if __name__ == "__main__":
    ranks.run_checks(CHECKS)
