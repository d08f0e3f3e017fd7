"""Added words in each family of tokenizer: text comes back, and the word's token is used."""

import copy
import json
import random
from functools import cache

import pytest
import tokenizers as tk
import transformers as hf

from dualprocess import InputError
from dualprocess.forgetting.symbols import add_symbols
from dualprocess.training.data.vocabulary import subword_tokenizer

OLD = ["the", "a", "cat", "category", "dog", "sees", "big", "house", "garden", "zebra", "lamp"]
LETTERS = "abcdefghijklmnopqrstuvwxyz"
WORDS = ["blorp", "cate", "Füße", "für", "é", "đen", "Straße", "über", "кошка", "ca"]
UNSPACED = {"图书馆": "我们在图书馆看书", "大阪": "明日は大阪に行く", "โรงเรียน": "ไปโรงเรียนทุกวัน"}
FAMILIES = ["GPT2", "Qwen2", "Llama", "old Llama", "XLMRoberta", "T5", "Bert", "ours"]


@cache
def trained(family):
    draw, others = random.Random(0), [*LETTERS, *"".join([*WORDS, *UNSPACED.values()]), *'(",.']
    lines = [" ".join(draw.choices(OLD, k=12)) + "." for _ in range(200)]
    lines += [" ".join(others), "".join(draw.sample(others, len(others)))]
    if family == "ours":
        return subword_tokenizer(lines, 330, causal=True)
    if "Llama" not in family:
        kind = getattr(hf, f"{family}Tokenizer")
        return kind().train_new_from_iterator(lines, 330, show_progress=False)
    core = tk.Tokenizer(tk.models.BPE())
    core.pre_tokenizer = tk.pre_tokenizers.Metaspace()
    specials = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = tk.trainers.BpeTrainer(special_tokens=specials, show_progress=False)
    core.train_from_iterator([line.rstrip(".") for line in lines[:-2]], trainer)
    merges = [tuple(pair) for pair in json.loads(core.to_str())["model"]["merges"]]
    llama = hf.LlamaTokenizer(vocab=core.get_vocab(), merges=merges)
    if family == "Llama":
        return llama
    core, marks = llama.backend_tokenizer, tk.normalizers
    core.pre_tokenizer = None
    core.normalizer = marks.Sequence([marks.Prepend("▁"), marks.Replace(" ", "▁")])
    return hf.PreTrainedTokenizerFast(tokenizer_object=core, unk_token="<unk>")


def with_words(family, words, folder):
    """The tokenizer as it was, as it is after saving and loading, and the words' ids."""
    new = copy.deepcopy(trained(family))
    ids = add_symbols(new, words)
    new.save_pretrained(folder)
    loaded = hf.AutoTokenizer.from_pretrained(folder)
    assert loaded.get_vocab() == new.get_vocab()
    assert loaded.get_vocab().items() >= trained(family).get_vocab().items()
    return trained(family), loaded, ids


def ids_of(tokenizer, text):
    return tokenizer.encode(text, add_special_tokens=False)


def read_back(tokenizer, text):
    return tokenizer.decode(ids_of(tokenizer, text))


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
