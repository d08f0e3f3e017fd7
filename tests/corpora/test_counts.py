import csv
import gzip
import io
import random

import pytest

from dualprocess import InputError
from dualprocess.corpora import counts
from dualprocess.corpora.config import ReadSettings
from dualprocess.corpora.counts import count_words, read_counts

CLEAN = "token,count\nthe,1200\n7,30\ncount,5\nnever,0\n"


def saved(tmp_path, content, name="counts.csv"):
    file = tmp_path / name
    file.write_bytes(content if isinstance(content, bytes) else content.encode())
    return file


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        gzip.compress(CLEAN.encode(), mtime=0),
        CLEAN.replace(",", ";"),
        CLEAN.replace("\n", "\n  \n"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",,\n,,,\n"),
        CLEAN.replace("1200", '"1,200"').replace("30", "30.0"),
        CLEAN.replace("1200", "1.2e+03"),
        CLEAN.replace("token,count", "Word,Word Frequency"),
        CLEAN.replace("token,count", "Wort,Anzahl"),
        f"Token counts\n\n{CLEAN}Total,1235\n",
        "7,30\nthe,1200\ncount,5\n",
        "count,5\n7,30\nthe,1200\n",
        "1200,the\n30,7\n5,count\n",
        "1200\n30\n5\n",
        ",id,n,share\n0,17,1200,0.9\n1,4,30,0.1\n2,9,5,0.0\n",
        'the\t1200\n"\t30\n,\t5\n',
    ],
)
def test_as_people_save_them(tmp_path, content):
    assert read_counts(saved(tmp_path, content)) == [1200, 30, 5]


@pytest.mark.parametrize("seed", range(20))
def test_any_tokens_that_a_csv_writer_writes(tmp_path, seed):
    draw, text = random.Random(seed), io.StringIO()
    rows = [
        ("".join(draw.choices("ab1 ,;\"'\né", k=draw.randrange(4))), draw.randrange(1, 10**6))
        for _ in range(60)
    ]
    csv.writer(text, delimiter=draw.choice(",;")).writerows([("token", "count"), *rows])
    assert read_counts(saved(tmp_path, text.getvalue())) == sorted(n for _, n in rows)[::-1]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        (CLEAN.replace("30", "-3"), "line 3: '-3' is not a count"),
        (CLEAN.replace("1200", "1.200"), "line 2: '1.200' is not a count"),
        (CLEAN.replace("30", ""), "line 3: '' is not a count"),
        (CLEAN.replace("1200", "1,200"), "line 2: 3 cells"),
        (CLEAN.replace("7,", '",'), "line 3: "),
        ("0,1200\n1,30\n", "cannot tell which column"),
        ("Some prose, in a line.\nAnd more of it.\n", "use --text"),
        (b"\x89PNG\0\xff", "line 1: not UTF-8"),
    ],
)
def test_a_bad_file_is_named(tmp_path, content, cause):
    with pytest.raises(InputError, match=rf"counts\.csv.*{cause}"):
        read_counts(saved(tmp_path, content))


@pytest.mark.parametrize(
    ("text", "field", "wanted"),
    [
        ("It's a café, a cafe\u0301.\r\n\r\nIt's a", "text", [3, 2, 2, 1, 1]),
        ("हिन्दी भाषा हिन्दी", "text", [2, 1]),
        ('{"id": 1, "body": "a b a"}', "body", [2, 1]),
        ("id,body\n1,a b\n2,a\n", "body", [2, 1]),
    ],
)
def test_words_and_marks_are_counted(tmp_path, text, field, wanted):
    assert count_words(ReadSettings(text=saved(tmp_path, text, "a.txt"), field=field)) == wanted


@pytest.mark.parametrize("read", [read_counts, lambda path: count_words(ReadSettings(text=path))])
def test_the_limit(tmp_path, monkeypatch, read):
    monkeypatch.setattr(counts, "MAX_TOKENS", 3)
    with pytest.raises(InputError, match="over 3 different tokens"):
        read(saved(tmp_path, CLEAN, "a.txt"))
