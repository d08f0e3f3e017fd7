"""Time `probe` against a sentence-at-a-time baseline on the same work, in one run.

    python benchmarks/probing.py [MODEL] [--train FILE --dev FILE] [any other flag of probe]

The baseline runs each sentence alone, reads all layers from that one call, and fits scikit-learn's
logistic regression layer by layer. Both sides start from a loaded model and the same examples.
"""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dualprocess.cli.flags import parse
from dualprocess.common.devices import resolve_device
from dualprocess.models.encoding import encode
from dualprocess.models.loading import fetch, load
from dualprocess.models.network import Unseen
from dualprocess.models.series import find_checkpoints
from dualprocess.probing.config import ProbeSettings
from dualprocess.probing.fitting.logistic import C
from dualprocess.probing.measuring import measure
from dualprocess.probing.preparing import prepare
from dualprocess.probing.tasks.base import Labelling
from dualprocess.probing.tasks.strategy import Strategy

MODEL = "google-bert/bert-base-uncased"
WORK = "--tasks strategy cpos fpos dep --sentences 400 --dev-sentences 100 --examples 100 --quiet"


def baseline(network, tasks, settings):
    """The scores, the seconds that each text's own pass took, and the seconds of fitting."""
    unseen = Unseen(network, settings.unseen_std, settings.seed)
    vectors, seconds = {}, {}
    for text in dict.fromkeys(words.text for task in tasks for words in task.words()):
        started = time.perf_counter()
        (tokens,) = encode(network.tokenizer, [text])
        states = torch.cat(network.streams([tokens], unseen))
        means = [states[:, start:end].mean(1) for start, end in tokens.spans]
        vectors[text] = torch.stack(means).cpu().numpy()
        seconds[text] = time.perf_counter() - started

    def table(examples):
        x = np.concatenate([vectors[text][[*places]] for (text, places), _ in examples])
        y = np.array([label for example in examples for label in example.labels])
        kept = np.isfinite(x[:, 0, 0])  # A word without tokens has no mean.
        return x[kept], y[kept]

    started, scores = time.perf_counter(), {}
    for task in tasks:
        x, y = table(task.train)
        sets = task.sets if isinstance(task, Strategy) else {task.name: task.dev}
        tables = {name: table(examples) for name, examples in sets.items()}
        for layer in range(x.shape[1]):
            probe = make_pipeline(StandardScaler(), LogisticRegression(C=C)).fit(x[:, layer], y)
            for name, (held, right) in tables.items():
                scores.setdefault(name, []).append(probe.score(held[:, layer], right))
    return scores, seconds, time.perf_counter() - started


def main(arguments):
    named = arguments and not arguments[0].startswith("-")
    model, flags = (arguments[0], arguments[1:]) if named else (MODEL, arguments)
    call = parse(ProbeSettings, [model, *WORK.split(), *flags], command="probe")
    settings, tasks = call.settings, prepare(call.settings).tasks
    if len(tasks) < len(settings.tasks) or not all(
        isinstance(t, Strategy | Labelling) for t in tasks
    ):
        sys.exit("the baseline covers strategy and the tasks that label a corpus's words")
    checkpoint = find_checkpoints(settings.models)[0]
    files = fetch(checkpoint, tokenizer=settings.tokenizer, allow_pickle=settings.allow_pickle)
    network = load(files, resolve_device(call.device))
    network.fingerprint()  # Brings every weight into memory before either clock starts.

    with tempfile.TemporaryDirectory() as scratch:
        started = time.perf_counter()
        ours, _ = measure(network, tasks, settings, scratch=Path(scratch))
        fast = time.perf_counter() - started
    theirs, seconds, fitting = baseline(network, tasks, settings)
    once = sum(seconds.values())
    each = sum(seconds[text] for task in tasks for text in {words.text for words in task.words()})

    print(f"{model} on {network.device}, {torch.get_num_threads()} threads, {len(seconds):,} texts")
    print(f"probe: {fast:.1f} s")
    for name, passes in (("once for all tasks", once), ("counted once per task", each)):
        ratio = (passes + fitting) / fast
        print(f"baseline, each text {name}: {passes:.1f} s + {fitting:.1f} s of fits: {ratio:.1f}x")
    gap = max(abs(ours[name] - scores).max() for name, scores in theirs.items())
    print(f"largest difference in any score: {gap:.3f}")


if __name__ == "__main__":
    main(sys.argv[1:])
