import pytest

from dualprocess.studies import demo
from tests.synthetic.tiny import final


@pytest.mark.slow
def test_the_demo_shows_the_dual_process(tmp_path):
    results = demo(out=tmp_path, device="cpu")
    runs = {run: final(results, run) for run in results.runs["run"]}
    assert list(runs) == ["vanilla", "control", "active", "temporary", "selective", "aliasing"]
    assert runs["vanilla"]["unseen"] <= 0.1
    assert runs["active"]["unseen"] >= 0.9 and runs["active"]["frequent_in_weights"] <= 0.1
    assert runs["temporary"]["dual"] >= 0.6
    assert min(runs["selective"]["unseen"], runs["selective"]["tail_in_context"]) >= 0.9
    assert runs["selective"]["frequent_in_weights"] >= 0.4
    assert runs["aliasing"]["unseen"] >= 0.9 and runs["aliasing"]["dual"] >= 0.5
    assert "Did forgetting help?" in (results.path / "report.html").read_text()
