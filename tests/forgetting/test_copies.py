"""Optimizers that wrap others, keep copies of the weights, or pack their state."""

import copy

import pytest
import torch
from torch import optim
from torch.optim.swa_utils import AveragedModel

from dualprocess import Forgetting, InputError
from tests.forgetting.models import Plain, drawn, others, train

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
KEEP = [0, 7, 8]
RESET = others(KEEP)


class Wrapper:
    def __init__(self, *inner):
        self.inner, self.state = list(inner), {}
        self.param_groups = [group for one in inner for group in one.param_groups]

    def step(self):
        for one in self.inner:
            one.step()

    def zero_grad(self):
        for one in self.inner:
            one.zero_grad()


class Lookahead(Wrapper):
    """Each period ends by going halfway back to slow weights, which it keeps in the given place."""

    def __init__(self, model, place, period=4, rate=1e-3):
        super().__init__(optim.AdamW(model.parameters(), lr=rate))
        self.period = period
        slow = {parameter: parameter.detach().clone() for parameter in model.parameters()}
        self.steps, self.pairs = 0, lambda: slow.items()
        if place == "state":
            self.state = {parameter: {"slow": kept} for parameter, kept in slow.items()}
        elif place == "attribute":
            self.slow = [list(slow.values())]

    @torch.no_grad()
    def step(self):
        super().step()
        self.steps += 1
        if self.steps % self.period == 0:
            for parameter, slow in self.pairs():
                parameter.data.copy_(slow.lerp_(parameter, 0.5))


@pytest.mark.parametrize("place", ["state", "attribute"])
@pytest.mark.parametrize("keep", [None, KEEP])
def test_slow_weights_do_not_bring_the_old_table_back(place, keep):
    model = Plain()
    optimizer = Lookahead(model, place)
    train(model, optimizer, 12, Forgetting(model, optimizer, every=6, std=1.0, keep=keep))
    torch.testing.assert_close(model.table.weight[RESET], drawn(6)[RESET], rtol=0, atol=0.01)


def test_slow_weights_of_spared_rows_stay_and_those_of_the_bias_follow():
    model = Plain()
    optimizer = Lookahead(model, "state")
    train(model, optimizer, 2)
    table, bias = (optimizer.state[p]["slow"] for p in (model.table.weight, model.head.bias))
    before = table.clone()
    Forgetting(model, optimizer, every=2, std=1.0, keep=KEEP).before_step(2)
    assert table[KEEP].equal(before[KEEP])
    assert bias[KEEP].all() and not bias[RESET].any()


@pytest.mark.parametrize(("every", "period"), [(1, 4), (6, 4), (50, 5), (50, 40)])
@pytest.mark.parametrize(("std", "rate"), [(1.0, 1e-3), (0.02, 1e-2)])
@pytest.mark.parametrize("given", ["wrapper", "inner"])
def test_a_copy_out_of_sight_is_refused_by_its_outcome(every, period, std, rate, given):
    model = Plain()
    model.table.weight.data *= std
    optimizer = Lookahead(model, "closure", period, rate)
    passed = optimizer if given == "wrapper" else optimizer.inner
    with pytest.raises(InputError, match=r"old rows of table\.weight are coming back"):
        train(model, optimizer, 85, Forgetting(model, passed, every=every, std=std))


def test_a_copy_inside_an_optimizers_own_update_is_refused_too():
    model = Plain()
    slow = model.table.weight.detach().clone()

    class Pulling(optim.SGD):
        def step(self):
            model.table.weight.data.lerp_(slow, 0.1)

    optimizer = Pulling(model.parameters())
    with pytest.raises(InputError, match=r"coming back.*Pulling"):
        train(model, optimizer, 8, Forgetting(model, optimizer, every=5, std=1.0))


def test_a_copy_out_of_sight_follows_once_it_is_named():
    model = Plain()
    optimizer = Lookahead(model, "closure")
    slow = dict(optimizer.pairs())
    train(model, optimizer, 12, Forgetting(model, optimizer.inner, every=6, std=1.0, copies=slow))
    torch.testing.assert_close(model.table.weight, drawn(6), rtol=0, atol=0.01)


def test_a_named_average_follows_however_far_it_lags():
    model = Plain()
    average = copy.deepcopy(model)
    average.table.weight.data.normal_()
    Forgetting(model, None, every=1, std=1.0, copies=average).before_step(1)
    assert average.table.weight.equal(drawn(1))
    with pytest.raises(InputError, match="copies holds no copy"):
        Forgetting(model, None, every=1, std=1.0, copies=[model.hidden]).before_step(1)


@pytest.mark.parametrize("kind", [optim.SGD, optim.Adam, type("Unknown", (optim.Adam,), {})])
def test_learning_the_very_same_rows_again_is_not_taken_for_a_copy(kind):
    model = torch.nn.Embedding(64, 4)
    best = torch.randn(64, 4, generator=torch.Generator().manual_seed(0))
    optimizer = kind(model.parameters(), lr=0.2)
    forgetting = Forgetting(model, optimizer, every=60, std=0.01)
    for step in range(120):
        forgetting.before_step(step)
        (model.weight - best).square().sum().backward()
        optimizer.step()
        optimizer.zero_grad()
    assert (model.weight - best).abs().max() < 0.2


@pytest.mark.parametrize("rate", [1e-3, 0.1])
def test_learning_the_table_again_is_not_taken_for_a_copy(rate):
    model = Plain()
    model.table.weight.data *= 0.02
    optimizer = Wrapper(optim.AdamW(model.parameters(), lr=rate, weight_decay=0.5))
    forgetting = Forgetting(model, optimizer, every=100, std=0.02)
    train(model, optimizer, 135, forgetting)
    assert forgetting._watch is not None


def test_an_average_inside_the_model_follows():
    model = Plain()
    model.average = AveragedModel(Plain())
    Forgetting(model, optim.SGD(model.parameters()), every=1, std=1.0, tables="table").before_step(
        1
    )
    assert model.average.module.table.weight.equal(drawn(1))


def test_an_equal_model_in_the_same_optimizer_is_no_copy():
    model, other = Plain(), Plain()
    optimizer = optim.SGD([*model.parameters(), *other.parameters()])
    Forgetting(model, optimizer, every=1, std=1.0).before_step(1)
    assert other.table.weight.equal(Plain().table.weight)


def test_step_sizes_stay_under_a_step_count_that_the_group_keeps():
    model = Plain()
    optimizer = optim.AdamW(model.parameters())
    train(model, optimizer, 2)
    state = optimizer.state[model.table.weight]
    optimizer.param_groups[0]["step"] = state.pop("step")
    Forgetting(model, optimizer, every=2, std=1.0).before_step(2)
    assert state["exp_avg_sq"].all() and not state["exp_avg"].any()


def test_state_is_cleared_in_an_optimizer_inside_another():
    model = Plain()
    adamw = optim.AdamW([model.table.weight, model.head.bias])
    both = Wrapper(optim.SGD(model.hidden.parameters()), adamw)
    train(model, both, 2)
    Forgetting(model, both, every=2, std=1.0).before_step(2)
    assert not adamw.state[model.table.weight]["exp_avg"].any()


def test_a_wrappers_unknown_state_is_refused():
    model = Plain()
    optimizer = Wrapper(optim.SGD(model.parameters()))
    optimizer.state[model.table.weight] = {"drift": torch.ones_like(model.table.weight)}
    with pytest.raises(InputError, match=r"Wrapper's state \['drift'\]"):
        Forgetting(model, optimizer, every=1, std=1.0).before_step(1)
    assert optimizer.state[model.table.weight]["drift"].all()


class Quantized(torch.Tensor):
    """Like torchao's state, it can be read and written only as a whole."""

    def __new__(cls, values):
        self = torch.Tensor._make_wrapper_subclass(cls, values.shape)
        self.codes = values
        return self

    def dequantize(self):
        return self.codes.clone()

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        if func is torch.ops.aten.copy_.default:
            args[0].codes.copy_(args[1])
        elif func is not torch.ops.aten.detach.default:
            raise NotImplementedError(func)
        return cls(args[0].codes)


@pytest.mark.parametrize("keep", [[], KEEP])
def test_quantized_state_is_cleared(keep):
    model = Plain()
    optimizer, momentum = optim.AdamW(model.parameters()), torch.ones_like(model.table.weight)
    optimizer.state[model.table.weight]["exp_avg"] = Quantized(momentum)
    Forgetting(model, optimizer, every=1, std=1.0, keep=keep).before_step(1)
    assert momentum.any(dim=1).nonzero()[:, 0].tolist() == keep


def test_paged_state_is_cleared_in_place_and_its_code_book_is_not():
    model = Plain()
    optimizer = optim.AdamW(model.parameters())
    codes = torch.ones_like(model.table.weight, dtype=torch.uint8)
    state = optimizer.state[model.table.weight]
    state.update(step=3, state1=codes, absmax1=torch.ones(2), qmap1=torch.ones(256))
    Forgetting(model, optimizer, every=1, std=1.0).before_step(1)
    assert state["state1"] is codes and not codes.any()
    assert state["step"] == 0 and not state["absmax1"].any() and state["qmap1"].all()


def test_an_optimizer_that_infers_its_rate_from_the_distance_moved_is_refused():
    model = Plain()
    optimizer = optim.SGD([{"params": model.parameters(), "d": 1e-6}])
    with pytest.raises(InputError, match="SGD infers its learning rate"):
        Forgetting(model, optimizer, every=1, std=1.0)
