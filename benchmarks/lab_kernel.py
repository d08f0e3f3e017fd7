"""The lab's kernel on one thread: its share of a large product's rate, and what forgetting adds.

The step is the paper's, with its batch drawn. Selective aliasing redraws all but the head before
every step, and renames 30% of the sentences. All sides take turns. A rate is that of the fastest
turn, and its cost the median over turns. NumPy's product is there because torch's MKL is not at its
best on AMD processors.
"""

import argparse
import os
import subprocess
import sys
import time

import numpy as np
import torch
from lab import TINY, step_flops
from threadpoolctl import threadpool_limits

from dualprocess.synthetic.engines.native import NativeEngine
from dualprocess.synthetic.run import MODEL_STD, Run, Shape
from dualprocess.synthetic.stack import Stack

AVX2 = {
    "CXX": f"{os.environ.get('CXX', 'c++')} -march=haswell",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "OPENBLAS_CORETYPE": "Haswell",
}
STEPS = 8


def trainer(run, bfloat16):
    stack = Stack([run], torch.device("cpu"))
    engine = NativeEngine(stack, bfloat16=bfloat16)

    def train():
        engine.train(stack.work(STEPS))
        stack.step += STEPS

    return train, engine.bfloat16, STEPS * step_flops(stack.layout)


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def measure(shape, size, turns):
    vanilla = Run(shape=shape)
    recipe = vanilla.using(every=1, reset_std=MODEL_STD, keep_top=shape.vocab // 20, alias_rate=0.3)
    matrix = np.random.default_rng(0).random((size, size), dtype=np.float32)
    tensor = torch.from_numpy(matrix)
    for bfloat16 in (False, True):
        plain, is_rounded, flops = trainer(vanilla, bfloat16)
        if is_rounded != bfloat16:
            continue
        sides = [
            plain,
            trainer(recipe, bfloat16)[0],
            lambda: tensor @ tensor,
            lambda: matrix @ matrix,
        ]
        times = np.array([[seconds(side) for side in sides] for _ in range(turns + 1)])[1:]
        ours, forgetting, *products = times.T
        step = ours.min()
        shares = [flops / step / (2 * size**3 / product.min()) for product in products]
        held = "AVX2, " if os.environ.get("MKL_ENABLE_INSTRUCTIONS") == "AVX2" else ""
        print(
            f"=> The kernel on one thread ({held}{'bf16' if bfloat16 else 'float32'}): "
            f"{flops / step / 1e9:.0f} GFLOP/s, {shares[0]:.0%} of torch's large product and "
            f"{shares[1]:.0%} of NumPy's; "
            f"selective aliasing adds {np.median(forgetting / ours) - 1:.1%}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--avx2", action="store_true", help="hold every side to AVX2")
    parser.add_argument("--turns", type=int, default=31)
    parser.add_argument("--tiny", action="store_true", help="only check that this runs")
    options = parser.parse_args()
    if options.avx2:  # The libraries read these as they are loaded.
        command = [sys.executable, __file__, f"--turns={options.turns}"]
        command += ["--tiny"] if options.tiny else []
        sys.exit(subprocess.run(command, env=os.environ | AVX2, check=False).returncode)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    with threadpool_limits(1):
        measure(*((TINY, 128, 1) if options.tiny else (Shape(), 2048, options.turns)))
    torch.set_num_threads(threads)


if __name__ == "__main__":
    main()
