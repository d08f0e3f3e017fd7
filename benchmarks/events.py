"""The memory and time that `pretrain` takes to read a table of events, in shuffled rows.

python benchmarks/events.py [EVENTS]
"""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

ITEMS, SESSION_LENGTH, ROWS_AT_A_TIME = 500_000, 10, 500_000
FLAGS = "--field item --group session --order time --symbols --causal --steps 1 --evals 1"


def write_events(file: Path, count: int) -> None:
    """A Zipf law over the items, and a year of times to the second."""
    draw = np.random.default_rng(0)
    with file.open("wb") as stream:
        for done in range(0, count, ROWS_AT_A_TIME):
            size = min(ROWS_AT_A_TIME, count - done)
            sessions = draw.integers(count // SESSION_LENGTH, size=size)
            items = (ITEMS ** draw.random(size)).astype(int)
            seconds = sessions * 31_000_000 * SESSION_LENGTH // count + draw.integers(
                9_999, size=size
            )
            columns = {
                "session": pc.utf8_lpad(pa.array(sessions).cast(pa.string()), 32, "0"),
                "item": pc.utf8_lpad(pa.array(items).cast(pa.string()), 12, "0"),
                "time": np.datetime64("2024-01-01", "s") + seconds.astype("timedelta64[s]"),
            }
            options = pyarrow.csv.WriteOptions(include_header=not done)
            pyarrow.csv.write_csv(pa.table(columns), stream, options)


def main(count: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_events(file := Path(folder, "events.csv"), count)
        command = ["pretrain", "--text", str(file), "--out", f"{folder}/out", *FLAGS.split()]
        subprocess.run([sys.executable, "-m", "dualprocess", *command], check=True)
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        peak = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        print(
            f"{count:,} events in {file.stat().st_size / 1e6:,.0f} MB: at most {peak / 1e9:.2f} GB "
            f"of memory, and {used.ru_utime + used.ru_stime:.0f} seconds of CPU"
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000_000)
