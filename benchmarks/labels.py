"""The labels task in the lab, against the same model in stock PyTorch.

The unit is one training step with its batch drawn. The two take turns, so a busy machine slows
both; the medians are reported.
"""

import argparse
import statistics
import time

import torch

from dualprocess.studies import TrainSettings
from dualprocess.synthetic.engines import make_engine
from dualprocess.synthetic.exporting import to_transformers
from dualprocess.synthetic.stack import Stack
from dualprocess.synthetic.study import expand

CASES = {
    "train's default": {},
    "2 layers, causal, batch 32": {"layers": 2, "causal": True, "batch": 32, "dropout": 0},
}


def ours(run, bfloat16):
    stack = Stack([run], torch.device("cpu"))
    engine, _ = make_engine(stack, "auto", bfloat16=bfloat16, say=print)

    def train(steps):
        engine.train(stack.work(steps))
        stack.step += steps

    return train


def stock(run):
    stack = Stack([run], torch.device("cpu"))
    model = to_transformers(run.shape, stack.layout.views(stack.weights[0])).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=run.lr)

    def train(steps):
        work = stack.work(steps)
        stack.step += steps
        for inputs, targets in zip(work.inputs[0], work.targets[0], strict=True):
            optimizer.zero_grad()
            logits = model(input_ids=inputs).logits[:, -1]
            torch.nn.functional.cross_entropy(logits, targets).backward()
            optimizer.step()

    return train


def seconds_per_step(train, steps):
    started = time.perf_counter()
    train(steps)
    return (time.perf_counter() - started) / steps


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--turn", type=float, default=0.5, help="seconds")
    parser.add_argument("--tiny", action="store_true", help="one short turn of a small model")
    options, cases = parser.parse_args(), CASES
    if options.tiny:
        options.turns, options.turn, cases = 1, 0, {"tiny": {"layers": 1, "batch": 4}}
    print(f"{torch.get_num_threads()} threads, torch {torch.__version__}\n")
    print("| Model | Stock, ms | Ours in float32, ms | Ratio | Ours by default, ms | Ratio |")
    print("| --- " * 6 + "|")
    for name, flags in cases.items():
        (run,) = expand(TrainSettings(task="labels", **flags))
        sides = {}
        for train in (stock(run), ours(run, False), ours(run, True)):
            train(1)
            sides[train] = max(round(options.turn / seconds_per_step(train, 2)), 2)
        turns = [[seconds_per_step(*side) for side in sides.items()] for _ in range(options.turns)]
        slow, *fast = map(statistics.median, zip(*turns, strict=True))
        cells = " | ".join(f"{each * 1e3:.3g} | {slow / each:.1f}" for each in fast)
        print(f"| {name} | {slow * 1e3:.1f} | {cells} |")


if __name__ == "__main__":
    main()
