import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from dualprocess import InputError
from dualprocess.corpora import delimited
from tests.corpora.logs import HEADER, clicks, events, saved, sequences


def ordered(folder, *times, **flags):
    """The places of `times`, earliest first."""
    rows = "".join(f'1,{at},"{time}"\n' for at, time in enumerate(times))
    return "".join(events(saved(folder, HEADER + rows), **flags).sequence(0))


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%dT%H:%M:%S%z",
        "%Y%m%dT%H%M%S%z",
        "[%d/%b/%Y:%H:%M:%S %z]",
        "[%a %b %d %H:%M:%S.%f %Z %Y]",
        "%a %b %d %H:%M:%S %z %Y",
        "%a, %d %b %Y %H:%M:%S %Z",
        "%a %b %d %Y %H:%M:%S GMT%z (Pacific Time)",
        "%Y-%m-%d %H:%M:%S,%f America/Los_Angeles",
        "%Y-%m-%dT%H:%M:%S%z[America/Los_Angeles]",
        "%Y-%m-%d %H:%M:%S %z %Z",
        "%Y-%m-%d-%H.%M.%S.%f %Z",
        "%Y%m%d-%H:%M:%S:%f %Z",
        "%d-%b-%y %I.%M.%S %p %Z",
        "%A, %B %d, %Y at %I:%M:%S %p %Z",
        "%m/%d/%y %H:%M:%S %Z",
        "%d/%m/%y %H:%M:%S %Z",
        "%d.%m.%y %H:%M:%S %Z",
    ],
)
def test_a_format_gives_the_times_that_were_written(form):
    draw, zone = random.Random(0), ZoneInfo("America/Los_Angeles")
    start = datetime(2020, 1, 1, tzinfo=UTC)
    times = [start + timedelta(seconds=at) for at in draw.sample(range(25_000_000), 100)]
    written = [time.astimezone(zone).strftime(form) for time in times]
    found = events(frame=pd.DataFrame({"session": 1, "item": "a", "time": written}))
    assert found.times.tolist() == sorted(time.timestamp() for time in times)


@pytest.mark.parametrize(
    ("earlier", "later"),
    [
        ("9", "10"),
        ("-1.5", "1e3"),
        ("1700000000000000001", "1700000000000000002"),
        ("2024-01-31", "2024-01-31 00:00:01"),
        ("2024-01-31 00:00:01.000000001", "2024-01-31 00:00:01.000000002"),
        ("2024-01-31T12:00:00+05:00", "2024-01-31T08:00:00Z"),
        ("2024-01-31T12:00:00+05:00", "2024-01-31 08:00:00"),
        ("9,5", "10,25"),
        ("2024-01-31 09:00:00,100", "2024-01-31 09:00:00,500"),
        ("20171223-22:5:9:99", "20171223-22:5:9:100"),
        ("13/01/2024", "01/02/2024"),
        ("1/13/2024 8:26", "2/1/2024 7:00"),
        ("1/13/2024 12:26 AM", "1/13/2024 1:00 AM"),
        ("02.01.2024", "01.02.2024"),
        ("30 Apr 2024", "1 May 2024"),
        ("2024/1/9 09:00:00 UTC", "2024/1/10 08:00:00 UTC"),
        ("2024-10-27 02:30 CEST", "2024-10-27 02:10 CET"),
        ("2024-01-31 9:00 IST", "2024-01-31 10:00 IST"),
        ("12/31/99", "1/1/00"),
        ("9:59:00", "10:00:00"),
        ("2024-01-31", "9999-12-31"),
    ],
)
def test_times_are_ordered_by_their_value(tmp_path, capsys, earlier, later):
    assert ordered(tmp_path, later, earlier) == "10"
    assert "same time" not in capsys.readouterr().err


def test_a_late_date_tells_how_the_early_ones_are_read(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "_BYTES_AT_A_TIME", 1)
    assert ordered(tmp_path, "01/02/2024", "02/01/2024", "03/13/2024") == "012"
    assert ordered(tmp_path, "01/02/2024", "02/01/2024", "13/03/2024") == "102"


@pytest.mark.parametrize(
    ("times", "cause"),
    [
        (("1", "soon"), "line 3: cannot order by 'soon'"),
        (("1", "inf"), "line 3: cannot order by 'inf'"),
        (("2024-01-02", "01/02/2024"), "line 3: cannot order by '01/02/2024'"),
        (("2024-01-02", "2024-02-30"), "line 3: cannot order by '2024-02-30'"),
        (("2024-01-02 9:00", "2024-01-02 25:00"), "line 3: cannot order by"),
        (("Jun 14 15:16:01", "Jun 15 15:16:01"), "line 2: cannot order by .*--time-format"),
        (("2024-10-27 02:30 Europe/Berlin",), "line 2: cannot order by"),
        (("2024-10-27 02:30 Europe/Nowhere",), "line 2: cannot order by"),
        (("1700000000000", "1700000000001", "1700000002"), "line 4: .* is in seconds, but .*milli"),
        (("1700000000", "1700000001", "20240131"), "line 4: .* is in a date's digits"),
        (("31012024", "01022024"), "end in their year.*--time-format"),
        (("31/01/24", "30/01/24"), "line 2.* or its year.*--time-format"),
        (("950", "1.200"), "line 3: '1.200' may be a fraction or"),
        (("950.5", "1,200"), "line 3: '1,200' may be a fraction or"),
        (("01/02/2024", "02/01/2024"), "line 2.* day or its month first.*--time-format"),
        (("17/06/09", "16/06/10"), "line 2.* or its year.*--time-format"),
        (("2024-01-31 9:00 UTC", "2024-01-31 9:00 IST"), "line 3: .* may be several zones"),
        (("2024-01-31 9:00 JST", "2024-01-31 9:00 CST"), "line 3: .* may be several zones"),
    ],
)
def test_what_is_no_time_or_could_be_two_is_refused(tmp_path, times, cause):
    with pytest.raises(InputError, match=cause):
        ordered(tmp_path, *times)


def test_a_format_settles_it(tmp_path):
    assert ordered(tmp_path, "17/06/09", "16/06/10", time_format="%y/%m/%d") == "10"
    assert ordered(tmp_path, "17/06/09", "16/06/10", time_format="%d/%m/%y") == "01"
    assert ordered(tmp_path, "01022024", "31012024", time_format="%d%m%Y") == "10"
    with pytest.raises(InputError, match="line 3: '16/13/10' does not fit --time-format"):
        ordered(tmp_path, "17/06/09", "16/13/10", time_format="%y/%m/%d")


@pytest.mark.parametrize(
    ("rows", "time_format"),
    [
        (["2020-01-01;900", "2020-01-01;4000", "2020-01-02;20"], None),
        (["31.01.2020;9:00 AM", "31.01.2020;1:00 PM", "01.02.2020;8:00 AM"], None),
        (["2020-01-02;01:00 +0500", "2020-01-01;23:00 +0000", "2020-01-02;00:00 +0000"], None),
        (["081109;95959", "081109;203615", "081110;000117"], None),
        (["01/02/20;9:00", "01/02/20;10:00", "02/01/20;8:00"], "%m/%d/%y"),
        (["Jun 14;15:16", "Jun 14;15:17", "Jul 1;09:00"], "%b %d %H:%M"),
    ],
)
def test_a_day_and_a_time_in_two_columns(tmp_path, rows, time_format):
    text = "item;day;time\n" + "".join(f"{at};{rows[at]}\n" for at in (2, 0, 1))
    flags = {"group": None, "order": ("day", "time"), "time_format": time_format}
    assert sequences(saved(tmp_path, text), **flags) == {"train": [("0", "1", "2")]}


@pytest.mark.parametrize("kind", [int, float, str])
def test_a_date_in_a_column_of_numbers_gets_its_first_zero_back(kind):
    frame = pd.DataFrame({"session": 1, "item": ["b", "a"], "time": [5012024, 1012024]})
    found = events(frame=frame.astype({"time": kind}), time_format="%d%m%Y")
    assert found.times.tolist() == [
        datetime(2024, 1, day, tzinfo=UTC).timestamp() for day in (1, 5)
    ]


def test_no_format_guesses_for_each_cell_or_reads_todays_date(tmp_path):
    assert ordered(tmp_path, "01/02/2024", "13/01/2024", time_format="mixed") == "10"
    with pytest.raises(InputError, match="day or its month first"):
        ordered(tmp_path, "01/02/2024", "02/01/2024", time_format="mixed")
    with pytest.raises(InputError, match="line 3: 'today' does not fit"):
        ordered(tmp_path, "2024-01-31", "today", time_format="%Y-%m-%d")


def test_durations_are_seconds_whatever_their_unit(tmp_path):
    for item, value, unit in (("a", 1_500, "ms"), ("b", 2, "s"), ("c", 10**10, "ns")):
        table = pa.table({"item": [item], "time": pa.array([value], pa.duration(unit))})
        pyarrow.parquet.write_table(table, tmp_path / f"{item}.parquet")
    assert events(tmp_path, group=None).times.tolist() == [1.5, 2, 10]


def test_sparks_times_do_not_wrap_around(tmp_path):
    times = [datetime(year, 1, 1, tzinfo=UTC) for year in (9999, 2024, 2300)]
    table = pa.table({"item": list("cab"), "time": times})
    old_way = {"use_deprecated_int96_timestamps": True, "store_schema": False}
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet", **old_way)
    assert events(tmp_path, group=None).times.tolist() == sorted(map(datetime.timestamp, times))


@pytest.mark.parametrize("wrong", ["2099-01-01", "1970-01-01", "2025-03-01"])
def test_one_wrong_clock_is_named_and_left_out(tmp_path, capsys, wrong):
    log = clicks()
    log["time"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(log["time"], "h")
    log.loc[5, ["session", "item", "time"]] = [999, 999, pd.Timestamp(wrong)]
    found = events(saved(tmp_path, log))
    assert len(found) == 299 and "999" not in [*found.item_names, *found.group_names]
    assert f"line 7 has the time {wrong}" in capsys.readouterr().err


def test_rows_of_one_time_are_read_in_their_files_direction(tmp_path):
    log = clicks(sessions=3)
    wanted, days = sequences(saved(tmp_path, log)), log.assign(time=log["time"] // 20)
    files = saved(tmp_path, days[:100], "1.csv"), saved(tmp_path, days[100:][::-1], "2.csv")
    assert sorted(sequences(*files, ties="rows")["train"]) == sorted(wanted["train"])
    with pytest.raises(InputError, match="may run either way"):
        events(frame=days.assign(session=days["time"])[::-1], ties="rows")
