"""Does forgetting in pretraining make a body quicker to learn another language?

    python benchmarks/adapt_forgetting.py --old english.txt --old-dev valid-en.txt \
        --new german.txt --new-dev valid-de.txt [--seeds 0 1 2] [--out runs/forgetting]

Pretrains a small decoder in each way, adapts each under each condition, and prints bits per byte:
the mean over the seeds, and their range. It resumes. `dualprocess report` draws any of its folders.
"""

import argparse
import inspect
import tempfile
from itertools import accumulate, takewhile
from pathlib import Path

import pandas as pd
import tiny
from transformers import LlamaConfig

from dualprocess.common.text import text_lines
from dualprocess.studies import AdaptSettings, PretrainSettings, adapt, pretrain

DECODER = LlamaConfig(
    num_hidden_layers=2,
    hidden_size=64,
    num_attention_heads=2,
    intermediate_size=176,
    max_position_embeddings=32,
    tie_word_embeddings=True,
)
SHARED = {"vocab": 1_000, "batch": 16, "length": 32, "eval_size": 256, "quiet": True}
FORGETS = {"reset_std": "init", "table_lr": 1e-2}
BODIES = {
    "vanilla": {},
    "active-25": {"every": 25, **FORGETS},
    "active-100": {"every": 100, **FORGETS},
    "active-400": {"every": 400, **FORGETS},
    "temporary": {"every": 100, "until": 1_000, **FORGETS},
}
LITTLE = 30_000  # Characters.


def conditions(new, out):
    lines = list(text_lines(new))
    count = len(list(takewhile(LITTLE.__gt__, accumulate(map(len, lines)))))
    (little := out / "little.txt").write_text("".join(lines[:count]), "utf-8")
    return {
        "little": {"text": little, "rows": "random", "steps": 120, "evals": 7},
        "all": {"text": new, "rows": "random", "steps": 400, "full_steps": 200, "full_lr": 1e-3},
        "all-blend": {"text": new, "rows": "blend", "steps": 120, "evals": 7, "floor": False},
    }


def bodies(old, old_dev, seed, out, kinds, shorter):
    """Each one's last loss in the old language."""
    DECODER.save_pretrained(out / "decoder")
    flags = {"text": old, "dev": old_dev, "model_config": str(out / "decoder"), "causal": True}
    flags |= {"steps": 2_000, "lr": 3e-3, "evals": 1, "examples": 10, "seed": seed}
    for name in kinds:
        settings = PretrainSettings(**SHARED | flags | BODIES[name] | shorter)
        metrics = inspect.unwrap(pretrain)(settings, out=out / f"seed-{seed}" / name).metrics
        yield name, metrics.query("metric == 'loss'")["value"].iloc[-1]


def spread(values):
    return f"{values.mean():.3f} ({values.min():.3f}-{values.max():.3f})"


def main(old, old_dev, new, new_dev, seeds, out, pretrain_only, kinds=tuple(BODIES), **shorter):
    """`shorter` are settings that override all others."""
    losses = pd.DataFrame(
        {seed: dict(bodies(old, old_dev, seed, out, kinds, shorter)) for seed in seeds}
    )
    print(f"Loss in the old language\n{losses.apply(spread, axis=1).to_string()}", flush=True)
    for name, flags in {} if pretrain_only else conditions(new, out).items():
        found = []
        for seed in seeds:
            home = out / f"seed-{seed}"
            inputs = {"models": [home / body for body in kinds], "dev": new_dev, "seed": seed}
            if shorter and "full_steps" in flags:
                flags["full_steps"] = shorter["steps"]
            settings = AdaptSettings(**SHARED | inputs | flags | shorter, lr=1e-2)
            found.append(inspect.unwrap(adapt)(settings, out=home / f"adapted-{name}").metrics)
        bits = pd.concat(found).query("metric == 'bits_per_byte'")
        table = bits.groupby(["step", "run"], sort=False)["value"].agg(spread).unstack()
        print(f"\nBits per byte: {name}\n{table.to_string()}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for flag in ("--old", "--old-dev", "--new", "--new-dev"):
        parser.add_argument(flag, type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path("runs/forgetting"))
    parser.add_argument("--pretrain-only", action="store_true")
    parser.add_argument("--tiny", action="store_true", help="only check that it runs")
    given = vars(parser.parse_args())
    if given.pop("tiny"):
        with tempfile.TemporaryDirectory() as folder:
            text, sizes = tiny.text(folder), {"steps": 1, "batch": 2, "evals": 1, "eval_size": 2}
            main(text, (), text, (), [0], Path(folder), False, ["vanilla"], **sizes)
    elif None in given.values():
        parser.error("--old, --old-dev, --new and --new-dev are needed")
    else:
        main(**given)
