"""What a training step costs with each way, as a ratio to a plain step on the same ids.

    python benchmarks/new_tokens/cost.py

The ways take turns step by step, so a busy moment falls on all alike.
"""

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


def stepper(text, out, way, layers):
    """`plain` is the model's own loss on a batch that is ready. The others also make the batch."""
    settings = streams.settings(
        "code", text, layers=layers, new_tokens=way.replace("plain", "alias")
    )
    treatment = TREATMENTS[settings.new_tokens](settings, Launch(settings, out, "cpu"), causal=True)
    data, rows = treatment.data(), range(settings.batch)
    body = starting.new_model(starting.new_config(settings), data.tokenizer, settings)
    model = treatment.model(body, data)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    ready = [data.batch(step, rows)["input_ids"] for step in range(ROUNDS)]

    def step(number):
        began = time.perf_counter()
        if way == "plain":
            model.body(ready[number], labels=ready[number], use_cache=False).loss.backward()
        else:
            model(data.batch(number, rows)).backward()
        optimizer.step()
        optimizer.zero_grad()
        return time.perf_counter() - began

    return step


def main():
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch)
        text = streams.prepare("code", out, None)
        for layers in (2, 4):
            ways = {
                way: stepper(text, out, way, layers)
                for way in ("plain", "unknown", "alias", "copy")
            }
            rounds = [{way: step(at) for way, step in ways.items()} for at in range(ROUNDS)][2:]
            plain = statistics.median(one["plain"] for one in rounds)
            print(f"{layers} layers, a plain step takes {plain * 1_000:.0f} ms")
            for way in list(ways)[1:]:
                ratio = statistics.median(one[way] / one["plain"] for one in rounds)
                print(f"  {way:8} {ratio - 1:+.1%}")


if __name__ == "__main__":
    main()
