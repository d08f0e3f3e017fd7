"""A stream of symbols from Python's standard library, and the model that is trained on it."""

import json
import random
import runpy
from pathlib import Path

from dualprocess.studies import PretrainSettings

SIZES = {
    "code": {"vocab": 2_000, "steps": 800},
    "tiny": {"vocab": 30, "steps": 2, "batch": 2},
}
SHAPE = {
    "model_type": "llama",
    "num_hidden_layers": 2,
    "hidden_size": 128,
    "num_attention_heads": 4,
    "intermediate_size": 336,
    "tie_word_embeddings": True,
}


def prepare(stream, out):
    """Write `train.txt` and `dev.txt`, a line of symbols to a sequence, and return their folder."""
    folder = out / stream / "text"
    if (folder / "dev.txt").exists():
        return folder
    if stream == "code":
        runpy.run_path(Path(__file__).parents[2] / "examples/python_symbols.py")["write"](folder)
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    draw = random.Random(0)  # The stream `tiny` only checks that the benchmark runs.
    for part, count in {"train": 60, "dev": 6}.items():
        lines = (" ".join(map(str, draw.choices(range(40), k=12))) for _ in range(count))
        (folder / f"{part}.txt").write_text("\n".join(lines))
    return folder


def settings(stream, text, *, layers=2, **changes):
    config = text / f"{layers}-layers.json"
    config.write_text(json.dumps(SHAPE | {"num_hidden_layers": layers}))
    shared = {"batch": 16, "length": 128, "lr": 3e-3, "evals": 1, "quiet": True}
    shared["model_config"] = str(config)
    return PretrainSettings(
        text=(text / "train.txt",),
        dev=(text / "dev.txt",),
        symbols=True,
        **shared | SIZES[stream] | changes,
    )
