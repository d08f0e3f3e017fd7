"""Folders that releases wrote open, whole, and the unfinished ones go on under today's rules."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from transformers import AutoModelForCausalLM

from dualprocess import InputError, add_tokens
from dualprocess.report import build
from dualprocess.results import load
from dualprocess.synthetic import export
from dualprocess.training.data.batches import Sequences
from tests.release import folders, later_folders

pytestmark = pytest.mark.usefixtures("released")
HEADINGS = {
    "synthetic": "Which strategy each run uses",
    "paper": "Where this ran",
    "tune": "The winner",
    "language": "The benefit and the price",
    "finetune": "The benefit and the price",
    "probe": "Tasks by layer",
    "copy": "New symbols",
    "adapt": "Learning the new text",
    "adapted": "Learning the new text",
    "tokens": "The worst tokens",
    "fit": "Where this ran",
    "prior-3": "New tokens beside the model",
}
FOLDERS = sorted(file.parent.name for file in Path(__file__).parent.glob("*/*/manifest.json"))
STOPPED_AT = {"synthetic": 4, "language": 3, "finetune": 2, "copy": 3, "adapt": 3}
STOPPED_AT |= {"synthetic-2": 4, "language-2": 3, "finetune-2": 2, "copy-2": 3, "adapt-2": 2}
NOTICE = "It goes on under today's rules"


def run_again(name):
    calls = later_folders if name.endswith("-2") else folders
    return getattr(calls, name.removesuffix("-2"))(name)


def saved_metrics(name):
    return pd.read_csv(Path(name, "metrics.csv"), index_col=["run", "step", "metric"])["value"]


@pytest.mark.parametrize("name", FOLDERS)
def test_every_row_is_read_and_drawn(name):
    results = load(name)
    assert results.manifest["format"] == 1
    for table in ("runs", "metrics"):
        saved = pd.read_csv(Path(name, f"{table}.csv"))
        assert len(saved) and getattr(results, table).shape == saved.shape
    assert results.metrics["value"].tolist() == pytest.approx(saved["value"].tolist(), nan_ok=True)
    assert HEADINGS[name.removesuffix("-2")] in build(name).read_text("utf-8")


@pytest.mark.parametrize(
    "name", ["tune", "probe", "tokens", "tune-2", "probe-2", "tokens-2", "adapted-2", "fit-2"]
)
def test_an_ended_folder_is_left_as_it_is(name, capfd):
    before = Path(name, "metrics.csv").read_bytes()
    run_again(name)
    assert Path(name, "metrics.csv").read_bytes() == before
    assert NOTICE not in capfd.readouterr().err


def test_a_saved_prior_gives_the_rows_that_it_gave():
    """`prior-3` is `dualprocess prior` on this model, for two steps, without its `tokens/`."""
    model = AutoModelForCausalLM.from_pretrained("language-2/checkpoints/step-0")
    ids = add_tokens(model, 2, prior="prior-3")
    assert model.get_input_embeddings().weight[ids].abs().sum().item() == pytest.approx(
        0.430609, 1e-5
    )


def test_a_run_whose_rules_are_unchanged_ends_as_it_would_have():
    folders.synthetic("synthetic")
    weights = export("synthetic", "vanilla").parameters()
    assert sum(one.detach().abs().sum().item() for one in weights) == pytest.approx(42.95648, 1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("name", STOPPED_AT)
def test_a_stopped_folder_goes_on_from_its_checkpoint_and_says_so(name, capfd, monkeypatch):
    before, begun = saved_metrics(name), load(name).runs
    assert set(begun["status"]) == {"unfinished"}
    timings = Path(name, "data/timings.json")
    earlier_processes = len(json.loads(timings.read_text()))
    stored = [np.fromfile(file, "<i4") for file in Path(name).glob("tokens/*/train.bin")]
    trained_on, make = [], Sequences.__init__

    def spy(self, *arguments, **options):
        make(self, *arguments, **options)
        trained_on.append(self.train)

    monkeypatch.setattr(Sequences, "__init__", spy)
    ended = run_again(name).runs

    assert capfd.readouterr().err.count(NOTICE) == 1
    assert set(ended["status"]) == {"finished"} and set(ended["run"]) >= set(begun["run"])
    assert json.loads(timings.read_text())[earlier_processes]["first_step"] == STOPPED_AT[name]
    pd.testing.assert_series_equal(saved_metrics(name).loc[before.index], before)
    if "tokens" in begun:  # The release held out all that follows its training tokens.
        allowed = stored[0][: begun["tokens"][0]].tolist()
        assert trained_on
        assert all(part.windows([0], len(part))[0].tolist() == allowed for part in trained_on)


@pytest.mark.parametrize("name", ["language", "language-2"])
def test_an_older_folder_still_refuses_another_text(name):
    Path("text.txt").write_text(Path("text.txt").read_text().replace("bat", "cat"))
    with pytest.raises(InputError, match="text_digest"):
        run_again(name)
