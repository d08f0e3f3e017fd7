"""What `adapt --undertrained` repairs, and what that costs in perplexity.

    dualprocess tokens gpt2 --out runs/tokens
    python benchmarks/adapt_undertrained.py runs/tokens --text english.txt --dev valid.txt

Ordinary text has none of these tokens, so their rows only start anew. For the runs that train them,
each takes the place of a long word in some lines. Perplexity is on `--dev`, which is left as it is.
"""

import argparse
import inspect
import math
import random
import re
from itertools import islice
from pathlib import Path

from transformers import AutoModelForCausalLM, AutoTokenizer

from dualprocess.common.text import text_lines
from dualprocess.models.network import Network
from dualprocess.models.repeating import can_repeat
from dualprocess.results.token_files import read_tokens
from dualprocess.studies import AdaptSettings, adapt

LINES = 2_000
RUNS = ("pieces-absent", "pieces-present", "blend-absent", "blend-present")


def with_tokens(lines, words):
    """A line's first long word is replaced wherever it stands in that line."""
    draw = random.Random(0)
    for line in lines:
        if long := re.search(r" \w{6,}\b", line):
            word = draw.choice(words)
            yield line.replace(long[0], word if word.startswith(" ") else f' "{word}"')


def repeated(name, ids):
    model, tokenizer = (
        AutoModelForCausalLM.from_pretrained(name),
        AutoTokenizer.from_pretrained(name),
    )
    return int(can_repeat(Network(model, tokenizer, decoder=True), ids).sum())


def main(tokens, model, text, dev, steps, runs, out):
    table = read_tokens(tokens).query("undertrained and kind == 'ordinary'")
    ids, tokenizer = table["id"].tolist(), AutoTokenizer.from_pretrained(model)
    lines = list(islice(text_lines(text), LINES))
    out.mkdir(parents=True, exist_ok=True)
    words = [tokenizer.decode([token]) for token in ids]
    (out / "absent.txt").write_text("".join(lines), "utf-8")
    (out / "present.txt").write_text("".join(with_tokens(lines, words)), "utf-8")
    print(f"As it came: {repeated(model, ids)} of {len(ids)} can be repeated.", flush=True)
    shared = {"models": model, "undertrained": tokens, "dev": dev, "quiet": True}
    shared |= {"steps": steps, "batch": 4, "evals": 1, "eval_size": 16}
    for run in runs:
        rule, kind = run.split("-")
        settings = AdaptSettings(**shared, rows=rule, text=out / f"{kind}.txt")
        metrics = inspect.unwrap(adapt)(settings, out=out / run).metrics
        last = metrics.groupby("metric")["value"].last()
        before = last["loss"] * last["original_bits_per_byte"] / last["bits_per_byte"]
        print(
            f"{run}: {repeated(out / run / 'model', ids)} can be repeated; perplexity "
            f"{math.exp(before):.4f} -> {math.exp(last['loss']):.4f}",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tokens", type=Path, help="a results folder of `tokens`")
    parser.add_argument("--model", default="gpt2")
    parser.add_argument("--text", type=Path, required=True)
    parser.add_argument("--dev", type=Path, required=True)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--runs", nargs="+", default=RUNS)
    parser.add_argument("--out", type=Path, default=Path("runs/undertrained"))
    main(**vars(parser.parse_args()))
