"""What a reset writes, and when."""

import random
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

from dualprocess import Forgetting
from dualprocess.forgetting import core
from tests.forgetting.models import VOCAB, Operations, Plain, changed, drawn, others, train, weights

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def forgetting_for(model, **options):
    return Forgetting(model, torch.optim.AdamW(model.parameters()), **options)


def test_follows_the_reference_for_any_options(monkeypatch):
    rng = random.Random(0)
    for _ in range(60):
        vocab, width = rng.randint(2, 90), rng.randint(1, 70)
        padding = rng.choice([None, rng.randrange(vocab)])
        keep = rng.sample(range(vocab), rng.randrange(vocab))
        std, seed, step = rng.uniform(0.01, 2), rng.randrange(2**40), rng.randint(1, 10**6)
        monkeypatch.setattr(core, "_CPU_CHUNK", rng.choice([1, 100, 10**6]))
        model = Plain(vocab=vocab, width=width, padding_idx=padding)
        before = weights(model)

        assert forgetting_for(model, every=1, std=std, keep=keep, seed=seed).before_step(step)

        table = drawn(step, std=std, seed=seed, shape=(vocab, width), padding=padding)
        table[keep] = before["table.weight"][keep]
        bias = torch.zeros(vocab)
        bias[keep] = before["head.bias"][keep]
        assert model.table.weight.equal(table)
        assert model.head.bias.equal(bias)
        assert changed(model, before) <= {"table.weight", "head.bias"}


def test_values_are_independent_normals():
    model = nn.Embedding(1000, 200)
    tables = []
    for seed, step in [(0, 1), (0, 2), (1, 1)]:
        forgetting_for(model, every=1, std=0.5, seed=seed).before_step(step)
        tables.append(model.weight.detach().clone())
    assert tables[0].std() == pytest.approx(0.5, abs=0.005)
    assert (tables[0].abs() < 0.5).float().mean() == pytest.approx(0.6827, abs=0.005)
    tables += [tables[0].roll(1, 0), tables[0].roll(1, 1)]
    correlations = torch.stack(tables).flatten(1).corrcoef() - torch.eye(5)
    assert correlations.abs().max() < 0.012


def test_resets_inside_the_window_only():
    model = Plain()
    forgetting = forgetting_for(model, every=3, start=3, until=12, std=1.0)
    for step in range(16):
        before = weights(model)
        assert forgetting.before_step(step) is (step in (6, 9))
        assert bool(changed(model, before)) is (step in (6, 9))


def test_once_per_step():
    model = Plain()
    forgetting = forgetting_for(model, every=2, std=1.0)
    assert forgetting.before_step(2)
    nn.init.ones_(model.table.weight)
    assert not forgetting.before_step(2)
    assert model.table.weight.eq(1).all()


def test_writes_in_place_and_leaves_the_global_generator():
    model = Plain()
    parameter, address, state = (
        model.table.weight,
        model.table.weight.data_ptr(),
        torch.get_rng_state(),
    )
    assert forgetting_for(model, every=1, std=1.0).before_step(1)
    assert model.table.weight is model.head.weight is parameter
    assert parameter.data_ptr() == address
    assert torch.get_rng_state().equal(state)


@pytest.mark.parametrize("keep", [None, [1]])
def test_steps_without_a_reset_do_no_tensor_work(keep):
    model = Plain()
    optimizer = torch.optim.AdamW(model.parameters())
    forgetting = Forgetting(model, optimizer, every=5, std=1.0, keep=keep)
    for step in range(12):
        with Operations() as operations:
            forgetting.before_step(step)
        assert bool(operations.sizes) is (step in (5, 10))
        train(model, optimizer, range(step, step + 1))
    forgetting.remove()
    assert not optimizer._optimizer_step_pre_hooks and not optimizer._optimizer_step_post_hooks


def test_memory_is_bounded():
    model = nn.Embedding(8192, 256)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    forgetting = Forgetting(model, optimizer, every=1, std=1.0, keep=[0])
    model.weight.grad = torch.ones_like(model.weight)
    optimizer.step()
    with Operations() as operations:
        forgetting.before_step(1)
        optimizer.step()
    assert 0 < max(operations.sizes) <= model.weight.numel() / 8


@pytest.mark.parametrize(
    "keep",
    [[3, 4, 4], {3, 4}, range(3, 5), torch.tensor([[4], [3]]), np.array([3, 4]), iter((3, 4))],
    ids=lambda keep: type(keep).__name__,
)
def test_keep_is_any_collection(keep):
    model = Plain()
    before = model.table.weight.detach().clone()
    forgetting_for(model, every=1, std=1.0, keep=keep).before_step(np.int64(1))
    assert model.table.weight[3:5].equal(before[3:5])
    assert model.table.weight[others([3, 4])].equal(drawn(1)[others([3, 4])])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_other_precisions_get_the_rounded_values(dtype):
    model = Plain().to(dtype)
    optimizer = torch.optim.AdamW(model.parameters(), eps=1e-4)
    forgetting = Forgetting(model, optimizer, every=2, std=0.02, keep=[0])
    train(model, optimizer, 2, forgetting)
    forgetting.before_step(2)
    assert model.table.weight[1:].equal(drawn(2, std=0.02)[1:].to(dtype))
    train(model, optimizer, range(2, 4), forgetting)
    assert model.table.weight.isfinite().all()


def test_several_tables_each_with_its_own_draw_and_keep():
    model = nn.ModuleDict(
        {
            "users": nn.Embedding(20, 4),
            "films": nn.EmbeddingBag(VOCAB, 4, padding_idx=5),
            "hours": nn.Embedding(24, 4),
        }
    )
    model.tags = nn.Parameter(torch.ones(9, 3))
    before = weights(model)
    tables = ["users", model["films"], model.tags]
    keep = {"films": [30], model["users"]: [2]}
    forgetting_for(model, every=1, std=1.0, tables=tables, keep=keep).before_step(1)

    users = drawn(1, stream="reset/0", shape=(20, 4))
    films = drawn(1, stream="reset/1", shape=(VOCAB, 4), padding=5)
    users[2], films[30] = before["users.weight"][2], before["films.weight"][30]
    assert model["users"].weight.equal(users)
    assert model["films"].weight.equal(films)
    assert model.tags.equal(drawn(1, stream="reset/2", shape=(9, 3)))
    assert "hours.weight" not in changed(model, before)


def test_init_is_one_for_a_default_embedding():
    model = Plain(padding_idx=0)
    forgetting_for(model, every=1, std="init").before_step(1)
    assert model.table.weight.equal(drawn(1, padding=0))


@pytest.mark.slow
def test_importing_loads_torch_alone():
    code = """
import sys, dualprocess
assert "torch" not in sys.modules
import torch
before = {name.partition(".")[0] for name in sys.modules}
from dualprocess import Forgetting, Monitor, ProbabilisticForgetting, frequent_tokens
print(sorted({name.partition(".")[0] for name in sys.modules} - before - sys.stdlib_module_names))
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout.strip() == "[]", result.stderr
