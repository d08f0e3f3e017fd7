"""The four ways of treating new tokens, beside their baselines, with equal steps and data.

    python benchmarks/new_tokens/ways.py                  # code alone; nothing is downloaded
    python benchmarks/new_tokens/ways.py --data FOLDER    # with file-edits/ and text-english/

It can be stopped and run again.
"""

import argparse
from functools import partial
from itertools import product
from pathlib import Path

import scoring
import streams

WAYS = {
    "unknown": {},
    "copy": {},
    "alias": {},
    "rows": {"every": 1, "reset_std": "init", "keep_mass": 0.8},
}


def measure(stream, text, out, way, seed, steps):
    changes = WAYS[way] | ({"steps": steps} if steps else {})
    model, tokenizer = scoring.trained(stream, text, out, new_tokens=way, seed=seed, **changes)
    found = {way: scoring.scores(model.odds, text, tokenizer)}
    if way == "unknown":
        found |= scoring.with_pointers(model, text, tokenizer)
    if way == "unknown" and seed == 0:
        found["counts"] = scoring.by_counts(text, tokenizer)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--streams", nargs="+", choices=streams.SIZES)
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--steps", type=int, help="In place of each stream's own number.")
    parser.add_argument("--out", type=Path, default=Path("runs/new-tokens"))
    flags, rows = parser.parse_args(), []
    chosen = flags.streams or (streams.SIZES if flags.data else ["code"])
    if not flags.data and set(chosen) != {"code"}:
        parser.error("edits and novels need --data")
    for seed, stream, way in product(flags.seeds, chosen, flags.techniques):
        text = streams.prepare(stream, flags.out, flags.data)
        out = flags.out / stream / (f"{way}-{seed}" + (f"-{flags.steps}" if flags.steps else ""))
        found = scoring.kept(
            out.with_suffix(".json"), partial(measure, stream, text, out, way, seed, flags.steps)
        )
        rows += [{"stream": stream, "way": name, **scores} for name, scores in found.items()]
    scoring.show(rows)


if __name__ == "__main__":
    main()
