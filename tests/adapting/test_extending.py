"""Going on from a tokenizer's own merges, against an obvious reference and in every family."""

import json
import random
from collections import Counter
from itertools import pairwise

import pytest
import transformers as hf
from tokenizers import Tokenizer

from dualprocess import InputError, extend_tokenizer
from tests.forgetting.tokenizer_families import FAMILIES, ids_of, read_back, trained


def lines(seed):
    draw = random.Random(seed)
    words = ["".join(draw.choices("abcdeü", k=draw.randint(2, 7))) for _ in range(40)]
    return [" ".join(draw.choices([*words, "the", "cat"], k=8)) + "." for _ in range(60)]


def reference_merges(tokenizer, text, count):
    """Tokenises the whole text again after each merge."""
    state = json.loads(tokenizer.backend_tokenizer.to_str())
    vocabulary, merges = state["model"]["vocab"], state["model"]["merges"]
    for _ in range(count):
        pairs = Counter()
        for found in Tokenizer.from_str(json.dumps(state)).encode_batch(text):
            for left, right in pairwise(zip(found.tokens, found.word_ids, strict=True)):
                if left[1] == right[1] and left[0] + right[0] not in vocabulary:
                    pairs[left[0], right[0]] += 1
        merges.append(list(min(pairs, key=lambda pair: (-pairs[pair], pair))))
        vocabulary["".join(merges[-1])] = len(vocabulary)
    return merges


@pytest.mark.parametrize("seed", range(3))
def test_merges_are_those_of_plain_bpe(seed):
    new = extend_tokenizer(trained("GPT2"), lines(seed), 30)
    found = json.loads(new.backend_tokenizer.to_str())["model"]["merges"]
    assert found == reference_merges(trained("GPT2"), lines(seed), 30)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_text_gets_shorter_and_all_else_stays(family, tmp_path):
    old, text = trained(family), lines(0)
    old = extend_tokenizer(old, [], 1)  # A copy.
    old.add_tokens(["<|turn|>"], special_tokens=True)
    old.chat_template = "<|turn|>"
    extend_tokenizer(old, text, 40).save_pretrained(tmp_path)
    new = hf.AutoTokenizer.from_pretrained(tmp_path)
    assert len(new) == len(old) + 40 and new.get_vocab().items() > old.get_vocab().items()
    assert new.chat_template == old.chat_template
    before, after = (sum(len(ids_of(one, line)) for line in text) for one in (old, new))
    assert after < 0.8 * before
    for line in [*text, "<|turn|>the zebra ☃"]:
        assert read_back(new, line) == read_back(old, line)


def test_letters_that_were_bytes_become_tokens():
    text = ["图书馆 图书馆 the 图书馆"] * 5
    new = extend_tokenizer(trained("Llama"), text, 10)
    assert len(ids_of(new, "图书馆")) == 1 and read_back(new, "图书馆 ☃") == "图书馆 ☃"


def test_it_stops_when_the_text_is_short_enough():
    old, text = trained("GPT2"), lines(0)
    new = extend_tokenizer(old, text, 100, shorter_by=0.2)
    one_fewer = extend_tokenizer(old, text, len(new) - len(old) - 1)
    sizes = [sum(len(ids_of(one, line)) for line in text) for one in (new, old, one_fewer)]
    assert sizes[0] <= 0.8 * sizes[1] < sizes[2]


def test_rare_pairs_are_left_and_bad_input_is_named():
    old = trained("GPT2")
    assert len(extend_tokenizer(old, ["xq xq zj"], 50, min_count=2)) == len(old) + 1
    with pytest.raises(InputError, match="list of documents"):
        extend_tokenizer(old, "text", 5)
