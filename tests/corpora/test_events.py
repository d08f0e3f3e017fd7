import random
from itertools import groupby

import pandas as pd
import pytest

from dualprocess import InputError
from dualprocess.corpora import events
from dualprocess.corpora.config import TextSettings
from dualprocess.corpora.corpus import Corpus

COLUMNS = {"field": "item", "group": "session", "order": "time"}
HEADER = "session,item,time\n"


def sequences(*files, hold_out=False, **flags):
    corpus = Corpus(TextSettings(text=files, **COLUMNS | flags), hold_out=hold_out)
    return {part: [one.symbols() for one in corpus.documents(part)] for part in corpus.parts}


def saved(tmp_path, text, name="a.csv"):
    (tmp_path / name).write_bytes(text.encode())
    return tmp_path / name


def obvious(rows):
    """The sessions of rows with distinct times, by their first times."""
    own = [list(rows) for _, rows in groupby(sorted(rows), key=lambda row: row[0])]
    own = sorted(sorted((time, item) for _, item, time in rows) for rows in own)
    return [tuple(item for _, item in session) for session in own]


@pytest.mark.parametrize("seed", range(5))
def test_rows_in_any_order_and_files_give_sessions_and_their_latest_tenth(
    tmp_path, monkeypatch, seed
):
    monkeypatch.setattr(events, "_ROWS_AT_A_TIME", 16)
    draw, ids = random.Random(seed), ["7", "007", "7.0", "red shoe", "NA", "a,b"]
    rows = [(draw.choice(ids), draw.choice(ids), time) for time in draw.sample(range(100), 100)]
    frame = pd.DataFrame(rows, columns=["session", "item", "time"])
    frame[:60].to_csv(tmp_path / "a.csv")
    frame[60:].to_parquet(tmp_path / "b.parquet")
    assert sequences(tmp_path, hold_out=True) == {
        "train": obvious(row for row in rows if row[2] < 90),
        "dev": obvious(row for row in rows if row[2] >= 90),
    }


def test_semicolons_a_mark_and_empty_rows_change_nothing(tmp_path, capsys):
    text = "\ufeffsession;item;time\r\n;;\r\n1;b;10\r\n\r\n1;a;9\r\n"
    assert sequences(saved(tmp_path, text)) == {"train": [("a", "b")]}
    assert "Warning" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("9", "10"),
        ("-1.5", "1e3"),
        ("1700000000000000001", "1700000000000000002"),
        ("2024-01-31", "2024-01-31 00:00:01"),
        ("2024-01-31T12:00:00+05:00", "2024-01-31T08:00:00Z"),
        ("9,5", "10,25"),
        ("2024-01-31 09:00:00,100", "2024-01-31 09:00:00,500"),
        ("13/01/2024", "01/02/2024"),
        ("1/13/2024 8:26", "2/1/2024 7:00"),
        ("1/13/2024 11:26 AM", "1/13/2024 1:00 PM"),
        ("02.01.2024", "01.02.2024"),
        ("30 Apr 2024", "1 May 2024"),
        ("2024/1/9 09:00:00 UTC", "2024/1/10 08:00:00 UTC"),
    ],
)
def test_times_are_ordered_by_their_value(tmp_path, earlier, later):
    file = saved(tmp_path, f'{HEADER}1,b,"{later}"\n1,a,"{earlier}"\n')
    assert sequences(file) == {"train": [("a", "b")]}


def test_a_late_date_tells_how_the_early_ones_are_read(tmp_path, monkeypatch):
    monkeypatch.setattr(events, "_ROWS_AT_A_TIME", 1)
    text = f"{HEADER}1,a,01/02/2024\n1,b,02/01/2024\n1,c,"
    assert sequences(saved(tmp_path, f"{text}03/13/2024")) == {"train": [("a", "b", "c")]}
    assert sequences(saved(tmp_path, f"{text}13/03/2024")) == {"train": [("b", "a", "c")]}


def test_any_blank_inside_an_id_is_a_space(tmp_path):
    text = f"{HEADER}s 1,a\tb,1\ns\xa01,a\xa0b,2\n"
    assert sequences(saved(tmp_path, text)) == {"train": [("a b", "a b")]}


def test_typed_columns_give_the_same_as_text(tmp_path):
    times = pd.to_datetime(["2024-02-01", "2024-01-31"]).tz_localize("Asia/Tokyo")
    pd.DataFrame({"session": 1, "item": [8.0, 7.0], "time": times}).to_parquet(tmp_path / "a")
    assert sequences(tmp_path / "a") == {"train": [("7", "8")]}


@pytest.mark.parametrize("times", [("1", "soon"), ("2024-01-02", "01/02/2024"), ("1", "inf")])
def test_a_time_that_cannot_be_ordered_is_named(tmp_path, times):
    file = saved(tmp_path, HEADER + "".join(f"1,a,{time}\n" for time in times))
    with pytest.raises(InputError, match=f"line 3: cannot order by '{times[1]}'"):
        sequences(file)


@pytest.mark.parametrize(
    ("flags", "wanted"),
    [({"order": None}, [("c", "a"), ("b",)]), ({"group": None}, [("a", "b", "c")])],
)
def test_either_flag_does_alone(tmp_path, flags, wanted):
    file = saved(tmp_path, f"{HEADER}1,c,3\n2,b,2\n1,a,1\n")
    assert sequences(file, **flags) == {"train": wanted}


def test_ties_keep_the_order_of_their_rows_and_are_counted(tmp_path, capsys):
    assert sequences(saved(tmp_path, f"{HEADER}1,b,5\n1,a,5\n")) == {"train": [("b", "a")]}
    assert "1 of 2 events have the same 'time'" in capsys.readouterr().err


def test_a_row_with_a_gap_is_left_out_and_named(tmp_path, capsys):
    assert sequences(saved(tmp_path, f"{HEADER}1,a,1\n,b,2\n")) == {"train": [("a",)]}
    assert "line 3 has no 'session'" in capsys.readouterr().err


def test_with_dev_no_event_is_taken_from_training(tmp_path):
    dev = saved(tmp_path, f"{HEADER}1,c,0\n", "dev.csv")
    found = sequences(saved(tmp_path, f"{HEADER}1,a,1\n1,b,2\n"), dev=dev, hold_out=True)
    assert found == {"train": [("a", "b")], "dev": [("c",)]}


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", f"{HEADER}1,a,5\n2,b,5\n", "none can be held out"),
        ("a.csv", f"{HEADER}1,a,950\n1,b,1.200\n", "line 3: '1.200' may be a fraction or"),
        ("a.csv", f'{HEADER}1,a,950.5\n1,b,"1,200"\n', "line 3: '1,200' may be a fraction or"),
        ("a.csv", f"{HEADER}1,a,01/02/2024\n1,b,02/01/2024\n", "line 2.* day or its month first"),
        ("a.csv", HEADER, "holds no events"),
        ("a.csv", "user,item,time\n1,a,5\n", "no column 'session'.*'user'"),
        ("a.txt", "a b c\n", "reads as plain text"),
    ],
)
def test_what_gives_no_sequences_is_refused(tmp_path, name, text, cause):
    with pytest.raises(InputError, match=cause):
        sequences(saved(tmp_path, text, name), hold_out=True)


def test_a_table_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(events, "MOST_BYTES", 1_000)
    with pytest.raises(InputError, match="sorting 99 events"):
        sequences(saved(tmp_path, HEADER + "1,a,5\n" * 99))
