"""Results folders of the lab with made-up metrics."""

from dualprocess.results.folder_format import Metric
from dualprocess.results.writer import ResultsWriter

NAMES = ("val", "unseen", "frequent_in_weights", "tail_in_context", "head_in_weights")


def folder_of(path, runs, status="finished"):
    """`runs` maps a Run to its values of NAMES at steps 50 and 100. The last may be left out."""
    with ResultsWriter(path, kind="synthetic", settings={}, device="cpu") as folder:
        for run, history in runs.items():
            metrics = []
            for step, values in zip((50, 100), history, strict=False):
                scores = dict(zip(NAMES, [*values, values[2]], strict=False))
                scores |= {"unseen_fresh": values[1], "dual": min(values[1:4])}
                metrics += [Metric(step, None, *item) for item in scores.items()]
            if len(history) == 1:  # It stays as it is.
                metrics += [row._replace(step=100) for row in metrics]
            progress = {"status": status if history else "unfinished", "last_step": 100}
            folder.set_run(run.name, run.row() | progress, metrics)
        folder.flush()
    return path
