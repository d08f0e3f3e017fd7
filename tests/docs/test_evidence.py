"""The full-size metrics in the repository are what `paper` trains, and what the manual quotes."""

import shutil
from pathlib import Path

import pytest

from dualprocess.cli import main
from dualprocess.results import load
from dualprocess.results.reader import read_note
from dualprocess.studies import PaperSettings, claims, estimate
from dualprocess.synthetic.paper.study import paper_study

ROOT = Path(__file__).parents[2]
EVIDENCE = ROOT / "evidence" / "paper-full"
CORE = PaperSettings(scale="full", core=True, seed=0)
PAGE = (ROOT / "docs" / "paper.md").read_text("utf-8")


def test_the_runs_have_the_settings_of_the_core():
    saved = load(EVIDENCE).runs.set_index("run")
    runs = paper_study(CORE, "cpu").runs
    assert sorted(saved.index) == sorted(run.name for run in runs)
    for run in runs:
        wanted = {name: value for name, value in run.row().items() if value is not None}
        assert saved.loc[run.name, list(wanted)].to_dict() == wanted


def test_a_copy_leaves_nothing_to_train(tmp_path):
    assert estimate(CORE, out=shutil.copytree(EVIDENCE, tmp_path / "copy")).runs_left == 0


def test_the_manual_gives_each_verdict():
    table = claims(load(EVIDENCE))
    assert table.to_dict("records") == read_note(EVIDENCE, "paper")["claims"]
    for claim in table.itertuples():
        (line,) = (line for line in PAGE.splitlines() if f"| {claim.claim} |" in line)
        cell = line.split("|")[-2].replace("*", "").strip()
        assert cell == ("" if claim.verdict == "not run" else f"{claim.verdict}: {claim.measured}")


@pytest.mark.slow
def test_report_redraws_the_figures(tmp_path):
    assert main(["report", str(EVIDENCE), "--out", str(tmp_path)]) == 0
    assert {file.stem for file in tmp_path.glob("figures/*.png")} == {"core", "core-vanilla"}
