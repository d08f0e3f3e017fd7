import gzip
import json
import random

import pytest

from dualprocess import InputError
from dualprocess.corpora.documents import read_documents, text_files
from tests.corpora.samples import MESSY

TEXTS = ["Café <b> [MASK]", '{"not": "json"} after all', "# 1  2", "naïve 🙂"]
PLAIN = "".join(f"{text}\n" for text in TEXTS)
JSON = "".join(json.dumps({"id": 1, "text": text}, ensure_ascii=False) + "\n" for text in TEXTS)


def read(path, field="text"):
    return [document.text for document in read_documents(text_files([path]), field)]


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


def test_a_folder_gives_its_text_files_once(tmp_path):
    for name in ("b.txt", "sub/a.txt", "README.md", ".hidden.txt", "books.tsv", "b.txt~"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    (tmp_path / "b.txt.gz").write_bytes(gzip.compress(b"b.txt"))
    assert read(tmp_path) == ["b.txt", "sub/a.txt"]


BAD = {
    "holds no text": ("a.txt", b"\n \n"),
    "line 1: not UTF-8": ("a.bin", b"\x89PNG\r\n\x1a\n\0\0"),
    "line 2: not UTF-8": ("a.txt", "fine\ncafé\n".encode("latin-1")),
    "line 2: no field 'text'.* 'body'": ("a.jsonl", b'{"text": "a"}\n{"body": "b"}\n'),
    "line 1: the field 'text' holds 'null'": ("a.jsonl", b'{"text": null}\n'),
    "line 2: not valid JSON": ("a", b'{"text": "a"}\n{"text": "cut'),
    "line 1: not valid JSON.*one whole object": ("a.json", b'[\n{"text": "a"}\n]'),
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
