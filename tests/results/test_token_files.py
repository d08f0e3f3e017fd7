"""`tokens.csv` and `keep.txt` give back what was written, and refuse what was damaged."""

import csv

import pandas as pd
import pytest

from dualprocess import InputError
from dualprocess.results.token_files import read_ids, read_tokens, write_tokens
from dualprocess.results.writer import ResultsWriter

TEXTS = [" the", "=1+1", "'s", 'a,"b"', "\n\n", "null", "007", " ", "", "<b>", "@x"]


@pytest.fixture
def table(tmp_path):
    rows = pd.DataFrame({"id": range(len(TEXTS)), "token": TEXTS, "kind": "ordinary"})
    rows["score"] = rows["id"] / 8 - 0.25
    rows["verified"] = rows["id"].map({1: 1, 2: 0}).astype("Int64")
    rows["undertrained"], rows["keep"] = rows["id"] == 1, rows["id"] > 8
    with ResultsWriter(tmp_path, kind="tokens", settings={}, device="cpu") as writer:
        write_tokens(tmp_path, rows)
        writer.write_note("tokens", {"rows": len(rows)})
    return rows


def test_tokens_come_back_as_they_were_and_no_cell_is_a_formula(table, tmp_path):
    pd.testing.assert_frame_equal(read_tokens(tmp_path), table)
    assert read_ids(tmp_path / "keep.txt") == [9, 10]
    with (tmp_path / "tokens.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert (rows[1]["token"], rows[10]["token"]) == ("'=1+1", "'@x")
    assert [row["verified"] for row in rows[:3]] == ["", "1", "0"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: text.index("\n9,") + 1], "lacks the rows of some ids"),
        (lambda text: text.replace("-0.25", "low"), "tokens.csv is damaged: .*'low'"),
        (lambda text: text.replace("-0.25,,0", "-0.25,,no"), "undertrained is neither 0 nor 1"),
    ],
)
def test_a_damaged_table_is_refused(table, tmp_path, damage, message):
    file = tmp_path / "tokens.csv"
    file.write_text(damage(file.read_text()))
    with pytest.raises(InputError, match=message):
        read_tokens(tmp_path)


def test_a_list_of_ids_may_be_typed(tmp_path):
    file = tmp_path / "keep.txt"
    file.write_bytes(b"\xef\xbb\xbf# common\r\n7 3\r\n\r\n[3, 12]  # twice\r\n")
    assert read_ids(file) == [3, 7, 12]
    for text, message in (("1\n-2\n", "line 2: '-2' is not a token id"), ("\n", "no token ids")):
        file.write_text(text)
        with pytest.raises(InputError, match=message):
            read_ids(file)


def test_ids_as_a_spreadsheet_saves_them(tmp_path):
    (tmp_path / "keep.csv").write_text('"7";\n1500.0;\n[100,200]\n')
    assert read_ids(tmp_path / "keep.csv") == [7, 100, 200, 1500]


@pytest.mark.parametrize("cell", ["1,500", "1.000", "1\u00a0500", "#N/A", "#DIV/0!"])
def test_a_cell_that_would_give_other_ids_is_refused(tmp_path, cell):
    (tmp_path / "keep.csv").write_text(f"7\n{cell}\n", "utf-8")
    with pytest.raises(InputError, match="line 2"):
        read_ids(tmp_path / "keep.csv")


def test_a_table_may_be_sorted_and_saved_by_a_spreadsheet(table, tmp_path):
    file = tmp_path / "tokens.csv"
    with file.open(newline="") as saved:
        header, *rows = csv.reader(saved)
    with file.open("w", encoding="utf-8-sig", newline="") as saved:
        empty = [""] * len(header)
        csv.writer(saved, delimiter=";").writerows([map(str.title, header), *rows[::-1], empty])
    pd.testing.assert_frame_equal(read_tokens(tmp_path), table)
