"""A toy text, and settings for models that train on it in a moment."""

import json
import random

from safetensors.torch import load_file

from dualprocess.results.store import Store
from dualprocess.studies import PretrainSettings
from dualprocess.training.data.token_store import Texts, tokenise
from dualprocess.training.data.vocabulary import symbol_tokenizer
from tests.probing.tiny import ADJECTIVES, NOUNS

CONFIG = {
    "model_type": "bert",
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 24,
    "max_position_embeddings": 32,
}
SMALL = {"steps": 8, "batch": 4, "length": 12, "evals": 2, "eval_size": 16, "examples": 18}


def lines(count=400, seed=0):
    draw = random.Random(seed)

    def skewed(words):
        return draw.choices(words, [1 / rank for rank in range(1, len(words) + 1)])[0]

    return [f"The {skewed(NOUNS)} is {skewed(ADJECTIVES)} ." for _ in range(count)]


def write(folder):
    (folder / "text.txt").write_text("\n".join(lines()) + "\n")
    (folder / "bert.json").write_text(json.dumps(CONFIG))
    (folder / "llama.json").write_text(json.dumps(CONFIG | {"model_type": "llama"}))
    return folder


def settings(folder, family="bert", **changes):
    """BERT has dropout, so that equal results show equal draws."""
    own = {"text": folder / "text.txt", "model_config": folder / f"{family}.json", "symbols": True}
    return PretrainSettings(**SMALL | own | {"quiet": True} | changes)


def weights(out, name="model"):
    return load_file(out / name / "model.safetensors")


def last(results, run=None):
    rows = results.metrics if run is None else results.metrics[results.metrics["run"] == run]
    return dict(rows[rows["step"] == rows["step"].max()][["metric", "value"]].to_numpy())


def tokens_of(settings, out, tokenizer=None, causal=False):
    texts = Texts(settings, out)

    def make():
        return tokenizer or symbol_tokenizer(texts.documents("train"), 10_000, causal=causal)

    return tokenise(texts, "key", make, Store(out), quiet=True)
