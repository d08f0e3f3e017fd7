import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest

from dualprocess.cli import main
from dualprocess.pages.views import run_views
from dualprocess.report import build
from dualprocess.results import load
from dualprocess.synthetic.page import advice, findings, plots
from dualprocess.synthetic.run import Run, Shape
from tests.pages.fakes import folder_of

HOSTILE = r"=<script>x</script> $\frac$"


def views(path, runs, **options):
    return run_views([load(folder_of(path, runs, **options))])


@pytest.mark.parametrize(
    ("values", "strategy"),
    [
        ((1, 0.9, 0.8, 0.9), "Dual process"),
        ((1, 1, 0, 1), "In-context"),
        ((1, 0, 0.9, 0), "In-weights"),
        ((1, 0, 0, 1), "In-context on trained tokens only"),
        ((1, 0, 0.7, 1), "Both, on trained tokens only"),
        ((1, 0, 0, 0), "No clear strategy"),
        ((0.2, 1, 1, 1), "Has not learned the task"),
        ((0.5, 0.5, 0.5, 0.5), "Has not learned the task"),
        ((0.8, 0.8, 0.3, 0.8), "In-context"),
    ],
)
def test_verdicts(tmp_path, values, strategy):
    assert findings.strategy(*views(tmp_path, {Run(): [values]})) == strategy


def test_a_lost_ability_and_an_unfinished_run_are_told(tmp_path):
    (run,) = views(tmp_path, {Run(): [(1, 0.95, 0, 1), (1, 0, 0, 1)]}, status="unfinished")
    assert "after handling 95% at step 50" in findings.behaviour(run)
    assert "so far: step 100" in findings.strategy(run)


@pytest.mark.parametrize(
    ("dual", "reading"), [(0.7, "about as well"), (0.9, "adds"), (0.5, "worse")]
)
def test_temporary_is_compared_with_its_own_control(tmp_path, dual, reading):
    runs = {
        Run(name="other", alpha=0).using(init_std=1.0): [(1, 0, 0, 0)],
        Run(name="control").using(init_std=1.0): [(1, 1, 0.72, 1)],
        Run(name="temporary").using(every=10, until=50): [(1, 1, dual, 1)],
    }
    note = findings.control_notes(views(tmp_path, runs))[-1]
    assert "control 0.72" in note and reading in note


def test_a_run_that_guesses_gets_no_other_verdict(tmp_path):
    (run,) = views(tmp_path, {Run().using(every=1): [(0.5, 0.5, 0.5, 0.5)]})
    assert findings.behaviour(run) == ""


@pytest.mark.parametrize(
    ("plain", "forgetting", "words"),
    [
        ((1, 0, 0.6, 0), (1, 0.9, 0.8, 0.9), "helped: active has dual 0.80, against 0.00.*--seed"),
        ((1, 0, 0.6, 0), (1, 0.9, 0, 0.9), "has unseen 0.90.*falls from 0.60 to 0.00.*--keep-top"),
        ((1, 0.9, 0, 1), (1, 0.95, 0, 1), "did not help: no run gains"),
        ((1, 0, 0.6, 0), (0.5, 0.5, 0.5, 0.5), "did not help: no run with it has learned"),
        ((0.3, 0, 0, 0), (0.5, 0.5, 0.5, 0.5), "too early.*--steps 125000"),
        (None, (1, 1, 1, 1), "--every None 1"),
    ],
)
def test_advice(tmp_path, plain, forgetting, words):
    runs = {Run(name="active").using(every=1): [forgetting], Run(alpha=0): [(1, 0, 0, 0)]}
    runs |= {Run(name="vanilla"): [plain]} if plain else {}
    if plain and plain[0] < 1:
        del runs[Run(alpha=0)]
    assert re.search(words, advice.advice(views(tmp_path, runs)))


def test_a_missing_control_is_pointed_out(tmp_path):
    (note,) = findings.control_notes(views(tmp_path, {Run().using(every=10): []}))
    assert "train a control" in note


def test_curves_mark_the_resets_and_label_their_axes(tmp_path):
    run = Run(shape=Shape(steps=100)).using(every=20, until=70)
    (axis,) = plots.curves(views(tmp_path, {run: [(1, 0.3, 0, 0)]}), ["unseen"]).axes
    assert [line[0, 0] for line in axis.collections[0].get_segments()] == [20, 40, 60]
    assert axis.lines[0].get_xydata().tolist() == [[50, 0.3], [100, 0.3]]
    assert axis.get_xlabel() == "Training step"
    assert axis.get_ylabel() == "Accuracy"


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    root = tmp_path_factory.mktemp("report")
    first = folder_of(root / "a", {Run(name=HOSTILE): [(1, 1, 0, 1)], Run(name="waiting"): []})
    flags = ["train", "--vocab=40", "--layers=1", "--steps=5", "--eval-size=10", "--out"]
    assert main([*flags, str(root / "b")]) == 0
    assert main(["report", str(first), str(root / "b"), "--out", str(root / "both")]) == 0
    return root / "both" / "report.html"


@pytest.mark.slow
def test_the_page_is_offline_and_names_stay_text(page):
    tags, text = [], []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.handle_data = text.append
    parser.feed(page.read_text())
    assert f"a/{HOSTILE}" in text and "b/vanilla" in text and "Not started" in text
    assert "script" not in dict(tags)
    sources = [attributes["src"] for _, attributes in tags if "src" in attributes]
    assert len(sources) == 9 and all(source.startswith("data:") for source in sources)
    files = [a["href"] for tag, a in tags if tag == "a" and not a["href"].startswith("#")]
    assert len(files) == 18 and all((page.parent / file).is_file() for file in files)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the path")
@pytest.mark.slow
def test_in_a_narrow_browser_the_figures_load_and_nothing_overflows(page, tmp_path):
    measure = (
        "<script>onload = () => document.title = [...document.images].filter(i => i.naturalWidth)"
        ".length + ' ' + (document.documentElement.scrollWidth > innerWidth)</script>"
    )
    (tmp_path / "page.html").write_text(page.read_text() + measure)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --window-size=500,800 --dump-dom"
    flags += " --no-sandbox" * (os.geteuid() == 0)
    command = ["chromium", *flags.split(), f"--user-data-dir={tmp_path / 'profile'}"]
    done = subprocess.run(
        [*command, (tmp_path / "page.html").as_uri()], capture_output=True, text=True
    )
    assert re.findall("<title>(.*)</title>", done.stdout) == ["9 false"], done.stderr


@pytest.mark.slow
def test_a_report_is_rebuilt_from_the_folder_alone(page, tmp_path):
    copy = shutil.copytree(page.parents[1] / "b", tmp_path / "b")
    original = (copy / "report.html").read_text()
    for name in ("figures", "checkpoints"):
        shutil.rmtree(copy / name)
    assert build(copy).read_text() == original


@pytest.mark.slow
def test_report_refuses_what_it_cannot_use(page, tmp_path, capsys):
    root = page.parents[1]
    assert main(["report", str(tmp_path)]) == 2
    assert "not a results folder" in capsys.readouterr().err
    assert main(["report", str(root / "a"), "--out", str(root / "b")]) == 2
    assert "its own report" in capsys.readouterr().err
