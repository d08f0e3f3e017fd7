"""A plain loop, with the things that real ones add."""

import copy

import pytest
import torch
from torch import optim

from dualprocess import Forgetting, ProbabilisticForgetting
from tests.forgetting.models import Plain, batch, changed, drawn, tiny, train, weights

OPTIONS = {"every": 3, "std": 0.5, "keep": [1, 2]}


def run(model, forward=None, micro_batches=1, forget=True):
    forward = model if forward is None else forward
    optimizer = optim.AdamW(model.parameters(), lr=0.01)
    forgetting = Forgetting(forward, optimizer, **OPTIONS)
    resets = []
    for step in range(8):
        for ids in batch(step).chunk(micro_batches):
            if forget and forgetting.before_step(step):
                resets.append(step)
            (forward(ids) / micro_batches).backward()
        optimizer.step()
        optimizer.zero_grad()
    assert resets == [3, 6] * forget
    return model.state_dict()


def test_gradient_accumulation():
    torch.testing.assert_close(run(Plain(), micro_batches=2), run(Plain()))
    assert not run(Plain(), forget=False)["table.weight"].allclose(run(Plain())["table.weight"])


@pytest.mark.slow
def test_model_that_was_compiled_and_run_beforehand():
    model = Plain()
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    plain_loss = compiled(batch(0))
    with ProbabilisticForgetting(compiled, p=1, std=1.0)(batch(0), 0):
        assert compiled(batch(0)) == model(batch(0)) != plain_loss
    torch.testing.assert_close(run(model, compiled), run(Plain()))


@pytest.mark.slow
def test_optimizer_step_that_was_compiled_before_the_first_reset():
    model = Plain()
    optimizer = optim.AdamW(model.parameters(), lr=0.01)
    forgetting = Forgetting(model, optimizer, **OPTIONS)
    update = torch.compile(lambda: optimizer.step(), backend="eager")
    for step in range(8):
        forgetting.before_step(step)
        model(batch(step)).backward()
        update()
        optimizer.zero_grad()
    torch.testing.assert_close(model.state_dict(), run(Plain()))


def test_an_enclosing_autocast_does_not_reuse_the_old_table():
    model, reference = Plain(), Plain()
    reference.table.weight.data.copy_(drawn(1))
    forgetting = Forgetting(
        model, optim.SGD(model.parameters()), every=1, std=1.0, reset_bias=False
    )
    with torch.autocast("cpu", torch.bfloat16):
        model(batch(0))
        forgetting.before_step(1)
        assert model.logits(batch(0)).equal(reference.logits(batch(0)))


@pytest.mark.parametrize("stop", [2, 3, 4])
@pytest.mark.parametrize("extra", [{"keep": None}, {"table_lr": lambda age: 0.1 / (age + 1)}])
@pytest.mark.parametrize("saved_after_reset", [False, True])
def test_resuming_needs_no_saved_state(stop, extra, saved_after_reset):
    def start():
        model = tiny("bert")
        optimizer = optim.AdamW(model.parameters(), lr=0.01)
        return model, optimizer, Forgetting(model, optimizer, **{**OPTIONS, **extra})

    model, optimizer, forgetting = start()
    train(model, optimizer, stop, forgetting)
    if saved_after_reset:
        forgetting.before_step(stop)
    saved = copy.deepcopy((model.state_dict(), optimizer.state_dict()))
    train(model, optimizer, range(stop, 8), forgetting)

    resumed, optimizer, forgetting = start()
    resumed.load_state_dict(saved[0])
    optimizer.load_state_dict(saved[1])
    train(resumed, optimizer, range(stop, 8), forgetting)
    assert not changed(resumed, weights(model))
