"""What a training step costs with each treatment, as a ratio to a plain step on the same ids.

    python benchmarks/new_tokens/cost.py

The treatments take turns step by step, so a busy moment falls on all alike.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import streams
import torch

from dualprocess.training import starting
from dualprocess.training.launch import Launch
from dualprocess.training.new_tokens import TREATMENTS

ROUNDS = 40


def stepper(stream, text, out, treatment, layers):
    """`plain` is the model's own loss on a batch that is ready. The others also make the batch."""
    settings = streams.settings(
        stream, text, layers=layers, new_tokens=treatment.replace("plain", "alias")
    )
    chosen = TREATMENTS[settings.new_tokens](settings, Launch(settings, out, "cpu"), causal=True)
    data, rows = chosen.data(), range(settings.batch)
    body = starting.new_model(starting.new_config(settings), data.tokenizer, settings)
    model = chosen.model(body, data)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    ready = [data.batch(step, rows)["input_ids"] for step in range(ROUNDS)]

    def step(number):
        began = time.perf_counter()
        if treatment == "plain":
            model.body(ready[number], labels=ready[number], use_cache=False).loss.backward()
        else:
            model(data.batch(number, rows)).backward()
        optimizer.step()
        optimizer.zero_grad()
        return time.perf_counter() - began

    return step


def main(tiny):
    stream, count = ("tiny", 3) if tiny else ("code", ROUNDS)
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch)
        text = streams.prepare(stream, out)
        for layers in [2] if tiny else [2, 4]:
            treatments = {
                treatment: stepper(stream, text, out, treatment, layers)
                for treatment in ("plain", "unknown", "alias", "copy")
            }
            rounds = [
                {treatment: step(at) for treatment, step in treatments.items()}
                for at in range(count)
            ][2:]
            plain = statistics.median(one["plain"] for one in rounds)
            print(f"{layers} layers, a plain step takes {plain * 1_000:.0f} ms")
            added = (
                f"`{name}` {statistics.median(one[name] / one['plain'] for one in rounds) - 1:+.0%}"
                for name in list(treatments)[1:]
            )
            print(f"=> A step with `--new-tokens`, {layers} layers: {', '.join(added)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="Only check that it runs.")
    main(parser.parse_args().tiny)
