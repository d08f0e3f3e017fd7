import json
from dataclasses import replace

import pytest

from dualprocess.report.assembly import build, summary
from dualprocess.studies import DemoSettings
from dualprocess.synthetic import priors, study
from tests.bare import demo
from tests.synthetic.tiny import final


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 21])
def test_the_demo_tells_its_story(tmp_path, seed):
    results = demo(DemoSettings(seed=seed, quiet=True), out=tmp_path, device="cpu")
    names = ["vanilla", "active", "temporary", "vanilla+prior"]
    assert results.runs["run"].tolist() == names
    vanilla, active, temporary, prior = (final(results, name) for name in names)
    assert vanilla["unseen"] <= 0.1 and vanilla["head_in_weights"] >= 0.7
    assert active["unseen"] >= 0.9 and active["head_in_weights"] <= 0.1
    assert temporary["unseen"] >= 0.6 and temporary["head_in_weights"] >= 0.6
    assert prior["unseen"] >= 0.85 and prior["head_in_weights"] >= 0.7


@pytest.fixture
def brief(monkeypatch):
    shape = replace(study._DEMO.shape, vocab=200, layers=1, steps=4)
    monkeypatch.setattr(study, "_DEMO", replace(study._DEMO, shape=shape))
    monkeypatch.setattr(priors, "STEPS", 2)


@pytest.mark.slow
@pytest.mark.usefixtures("brief")
def test_the_page_opens_with_the_picture_and_the_table_is_in_words(tmp_path):
    table = summary(demo(DemoSettings(quiet=True), out=tmp_path))
    assert len(table.header) == 4 and "_" not in json.dumps([table.header, table.rows])
    page = build(tmp_path).read_text("utf-8")
    assert page.index("figures/demo.") < page.index("<table")


@pytest.mark.slow
@pytest.mark.usefixtures("brief")
def test_a_used_folder_goes_on_with_the_runs_that_it_began_with(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(study, "_DEMO_RUNS", {"vanilla": {}, "aliasing": {"alias_rate": 0.3}})
        begun = demo(DemoSettings(quiet=True), out=tmp_path)
    (tmp_path / "metrics.csv").unlink()
    assert demo(DemoSettings(quiet=True), out=tmp_path).metrics.equals(begun.metrics)
