"""Folders and checkpoints that releases wrote open, whole, and resume."""

from pathlib import Path

import pandas as pd
import pytest

from dualprocess.report import build
from dualprocess.results import load
from dualprocess.synthetic import export
from tests.release import folders
from tests.training.toy import last

pytestmark = pytest.mark.usefixtures("released")
HEADINGS = {
    "synthetic": "Which strategy each run uses",
    "tune": "The winner",
    "language": "The benefit and the price",
    "probe": "Tasks by layer",
    "copy": "New symbols",
    "adapt": "Learning the new text",
    "tokens": "The worst tokens",
}


@pytest.mark.parametrize("kind", HEADINGS)
def test_every_row_is_read_and_drawn(kind):
    results = load(kind)
    assert results.manifest["format"] == 1
    for table in ("runs", "metrics"):
        saved = pd.read_csv(Path(kind, f"{table}.csv"))
        assert len(saved) and getattr(results, table).shape == saved.shape
    assert results.metrics["value"].tolist() == pytest.approx(saved["value"].tolist())
    assert HEADINGS[kind] in build(kind).read_text("utf-8")


def test_the_labs_checkpoints_resume():
    assert folders.synthetic("synthetic").runs["status"].tolist() == ["finished"] * 2
    assert '"first_step": 4' in Path("synthetic/data/timings.json").read_text()
    models = [export("synthetic", run) for run in ("vanilla", "active")]
    sizes = [sum(p.detach().abs().sum().item() for p in model.parameters()) for model in models]
    assert sizes == pytest.approx([42.95648, 168.03078], rel=1e-5)


@pytest.mark.slow
def test_a_language_checkpoint_resumes():
    ended = last(folders.language("language"))
    assert '"first_step": 3' in Path("language/data/timings.json").read_text()
    assert [ended["loss"], ended["train_loss"]] == pytest.approx([6.532237, 5.930325], rel=1e-4)


@pytest.mark.parametrize("kind", ["tune", "probe", "tokens"])
def test_an_ended_folder_is_left_as_it_is(kind):
    before = Path(kind, "metrics.csv").read_bytes()
    getattr(folders, kind)(kind)
    assert Path(kind, "metrics.csv").read_bytes() == before


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["synthetic", "paper", "language", "finetune", "copy", "adapt"])
def test_a_stopped_folder_ends_as_the_releases_unbroken_run_did(kind):
    assert "unfinished" in Path(kind, "runs.csv").read_text()
    getattr(folders, kind)(kind)
    keys = ["run", "step", "metric"]
    wanted = pd.read_csv(Path(__file__).parent / "unbroken" / f"{kind}.csv", index_col=keys)
    found = pd.read_csv(Path(kind, "metrics.csv"), index_col=keys).loc[wanted.index]
    assert found["value"].tolist() == pytest.approx(wanted["value"].tolist(), rel=1e-4)
