"""A column gives the same documents in every format."""

import csv
import json
import random

import pandas as pd
import pyarrow as pa
import pytest

from dualprocess import InputError
from tests.corpora.samples import documents

TEXTS = ['"Fine," she said', "two\nlines; with\ta tab", "007", "NA", "Café 🙂"]
FRAME = pd.DataFrame({"id": range(6), "review": [*TEXTS, None], "label": "pos"})


def arrow_stream(file):
    table = pa.Table.from_pandas(FRAME)
    with pa.ipc.new_stream(str(file), table.schema) as writer:
        writer.write_table(table)


WRITERS = {
    "a.csv": lambda file: FRAME.to_csv(file),
    "a.csv.xz": lambda file: FRAME.to_csv(file),
    "excel.csv": lambda file: FRAME.to_csv(file, sep=";", encoding="utf-8-sig", index=False),
    "a.tsv": lambda file: FRAME.to_csv(file, sep="\t"),
    "bars.txt": lambda file: FRAME.to_csv(file, sep="|"),
    "excel.txt": lambda file: FRAME.to_csv(file, sep="\t", encoding="utf-16"),
    "a.parquet": lambda file: FRAME.to_parquet(file),
    "parquet-0": lambda file: FRAME.astype({"review": "category"}).to_parquet(file),
    "a.feather": lambda file: FRAME.to_feather(file),
    "a.arrow": arrow_stream,
    "a.json": lambda file: FRAME.to_json(file, orient="records"),
    "indented.txt": lambda file: FRAME.to_json(file, orient="records", indent=2),
    "lines.json": lambda file: FRAME.to_json(file, orient="records", lines=True),
    "lines.txt": lambda file: FRAME.to_json(file, orient="records", lines=True),
}


def read(file, field="review"):
    return [document.text for document in documents(file, field)]


def saved(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    return tmp_path / name


@pytest.mark.parametrize("name", WRITERS)
def test_a_column_is_read(tmp_path, name):
    WRITERS[name](tmp_path / name)
    assert read(tmp_path / name) == TEXTS


@pytest.mark.parametrize("name", WRITERS)
def test_a_missing_column_lists_the_others(tmp_path, name):
    WRITERS[name](tmp_path / name)
    with pytest.raises(InputError, match=r"no column 'nosuch'.*id.*review.*label"):
        read(tmp_path / name, "nosuch")


@pytest.mark.parametrize(
    "text",
    [
        "Reviews of 2024\n\nid,review,label\n1,a,x\n,,\n2,b,y\n",
        "sep=;\nid;review\n1;a\n2;b\n",
        'id, Review ,,\n1, "a",,\n2, b,,\n',
        "id,review\n1,a\nid,review\n2,b\n",
        "review\na\nb",
    ],
)
def test_what_surrounds_the_rows_is_no_text(tmp_path, text):
    assert read(saved(tmp_path, "a.csv", text)) == ["a", "b"]


def test_a_quotation_mark_in_unquoted_tsv_joins_no_rows(tmp_path):
    texts = ['"I said', "this", 'and that."', '"Yes," he said']
    rows = "".join(f"{number}\t{text}\n" for number, text in enumerate(texts))
    assert read(saved(tmp_path, "a.tsv", f"id\treview\n{rows}")) == texts


@pytest.mark.parametrize("seed", range(20))
def test_any_text_survives_a_csv_writer(tmp_path, seed):
    draw = random.Random(seed)
    texts = ["a" + "".join(draw.choices("é\"',;\t\n ", k=draw.randrange(3))) + "z" for _ in "123"]
    with (tmp_path / "a.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file, delimiter=draw.choice(",;\t"))
        writer.writerows([("id", "review"), *enumerate(texts)])
    assert read(tmp_path / "a.csv") == texts


def test_a_json_array_may_be_longer_than_a_line_may(tmp_path):
    text = json.dumps([{"review": "word " * 1_000}] * 300)
    assert read(saved(tmp_path, "a.json", text)) == [("word " * 1_000).strip()] * 300


@pytest.mark.parametrize(
    "messages",
    [
        [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Yes?"}],
        [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Yes?"}],
        [{"role": "user", "content": [{"type": "image"}, {"text": "Hi"}, {"text": "Yes?"}]}],
        [{"role": "user", "content": "Hi\nYes?"}, {"role": "assistant", "content": None}],
    ],
)
@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_a_chat_gives_what_was_said(tmp_path, messages, name):
    saved(tmp_path, "a.jsonl", json.dumps({"messages": messages}))
    pd.DataFrame({"messages": [messages]}).to_parquet(tmp_path / "a.parquet")
    assert read(tmp_path / name, "messages") == ["Hi\nYes?"]


def test_a_list_in_a_cell_is_a_sequence_of_symbols(tmp_path):
    file = saved(tmp_path, "a.jsonl", '{"items": ["red shoe", 7, "007"]}')
    assert documents(file, "items")[0].symbols() == ("red shoe", "7", "007")


def test_a_field_is_not_ignored_on_plain_text(tmp_path):
    with pytest.raises(InputError, match="no column 'review': it reads as plain text"):
        read(saved(tmp_path, "a.txt", "Some prose.\n"))


def test_prose_that_starts_like_a_header_stays_prose(tmp_path):
    lines = ["text, they say", "is cheap", "and long"]
    assert read(saved(tmp_path, "a.txt", "\n".join(lines)), "text") == lines


def test_an_empty_field_reads_whole_lines(tmp_path):
    assert read(saved(tmp_path, "a.jsonl", '{"a": 1}\n'), "") == ['{"a": 1}']


@pytest.mark.parametrize("written", [json.dumps, repr])
def test_a_chat_in_a_cell_of_csv_is_read_as_its_messages(tmp_path, written):
    chat = [{"role": "user", "content": "It's\nme"}, {"role": "assistant", "content": None}]
    pd.DataFrame({"review": [written(chat), "[sic] text"]}).to_csv(tmp_path / "a.csv")
    assert read(tmp_path / "a.csv") == ["It's\nme", "[sic] text"]


def test_a_chat_that_was_cut_in_its_cell_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"line 2: .* no valid list of messages"):
        read(saved(tmp_path, "a.csv", "review\n\"[{'role': 'user', 'content': 'Hel\"\n"))


def test_a_pointer_of_git_lfs_is_not_taken_for_the_text(tmp_path):
    pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"
    with pytest.raises(InputError, match="git lfs pull"):
        read(saved(tmp_path, "train.parquet", pointer), "text")
