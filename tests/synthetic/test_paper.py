import pytest

from dualprocess.cli import main
from dualprocess.cli.commands import COMMANDS
from dualprocess.studies import PaperSettings, claims, estimate
from dualprocess.synthetic import loop
from dualprocess.synthetic.paper import design, study
from dualprocess.synthetic.paper.design import Arm, Scale
from dualprocess.synthetic.paper.evidence import Evidence
from dualprocess.synthetic.paper.figures import BY_NUMBER, Chart, Panel, Series
from dualprocess.synthetic.paper.page.plots import draw, drawable
from dualprocess.synthetic.paper.settings import PROBE_COMMANDS
from dualprocess.synthetic.run import Run, Shape
from dualprocess.synthetic.tasks.grammar import Grammar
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
    assert {run for figure in alone for run in figure} == set(runs)
    assert sum(map(len, alone)) > len(runs)


@pytest.mark.parametrize("figure", PaperSettings().figures)
def test_forgetting_comes_with_the_control_and_both_scales(figure):
    runs = runs_of(figures=figure)
    for run in (run for run in runs if run.method.name in ("active", "temporary")):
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


def test_the_figures_share_all_of_the_core_but_renaming_by_rarity():
    core = runs_of(scale="full", core=True, seed=0)
    assert len({run.name for run in core}) == 16
    apart = set(core) - set(runs_of(scale="full", seed=0))
    assert [run.method.name for run in apart] == ["selective+aliasing"] * 3


def test_ours_spares_just_the_head_that_is_scored():
    run = design.SCALES["full"].run(design.ours(1.5), 0)
    head = Grammar(vocab=run.shape.vocab, alpha=1.5, seed=0, ambiguity=0)._tenth(0)
    assert head.tolist() == list(range(run.method.reset.keep_top))


@pytest.mark.slow
def test_every_figure_and_claim(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "embedding_maps", lambda grammar, table: {})
    results = paper(PaperSettings(quiet=True), out=tmp_path)
    assert "not run" not in set(claims(results)["verdict"])
    evidence = Evidence(results)
    for figure in (BY_NUMBER[number] for number in PaperSettings().figures):
        assert "not run" not in figure.saw(evidence)
        for chart in figure.charts(evidence.scale, evidence.best):
            assert drawable(chart, evidence) == chart.panels


@pytest.mark.slow
def test_bands_are_standard_errors_of_the_seeds(tiny, tmp_path):
    settings = PaperSettings(figures=13, seed=(0, 1), runs="control*", quiet=True)
    results = paper(settings, out=tmp_path)
    panel = Panel("", [Series("control", design.control(1.5), "probe_head")])
    (axis,) = draw(Chart("", "curves", "", [panel]), Evidence(results)).axes
    low, high = sorted(results.metrics.query("metric == 'probe_head' and step == 60")["value"])
    assert low < high
    assert axis.lines[0].get_ydata()[-1] == pytest.approx((low + high) / 2)
    edge = [y for x, y in axis.collections[0].get_paths()[0].vertices if x == 60]
    assert (min(edge), max(edge)) == pytest.approx((low, high))


@pytest.mark.parametrize("figure", PROBE_COMMANDS)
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
