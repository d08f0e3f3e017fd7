"""Time `probe` against the model's own forward pass on the same batches, in one run.

    python benchmarks/probing.py [MODEL] [--baseline] [any flag of probe]

Each batch also goes through the plain model, and that time is taken off the probe's.

`--baseline` adds a slow one, which runs each sentence alone, reads all layers from that call, and
fits scikit-learn's logistic regression layer by layer. All sides start from a loaded model.
"""

import sys
import tempfile
import time
from pathlib import Path
from unittest.mock import patch

import numpy as np
import tiny
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch.nn.utils.rnn import pad_sequence

from dualprocess.cli.flags import parse
from dualprocess.common.devices import resolve_device
from dualprocess.models.encoding import encode
from dualprocess.models.loading import fetch, load
from dualprocess.models.network import Unseen
from dualprocess.models.series import find_checkpoints
from dualprocess.probing.fitting.logistic import C
from dualprocess.probing.measuring import measure
from dualprocess.probing.preparing import prepare
from dualprocess.probing.settings import ProbeSettings
from dualprocess.probing.tasks.base import Labelling
from dualprocess.probing.tasks.strategy import Strategy

MODEL = "google-bert/bert-base-uncased"
WORK = (
    "--tasks strategy cpos --sentences 600 --dev-sentences 100 --examples 70 --quiet"  # 5% of EWT
)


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


def timed(network, tasks, settings):
    """The scores; the seconds of `probe`, and of its pass alone; those of the plain model."""
    streams, seconds = network.streams, {"plain": 0, "pass": 0}

    def both(batch, unseen):
        started = time.perf_counter()
        ids = pad_sequence([torch.tensor(one.ids).long() for one in batch], True, -1)
        ids = ids.to(network.device)
        with torch.no_grad():
            body = network.model.base_model(input_ids=ids.clamp(min=0), attention_mask=ids >= 0)
        body[0].sum().item()  # Waits for a GPU.
        seconds["plain"] += (between := time.perf_counter()) - started
        states = streams(batch, unseen)
        states[-1].sum().item()
        seconds["pass"] += time.perf_counter() - between
        return states

    with tempfile.TemporaryDirectory() as scratch, patch.object(network, "streams", both):
        started = time.perf_counter()
        scores, _ = measure(network, tasks, settings, scratch=Path(scratch))
        whole = time.perf_counter() - started - seconds["plain"]
    return scores, whole, seconds["pass"], seconds["plain"]


def main(arguments):
    with_baseline = "--baseline" in arguments
    arguments = [word for word in arguments if word != "--baseline"]
    named = arguments and not arguments[0].startswith("-")
    model, flags = (arguments[0], arguments[1:]) if named else (MODEL, arguments)
    call = parse(ProbeSettings, [model, *WORK.split(), *flags], command="probe")
    settings, tasks = call.settings, prepare(call.settings).tasks
    covered = [task for task in tasks if isinstance(task, Strategy | Labelling)]
    if with_baseline and len(covered) < len(settings.tasks):
        sys.exit("the baseline covers strategy and the tasks that label a corpus's words")
    checkpoint = find_checkpoints(settings.models)[0]
    files = fetch(checkpoint, tokenizer=settings.tokenizer, allow_pickle=settings.allow_pickle)
    network = load(files, resolve_device(call.device))
    network.fingerprint()  # Brings every weight into memory before either clock starts.

    ours, fast, passing, plain = timed(network, tasks, settings)
    print(f"{model} on {network.device}, {torch.get_num_threads()} threads")
    print(f"probe: {fast:.1f} s, of which the pass through the model takes {passing:.1f} s")
    print(f"the plain forward pass: {plain:.1f} s; probe takes {fast / plain:.2f} times as long")
    if not with_baseline:
        return
    theirs, seconds, fitting = baseline(network, tasks, settings)
    once = sum(seconds.values())
    each = sum(seconds[text] for task in tasks for text in {words.text for words in task.words()})

    for name, passes in (("once for all tasks", once), ("counted once per task", each)):
        ratio = (passes + fitting) / fast
        print(f"baseline, each text {name}: {passes:.1f} s + {fitting:.1f} s of fits: {ratio:.1f}x")
    gap = max(abs(ours[name] - scores).max() for name, scores in theirs.items())
    print(f"largest difference in any score: {gap:.3f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        if sys.argv[1:] == ["--tiny"]:
            inputs = tiny.model(folder), "--train", tiny.treebank(folder)
            main([*map(str, inputs), "--examples", "12", "--baseline"])
        else:
            main(sys.argv[1:])
