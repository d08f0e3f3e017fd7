"""The core alone: it does what it says, and `Forgetting` runs it."""

import subprocess
import sys

import pytest
import torch
from torch import nn

from dualprocess import Forgetting
from dualprocess.common.schedule import Schedule
from dualprocess.forgetting import core


def trained(forget, steps=7):
    """`forget` takes the table and its optimizer, and returns what to call before each step."""
    torch.manual_seed(0)
    table = nn.Embedding(20, 4, padding_idx=1)
    optimizer = torch.optim.AdamW(table.parameters(), lr=0.1)
    before_step = forget(table, optimizer)
    for step in range(steps):
        before_step(step)
        (table(torch.arange(20)) - 1).square().sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    return table, optimizer


def plain(table, optimizer, **options):
    states = [optimizer.state[table.weight]]
    return core.Table(table.weight.detach(), 0.5, padding=1, optimizer_states=states, **options)


def test_the_core_alone_trains_as_forgetting_does():
    def alone(table, optimizer):
        tables = [plain(table, optimizer)]
        return lambda step: core.before_step(tables, Schedule(2, until=5), step, seed=3)

    def guarded(table, optimizer):
        return Forgetting(table, optimizer, every=2, until=5, std=0.5, seed=3).before_step

    ours, theirs, without = (trained(f)[0].weight for f in (alone, guarded, lambda *_: int))
    assert ours.equal(theirs) and not ours.equal(without)


def test_forgetting_resets_nothing_but_through_the_core(monkeypatch):
    monkeypatch.setattr(core, "before_step", lambda *_: True)
    table, _ = trained(lambda *both: Forgetting(*both, every=2, std=0.5).before_step)
    assert table.weight.equal(trained(lambda *_: int)[0].weight)


@pytest.mark.parametrize("kept", [[], [0, 5]])
def test_spared_rows_keep_their_values_their_momentum_and_the_count(kept):
    table, optimizer = trained(lambda *_: int)
    state, before = optimizer.state[table.weight], table.weight.clone()
    old = {key: value.clone() for key, value in state.items()}
    tables = [plain(table, optimizer, kept=torch.tensor(kept, dtype=torch.long))]
    assert not core.before_step(tables, Schedule(7), 6) and table.weight.equal(before)
    assert core.before_step(tables, Schedule(7), 7)

    assert (table.weight == before).all(1).nonzero()[:, 0].tolist() == sorted([1, *kept])
    assert state["exp_avg"].any(1).nonzero()[:, 0].tolist() == kept
    for key in ("exp_avg_sq", "step"):
        assert state[key].equal(old[key]) if kept else not state[key].any()


def test_a_shard_gets_its_part_of_the_whole_draw():
    whole, shard = torch.zeros(2_000, 8), torch.zeros(10, 3)
    tables = [core.Table(whole, 0.5), core.Table(shard, 0.5, first_row=30, first_column=4)]
    core.before_step(tables, Schedule(1), 1)
    assert shard.equal(whole[30:40, 4:7])
    assert whole.std().item() == pytest.approx(0.5, rel=0.03)


@pytest.mark.slow
def test_the_core_needs_no_guard():
    code = "import sys, dualprocess.forgetting.core; print(*sorted(sys.modules))"
    names = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    inner = {
        name.rpartition(".")[2] for name in names if name.startswith("dualprocess.forgetting.")
    }
    assert inner == {"core", "tables", "kernels"}
