from dataclasses import replace

import pytest
import torch

from dualprocess.synthetic.engines.plain import PlainEngine
from dualprocess.synthetic.run import Run
from dualprocess.synthetic.stack import Stack
from tests.synthetic.runs import CPU, SHAPE


@pytest.fixture(scope="module")
def sentences():
    """As the task gives them, and as a run with aliases reads them."""
    stack = Stack([Run(shape=replace(SHAPE, batch=500)).using(alias=0.02)], CPU)
    work = stack.work(100)
    seen = torch.cat([work.inputs[0, ..., :4], work.targets[0].view(100, 500, 3)], -1)
    return stack.tasks[0], stack.tasks[0].batches(range(100), 500).flatten(0, 1), seen.flatten(0, 1)


def test_renaming_keeps_which_tokens_are_the_same(sentences):
    task, true, seen = sentences
    assert torch.equal(true[:, None] == true[..., None], seen[:, None] == seen[..., None])
    assert torch.equal(true == task.copula, seen == task.copula)
    assert seen[seen != true].unique().tolist() == [*range(task.tokens, task.tokens + 64)]


def test_a_sentence_is_renamed_whole_or_not_at_all(sentences):
    _, true, seen = sentences
    assert (seen != true).sum(1).unique().tolist() == [0, 6]


@pytest.mark.parametrize("rank", [1, 2, 4])
def test_the_rarest_token_sets_the_chance(sentences, rank):
    task, true, seen = sentences
    weights = torch.arange(1, task.ranks + 1) ** -task.alpha
    share = (weights[rank] / weights.sum() / 2).item()
    rarest = (true % task.ranks).where(true != task.copula, 0).amax(1)
    renamed = (seen != true).any(1)[rarest == rank].float().mean()
    assert renamed.item() == pytest.approx(0.02 / (0.02 + share), rel=0.1)


def test_only_the_spare_rows_are_redrawn_at_every_step():
    stack = Stack([Run(shape=SHAPE, lr=1e-9).using(alias=0.02, init_std=0.5)], CPU)
    tables = []
    for stack.step in range(2):
        PlainEngine(stack).train(stack.work(1))
        tables.append(stack.layout.views(stack.weights[0])["table"].clone())
    moved = (tables[0] - tables[1]).norm(dim=1) > 1e-3
    assert moved.tolist() == [False] * 112 + [True] * 64
    assert tables[1][112:].std() == pytest.approx(0.5, rel=0.1)
