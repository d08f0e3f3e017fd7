"""Stages with parameters, batches and losses of their own, and ending on the best step."""

from types import SimpleNamespace

import pytest
import torch

from dualprocess.training import starting
from dualprocess.training.launch import Launch
from dualprocess.training.new_tokens import ClosedVocabulary
from dualprocess.training.plan import RunPlan, Stage, run_row
from tests.training import toy
from tests.training.stops import contents, interrupt, stopping

TABLE, NORM = "model.embed_tokens.weight", "model.norm.weight"


class TableAlone(Stage):
    def parameters(self, model):
        return [model.get_parameter(TABLE)]


class NormToATarget(Stage):
    def parameters(self, model):
        return [model.get_parameter(NORM)]

    def batch(self, step, rows):
        return {"target": torch.tensor(9.0)}

    def loss(self, model, batch):
        return (model.get_parameter(NORM) - batch["target"]).square().mean()


def train(files, out, best=None):
    settings = toy.settings(files, "llama", evals=1)
    launch, config = Launch(settings, out, "cpu"), starting.new_config(settings)

    class Run(RunPlan):
        def cost(self, metrics):
            return None if best is None else abs(metrics["step"] - best)

    def plan():
        data = ClosedVocabulary(settings, launch, causal=True).data()
        shared = {"lr": 0.01, "weight_decay": 0, "data": data}
        stages = [TableAlone(steps=range(3), **shared), NormToATarget(steps=range(3, 8), **shared)]
        evaluator = SimpleNamespace(measure=lambda step: {"loss": 1, "step": step})
        run = Run(
            name="run",
            row=run_row("vanilla", settings, starting.outline(config), data),
            data=data,
            stages=stages,
            start=lambda: starting.new_model(config, data.tokenizer, settings),
            evaluator=lambda model, say: evaluator,
            samples=lambda model: {},
            facts=lambda step: {},
            saves_series=True,
        )
        return [run]

    return launch.train(launch.folder("language", {}, ["model"]), plan)


@pytest.fixture(scope="module")
def whole(files, tmp_path_factory):
    return train(files, tmp_path_factory.mktemp("stages")).path


def test_each_stage_trains_its_parameters_by_its_loss(whole):
    first, second, last = (toy.weights(whole, f"checkpoints/step-{step}") for step in (0, 3, 8))
    assert [name for name in first if not torch.equal(first[name], second[name])] == [TABLE]
    assert [name for name in first if not torch.equal(second[name], last[name])] == [NORM]
    assert last[NORM].tolist() == pytest.approx([1 + 0.01 * (5 + 4 + 3 + 2 + 1) / 5] * 16, 1e-3)


@pytest.mark.parametrize("at", [2, 3, 5])
def test_a_checkpoint_keeps_what_earlier_stages_trained(files, whole, tmp_path, at):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stopping(patch, interrupt, at)
        train(files, tmp_path)
    train(files, tmp_path)
    assert contents(tmp_path) == contents(whole)


@pytest.mark.parametrize("best", [0, 3])
def test_the_best_step_is_saved_even_after_a_stop(files, whole, tmp_path, best):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stopping(patch, interrupt, 5)
        train(files, tmp_path, best)
    assert train(files, tmp_path, best).runs["best_step"].item() == best
    wanted = toy.weights(whole, f"checkpoints/step-{best}")
    torch.testing.assert_close(toy.weights(tmp_path), wanted, rtol=0, atol=0)
