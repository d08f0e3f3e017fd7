"""Messy files read like clean ones; malformed ones are refused with their file and line."""

import gzip
import re

import pytest

from dualprocess import InputError
from dualprocess.corpora.treebanks.formats import read
from tests.corpora.samples import MESSY, SAMPLES


def parse(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read(path)


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("mess", MESSY)
def test_a_messy_copy_reads_like_the_clean_one(tmp_path, name, mess):
    clean = parse(tmp_path / name, SAMPLES[name])
    assert len(clean) == 2
    assert parse(tmp_path / name, MESSY[mess](SAMPLES[name])) == clean


@pytest.mark.parametrize("name", ["a.conllu", "a.conllx", "a.iob2", "a.v4_gold_conll", "a.mrg"])
@pytest.mark.parametrize(("old", "new"), [("\n", "\n\n"), ("\n\n", "\n")])
def test_numbers_and_brackets_outrank_blank_lines(tmp_path, name, old, new):
    text = SAMPLES[name]
    assert parse(tmp_path / name, text.replace(old, new)) == parse(tmp_path / name, text)


@pytest.mark.parametrize(
    ("name", "old", "new", "line", "cause"),
    [
        ("a.conllu", "\tnsubj\t_\t_\n3-4", "\n3-4", 4, "7 columns"),
        ("a.conllu", "\tdet\t_\t_", "", 3, "7 columns"),
        ("a.conllu", "4\tn't", "7\tn't", 7, "word '7' where 4 is next"),
        ("a.conllu", "2\tdet", "9\tdet", 3, "head '9' is not from 0 to 6"),
        ("a.conllu", "2\tdet", "two\tdet", 3, "head 'two'"),
        ("a.conllu", "JJ\t_\t0", "JJ\t_\t2", 4, "cycle"),
        ("a.conllu", "1\tThe", "1\t", 3, "the word is empty"),
        ("a.mrg", "(. .) ))", "(. .) )", 5, "not closed"),
        ("a.mrg", "(. .) ))", "(. .) )))", 10, "outside any tree"),
        ("a.mrg", "-RRB-) ))", "-RRB-) )", 11, "not closed"),
        ("a.mrg", "(VBD tried)", "(VBD tried hard)", 7, "'hard' stands outside"),
        ("a.mrg", "(VBD tried)", "(tried)", 7, "has no word"),
        ("a.mrg", "(DT The)", "(DT The", 6, "not closed after 'The'"),
        ("eng.testa", "left VBD B-VP O", "left O", 6, "2 columns where the other lines have 4"),
        ("eng.testa", "B-PER", "PER", 5, "'PER' is no IOB tag"),
        ("a.iob2", "3\tleft", "4\tleft", 4, "out of order"),
        ("a.v4_gold_conll", "Smith", "[WORD]", 3, "skeleton"),
        ("a.v4_gold_conll", "(VP*", "(VP", 4, "no parse bit"),
        ("a.v4_gold_conll", "(VP*", "*", 6, "not open"),
        ("a.v4_gold_conll", "(NP*))", "(NP*)", 2, "not closed"),
        ("a.v4_gold_conll", "(PERSON*", "*", 3, "entity bracket"),
        ("a.v4_gold_conll", "(GPE)", "(GPE*", 6, "ends inside a GPE"),
    ],
)
@pytest.mark.parametrize("mess", ["crlf", "gzip"])
def test_a_malformed_line_is_named(tmp_path, name, old, new, line, cause, mess):
    assert SAMPLES[name].count(old) == 1
    with pytest.raises(InputError) as caught:
        parse(tmp_path / name, MESSY[mess](SAMPLES[name].replace(old, new)))
    assert str(caught.value).startswith(f"{tmp_path / name}, line {line}: ")
    assert cause in str(caught.value)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "holds no sentences"),
        (b"# only a comment\n\n", "holds no sentences"),
        (b"Plain prose is no corpus.\n", "line 1: not CoNLL-U"),
        (SAMPLES["a.conllu"].encode("latin-1"), "line 2: not UTF-8"),
        (SAMPLES["a.conllu"].encode("utf-16-le"), "line 1: not UTF-8"),
        (SAMPLES["a.conllu"].encode("utf-16")[:-1], "damaged or cut short"),
        (gzip.compress(SAMPLES["a.conllu"].encode(), mtime=0)[:-12], "damaged or cut short"),
        (b"PK\x03\x04\0\0", "not UTF-8"),
        (gzip.compress(b"x" * 3_000_000, mtime=0), "longer than 1,000,000 characters"),
        (b"(S " * 2_000, "nested over 1,000 deep"),
        (b"word O\n" * 10_001, "over 10,000 words"),
        (b"(S" + b" (NN a)" * 10_001, "over 10,000 words"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_corpus_or_past_a_limit_is_refused(tmp_path, content, cause):
    with pytest.raises(InputError, match=re.escape(cause)):
        parse(tmp_path / "file", content)


def test_a_missing_file_and_an_empty_folder_are_named(tmp_path):
    with pytest.raises(InputError, match=r"gone\.conllu: No such file"):
        read(tmp_path / "gone.conllu")
    with pytest.raises(InputError, match="holds no sentences"):
        read(tmp_path)
