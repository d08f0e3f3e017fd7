import os
import re
import shutil
import subprocess
from dataclasses import replace
from html.parser import HTMLParser

import pytest

from dualprocess.cli import main
from dualprocess.pages.comparison import replicates
from dualprocess.report import build
from dualprocess.results import load
from dualprocess.synthetic.page import findings, plots, sections
from dualprocess.synthetic.run import Run, Shape
from tests.pages.fakes import folder_of

HOSTILE = r"=<script>x</script> $\frac$"


def views(path, runs, **options):
    return sections.lab_views([load(folder_of(path, runs, **options))])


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
        ((1, 0.9, 0.4, 0.9), "In-context, with some memory"),
        ((1, 0.9, 0.8, 0.9, 0.1), "Dual process on frequent tokens"),
        ((1, 0.5, 0.9, 0.5), "In-weights"),
    ],
)
def test_strategies(tmp_path, values, strategy):
    assert findings.strategy(*views(tmp_path, {Run(): [values]})) == strategy


def test_a_run_that_reads_only_freshly_drawn_tokens_is_told_so(tmp_path):
    (run,) = views(tmp_path, {Run(): [(1, 0, 0.9, 1)]})
    run.curves["unseen_fresh"] = 1.0
    assert findings.strategy(run) == "Dual process, if new tokens are freshly drawn"
    assert "unseen_fresh" in sections.summary(load(tmp_path)).header


def test_a_lost_ability_and_an_unfinished_run_are_told(tmp_path):
    (run,) = views(tmp_path, {Run(): [(1, 0.95, 0, 1), (1, 0, 0, 1)]}, status="unfinished")
    assert "95% of new tokens at step 50" in findings.lost_ability(run)
    assert "so far: step 100" in findings.strategy(run)


VANILLA, CONTROL = Run(name="vanilla"), Run(name="control").using(init_std=1.0)
LARGE = Run(name="large").using(every=10, until=50)
SMALL = Run(name="small").using(every=1, reset_std=0.02)
MEMORY, CONTEXT, BOTH, GUESS = (1, 0, 0.9, 0), (1, 1, 0, 1), (1, 0.9, 0.9, 0.9), (0.5,) * 4


@pytest.mark.parametrize(
    ("runs", "words"),
    [
        ({VANILLA: MEMORY, SMALL: BOTH}, "^Forgetting helped.*head_dual 0.90.*; dual 0.90"),
        ({VANILLA: MEMORY, SMALL: (*BOTH, 0.1)}, "^Forgetting helped, on dual .*head_dual 0.10"),
        ({VANILLA: MEMORY, CONTROL: CONTEXT, LARGE: BOTH}, "^Forgetting helped"),
        ({VANILLA: MEMORY, LARGE: BOTH}, "^Cannot tell.*: there is no control.*--init-std 1"),
        ({VANILLA: MEMORY, LARGE: (1, 0.16, 0.9, 0.2)}, "^Cannot tell.*: there is no control"),
        ({VANILLA: MEMORY, SMALL: (1, 0.4, 0.9, 0.4)}, "^Cannot tell.*no better than guessing"),
        ({VANILLA: MEMORY, CONTROL: (1, 0.7, 0.9, 1), LARGE: BOTH}, "^Cannot.*noise.*from control"),
        ({VANILLA: MEMORY, SMALL: CONTEXT}, "^Forgetting helped, on unseen and unseen_fresh .one"),
        ({VANILLA: BOTH, SMALL: CONTEXT}, "^Forgetting did worse"),
        ({VANILLA: (1, 0.6, 0.9, 1), SMALL: CONTEXT}, "^A trade.*on unseen.*worse on head_dual"),
        ({VANILLA: MEMORY, SMALL: GUESS}, "^Cannot tell.*: it has not learned the task"),
        ({replace(VANILLA, alpha=0): MEMORY, SMALL: BOTH}, "^Cannot tell.*: there is no like run"),
        ({VANILLA: MEMORY, SMALL.using(until=1): BOTH}, "^Cannot tell.*: it never resets"),
        ({VANILLA: None, SMALL: BOTH}, "^Cannot tell.*: vanilla has not finished"),
    ],
)
def test_a_verdict_is_given_only_where_it_is_earned(tmp_path, runs, words):
    histories = {run: [values] if values else [] for run, values in runs.items()}
    (verdict,) = findings.verdicts(views(tmp_path, histories)).values()
    assert re.search(words, verdict)


def seeds_of(run, scores):
    return {
        replace(run, name=f"{run.name}-seed{seed}", seed=seed): [(1, score, 1, 1)]
        for seed, score in enumerate(scores)
    }


@pytest.mark.parametrize(
    ("scores", "words"), [((0.89, 0.9, 0.91), "Forgetting helped"), ((0.7, 1, 1), "Cannot tell")]
)
def test_over_seeds_a_gain_must_exceed_their_spread(tmp_path, scores, words):
    runs = seeds_of(VANILLA, (0.69, 0.7, 0.71)) | seeds_of(SMALL, scores)
    verdict = findings.verdicts(views(tmp_path, runs))["small"]
    assert verdict.startswith(words) and "3 seeds" in verdict


def test_seeds_are_a_band_in_one_panel(tmp_path):
    groups = replicates(views(tmp_path, seeds_of(VANILLA, (0.2, 0.3, 0.7))))
    (axis,) = plots.curves(groups, ["unseen"]).axes
    assert axis.get_title() == "vanilla"
    assert axis.lines[0].get_ydata() == pytest.approx([0.4, 0.4])
    assert set(axis.collections[0].get_paths()[0].vertices[:, 1]) == {0.2, 0.7}


def test_folders_share_a_band_only_if_their_seeds_differ(tmp_path):
    runs = [VANILLA, replace(VANILLA, seed=1), VANILLA]
    paths = [
        folder_of(tmp_path / name, {run: [BOTH]}) for name, run in zip("abc", runs, strict=True)
    ]
    groups = replicates(sections.lab_views([*map(load, paths)]))
    assert [(group.label, len(group.runs)) for group in groups] == [
        ("vanilla", 2),
        ("c/vanilla", 1),
    ]


def test_the_terminal_shows_both_definitions_of_the_head(tmp_path):
    table = sections.summary(load(folder_of(tmp_path, {VANILLA: [(*BOTH, 0.25)]})))
    cells = dict(zip(table.header, table.rows[0], strict=True))
    assert (cells["head_in_weights"], cells["head_dual"]) == ("0.25", "0.25")
    assert (cells["frequent_in_weights"], cells["dual"]) == ("0.90", "0.90")


def test_the_glossary_has_only_what_is_shown():
    rows = sections.metric_meanings(["val", "tail_in_context"]).rows
    assert [row[0] for row in rows] == ["val", "tail…", "…_in_context"]


def test_curves_mark_the_resets_and_label_their_axes(tmp_path):
    run = Run(shape=Shape(steps=100)).using(every=20, until=70)
    (axis,) = plots.curves(replicates(views(tmp_path, {run: [(1, 0.3, 0, 0)]})), ["unseen"]).axes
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
    assert len(sources) == 8 and all(source.startswith("data:") for source in sources)
    files = [a["href"] for tag, a in tags if tag == "a" and not a["href"].startswith("#")]
    assert len(files) == 16 and all((page.parent / file).is_file() for file in files)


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
    assert re.findall("<title>(.*)</title>", done.stdout) == ["8 false"], done.stderr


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
