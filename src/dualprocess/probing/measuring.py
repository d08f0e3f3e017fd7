"""Every task on one model."""

import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from ..common.progress import Progress
from ..models.network import Network
from ..models.syllogism import syllogism_scores
from .settings import ProbeSettings
from .tasks import GENERATED, TASKS
from .tasks.base import UNSEEN_STD, ProbeTask, Scores
from .unseen import UnseenTokens
from .vectors import Vectors, extract


def measure(
    network: Network,
    corpus_tasks: Sequence[ProbeTask],
    settings: ProbeSettings,
    *,
    scratch: Path,
    title: str = "",
) -> tuple[Scores, Counter[str]]:
    """The scores of `settings.tasks`, and counts of what was skipped."""
    examples, seed, quiet = settings.examples or 0, settings.seed, settings.quiet
    unseen = UnseenTokens(network, settings.unseen_std, seed)
    names = [name for name in settings.tasks if name in GENERATED]
    tasks = [*corpus_tasks, *(TASKS[name].make(name, network, examples, seed) for name in names)]
    scores: Scores = {}
    if {"strategy", "syllogism"} & {*settings.tasks}:
        scores[UNSEEN_STD] = unseen.std
    if "syllogism" in settings.tasks:
        with Progress(f"{title}: syllogisms", 1, quiet=quiet) as progress:
            scores |= syllogism_scores(network, unseen, examples, seed, progress.advance)
    if not tasks:
        return scores, Counter()
    with tempfile.TemporaryFile(dir=scratch) as file:
        vectors = Vectors(file, network.device)
        wanted = chain.from_iterable(task.words() for task in tasks)
        with Progress(f"{title}: reading", 1, quiet=quiet) as progress:
            extract(network, wanted, unseen, vectors, scratch=scratch, advance=progress.advance)
        with Progress(f"{title}: fitting probes", len(tasks), quiet=quiet) as progress:
            for task in tasks:
                vectors.on_read = _counter(task.name, progress)
                scores |= task.score(vectors)
                if task.name != "strategy":
                    scores |= pushdown(task.name, scores, settings.margin)
                progress.advance()
    return scores, vectors.skipped


def _counter(task: str, progress: Progress) -> Callable[[int], None]:
    """A callback that shows the rows read so far, since a fit's number of passes is unknown."""
    total = 0

    def count(rows: int) -> None:
        nonlocal total
        total += rows
        progress.show(["task", "word vectors read"], [[task, f"{total:,}"]])
        progress.advance(0)

    return count


def pushdown(task: str, scores: Scores, margin: float) -> Scores:
    """The earliest layer within `margin` of the best; none while the baseline is within it too."""
    by_layer = np.asarray(scores[task])
    enough = by_layer.max() - margin - 1e-9
    if scores[f"{task}_baseline"] >= enough:
        return {}
    return {f"{task}_pushdown": float(np.argmax(by_layer >= enough))}
