"""Many tables of sparse ids, reset once an epoch."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn, optim

from dualprocess import Forgetting, InputError, frequent_tokens
from dualprocess.integrations.recipes import ForgettingRecipe
from tests.forgetting.models import drawn

pytestmark = pytest.mark.filterwarnings("error::UserWarning:tests")
ROWS = {"user": 40, "ad": 40, "tags": 20}


class Clicks(nn.Module):
    def __init__(self):
        super().__init__()
        self.fields = nn.ModuleDict(
            {
                "user": nn.Embedding(40, 4, sparse=True),
                "ad": nn.Embedding(40, 4, sparse=True),
                "tags": nn.EmbeddingBag(20, 4, sparse=True),
            }
        )
        self.score = nn.Linear(12, 1)

    def forward(self, batch):
        return self.score(torch.cat([table(batch[name]) for name, table in self.fields.items()], 1))


def kept_rows(model, before):
    return {
        name: (table.weight == before[name]).all(1).nonzero()[:, 0].tolist()
        for name, table in model.fields.items()
    }


def snapshot(model):
    return {name: table.weight.detach().clone() for name, table in model.fields.items()}


@pytest.mark.parametrize(
    "tables",
    [
        lambda model: "fields",
        lambda model: ["fields"],
        lambda model: model.fields,
        lambda model: [model.fields],
        lambda model: dict(model.fields),
        lambda model: model.fields.values(),
        lambda model: nn.ModuleList(model.fields.values()),
    ],
)
def test_each_table_of_a_container_has_its_own_scale_and_spared_rows(tables):
    model = Clicks()
    before = snapshot(model)
    options = {
        "std": {"user": 0.5, "fields.ad": 0.1, model.fields.tags: "init"},
        "keep": {"user": torch.arange(40) < 3, "tags": [7]},
    }
    recipe = ForgettingRecipe(every=1, tables=tables(model), **options)  # As a callback has them.
    recipe.make(model, optim.SparseAdam(model.fields.parameters())).before_step(1)
    assert kept_rows(model, before) == {"user": [0, 1, 2], "ad": [], "tags": [7]}
    for index, (name, std) in enumerate({"user": 0.5, "ad": 0.1, "tags": 1.0}.items()):
        expected = drawn(1, std=std, stream=f"reset/{index}", shape=(ROWS[name], 4))
        assert model.fields[name].weight[8:].equal(expected[8:])


@pytest.mark.parametrize("kind", [torch.tensor, np.array, pd.Series, list])
def test_keep_may_be_a_mask(kind):
    model = Clicks()
    before, mask = snapshot(model), kind([row in (4, 9) for row in range(40)])
    Forgetting(model, None, every=1, std=1, tables="fields", keep={"ad": mask}).before_step(1)
    assert kept_rows(model, before)["ad"] == [4, 9]
    with pytest.raises(InputError, match=r"mask of 40 places, and fields\.tags\.weight has 20"):
        Forgetting(model, None, every=1, std=1, tables="fields", keep=mask)


@pytest.mark.parametrize("kind", [optim.SparseAdam, optim.Adagrad, optim.SGD])
def test_once_an_epoch_with_one_table_kept_whole(kind):
    model, generator = Clicks(), torch.Generator().manual_seed(0)
    shapes = {"user": (8,), "ad": (8,), "tags": (8, 3)}
    loader = [
        {name: torch.randint(ROWS[name], shapes[name], generator=generator) for name in ROWS}
        for _ in range(4)
    ]
    keep = {name: frequent_tokens(loader, field=name, min_count=2) for name in ROWS}
    keep["tags"] = range(20)
    optimizers = [kind(model.fields.parameters(), lr=0.01), optim.Adam(model.score.parameters())]
    forgetting = Forgetting(model, optimizers, every=4, std=0.1, tables=model.fields, keep=keep)
    resets = []
    for step, batch in enumerate(3 * loader):
        before = snapshot(model)
        if forgetting.before_step(step):
            resets.append(step)
            assert kept_rows(model, before) == {name: sorted(keep[name]) for name in ROWS}
        model(batch).square().mean().backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    assert resets == [4, 8]


@pytest.mark.parametrize("kind", [torch.tensor, np.array, pd.Series, list])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"min_count": 2}, [5, 0, 9]),
        ({"min_count": 3}, [5]),
        ({"min_count": 4}, []),
        ({"min_count": 2, "top": 2}, [5, 0]),
        ({"min_count": 2, "ignore": [5]}, [0, 9]),
    ],
)
def test_min_count(kind, options, expected):
    assert frequent_tokens(kind([9, 5, 0, 5, 3, 9, 0, 5]), **options) == expected
