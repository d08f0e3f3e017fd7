"""The manual's table of speeds, from every benchmark of speed that needs no outside data.

They run one at a time, each in a process of its own. Their output goes to standard error as it
comes. Each line of the form `=> what: figures` becomes a row of the table, on standard output.
"""

import argparse
import platform
import subprocess
import sys
from pathlib import Path

BENCHMARKS = (
    "lab.py --vocabs 10000 --precisions bf16 float32",
    "lab_kernel.py",
    "lab_kernel.py --avx2",
    "lab_demo.py --seed 1",
    "forgetting.py",
    "pretrain.py --steps 12 --rounds 3",
    "new_tokens/cost.py",
    "tokenise.py --megabytes 97 --rounds 1",
    "events.py",
    "fit/speed.py",
    "tokens.py",
    "library.py",
    "startup.py",
)
MARK = "=> "


def headlines(benchmark):
    script, *flags = benchmark.split()
    command, found = [sys.executable, Path(__file__).parent / script, *flags], []
    print(f"\n# {benchmark}", file=sys.stderr)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout:
            print(line, end="", file=sys.stderr)
            if line.startswith(MARK):
                found.append(line.removeprefix(MARK).strip().split(": ", 1))
    return [("Failed", f"exit status {process.returncode}")] if process.returncode else found


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--tiny", action="store_true", help="only check that this runs")
    chosen = ["lab_kernel.py --tiny"] if parser.parse_args().tiny else BENCHMARKS
    if platform.machine().lower() not in ("x86_64", "amd64"):
        chosen = [benchmark for benchmark in chosen if "--avx2" not in benchmark]
    rows = [(*found, benchmark) for benchmark in chosen for found in headlines(benchmark)]
    print("| What | Measured | In `benchmarks/` |\n| --- | --- | --- |")
    for what, figures, benchmark in rows:
        print(f"| {what} | {figures} | `{benchmark.split()[0]}` |")
    if any(what == "Failed" for what, *_ in rows):
        sys.exit("A benchmark failed: see its output above.")


if __name__ == "__main__":
    main()
