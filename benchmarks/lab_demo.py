"""Where the demo's time goes, from the first import to the finished page, in seconds of waiting."""

import argparse
import inspect
import tempfile
import time
from collections import Counter
from pathlib import Path


def measure(out, options):
    started = time.perf_counter()
    from dualprocess import studies
    from dualprocess.results.notes import read_timings

    study, settings = studies.demo, studies.DemoSettings(seed=options.seed, quiet=True)
    if options.tiny:
        sizes = {"vocab": 20, "layers": 1, "steps": 2, "eval_size": 4}
        study, settings = studies.train, studies.TrainSettings(**sizes, quiet=True)
    from dualprocess.report import build

    parts = Counter(imports=time.perf_counter() - started)
    inspect.unwrap(study)(settings, out=out)
    drawing = time.perf_counter()
    build(out)
    parts["page"], total = time.perf_counter() - drawing, time.perf_counter() - started
    for timing in read_timings(out):
        parts.update(timing["seconds"])
    print("| Part | Seconds | Share |\n| --- | --- | --- |")
    outside = total - parts["training"]
    for name, seconds in [*parts.most_common(), ("all but training", outside), ("all", total)]:
        print(f"| {name.replace('_', ' ')} | {seconds:.1f} | {seconds / total:.0%} |")
    shown = {"imports": "imports", "evaluation": "evaluation", "embedding_maps": "t-SNE"}
    rest = ", ".join(f"{words} {parts[name]:.1f} s" for name, words in shown.items())
    print(
        f"\n=> The demo: {total:.0f} s, {outside / total:.0%} of it outside training "
        f"({rest}, the page {parts['page']:.1f} s)"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, help="a new folder in which to keep the results")
    parser.add_argument("--tiny", action="store_true", help="only check that this runs")
    options = parser.parse_args()
    if options.out and options.out.exists():
        parser.error(f"{options.out} exists, and a resumed demo would take less time")
    with tempfile.TemporaryDirectory() as scratch:
        measure(options.out or Path(scratch), options)


if __name__ == "__main__":
    main()
