"""The lab's engines against a stock BertForMaskedLM with AdamW, on the same device.

The unit is one training step of one run at the paper's size, with dropout on and its batch drawn.
Each case has a process of its own, so start-up time and peak memory are its own too. In that
process, stock and ours take turns, so a busy machine slows both; the medians are reported.

It needs only torch, numpy, psutil, platformdirs and transformers: `PYTHONPATH=src` is enough.
"""

import argparse
import multiprocessing
import resource
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from itertools import product

import torch

from dualprocess.common.devices import resolve_device
from dualprocess.synthetic.engines import has_bfloat16, make_engine
from dualprocess.synthetic.run import Run, Shape
from dualprocess.synthetic.stack import Stack

TINY = Shape(vocab=100, layers=1, batch=4)


def seconds(device, work):
    torch.get_device_module(device).synchronize(device)
    started = time.perf_counter()
    work()
    torch.get_device_module(device).synchronize(device)
    return time.perf_counter() - started


def ceilings(device, size):
    """The best GFLOP/s of a large product, and GB/s of a large copy (read plus write)."""
    for dtype in [torch.float32, torch.bfloat16][: 1 + has_bfloat16(device)]:
        x = torch.randn(size, size, device=device, dtype=dtype)
        best = min(seconds(device, lambda x=x: x @ x) for _ in range(6))
        yield f"{dtype} products {2 * size**3 / best / 1e9:,.0f} GFLOP/s"
    source = torch.ones(min(16 * size**2, 2**26), device=device)
    target = torch.ones_like(source)
    best = min(seconds(device, lambda: target.copy_(source)) for _ in range(6))
    yield f"memory {2 * source.nbytes / best / 1e9:,.0f} GB/s"


def step_flops(layout):
    """The products that one step does, forward and backward. Most of the last layer, and the
    output, are computed at the scored positions alone."""
    shape = layout.shape
    qkv, rest = 3 * shape.width**2, shape.width**2 + 2 * shape.width * shape.feed_forward
    everywhere = shape.layers * qkv + (shape.layers - 1) * rest
    scored = rest + shape.width * (shape.width + layout.rows)
    return 6 * shape.batch * (layout.length * everywhere + layout.answers * scored)


def stock_trainer(shape, device):
    from dualprocess.synthetic.exporting import to_transformers

    stack = Stack([Run(shape=shape)], device)
    model = to_transformers(shape, stack.layout.views(stack.weights[0])).to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5)

    def train(steps):
        work = stack.work(steps)
        stack.step += steps
        labels = torch.full_like(work.inputs[0], -100)
        labels[..., -stack.layout.answers :] = work.targets[0].view(steps, shape.batch, -1)
        for inputs, wanted in zip(work.inputs[0], labels, strict=True):
            optimizer.zero_grad()
            model(input_ids=inputs, labels=wanted).loss.backward()
            optimizer.step()

    return train


def steps_per_turn(device, train, turn):
    """Warm up, and find how many steps take about `turn` seconds."""
    train(1)
    return max(round(turn * 2 / seconds(device, lambda: train(2))), 2)


def peak_bytes(device):
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


def measure(options, name, precision, vocab, runs):
    device, shape = resolve_device(options.device), TINY if options.tiny else Shape(vocab=vocab)
    bfloat16, started = precision == "bf16", time.perf_counter()
    stack = Stack(
        [Run(shape=shape, seed=seed).using(every=options.every) for seed in range(runs)], device
    )
    engine, name = make_engine(
        stack,
        name,
        bfloat16=bfloat16,
        say=lambda line: print(line, file=sys.stderr),
    )

    def ours(steps):
        engine.train(stack.work(steps)).cpu()
        stack.step += steps

    ours(1)
    start_up = time.perf_counter() - started
    our_steps = steps_per_turn(device, ours, options.turn)
    peak = peak_bytes(device)  # Before the stock model exists.
    stock = stock_trainer(shape, device)
    stock_steps = steps_per_turn(device, stock, options.turn)
    turns = [
        (
            seconds(device, lambda: stock(stock_steps)) / stock_steps,
            seconds(device, lambda: ours(our_steps)) / our_steps / runs,
        )
        for _ in range(options.turns)
    ]
    stock_time, our_time = map(statistics.median, zip(*turns, strict=True))
    name += ", bf16" if getattr(engine, "bfloat16", False) else ""
    row = (
        f"| {name} | {vocab:,} | {runs} | {stock_time * 1e3:.1f} | {our_time * 1e3:.3g} "
        f"| {stock_time / our_time:.1f} | {step_flops(stack.layout) / our_time / 1e9:,.0f} "
        f"| {peak / 1e6:,.0f} | {start_up:.1f} |"
    )
    headline = (
        f"=> The lab's step ({name}), {'alone' if runs == 1 else f'among {runs} runs'}: "
        f"{our_time * 1e3:.3g} ms, {stock_time / our_time:.1f} times as fast as stock"
    )
    return row, headline


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--engines", nargs="+", default=["auto"])
    parser.add_argument("--precisions", nargs="+", choices=["bf16", "float32"], default=["bf16"])
    parser.add_argument("--vocabs", nargs="+", type=int, default=[10_000, 1000, 20_000])
    parser.add_argument("--runs", nargs="+", type=int, help="1 10 on a CPU; 1 12 48 on a GPU")
    parser.add_argument("--every", type=int, default=1000, help="steps between our resets")
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--turn", type=float, default=1.0, help="seconds")
    parser.add_argument("--tiny", action="store_true", help="only check that this runs")
    options = parser.parse_args()
    if options.tiny:
        vars(options).update(vocabs=[TINY.vocab], runs=[1], turns=1, turn=0.01)
    device = resolve_device(options.device)
    stacks = options.runs or ([1, 10] if device.type == "cpu" else [1, 12, 48])
    hardware = f"{torch.get_num_threads()} threads, {torch.backends.cpu.get_cpu_capability()}"
    if device.type == "cuda":
        hardware = torch.cuda.get_device_name(device)
    best = ceilings(device, 64 if options.tiny else 2048 if device.type == "cpu" else 8192)
    print(f"{hardware}, torch {torch.__version__}. Ceilings: {', '.join(best)}.\n")
    print(
        "| Engine | Vocab | Runs | Stock, ms | Ours, ms | Ratio | GFLOP/s | Peak MB | Start-up, s |"
    )
    print("| --- " * 9 + "|", flush=True)
    # A fork server's children do not inherit this process's peak memory.
    context, headlines = multiprocessing.get_context("forkserver"), []
    for case in product(options.engines, options.precisions, options.vocabs, stacks):
        with ThreadPoolExecutor(1) if options.tiny else ProcessPoolExecutor(1, context) as worker:
            row, headline = worker.submit(measure, options, *case).result()
        print(row, flush=True)
        headlines.append(headline)
    print("", *headlines, sep="\n")


if __name__ == "__main__":
    main()
