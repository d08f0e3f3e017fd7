"""The lab against stock transformers, torch's AdamW and the library's `Forgetting`."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from dualprocess import Forgetting
from dualprocess.common import schedule
from dualprocess.forgetting import core
from dualprocess.synthetic import Task
from dualprocess.synthetic.engines.plain import PlainEngine
from dualprocess.synthetic.exporting import to_transformers
from dualprocess.synthetic.model import Dropout, hidden_states, output_loss
from dualprocess.synthetic.run import Run
from dualprocess.synthetic.stack import Stack
from dualprocess.synthetic.tuning.study import _call
from tests.synthetic.runs import CPU, SHAPE, native, runs_of

STEPS = 12


def stock_training(run, make_forgetting=None):
    stack = Stack([run], CPU)
    model = to_transformers(run.shape, stack.layout.views(stack.weights[0])).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=run.lr, weight_decay=run.weight_decay)
    task = Task(vocab=run.shape.vocab, alpha=run.alpha, seed=run.seed)
    reset = run.method.reset
    forgetting = reset and Forgetting(
        model,
        optimizer,
        every=reset.every,
        start=reset.start,
        until=reset.until,
        std=reset.reset_std,
        keep=task.keep(reset.keep_top) if reset.keep_special else None,
        reset_bias=reset.reset_bias,
        reset_optimizer=reset.reset_optimizer and not reset.restart_optimizer,
        seed=run.seed,
    )
    if make_forgetting:
        forgetting = make_forgetting(model, optimizer, task)
    losses = []
    for step in range(STEPS):
        if forgetting and forgetting.before_step(step) and reset.restart_optimizer:
            optimizer.state.clear()
        batch = task.batch(step, run.shape.batch)
        if run.shape.causal:
            start, answer = batch["input_ids"][:, -1:], batch["labels"][:, 4:]
            logits = model(torch.cat([start, batch["input_ids"][:, :4], answer[:, :2]], 1)).logits
            loss = F.cross_entropy(logits[:, 4:].flatten(0, 1), answer.flatten())
        else:
            loss = model(**batch).loss
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return torch.tensor(losses), model


@pytest.fixture(scope="module", params=[False, True], ids=["masked", "causal"])
def stock(request):
    runs = runs_of(replace(SHAPE, causal=request.param))
    return runs, [stock_training(run) for run in runs]


ENGINES = {
    "plain": PlainEngine,
    "stacked": lambda stack: PlainEngine(stack, together=True),
    "native": native,
}


@pytest.mark.slow
@pytest.mark.parametrize("engine", ENGINES)
def test_follows_stock_training_step_for_step_across_resets(stock, engine):
    runs, references = stock
    stack = Stack(runs, CPU)
    losses = ENGINES[engine](stack).train(stack.work(STEPS))
    for index, (expected, model) in enumerate(references):
        torch.testing.assert_close(losses[index], expected, rtol=1e-5, atol=0)
        ours = to_transformers(stack.shape, stack.layout.views(stack.weights[index]))
        # One step moves a weight by up to 1e-3.
        torch.testing.assert_close(ours.state_dict(), model.state_dict(), rtol=0, atol=5e-5)


@pytest.mark.parametrize(
    "change",
    [{"reset_optimizer": False}, {"reset_bias": False}, {"until": 4}, {"restart_optimizer": True}],
)
def test_the_comparison_notices_a_different_reset(stock, change):
    runs, references = stock
    stack = Stack([runs[2].using(**change)], CPU)
    losses = PlainEngine(stack).train(stack.work(STEPS))
    assert not torch.allclose(losses[0], references[2][0], rtol=1e-5, atol=0)


@pytest.mark.parametrize("engine", ["plain", "native"])
def test_the_bound_on_steps_ends_when_the_librarys_does(engine, monkeypatch):
    def train(memory):
        monkeypatch.setattr(schedule, "_ADAMS_MEMORY", memory)
        stack = Stack(runs_of(SHAPE, [{"every": 2, "until": 3}]), CPU)
        return ENGINES[engine](stack).train(stack.work(STEPS))[0], stock_training(stack.runs[0])[0]

    (short, expected), (long, _) = train(3), train(1000)
    torch.testing.assert_close(short, expected, rtol=1e-5, atol=0)
    assert not torch.allclose(short, long, rtol=1e-5, atol=0)


@pytest.mark.parametrize("engine", ["plain", "native"])
@pytest.mark.parametrize("keep_top", [0, 5])
def test_a_reset_is_the_one_in_the_librarys_core(engine, keep_top):
    """At a rate of 0, a step changes nothing but what its reset does."""
    run = Run(shape=SHAPE, lr=0.0, seed=3).using(every=2, keep_top=keep_top)
    stack = Stack([run], CPU)
    views = stack.layout.views(stack.weights[0])
    views["bias"].fill_(1)
    table, bias = views["table"].clone(), views["bias"].clone()
    ENGINES[engine](stack).train(stack.work(3))

    kept = torch.tensor(stack.tasks[0].keep(keep_top))
    tables = [core.Table(table, std=1.0, kept=kept), core.Table(bias, std=0.0, kept=kept)]
    assert core.before_step(tables, run.method.reset.schedule, step=2, seed=3)
    torch.testing.assert_close([views["table"], views["bias"]], [table, bias], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("flags", [{"every": 3, "until": 7}, {"every": 2, "reset_std": 0.02}])
def test_the_call_that_tune_prints_trains_as_the_run_that_it_measured(flags):
    (run,) = runs_of(SHAPE, [flags])

    def pasted(model, optimizer, task):
        names = {"Forgetting": Forgetting, "special_ids": task.keep()}
        return eval(_call(run.method.reset), names | {"model": model, "optimizer": optimizer})

    stack = Stack([run], CPU)
    losses = PlainEngine(stack).train(stack.work(STEPS))
    torch.testing.assert_close(losses[0], stock_training(run, pasted)[0], rtol=1e-5, atol=0)


def test_dropout_acts_where_stock_bert_has_it(monkeypatch):
    shape = replace(SHAPE, dropout=0.3)
    stack = Stack([Run(shape=shape)], CPU)
    work, w = stack.work(1), stack.layout.views(stack.weights)
    step = torch.tensor(0, dtype=torch.int32)
    hidden = hidden_states(
        w, work.inputs[:, 0], stack.layout, Dropout(stack.layout, stack.dropout_keys, step)
    )
    ours = output_loss(hidden, w["table"], w["bias"], work.targets[:, 0])

    masks, kept = Dropout(stack.layout, stack.dropout_keys, step), []

    def dropout(x, p=0.5, training=True, inplace=False):
        assert p == 0.3
        dropped = (
            masks(x[None])[0] if x.ndim == 3 else masks(x.transpose(1, 2)[None])[0].transpose(1, 2)
        )
        kept.append((dropped != 0).float().mean())
        return dropped

    model = to_transformers(shape, stack.layout.views(stack.weights[0])).train()
    model.set_attn_implementation("eager")
    monkeypatch.setattr(F, "dropout", dropout)
    torch.testing.assert_close(ours[0], model(**Task(vocab=100).batch(0, 20)).loss)
    assert kept == pytest.approx([0.7] * 7, abs=0.04)
