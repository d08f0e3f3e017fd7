"""RecTools' SASRec, for peers.py. It runs in an environment of its own, with `rectools[torch]`.

It gets a budget of CPU-seconds. After each epoch it is scored on the last events of some training
sequences, which it is not trained on, and its best weights are kept. That scoring is free.
"""

import copy
import json
import sys
import time
from pathlib import Path

import pandas as pd
from pytorch_lightning import Callback, Trainer, seed_everything
from rectools.dataset import Dataset
from rectools.models import SASRecModel

LENGTH = 30


def dataset(sequences):
    rows = [(user, item, at) for user, line in enumerate(sequences) for at, item in enumerate(line)]
    events = pd.DataFrame(rows, columns=["user_id", "item_id", "datetime"])
    return Dataset.construct(
        events.assign(datetime=pd.to_datetime(events["datetime"], unit="s"), weight=1)
    )


def recommend(model, histories, exclude_seen):
    known = set(model.data_preparator.get_known_item_ids())
    read = [[item for item in line if item in known] for line in histories]
    users = [user for user, line in enumerate(read) if line]
    found = model.recommend(users, dataset(read), k=20, filter_viewed=exclude_seen)
    lists = found.groupby("user_id")["item_id"].agg(list)
    return [lists.get(user, []) for user in range(len(histories))]


class Budget(Callback):
    def __init__(self, seconds, score):
        self.left, self.score, self.best, self.weights, self.epochs = seconds, score, -1, None, []

    def __deepcopy__(self, memo):  # RecTools trains with a copy of the trainer.
        return self

    def on_train_epoch_start(self, trainer, module):
        self.started = time.process_time()

    def on_train_epoch_end(self, trainer, module):
        self.left -= time.process_time() - self.started
        trainer.should_stop = self.left <= 0
        self.epochs.append(round(self.score(), 4))
        if self.epochs[-1] > self.best:
            self.best, self.weights = self.epochs[-1], copy.deepcopy(module.state_dict())
        module.train()


def main():
    folder = Path(sys.argv[1])
    task = json.loads((folder / "task.json").read_text())
    seed_everything(0)
    train = task["train"]
    held = [at for at, line in enumerate(train) if len(line) > 2][::-1][:1_000]
    targets = [train[at].pop() for at in held]

    def score():
        model.is_fitted = True
        lists = recommend(model, [train[at] for at in held], task["exclude_seen"])
        return sum(target in best for target, best in zip(targets, lists, strict=True)) / len(held)

    budget = Budget(task["seconds"], score)
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    model = SASRecModel(
        n_factors=64,
        n_heads=2,
        session_max_len=LENGTH,
        loss="sampled_softmax",
        n_negatives=64,
        lr=3e-3,
        get_trainer_func=lambda: Trainer(
            max_epochs=10_000, callbacks=[budget], accelerator="cpu", **quiet
        ),
    )
    model.fit(dataset(train))
    model.lightning_model.load_state_dict(budget.weights)
    lists = recommend(model, task["histories"], task["exclude_seen"])
    answer = {"lists": lists, "seconds": task["seconds"] - budget.left, "epochs": budget.epochs}
    (folder / "answer.json").write_text(json.dumps(answer))
