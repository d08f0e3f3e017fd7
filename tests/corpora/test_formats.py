"""What each format reads as."""

import gzip
import re

import conllu
import pytest

from dualprocess.corpora.treebanks.formats import read
from dualprocess.corpora.treebanks.sentence import Sentence
from tests.corpora import samples


@pytest.fixture
def parse(tmp_path):
    def parse(text):
        (tmp_path / "no-suffix").write_text(text, encoding="utf-8")
        return read(tmp_path / "no-suffix")

    return parse


def test_conllu_keeps_words_and_drops_ranges_and_empty_nodes(parse):
    first, second = parse(samples.CONLLU)
    assert first == Sentence(
        words=("The", "café", "is", "n't", "open", "."),
        format="dependencies",
        cpos=("DET", "NOUN", "AUX", "PART", "ADJ", "PUNCT"),
        fpos=("DT", "NN", "VBZ", "RB", "JJ", "."),
        heads=(2, 5, 5, 5, 0, 5),
        relations=("det", "nsubj", "cop", "advmod", "root", "punct"),
    )
    assert second.words == ("#tag", "trends")


def test_an_unfilled_column_is_missing_and_a_word_may_be_an_underscore_or_hold_a_space(parse):
    (sentence,) = parse("1\t_\t_\tSYM\t_\t_\t_\t_\t_\t_\n2\t10 000\t_\tNUM\t_\t_\t_\t_\t_\t_\n")
    assert sentence == Sentence(("_", "10 000"), "dependencies", cpos=("SYM", "NUM"))


def test_penn_tags_in_conllx_map_to_noun_and_adjective(parse):
    first, second = parse(samples.CONLLX)
    assert (first.cpos, first.fpos) == (("ADJ", "NOUN", "VERB"), ("JJ", "NNS", "VBP"))
    assert (second.words, second.cpos) == (("(", "Rome"), ("PUNCT", "PROPN"))


def test_trees_lose_traces_functions_and_escapes(parse):
    first, second = parse(samples.TREES)
    assert first.words == ("The", "old", "cafés", "tried", "to", "close", ".")
    assert first.cpos == ("DET", "ADJ", "NOUN", "VERB", "PART", "VERB", "PUNCT")
    assert first.phrases == (
        ("NP", 0, 3),
        ("VP", 5, 6),
        ("VP", 4, 6),
        ("S", 4, 6),
        ("VP", 3, 6),
        ("S", 0, 7),
    )
    assert first.heads == (3, 3, 4, 0, 4, 5, 4)
    assert (second.words, second.heads) == (("(", "1/2", "price", ")"), (3, 3, 0, 3))


@pytest.mark.parametrize("wrapper", ["{}", "({})", "(ROOT {})", "(TOP\n{}\n)"])
def test_a_wrapper_is_no_phrase(parse, wrapper):
    trees = parse(wrapper.format("(NP (DT a) (NN dog))") * 2)
    assert [tree.phrases for tree in trees] == [(("NP", 0, 2),)] * 2


def test_conll2003_becomes_iob2_and_a_hash_is_a_word(parse):
    first, second = parse(samples.CONLL2003)
    assert first.entities == ("B-PER", "I-PER", "B-PER", "O")
    assert first.cpos == ("PROPN", "PROPN", "PROPN", "VERB")
    assert (second.words, second.entities) == (("#", "1", "(", "Rome"), ("O", "O", "O", "B-LOC"))


@pytest.mark.parametrize("first", ["(", "#", "1", ";", "O"])
def test_any_word_may_open_a_column_file(parse, first):
    assert [one.words for one in parse(f"{first} O\nRome B-LOC\n")] == [(first, "Rome")]


def test_numbered_columns_with_comments(parse):
    first, second = parse(samples.IOB2)
    assert first == Sentence(("Zoë", "Smith", "left"), "columns", entities=("B-PER", "I-PER", "O"))
    assert second.words == ("#", "Rome")


def test_bioes_and_bilou(parse):
    (sentence,) = parse("a S-X\nb B-X\nc E-X\nd U-X\ne B-Y\nf L-Y\ng I-Y\n")
    assert sentence.entities == ("B-X", "B-X", "I-X", "B-X", "B-Y", "I-Y", "B-Y")


def test_conll2012(parse):
    parsed, unparsed = parse(samples.CONLL2012)
    assert parsed == Sentence(
        words=("Zoë", "Smith", "left", "Rome", "."),
        format="conll-2012",
        cpos=("PROPN", "PROPN", "VERB", "PROPN", "PUNCT"),
        fpos=("NNP", "NNP", "VBD", "NNP", "."),
        heads=(2, 3, 0, 3, 3),
        entities=("B-PERSON", "I-PERSON", "O", "B-GPE", "O"),
        phrases=(("NP", 0, 2), ("NP", 3, 4), ("VP", 2, 4), ("S", 0, 5)),
    )
    assert unparsed == Sentence(("Yes", "Ann"), "conll-2012", entities=("O", "B-PERSON"))


def test_a_folder_gives_its_corpus_files_once_and_in_order(tmp_path):
    files = {
        "02/WSJ_0200.MRG": "(NP (NN third))",
        "00/wsj_0002.mrg": "(NP (NN second))",
        "00/wsj_0001.mrg": "(NP (NN first))",
        "00/._wsj_0001.mrg": "\0",
        "00/wsj_0001.mrg.bak": "(NP (NN old))",
        "README.mrg": "About",
        "stats.xml": "<stats/>",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "00/wsj_0001.mrg.gz").write_bytes(gzip.compress(b"(NP (NN first))"))
    assert [one.words[0] for one in read(tmp_path)] == ["first", "second", "third"]


def test_a_folder_without_known_suffixes_is_read_whole(tmp_path):
    (tmp_path / "train.txt").write_text(samples.CONLL2003, encoding="utf-8")
    (tmp_path / "LICENSE").write_text("All rights reserved")
    assert len(read(tmp_path)) == 2


@pytest.mark.parametrize(
    ("name", "sentences", "words"),
    [
        ("ud-english-ewt/en_ewt-ud-dev.conllu.gz", 2_001, 25_147),
        ("ud-german-gsd", 799 + 977, 12_480 + 16_499),
        ("uner-english-ewt/en_ewt-ud-dev.iob2", 2_001, 25_149),
        ("wikigold", 1_696, 39_007),
        ("gum-constituency/dev", 438, 10_631),
    ],
)
def test_real_corpora_have_their_published_sizes(shared_data, name, sentences, words):
    found = read(shared_data / name)
    assert (len(found), sum(len(one.words) for one in found)) == (sentences, words)


def test_a_real_treebank_reads_as_the_conllu_library_reads_it(shared_data):
    path = shared_data / "ud-german-gsd/de_gsd-ud-dev.conllu"
    theirs = [
        [(w["form"], w["upos"], w["head"], w["deprel"]) for w in one if isinstance(w["id"], int)]
        for one in conllu.parse(re.sub("``|''", '"', path.read_text(encoding="utf-8")))
    ]
    ours = [list(zip(s.words, s.cpos, s.heads, s.relations, strict=True)) for s in read(path)]
    assert ours == theirs


def test_a_word_without_a_tag_or_head_costs_the_others_nothing(parse):
    (sentence,) = parse(
        "1\tZu\t_\tADP\t_\t_\t2\tcase\t_\t_\n"
        "2\tHause\t_\t_\tNN\t_\t0\troot\t_\t_\n"
        "3\t.\t_\tPUNCT\t$.\t_\t_\t_\t_\t_\n"
    )
    assert (sentence.cpos, sentence.fpos) == (("ADP", None, "PUNCT"), (None, "NN", "$."))
    assert (sentence.heads, sentence.relations) == ((2, 0, None), ("case", "root", None))


@pytest.mark.parametrize(
    "text",
    [
        "1\tan\t_\t_\t_\t_\t2\tdet\t_\t_\n2\towl\t_\t_\tNN\t_\t0\troot\t_\t_\n",
        "(NP (_ an) (NN owl))",
        "an _ B-NP O\nowl NN I-NP O\n",
        "d 0 0 an - (TOP(NP* - - - - * -\nd 0 1 owl NN *)) - - - - * -\n",
    ],
)
def test_every_format_leaves_out_only_the_untagged_word(parse, text):
    (sentence,) = parse(text)
    assert (sentence.cpos, sentence.fpos) == ((None, "NOUN"), (None, "NN"))


@pytest.mark.parametrize(
    "row", ["{n}\t{w}\t_\tX\tX\t_\t0\troot\t_\t_\n", "(X (X {w}))", "{w} O\n", "{n}\t{w}\tO\n"]
)
def test_penns_quote_tokens_become_quotes(parse, row):
    written = ["``", "`", "a``b", "'s", "'", "''"]
    sentences = parse("".join(row.format(n=n, w=word) for n, word in enumerate(written, 1)))
    assert [word for one in sentences for word in one.words] == ['"', "'", "a``b", "'s", "'", '"']


def test_a_folder_names_what_it_skips(tmp_path, capsys):
    for name in ("license_to_kill.mrg", "notes.txt"):
        (tmp_path / name).write_text("(NP (NN spy))")
    assert len(read(tmp_path)) == 1
    assert "notes.txt" in capsys.readouterr().err
