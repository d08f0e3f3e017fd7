import json
import random
import string

import numpy as np
import pandas as pd
import pytest

from dualprocess import InputError
from dualprocess.results import load
from dualprocess.results.folder_format import Metric
from dualprocess.results.notes import read_checkpoint
from dualprocess.results.writer import ResultsWriter


def writer(path, kind="synthetic", **settings):
    return ResultsWriter(path, kind=kind, settings=settings or {"steps": 5}, device="cpu")


@pytest.fixture
def folder(tmp_path):
    with writer(tmp_path) as results:
        results.set_run("a", {"lr": 5e-5, "causal": False}, [Metric(0, None, "val", 0.1 + 0.2)])
        results.set_run("b", {"lr": 1.0, "every": 10}, [Metric(3, 2, "val", 1.0)])
        results.write_checkpoint("a", {"w": np.arange(500.0)}, {"step": 3})
        results.flush()
    return tmp_path


def test_what_is_written_is_read(folder):
    results = load(folder)
    assert results.manifest["format"] == 1 and "torch" in results.manifest["versions"]
    assert (folder / "metrics.csv").read_text().splitlines() == [
        "run,step,layer,metric,value",
        "a,0,,val,0.30000000000000004",
        "b,3,2,val,1.0",
    ]
    assert results.metrics["value"].tolist() == [0.1 + 0.2, 1]
    assert results.runs["lr"].tolist() == [5e-5, 1]
    assert results.runs["every"].isna().tolist() == [True, False]
    assert not results.runs["causal"][0]
    arrays, state = read_checkpoint(folder, "a")
    assert arrays["w"].tolist() == list(range(500)) and state == {"step": 3}


@pytest.mark.parametrize("seed", range(5))
def test_any_run_name_stays_text(tmp_path, seed):
    rng = random.Random(seed)
    letters = string.punctuation + " \t\n\ré表"
    names = ["NA", "007", "=1+1", "'quoted", "-2", "@x"]
    names += sorted({"".join(rng.choices(letters, k=5)) for _ in range(30)})
    with writer(tmp_path) as results:
        for name in names:
            results.set_run(name, {}, [Metric(1, None, "m", -1.0)])
        results.flush()
    with writer(tmp_path):  # Resuming rewrites the tables.
        pass
    results = load(tmp_path)
    assert results.runs["run"].tolist() == results.metrics["run"].tolist() == names
    cells = pd.read_csv(tmp_path / "runs.csv", keep_default_na=False, dtype=str)["run"]
    assert not cells.str.startswith(("=", "+", "-", "@")).any()


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace(",2,val", ",2.0,val"),
        lambda text: text.replace(",", ";"),
        lambda text: text.replace(",", ", "),
        lambda text: text.replace("\n", ",\n"),
        lambda text: text.replace("\n", "\n\n") + ",,,,\n",
        lambda text: text.replace("False", "FALSE").rstrip(),
    ],
)
def test_tables_saved_by_a_spreadsheet_read_the_same(folder, change):
    before = load(folder)
    for name in ("runs.csv", "metrics.csv"):
        (folder / name).write_bytes(change((folder / name).read_text()).encode())
    pd.testing.assert_frame_equal(load(folder).runs, before.runs)
    pd.testing.assert_frame_equal(load(folder).metrics, before.metrics)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("metrics.csv", lambda text: text[:-8] + "\n", "metrics.csv, line 3: 4 cells"),
        ("metrics.csv", lambda text: text.replace("1.0", "one"), "metrics.csv, line 3"),
        ("metrics.csv", lambda text: text.replace("value", "v"), "lacks value"),
        ("metrics.csv", lambda text: text + "b,3,2,val,0\n", "line 4: val is repeated"),
        ("metrics.csv", lambda text: text.replace("b,3", "b," + "9" * 30), "line 3.*out of range"),
        ("runs.csv", lambda text: text.replace("\nb,", "\nc,"), "lacks run 'b'"),
        ("runs.csv", lambda text: text.replace("\nb,", "\na,"), "line 3: run 'a' is repeated"),
        ("manifest.json", lambda text: text[:20], "manifest.json is damaged"),
        ("manifest.json", lambda text: "[]", "no valid 'format'"),
        ("manifest.json", lambda text: json.dumps(json.loads(text) | {"format": 2}), "upgrade"),
    ],
)
def test_damage_is_named(folder, name, change, message):
    (folder / name).write_text(change((folder / name).read_text()))
    with pytest.raises(InputError, match=message):
        load(folder)


@pytest.mark.parametrize("change", [lambda data: data[:-9], lambda data: data[:-9] + b"x" * 9])
def test_a_damaged_checkpoint_is_named(folder, change):
    file = folder / "checkpoints" / "a.safetensors"
    file.write_bytes(change(file.read_bytes()))
    with pytest.raises(InputError, match=r"a\.safetensors is damaged"):
        read_checkpoint(folder, "a")


def test_other_settings_are_refused_with_the_difference(folder):
    with pytest.raises(InputError, match="steps was 5, now 6; seed was unset, now 1 2"):
        writer(folder, steps=6, seed=(1, 2)).__enter__()
    with pytest.raises(InputError, match="holds synthetic results"):
        writer(folder, kind="probe").__enter__()
    with writer(folder) as results:  # A refusal lets go of the lock.
        assert results.metrics("b") == [Metric(3, 2, "val", 1.0)]


def test_someone_elses_files_are_not_overwritten(tmp_path):
    (tmp_path / "metrics.csv").write_text("mine")
    with pytest.raises(InputError, match=r"already holds metrics\.csv"):
        writer(tmp_path).__enter__()
    assert (tmp_path / "metrics.csv").read_text() == "mine"
