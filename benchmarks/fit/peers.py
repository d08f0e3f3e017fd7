"""`fit` beside the copy head of `pretrain` and, given its environment, RecTools' SASRec.

    python -m venv rectools && rectools/bin/pip install 'rectools[torch]'
    python benchmarks/fit/peers.py calls tweetings --data data --rectools rectools/bin/python
    python benchmarks/fit/peers.py edits code --data data

All answer the same random test events from the same lists of ids, without times. SASRec trains for
ten times the CPU time of the fit. On a stream without repeats, all leave out a history's own items.
"""

import inspect
import json
import os
import random
import subprocess
import time
from pathlib import Path

import numpy as np
from splits import fitted, options, split

from dualprocess import Predictor, studies

LLAMA = {"model_type": "llama", "num_hidden_layers": 2, "hidden_size": 128}
LLAMA |= {"num_attention_heads": 4, "intermediate_size": 336, "tie_word_embeddings": True}
COPY = {
    "tweetings": {"vocab": 4_000, "steps": 400, "batch": 64, "length": 32},
    "calls": {"vocab": 2_000, "steps": 200, "batch": 64, "length": 32},
    "edits": {"vocab": 4_000, "steps": 500, "batch": 32, "length": 128},
    "code": {"vocab": 2_000, "steps": 500, "batch": 16, "length": 128},
    "tiny": {"vocab": 12, "steps": 1, "batch": 2, "length": 8},
}


def lists_of(folder, histories, exclude_seen):
    answers = Predictor.load(folder)(histories, top=20, exclude_seen=exclude_seen)
    return [[guess["token"] for guess in answer["next"]] for answer in answers]


def copy_head(name, data, home):
    (home / "llama.json").write_text(json.dumps(LLAMA))
    shared = {"symbols": True, "causal": True, "new_tokens": "copy", "lr": 3e-3, "quiet": True}
    shared |= {"evals": 1, "eval_size": 8, "model_config": str(home / "llama.json")}
    sizes = COPY.get(name, COPY["tweetings"])
    # It trains on all of the training file, as the others do.
    settings = studies.PretrainSettings(
        text=data.train, dev=data.test, **data.columns, **shared, **sizes
    )
    started = time.process_time()
    inspect.unwrap(studies.pretrain)(settings, out=home / "copy")
    return time.process_time() - started


def sasrec(python, home, **task):
    (home / "task.json").write_text(json.dumps(task))
    command = [python, "-c", "import sasrec; sasrec.main()", home]
    subprocess.run(command, check=True, env=os.environ | {"PYTHONPATH": str(Path(__file__).parent)})
    return json.loads((home / "answer.json").read_text())


def compare(name, given):
    data, home = split(name, given), given.out / name
    train, asked = data.sequences()
    asked = random.Random(0).sample(asked, min(len(asked), given.events))
    histories, targets = [line[:at][-256:] for line, at in asked], [line[at] for line, at in asked]
    exclude_seen = sum(len(set(line)) for line in train) > 0.99 * sum(map(len, train))

    def show(model, lists, seconds):
        pairs = zip(lists, targets, strict=True)
        ranks = np.array(
            [best.index(target) + 1 if target in best else np.inf for best, target in pairs]
        )
        gains = (ranks == 1, ranks <= 20, 1 / ranks)
        cells = [
            f"{100 * one.mean():.1f} ± {196 * one.std() / len(one) ** 0.5:.1f}" for one in gains
        ]
        print(f"| `{name}` | {model} | {' | '.join(cells)} | {seconds:.0f} |", flush=True)

    _, seconds = fitted(data, home / "fit", dev=data.test, eval_size=given.events)
    show("`fit`", lists_of(home / "fit", histories, exclude_seen), seconds)
    if given.rectools:
        task = {"train": train, "histories": histories, "exclude_seen": exclude_seen}
        answer = sasrec(given.rectools, home, **task, seconds=10 * seconds)
        best = f"epoch {np.argmax(answer['epochs']) + 1} of {len(answer['epochs'])}"
        show(f"SASRec, {best}", answer["lists"], answer["seconds"])
    seconds = copy_head(name, data, home)
    show("Copy head", lists_of(home / "copy", histories, exclude_seen), seconds)


if __name__ == "__main__":
    flags = {"rectools": {"help": "the Python of an environment with RecTools"}}
    flags["events"] = {"type": int, "default": 4_000, "help": "how many test events are asked"}
    with options(__doc__, "code", **flags) as given:
        print("| Data | Model | hit@1 | hit@20 | MRR@20 | CPU-s |\n" + "| --- " * 6 + "|")
        for name in given.sets:
            compare(name, given)
