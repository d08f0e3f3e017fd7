"""Ids come back as they went in, and `predict` overwrites nothing but predictions."""

import io
import json
import sys
from decimal import Decimal
from uuid import UUID

import pandas as pd
import pytest

from dualprocess import InputError, Predictor
from dualprocess.cli import main
from dualprocess.streams.settings import FitSettings
from dualprocess.streams.study import fit

NUMBERS = pd.DataFrame(
    [(user, 101 + (user + step) % 9, 60 * user + step) for user in range(30) for step in range(4)],
    columns=["user", "item", "time"],
)
ODD = ["1.0", "-Qx7", "=A1", "a\xa0b", "cafe\u0301", "(4,0)", "0042", "The Old Mill", "-5"]


def fitted(events, out, **flags):
    settings = FitSettings(field="item", group="user", order="time", quiet=True, **flags)
    return fit(settings, frame=events, out=out).path


@pytest.fixture(scope="module")
def numbers(tmp_path_factory):
    return fitted(NUMBERS, tmp_path_factory.mktemp("numbers"))


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    events = NUMBERS.assign(item=[ODD[item - 101] for item in NUMBERS["item"]])
    return fitted(events, tmp_path_factory.mktemp("odd"), cells="id")


def predict(folder, *flags):
    return main(["predict", str(folder), *map(str, flags)])


@pytest.mark.parametrize(
    "dtype", ["int16", "uint64", "Int64", "float64", "category", "string", object]
)
@pytest.mark.parametrize("rows", [1, 120])
def test_a_frame_gets_its_own_types(numbers, dtype, rows):
    asked = NUMBERS.astype({"user": dtype, "item": dtype})
    table = Predictor.load(numbers)(asked[:rows])
    assert (table["group"].dtype, table["token"].dtype) == (
        asked["user"].dtype,
        asked["item"].dtype,
    )
    assert set(table["token"]) == set(asked["item"]) and set(table["group"]) == set(
        asked["user"][:rows]
    )


@pytest.mark.parametrize(
    "written",
    [int, Decimal, " {} ".format, lambda n: UUID(int=n + 1), lambda n: UUID(int=n + 2**127).bytes],
)
def test_so_does_a_parquet_file(numbers, tmp_path, written):
    asked = NUMBERS.assign(user=NUMBERS["user"].map(written)).astype({"item": "int32"})
    asked.to_parquet(tmp_path / "in.parquet")
    assert predict(numbers, "--text", tmp_path / "in.parquet", "--out", tmp_path / "a.parquet") == 0
    table, read = (pd.read_parquet(tmp_path / name) for name in ("a.parquet", "in.parquet"))
    assert set(table["group"]) == set(read["user"]) and table["token"].dtype == "int32"


def test_so_do_lists_and_json(numbers, tmp_path, capsys):
    predictor = Predictor.load(numbers)
    asked = ([[101, 102]], [["101", "102"]], ["101 102"])
    assert [predictor(one)[0]["next"][0]["token"] for one in asked] == [103, "103", "103"]
    NUMBERS[:2].to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    assert predict(numbers, "--text", tmp_path / "a.jsonl") == 0
    answer = json.loads(capsys.readouterr().out)
    assert (answer["group"], answer["next"][0]["token"]) == (0, 103)


def test_pairs_are_ids_when_told(tmp_path):
    events = NUMBERS.assign(item=[divmod(item, 3) for item in NUMBERS["item"]])
    with pytest.raises(InputError, match="--cells id or --cells session"):
        fitted(events, tmp_path)
    predictor = Predictor.load(fitted(events, tmp_path, cells="id"))
    assert set(predictor(events)["token"]) == set(events["item"])
    assert predictor([[(33, 2), (34, 0)]])[0]["next"][0]["token"] == (34, 1)


def test_text_keeps_its_spelling(odd):
    predictor = Predictor.load(odd)
    predictor.observe([["2.0"]])
    (answer,) = predictor([["x\ty"]], top=20)
    assert {guess["token"] for guess in answer["next"]} == {*ODD, "2.0", "x\ty"}


def test_a_csv_file_is_exact_or_safe_only_by_choice(odd, tmp_path, capsys):
    flags = ["--all-groups", "--out", out := tmp_path / "a.csv"]
    assert predict(odd, *flags) == 2 and not out.exists()
    assert ".parquet" in capsys.readouterr().err
    for choice, changed in (("keep", set()), ("escape", {"'-Qx7", "'=A1"})):
        assert predict(odd, *flags, "--formula-ids", choice) == 0
        tokens = set(pd.read_csv(out, dtype=str)["token"])
        assert tokens - set(ODD) == changed and len(tokens) == len(ODD)


def test_ids_that_lost_their_zeros_are_refused(odd, numbers):
    with pytest.raises(InputError, match="'42', but knows '0042'"):
        Predictor.load(odd)(NUMBERS.assign(item=42))
    with pytest.raises(InputError, match="leading zeros"):
        Predictor.load(numbers)([["0101", "0102"]])
    assert Predictor.load(numbers)([["0101", "102"]])


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.jsonl"])
def test_predictions_replace_only_predictions(numbers, tmp_path, monkeypatch, name):
    (folder := tmp_path / "in").mkdir()
    NUMBERS.to_csv(folder / "a.csv", index=False)
    NUMBERS.to_parquet(folder / "a.parquet")
    NUMBERS.to_json(folder / "a.jsonl", orient="records", lines=True)
    content = (folder / name).read_bytes()
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert predict(numbers, "--out", folder / name) == 2
    assert predict(numbers, "--text", folder, "--out", folder / name) == 2
    assert (folder / name).read_bytes() == content
    for _ in range(2):
        assert predict(numbers, "--text", folder, "--out", tmp_path / name) == 0
