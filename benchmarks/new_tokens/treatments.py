"""The four treatments of new tokens, beside their baselines, with equal steps and data.

    python benchmarks/new_tokens/treatments.py                # code alone; nothing is downloaded
    python benchmarks/new_tokens/treatments.py --data FOLDER  # with file-edits/ and text-english/

It can be stopped and run again.
"""

import argparse
from functools import partial
from itertools import product
from pathlib import Path

import scoring
import streams

TREATMENTS = {
    "unknown": {},
    "copy": {},
    "alias": {},
    "rows": {"every": 1, "reset_std": "init", "keep_mass": 0.8},
}


def measure(stream, text, out, treatment, seed, steps):
    changes = TREATMENTS[treatment] | ({"steps": steps} if steps else {})
    model, tokenizer = scoring.trained(
        stream, text, out, new_tokens=treatment, seed=seed, **changes
    )
    found = {treatment: scoring.scores(model.odds, text, tokenizer)}
    if treatment == "unknown":
        found |= scoring.with_pointers(model, text, tokenizer)
    if treatment == "unknown" and seed == 0:
        found["counts"] = scoring.by_counts(text, tokenizer)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--streams", nargs="+", choices=streams.SIZES)
    parser.add_argument("--treatments", nargs="+", choices=TREATMENTS, default=TREATMENTS)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--steps", type=int, help="In place of each stream's own number.")
    parser.add_argument("--out", type=Path, default=Path("runs/new-tokens"))
    parser.add_argument("--tiny", action="store_true", help="Only check that it runs.")
    flags, rows = parser.parse_args(), []
    if flags.tiny:
        flags.streams, flags.seeds = ["tiny"], [0]
    chosen = flags.streams or (["code", "edits", "novels"] if flags.data else ["code"])
    if not flags.data and {"edits", "novels"} & set(chosen):
        parser.error("edits and novels need --data")
    for seed, stream, treatment in product(flags.seeds, chosen, flags.treatments):
        text = streams.prepare(stream, flags.out, flags.data)
        out = (
            flags.out
            / stream
            / (f"{treatment}-{seed}" + (f"-{flags.steps}" if flags.steps else ""))
        )
        found = scoring.kept(
            out.with_suffix(".json"),
            partial(measure, stream, text, out, treatment, seed, flags.steps),
        )
        rows += [{"stream": stream, "treatment": name, **scores} for name, scores in found.items()]
    scoring.show(rows)


if __name__ == "__main__":
    main()
