"""What forgetting adds to a training step of GPT-2 (124M parameters, random weights).

    python benchmarks/forgetting.py [--tokens 256] [--rounds 5] [--device cpu]

The variants take turns on one model. Whole steps vary by more than the costs in question, so each
cost is also timed directly. The batch is small and the optimizer is fused, which makes the step
short and the shares large.
"""

import argparse
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from statistics import median

import torch
from transformers import GPT2Config, GPT2LMHeadModel

from dualprocess import Forgetting, ProbabilisticForgetting

PERIOD = 1000


def measure(config, tokens, rounds, device):
    """Median seconds, by `(variant, part)`."""
    torch.manual_seed(0)
    model = GPT2LMHeadModel(config).to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)
    ids = torch.randint(model.config.vocab_size, (1, tokens), device=device)
    keep = range(config.vocab_size // 50)
    resets = {
        "active": Forgetting(model, optimizer, every=1, std="init"),
        "selective": Forgetting(model, optimizer, every=1, std="init", keep=keep),
        "between": Forgetting(model, optimizer, every=PERIOD, std="init", keep=keep),
    }
    idle = Forgetting(model, optimizer, every=10**9, std="init")
    swap = ProbabilisticForgetting(model, p=0.1, std="init")
    seconds = defaultdict(list)

    def now():
        if ids.device.type != "cpu":
            torch.accelerator.synchronize()
        return time.perf_counter()

    @contextmanager
    def timed(*key):
        start = now()
        yield
        seconds[key].append(now() - start)

    for step in range(PERIOD + 1, PERIOD + rounds + 2):  # Just after a reset of "between".
        for variant in ("plain", *resets, "probabilistic"):
            with timed(variant, "step"), ExitStack() as block:
                with timed(variant, "before"):
                    if variant in resets:
                        resets[variant].before_step(step)
                    elif variant == "probabilistic":
                        block.enter_context(swap(ids, step))
                model(ids, labels=ids).loss.backward()
                with timed(variant, "after"):  # The update holds selective forgetting's hook.
                    block.close()
                    optimizer.step()
                    optimizer.zero_grad()
            if variant in resets:
                resets[variant].remove()  # Its hooks must not run in the others' turns.
        with timed("probabilistic", "swap"), swap(ids, step):
            pass
        with timed("idle", "calls"):
            for idle_step in range(step * PERIOD, (step + 1) * PERIOD):
                idle.before_step(idle_step)
    return {key: median(values[1:]) for key, values in seconds.items()}  # Round one warms up.


def report(seconds):
    step, idle = seconds["plain", "step"], seconds["idle", "calls"]
    print(f"plain step: {step * 1e3:.0f} ms")
    print(f"before_step without a reset: {idle / PERIOD * 1e6:.1f} us\n")
    print(f"{'':24}{'cost, ms':>10}{'of a step':>12}{'whole steps':>14}")

    shares = {}

    def row(name, added, variant=None):
        shares[name] = added / step
        ratio = f"{seconds[variant, 'step'] / step:.3f}x" if variant else ""
        print(f"{name:24}{added * 1e3:10.2f}{added / step:12.3%}{ratio:>14}")

    def cost(variant):
        in_update = max(0, seconds[variant, "after"] - seconds["plain", "after"])
        return seconds[variant, "before"] + in_update

    row("active, every=1000", (cost("active") + idle) / PERIOD)
    row("active, every=1", cost("active"), "active")
    row("selective, every=1000", cost("selective") / PERIOD + cost("between"), "between")
    row("selective, every=1", cost("selective"), "selective")
    row("probabilistic, p=0.1", seconds["probabilistic", "swap"], "probabilistic")
    print(
        f"\n=> Forgetting in a step of GPT-2: adds {shares['active, every=1000']:.3%} at "
        f"`every=1000` and {shares['active, every=1']:.1%} at `every=1`; with `keep`, "
        f"{shares['selective, every=1000']:.1%} and {shares['selective, every=1']:.1%}; "
        f"probabilistic, {shares['probabilistic, p=0.1']:.1%}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tokens", type=int, default=256, help="tokens a step, at most 1024")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--tiny", action="store_true", help="a toy model, to check this script")
    args = parser.parse_args()
    toy = {"n_embd": 8, "n_layer": 1, "n_head": 1, "vocab_size": 100}
    toy |= {"bos_token_id": None, "eos_token_id": None}
    config = GPT2Config(**toy) if args.tiny else GPT2Config()
    report(measure(config, args.tokens, args.rounds, args.device))
