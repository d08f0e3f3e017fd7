"""A click model that overfits in its second epoch: resetting rare rows, beside weight decay.

    python examples/click_model.py [--rows 60000] [--epochs 5] [--seed 0]

The example makes its own data, so nothing is downloaded. Users, ads and tags are drawn by power
laws, and each has a hidden effect on the odds of a click. Every method is scored on the test rows
at the epoch, and the setting, that the validation rows pick.
"""

import argparse

import torch
from torch import nn

from dualprocess import Forgetting, frequent_tokens

SIZES = {"user": 20_000, "ad": 5_000, "tags": 500}
SCALES = {"user": 0.01, "ad": 0.01, "tags": 0.03}
WIDTH, BATCH, RATE = 16, 500, 1e-2


class ClickModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.tables = nn.ModuleDict(
            {
                "user": nn.Embedding(SIZES["user"], WIDTH, sparse=True),
                "ad": nn.Embedding(SIZES["ad"], WIDTH, sparse=True),
                "tags": nn.EmbeddingBag(SIZES["tags"], WIDTH, sparse=True),
            }
        )
        for name, table in self.tables.items():
            nn.init.normal_(table.weight, std=SCALES[name])
        self.score = nn.Sequential(nn.Linear(3 * WIDTH, 32), nn.ReLU(), nn.Linear(32, 1))

    def forward(self, batch):
        vectors = [table(batch[name]) for name, table in self.tables.items()]
        return self.score(torch.cat(vectors, dim=1))[:, 0]


def impressions(count):
    rows, odds = {}, torch.full((count,), -1.0)
    for name, size in SIZES.items():
        each = 3 if name == "tags" else 1
        ids = (1 / torch.arange(1, size + 1)).multinomial(count * each, True).view(count, each)
        odds += 0.7 * torch.randn(size)[ids].mean(1)
        rows[name] = ids.squeeze(1)
    return rows | {"clicked": odds.sigmoid().bernoulli()}


def part(rows, start, stop):
    return {name: column[start:stop] for name, column in rows.items()}


@torch.no_grad()
def auc(model, rows):
    """The chance that a click scores higher than a miss."""
    clicked = rows["clicked"][model(rows).argsort()]
    misses_below = (1 - clicked).cumsum(0)
    return float(misses_below @ clicked / (clicked.sum() * misses_below[-1]))


def train(decay=0.0, min_count=None):
    """Validation and test AUC after each epoch. With `min_count`, rarer rows are reset."""
    torch.manual_seed(args.seed)
    model = ClickModel()
    optimizers = [
        torch.optim.SparseAdam(model.tables.parameters(), lr=RATE),
        torch.optim.Adam(model.score.parameters(), lr=RATE),
    ]
    forgetting = None
    if min_count is not None:
        keep = {name: frequent_tokens(loader, field=name, min_count=min_count) for name in SIZES}
        forgetting = Forgetting(
            model, optimizers, every=len(loader), tables=model.tables, std=SCALES, keep=keep
        )
    history = []
    for epoch in range(args.epochs):
        for index, chosen in enumerate(torch.randperm(len(loader))):
            if forgetting:
                forgetting.before_step(epoch * len(loader) + index)
            batch = loader[chosen]
            nn.functional.binary_cross_entropy_with_logits(
                model(batch), batch["clicked"]
            ).backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()
            if decay:  # As AdamW does it. SparseAdam has none of its own.
                for weight in model.tables.parameters():
                    weight.data *= 1 - RATE * decay
        history.append((auc(model, validation), auc(model, test)))
    return history


parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--rows", type=int, default=60_000, help="to train on")
parser.add_argument("--epochs", type=int, default=5)
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

torch.manual_seed(args.seed)
rows = impressions(2 * args.rows)
loader = [part(rows, start, start + BATCH) for start in range(0, args.rows, BATCH)]
middle = args.rows * 3 // 2
validation, test = part(rows, args.rows, middle), part(rows, middle, None)

methods = {
    "plain": [{}],
    "weight decay": [{"decay": decay} for decay in (0.3, 1, 3)],
    "reset all rows": [{"min_count": 10 * args.rows}],
    "reset rare rows": [{"min_count": count} for count in (10, 30, 100)],
}
print(f"{'':16}{'picked':>8}  test AUC after each epoch")
for name, settings in methods.items():
    history, setting = max(((train(**one), one) for one in settings), key=lambda run: max(run[0]))
    by_epoch = " ".join(f"{score:.3f}" for _, score in history)
    print(f"{name:16}{max(history)[1]:8.3f}  {by_epoch}  {setting if len(settings) > 1 else ''}")
