"""Tokens a second in `pretrain`, against a plain `Trainer` on the same model and batch size.

    python benchmarks/pretrain.py [--steps 20] [--rounds 5] [--size tiny] [--kinds causal]

The two take turns. Both are timed from the start of training to its last step, with the making of
batches and without evaluations or saves. The plain `Trainer` has its tokens in memory.
Peak memory is that of a new process which takes three steps; for `pretrain`, with its evaluations.
"""

import argparse
import inspect
import json
import multiprocessing
import operator
import random
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from statistics import median

import torch
import transformers
from transformers.trainer_callback import PrinterCallback

from dualprocess.models.loading import hushed
from dualprocess.studies import PretrainSettings, pretrain

VOCAB = 8_000
VARIANTS = {"no forgetting": {}, "every=10": {"every": 10, "reset_std": "init"}}


class Stopwatch(transformers.TrainerCallback):
    def on_train_begin(self, *_, **__):
        self.start = time.monotonic()

    def on_step_end(self, arguments, *_, **__):
        if arguments.device.type != "cpu":
            torch.accelerator.synchronize()
        self.seconds = time.monotonic() - self.start


def ours(settings, out, device):
    inspect.unwrap(pretrain)(settings, out=out, device=device)
    return json.loads((out / "data" / "timings.json").read_text())[-1]["seconds"]["training"]


def plain(settings, start, device):
    auto = "AutoModelForCausalLM" if settings.causal else "AutoModelForMaskedLM"
    model = getattr(transformers, auto).from_pretrained(start)
    tokenizer = transformers.AutoTokenizer.from_pretrained(start)
    rows = torch.randint(5, len(tokenizer), (settings.steps * settings.batch, settings.length))
    arguments = transformers.TrainingArguments(
        start.parent / "plain",
        max_steps=settings.steps,
        per_device_train_batch_size=settings.batch,
        use_cpu=device == "cpu",
        bf16=device != "cpu" and torch.cuda.is_bf16_supported(False),
        save_strategy="no",
        disable_tqdm=True,
    )
    trainer = transformers.Trainer(
        model,
        arguments,
        train_dataset=[{"input_ids": row} for row in rows],
        data_collator=transformers.DataCollatorForLanguageModeling(tokenizer, not settings.causal),
        callbacks=[watch := Stopwatch()],
    )
    trainer.remove_callback(PrinterCallback)
    trainer.train()
    return watch.seconds


def peak_bytes(train, settings, folder, device):
    train(settings, folder, device)
    if device != "cpu":
        return torch.accelerator.max_memory_allocated()
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def in_a_new_process(*call):
    # A fork server's children do not inherit this process's peak memory.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as process:
        return process.submit(*call).result()


def main(steps, rounds, size, kinds, device, tiny):
    if tiny:
        steps, rounds, kinds = 11, 1, ["causal"]
    print(f"{'model':8}{'training':16}{'tokens/s':>10}{'of plain':>10}")
    with tempfile.TemporaryDirectory() as name:
        text, draw = Path(name, "text.txt"), random.Random(0)
        lines = (
            " ".join(map(str, draw.choices(range(20 if tiny else VOCAB), k=100)))
            for _ in range(3 if tiny else 1_000)
        )
        text.write_text("\n".join(lines))
        for kind in kinds:
            shared = {"text": text, "symbols": True, "size": size, "causal": kind == "causal"}
            shared |= {"steps": steps, "evals": 1, "eval_size": 1, "examples": 10, "quiet": True}
            if tiny:
                shared |= {"batch": 1, "length": 8}
            seconds = {variant: [] for variant in ("plain Trainer", *VARIANTS)}
            for turn in range(rounds):
                for variant, changes in VARIANTS.items():
                    settings = PretrainSettings(**shared, **changes)
                    out = Path(name, f"{kind} {turn} {variant}")
                    seconds[variant].append(ours(settings, out, device))
                seconds["plain Trainer"].append(plain(settings, out / "model", device))
            ratios = {}
            for variant, times in seconds.items():
                speed = steps * settings.batch * settings.length / median(times)
                turns = zip(seconds["plain Trainer"], times, strict=True)
                ratios[variant] = median(a / b for a, b in turns)
                print(f"{kind:8}{variant:16}{speed:10,.0f}{ratios[variant]:10.2f}", flush=True)
            short = replace(PretrainSettings(**shared), steps=3)
            apart = operator.call if tiny else in_a_new_process
            theirs = apart(peak_bytes, plain, short, out / "model", device)
            peak = apart(peak_bytes, ours, short, Path(name, kind), device)
            print(
                f"=> `pretrain`, {kind}: {ratios['no forgetting']:.1f} times as fast as a plain "
                f"`Trainer`, in {peak / 1e9:.2f} GB against {theirs / 1e9:.2f}"
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=20, help="steps in a turn; over 10")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--size", default="tiny")
    parser.add_argument("--kinds", nargs="+", default=["masked", "causal"])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--tiny", action="store_true", help="only check that it runs")
    with hushed():
        main(**vars(parser.parse_args()))
