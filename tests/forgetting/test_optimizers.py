"""What a reset does to optimizer state."""

from functools import partial

import pytest
import torch
from torch import nn, optim
from transformers import Adafactor

from dualprocess import Forgetting, InputError
from tests.forgetting.models import Plain, batch, drawn, others, train

pytestmark = pytest.mark.filterwarnings("ignore:.*untied head")
KEEP = [0, 7, 8]
RESET = others(KEEP)
ADAMS = {
    "adamw": partial(optim.AdamW, foreach=False),
    "foreach": partial(optim.AdamW, foreach=True),
    "fused": partial(optim.AdamW, fused=True),
    "amsgrad": partial(optim.AdamW, amsgrad=True),
    "adam": partial(optim.Adam, weight_decay=0.1),
}
ADAFACTORS = {
    "adafactor": optim.Adafactor,
    "hf-adafactor": partial(Adafactor, relative_step=False, scale_parameter=False),
}
BY_ROW = {
    **ADAMS,
    **ADAFACTORS,
    "sgd": optim.SGD,
    "momentum": partial(optim.SGD, momentum=0.9),
    "adagrad": partial(optim.Adagrad, initial_accumulator_value=0.1),
    "nadam": optim.NAdam,
    "adamax": optim.Adamax,
    "rmsprop": partial(optim.RMSprop, momentum=0.5, centered=True),
}
ALL = {**BY_ROW, "rprop": optim.Rprop, "asgd": optim.ASGD}
SPARSE = {
    "sparse-adam": optim.SparseAdam,
    "sparse-momentum": partial(optim.SGD, momentum=0.9),
    "sparse-adagrad": optim.Adagrad,
}


def trained(name, steps=3):
    """A model, and its optimizers with the table's first."""
    if name in SPARSE:
        model = Plain(tied=False, sparse=True)
        rest = [*model.hidden.parameters(), *model.head.parameters()]
        optimizers = [SPARSE[name]([model.table.weight], lr=0.01), optim.AdamW(rest)]
    else:
        model = Plain()
        optimizers = [ALL[name](model.parameters(), lr=0.01)]
    train(model, optimizers, steps)
    return model, optimizers


def state_of(optimizer, parameter):
    state = optimizer.state.get(parameter, {})
    tensors = {key: torch.as_tensor(value) for key, value in state.items()}
    # Repeated entries are summed by `coalesce`, as a reset sums them; `to_dense` rounds otherwise.
    return {k: t.coalesce().to_dense() if t.is_sparse else t.clone() for k, t in tensors.items()}


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.parametrize("name", [*ALL, *SPARSE])
def test_whole_table_goes_on_as_under_a_new_optimizer(name):
    def table_after(reset_optimizer, new_optimizer):
        model, optimizers = trained(name)
        hidden = state_of(optimizers[-1], model.hidden.weight)
        flags = {
            "reset_optimizer": reset_optimizer,
            "reset_output": False,
            "reset_bias": name in ALL,
        }
        Forgetting(model, optimizers, every=3, std=1.0, **flags).before_step(3)
        assert_same(state_of(optimizers[-1], model.hidden.weight), hidden)
        if new_optimizer:
            cleared = [model.table.weight] + [model.head.bias] * (name in ALL)
            new = {**ALL, **SPARSE}[name](cleared, lr=0.01)
            for parameter in cleared:
                optimizers[0].state[parameter] = new.state[parameter]
        train(model, optimizers, range(3, 6))
        return model.table.weight

    expected = table_after(reset_optimizer=False, new_optimizer=True)
    assert_same(table_after(reset_optimizer=True, new_optimizer=False), expected)
    if name != "sgd":  # Which has no state.
        assert not table_after(reset_optimizer=False, new_optimizer=False).equal(expected)


def test_state_is_cleared_in_place_and_a_padding_row_is_not_spared():
    model = Plain(padding_idx=0)
    optimizer = optim.AdamW(model.parameters())
    train(model, optimizer, 2)
    state, bias = dict(optimizer.state[model.table.weight]), state_of(optimizer, model.head.bias)
    Forgetting(model, optimizer, every=2, std=1.0, reset_bias=False).before_step(2)
    for key in ("step", "exp_avg", "exp_avg_sq"):
        assert optimizer.state[model.table.weight][key] is state[key]
        assert not state[key].any()
    assert_same(state_of(optimizer, model.head.bias), bias)


@pytest.mark.parametrize("name", [*BY_ROW, *SPARSE])
def test_spared_rows_keep_their_state_and_reset_rows_lose_their_momentum(name):
    model, optimizers = trained(name)
    before = state_of(optimizers[0], model.table.weight)
    forgetting = Forgetting(model, optimizers, every=3, std=1.0, keep=KEEP)
    forgetting.before_step(3)
    for key in before.keys() & {"exp_avg", "momentum_buffer", "grad_avg", "sum"}:
        assert before[key][RESET].any()
        before[key][RESET] = 0.1 if name == "adagrad" else 0
    assert_same(state_of(optimizers[0], model.table.weight), before)
    train(model, optimizers, range(3, 5), forgetting)
    assert model.table.weight.isfinite().all()


@pytest.mark.parametrize("name", ["adamw", "foreach", "fused"])
@pytest.mark.parametrize("closure", [None, "positional", "named"])
def test_selective_forgetting_follows_the_rule_written_out(name, closure):
    model, (optimizer,) = trained(name, steps=0)
    reference, (plain,) = trained(name, steps=0)
    forgetting = Forgetting(model, optimizer, every=3, std=2.0, keep=KEEP)
    for step in range(8):
        forgetting.before_step(step)
        backward = partial(lambda step: model(batch(step)).backward(), step)
        if closure is None:
            backward()
            optimizer.step()
        else:
            optimizer.step(backward) if closure == "positional" else optimizer.step(
                closure=backward
            )
        optimizer.zero_grad()

        if step in (3, 6):
            reference.table.weight.data[RESET] = drawn(step, std=2.0)[RESET]
            reference.head.bias.data[RESET] = 0
        reference(batch(step)).backward()
        for parameter in (reference.table.weight, reference.head.bias) if step >= 3 else ():
            state, age = plain.state[parameter], step % 3 + 1
            floor = (1 - 0.999 ** (step + 1)) / age * parameter.grad**2
            if step in (3, 6):
                state["exp_avg"][RESET] = 0
            moment = state["exp_avg_sq"]
            raised = torch.maximum(moment, floor) if age == 1 else moment * (1 - 1 / age) + floor
            moment[RESET] = raised[RESET]
        plain.step()
        plain.zero_grad()
    assert_same(model.state_dict(), reference.state_dict())


def first_step(make, *, forget=True, sparse=False, scaler=None):
    """Each row's largest move, over the rate, when a long-quiet table's reset rows get loud."""
    torch.manual_seed(0)
    model = nn.Embedding(1000, 8, sparse=sparse)
    optimizer = make(model.parameters(), lr=0.01)
    ids, gradient = torch.arange(1000), torch.full((1000, 8), 1e-3)
    model(ids).backward(gradient)
    optimizer.step()
    optimizer.zero_grad()
    state = optimizer.state[model.weight]
    state["step"] += 9999  # As if that gradient had held for 10,000 steps.
    for key in state.keys() & {"exp_avg_sq", "max_exp_avg_sq"}:
        state[key].fill_(1e-6)

    options = {"keep": range(3, 1000), "reset_optimizer": forget}
    Forgetting(model, optimizer, every=1, std=1.0, **options).before_step(1)
    before = model.weight.detach().clone()
    gradient[:3] = 0.1
    if scaler is None:
        model(ids).backward(gradient)
        optimizer.step()
    else:
        for overflow in (float("inf"), 1):
            optimizer.zero_grad()
            scaler.scale((model(ids) * gradient).sum() * overflow).backward()
            scaler.step(optimizer)
            scaler.update()
    decayed = before * (1 - 0.01 * 0.01) if isinstance(optimizer, optim.AdamW) else before
    return (model.weight.detach() - decayed).abs().amax(dim=1) / 0.01


@pytest.mark.parametrize("name", [*ADAMS, "sparse-adam"])
def test_adam_takes_no_oversized_first_step(name):
    run = partial(first_step, {**ADAMS, **SPARSE}[name], sparse=name in SPARSE)
    guarded, unguarded = run(), run(forget=False)
    assert guarded[:3].tolist() == pytest.approx([0.1] * 3, rel=0.01)  # 1 - beta1.
    assert unguarded[:3].min() > 2.9
    assert guarded[3:].equal(unguarded[3:])


@pytest.mark.parametrize("name", ["adamw", "fused", "amsgrad", "sparse-adam", "adafactor"])
@pytest.mark.parametrize("whisper", [0, 1e-4], ids=["untied", "tied"])
@pytest.mark.parametrize("resumed", [False, True])
def test_a_row_first_used_some_steps_after_its_reset_takes_no_oversized_step(
    name, whisper, resumed
):
    def late_move(**options):
        model = nn.Embedding(1000, 8, sparse=name in SPARSE)
        model.weight.data.normal_(generator=torch.Generator().manual_seed(0))
        optimizer = {**ALL, **SPARSE}[name](model.parameters(), lr=0.01)
        make = partial(Forgetting, model, optimizer, every=2, until=3, std=1.0, keep=range(3, 1000))
        forgetting, gradient = make(**options), torch.full((1000, 8), 1e-3)
        for step, loudness in enumerate([1e-3, 1e-3, whisper, whisper, whisper, 0.1]):
            if resumed and step == 4:
                forgetting.remove()
                forgetting = make(**options)
            forgetting.before_step(step)
            gradient[:3], before = loudness, model.weight.detach().clone()
            model(torch.arange(1000)).backward(gradient)
            optimizer.step()
            optimizer.zero_grad()
            if step == 0:  # As if that gradient had held for 10,000 steps.
                state = optimizer.state[model.weight]
                state["step"] += 9999
                for key in state.keys() & {"exp_avg_sq", "max_exp_avg_sq"}:
                    state[key].fill_(1e-6)
        return float((model.weight.detach() - before)[:3].abs().mean()) / 0.01

    # In the fourth step after the reset. A new Adam would move it by 0.58.
    assert late_move() == pytest.approx(4**0.5 * (1 if name == "adafactor" else 0.1), rel=0.1)
    assert late_move(reset_optimizer=False) > 2.9  # Unbounded.


@pytest.mark.parametrize("age", [1, 2, 10, 100, 999])
def test_a_row_first_used_at_any_age_moves_at_most_as_under_a_new_adam(age):
    def move(*, is_new):
        model = nn.Embedding(2, 1)
        optimizer = optim.Adam(model.parameters(), lr=0.01)
        model.weight.grad = torch.zeros(2, 1)
        if not is_new:  # As after 10,000 steps without a gradient.
            optimizer.step()
            optimizer.state[model.weight]["step"] += 9999
            Forgetting(model, optimizer, every=1, until=2, std=1.0, keep=[1]).before_step(1)
        for _ in range(age - 1):
            optimizer.step()
        before = model.weight[0].item()
        model.weight.grad[0] = 1
        optimizer.step()
        return before - model.weight[0].item()

    assert move(is_new=False) <= move(is_new=True)
    if age >= 100:  # A tighter bound would keep rare rows from learning.
        assert move(is_new=False) > 0.8 * move(is_new=True)


@pytest.mark.parametrize("name", ADAFACTORS)
def test_adafactor_takes_no_oversized_first_step(name):
    guarded, unguarded = first_step(ADAFACTORS[name]), first_step(ADAFACTORS[name], forget=False)
    assert guarded.tolist() == pytest.approx([1] * 1000, abs=0.05)
    assert unguarded[:3].min() > 10


@pytest.mark.parametrize("name", ["adamw", "fused"])
def test_loss_scaling_and_a_skipped_step_change_nothing(name):
    scaled = first_step(ADAMS[name], scaler=torch.amp.GradScaler("cpu"))
    torch.testing.assert_close(scaled, first_step(ADAMS[name]))


def test_table_and_bias_in_different_optimizers():
    model = Plain()
    rest = [*model.hidden.parameters(), model.head.bias]
    optimizers = [optim.SGD(rest, lr=0.1, momentum=0.9), optim.AdamW([model.table.weight])]
    train(model, optimizers, 2)
    Forgetting(model, optimizers, every=2, std=1.0).before_step(2)
    assert not optimizers[0].state[model.head.bias]["momentum_buffer"].any()
    assert not optimizers[1].state[model.table.weight]["exp_avg"].any()
    assert optimizers[0].state[model.hidden.bias]["momentum_buffer"].any()


def test_unknown_state_that_is_shared_is_not_overwritten():
    model, (optimizer,) = trained("adamw")
    quantization_map = torch.ones(256)  # 8-bit optimizers share one among all parameters.
    for state in optimizer.state.values():
        state["qmap"] = quantization_map
    Forgetting(model, optimizer, every=3, std=1.0).before_step(3)
    assert not optimizer.state[model.table.weight]
    assert optimizer.state[model.hidden.weight]["qmap"].all()


def test_state_that_cannot_be_cleared_by_row_is_refused_long_before_the_reset():
    model, (optimizer,) = trained("rprop", steps=0)
    options = {"every": 1000, "std": 1.0, "keep": KEEP}
    with pytest.raises(InputError, match=r"Rprop's state \['prev', 'step_size'\]"):
        train(model, optimizer, 2, Forgetting(model, optimizer, **options))
    assert Forgetting(model, optimizer, **options, reset_optimizer=False).before_step(1000)
