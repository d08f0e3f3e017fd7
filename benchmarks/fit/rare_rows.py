"""Does forgetting help the path in weights? Trains it alone, and scores the training file's end.

    python benchmarks/fit/rare_rows.py tmall --data data

Rare rows are those of the items that make up the last fifth of the events. They are drawn again
every ten steps, either in the first epoch or all the time. `--tiny` runs on a few generated lines.
"""

import numpy as np
import torch
from splits import options, split

from dualprocess.streams import learning, metrics, weights
from dualprocess.streams.log import EventLog
from dualprocess.streams.model import ItemNumbers


def scores(events, cut, forgetting_epochs):
    train, held_out = events.histories(0, cut), events.histories(cut, len(events.items))
    uses = np.bincount(events.items[events.clock < cut])
    by_use = np.argsort(uses, kind="stable")
    rare = torch.from_numpy(by_use[uses[by_use].cumsum() <= cut / 5])
    model, random = weights.Weights(), np.random.default_rng(0)
    model.grow(len(uses), random)
    for epoch in range(learning.EPOCHS):
        for step, _ in enumerate(model.train(train, random)):
            if epoch < forgetting_epochs and step % 10 == 0:
                drawn = random.normal(0, weights.INITIAL_STD, (len(rare), weights.WIDTH))
                model.tensors["rows"][rare] = torch.from_numpy(drawn).float()
                model.tensors["rows_squares"][rare] = 0
    embeddings = model.frozen()
    rows, _ = embeddings.best(embeddings.vectors(held_out), 20)
    right = (rows == held_out.targets[:, None]) & embeddings.has_row(rows)
    gains = metrics.gains(np.where(right.any(1), right.argmax(1) + 1, metrics.MISS))
    kinds = (np.ones(len(right), bool), ~held_out.target_is_repeat())
    return [
        f"{gains['hit@20'][kind].mean():.2%} / {gains['mrr@20'][kind].mean():.2%}" for kind in kinds
    ]


if __name__ == "__main__":
    with options(__doc__, "tmall") as given:
        print(
            "| Data | Rare rows are redrawn | hit@20 / MRR@20 | On first uses |\n"
            + "| --- " * 4
            + "|"
        )
        for name in given.sets:
            lines, _ = split(name, given).sequences()
            items = np.array(ItemNumbers().number(item for line in lines for item in line)[0])
            groups = np.repeat(np.arange(len(lines)), list(map(len, lines)))
            events = EventLog(items, groups, np.full(len(items), np.nan), groups).sequences()
            for when, epochs in {
                "Never": 0,
                "In the first epoch": 1,
                "Always": learning.EPOCHS,
            }.items():
                cells = scores(events, len(items) * 9 // 10, epochs)
                print(f"| `{name}` | {when} | {' | '.join(cells)} |", flush=True)
