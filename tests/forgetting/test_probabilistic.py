import pytest
import torch
from torch import nn, optim

from dualprocess import InputError, ProbabilisticForgetting
from tests.forgetting.models import (
    FAMILIES,
    VOCAB,
    Operations,
    Plain,
    batch,
    changed,
    drawn,
    loss_of,
    tiny,
    weights,
)


@pytest.mark.parametrize("family", FAMILIES)
def test_gradients_are_those_of_a_copy_with_the_rows_replaced(family):
    model, reference, ids = tiny(family).eval(), tiny(family).eval(), batch(0)
    table, before = model.get_input_embeddings().weight, weights(model)
    with ProbabilisticForgetting(model, p=0.5, std=0.3)(ids, 7) as chosen:
        loss = loss_of(model, ids)
        loss.backward()
    assert not changed(model, before)
    assert table.grad is None

    assert loss != loss_of(reference, ids)
    reference.get_input_embeddings().weight.data[chosen] = drawn(7, std=0.3, stream="swap/0")[
        chosen
    ]
    loss_of(reference, ids).backward()
    for mine, theirs in zip(model.parameters(), reference.parameters(), strict=True):
        assert mine is table or mine.grad.equal(theirs.grad)


def test_each_distinct_token_of_the_batch_is_chosen_with_probability_p():
    model = nn.Embedding(4000, 2, padding_idx=0)
    swap = ProbabilisticForgetting(model, std=1.0, keep=range(2, 1000))
    ids = torch.cat([torch.arange(0, 4000, 2), torch.full([500], 1000)])
    before, times = model.weight.detach().clone(), torch.zeros(4000)
    for step in range(200):
        with swap(ids, step) as chosen:
            assert (model.weight != before).any(dim=1).nonzero()[:, 0].equal(chosen)
            times[chosen] += 1
    assert not times[:1000].any() and not times[1::2].any()
    assert times[1000::2].mean() / 200 == pytest.approx(0.1, abs=0.002)
    assert times[1000::2].std() == pytest.approx((200 * 0.1 * 0.9) ** 0.5, rel=0.1)
    assert times[1000] < 40  # Occurring 501 times makes it no likelier.


def test_choice_and_values_depend_on_seed_step_and_token_alone():
    def table(ids, step=1, seed=0):
        model = Plain()
        state = torch.get_rng_state()
        with ProbabilisticForgetting(model, p=0.5, std=1.0, seed=seed)(ids, step):
            assert torch.get_rng_state().equal(state)
            return model.table.weight[:20].detach().clone()

    ids = torch.arange(VOCAB)
    assert table(ids).equal(table(ids[:20].flip(0)))
    assert not table(ids).equal(table(ids, step=2))
    assert not table(ids).equal(table(ids, seed=1))


@pytest.mark.parametrize("update", ["after", "inside", "closure"])
@pytest.mark.parametrize("tied", [True, False])
def test_neither_gradients_nor_decay_nor_old_momentum_change_the_table(update, tied):
    model = Plain(tied=tied)
    optimizer = optim.AdamW(model.parameters(), weight_decay=0.5)
    optimizer.step(lambda: model(batch(9)).backward())
    before, swap = weights(model), ProbabilisticForgetting(model, p=0.3, std="init")
    for step in range(3):
        optimizer.zero_grad(set_to_none=False)
        for ids in batch(step).chunk(2):
            with swap(ids, step):
                if update == "closure":
                    optimizer.step(lambda ids=ids: model(ids).backward())
                else:
                    model(ids).backward()
                if update == "inside":
                    optimizer.step()
        optimizer.step()
    assert changed(model, before) == before.keys() - {"table.weight"}

    optimizer.step(lambda: model(batch(9)).backward())  # Nothing is left behind.
    assert "table.weight" in changed(model, before)


@pytest.mark.parametrize("error", [RuntimeError, KeyboardInterrupt])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_table_is_restored_after_an_exception(error, dtype):
    model = Plain().to(dtype)
    before = weights(model)
    with pytest.raises(error), ProbabilisticForgetting(model, p=1, std=1.0)(batch(0), 0):
        model(batch(0)).backward()
        assert changed(model, before) == {"table.weight"}
        raise error
    assert not changed(model, before)
    assert model.table.weight.grad is None


def test_gradient_checkpointing_recomputes_with_the_same_rows():
    gradients = []
    for checkpointing in (False, True):
        model = tiny("gemma")
        if checkpointing:
            # The method was renamed during transformers 5.
            names = ("activation_checkpointing_enable", "gradient_checkpointing_enable")
            next(getattr(model, name) for name in names if hasattr(model, name))()
        with ProbabilisticForgetting(model, p=0.5, std=1.0)({"input_ids": batch(0)}, 0):
            loss_of(model, batch(0)).backward()
        gradients.append([parameter.grad for parameter in model.parameters()])
    torch.testing.assert_close(*gradients)


def test_does_not_copy_the_table():
    model = nn.Embedding(5000, 16)
    swap = ProbabilisticForgetting(model, p=1, std=1.0)
    with Operations() as operations, swap(torch.arange(10), 0):
        pass
    assert max(operations.sizes) == 10 * 16


@pytest.mark.parametrize(("p", "ids"), [(0, batch(0)), (1, torch.zeros(0, dtype=torch.long))])
def test_nothing_to_swap(p, ids):
    model = Plain()
    before = weights(model)
    with ProbabilisticForgetting(model, p=p, std=1.0)(ids, 0) as chosen:
        assert not len(chosen) and not changed(model, before)


@pytest.mark.parametrize(
    ("p", "ids", "cause"),
    [
        (1.5, batch(0), "p must be at most 1"),
        (0.1, torch.tensor([1, VOCAB]), f"input_ids holds id {VOCAB}, which is out of range"),
        (0.1, torch.tensor([1, -100]), "id -100, which is out of range"),
        (0.1, torch.ones(3), "must be integers"),
        (0.1, {"tokens": batch(0)}, r"no input_ids, only \['tokens'\]"),
    ],
)
def test_bad_input(p, ids, cause):
    with (
        pytest.raises(InputError, match=cause),
        ProbabilisticForgetting(Plain(), p=p, std=1)(ids, 0),
    ):
        pytest.fail("entered the block")
