"""Files that were cut short, and folders that could not be written."""

import os
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from dualprocess import InputError
from dualprocess.results import load
from dualprocess.results.folder_format import Metric, is_whole
from dualprocess.results.store import Store
from dualprocess.results.writer import ResultsWriter

METRICS = [Metric(1, None, "loss", 7.25), Metric(2, None, "loss", 6.098)]


def writer(path):
    return ResultsWriter(path, kind="k", settings={}, device="cpu")


@pytest.fixture
def folder(tmp_path):
    with writer(tmp_path) as results:
        for run in "ab":
            results.set_run(run, {"status": "finished", "last_step": 20}, METRICS)
        results.flush()
    return tmp_path


def cut(file, count):
    file.write_bytes(file.read_bytes()[:-count])


@pytest.mark.parametrize("name", ["metrics.csv", "runs.csv"])
def test_a_table_cut_at_any_byte_is_refused(folder, name):
    cut(folder / name, 1)
    assert len(load(folder).metrics) == 4  # Only the line's end is gone.
    while (folder / name).read_bytes():
        cut(folder / name, 1)
        with pytest.raises(InputError, match=name):
            load(folder)


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ('b,finished,"2,0"', "line 3: last_step is '2,0'"),
        ("b,finished,20\nTotal,,40", "'Total'"),
        ("b,done,20", "line 3: the status is 'done'"),
    ],
)
def test_what_a_spreadsheet_changed_is_named(folder, rows, cause):
    (folder / "runs.csv").write_text(f"Run,Status,Last_step\na,finished,20.0\n{rows}\n")
    with pytest.raises(InputError, match=cause):
        load(folder)


def test_a_cut_number_is_noticed_in_an_older_folder(folder):
    (folder / "data" / "tables.json").unlink()
    cut(folder / "metrics.csv", 4)
    with pytest.raises(InputError, match="cut short in line 5"):
        load(folder)


@pytest.mark.parametrize("count", [4, len("b,2,,loss,6.098\n")])
def test_resuming_forgets_only_the_incomplete_run(folder, count):
    cut(folder / "metrics.csv", count)
    with writer(folder) as results:
        assert list(results.runs) == ["a"] and results.metrics("a") == METRICS


def test_resuming_keeps_the_damaged_table_and_says_so(folder, capsys):
    cut(folder / "metrics.csv", 4)
    before = (folder / "metrics.csv").read_bytes()
    with writer(folder):
        assert (folder / "data" / "damaged-metrics.csv").read_bytes() == before
    assert "metrics.csv is cut short" in capsys.readouterr().err


def test_a_run_may_go_back_to_fewer_metrics_and_crash(folder, monkeypatch):
    with writer(folder) as results:
        results.set_run("b", {}, METRICS[:1])
        monkeypatch.setattr(results, "write_note", lambda name, note: None)
        results.flush()
    assert len(load(folder).metrics) == 3


@pytest.fixture
def model(tmp_path):
    with Store(tmp_path).write_folder("model") as draft:
        (draft / "config.json").write_text('{"heads": 2}')
        safetensors.numpy.save_file({"w": np.ones(9)}, draft / "model.safetensors")
    return tmp_path / "model"


@pytest.mark.skipif(os.name == "nt", reason="no such modes")
def test_weights_are_as_readable_as_any_new_file(model):
    (model / "new").touch()
    assert (model / "model.safetensors").stat().st_mode == (model / "new").stat().st_mode


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
@pytest.mark.parametrize("damage", [lambda file: cut(file, 3), os.remove], ids=["cut", "lost"])
def test_a_folder_with_a_cut_or_lost_file_is_not_whole(model, name, damage):
    needed = ["config.json", "*.safetensors"]
    assert is_whole(model, needed)
    damage(model / name)
    assert not is_whole(model, needed)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="no full disk to write to")
def test_a_tokenizer_that_cannot_be_written_is_a_failure_of_the_system(tmp_path):
    from tokenizers import Tokenizer, models

    with pytest.raises(OSError, match="No space left"), Store(tmp_path).write_folder("model"):
        Tokenizer(models.BPE()).save("/dev/full")
    assert not list(tmp_path.iterdir())


USERS = {"README.md": "mine", "notes.json": "{", "lora.safetensors": "cut", "plots/a.png": "x"}


def put_users_files(folder):
    (folder / "plots").mkdir(parents=True)
    for name, text in USERS.items():
        (folder / name).write_text(text)


def test_the_users_files_beside_a_model_are_neither_checked_nor_deleted(model):
    put_users_files(model)
    assert is_whole(model, ["config.json", "model*.safetensors"])
    with Store(model.parent).write_folder("model") as draft:
        (draft / "config.json").write_text('{"heads": 4}')
    assert (model / "config.json").read_text() == '{"heads": 4}'
    assert {name: (model / name).read_text() for name in USERS} == USERS


def test_a_crash_while_a_model_is_replaced_leaves_it_not_whole(model, monkeypatch):
    replace, moves = Path.replace, iter([True, False])
    monkeypatch.setattr(Path, "replace", lambda *paths: replace(*paths) if next(moves) else 1 / 0)
    with pytest.raises(ZeroDivisionError), Store(model.parent).write_folder("model") as draft:
        (draft / "config.json").write_text('{"heads": 4}')
        safetensors.numpy.save_file({"w": np.zeros(9)}, draft / "model.safetensors")
    assert not is_whole(model, ["config.json", "model*.safetensors"])


def test_new_settings_clear_only_our_files_from_a_folder_without_progress(tmp_path):
    with writer(tmp_path):
        put_users_files(untrained := tmp_path / "checkpoints" / "step-0")
        (untrained / "copy_head.safetensors").touch()
        (tmp_path / ".draft.partial").touch()
    with ResultsWriter(tmp_path, kind="k", settings={"batch": 1}, device="cpu"):
        assert not (untrained / "copy_head.safetensors").exists()
    assert {name: (untrained / name).read_text() for name in USERS} == USERS
    assert (tmp_path / ".draft.partial").exists()


@pytest.fixture
def held(monkeypatch):
    """The names of files that cannot be replaced, as on Windows while a spreadsheet has them."""
    names, replace = set(), Path.replace

    def guarded(source, target):
        if target.name in names:
            raise PermissionError(13, "Access is denied")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", guarded)
    return names


@pytest.mark.parametrize("closed", ["during the run", "at its end", "after it"])
def test_a_table_that_a_spreadsheet_holds_is_written_later(folder, held, closed, capfd):
    table = folder / "metrics.csv"
    before = table.read_bytes()
    held.add(table.name)
    with writer(folder) as results:
        results.set_run("c", {"status": "finished", "last_step": 20}, METRICS)
        results.flush()
        assert table.read_bytes() == before and len(load(folder).metrics) == 6
        if closed != "after it":
            held.clear()
        if closed == "during the run":
            results.flush()
    if closed == "after it":
        assert len(load(folder).metrics) == 6
        held.clear()
        with writer(folder):
            pass
    assert len(table.read_text().splitlines()) == 7 and not list(folder.glob("*.new.csv"))
    assert capfd.readouterr().err.count("open in a spreadsheet") == 1
