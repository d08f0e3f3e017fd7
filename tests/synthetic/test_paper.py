import pytest

from dualprocess.cli import main
from dualprocess.pages.views import run_views
from dualprocess.results import load
from dualprocess.results.reader import read_note
from dualprocess.studies import PaperSettings, claims, estimate
from dualprocess.synthetic import loop
from dualprocess.synthetic.paper import design, study
from dualprocess.synthetic.paper.design import Scale
from dualprocess.synthetic.paper.page.plots import draw
from dualprocess.synthetic.run import Run, Shape
from tests.bare import paper

TINY = Scale(Run(shape=Shape(vocab=200, layers=1, width=16, batch=4, steps=60), lr=3e-3), 1000, 2)


@pytest.fixture
def tiny(monkeypatch):
    monkeypatch.setitem(design.SCALES, "small", TINY)
    monkeypatch.setattr(study, "_EVAL_SIZE", 20)


def runs_of(**settings):
    return study.paper_study(PaperSettings(**settings), "cpu").runs


@pytest.mark.parametrize(("scale", "seeds"), [("small", 1), ("full", 3)])
def test_figures_share_their_runs(scale, seeds):
    runs = runs_of(scale=scale)
    assert len({run.name for run in runs}) == len(runs)
    assert len({run.seed for run in runs}) == seeds
    alone = [runs_of(scale=scale, figures=number) for number in PaperSettings().figures]
    assert {run for own in alone for run in own} == set(runs)
    assert sum(map(len, alone)) > len(runs)


@pytest.mark.parametrize("figure", PaperSettings().figures)
def test_forgetting_comes_with_the_control_and_both_scales(figure):
    runs = runs_of(figures=figure)
    for run in (run for run in runs if run.method.reset):
        alike = [other.method for other in runs if other.alpha == run.alpha]
        assert any(method.name == "control" for method in alike)
        assert all(run.using(reset_std=std).method in alike for std in (0.02, 1))
        assert run.method.resets(run.shape.steps)


def test_full_scale_is_the_papers():
    runs = runs_of(scale="full", figures=3, seed=0)
    assert {(run.shape, run.lr) for run in runs} == {(Shape(), 5e-5)}
    assert {run.row()["every"] for run in runs} == {None, 100, 1000, 5000}
    assert {run.alpha for run in runs} == {0, 1.0001, 1.2, 1.5}


@pytest.mark.slow
def test_figures_are_added_to_a_folder(tiny, tmp_path, capsys):
    flags = ["paper", "--seed", "0", "1", "--out", str(tmp_path), "--figures"]
    assert main([*flags, "8"]) == 0
    assert "not run" in capsys.readouterr().out
    made = {file.stem for file in tmp_path.glob("figures/*.pdf")}
    assert made == {"figure-1", "figure-8", "figure-13"}  # The runs of 8 serve the others too.
    left = estimate(PaperSettings(figures=4, seed=(0, 1)), out=tmp_path)
    assert 0 < left.runs_left < left.runs
    assert main([*flags, "4", "--seed", "2"]) == 2
    assert "seed was 0 1, now 2" in capsys.readouterr().err


def test_the_core_is_thirteen_runs_and_the_figures_share_ten():
    core = runs_of(scale="full", core=True, seed=0)
    assert len({run.name for run in core}) == 13
    own = set(core) - set(runs_of(scale="full", seed=0))
    assert {(run.alpha, run.method.reset.reset_std) for run in own} == {
        (alpha, 0.02) for alpha in (1.0001, 1.2, 1.5)
    }


@pytest.mark.slow
def test_the_core_has_its_own_figures_and_decides_some_claims(tiny, tmp_path):
    assert main(["paper", "--core", "--quiet", "--out", str(tmp_path)]) == 0
    assert {file.stem for file in tmp_path.glob("figures/*.pdf")} == {"core", "core-vanilla"}
    table = claims(load(tmp_path)).set_index("claim")["verdict"]
    assert table["Structural in-context learning is transient"] != "not run"
    assert table["More weight decay does not help"] == "not run"


@pytest.mark.slow
def test_every_figure_and_claim(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "embedding_maps", lambda grammar, table: {})
    results = paper(PaperSettings(quiet=True), out=tmp_path)
    assert "not run" not in set(claims(results)["verdict"])
    runs = {run.label: run for run in run_views([load(tmp_path)])}
    figures = read_note(tmp_path, "paper")["figures"]
    assert len(figures) == len(PaperSettings().figures)
    for chart in (chart for figure in figures for chart in figure["charts"]):
        assert len(draw(chart, runs).axes) == len(chart["panels"])


@pytest.mark.slow
def test_bands_are_standard_errors_of_the_seeds(tiny, tmp_path):
    results = paper(PaperSettings(figures=13, seed=(0, 1), quiet=True), out=tmp_path)
    names = ["control-alpha1.5-seed0", "control-alpha1.5-seed1"]
    line = {"label": "control", "metric": "probe_head", "runs": names}
    chart = {"kind": "curves", "columns": 1, "panels": [{"title": "", "lines": [line]}]}
    (axis,) = draw(chart, {run.label: run for run in run_views([results])}).axes
    rows = results.metrics.query("run in @names and metric == 'probe_head' and step == 60")
    low, high = sorted(rows["value"])
    assert low < high
    assert axis.lines[0].get_ydata()[-1] == pytest.approx((low + high) / 2)
    edge = [y for x, y in axis.collections[0].get_paths()[0].vertices if x == 60]
    assert (min(edge), max(edge)) == pytest.approx((low, high))


@pytest.mark.parametrize(
    "flags",
    ["--figures 2", "--figures 0", "--figures", "--scale huge", "--seed -1", "--core --figures 3"],
)
def test_bad_flags(tmp_path, flags):
    try:
        status = main(["paper", *flags.split(), "--out", str(tmp_path / "out")])
    except SystemExit as stop:
        status = stop.code
    assert status == 2 and not (tmp_path / "out").exists()
