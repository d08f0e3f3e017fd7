"""The streams that `fit` is measured on, each as a training file and a later test file.

`--data` names a folder with sessions/NAME/{train,test}.txt (or .gz), sessions/tweetings/events.csv,
baskets/tafeng-{train,test}.csv and file-edits/{train,test}.txt.
`calls`, `code` and `tiny` need none.
"""

import argparse
import inspect
import random
import runpy
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from dualprocess import studies
from dualprocess.common.text import text_lines

EXAMPLES = Path(__file__).parents[2] / "examples"


class Split(NamedTuple):
    train: Path
    test: Path
    columns: dict

    def sequences(self):
        """The training sequences; and each test event, after all earlier ones of its group."""
        if not self.columns:
            train, test = ([line.split() for line in text_lines(file)] for file in self[:2])
            return train, [(line, at) for line in test for at in range(1, len(line))]
        tables = (pd.read_csv(file, keep_default_na=False) for file in self[:2])
        old, new = (table.groupby("user", sort=False)["item"].agg(list) for table in tables)
        whole = {user: old.get(user, []) + items for user, items in new.items()}
        starts = {user: max(len(whole[user]) - len(items), 1) for user, items in new.items()}
        asked = [
            (line, at) for user, line in whole.items() for at in range(starts[user], len(line))
        ]
        return old.tolist(), asked


@contextmanager
def options(doc, *sets, **flags):
    parser = argparse.ArgumentParser(description=doc.partition("\n\n")[0])
    parser.add_argument("sets", nargs="*", default=sets)
    parser.add_argument("--data", type=Path, default=Path("data"))
    parser.add_argument("--out", type=Path, help="keep the folders here")
    parser.add_argument("--tiny", action="store_true", help="a few generated lines")
    for name, flag in flags.items():
        parser.add_argument(f"--{name}", **flag)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        given.out = given.out or Path(folder)
        given.sets = ["tiny"] if given.tiny else given.sets
        yield given


def split(name, given):
    home = given.out / name
    home.mkdir(parents=True, exist_ok=True)
    if name in ("tweetings", "calls"):
        if name == "calls":
            example = runpy.run_path(EXAMPLES / "python_calls.py")
            events = pd.DataFrame(example["events"](example["MODULES"]), columns=["user", "item"])
            events["time"] = events.index
        else:
            (file,) = (given.data / "sessions/tweetings").glob("events.csv*")
            events = pd.read_csv(file).sort_values("time", kind="stable")
        events[: len(events) * 4 // 5].to_csv(home / "train.csv", index=False)
        events[len(events) * 4 // 5 :].to_csv(home / "test.csv", index=False)
        columns = {"field": "item", "group": "user", "order": "time"}
        return Split(home / "train.csv", home / "test.csv", columns)
    if name == "tafeng":
        files = (next(given.data.glob(f"baskets/tafeng-{part}.csv*")) for part in ("train", "test"))
        return Split(
            *files, {"field": "item", "group": "user", "order": "basket", "ties": "basket"}
        )
    if name == "code":  # Every third module of Python's standard library, as symbols.
        runpy.run_path(EXAMPLES / "python_symbols.py")["write"](home)
        lines = (home / "train.txt").read_text("utf-8").splitlines(keepends=True)
        (home / "train.txt").write_text("".join(lines[::3]), "utf-8")
        return Split(home / "train.txt", home / "dev.txt", {})
    if name == "tiny":
        draw = random.Random(0)
        for part, count in {"train": 30, "test": 8}.items():
            lines = (" ".join(draw.choices("abcdefghijklmnop", k=4)) for _ in range(count))
            (home / f"{part}.txt").write_text("\n".join(lines))
        return Split(home / "train.txt", home / "test.txt", {})
    source = given.data / ("file-edits" if name == "edits" else f"sessions/{name}")
    return Split(*(next(source.glob(f"{part}.txt*")) for part in ("train", "test")), {})


def fitted(data, out, **settings):
    """The metrics by ranker, and the CPU-seconds of the fit with its scoring."""
    started = time.process_time()
    settings = studies.FitSettings(text=data.train, **data.columns, **settings, quiet=True)
    results = inspect.unwrap(studies.fit)(settings, out=out)
    return results.metrics.set_index(["run", "metric"])["value"], time.process_time() - started
