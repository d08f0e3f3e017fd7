"""Training one treatment, and scoring it and its baselines on the same held-out events."""

import inspect
import json

import baselines
import pandas as pd
import streams
import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM

from dualprocess import studies
from dualprocess.common.labels import IGNORED
from dualprocess.models.loading import hushed, load_tokenizer
from dualprocess.models.open_model import OpenModel, ordinary, true_ids
from dualprocess.training.new_tokens.scores import open_scores
from dualprocess.training.samples import spread

LENGTH, HELD_OUT, FITTED_ON = 128, 40_000, 20_000
COLUMNS = ["open_loss", "known_loss", "first_loss", "repeat_loss", "repeat_top1", "top1", "top10"]


def trained(stream, text, out, **changes):
    """`pretrain`, without its report."""
    settings = streams.settings(stream, text, eval_size=16, **changes)
    inspect.unwrap(studies.pretrain)(settings, out=out)
    folder = out / "model"
    with hushed():
        body = AutoModelForCausalLM.from_pretrained(folder)
    tokenizer = load_tokenizer(str(folder))
    return OpenModel.restore(body, tokenizer, folder), tokenizer


def sequences(file, tokenizer):
    """Each line in pieces that the model can read, as true ids."""
    known = ordinary(tokenizer.get_vocab(), tokenizer.all_special_ids)
    lines = (true_ids(line.split(), known)[0] for line in file.read_text("utf-8").splitlines())
    return [
        torch.tensor([tokenizer.sep_token_id, *ids[at : at + LENGTH]])
        for ids in lines
        for at in range(0, len(ids), LENGTH)
    ]


def batches(rows, events=None):
    """Of about so many `events`, from all through `rows`."""
    if events:
        rows = spread(rows, events * len(rows) // sum(len(row) - 1 for row in rows))
    rows = sorted(rows, key=len)
    padded = (pad_sequence(rows[at : at + 16], True, IGNORED) for at in range(0, len(rows), 16))
    return [{"tokens": ids[:, :-1].clamp(min=0), "labels": ids[:, 1:]} for ids in padded]


def scores(odds, text, tokenizer):
    held_out = batches(sequences(text / "dev.txt", tokenizer), HELD_OUT)
    return open_scores(odds, held_out, torch.device("cpu"))


def with_pointers(model, text, tokenizer):
    """The strong baseline and the same with a cache, both fitted on training text."""
    base, unknown = baselines.network(model), tokenizer.unk_token_id
    sample = batches(sequences(text / "train.txt", tokenizer), FITTED_ON)
    pointer, cache = baselines.fit(base, sample, unknown)
    return {
        name: scores(baselines.pointing(base, unknown, *weights), text, tokenizer)
        for name, weights in {"pointer": [pointer], "pointer+cache": [pointer, cache]}.items()
    }


def by_counts(text, tokenizer):
    """Counts know their own text by heart, so weights are fitted on a tenth that is left out."""
    rows, unknown = sequences(text / "train.txt", tokenizer), tokenizer.unk_token_id
    cut = len(rows) * 9 // 10
    early = baselines.trigrams(batches(rows[:cut]), len(tokenizer), unknown)
    weights = baselines.fit(early, batches(rows[cut:], FITTED_ON), unknown)
    base = baselines.trigrams(batches(rows), len(tokenizer), unknown)
    return scores(baselines.pointing(base, unknown, *weights), text, tokenizer)


def kept(file, measure):
    """What `measure` returns, saved so that a stopped benchmark goes on where it was."""
    if not file.exists():
        file.write_text(json.dumps(measure()))
    return json.loads(file.read_text())


def show(rows):
    """Means over seeds. `spread` is the range of `open_loss`."""
    groups = pd.DataFrame(rows).groupby(["stream", "treatment"], sort=False)
    table = groups[[*COLUMNS, "new_mean", "first_share"]].mean()
    table["spread"] = groups["open_loss"].max() - groups["open_loss"].min()
    print(table.assign(seeds=groups.size()).round(3).to_string(), flush=True)
