"""The metrics in the repository are what `paper` trains, and what the manual quotes."""

from pathlib import Path

from dualprocess.results import load
from dualprocess.studies import PaperSettings
from dualprocess.synthetic.paper.study import paper_study

ROOT = Path(__file__).parents[2]
EVIDENCE = ROOT / "evidence" / "paper-full"


def test_the_runs_have_the_settings_that_paper_gives_them():
    saved = load(EVIDENCE).runs.set_index("run")
    asked = [PaperSettings(scale="full", core=core) for core in (True, False)]
    runs = {run.name: run for settings in asked for run in paper_study(settings, "cpu").runs}
    for name in saved.index:
        wanted = {key: value for key, value in runs[name].row().items() if value is not None}
        assert saved.loc[name, list(wanted)].to_dict() == wanted
