"""How long each command takes to answer `--help` and to refuse bad flags, and how long `predict`
takes to answer its first line, against the imports that it cannot do without.

Each figure is the median of new processes, which take turns so that a busy machine slows all.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time

import tiny

from dualprocess.cli.commands import COMMANDS

COMMAND = [sys.executable, "-m", "dualprocess"]
# With the collector off, as `predict` has it, or the baseline would be a slow one.
IMPORTS = """
import gc
gc.disable()
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaForCausalLM
print("imported", flush=True)
"""


def until_exit(arguments, status):
    started = time.perf_counter()
    done = subprocess.run([*COMMAND, *arguments], capture_output=True, text=True)
    if done.returncode != status:
        sys.exit(f"{' '.join(arguments)} ended with {done.returncode}: {done.stderr}")
    return time.perf_counter() - started


def until_first_line(command):
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        line, seconds = process.stdout.readline(), time.perf_counter() - started
        process.kill()
    if not line:
        sys.exit(f"{' '.join(command)} gave no answer")
    return seconds


def medians(turns):
    return [statistics.median(column) for column in zip(*turns, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n\n")[0])
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--tiny", action="store_true", help="one turn, and one command")
    options = parser.parse_args()
    turns = range(1 if options.tiny else options.turns)
    print("| Command | `--help`, s | Unknown flag, s | Value out of range, s |")
    print("| --- " * 4 + "|")
    waits = []
    for name in ["probe"] if options.tiny else COMMANDS:
        wrong = {"predict": "m --top 0", "report": "--out"}.get(name, "--seed -1").split()
        trials = ((["--help"], 0), (["--abacus"], 2), (wrong, 2))
        times = medians([until_exit([name, *flags], end) for flags, end in trials] for _ in turns)
        print(f"| `{name}` | {' | '.join(f'{seconds:.2f}' for seconds in times)} |")
        waits += times
    print(f"\n=> `--help`, or a bad flag refused: {min(waits):.2f} to {max(waits):.2f} s")
    with tempfile.TemporaryDirectory() as folder:
        model, lines = tiny.model(folder), tiny.text(folder)
        lines.write_text("The bog is\n")
        sides = [sys.executable, "-c", IMPORTS], [*COMMAND, "predict", model, "--text", lines]
        floor, ours = medians([until_first_line([*map(str, one)]) for one in sides] for _ in turns)
    ratio = f"{ours / floor:.2f} times its imports"
    print(f"=> `predict`'s first line, for a decoder: {ours:.1f} s, {ratio}")


if __name__ == "__main__":
    main()
