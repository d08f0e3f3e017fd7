"""Added words in each family of tokenizer: text comes back, and the word's token is used."""

import copy
import random

import pytest

from dualprocess import InputError
from dualprocess.forgetting.symbols import add_symbols
from tests.forgetting.tokenizer_families import (
    FAMILIES,
    OLD,
    UNSPACED,
    WORDS,
    ids_of,
    read_back,
    trained,
    with_words,
)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_word_is_one_token_with_its_space(family, tmp_path):
    old, new, ids = with_words(family, WORDS, tmp_path)
    assert sum(token < len(old) for token in ids) <= 2  # Some know `é` and `ca`.
    for word, token in zip(WORDS, ids, strict=True):
        if token < len(old):
            continue
        assert ids_of(new, f"the {word} dog") == [
            *ids_of(old, "the"),
            token,
            ids_of(old, "a dog")[-1],
        ]
        assert len(ids_of(new, word)) == 1
        if word not in old.get_vocab():
            assert len(ids_of(new, f"a ({word}")) == len(ids_of(old, "a (")) + 1
    assert ids_of(new, "the category") == ids_of(old, "the category")


@pytest.mark.parametrize("family", FAMILIES)
def test_text_comes_back_as_it_went_in(family, tmp_path):
    old, new, _ = with_words(family, WORDS, tmp_path)
    draw = random.Random(0)
    for _ in range(100):
        words = draw.choices([*WORDS, *OLD[:6]], k=6)
        text = "".join(word + draw.choice([" ", " ", ", ", ".", ' "', "s "]) for word in words)
        assert read_back(new, text) == read_back(old, text)


@pytest.mark.parametrize("family", FAMILIES[:-1])
def test_scripts_without_spaces(family, tmp_path):
    old, new, ids = with_words(family, list(UNSPACED), tmp_path)
    for token, text in zip(ids, UNSPACED.values(), strict=True):
        assert token in ids_of(new, text)
        assert family == "Bert" or read_back(new, text) == read_back(old, text)


def test_an_uncased_model_finds_every_spelling(tmp_path):
    _, new, ids = with_words("Bert", ["Blorp", "BLORP", "Über"], tmp_path)
    assert ids[0] == ids[1]
    assert ids_of(new, "blorp Blorp BLORP über UBER") == [ids[0]] * 3 + [ids[2]] * 2


@pytest.mark.parametrize("family", ["GPT2", "Qwen2", "Llama"])
def test_phrases_and_markup(family, tmp_path):
    _, new, ids = with_words(family, ["são paulo", "covid-19", "<image>"], tmp_path)
    text = "a são paulo, covid-19 dog<image>lamp"
    assert set(ids) <= set(ids_of(new, text)) and read_back(new, text) == text


@pytest.mark.parametrize(("family", "token"), [("XLMRoberta", "big cat"), ("GPT2", "<é>")])
def test_what_would_not_come_back_is_refused(family, token):
    new = copy.deepcopy(trained(family))
    with pytest.raises(InputError, match="cannot be one token"):
        add_symbols(new, ["blorp", token])
    assert new.get_vocab() == trained(family).get_vocab()


@pytest.mark.parametrize("family", [family for family in FAMILIES if family != "Bert"])
@pytest.mark.parametrize("mark", ["\n", "\t", "<a b>"])
def test_a_mark_comes_back_without_a_space_or_is_refused(family, mark):
    tokenizer, text = copy.deepcopy(trained(family)), f"the cat{mark}the dog"
    try:
        (token,) = add_symbols(tokenizer, [mark])
    except InputError as error:
        assert "other text" in str(error) and family in ("T5", "XLMRoberta", "old Llama", "ours")
        assert len(tokenizer) == len(trained(family))
    else:
        assert token in ids_of(tokenizer, text)
        assert read_back(tokenizer, text).lstrip() == text
