"""Reading a table of events in shuffled rows, beside `pandas.read_csv` and a sort of it.

python benchmarks/events.py [EVENTS] [--only pandas reader pretrain]

Each is timed in CPU-seconds, in a process of its own, after its imports. `pretrain` goes on to a
trained step, an evaluation and the saved model. Memory is the process's peak, less mapped files.
"""

import argparse
import multiprocessing
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

ITEMS, SESSION_LENGTH, ROWS_AT_A_TIME = 500_000, 10, 500_000
COLUMNS = {"field": "item", "group": "session", "order": "time"}
TITLES = {
    "pandas": "`pandas.read_csv` and a sort",
    "reader": "our reader",
    "pretrain": "through one step of `pretrain`",
}


def write_events(file: Path, count: int) -> None:
    """A Zipf law over the items, and a year of times to the second."""
    draw = np.random.default_rng(0)
    with file.open("wb") as stream:
        for done in range(0, count, ROWS_AT_A_TIME):
            size = min(ROWS_AT_A_TIME, count - done)
            sessions = draw.integers(count // SESSION_LENGTH, size=size)
            items = (ITEMS ** draw.random(size)).astype(int)
            starts = sessions * 31_000_000 * SESSION_LENGTH // count
            seconds = starts + draw.integers(9_999, size=size)
            columns = {
                "session": pc.utf8_lpad(pa.array(sessions).cast(pa.string()), 32, "0"),
                "item": pc.utf8_lpad(pa.array(items).cast(pa.string()), 12, "0"),
                "time": np.datetime64("2024-01-01", "s") + seconds.astype("timedelta64[s]"),
            }
            options = pyarrow.csv.WriteOptions(include_header=not done)
            pyarrow.csv.write_csv(pa.table(columns), stream, options)


def prepared(name: str, file: Path) -> Callable[[], object]:
    if name == "pandas":  # With its defaults, which take these ids for numbers: its fastest case.
        return lambda: pd.read_csv(file).sort_values(["session", "time"])
    if name == "reader":
        from dualprocess.corpora.config import ReadSettings
        from dualprocess.corpora.events import read_events

        return lambda: read_events(ReadSettings(text=(file,), **COLUMNS), quiet=True)
    from dualprocess.training.settings import PretrainSettings
    from dualprocess.training.study import pretrain

    brief = {"steps": 1, "evals": 1, "batch": 4, "eval_size": 4, "examples": 10, "quiet": True}
    settings = PretrainSettings(text=(file,), symbols=True, causal=True, **COLUMNS, **brief)
    return lambda: pretrain(settings, out=file.with_name("out"), device="cpu")


def measure(name: str, file: Path) -> tuple[float, float]:
    work, done, peaks = prepared(name, file), threading.Event(), [0]

    def watch() -> None:
        while not done.wait(0.02):
            memory = psutil.Process().memory_info()
            peaks.append(memory.rss - getattr(memory, "shared", 0))

    threading.Thread(target=watch).start()
    start = time.process_time()
    try:
        work()
    finally:
        done.set()
    return time.process_time() - start, max(peaks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("events", type=int, nargs="?", default=10_000_000)
    parser.add_argument("--only", nargs="+", default=["pandas", "reader", "pretrain"])
    parser.add_argument("--tiny", action="store_true", help="A few events, in this process.")
    flags = parser.parse_args()
    count, seconds = 2_000 if flags.tiny else flags.events, {}
    with tempfile.TemporaryDirectory() as folder:
        write_events(file := Path(folder, "events.csv"), count)
        print(f"{count:,} events in {file.stat().st_size / 1e6:,.0f} MB")
        for name in flags.only:
            if flags.tiny:
                seconds[name], peak = measure(name, file)
            else:
                with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                    seconds[name], peak = pool.submit(measure, name, file).result()
            figures = [f"{seconds[name]:.0f} CPU-s", f"{peak / 1e9:.2f} GB"]
            if name != "pandas" and "pandas" in seconds:
                figures.append(f"{seconds[name] / seconds['pandas']:.2f} times pandas")
            print(f"=> {count:,} events, {TITLES[name]}: {', '.join(figures)}", flush=True)


if __name__ == "__main__":
    main()
