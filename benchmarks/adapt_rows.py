"""Each `--rows` beside its peers: one model, one tokenizer, the same batches and the same loop.

    python benchmarks/adapt_rows.py --text german.txt --dev valid.txt [--out runs/rows]

A peer makes the starting rows, and `adapt` then trains them. `deepfocus` is left out unless it is
installed. `resize` copies the shared tokens, and leaves the rest to `resize_token_embeddings`.
Random rows have further to go, so they get a second run at three times the rate.
"""

import argparse
import inspect
import tempfile
import time
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import tiny
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from dualprocess import replace_vocabulary, studies
from dualprocess.adapting.spellings import Vocabulary
from dualprocess.cli import main as command
from dualprocess.studies import AdaptSettings
from dualprocess.training.data.token_store import Texts

RULES = ("blend", "pieces", "focus", "shared", "random")
adapt = inspect.unwrap(studies.adapt)  # One report is drawn at the end, for all.


def tables(model):
    return model.get_input_embeddings().weight.data, model.get_output_embeddings().weight.data


def resize(model, old, new, text):
    shared, first = Vocabulary(new).shared(Vocabulary(old)), len(tables(model)[0])
    model.resize_token_embeddings(first + len(new))
    ids = [shared.get(token, first + token) for token in range(len(new))]
    return [table[ids] for table in tables(model)]


def deepfocus(model, old, new, text):
    from deepfocus import FOCUS

    options = {"target_training_data_path": str(text), "processes": 1, "verbosity": "silent"}
    return [FOCUS(new, old, table, **options) for table in tables(model)]


def start_by(peer, settings, out):
    """Save the model with the new tokenizer and the peer's rows."""
    (name,), text = settings.models, out / "text.txt"
    text.write_text(
        "\n".join(one.text for one in Texts(settings, text.parent).documents("train")), "utf-8"
    )
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    old, new = map(AutoTokenizer.from_pretrained, (name, out / "ours" / "model"))
    torch.manual_seed(settings.seed)
    began = time.process_time()
    rows = peer(model, old, new, text)
    print(f"{peer.__name__} made its rows in {time.process_time() - began:.0f} CPU seconds.")
    replace_vocabulary(model, old, new, rows="random")
    for table, values in zip(tables(model), rows, strict=True):
        table.copy_(values)
    for part in (model, new):
        part.save_pretrained(out / "starts" / peer.__name__)


def main(out, model, rules=RULES, **flags):
    settings = AdaptSettings(models=model, rows=rules, floor=False, **flags)
    adapt(settings, out=out / "ours")
    folders = [out / "ours", out / "faster"]
    adapt(replace(settings, rows="random", lr=3 * settings.lr), out=folders[-1])
    for peer in [resize, *([deepfocus] if find_spec("deepfocus") else [])]:
        start = out / "starts" / peer.__name__
        if not start.exists():
            start_by(peer, settings, out)
        folders.append(out / peer.__name__)
        adapt(
            replace(settings, models=start, vocab=None, tokenizer=start, rows="shared"),
            out=folders[-1],
        )
    command(["report", *map(str, folders), "--out", str(out / "all")])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--text")
    parser.add_argument("--dev")
    parser.add_argument("--model", default="EleutherAI/pythia-70m")
    parser.add_argument("--out", type=Path, default=Path("runs/rows"))
    parser.add_argument("--lr", type=float, default=1e-3)
    parser.add_argument("--tiny", action="store_true", help="only check that it runs")
    sizes = {"vocab": 8_000, "steps": 40, "batch": 8, "evals": 4, "eval-size": 32, "seed": 0}
    for flag, default in sizes.items():
        parser.add_argument(f"--{flag}", type=int, default=default)
    given = vars(parser.parse_args())
    if given.pop("tiny"):
        with tempfile.TemporaryDirectory() as home:
            inputs = {"model": str(tiny.model(home)), "text": tiny.text(home), "out": Path(home)}
            sizes = {"vocab": 280, "steps": 1, "length": 8, "evals": 1, "eval_size": 4}
            main(**inputs, **sizes, rules="blend", lr=1e-3)
    elif not (given["text"] and given["dev"]):
        parser.error("--text and --dev are needed")
    else:
        main(**given)
