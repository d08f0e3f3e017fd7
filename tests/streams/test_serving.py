"""`predict` and `Predictor` on a fit."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import torch

from dualprocess import InputError, Predictor
from dualprocess.cli import main
from dualprocess.corpora import frames
from dualprocess.corpora.habits import Remembered
from dualprocess.corpora.queries import group_queries
from dualprocess.streams import counts
from tests.streams import shop

LINES = [["p1"], ["p3", "ghost", "p4", "ghost"], ["x"], [], [f"p{at % 90}" for at in range(400)]]


@pytest.fixture
def predictor(by_line):
    return Predictor.load(by_line.path)


def tokens(answer):
    return [guess["token"] for guess in answer["next"]]


def chances(answer):
    return [guess["probability"] for guess in answer["next"]]


def test_every_item_has_a_chance_and_they_add_up(predictor):
    for line, answer in zip(LINES, predictor(LINES, top=10**9), strict=True):
        assert sorted(tokens(answer)) == sorted({*predictor.symbols, *line})
        assert sum(chances(answer)) + answer["new"] == pytest.approx(1, abs=1e-5)
        assert chances(answer) == sorted(chances(answer), reverse=True)


@pytest.mark.parametrize("top", [1, 10, 120])
@pytest.mark.parametrize("exclude_seen", [False, True])
@pytest.mark.parametrize(
    "candidates", [None, ["ghost", "nobody", *(f"p{n}" for n in range(0, 150, 7))]]
)
def test_an_answer_is_the_whole_ranking_filtered(predictor, top, exclude_seen, candidates):
    found = predictor(LINES, top=top, exclude_seen=exclude_seen, candidates=candidates)
    for line, answer, whole in zip(LINES, found, predictor(LINES, top=10**9), strict=True):
        kept = [
            guess
            for guess in whole["next"]
            if not (exclude_seen and guess["token"] in line)
            and guess["token"] in (candidates or guess.values())
        ]
        assert answer == {"next": kept[:top], "new": whole["new"]}


def test_one_request_gets_what_it_gets_in_bulk(predictor):
    lines = [*LINES, *shop.sessions(300, seed=2)]
    for line, answer in list(zip(lines, predictor(lines, top=5), strict=True))[:25]:
        (alone,) = predictor([" ".join(line)], top=5)
        assert tokens(alone) == tokens(answer)
        assert chances(alone) == pytest.approx(chances(answer), rel=1e-3)


def test_probabilities_mean_what_they_say(predictor):
    asked = [
        (line[:at], line[at]) for line in shop.sessions(400, seed=3) for at in range(1, len(line))
    ]
    found = predictor([history for history, _ in asked], top=1)
    were_new = [
        target not in predictor.symbols and target not in history for history, target in asked
    ]
    assert np.mean([answer["new"] for answer in found]) == pytest.approx(
        np.mean(were_new), abs=0.04
    )
    right = [tokens(answer) == [target] for answer, (_, target) in zip(found, asked, strict=True)]
    assert np.mean([chances(answer) for answer in found]) == pytest.approx(np.mean(right), abs=0.07)


def test_an_item_that_only_the_query_holds_comes_back(predictor):
    assert tokens(predictor(["ghost ghost"], top=1)[0]) == ["ghost"]
    assert "ghost" not in predictor.symbols


def test_an_observed_item_is_recommended_to_others_at_once(predictor):
    predictor.observe([["p5", "red hat"]] * 12)
    after, empty = predictor([["p5"], []], top=3)
    assert "red hat" in tokens(after) and "red hat" in tokens(empty)
    assert predictor(["p5 red hat"]) == predictor([["p5", "red hat"]])


def test_a_session_observed_event_by_event_counts_as_it_does_whole(predictor, by_line):
    line, whole = ["p5", "hat", "p5", "scarf"], Predictor.load(by_line.path)
    whole.observe([line, []])
    for end in range(1, 5):
        predictor.observe([line[:end]], last=1)
    for ours, theirs in zip(predictor([["hat"], []]), whole([["hat"], []]), strict=True):
        assert tokens(ours) == tokens(theirs)
        assert chances(ours) == pytest.approx(chances(theirs), rel=1e-3)


def test_an_observed_frame_continues_its_groups_and_counts_once(by_event):
    predictor, old = Predictor.load(by_event.path), shop.table(shop.sessions(150))
    last = old.groupby("user")["item"].last()
    news = pd.DataFrame({"user": last.index[last == last.mode()[0]], "item": "hat", "time": 10**6})
    predictor.observe(news)
    once = predictor([[last.mode()[0]]])
    assert "hat" in tokens(once[0])
    predictor.observe(pd.concat([old, news]))
    assert predictor([[last.mode()[0]]]) == once


def test_a_table_has_a_row_for_each_group_and_rank(by_event, tmp_path, capsys):
    predictor, events = Predictor.load(by_event.path), shop.table(shop.sessions(4, seed=5))
    events.loc[len(events)] = [7, "-1", 0]
    table = predictor(events, top=3)
    assert list(table) == ["group", "rank", "token", "probability", "new"]
    assert table["group"].tolist() == np.repeat([1_000, 1_001, 1_002, 1_003, 7], 3).tolist()
    assert table["rank"].tolist() == [1, 2, 3] * 5 and "-1" in table["token"].tolist()
    events.to_csv(tmp_path / "in.csv", index=False)
    command = ["predict", str(by_event.path), "--text", str(tmp_path / "in.csv"), "--top", "3"]
    for name in ("a.csv", "a.parquet"):
        assert main([*command, "--out", str(tmp_path / name)]) == 0
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "a.csv"), table)
    pd.testing.assert_frame_equal(
        pd.read_parquet(tmp_path / "a.parquet"), table.astype({"group": str})
    )
    assert main(command) == 0
    printed = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert [token for answer in printed for token in tokens(answer)] == table["token"].tolist()
    assert main([*command, "--out", str(tmp_path / "in.csv")]) == 2
    assert predictor(events[:0]).empty


def test_times_between_events_are_read(by_event):
    predictor, events = Predictor.load(by_event.path), shop.table([["p1", "p2", "p3"]])
    slower = events.assign(time=events["time"] * 1_000)
    assert not predictor(events).equals(predictor(slower))
    assert predictor(events).equals(predictor(events.assign(time=events["time"] + 1_000)))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", "\ufeffp3\r\np2\r\n\r\np9\r\n"),
        ("a.csv", "item,price\np3,3\np2,4\np9,1\n"),
        ("b.csv", "p3\np2\np9\n"),
    ],
)
def test_candidates_from_a_file(by_event, tmp_path, capsys, name, content):
    (tmp_path / name).write_bytes(content.encode())
    text = shop.write_lines(tmp_path / "asked.txt", [["p9"]])
    flags = ["--text", str(text), "--candidates", str(tmp_path / name), "--exclude-seen"]
    assert main(["predict", str(by_event.path), *flags]) == 0
    assert sorted(tokens(json.loads(capsys.readouterr().out))) == ["p2", "p3"]


def test_whole_numbers_are_ids_and_other_things_are_refused(predictor):
    assert predictor([[10, np.int64(11), 12.0, None]]) == predictor(["10 11 12"])
    assert predictor([]) == []
    for lines, options in (
        ("p1", {}),
        ([3], {}),
        ([[["p1"]]], {}),
        (["p1"], {"top": 0}),
        (["p1"], {"candidates": "p1"}),
    ):
        with pytest.raises(InputError):
            predictor(lines, **options)


@pytest.mark.parametrize("as_frames", [False, True])
def test_thirty_calls_of_observe_equal_one(by_event, monkeypatch, as_frames):
    monkeypatch.setattr(counts, "_MOST_PER_ROW", 2)  # So that every row is full.
    lines = [[*line, "p5", "hat"] for line in shop.sessions(30, seed=4)]
    calls = [[line] for line in lines]
    if as_frames:
        calls = [shop.table([line], start=200 + 10 * at) for at, line in enumerate(lines)]
    whole, by_one = Predictor.load(by_event.path), Predictor.load(by_event.path)
    whole.observe(pd.concat(calls) if as_frames else lines)
    for call in calls:
        by_one.observe(call)
    asked = [["p5"], ["hat"], [], *lines[:5]]
    assert tokens(by_one(asked)[0])[0] == "hat"
    for ours, theirs in zip(by_one(asked), whole(asked), strict=True):
        assert tokens(ours) == tokens(theirs)
        assert [*chances(ours), ours["new"]] == pytest.approx(
            [*chances(theirs), theirs["new"]], rel=1e-3
        )


@pytest.mark.slow
def test_new_follows_its_true_share_as_events_are_observed(predictor):
    """Each new item now comes four times, so only a quarter of them are new when they come."""
    lines = [line for line in shop.sessions(70, seed=6) for _ in range(4)]
    predictor.observe(lines[:180])
    said, happened = [], []
    for line in lines[180:]:
        said += [answer["new"] for answer in predictor([line[:at] for at in range(1, len(line))])]
        happened += [
            one not in {*predictor.symbols, *line[:at]} for at, one in enumerate(line) if at
        ]
        predictor.observe([line])
    assert np.mean(said) == pytest.approx(np.mean(happened), rel=0.5)


def test_a_pickled_predictor_answers_and_observes_as_its_original(predictor):
    predictor.observe([["p5", "red hat"]] * 30)
    copy = pickle.loads(pickle.dumps(predictor))
    assert copy(["p5 red hat", *LINES]) == predictor(["p5 red hat", *LINES])
    copy.observe([["scarf"]])
    assert "scarf" in copy.symbols and "scarf" not in predictor.symbols


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_torchs_default_dtype_and_autocast_change_nothing(predictor, by_line, dtype):
    wanted = predictor(LINES)
    torch.set_default_dtype(dtype)
    try:
        with torch.autocast("cpu"):
            assert Predictor.load(by_line.path)(LINES) == wanted
    finally:
        torch.set_default_dtype(torch.float32)


def test_symbols_can_be_walked_through_while_events_are_observed(predictor):
    symbols, walked = predictor.symbols, []
    for at, name in enumerate(symbols):
        walked.append(name)
        if at < 3:
            predictor.observe([[f"hat-{at}"]])
    assert set(walked) == symbols == predictor.symbols - {"hat-0", "hat-1", "hat-2"}


@pytest.mark.parametrize("seed", range(24))
def test_a_plain_frame_is_read_without_duckdb_as_it_is_with_it(seed):
    random, ties = np.random.default_rng(seed), [None, "rows", "basket"][seed % 3]
    times = random.integers(6, size=8) if seed % 2 else random.permutation(8)
    times = pd.Series(np.sort(times) if seed % 5 < 3 else times) + 1_700_000_000
    dates = pd.to_datetime(times, unit="s")
    frame = pd.DataFrame({"user": random.integers(2, size=8), "item": random.permutation(8)})
    frame["time"] = [times, times / 2, dates, dates.astype(str)][seed // 6]
    then = Remembered.of(shop.COLUMNS | {"ties": ties})
    plain = frames.plain_queries(frame, then)
    assert plain or (seed % 2 and ties != "basket")
    for ours, theirs in zip(
        plain or (), group_queries(frames.frame_events(frame, then, ())), strict=False
    ):
        assert (ours.group, ours.times.tolist()) == (theirs.group, theirs.times.tolist())
        assert sorted(zip(ours.times, ours.line, strict=True)) == sorted(
            zip(theirs.times, theirs.line, strict=True)
        )
        assert ties == "basket" or ours.line == theirs.line
