import pytest

from dualprocess.pages.views import run_views
from dualprocess.results import load
from dualprocess.synthetic.page.published import published
from dualprocess.synthetic.run import Run, Shape
from tests.pages import fakes

BASE = Run(name="base", task="labels", alpha=0, options=(("burstiness", 1),))
BURSTY = Run(name="bursty", task="labels", alpha=0, options=(("burstiness", 4),))
LARGE = Run(name="large", task="labels", alpha=0, options=BASE.options, shape=Shape(vocab=20_000))
SKEWED = Run(name="skewed", task="labels", alpha=1, options=BASE.options)
ALIASED = BASE.using(alias=0.1).named([])
LOW, HIGH, BOTH = (1, 0.5, 0.9, 0.5), (1, 0.9, 0, 0.9), (1, 0.9, 0.9, 0.9)


@pytest.mark.parametrize(
    ("claim", "runs", "verdict"),
    [
        (0, {BASE: [LOW], BURSTY: [HIGH]}, "holds"),
        (0, {BASE: [HIGH], BURSTY: [LOW]}, "does not hold"),
        (0, {BASE: [LOW], LARGE: [HIGH]}, "not run"),
        (1, {BASE: [LOW], LARGE: [HIGH]}, "holds"),
        (2, {BASE: [HIGH], SKEWED: [BOTH]}, "holds"),
        (2, {BASE: [HIGH], SKEWED: [LOW]}, "does not hold"),
        (3, {BASE: [HIGH, LOW]}, "holds"),
        (3, {BASE: [HIGH, HIGH]}, "does not hold"),
        (3, {BASE: [LOW, LOW]}, "not run"),
        (4, {BASE: [HIGH, LOW], ALIASED: [HIGH]}, "holds"),
        (4, {BASE: [HIGH, LOW], ALIASED: [LOW]}, "does not hold"),
        (4, {BASE: [HIGH], ALIASED: [HIGH]}, "not run"),
    ],
)
def test_verdicts(tmp_path, monkeypatch, claim, runs, verdict):
    monkeypatch.setattr(fakes, "NAMES", ("val", "in_context", "in_weights", "unseen"))
    section = published(run_views([load(fakes.folder_of(tmp_path, runs))]))
    assert section.blocks[-1].rows[claim][1] == verdict
