import gzip

import pytest

from dualprocess import InputError
from dualprocess.corpora.config import TextSettings
from dualprocess.corpora.corpus import Corpus
from dualprocess.corpora.documents import find_sources


def filled(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def names(folder):
    return [one.file.relative_to(folder).as_posix() for one in find_sources([folder], ["text"])]


@pytest.mark.parametrize(
    "name",
    ["license_to_kill.txt", "changelog_2024.txt", "b.csv", "b.log", "part-0", "sub/b.txt"],
)
def test_text_beside_a_txt_file_is_read(tmp_path, capsys, name):
    assert names(filled(tmp_path, {"a.txt": b"a", name: b"text\nb"})) == ["a.txt", name]
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("README.md", b"b", "paperwork"),
        ("LICENSE-MIT", b"b", "paperwork"),
        ("a.txt~", b"b", "backup"),
        (".b.txt", b"b", "hidden"),
        ("a.txt.gz", gzip.compress(b"a", mtime=0), "unpacked copy"),
        ("train.py", b"b", "another kind"),
        ("books.tsv", b"title\tyear\nEmma\t1815\n", "no column 'text'"),
        ("config.json", b'{\n "heads": 2\n}', "no column 'text'"),
        ("scan", b"%PDF-1.4", "a PDF document"),
        ("_SUCCESS", b"", "empty"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_skipped_is_named_with_the_reason(tmp_path, capsys, name, content, reason):
    assert names(filled(tmp_path, {"a.txt": b"a", name: content})) == ["a.txt"]
    warning = capsys.readouterr().err
    assert reason in warning and warning.endswith(f": {name}\n")


def test_with_no_known_suffix_every_file_is_read(tmp_path):
    assert names(filled(tmp_path, {"a.py": b"a", "b.c": b"b"})) == ["a.py", "b.c"]


@pytest.mark.parametrize("out", ["", "runs/first/"])
def test_results_are_never_read(tmp_path, out):
    own = {"manifest.json": b"{}", "runs.csv": b"run,text\na,b\n", "metrics.csv": b"run\n"}
    own |= {"model/merges.txt": b"a b", "model/tokenizer_config.json": b"{}"}
    filled(tmp_path, {"a.txt": b"a"} | {out + name: content for name, content in own.items()})
    assert names(tmp_path) == ["a.txt"]


def test_a_column_that_no_table_has_is_refused(tmp_path):
    filled(tmp_path, {"a.csv": b"id,review\n1,a\n"})
    with pytest.raises(InputError, match=r"no column 'body'.*'review'"):
        Corpus(TextSettings(text=tmp_path, field="body"))


def test_what_is_read_is_said(tmp_path, capsys):
    filled(tmp_path, {"a.txt": b"a", "b.csv": b"id,body\n1,b\n"})
    Corpus(TextSettings(text=tmp_path, field="body"))
    assert capsys.readouterr().err.splitlines() == [
        f"Reading (plain text): {tmp_path / 'a.txt'}",
        f"Reading (CSV or TSV, column 'body'): {tmp_path / 'b.csv'}",
    ]


def test_a_packed_file_with_other_lines_than_its_namesake_is_read(tmp_path):
    files = {"a.txt": b"today", "a.txt.gz": gzip.compress(b"yesterday")}
    assert names(filled(tmp_path, files)) == ["a.txt", "a.txt.gz"]
