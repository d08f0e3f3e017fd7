"""A run's weights at each evaluation, and its own task."""

from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForMaskedLM

from dualprocess import InputError
from dualprocess.studies import TuneSettings
from dualprocess.synthetic import Task, export, export_task
from dualprocess.synthetic.sweeps import running
from dualprocess.synthetic.tuning.space import vanilla_run
from tests.bare import train
from tests.synthetic.runs import Echo
from tests.synthetic.tiny import TINY, final

KEPT = replace(TINY, seed=3, every=40, until=50, steps=300, evals=3, keep_weights=True)
SHORT = replace(TINY, steps=30, evals=1, seed=2)


@pytest.fixture(scope="module")
def kept(tmp_path_factory):
    return train(KEPT, out=tmp_path_factory.mktemp("kept"))


@pytest.mark.parametrize("step", [0, 33, 130, 300])
def test_each_kept_step_scores_on_the_runs_task_as_in_its_metrics(kept, step):
    saved = dict(kept.metrics.query("step == @step")[["metric", "value"]].to_numpy())
    model = export(kept.path, "temporary", step=step)
    assert model.config.lab_run["std"] == (1 if step > 40 else 0.02)
    assert export_task(kept.path, "temporary").evaluate(model) == saved


def test_kept_weights_are_those_of_a_run_that_ends_there(kept, tmp_path):
    train(replace(KEPT, steps=130, evals=1, keep_weights=False), out=tmp_path)
    ours, theirs = export(kept.path, "temporary", step=130), export(tmp_path, "temporary", step=130)
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)
    with pytest.raises(InputError, match="at step 0: train it with --keep-weights"):
        export(tmp_path, "temporary", step=0)
    with pytest.raises(InputError, match=r"at step 5, only at \[0, 33, 130, 300\]"):
        export(kept.path, "temporary", step=5)


def test_a_task_made_by_hand_agrees_with_the_metrics_or_says_why_not(kept, tmp_path):
    export(kept.path, "temporary").save_pretrained(tmp_path)
    model = AutoModelForMaskedLM.from_pretrained(tmp_path)
    assert Task(vocab=60, seed=3).evaluate(model) == final(kept, "temporary")
    with pytest.raises(InputError, match=r"seed 3, and this task has 0; export_task"):
        Task(vocab=60).evaluate(model)


def test_a_runs_task_gives_its_sets_and_words(kept):
    task, model = export_task(kept.path, "temporary"), export(kept.path, "temporary")
    sentences = task.sets()["val"]
    given = model(task.inputs(sentences)).logits[:, -3:].argmax(-1)
    assert (given == sentences[:, -3:]).all(1).sum().item() / 40 == final(kept, "temporary")["val"]
    words = task.words(task.inputs(torch.tensor([0, 60, 31, 0, 31, 0, 0])))
    assert words == ["noun1", "is", "adj2", "noun1", "[mask]", "[mask]", "[mask]"]


@pytest.mark.parametrize(
    "settings",
    [{"task": "labels", "option": {"pairs": 4}, "causal": True}, {"task": Echo, "alias_rate": 0.3}],
    ids=["labels", "users"],
)
def test_other_tasks_come_back_too(tmp_path, settings):
    results = train(replace(SHORT, **settings, engine="plain"), out=tmp_path)
    (run,) = results.runs["run"]
    task = export_task(tmp_path, run, task=settings["task"])
    assert task.evaluate(export(tmp_path, run)) == final(results, run)


def test_a_users_task_is_needed_again_and_unchanged(tmp_path, monkeypatch):
    train(replace(SHORT, task=Echo, steps=1), out=tmp_path)
    with pytest.raises(InputError, match="needs its task, Echo"):
        export_task(tmp_path, "vanilla")
    batch = Echo.batch
    monkeypatch.setattr(Echo, "batch", lambda task, step, size: batch(task, step + 1, size))
    with pytest.raises(InputError, match="other sentences now"):
        export_task(tmp_path, "vanilla", task=Echo)


def test_a_task_of_token_counts_comes_back(tmp_path):
    (tmp_path / "counts.csv").write_text("".join(f"t{i},{900 // i}\n" for i in range(1, 41)))
    run, _ = vanilla_run(TuneSettings(counts=tmp_path / "counts.csv", steps=20, layers=1))
    plan = running.make_plan(TINY, "cpu", evals=1, eval_size=40)
    study = running.Study([run], plan, {"eval_size": 40}, {})
    results = running.run_study(study, TINY, out := tmp_path / "out")
    assert export_task(out, "run").evaluate(export(out, "run")) == final(results, "run")
