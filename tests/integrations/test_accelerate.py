"""Accelerate needs no adapter: its loop is the user's own."""

import pytest
import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader

from dualprocess import Forgetting, ProbabilisticForgetting
from tests.forgetting.models import batch
from tests.integrations import runs


def train(accelerator, *, early=False, save=None, resume=None):
    """`early` makes the forgetting before `prepare` wraps the model and the optimizer."""
    accumulation = accelerator.gradient_accumulation_steps
    step = 0 if resume is None else 3
    inner = runs.model()
    optimizer = runs.optimizer(inner.parameters())
    loader = DataLoader(runs.EXAMPLES[4 * step :], batch_size=4 // accumulation)
    forgetting = Forgetting(inner, optimizer, **runs.FORGET) if early else None
    model, optimizer, loader = accelerator.prepare(inner, optimizer, loader)
    forgetting = forgetting or Forgetting(model, optimizer, **runs.FORGET)
    if resume:
        accelerator.load_state(resume)
    for inputs in loader:
        forgetting.before_step(step)
        with accelerator.accumulate(model):
            accelerator.backward(model(**inputs).loss)
            optimizer.step()
            optimizer.zero_grad()
        if accelerator.sync_gradients:
            step += 1
            if save and step == 3:
                accelerator.save_state(save)
    return inner


@pytest.mark.parametrize("early", [False, True])
@pytest.mark.parametrize("accumulation", [1, 2])
def test_equals_the_plain_loop(accumulation, early):
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=accumulation)
    runs.assert_close(train(accelerator, early=early), runs.plain_loop(forget=runs.FORGET))


@pytest.mark.slow
def test_compiled():
    torch.compiler.reset()
    model = train(Accelerator(cpu=True, dynamo_backend="eager"))
    runs.assert_close(model, runs.plain_loop(forget=runs.FORGET))


def test_mixed_precision():
    model = train(Accelerator(cpu=True, mixed_precision="bf16"))
    runs.assert_near_table(model, runs.plain_loop(forget=runs.FORGET))


def test_resumed_run_ends_with_the_same_weights(tmp_path):
    unbroken = train(Accelerator(cpu=True, gradient_accumulation_steps=2), save=tmp_path)
    resumed = train(Accelerator(cpu=True, gradient_accumulation_steps=2), resume=tmp_path)
    runs.assert_equal(resumed, unbroken)


def test_probabilistic():
    accelerator, model = Accelerator(cpu=True, gradient_accumulation_steps=2), runs.model()
    model, optimizer = accelerator.prepare(model, runs.optimizer(model.parameters()))
    swap = ProbabilisticForgetting(model, **runs.SWAP)
    for step in range(runs.STEPS):
        for ids in batch(step).chunk(2):
            with accelerator.accumulate(model), swap(ids, step):
                accelerator.backward(model(ids, labels=ids).loss)
                optimizer.step()
                optimizer.zero_grad()
    runs.assert_close(model, runs.plain_loop(swap=runs.SWAP))
