"""A small stream with known structure: aisles, habits, and products that keep arriving."""

import numpy as np
import pandas as pd

from dualprocess.streams.log import EventLog

COLUMNS = {"field": "item", "group": "user", "order": "time"}
FLAGS = [word for name, column in COLUMNS.items() for word in (f"--{name}", column)]


def sessions(count=400, seed=0):
    """Item n is mostly followed by its partner, or a session returns to an earlier item."""
    random, lines = np.random.default_rng(seed), []
    for number in range(count):
        line = [f"p{random.integers(150)}"]
        for _ in range(random.integers(2, 7)):
            draw = random.random()
            if draw < 0.3:
                line.append(line[random.integers(len(line))])
            elif draw < 0.4:
                line.append(f"new-{seed}-{number}-{len(line)}")
            elif line[-1].startswith("p"):
                line.append(partner(line[-1]))
            else:
                line.append(f"p{random.integers(150)}")
        lines.append(line)
    return lines


def partner(item):
    return f"p{(7 * int(item[1:]) + 3) % 150}"


def write_lines(path, lines):
    path.write_text("".join(" ".join(line) + "\n" for line in lines), "utf-8")
    return path


def table(lines, start=0):
    """A user for each session, which overlaps the next in time."""
    rows = [
        (1_000 + start + number, item, 100 * (start + number) + 37 * place)
        for number, line in enumerate(lines)
        for place, item in enumerate(line)
    ]
    return pd.DataFrame(rows, columns=["user", "item", "time"])


def random_log(seed, events=300, items=25, groups=12):
    """Interleaved groups with times, and items numbered by first appearance."""
    random = np.random.default_rng(seed)
    numbers = pd.factorize((items * random.random(events) ** 2).astype(int))[0].astype(np.int32)
    times = np.cumsum(random.exponential(10, events))
    keys = np.arange(events, dtype=np.uint64)
    return EventLog(numbers, random.integers(groups, size=events), times, keys)


def orders(customers=120, baskets=7, seed=0):
    """Each customer has staples, which change now and then, and buys a few things once."""
    random, rows = np.random.default_rng(seed), []
    for customer in range(customers):
        staples = random.choice(200, 8, replace=False)
        for week in range(baskets):
            staples[random.integers(8, size=2)] = random.choice(200, 2)
            bought = {*staples[random.random(8) < 0.7], *(60 * random.random(3) ** 2).astype(int)}
            rows += [(customer, f"p{item}", 7 * week + customer % 7) for item in sorted(bought)]
    return pd.DataFrame(rows, columns=["user", "item", "time"])


def dated(events):
    """With the times as Unix seconds in 2024."""
    return events.assign(time=events["time"] * 60 + 1_710_000_000)


def scores(results):
    return results.metrics.set_index(["run", "metric"])["value"]
