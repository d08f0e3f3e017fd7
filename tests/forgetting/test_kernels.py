"""The native passes of a reset against torch's, bit for bit."""

import shutil
import sys

import pytest
import torch

from dualprocess import Forgetting
from dualprocess.forgetting.tables import kernels
from tests.forgetting.models import Plain, drawn, train

pytestmark = pytest.mark.filterwarnings("ignore:.*untied head")
needs_compiler = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("c++"), reason="needs Linux and a C++ compiler"
)


@pytest.fixture
def calls(monkeypatch):
    """The names of the kernels that ran."""
    names, run = set(), kernels._run
    monkeypatch.setattr(kernels, "_run", lambda name, *rest: (names.add(name), run(name, *rest)))
    monkeypatch.setattr(kernels, "_CHUNK", 200)
    return names


def trained(width, keep, every):
    model = Plain(width=width, tied=False, padding_idx=3)
    optimizer = torch.optim.AdamW(model.parameters())
    train(model, optimizer, 6, Forgetting(model, optimizer, every=every, std=0.3, keep=keep))
    return model.state_dict(), optimizer.state_dict()["state"]


@needs_compiler
@pytest.mark.parametrize("width", [1, 7, 64, 301])
@pytest.mark.parametrize("keep", [None, [0, 7, 8, 36]])
@pytest.mark.parametrize("every", [1, 3])
def test_weights_and_state_equal_torchs(monkeypatch, calls, width, keep, every):
    expected = trained(width, keep, every)
    assert not calls
    monkeypatch.setattr(kernels, "_FEWEST_VALUES", 1)
    torch.testing.assert_close(trained(width, keep, every), expected, rtol=0, atol=0)
    assert calls == {"symmetric", "store", "fill"} | ({"raise_to_squares"} if keep else set())


@needs_compiler
def test_autograd_notices_a_reset_between_its_passes():
    table = torch.zeros(2, 4, requires_grad=True)
    loss = table.square().sum()
    kernels.fill(table.detach(), torch.tensor([1]), 1.0)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_without_a_compiler_torch_does_the_work(monkeypatch, calls):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setattr(kernels, "_library", kernels._library.__wrapped__)
    monkeypatch.setattr(kernels, "_FEWEST_VALUES", 1)
    model = Plain()
    Forgetting(model, torch.optim.SGD(model.parameters()), every=1, std=1.0).before_step(1)
    assert model.table.weight.equal(drawn(1)) and not calls
