import random
from dataclasses import replace
from math import inf

import pytest
import torch

from dualprocess import InputError
from dualprocess.common.draws import stream_key, uniform
from dualprocess.common.methods import Aliases
from dualprocess.studies import TrainSettings
from dualprocess.synthetic.aliases import aliased
from dualprocess.synthetic.engines.plain import PlainEngine
from dualprocess.synthetic.run import Run
from dualprocess.synthetic.stack import Stack
from dualprocess.synthetic.tasks import task_of
from tests.synthetic.runs import CPU, SHAPE, Echo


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


def renamed_slowly(task, sentence, lots, rate, count):
    """One sentence, from its two uniform draws."""
    if lots[0] >= rate:
        return sentence
    offset = int(lots[1] * count)
    return [
        task.rows + (offset + sentence.index(token)) % count if task.shares[token] < inf else token
        for token in sentence
    ]


@pytest.mark.parametrize("seed", range(6))
def test_a_flat_rate_renames_as_the_slow_rule_does(seed):
    draws = random.Random(seed)
    rate, start, first = draws.choice([0.1, 0.5, 1]), draws.randrange(8), draws.randrange(4)
    run = Run(shape=SHAPE, seed=seed, alpha=draws.uniform(0, 2), task=[Run.task, Echo][seed % 2])
    task, steps = task_of(run), range(first, first + 8)
    true = task.batches(steps, 12, CPU)
    seen = aliased(true, Aliases(alias_rate=rate, alias_start=start), seed, steps, task.shares)
    assert (seen != true).any()
    for step, before, after in zip(steps, true.tolist(), seen.tolist(), strict=True):
        lots = uniform(stream_key(seed, "alias"), step, torch.arange(12), 2).tolist()
        now = rate if step >= start else 0
        assert after == [
            renamed_slowly(task, *pair, now, 64) for pair in zip(before, lots, strict=True)
        ]


@pytest.mark.parametrize("rate", [0.1, 0.3])
def test_a_flat_rate_holds_for_common_and_rare_tokens_alike(rate):
    task = task_of(Run(shape=SHAPE))
    true = task.batches(range(100), 500)
    seen = aliased(true, Aliases(alias_rate=rate), 0, range(100), task.shares)
    assert torch.equal(true[..., None, :] == true[..., None], seen[..., None, :] == seen[..., None])
    assert (seen != true).sum(-1).unique().tolist() == [0, 6]
    rarest = (true % task.ranks).where(true != task.copula, 0).amax(-1)
    for chosen in (rarest == 0, rarest > 20):
        assert (seen != true).any(-1)[chosen].float().mean() == pytest.approx(rate, rel=0.1)


@pytest.mark.parametrize("flags", [{"alias_rate": 0}, {"alias_rate": 1.1}, {"alias_start": 5}])
def test_a_rate_out_of_range_or_a_start_without_a_rate_is_refused(flags):
    with pytest.raises(InputError, match=r"alias.rate"):
        TrainSettings(**flags)
