"""Rows that were saved twice count once, and the order of rows counts only when it is meant."""

import numpy as np
import pandas as pd
import pytest

from dualprocess import InputError
from tests.corpora.logs import HEADER, clicks, events, obvious, saved, sequences

LOG = clicks()
ORDERS = [{}, {"ties": "rows"}, {"order": None}]
TWICE = {
    "twice": [LOG, LOG],
    "thrice": [LOG, LOG, LOG],
    "a backup": [LOG[:100], LOG[100:], LOG[:100], LOG[100:]],
    "a longer export": [LOG[:200], LOG],
    "its last rows": [LOG, LOG[250:]],
    "sorted by session": [LOG, LOG.sort_values("session", kind="stable")],
    "three joined": [pd.concat([LOG] * 3)],
    "joined": [pd.concat([LOG, LOG])],
}


def folder_of(folder, frames):
    for at, frame in enumerate(frames):
        saved(folder, frame, f"log/{at}.csv")
    return folder / "log"


@pytest.mark.parametrize("flags", ORDERS, ids=str)
@pytest.mark.parametrize("frames", TWICE)
def test_copies_count_once(tmp_path, capsys, frames, flags):
    found = sequences(folder_of(tmp_path, TWICE[frames]), **flags)
    assert sorted(found["train"]) == sorted(obvious(LOG))
    assert "are copies of others" in capsys.readouterr().err


@pytest.mark.parametrize("flags", [{}, {"order": None}], ids=str)
def test_so_does_each_row_twice(tmp_path, flags):
    file = saved(tmp_path, LOG.loc[LOG.index.repeat(2)])
    assert sequences(file, **flags) == {"train": obvious(LOG)}


@pytest.mark.parametrize("flags", ORDERS, ids=str)
def test_real_repeats_stay(tmp_path, flags):
    log = clicks(items=2)
    folder = folder_of(tmp_path, [log[:150], log[150:290], log[290:]])
    assert sequences(folder, **flags) == {"train": obvious(log)}


def test_sessions_by_line_twice_count_once(tmp_path):
    for name in ("a.txt", "b.txt"):
        saved(tmp_path, "a b\nc\na b\n", name)
    found = events(tmp_path, field="text", group=None, order=None)
    assert [found.sequence(group) for group in range(3)] == [["a", "b"], ["c"], ["a", "b"]]
    assert found.ticks.tolist() == [4, 4, 5, 6, 6] and len(set(found.keys)) == 5


@pytest.mark.parametrize("flags", ORDERS, ids=str)
@pytest.mark.parametrize("dev", [LOG[270:], LOG.groupby("session").tail(1)], ids=["end", "last"])
def test_what_dev_holds_is_not_trained_on(tmp_path, dev, flags):
    found = sequences(saved(tmp_path, LOG), dev=saved(tmp_path, dev, "dev.csv"), **flags)
    assert found == {"train": obvious(LOG.drop(dev.index)), "dev": obvious(dev)}


@pytest.mark.parametrize(("dev", "cause"), [(LOG, "none that --dev lacks"), (LOG[:0], "no events")])
def test_both_parts_need_events(tmp_path, dev, cause):
    with pytest.raises(InputError, match=cause):
        events(saved(tmp_path, LOG), dev=saved(tmp_path, dev, "dev.csv"))


def test_the_order_of_rows_breaks_ties_only_when_told(tmp_path, capsys):
    baskets = LOG.assign(time=LOG.session).drop_duplicates()
    by_item = baskets.sort_values("item")
    found = sequences(saved(tmp_path, by_item))
    assert "--ties rows" in capsys.readouterr().err
    assert found == sequences(saved(tmp_path, baskets))
    rising = np.concatenate([np.diff(np.array(ids, int)) > 0 for ids in found["train"]])
    assert 0.4 < rising.mean() < 0.6
    told = sequences(saved(tmp_path, by_item), ties="rows")
    assert told == {"train": [tuple(sorted(ids)) for ids in found["train"]]}


def test_with_rows_in_order_a_repeat_at_one_time_is_real(tmp_path):
    file = saved(tmp_path, f"{HEADER}1,b,5\n1,a,5\n1,b,5\n")
    assert sequences(file, ties="rows") == {"train": [("b", "a", "b")]}
    assert events(file).tied.tolist() == [False, True]


@pytest.mark.parametrize("kind", [int, str])
def test_rows_without_times_that_are_sorted_by_id_are_refused(tmp_path, kind):
    log = LOG.assign(item=(LOG.item - 95).astype(kind)).sort_values(["session", "item"])
    with pytest.raises(InputError, match=r"sorted by their ids.*--ties random"):
        events(saved(tmp_path, log), order=None)
    baskets = events(saved(tmp_path, log), order=None, ties="random")
    assert len(set(baskets.ticks)) == 20 and (~baskets.tied).sum() == 20


@pytest.mark.parametrize("saving", ["cells", "lines"])
def test_sessions_that_are_sorted_by_id_are_refused(tmp_path, saving):
    baskets = LOG.groupby("session")["item"].agg(lambda items: sorted(set(items)))
    if saving == "cells":
        file, flags = saved(tmp_path, baskets.reset_index()), {"order": None}
    else:
        lines = "".join(" ".join(map(str, basket)) + "\n" for basket in baskets)
        file, flags = (
            saved(tmp_path, lines, "a.txt"),
            {"order": None, "group": None, "field": "text"},
        )
    with pytest.raises(InputError, match=r"every session.*sorted by their ids.*--ties rows"):
        events(file, **flags)
    assert len(events(file, **flags, ties="rows")) == baskets.map(len).sum()


@pytest.mark.parametrize("sessions", [60, 3])
def test_a_routine_is_neither_sorted_nor_copied(sessions):
    log = pd.DataFrame({"session": np.arange(300) // 5 % sessions, "item": np.arange(300) % 5})
    assert len(events(frame=log, order=None)) == 300


@pytest.mark.parametrize("flags", [*ORDERS, {"group": None, "order": None}], ids=str)
def test_keys_tell_which_events_an_earlier_read_held(flags):
    log = LOG.astype({"item": str})
    old, new = events(frame=log[:200], **flags), events(frame=log, **flags)
    assert len(set(new.keys)) == 300
    assert sorted(new.places[~np.isin(new.keys, old.keys)]) == list(range(201, 301))
