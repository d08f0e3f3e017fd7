"""Which settings a used folder takes."""

from dataclasses import dataclass

import pytest

from dualprocess import InputError
from dualprocess.common.settings import Settings, absent_values, recorded, setting
from dualprocess.results import load
from dualprocess.results.folder_format import Metric
from dualprocess.results.writer import ResultsWriter

STARTED = {"status": "unfinished", "last_step": 0}
AT_START = [Metric(0, None, "loss", 9.0)]


def writer(path, settings, **options):
    return ResultsWriter(path, kind="k", settings=settings, device="cpu", also=["model"], **options)


def used(path, settings, row=STARTED, metrics=AT_START):
    with writer(path, settings) as folder:
        folder.set_run("a", row, metrics)
        folder.flush()
    return path


def finished(path, settings):
    return used(path, settings, {"status": "finished", "last_step": 5})


def contents(path):
    return {file: file.read_bytes() for file in path.rglob("[!.]*") if file.is_file()}


def test_a_setting_newer_than_the_folder_resumes_at_its_default(tmp_path):
    finished(tmp_path, {"steps": 5})
    with writer(tmp_path, {"steps": 5, "new": (1, 2)}, absent={"new": (1, 2)}) as folder:
        assert folder.metrics("a") == AT_START


def test_a_setting_newer_than_the_folder_is_refused_at_another_value(tmp_path):
    finished(tmp_path, {"steps": 5})
    with pytest.raises(InputError, match="new was 1, now 2"):
        writer(tmp_path, {"steps": 5, "new": 2}, absent={"new": 1}).__enter__()


def test_a_setting_that_this_version_lacks_is_refused(tmp_path):
    finished(tmp_path, {"steps": 5, "later": 3})
    with pytest.raises(InputError, match="later was 3, now unset"):
        writer(tmp_path, {"steps": 5}).__enter__()


@pytest.mark.parametrize("status", ["unfinished", "failed"])
def test_a_folder_without_progress_starts_afresh(tmp_path, status):
    used(tmp_path, {"batch": 400}, STARTED | {"status": status})
    (tmp_path / "checkpoints" / "step-0").mkdir(parents=True)
    with writer(tmp_path, {"batch": 4}):
        results = load(tmp_path)
    assert results.manifest["settings"] == {"batch": 4}
    assert results.runs.empty and results.metrics.empty
    assert not (tmp_path / "checkpoints" / "step-0").exists()


PROGRESS = {
    "a step": lambda path: used(path, {"batch": 400}, STARTED | {"last_step": 1}),
    "a probed model": lambda path: used(path, {"batch": 400}, {"model": "gpt2"}),
    "a later metric": lambda path: used(path, {"batch": 400}, metrics=[Metric(3, None, "m", 1)]),
    "metrics without their row": lambda path: (path / "runs.csv").write_text("run\n"),
    "a checkpoint": lambda path: writer(path, {}).write_checkpoint("a", {}, {}),
    "a later model": lambda path: (path / "checkpoints" / "step-2").mkdir(parents=True),
    "the final model": lambda path: (path / "model").mkdir(),
}


@pytest.mark.parametrize("progress", PROGRESS)
def test_progress_is_never_given_up_for_new_settings(tmp_path, progress):
    PROGRESS[progress](used(tmp_path, {"batch": 400}))
    before = contents(tmp_path)
    with pytest.raises(InputError, match="batch was 400, now 4"):
        writer(tmp_path, {"batch": 4}).__enter__()
    assert contents(tmp_path) == before


def test_a_setting_that_may_grow_is_taken_on_entering(tmp_path):
    finished(tmp_path, {"steps": 5})
    longer = writer(tmp_path, {"steps": 9}, may_grow=["steps"])
    assert longer.check() and load(tmp_path).manifest["settings"] == {"steps": 5}
    with longer:
        assert longer.metrics("a") == AT_START
    assert load(tmp_path).manifest["settings"] == {"steps": 9}


def test_a_setting_that_may_grow_may_not_shrink(tmp_path):
    finished(tmp_path, {"steps": 5})
    with pytest.raises(InputError, match="steps was 5, now 4"):
        writer(tmp_path, {"steps": 4}, may_grow=["steps"]).__enter__()


def test_a_folder_that_lacks_a_setting_keeps_its_value_when_the_default_changes(tmp_path):
    @dataclass(frozen=True, kw_only=True)
    class Later(Settings):
        steps: int = setting(5, help="")
        scale: float = setting(0.02, absent=1.0, help="")

    with writer(tmp_path, {"steps": 5}) as folder:
        folder.write_checkpoint("run", {}, {})
    absent = absent_values(Later())
    assert writer(tmp_path, recorded(Later(scale=1.0)), absent=absent).check()
    with pytest.raises(InputError, match=r"scale was 1\.0, now 0\.02"):
        writer(tmp_path, recorded(Later()), absent=absent).check()
