"""The metrics in the repository are what `paper` trains, and what the manual quotes."""

import runpy
import shutil
from pathlib import Path

import pytest

from dualprocess.cli import main
from dualprocess.results import load
from dualprocess.studies import PaperSettings, claims, estimate
from dualprocess.synthetic.paper.study import paper_study
from dualprocess.synthetic.paper.verdicts import tally

ROOT = Path(__file__).parents[2]
FOLDERS = {scale: ROOT / "evidence" / f"paper-{scale}" for scale in ("full", "small")}
EACH_SCALE = pytest.mark.parametrize("scale", FOLDERS)


@EACH_SCALE
def test_the_runs_have_the_settings_that_paper_gives_them(scale):
    saved = load(FOLDERS[scale]).runs.set_index("run")
    asked = [PaperSettings(scale=scale, core=core) for core in (True, False)]
    runs = {run.name: run for settings in asked for run in paper_study(settings, "cpu").runs}
    for name in saved.index:
        wanted = {key: value for key, value in runs[name].row().items() if value is not None}
        assert saved.loc[name, list(wanted)].to_dict() == wanted


@EACH_SCALE
def test_a_copy_leaves_nothing_to_train(scale, tmp_path):
    settings = PaperSettings(scale=scale, core=scale == "full", seed=0)
    assert estimate(settings, out=shutil.copytree(FOLDERS[scale], tmp_path / "copy")).runs_left == 0


@pytest.mark.slow
def test_the_table_of_claims_is_that_of_the_metrics():
    page = runpy.run_path(str(ROOT / "evidence" / "claims.py"))["page"]()
    assert page == (ROOT / "evidence" / "claims.md").read_text("utf-8"), "Run make figures"


@EACH_SCALE
def test_the_manual_counts_the_claims(scale):
    table, page = claims(load(FOLDERS[scale])), (ROOT / "docs" / "paper.md").read_text("utf-8")
    for source, whose in (("paper", "The paper's"), ("ours", "Ours")):
        counts = tally(table, source)
        missed = counts["does not hold"] + counts["misses as run"]
        cells = [
            whose,
            scale.title(),
            counts["holds"],
            counts["depends"],
            missed,
            counts["not run"],
        ]
        assert f"| {' | '.join(map(str, cells))} |" in page


@pytest.mark.slow
def test_report_draws_the_figures_that_have_runs(tmp_path):
    assert main(["report", str(FOLDERS["full"]), "--out", str(tmp_path)]) == 0
    drawn = {file.stem for file in tmp_path.glob("figures/*.png")}
    assert {"figure-3-vanilla", "figure-4", "figure-5"} <= drawn and "figure-9" not in drawn
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "The paper says" in page and "What we saw at the paper" in page and "One seed" in page
