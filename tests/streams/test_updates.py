"""An update never scores what the model holds, and old events never pass for the newest."""

import numpy as np
import pandas as pd
import pytest

from dualprocess import InputError, Predictor
from dualprocess.report.assembly import findings
from dualprocess.streams.intake import take
from dualprocess.streams.model import TwoPaths
from dualprocess.streams.settings import FitSettings
from dualprocess.streams.study import fit
from tests.streams import shop
from tests.streams.shop import scores

OLD = shop.dated(shop.table(shop.sessions(150)))
WEEK = shop.dated(shop.table(shop.sessions(30, seed=1), start=200))


def moved(change):
    return lambda events: events.assign(time=change(events["time"]))


EXPORTS = {
    "as it was": lambda events: events,
    "in milliseconds": moved(lambda times: times * 1_000),
    "in nanoseconds": moved(lambda times: times * 10**9),
    "as dates": moved(lambda times: pd.to_datetime(times, unit="s")),
    "an hour later": moved(lambda times: times + 3_600),
    "five hours earlier": moved(lambda times: times - 5 * 3_600),
    "a year later": moved(lambda times: times + 365 * 86_400),
    "in summer time": moved(lambda times: times + 3_600 * (1 + (times > OLD["time"].median()))),
    "later and in milliseconds": moved(lambda times: (times + 3_600) * 1_000),
    "cut to ten minutes": moved(lambda times: times // 600 * 600),
    "rounded to ten minutes": moved(lambda times: (times + 300) // 600 * 600),
    "under other names": lambda events: events.assign(user=events["user"].map("u{}".format)),
}


@pytest.fixture(scope="module")
def dated(tmp_path_factory):
    settings = FitSettings(**shop.COLUMNS, quiet=True)
    return fit(settings, frame=OLD, out=tmp_path_factory.mktemp("dated"))


def taken(old, frame=None, **flags):
    """What an update would learn and score."""
    settings = FitSettings(update=old.path, quiet=True, **flags)
    return take(settings, frame, TwoPaths.load(old.path / "model"), old.path)


def updated(old, frame, out):
    return fit(FitSettings(update=old.path, quiet=True), frame=frame, out=out)


@pytest.mark.parametrize("export", EXPORTS)
@pytest.mark.parametrize("overlap", [len(OLD), 200])
def test_only_the_new_events_of_an_export_are_scored_and_counted(dated, export, overlap):
    intake = taken(dated, EXPORTS[export](pd.concat([OLD[-overlap:], WEEK])))
    assert intake.facts["already_held"] == overlap and len(intake.held_out) == len(WEEK) - 30
    assert intake.model.log.times[len(OLD) :] == pytest.approx(np.sort(WEEK["time"]), abs=3_600)


def test_so_with_times_that_were_made_up_anew(dated):
    export = OLD.assign(time=WEEK["time"].min() + np.arange(len(OLD)))
    assert taken(dated, export).facts["already_held"] == len(OLD)


def test_so_in_a_unit_of_the_users_own(by_event):
    events = shop.table(shop.sessions(150))
    assert taken(by_event, events.assign(time=events["time"] * 1_000)).facts["already_held"] == len(
        OLD
    )


def test_the_same_export_gives_no_score_and_the_same_model(dated, tmp_path):
    again = updated(dated, EXPORTS["an hour later"](OLD), tmp_path)
    assert scores(again)["model", "targets"] == 0 and "nothing to score" in next(
        iter(findings(again))
    )
    assert Predictor.load(again.path)(OLD).equals(Predictor.load(dated.path)(OLD))


@pytest.mark.parametrize("overlap", [400, 100, 0])
def test_lines_in_another_order_count_once(by_line, tmp_path, overlap):
    old, week = shop.sessions(), shop.sessions(30, seed=1)
    lines = old[:overlap] + week
    np.random.default_rng(0).shuffle(lines)
    intake = taken(by_line, text=shop.write_lines(tmp_path / "a.txt", lines))
    again = [line for line in week if line in old] if overlap else []  # These cannot be told apart.
    assert 0 <= intake.facts["already_held"] - sum(map(len, old[:overlap])) <= sum(map(len, again))


def test_groups_without_times_in_another_order_count_once(tmp_path):
    settings = FitSettings(field="item", group="user", quiet=True)
    old = fit(settings, frame=OLD, out=tmp_path)
    returning = pd.DataFrame({"user": OLD["user"].unique(), "item": "hat"})
    export = pd.concat([OLD, returning]).sort_values("user", ascending=False, kind="stable")
    assert taken(old, export).facts["already_held"] == len(OLD)


def test_a_routine_that_goes_on_is_no_copy(tmp_path):
    steps = np.arange(600)
    events = pd.DataFrame({"user": steps % 20, "item": steps // 20 % 5, "time": steps})
    old = fit(FitSettings(**shop.COLUMNS, quiet=True), frame=events[:400], out=tmp_path)
    assert taken(old, events[400:]).facts["already_held"] == 0


def test_an_update_of_old_events_is_refused(dated):
    with pytest.raises(InputError, match=r"older than those that the model ends with, at 2024"):
        taken(dated, WEEK.assign(time=WEEK["time"] - 60 * 86_400))


def test_some_old_events_are_not_scored_and_do_not_trend(dated, tmp_path):
    past = pd.DataFrame({"user": np.arange(40) // 2, "item": "fad", "time": np.arange(40)})
    past["time"] += OLD["time"].min() - 86_400
    results = updated(dated, pd.concat([past, WEEK]), tmp_path)
    assert scores(results)["model", "targets"] == len(WEEK) - 30
    model = TwoPaths.load(results.path / "model")
    assert model.counts.of_items("last_used")[model.names.numbers["fad"]] == 39


def test_times_of_another_kind_are_refused(dated):
    with pytest.raises(
        InputError, match="has times such as 20000, and the model's are such as 2024"
    ):
        taken(dated, shop.table(shop.sessions(30, seed=1), start=200))


def test_another_old_model_is_another_command(dated, tmp_path):
    other = fit(FitSettings(**shop.COLUMNS, seed=1, quiet=True), frame=OLD, out=tmp_path / "other")
    updated(dated, WEEK, tmp_path / "out")
    with pytest.raises(InputError, match="earlier_model was"):
        updated(other, WEEK, tmp_path / "out")


def test_later_files_are_read_as_the_first_ones_were(tmp_path):
    def written(events):
        return events.assign(
            time=pd.to_datetime(events["time"], unit="s").dt.strftime("%d/%m/%Y %H:%M")
        )

    old = fit(FitSettings(**shop.COLUMNS, quiet=True), frame=written(OLD), out=tmp_path)
    april = WEEK.assign(time=WEEK["time"] + 11 * 86_400)  # No day is above 12.
    assert taken(old, written(april)).model.log.times.max() == april["time"].max()
    predictor = Predictor.load(old.path)
    in_milliseconds = april.assign(time=april["time"] * 1_000)
    assert predictor(written(april)).equals(predictor(april))
    assert predictor(in_milliseconds).equals(predictor(april))
