import gzip
import json
import random
import shutil
from pathlib import Path

import pytest
from xopen import xopen

from dualprocess import InputError
from tests.corpora.samples import MESSY, documents

TEXTS = ["Café <b> [MASK]", '{"not": "json"} after all', "# 1  2", "naïve 🙂"]
PLAIN = "".join(f"{text}\n" for text in TEXTS)
JSON = "".join(json.dumps({"id": 1, "text": text}, ensure_ascii=False) + "\n" for text in TEXTS)


def read(path, field="text"):
    return [document.text for document in documents(path, field)]


@pytest.mark.parametrize("saved", MESSY)
@pytest.mark.parametrize(
    ("name", "clean"), [("a.txt", PLAIN), ("a.JSONL", JSON), ("part-0", JSON)], ids=range(3)
)
def test_as_people_save_them(tmp_path, name, clean, saved):
    (tmp_path / name).write_bytes(MESSY[saved](clean))
    assert read(tmp_path / name) == TEXTS


@pytest.mark.parametrize("seed", range(10))
def test_any_text_survives_json(tmp_path, seed):
    draw = random.Random(seed)
    awkward = 'é🙂"\\\n\t{} \u2028'
    texts = ["a" + "".join(draw.choices(awkward, k=9)) + "z" for _ in range(20)]
    rows = [json.dumps({"body": text}, ensure_ascii=seed % 2) for text in [*texts, " "]]
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress("\n".join(rows).encode()))
    assert read(tmp_path / "a.jsonl.gz", "body") == texts


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zst"])
@pytest.mark.parametrize("name", ["a.jsonl.{}", "a.txt"])
def test_compression_is_known_by_content(tmp_path, suffix, name):
    assert read(packed(tmp_path, suffix).rename(tmp_path / name.format(suffix))) == TEXTS


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zst"])
def test_a_cut_compressed_file_is_named(tmp_path, suffix):
    file = packed(tmp_path, suffix)
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(InputError, match=f"packed.{suffix}.*cut short"):
        read(file)


def packed(folder, suffix):
    with xopen(file := folder / f"packed.{suffix}", "wb", threads=0) as stream:
        stream.write(JSON.encode())
    return file


@pytest.mark.parametrize(("kind", "name"), [("zip", "a ZIP archive"), ("gztar", "a tar archive")])
def test_an_archive_is_named_as_one(tmp_path, kind, name):
    (tmp_path / "a.txt").write_text("words")
    archive = shutil.make_archive(tmp_path / "archive", kind, tmp_path, "a.txt")
    with pytest.raises(InputError, match=name):
        read(Path(archive))


def test_a_delimiter_inside_a_quoted_name_is_none(tmp_path):
    (tmp_path / "a.csv").write_text('text,"price; net"\nwords,1\n')
    assert read(tmp_path / "a.csv") == ["words"]


BAD = {
    "holds no text": ("a.txt", b"\n \n"),
    "line 1: not UTF-8 text but an image": ("a.bin", b"\x89PNG\r\n\x1a\n\0\0"),
    "line 2: not UTF-8": ("a.txt", "fine\ncafé\n".encode("latin-1")),
    "no column 'text'.* 'body'": ("a.jsonl", b'{"id": "a"}\n{"body": "b"}\n'),
    "line 1: the column 'text' holds the number 7": ("a.jsonl", b'{"text": 7}\n'),
    "line 2: not valid JSON": ("a", b'{"text": "a"}\n{"text": "cut'),
    "row 2: not valid JSON": ("a.json", b'[\n{"text": "a"},\n{"text": "b'),
    "neither text nor a chat message": ("a.jsonl", b'{"text": [{"id": 1}]}'),
    "line 2: unexpected end of data": ("a.csv", b'id,text\n1,"open\n2,b\n'),
    "line 3: 3 cells where the header has 2": ("a.csv", b"id,text\n1,a\n2,b, c\n"),
    "line 3: 1 cells where the header has 2": ("a.csv", b"text,id\na,1\ncut"),
    "2 columns are named 'text'": ("a.csv", b"text,text\na,b\n"),
    "no column 'text'.*'id', 'kind'": ("a.csv", b"id,kind\n1,text\n2,text\n"),
    "is damaged": ("a.parquet", b"PAR1\x15 and no more"),
    "line 1: not an object": ("a.jsonl", b'["a"]'),
    "half a character": ("a.jsonl", rb'{"text": "\ud83d"}'),
    "nested too deeply": ("a.jsonl", b'{"a":' * 100_000),
    "longer than 1,000,000": ("a.txt", b"a " * 600_000),
    "cut short": ("a.txt.gz", gzip.compress(PLAIN.encode())[:-9]),
}


@pytest.mark.parametrize("cause", BAD)
def test_bad_files_are_named(tmp_path, cause):
    name, content = BAD[cause]
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read(tmp_path / name)
