"""Inputs for `--tiny`, with which a benchmark takes seconds and needs no network or data."""

import random
from pathlib import Path

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

NOUNS = [start + end for start in "bcdfghst" for end in ("og", "at", "umplet", "ask")]
ADJECTIVES = [start + end for start in "jklmnprw" for end in ("ig", "ery", "ish")]


def _pairs(count):
    draw = random.Random(0)
    return [(draw.choice(NOUNS), draw.choice(ADJECTIVES)) for _ in range(count)]


def text(folder):
    path = Path(folder, "text.txt")
    path.write_text("".join(f"The {noun} is {adjective} .\n" for noun, adjective in _pairs(400)))
    return path


def treebank(folder):
    path, tags = Path(folder, "treebank.conllu"), ("DET", "NOUN", "AUX", "ADJ")
    with path.open("w") as file:
        for noun, adjective in _pairs(100):
            for number, word in enumerate(("The", noun, "is", adjective)):
                print(number + 1, word, "_", tags[number], *"______", sep="\t", file=file)
    return path


def model(folder):
    """A random Llama of one layer, with a byte-level tokenizer."""
    path, core = Path(folder, "model"), Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=320, special_tokens=["</s>"], initial_alphabet=alphabet, show_progress=False
    )
    core.train([str(text(folder))], trainer)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="</s>")
    tokenizer.save_pretrained(path)
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer), num_hidden_layers=1, bos_token_id=0, eos_token_id=0, **sizes
    )
    torch.manual_seed(0)
    transformers.LlamaForCausalLM(config).save_pretrained(path)
    return path
