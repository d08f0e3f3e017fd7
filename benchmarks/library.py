"""Functions of the library on large inputs, each against the work that it cannot avoid."""

import argparse
import copy
import itertools
import string
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import tiny
import torch
import transformers

from dualprocess import CopyHead, extend_tokenizer, replace_vocabulary
from dualprocess.models.predictions import label_losses
from dualprocess.results import load
from dualprocess.synthetic import Task

EVIDENCE = Path(__file__).parent.parent / "evidence" / "paper-small"


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def report(what, ours, floor_name, floor):
    spent, least = seconds(ours), seconds(floor)
    print(f"=> {what}: {spent:.2g} s, {spent / least:.1f} times {floor_name}", flush=True)


def vocabulary(folder, is_tiny):
    """The rule `blend` must let the model read 1,024 tokens of the new text."""
    old = transformers.AutoTokenizer.from_pretrained(tiny.model(folder))
    letters = itertools.product(string.ascii_lowercase, repeat=4)
    old.add_tokens(["".join(word) for word in itertools.islice(letters, 0 if is_tiny else 50_000)])
    sizes = {"n_embd": 24, "n_layer": 1} if is_tiny else {}
    ends = {"bos_token_id": 0, "eos_token_id": 0}
    config = transformers.GPT2Config(vocab_size=len(old), **ends, **sizes)
    model = transformers.GPT2LMHeadModel(config).eval()
    text = [line.upper() for line in tiny.text(folder).read_text().splitlines()]
    new, plain = extend_tokenizer(old, text, 50), copy.deepcopy(model)
    report(
        "`replace_vocabulary` on a model of gpt2's size",
        lambda: replace_vocabulary(model, old, new, text=text),
        "one forward pass of 1,024 tokens",
        lambda: [plain(ids) for ids in torch.randint(len(old), (4, 4, 64))],
    )


def evaluation(is_tiny):
    task, size = (Task(vocab=200), 10) if is_tiny else (Task(vocab=50_000), 200)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 1}
    config = transformers.BertConfig(**task.config, **sizes, num_hidden_layers=2)
    model, asked = transformers.BertForMaskedLM(config).eval(), []
    with model.bert.embeddings.register_forward_hook(lambda *call: asked.append(len(call[-1]))):
        task.evaluate(model, size=size)
    inputs = torch.randint(task.table_size, (sum(asked), 7))
    report(
        f"`Task.evaluate` with a vocabulary of {task.vocab:,}",
        lambda: task.evaluate(model, size=size),
        "a plain pass that scores the answers alone",
        lambda: [model.cls(model.bert(ids)[0][:, -3:]).argmax(-1) for ids in inputs.split(64)],
    )


def held_out_loss(is_tiny):
    """What `pretrain`, `finetune`, `adapt` and `prior` compute at each evaluation."""
    vocab, layers = (100, 1) if is_tiny else (50_000, 6)
    sizes = {"hidden_size": 128, "intermediate_size": 512, "num_attention_heads": 4}
    config = transformers.GPTNeoXConfig(vocab_size=vocab, num_hidden_layers=layers, **sizes)
    model = transformers.GPTNeoXForCausalLM(config).eval()
    batches = [{"input_ids": ids, "labels": ids} for ids in torch.randint(vocab, (4, 8, 128))]
    report(
        "Held-out losses of a model of pythia-14m's size",
        lambda: [label_losses(model, batch) for batch in batches],
        "the model's own loss",
        lambda: [model(**batch).loss for batch in batches],
    )


def guesses(is_tiny):
    length, vocab = (8, 50) if is_tiny else (1_024, 32_000)
    tokens = torch.from_numpy(np.random.default_rng(0).zipf(1.2, (4, length)) % (2 * vocab))
    logits = torch.randn(4, length, vocab)
    odds = CopyHead(256, unknown=0)(torch.randn(4, length, 256), logits, tokens)
    report(
        f"A copy head's `top(5)` over {vocab:,} tokens",
        lambda: odds.top(5),
        "a softmax and `topk`",
        lambda: logits.softmax(-1).topk(5),
    )


def loading():
    rows = len(load(EVIDENCE).metrics)
    report(
        f"`results.load` of {rows:,} metrics, with its checks",
        lambda: load(EVIDENCE),
        "`pandas.read_csv`",
        lambda: pd.read_csv(EVIDENCE / "metrics.csv"),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="only check that this runs")
    is_tiny = parser.parse_args().tiny
    with torch.no_grad(), tempfile.TemporaryDirectory() as scratch:
        vocabulary(scratch, is_tiny)
        evaluation(is_tiny)
        held_out_loss(is_tiny)
        guesses(is_tiny)
        loading()
