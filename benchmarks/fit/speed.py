"""How long `fit`, an update and requests take, and how `fit` grows with ten times the data.

    python benchmarks/fit/speed.py diginetica --data data
    python benchmarks/fit/speed.py diginetica --data data --copies 10

Commands run as new processes, with their imports and their page. The update takes in the test file.
Each copy of the data has items of its own, and the copies' lines take turns.
"""

import os
import statistics
import subprocess
import sys
import time
import timeit
from functools import partial

import pandas as pd
from splits import fitted, options, split

from dualprocess import Predictor, studies
from dualprocess.cli import main

COMMAND = [sys.executable, "-m", "dualprocess"]
IMPORTS = "import gc; gc.disable(); import torch; print(flush=True)"


def command(title, *arguments, here):
    """`here` runs it in this process, which saves the imports."""
    started, arguments = time.perf_counter(), [*map(str, arguments), "--quiet"]
    if here:
        status, cost = main(arguments), ""
    else:
        process = subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.DEVNULL)
        _, status, used = os.wait4(process.pid, 0)
        cost = f", {used.ru_utime + used.ru_stime:.0f} CPU-s, {used.ru_maxrss / 2**20:.2f} GB"
    if status:
        sys.exit(f"{title} failed")
    print(f"{title}: {(seconds := time.perf_counter() - started):.1f} s{cost}", flush=True)
    return seconds


def timed(work, *arguments):
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def first_line(arguments):
    started = time.perf_counter()
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(b"1 2\n")
        process.stdin.flush()
        assert process.stdout.readline()
        seconds = time.perf_counter() - started
        process.kill()
    return seconds


def requests(folder, histories):
    predictor = Predictor.load(folder)
    singles = sorted(timed(predictor, [line]) for line in histories[:: len(histories) // 300 + 1])
    middle, slow = (1e3 * singles[int(len(singles) * share)] for share in (0.5, 0.95))
    print(f"One request: {middle:.1f} ms at the median, {slow:.1f} ms at the 95th percentile")
    print(f"In bulk: {len(histories) / timed(predictor, histories):,.0f} a second")
    observed = [
        timed(predictor.observe, [[*line, f"new{n}"]]) for n, line in enumerate(histories[:30])
    ]
    print(f"Observing a session: {1e3 * statistics.median(observed):.1f} ms", flush=True)


def one_row(lines, folder):
    """A request as a data frame beside the same as a list, on a model of the first lines."""
    rows = [(group, item) for group, line in enumerate(lines[:300]) for item in line]
    events = pd.DataFrame(rows, columns=["user", "item"]).reset_index(names="time")
    settings = studies.FitSettings(field="item", group="user", order="time", quiet=True)
    predictor = Predictor.load(studies.fit(settings, frame=events, out=folder).path)
    for title, asked in {"a list": [lines[0][:1]], "a data frame": events[:1]}.items():
        seconds = timeit.Timer(partial(predictor, asked), timer=time.process_time).timeit(50) / 50
        print(f"One event as {title}, on a small model: {1e3 * seconds:.1f} CPU-ms", flush=True)


def measure(name, given):
    data, home = split(name, given), given.out / name
    lines, asked = data.sequences()
    if given.copies > 1:
        with (home / "copies.txt").open("w") as file:
            for line in lines:
                for copy in range(given.copies):
                    print(*(f"{copy}-{item}" for item in line), file=file)
        command(
            f"fit, {given.copies} copies",
            "fit",
            "--text",
            file.name,
            "--out",
            home / "copies",
            here=False,
        )
        return
    if given.tiny:  # Without its page.
        _, whole = fitted(data, home / "fit")
    else:
        whole = command("fit", "fit", "--text", data.train, "--out", home / "fit", here=False)
    update = ("--update", home / "fit", "--text", data.test, "--out", home / "update")
    share = command("fit --update", "fit", *update, here=given.tiny) / whole
    print(f"=> `fit` on {name}: {whole:.0f} s, and an update {share:.0%} of that")
    requests(home / "fit", [line[:at] for line, at in asked[:20_000]])
    one_row(lines, home / "frame")
    if not given.tiny:
        sides = [sys.executable, "-c", IMPORTS], [*COMMAND, "predict", home / "fit"]
        floor, ours = map(min, zip(*([*map(first_line, sides)] for _ in range(2)), strict=True))
        ratio = f"{ours / floor:.2f} times torch's import"
        print(f"=> `predict`'s first line, for `fit`: {ours:.1f} s, {ratio}")


if __name__ == "__main__":
    with options(__doc__, "code", copies={"type": int, "default": 1}) as given:
        for name in given.sets:
            measure(name, given)
