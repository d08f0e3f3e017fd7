"""New tokens beside a model's own, for each way of making them.

    dualprocess prior gpt2 --out runs/prior
    python benchmarks/prior.py gpt2 runs/prior --lambada lambada.jsonl --text test.txt

In the test of names, every name of a LAMBADA passage becomes a new token, and the model's first
choice over the whole vocabulary must be the last word. A thousand new words stand in the softmax
throughout, each in both its forms. The row `finetuned` needs --train and --seconds: it trains the
body on random rows, with probabilistic forgetting, at the best of --rates.
"""

import argparse
import copy
import json
import re
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import tiny
import torch

from dualprocess import TokenPrior, studies
from dualprocess.common.text import text_lines
from dualprocess.forgetting.prior import parts_of, replaced, token_targets
from dualprocess.forgetting.tables.scale import initial_std
from dualprocess.models.network import Network
from dualprocess.models.predictions import mean_loss
from dualprocess.priors.examining import Examiner
from dualprocess.priors.renaming import NewWord, Renamer
from dualprocess.training import starting

ROWS = ("own", "resized", "random", "fitted", "learnt", "finetuned")
IDLE_WORDS, WINDOW = 1_000, 126
SWAPPED_SHARE, TUNING_SHARE = 0.1, 0.1


def passages_of_names(file):
    """Those that end in a name which they hold, among two or more; each with its names.

    A name is a capitalised word of three letters or more whose lower-case form the set has once
    at most.
    """
    rows = [json.loads(line) for line in text_lines(file)]
    counts = Counter(word for row in rows for word in re.findall(r"[^\W\d]+", row["context"]))
    for row in rows:
        capitalised = re.findall(r"\b[A-Z][a-z]{2,}\b", row["context"])
        names = sorted({word for word in capitalised if counts[word.lower()] <= 1})
        if row["continuation"] in names and len(names) > 1:
            yield f"{row['context']} {row['continuation']}", names


def windows(file, tokenizer, renamer, count):
    """Evenly spaced stretches of a text, each from a line's start, in which some word repeats."""
    lines, found = list(text_lines(file)), []
    for start in range(0, len(lines), max(len(lines) // (2 * count), 1)):
        ids = tokenizer.encode("".join(lines[start : start + 20])[:2000], add_special_tokens=False)
        spans = renamer.spans(ids[:WINDOW])
        if renamer.repeated(spans):
            found.append(spans)
    return found[:: max(len(found) // count, 1)][:count]


def random_rows(model, fitted):
    """Independent values at the model's initial scale, and no bias: what a reset draws."""
    scales = torch.full_like(fitted.mean, initial_std(model, token_targets(model)[0].name))
    if "bias" in fitted.widths:
        parts_of(fitted, scales)["bias"].zero_()
    return replace(fitted, mean=0 * scales, root=scales.diag(), unspaced=0 * scales)


def finetune(model, ids, rows, rate, seconds):
    """Train the body for so many CPU-seconds. Output rows are swapped too, and none trains."""
    targets = token_targets(model)
    for target in targets:
        target.parameter.requires_grad_(False)
    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], fused=True)
    draw, start, step = torch.Generator().manual_seed(0), time.process_time(), 0
    while (share_left := 1 - (time.process_time() - start) / seconds) > 0:
        starts = torch.randint(len(ids) - WINDOW - 1, (4, 1), generator=draw)
        window = ids[starts + torch.arange(WINDOW + 1)]
        present = window.unique()
        chosen = present[torch.rand(len(present), generator=draw) < SWAPPED_SHARE]
        with replaced(model, targets, chosen, rows, 0, "swap", step):
            mean_loss(model, {"input_ids": window[:, :-1], "labels": window[:, 1:]}).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.param_groups[0]["lr"] = rate * share_left
        optimizer.step()
        optimizer.zero_grad()
        step += 1
    return step


def tuned_finetune(network, renamer, words, rows, flags):
    """Short trials choose the rate, by the loss on repeats. The long run gets the time left."""
    model, tokenizer = network.model, network.tokenizer
    file, seconds = flags.train, flags.seconds
    text = "".join(text_lines(file))[:4_000_000]
    ids = torch.tensor(tokenizer.encode(text, add_special_tokens=False, verbose=False))
    losses = {}
    for rate in flags.rates:
        trial = Examiner(Network(copy.deepcopy(model), tokenizer, decoder=True), renamer)
        finetune(trial.asker.network.model, ids, rows, rate, TUNING_SHARE * seconds)
        trial.words = words
        trial.use(rows)
        losses[rate] = trial.repeats(windows(file, tokenizer, renamer, 16))["repeat_loss"]
    rate = min(losses, key=losses.get)
    steps = finetune(model, ids, rows, rate, (1 - len(flags.rates) * TUNING_SHARE) * seconds)
    print(f"Fine-tuned for {steps} steps at {rate}. The trials' losses on repeats: {losses}")


def main(flags):
    files = starting.pretrained_files(flags.model, None, allow_pickle=False)
    model, tokenizer = starting.pretrained_model(files), files.tokenizer
    network, renamer = Network(model, tokenizer, decoder=files.is_decoder), Renamer(tokenizer)
    examiner = Examiner(network, renamer)
    named = [examiner.text(*one) for one in passages_of_names(flags.lambada)][: flags.passages]
    texts = windows(flags.text, tokenizer, renamer, flags.windows)
    fitted = TokenPrior.fit(model, tokenizer)
    priors = {"random": random_rows(model, fitted), "fitted": fitted}
    priors |= {"learnt": TokenPrior.load(flags.prior), "finetuned": priors["random"]}
    print(f"{flags.model}: {len(named)} passages of names, and {len(texts)} windows of text.")

    def report(row):
        if row in flags.rows:
            scores = {
                "names": float(examiner.last_words(named).float().mean()),
                "other_person": examiner.other_person(flags.prompts),
                "copied": examiner.copied(flags.prompts),
                **examiner.repeats(texts),
                "ordinary_loss": examiner.ordinary_loss(texts),
            }
            print(f"{row:10}", *(f"{name}={x:.4f}" for name, x in scores.items()), flush=True)

    report("own")
    size = network.embeddings.num_embeddings
    torch.manual_seed(0)
    model.resize_token_embeddings(size + 2 * IDLE_WORDS)
    examiner.words = [NewWord(at, at + 1) for at in range(size, size + 2 * IDLE_WORDS, 2)]
    report("resized")
    for row, prior in priors.items():
        examiner.use(prior)
        if row == "finetuned":
            if not flags.seconds:
                break
            tuned_finetune(network, renamer, examiner.words, prior, flags)
        report(row)


def make_tiny(flags, folder):
    flags.model, flags.prior = str(tiny.model(folder)), Path(folder, "prior")
    flags.text = flags.train = tiny.text(folder)
    flags.lambada, flags.prompts, flags.windows, flags.seconds = Path(folder, "names"), 4, 2, 0.3
    flags.lambada.write_text(json.dumps({"context": "Bat met Hog, said", "continuation": "Hog"}))
    studies.prior(studies.PriorSettings(model=flags.model, steps=2, quiet=True), out=flags.prior)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?")
    parser.add_argument("prior", nargs="?", help="the results folder of `dualprocess prior`")
    parser.add_argument("--lambada", type=Path, help="JSON Lines of context and continuation")
    parser.add_argument("--text", type=Path, help="held-out text, for the losses")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--passages", type=int, default=400)
    parser.add_argument("--prompts", type=int, default=200)
    parser.add_argument("--windows", type=int, default=64)
    parser.add_argument("--train", type=Path, help="text to fine-tune a causal model on")
    parser.add_argument("--seconds", type=float, default=0, help="CPU-seconds of fine-tuning")
    parser.add_argument("--rates", type=float, nargs="+", default=(3e-5, 1e-4, 3e-4))
    parser.add_argument("--tiny", action="store_true")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if given.tiny:
            make_tiny(given, scratch)
        main(given)
