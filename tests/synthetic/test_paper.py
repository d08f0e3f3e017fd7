import pytest

from dualprocess.cli import main
from dualprocess.cli.commands import COMMANDS
from dualprocess.studies import PaperSettings, claims, estimate
from dualprocess.synthetic import loop, priors
from dualprocess.synthetic.paper import design, study
from dualprocess.synthetic.paper.charts import Chart, Panel, Series
from dualprocess.synthetic.paper.design import Arm, Scale
from dualprocess.synthetic.paper.evidence import Evidence
from dualprocess.synthetic.paper.figures import BY_NUMBER
from dualprocess.synthetic.paper.page.plots import draw, drawable
from dualprocess.synthetic.paper.settings import PROBE_FIGURES
from dualprocess.synthetic.run import Run, Shape
from dualprocess.synthetic.tasks.grammar import Grammar
from tests.bare import paper

TINY = Scale(Run(shape=Shape(vocab=200, layers=1, width=16, batch=4, steps=60), lr=3e-3), 250, 2)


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
    assert {run for figure in alone for run in figure} == set(runs)
    assert sum(map(len, alone)) > len(runs)


@pytest.mark.parametrize("scale", ["small", "full"])
def test_active_and_temporary_forgetting_follow_the_authors(scale):
    runs = runs_of(scale=scale) + runs_of(scale=scale, core=True)
    forgetting = [run for run in runs if run.method.name in ("active", "temporary")]
    assert {run.method.reset.reset_std for run in forgetting} == {1, 0.02}
    for run in forgetting:
        reset = run.method.reset
        assert not (reset.keep_special or reset.reset_bias or reset.reset_optimizer)
        assert reset.restart_optimizer == (run.method.name == "temporary")
        assert run.method.resets(run.shape.steps)


def test_the_last_reset_may_fall_on_step_n():
    run = design.SCALES["full"].run(design.AUTHORS.temporary(1.5, (250, 500)), 0)
    assert list(run.method.resets(run.shape.steps)) == [250, 500]


def test_full_scale_is_the_papers():
    runs = runs_of(scale="full", figures=3, seed=0)
    assert {(run.shape, run.lr) for run in runs} == {(Shape(), 5e-5)}
    assert {run.row()["every"] for run in runs} == {None, 1000}
    assert {run.alpha for run in runs} == {0, 1.0001, 1.2, 1.5}


@pytest.mark.slow
def test_runs_and_seeds_are_added_to_a_folder(tiny, tmp_path, capsys):
    flags = ["paper", "--figures", "8", "--out", str(tmp_path)]
    assert main([*flags, "--runs", "vanilla-alpha1.5-seed*"]) == 0
    assert "With high skew, rare tokens fail" in capsys.readouterr().out
    assert "Not run. Add it with --figures 4." in (tmp_path / "report.html").read_text("utf-8")
    left = estimate(PaperSettings(figures=8, seed=(0, 1)), out=tmp_path)
    assert left.runs_left == left.runs - 1
    more = PaperSettings(figures=8, seed=(1, 2), runs="vanilla-alpha1.5-seed*", quiet=True)
    evidence = Evidence(paper(more, out=tmp_path))
    assert [run.settings["seed"] for run in evidence.runs(Arm(1.5))] == [0, 1, 2]
    assert main([*flags, "--scale", "full"]) == 2
    assert "scale was small, now full" in capsys.readouterr().err


def test_selective_aliasing_spares_just_the_head_that_is_scored():
    run = design.SCALES["full"].run(Arm(1.5, "aliasing"), 0)
    head = Grammar(vocab=run.shape.vocab, alpha=1.5, seed=0, ambiguity=0)._tenth(0)
    assert head.tolist() == list(range(run.method.reset.keep_top))


@pytest.mark.slow
def test_every_figure_and_claim(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "embedding_maps", lambda grammar, table: {})
    monkeypatch.setattr(priors, "STEPS", 2)
    paper(PaperSettings(quiet=True), out=tmp_path)
    results = paper(PaperSettings(core=True, quiet=True), out=tmp_path)
    assert "not run" not in set(claims(results)["verdict"])
    evidence = Evidence(results)
    for figure in BY_NUMBER.values():
        assert "not run" not in figure.saw(evidence)
        for chart in figure.charts(evidence):
            assert drawable(chart, evidence) == chart.panels
    stages = evidence.curve(Arm(1.5, "prior"), "unseen").index
    assert stages.tolist() == evidence.curve(Arm(1.5), "unseen").index.tolist() == [0, 15, 30, 60]


@pytest.mark.slow
def test_bands_are_standard_errors_of_the_seeds(tiny, tmp_path):
    settings = PaperSettings(core=True, seed=(0, 1), runs="control-alpha1.5*", quiet=True)
    results = paper(settings, out=tmp_path)
    panel = Panel("", [Series("control", Arm(1.5, "control"), "probe_head")])
    (axis,) = draw(Chart("", "curves", "", [panel]), Evidence(results)).axes
    low, high = sorted(results.metrics.query("metric == 'probe_head' and step == 60")["value"])
    assert low < high
    assert axis.lines[0].get_ydata()[-1] == pytest.approx((low + high) / 2)
    edge = [y for x, y in axis.collections[0].get_paths()[0].vertices if x == 60]
    assert (min(edge), max(edge)) == pytest.approx((low, high))


@pytest.mark.parametrize("figure", PROBE_FIGURES)
def test_a_figure_of_real_models_names_its_command(figure, tmp_path, capsys):
    assert main(["paper", "--figures", str(figure), "--out", str(tmp_path / "out")]) == 2
    words = capsys.readouterr().err.partition("dualprocess probe ")[2].split()
    assert COMMANDS["probe"].parse("probe", words).settings.models == ("multiberts",)


@pytest.mark.parametrize(
    "flags",
    [
        "--runs nothing",
        "--figures 0",
        "--figures",
        "--scale huge",
        "--seed -1",
        "--core --figures 3",
    ],
)
def test_bad_flags(tmp_path, flags):
    try:
        status = main(["paper", *flags.split(), "--out", str(tmp_path / "out")])
    except SystemExit as stop:
        status = stop.code
    assert status == 2 and not (tmp_path / "out").exists()
