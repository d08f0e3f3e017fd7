"""What `adapt --undertrained` repairs, and what that costs in bits per byte.

    dualprocess tokens gpt2 --out runs/tokens
    python benchmarks/adapt_undertrained.py runs/tokens --text english.txt --dev valid.txt

Ordinary text has none of these tokens, so only drills train them. In the runs named `present`, each
takes the place of a long word in some lines. The cost is on `--dev`, which is left as it is.
"""

import argparse
import inspect
import random
import re
import tempfile
from itertools import islice
from pathlib import Path

import tiny
from transformers import AutoModelForCausalLM, AutoTokenizer

from dualprocess.common.text import text_lines
from dualprocess.models.copying import can_repeat
from dualprocess.models.network import Network
from dualprocess.results.token_files import read_tokens
from dualprocess.studies import AdaptSettings, TokensSettings, adapt, tokens

LINES = 2_000
RUNS = ("pieces-absent", "pieces-present")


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


def main(audit, model, text, dev, steps, runs, out):
    table = read_tokens(audit).query("undertrained and kind == 'ordinary'")
    table = table[table["verified"].fillna(1) == 1]
    ids, tokenizer = table["id"].tolist(), AutoTokenizer.from_pretrained(model)
    lines = list(islice(text_lines(text), LINES))
    out.mkdir(parents=True, exist_ok=True)
    words = [tokenizer.decode([token]) for token in ids]
    (out / "absent.txt").write_text("".join(lines), "utf-8")
    (out / "present.txt").write_text("".join(with_tokens(lines, words)), "utf-8")
    print(f"As it came: {repeated(model, ids)} of {len(ids)} can be repeated.", flush=True)
    shared = {"models": model, "undertrained": audit, "dev": dev, "quiet": True}
    shared |= {"steps": steps, "batch": 4, "evals": 1, "eval_size": 16}
    for run in runs:
        rule, kind = run.split("-")
        settings = AdaptSettings(**shared, rows=rule, text=out / f"{kind}.txt")
        results = inspect.unwrap(adapt)(settings, out=out / run)
        best = results.runs["best_step"].item()
        saved = results.metrics[results.metrics["step"] == best].set_index("metric")["value"]
        print(
            f"{run}: {repeated(out / run / 'model', ids)} can be repeated at step {best}; "
            f"bits per byte {saved['original_bits_per_byte']:.4f} -> {saved['bits_per_byte']:.4f}",
            flush=True,
        )


def run_tiny(folder):
    name, audit = str(tiny.model(folder)), folder / "audit"
    model = AutoModelForCausalLM.from_pretrained(name)
    for table in (model.get_input_embeddings(), model.get_output_embeddings()):
        table.weight.data[-3:] = 0
    model.save_pretrained(name)
    inspect.unwrap(tokens)(TokensSettings(model=name, verify=0, quiet=True), out=audit)
    main(audit, name, tiny.text(folder), (), 2, RUNS[:1], folder / "out")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("audit", type=Path, nargs="?", help="a results folder of `tokens`")
    parser.add_argument("--model", default="gpt2")
    parser.add_argument("--text", type=Path)
    parser.add_argument("--dev", type=Path)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--runs", nargs="+", default=RUNS)
    parser.add_argument("--out", type=Path, default=Path("runs/undertrained"))
    parser.add_argument("--tiny", action="store_true", help="only check that it runs")
    given = vars(parser.parse_args())
    if given.pop("tiny"):
        with tempfile.TemporaryDirectory() as home:
            run_tiny(Path(home))
    elif None in given.values():
        parser.error("an audit, --text and --dev are needed")
    else:
        main(**given)
