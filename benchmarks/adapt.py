"""A step of `adapt` against one of `pretrain`, and the time and memory of making rows.

    python benchmarks/adapt.py [--steps 10] [--rounds 3] [--size tiny] [--text german.txt]

The two commands take turns on the same model, vocabulary and batch. With `--text`, gpt2 then gets
a vocabulary of 50,000 tokens trained on it, under each rule, in a process of its own.
"""

import argparse
import inspect
import json
import multiprocessing
import random
import resource
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import get_args

from transformers import AutoModelForCausalLM, AutoTokenizer

from dualprocess import replace_vocabulary
from dualprocess.adapting.settings import Rule
from dualprocess.common.text import text_lines
from dualprocess.studies import AdaptSettings, PretrainSettings, adapt, pretrain
from dualprocess.training.data.vocabulary import subword_tokenizer


def seconds(study, settings, out):
    inspect.unwrap(study)(settings, out=out, device="cpu")  # Without the report.
    return json.loads((out / "data" / "timings.json").read_text())[-1]["seconds"]["training"]


def compare_steps(steps, rounds, size, batch, folder):
    text, draw = folder / "text.txt", random.Random(0)
    lines = (" ".join(map(str, draw.choices(range(8_000), k=100))) for _ in range(1_000))
    text.write_text("\n".join(lines))
    shared = {"text": text, "symbols": True, "steps": steps, "batch": batch, "quiet": True}
    shared |= {"evals": 1, "eval_size": 1}
    for kind in ("masked", "causal"):
        first = PretrainSettings(**shared, size=size, causal=kind == "causal", examples=10)
        ratios = []
        for turn in range(rounds):
            whole = seconds(pretrain, first, out := folder / f"{kind}-{turn}")
            second = AdaptSettings(**shared, models=out, rows="random")
            ratios.append(seconds(adapt, second, folder / f"{kind}-{turn}-adapted") / whole)
        print(f"{size} {kind}: a step of adapt takes {median(ratios):.0%} of one of pretrain")


def time_rows(files, rule):
    lines = [line for file in files for line in text_lines(file)]
    new = subword_tokenizer(lines, 50_000, causal=True)
    model, old = AutoModelForCausalLM.from_pretrained("gpt2"), AutoTokenizer.from_pretrained("gpt2")
    began = time.process_time()
    replace_vocabulary(model, old, new, rows=rule, text=lines)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6  # Linux counts in kB.
    took = time.process_time() - began
    print(f"{len(new):,} rows by {rule}: {took:.1f} CPU seconds, process peak {peak:.2f} GB")


def main(steps, rounds, size, batch, text, rows):
    with tempfile.TemporaryDirectory() as name:
        if rounds:
            compare_steps(steps, rounds, size, batch, Path(name))
    for rule in rows if text else ():
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.apply(time_rows, (text, rule))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=10, help="steps in a turn")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--size", default="tiny")
    parser.add_argument("--batch", type=int, default=32)
    parser.add_argument("--text", type=Path, nargs="+")
    parser.add_argument("--rows", nargs="+", default=get_args(Rule))
    main(**vars(parser.parse_args()))
