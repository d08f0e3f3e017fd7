"""The metrics in the repository are what `paper` trains, and what the manual quotes."""

import runpy
import shutil
from pathlib import Path

import pytest

from dualprocess.cli import main
from dualprocess.results import load
from dualprocess.studies import PaperSettings, claims, estimate
from dualprocess.synthetic.paper.design import ALL_RESETS, SKEWS
from dualprocess.synthetic.paper.evidence import Evidence
from dualprocess.synthetic.paper.figures import BY_NUMBER
from dualprocess.synthetic.paper.settings import FIGURES
from dualprocess.synthetic.paper.verdicts import tally

ROOT = Path(__file__).parents[2]
FOLDERS = {scale: ROOT / "evidence" / f"paper-{scale}" for scale in ("full", "small")}
EACH_SCALE = pytest.mark.parametrize("scale", FOLDERS)


@EACH_SCALE
def test_every_run_is_drawn_and_has_the_name_that_paper_gives_it(scale):
    evidence = Evidence(load(FOLDERS[scale]))
    arms = {
        arm
        for figure in BY_NUMBER.values()
        for chart in figure.charts(evidence)
        for arm in [*chart.arms, *chart.scores.values()]
    }
    arms |= {arm for resets in ALL_RESETS for arm in [*resets.dial(), *map(resets.active, SKEWS)]}
    names = {
        run.label: evidence.scale.run(arm, run.settings["seed"]).name
        for arm in arms
        for run in evidence.runs(arm)
    }
    assert names == {run.label: run.label for run in evidence.all_runs}


def test_a_copy_goes_on_from_the_runs_that_it_has(tmp_path):
    settings = PaperSettings(scale="full", figures=3, seed=0, runs="vanilla-*")
    size = estimate(settings, out=shutil.copytree(FOLDERS["full"], tmp_path / "copy"))
    assert (size.runs, size.runs_left) == (4, 0)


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
        cells = [whose, scale.title(), counts["holds"], counts["depends"], missed]
        assert f"| {' | '.join(map(str, cells))} |" in page
        assert not counts["not run"]


@pytest.mark.slow
def test_report_draws_the_figures_that_have_runs(tmp_path):
    assert main(["report", str(FOLDERS["full"]), "--out", str(tmp_path)]) == 0
    drawn = {file.stem for file in tmp_path.glob("figures/*.png")}
    assert {f"figure-{number}" for number in FIGURES} | {"initial-scale"} <= drawn
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "The paper says" in page and "What we saw at the paper" in page and "One seed" in page
