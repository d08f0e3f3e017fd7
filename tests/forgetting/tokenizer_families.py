"""A small trained tokenizer of each family."""

import copy
import json
import random
from functools import cache

import tokenizers as tk
import transformers as hf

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
