"""The shipped series: metrics alone, from which the paper's figures 2, 6 and 7 are drawn."""

from pathlib import Path

from dualprocess.probing.page import paper
from dualprocess.probing.page.curves import curves
from dualprocess.results import load

FOLDER = Path(__file__).parents[2] / "evidence" / "probe-novels"


def test_it_holds_no_words_and_no_weights():
    names = {file.name for file in FOLDER.rglob("*.*")}
    assert names == {"manifest.json", "runs.csv", "metrics.csv", "probe.json", "tables.json"}


def test_it_gives_the_figures_and_the_verdicts_that_the_manual_quotes():
    (model,) = curves([load(FOLDER)])
    assert paper.size_of(model) == "0.4M weights, 4 layers, 8k steps, 3 seeds"
    drawn = [block.name for block in paper.blocks(model, "") if hasattr(block, "figure")]
    assert drawn == ["figure-2", "figure-6", "figure-7"] and len(model.tasks) == 8
    assert [claim.claim for claim in paper.claims(model) if claim.verdict == "holds"] == [
        "Random vectors come to be read from context, at layer 4",
        "The head relies on them more than the tail",
    ]
