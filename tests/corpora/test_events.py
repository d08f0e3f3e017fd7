"""A log gives the same sequences however it was saved."""

import csv
import json
import os
import random
import signal
import sys
import threading
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from dualprocess import InputError
from dualprocess.common.signals import Terminated, raise_on_sigterm
from dualprocess.common.text import Malformed
from dualprocess.corpora import delimited, sorting
from dualprocess.corpora.config import TextSettings
from dualprocess.corpora.corpus import Corpus
from tests.corpora.logs import COLUMNS, HEADER, clicks, events, obvious, saved, sequences

LOG = clicks(60)
BY_NUMBER = {"field": "2", "group": "1", "order": "3"}


@pytest.mark.parametrize("seed", range(3))
def test_rows_in_any_order_and_files_give_sessions_and_their_latest_tenth(
    tmp_path, monkeypatch, seed
):
    monkeypatch.setattr(delimited, "_BYTES_AT_A_TIME", 200)
    monkeypatch.setattr(sorting, "_AT_A_TIME", 7)
    monkeypatch.setattr(sorting, "_MOST_IN_MEMORY", 50)
    draw, ids = random.Random(seed), ["7", "007", "7.5", "red shoe", "a,b", 'é "x"']
    rows = [
        (draw.choice(ids), draw.choice([*ids, "NA"]), at) for at in draw.sample(range(100), 100)
    ]
    frame = pd.DataFrame(rows, columns=["session", "item", "time"])
    frame[:50].to_csv(tmp_path / "a.csv")
    frame[50:75].to_parquet(tmp_path / "b.parquet")
    frame[75:].to_json(tmp_path / "c.jsonl", orient="records", lines=True)
    assert sequences(tmp_path, hold_out=True) == {
        "train": obvious(frame[frame.time < 90]),
        "dev": obvious(frame[frame.time >= 90]),
    }


@pytest.mark.parametrize("seed", range(150))
def test_rows_and_their_lines_are_those_of_pythons_strict_parser(tmp_path, monkeypatch, seed):
    draw = random.Random(seed)
    monkeypatch.setattr(delimited, "_BYTES_AT_A_TIME", draw.choice([1, 20, 1_000]))
    mark, end = draw.choice(",;| "), draw.choice(["\n", "\r\n", "\r"])
    odd = ["", " ", " x", '"', '"a""b"', '"a\nb"', ' "q"', '5"', '"a"b', "é", '"\n\n"', '""']
    odd += [mark, f'"{mark}"', f'"{mark} """', "a", "\n"]
    cells = [draw.choice(odd) if draw.random() < 0.12 else f"c{at}" for at in range(18)]
    rows = ["abc", *(cells[at : at + 3] for at in range(0, 18, 3))]
    text = "\n".join(mark.join(row) for row in rows)
    file = saved(tmp_path, text.replace("\n", end))

    def wanted():
        lines = text.splitlines(keepends=True)
        reader = csv.reader(lines, delimiter=mark, strict=True, skipinitialspace=True)
        found, line = [], 1
        try:
            for cells in reader:
                cells = [cell.strip() for cell in cells]
                if any(cells) and (len(cells) < 3 or any(cells[3:])):
                    return None, line
                if any(cells) and line > 1:
                    found.append((line, [cells[0], cells[2]]))
                line = reader.line_num + 1
        except csv.Error:
            return None, line
        return found, None

    rows, bad_line = wanted()
    layout = delimited.CsvLayout(1, mark, 3, list("abc"), [0, 2])
    found = (
        (line, [cell.as_py().strip() for cell in cells])
        for lines, columns in delimited.csv_batches(file, layout)
        for line, *cells in zip(lines, *columns, strict=True)
    )
    if bad_line:
        with pytest.raises(Malformed, match=f"line {bad_line}:"):
            list(found)
    else:
        assert list(found) == rows


def lines(mark, *top):
    return "\n".join([*top, *(mark.join(map(str, row)) for row in LOG.to_numpy())]) + "\n"


SHAPES = {
    "u.data": (lines("\t"), BY_NUMBER),
    "ratings.dat": (lines("::"), BY_NUMBER),
    "clicks.dat": (lines(","), BY_NUMBER),
    "edges.txt": (lines(" ", "# Directed graph of 2024", "% sym"), BY_NUMBER),
    "spaces.txt": (lines(" ", "session item time"), {}),
    "titled.tsv": (lines("\t", "Clicks of the year"), BY_NUMBER),
    "header.dat": (lines("::", "session::item::time"), {}),
    "header.csv": (lines(",", "user,thing,when"), BY_NUMBER),
    "pandas.csv": (lines(",", "0,1,2"), {"field": "1", "group": "0", "order": "2"}),
    "shop.inter": (lines("\t", "session:token\titem:token\ttime:float"), {}),
    "titled.csv": (lines(";", "Each item of the year", "", "\ufeffSession;item;time", ";;"), {}),
    "floats.csv": (LOG.astype(float).to_csv(index=False), {}),
    "floats.json": (LOG.astype(float).to_json(orient="records"), {}),
}


@pytest.mark.parametrize("name", SHAPES)
def test_shapes_of_text(tmp_path, capsys, name):
    text, flags = SHAPES[name]
    assert sequences(saved(tmp_path, text, name), **flags) == {"train": obvious(LOG)}
    assert "Warning" not in capsys.readouterr().err


@pytest.mark.parametrize("kind", [int, float, "float32", "Int64", "category", str, object])
def test_typed_columns_and_data_frames_give_the_same_as_text(tmp_path, kind):
    frame = LOG.astype({"session": kind, "item": kind})
    frame["time"] = pd.to_datetime(frame.time).dt.tz_localize("Asia/Tokyo")  # Nanoseconds apart.
    frame.to_parquet(tmp_path / "a")
    assert sequences(tmp_path / "a") == {"train": obvious(LOG)}
    assert np.array_equal(events(frame=frame).keys, events(tmp_path / "a").keys)


@pytest.mark.parametrize("column", ["session", "time"])
def test_a_partitioned_folder_gives_its_column(tmp_path, column):
    LOG.to_parquet(tmp_path / "log", partition_cols=[column])
    saved(tmp_path, "", "log/_SUCCESS")
    LOG[:0].to_parquet(tmp_path / "log" / "part-00000.snappy.parquet")
    assert sequences(tmp_path / "log") == {"train": obvious(LOG)}


@pytest.mark.parametrize("kind", [pa.binary(16), pa.binary(), pa.uuid()])
def test_uuids_are_ids(tmp_path, kind):
    ids = [UUID(int=number * 7**40) for number in (1, 2)]
    column = pa.array([one.bytes for one in ids], kind)
    table = pa.table({"session": column.take([0, 0]), "item": column, "time": [1, 2]})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    assert sequences(tmp_path / "a.parquet") == {"train": [tuple(map(str, ids))]}


def test_a_whole_number_has_one_spelling():
    cells = [10**5, 1e5, "100000.0", "1e+05", "1.00000E+05", Decimal("100000.00"), np.int32(10**5)]
    others = ["007", "1.10", "250.00", "12e4", "[INFO]"]
    frame = pd.DataFrame({"session": 1, "item": [*cells, *others], "time": range(12)})
    assert events(frame=frame).sequence(0) == ["100000"] * 7 + others


@pytest.mark.parametrize("column", ["session", "item"])
@pytest.mark.parametrize("rounded", ["4.00638E+12", "4,00638E+12", "4E+12", "1.2345e+18"])
def test_a_rounded_id_is_refused(tmp_path, column, rounded):
    frame = LOG.astype(str)
    frame.loc[3, column] = rounded
    with pytest.raises(InputError, match=f"line 5: the column '{column}' holds '.*rounded"):
        sequences(saved(tmp_path, frame))


@pytest.mark.parametrize("large", [np.float32(2**24), 2.0**53])
def test_so_is_one_that_floats_cannot_hold(large):
    with pytest.raises(InputError, match=r"row 1: the column 'item' .* rounded"):
        events(frame=pd.DataFrame({"session": 1, "item": np.array([large]), "time": 1}))


@pytest.mark.parametrize("gap", ["", "NA", "NULL", "\\N", "nan"])
@pytest.mark.parametrize(("row", "name"), [("{},b,2", "session"), ("1,b,{}", "time")])
def test_a_row_with_a_gap_is_left_out_and_named(tmp_path, capsys, gap, row, name):
    assert sequences(saved(tmp_path, f"{HEADER}1,a,1\n{row.format(gap)}")) == {"train": [("a",)]}
    assert f"line 3 has no '{name}'" in capsys.readouterr().err


def test_a_missing_key_is_a_gap(tmp_path, capsys):
    rows = LOG.to_dict("records")
    del rows[0]["session"]
    file = saved(tmp_path, "\n".join(map(json.dumps, rows)), "a.json")
    assert sequences(file) == {"train": obvious(LOG[1:])}
    assert "line 1 has no 'session'" in capsys.readouterr().err


def test_any_blank_inside_an_id_is_a_space(tmp_path):
    text = f"{HEADER}s 1,a\tb,1\ns\xa01,a\xa0b,2\n"
    assert sequences(saved(tmp_path, text)) == {"train": [("a b", "a b")]}


SESSIONS = obvious(LOG)
WRITTEN = {
    "spaces": " ".join,
    "list": lambda ids: list(map(int, ids)),
    "texts": list,
    "json": json.dumps,
    "tuple": lambda ids: tuple(map(int, ids)),
    "array": lambda ids: np.array(ids, float),
    "scalars": lambda ids: list(np.array(ids, int)),
    "sql": lambda ids: "{" + ",".join(ids) + "}",
}


@pytest.mark.parametrize("written", WRITTEN)
@pytest.mark.parametrize(
    "flags", [{}, {"group": None}, {"order": None}, {"group": None, "order": None}], ids=str
)
def test_a_session_in_a_cell(tmp_path, written, flags):
    frame = pd.DataFrame({"item": map(WRITTEN[written], SESSIONS)})
    frame = frame.assign(session=frame.index, time=frame.index)
    file = saved(tmp_path, frame if "order" in flags else frame[::-1])
    if written in ("spaces", "tuple") and len(flags) < 2:
        with pytest.raises(InputError, match="--cells id or --cells session"):
            events(file, **flags)
        flags = flags | {"cells": "session"}
    assert list(map(tuple, sequences(file, **flags)["train"])) == SESSIONS
    found = events(frame=frame, **flags)
    assert [tuple(found.sequence(group)) for group in found.by_row()] == SESSIONS


@pytest.mark.parametrize("group", [None, "session"])
@pytest.mark.parametrize(
    "form", ["The Mill: Season {}: Episode {}", "({},{})", "[{}, {}]", "{} {}"]
)
def test_no_cell_is_split_on_a_guess(group, form):
    cells = [form.format(*divmod(at, 6)) for at in LOG.index]
    frame = LOG.assign(item=cells, session=LOG.index)
    with pytest.raises(InputError, match="--cells id or --cells session"):
        events(frame=frame, group=group)
    assert events(frame=frame, group=group, cells="id").item_names == sorted(cells)


@pytest.mark.parametrize("nobody", ["00000000-0000-0000-0000-000000000000", "0", "-1", "Guest"])
def test_a_placeholder_for_nobody_is_not_one_user(capsys, nobody):
    log = clicks(sessions=60).astype({"session": str})
    log = log[log.session != "0"]
    real = log[log.index % 3 > 0]
    found = events(frame=log.assign(session=real.session.reindex(log.index, fill_value=nobody)))
    assert [tuple(found.sequence(group)) for group in found.by_row()] == obvious(real)
    assert list(found.group_names[found.by_row()]) == list(real.session.unique())
    assert f"Left out {len(log) - len(real)} of" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.parquet", "a.feather"])
def test_a_dot_names_a_key_inside_another(tmp_path, name):
    rows = [
        {"by.id": user, "of": {"at": time, "thing": {"id": item}}}
        for user, item, time in LOG.to_numpy().tolist()
    ]
    saved(tmp_path, "\n".join(map(json.dumps, rows)), "a.jsonl")
    saved(tmp_path, json.dumps(rows), "a.json")
    pd.DataFrame(rows).to_parquet(tmp_path / "a.parquet")
    pd.DataFrame(rows).to_feather(tmp_path / "a.feather")
    flags = {"field": "of.thing.id", "group": "by.id", "order": "of.at"}
    assert sequences(tmp_path / name, **flags) == {"train": obvious(LOG)}
    with pytest.raises(InputError, match=r"no column 'at'.*'of.at'"):
        sequences(tmp_path / name, **flags | {"order": "at"})


@pytest.mark.skipif(sys.platform == "win32", reason="it sends itself a signal")
@pytest.mark.parametrize(
    ("number", "kind"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, Terminated)]
)
def test_a_signal_during_the_sort_is_that_signal(number, kind):
    with pytest.raises(kind) as stop, raise_on_sigterm(), sorting._database() as database:
        threading.Timer(0.2, os.kill, (os.getpid(), number)).start()
        slow = database.sql("SELECT sum(hash(range)) FROM range(10000000000)")
        pa.RecordBatchReader.from_stream(slow).read_all()
    assert stop.type is kind


def test_a_groups_cells_are_joined_in_the_order_of_time(tmp_path):
    file = saved(tmp_path, f"{HEADER}1,\"['red shoe', 'a']\",2\n1,['b'],1\n1,[],3\n")
    assert sequences(file) == {"train": [("b", "red shoe", "a")]}


@pytest.mark.parametrize("form", ["size {} shoe", "4 006 {:03}"])
@pytest.mark.parametrize("kinds", [9, 999])
def test_ids_with_spaces_stay_whole_unless_told(tmp_path, form, kinds):
    frame = LOG.assign(item=[form.format(at % kinds) for at in LOG.time])
    assert sequences(file := saved(tmp_path, frame)) == {"train": obvious(frame)}
    assert form.split()[0] in events(file, cells="session").item_names


@pytest.mark.parametrize(
    ("flags", "wanted"),
    [({"order": None}, [("c", "a"), ("b",)]), ({"group": None}, [("a", "b", "c")])],
)
def test_either_flag_does_alone(tmp_path, flags, wanted):
    file = saved(tmp_path, f"{HEADER}1,c,3\n2,b,2\n1,a,1\n")
    assert sequences(file, **flags) == {"train": wanted}


def test_held_out_events_come_with_their_groups_earlier_ones(tmp_path):
    train = saved(tmp_path, f"{HEADER}1,a,1\n1,b,2\n1,d,4\n1,z,9\n2,x,1\n")
    dev = saved(tmp_path, f"{HEADER}1,c,3\n1,e,5\n1,f,6\n3,y,7\n", "dev.csv")
    corpus = Corpus(TextSettings(text=train, dev=dev, **COLUMNS))
    found = [(one.history, one.items, one.place) for one in corpus.documents("dev", window=6)]
    assert found == [
        (("a", "b"), ("c",), f"{dev}, line 2"),
        (("a", "b", "c", "d"), ("e", "f"), f"{dev}, line 3"),
        ((), ("y",), f"{dev}, line 5"),
    ]
    assert sorted(one.text for one in corpus.documents("train")) == ["a b d z", "x"]


@pytest.mark.parametrize("window", [4, 5, 16, 100])
def test_each_held_out_event_is_scored_once_after_what_truly_precedes_it(window):
    log = clicks(200, sessions=6).assign(item=range(200))
    found = events(frame=log)
    chosen = (found.ticks > 120) | (found.ticks % 7 == 0)
    groups, scored = {item: ids for ids in obvious(log) for item in ids}, []
    for one in found.documents(chosen, window=window):
        ids = groups[one.items[0]]
        end = ids.index(one.items[-1]) + 1
        assert one.history + one.items == ids[:end][-window:]
        assert len(one.history) >= min(end - len(one.items), window // 2)
        scored += one.items
    assert sorted(scored) == sorted(found.item_names[code] for code in found.items[chosen])


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", f"{HEADER}1,a,5\n2,b,5\n", "none can be held out"),
        ("a.csv", f'{HEADER}1,"a,5\n2,b,6\n', "line 2: unexpected end of data"),
        ("a.csv", f'{HEADER}1,"a,5\n2,"b",6\n', "line 2: .* expected after"),
        ("a.csv", f"{HEADER}1,a,5\n\n2,b\n", "line 4: 2 cells where the header has 3"),
        ("a.csv", f"{HEADER}1,[1 2 3 ... 7 8 9],5\n", "line 2: .* NumPy cut short"),
        ("a.csv", HEADER, "holds no events"),
        ("a.csv", "user,item,time\n1,a,5\n", "no column 'session'.*'user'"),
        ("a.csv", "1,a,5\n", "no column 'item'.* by number"),
        ("a.jsonl", '{"item": 1, "time": 1}\n', "no column 'session'.*'item', 'time'"),
        ("a.txt", "a b c\n", "reads as plain text"),
    ],
)
def test_what_gives_no_sequences_is_refused(tmp_path, name, text, cause):
    with pytest.raises(InputError, match=cause):
        sequences(saved(tmp_path, text, name), hold_out=True)
