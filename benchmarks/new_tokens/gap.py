"""Can a stock decoder catch up with the copy head? And does forgetting add to the head?

    python benchmarks/new_tokens/gap.py

One seed, on the code stream. Set each row beside those of `treatments.py`. It downloads pythia-14m.
"""

import argparse
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import scoring
import streams
from torch.nn.functional import cross_entropy
from transformers import AutoModel

from dualprocess.common.labels import IGNORED
from dualprocess.models.open_model import OpenModel
from dualprocess.training import starting

PYTHIA = "EleutherAI/pythia-14m"
PRETRAINED = {"model_config": PYTHIA, "steps": 400, "lr": 1e-3}
SELECTIVE = {"every": 1, "reset_std": "init", "keep_mass": 0.9, "until": 400}
TRIES = {
    "alias, by recency": {"new_tokens": "alias", "alias_order": "recent"},
    "alias, head as an aid": {"new_tokens": "copy"},
    "alias, longer": {"new_tokens": "alias", "steps": 2_000},
    "alias, pretrained": {"new_tokens": "alias", **PRETRAINED},
    "copy, with forgetting": {"new_tokens": "copy", **SELECTIVE},
}


def with_both_losses():
    """The body must name each alias, while the head points from the same states."""
    with_head = OpenModel._summed_loss

    def summed_loss(model, batch):
        logits, asked = [], batch["labels"] != IGNORED
        layer = model.body.get_output_embeddings()
        with layer.register_forward_hook(lambda *call: logits.append(call[2][0])):
            loss = with_head(model, batch)
        aliases = batch["input_ids"].roll(-1, 1)
        aliases[:, -1] = IGNORED
        return (loss + cross_entropy(logits[0], aliases[asked], reduction="sum")) / 2

    return patch.object(OpenModel, "_summed_loss", summed_loss)


def from_pythia():
    """Its layers, with new tables."""
    new_model = starting.new_model

    def pretrained(*arguments):
        model, weights = new_model(*arguments), AutoModel.from_pretrained(PYTHIA).state_dict()
        layers = {name: values for name, values in weights.items() if name.startswith("layers.")}
        assert layers and not model.base_model.load_state_dict(layers, strict=False).unexpected_keys
        return model

    return patch.object(starting, "new_model", pretrained)


def measure(name, stream, text, out):
    is_aided = name.endswith("aid")
    with (
        with_both_losses() if is_aided else from_pythia() if "pretrained" in name else nullcontext()
    ):
        model, tokenizer = scoring.trained(stream, text, out, **TRIES[name])
    if is_aided:
        model = OpenModel(model.body, replace(model.vocabulary, new_tokens="alias"))
    return scoring.scores(model.odds, text, tokenizer)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tries", nargs="+", choices=TRIES, default=TRIES)
    parser.add_argument("--out", type=Path, default=Path("runs/new-tokens"))
    parser.add_argument("--tiny", action="store_true", help="Only check that it runs.")
    flags, rows, stream = parser.parse_args(), [], "code"
    if flags.tiny:
        flags.tries, stream = ["alias, by recency", "alias, head as an aid"], "tiny"
    text = streams.prepare(stream, flags.out, None)
    for name in flags.tries:
        out = flags.out / stream / name.replace(",", "").replace(" ", "-")
        found = scoring.kept(out.with_suffix(".json"), partial(measure, name, stream, text, out))
        rows.append({"stream": stream, "treatment": name, **found})
    scoring.show(rows)


if __name__ == "__main__":
    main()
