"""`fit` and `fit --update`, from the command and from Python."""

import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from dualprocess import InputError, Predictor
from dualprocess.cli import main
from dualprocess.report import build
from dualprocess.report.assembly import findings, summary
from dualprocess.results import load
from dualprocess.streams import learning
from dualprocess.streams.model import TwoPaths
from dualprocess.streams.settings import FitSettings
from dualprocess.streams.study import fit
from tests.streams import shop
from tests.streams.shop import scores

ASKED = [["p1", "p10"], ["x", "y", "x"], []]


def answers(results):
    return Predictor.load(results.path)(ASKED)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def updated(old, out, **source):
    frame = source.pop("frame", None)
    return fit(FitSettings(update=old.path, quiet=True, **source), frame=frame, out=out)


def test_it_beats_the_rules_and_each_path_does_its_part(by_line):
    found = scores(by_line)
    rules = [found[rule, "mrr@20"] for rule in ("popular", "recent", "frequent", "neighbours")]
    assert found["model", "mrr@20"] > max(rules) + 0.1
    assert found["weights", "old_item_hit@20"] > 0.7
    assert found["weights", "new_item_hit@20"] == 0 < found["context", "new_item_hit@20"]


def test_the_latest_and_rarest_items_reach_the_model_and_nothing_is_pickled(by_line):
    assert set(Predictor.load(by_line.path).symbols) == {*np.concatenate(shop.sessions())}
    assert {file.suffix for file in contents(by_line.path)} <= {".json", ".csv", ".safetensors", ""}


@pytest.mark.slow
def test_dev_is_scored_as_a_user_would_and_never_learnt(by_line, tmp_path):
    lines = shop.sessions(60, seed=1)
    text, dev = by_line.path.parent / "train.txt", shop.write_lines(tmp_path / "dev.txt", lines)
    results = fit(FitSettings(text=text, dev=dev, quiet=True), out=tmp_path / "out")
    assert answers(results) == answers(by_line)
    asked = [(line[:at], line[at]) for line in lines for at in range(1, len(line))]
    found = Predictor.load(results.path)([history for history, _ in asked], top=20)
    gains = [
        sum(1 / rank for rank, guess in enumerate(answer["next"], 1) if guess["token"] == target)
        for answer, (_, target) in zip(found, asked, strict=True)
    ]
    assert scores(results)["model", "mrr@20"] == pytest.approx(np.mean(gains))
    assert scores(results)["model", "hit@20"] == pytest.approx(np.mean(np.array(gains) > 0))


@pytest.mark.slow
def test_random_events_do_not_look_like_skill(tmp_path):
    lines = np.random.default_rng(0).integers(400, size=(300, 5)).astype(str)
    text = shop.write_lines(tmp_path / "noise.txt", lines)
    assert (
        scores(fit(FitSettings(text=text, quiet=True), out=tmp_path / "out"))["model", "hit@20"]
        < 0.11
    )


@pytest.mark.slow
def test_a_stopped_fit_of_a_shuffled_file_ends_as_the_frames_did(by_event, tmp_path, monkeypatch):
    shop.table(shop.sessions(150)).sample(frac=1, random_state=0).to_csv(
        tmp_path / "a.csv", index=False
    )
    settings = FitSettings(text=tmp_path / "a.csv", **shop.COLUMNS, quiet=True)
    train, passes = learning.Weights.train, []

    def stopping(*arguments):
        passes.append(1)
        if len(passes) in (3, 12):
            raise KeyboardInterrupt
        return train(*arguments)

    monkeypatch.setattr(learning.Weights, "train", stopping)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            fit(settings, out=tmp_path / "out")
    assert "has not finished" in build(tmp_path / "out").read_text("utf-8")
    with pytest.raises(InputError, match="no model yet"):
        Predictor.load(tmp_path / "out")
    with pytest.raises(InputError, match="seed was 0, now 1"):
        fit(replace(settings, seed=1), out=tmp_path / "out")
    results = fit(settings, out=tmp_path / "out")
    assert len(passes) <= 6 * learning.EPOCHS + 2 + learning.EPOCHS
    pd.testing.assert_frame_equal(results.metrics, by_event.metrics)
    assert answers(results) == answers(by_event)
    done = len(passes)
    fit(settings, out=tmp_path / "out")
    assert len(passes) == done
    shop.table(shop.sessions(151)).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(InputError, match="events was"):
        fit(settings, out=tmp_path / "out")


def test_a_log_of_one_long_line_and_no_new_items_answers_short_and_new_requests(tmp_path):
    text = shop.write_lines(tmp_path / "log.txt", [list("abcdefg" * 200)])
    results = fit(FitSettings(text=text, quiet=True), out=tmp_path / "out")
    found = Predictor.load(results.path)(["a", "c d", "a b c x e f g " * 3 + "a b c"], top=1)
    assert [answer["next"][0]["token"] for answer in found] == ["b", "e", "x"]
    assert max(answer["new"] for answer in found) < 0.05


def test_an_update_scores_the_old_model_and_counts_events_once(by_event, tmp_path):
    before, week = contents(by_event.path), shop.table(shop.sessions(30, seed=1), start=200)
    week.loc[len(week)] = [1_000, "comeback", 99_999]  # The first user of all returns.
    new = updated(by_event, tmp_path / "a", frame=week)
    assert contents(by_event.path) == before
    assert scores(new)["model", "targets"] == len(week) - 30
    assert scores(new)["model", "new_item_share"] > 0.05
    model = TwoPaths.load(new.path / "model")
    row = np.array([model.names.numbers[shop.sessions(1)[0][-1]]])
    assert (
        model.names.numbers["comeback"]
        in model.counts.pairs.columns[model.counts.pairs.cells(row)[1]]
    )
    assert model.embeddings.has_row(np.arange(len(model.counts))).all()

    pd.concat([shop.table(shop.sessions(150))[-300:], week]).to_parquet(
        tmp_path / "overlap.parquet"
    )
    overlapping = updated(by_event, tmp_path / "b", text=tmp_path / "overlap.parquet")
    assert answers(overlapping) == answers(new) != answers(by_event)
    again = updated(new, tmp_path / "c", frame=week)
    assert answers(again) == answers(new)
    assert f"left out {len(week)} events" in " ".join(findings(again))


def test_lines_that_an_update_holds_count_once(by_line, tmp_path):
    week = shop.sessions(30, seed=1)
    files = [
        shop.write_lines(tmp_path / f"{at}.txt", shop.sessions()[at:] + week)
        for at in (400, 350, 0)
    ]
    first, *others = (answers(updated(by_line, file.with_suffix(""), text=file)) for file in files)
    assert others == [first, first] and first != answers(by_line)


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--text", "few.txt"], "a fit needs 20"),
        ([], "--text"),
        (["--text", "few.txt", "--update", "."], "must lie outside"),
        (["--text", "few.txt", "--update", "nowhere"], "no finished fit"),
        (["--text", "many.txt", "--dev", "singles.txt"], "no event of --dev follows"),
    ],
)
def test_bad_input_is_refused_before_a_folder_is_made(flags, said, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, lines in {
        "few": shop.sessions(2),
        "many": shop.sessions(30),
        "singles": ["a", "b"],
    }.items():
        shop.write_lines(tmp_path / f"{name}.txt", lines)
    assert main(["fit", *flags, "--out", "out"]) == 2
    assert said in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_the_command_prints_the_rules_and_its_page_shows_names_as_text(by_line, tmp_path, capsys):
    lines = [["<b>x</b>", *line] for line in shop.sessions(40, seed=1)]
    text = shop.write_lines(tmp_path / "week.txt", lines)
    assert (
        main(
            [
                "fit",
                "--update",
                str(by_line.path),
                "--text",
                str(text),
                "--out",
                str(tmp_path / "out"),
            ]
        )
        == 0
    )
    assert "Nearest neighbours" in capsys.readouterr().out
    page = (tmp_path / "out/report.html").read_text("utf-8")
    assert "&lt;b&gt;x" in page and "<b>x" not in page
    assert all(
        words in page for words in ("This is the old model", "Context alone", "<img", "First uses")
    )


@pytest.mark.parametrize("metric", ["hit@20", "mrr@20", "ndcg@20"])
def test_a_rule_that_wins_is_the_first_sentence(by_line, metric):
    assert next(iter(findings(by_line))).startswith("The model's hit rate")
    metrics = by_line.metrics.copy()
    metrics.loc[(metrics["run"] == "recent") & (metrics["metric"] == metric), "value"] = 0.999
    first = next(iter(findings(replace(by_line, metrics=metrics))))
    assert (
        first.startswith("A rule that needs no training wins: the group's own") and "99.9%" in first
    )


def test_a_damaged_model_is_named(by_line, tmp_path):
    file = shutil.copytree(by_line.path, tmp_path / "copy") / "model/stream.safetensors"
    file.write_bytes(file.read_bytes()[:-9] + b"123456789")
    with pytest.raises(InputError, match=r"stream\.safetensors is damaged"):
        Predictor.load(load(tmp_path / "copy").path)


@pytest.mark.slow
def test_predict_imports_only_what_it_needs(by_event):
    code = (
        "import sys; from dualprocess.cli import main; main(['predict', sys.argv[1]]);"
        "print({'transformers', 'pandas', 'matplotlib', 'scipy', 'duckdb'} & set(sys.modules))"
    )
    done = subprocess.run(
        [sys.executable, "-c", code, by_event.path], input="p1\n", capture_output=True, text=True
    )
    assert '"next"' in done.stdout and done.stdout.endswith("set()\n"), done


def test_events_that_the_model_holds_are_not_scored_as_dev(by_line, tmp_path):
    text = shop.write_lines(tmp_path / "new.txt", shop.sessions(60, seed=1))
    learnt = by_line.path.parent / "train.txt"
    settings = FitSettings(update=by_line.path, text=text, dev=learnt, quiet=True)
    with pytest.raises(InputError, match="every event of --dev"):
        fit(settings, out=tmp_path / "out")


def timed_split(folder, dev_start):
    """Users 0 to 149 in order of time, and 40 others who begin when user `dev_start` does."""
    text, dev = shop.table(shop.sessions(150)), shop.table(shop.sessions(40, seed=1), dev_start)
    dev["user"] += 1_000
    text.to_csv(folder / "text.csv", index=False)
    dev.to_csv(folder / "dev.csv", index=False)
    files = {"text": folder / "text.csv", "dev": folder / "dev.csv"}
    return text, dev, FitSettings(**files, **shop.COLUMNS, quiet=True)


def test_dev_events_whose_future_was_learnt_are_not_scored(tmp_path):
    text, dev, settings = timed_split(tmp_path, 140)
    follows = dev[dev.duplicated("user")]
    later = (follows["time"] >= text["time"].max()).sum()
    assert len(follows) / 2 < later < len(follows)
    assert scores(fit(settings, out=tmp_path / "out"))["model", "targets"] == later


def test_a_dev_from_the_past_is_refused(tmp_path):
    with pytest.raises(InputError, match="100% of --dev is older than the end of --text"):
        fit(timed_split(tmp_path, 0)[2], out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_rerun_leaves_the_users_files_under_checkpoints(by_line, tmp_path):
    folder = shutil.copytree(by_line.path, tmp_path / "copy")
    (folder / "checkpoints").mkdir()
    for name in ("notes.txt", "weights-7.safetensors"):
        (folder / "checkpoints" / name).write_text("mine")
    fit(FitSettings(text=by_line.path.parent / "train.txt", quiet=True), out=folder)
    assert len(list((folder / "checkpoints").iterdir())) == 2


@pytest.mark.slow
def test_one_bot_does_not_make_the_headline(tmp_path):
    people = shop.table(np.random.default_rng(0).integers(300, size=(70, 3)))
    times = np.linspace(0.5, people["time"].max(), 9 * len(people))
    bot = pd.DataFrame({"user": 7, "item": np.arange(len(times)) % 5, "time": times})
    settings = FitSettings(**shop.COLUMNS, quiet=True)
    results = fit(settings, frame=pd.concat([people, bot]), out=tmp_path)
    found, first = scores(results)["model"], next(iter(findings(results)))
    assert found["hit@20"] > 0.9 > 0.3 > found["group_hit@20"]
    assert first.index(f"{found['group_hit@20']:.1%}") < first.index(f"{found['hit@20']:.1%}")
    assert "mean over their" in first and summary(results).header[0] == "Mean over groups"


def test_the_page_says_what_was_left_out_and_each_cause_warns_once(by_event, tmp_path, capsys):
    week = shop.table(shop.sessions(30, seed=1), start=200).astype({"user": str})
    week.loc[::10, "user"] = "NULL"
    for part in range(5):
        week[part::5].to_csv(tmp_path / f"{part}.csv", index=False)
    results = updated(by_event, tmp_path / "out", text=tmp_path)
    assert capsys.readouterr().err.count("Warning: Left out") == 1
    said = f"{len(week[::10])} of {len(week)} rows that have no 'user'"
    assert said in " ".join(findings(results))


def test_the_page_says_how_lines_were_ordered(by_line):
    assert "taken to be oldest first" in " ".join(findings(by_line))


def test_a_table_that_is_mostly_gaps_is_refused(tmp_path):
    events = shop.table(shop.sessions(150))
    events["user"] = events["user"].where(events["user"] % 3 == 0)
    with pytest.raises(InputError, match=r"most rows would be left out.*row 1 has no 'user'"):
        fit(FitSettings(**shop.COLUMNS), frame=events, out=tmp_path / "out")


def test_a_refused_dev_names_the_last_event_of_the_text(tmp_path):
    text, _, settings = timed_split(tmp_path, 200)
    text.loc[5, "time"] = 10**6
    text.to_csv(tmp_path / "text.csv", index=False)
    with pytest.raises(InputError, match=r"at 1000000 \(.*text.csv, line 7\)"):
        fit(settings, out=tmp_path / "out")
