import shutil
from dataclasses import replace

import pandas as pd
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoModelForMaskedLM

from dualprocess import InputError
from dualprocess.studies import TrainSettings, train
from dualprocess.studies.sweeps import running
from dualprocess.studies.sweeps.grid import expand
from dualprocess.synthetic import Task, export, memory
from dualprocess.synthetic.config import Run, Shape
from dualprocess.synthetic.loop import evaluation_steps

TINY = TrainSettings(
    vocab=60,
    layers=1,
    width=32,
    feed_forward=32,
    batch=16,
    steps=150,
    lr=3e-3,
    eval_size=40,
    quiet=True,
)


def final(results, run):
    rows = results.metrics.query("run == @run")
    return dict(rows[rows["step"] == rows["step"].max()][["metric", "value"]].to_numpy())


def test_the_default_is_the_papers_run():
    (run,) = expand(TrainSettings())
    paper = Shape(vocab=10_000, layers=6, width=64, heads=1, feed_forward=128, batch=128)
    assert run.shape == replace(paper, dropout=0.1, steps=62_500)
    assert (run.lr, run.weight_decay, run.ambiguity, run.every) == (5e-5, 0.01, 0.1, None)


def test_a_grid_has_each_distinct_run_once():
    runs = expand(TrainSettings(every=[None, 10], until=[None, 50, 100], alpha=[0, 0.0, 1.2]))
    assert [run.name for run in runs[:4]] == [
        "vanilla-alpha0",
        "active-alpha0",
        "temporary-alpha0-until50",
        "temporary-alpha0-until100",
    ]
    assert len(runs) == 8


def test_names_are_unique():
    grid = {"every": [None, 1], "until": [None, 5], "keep_top": [0, 3], "init_std": [0.02, 1]}
    runs = expand(TrainSettings(**grid, reset_std=["init", 1]))
    assert len({run.name for run in runs}) == len(runs) == 2 + 4 * 3
    assert {(run.init_std, run.reset_std) for run in runs if run.every} == {
        (0.02, 0.02),
        (0.02, 1),
        (1, 1),
    }


@pytest.mark.parametrize("steps", [1, 2, 7, 999, 12_000, 62_500])
@pytest.mark.parametrize("count", [None, 1, 50])
def test_evaluations_span_the_run(steps, count):
    stops = evaluation_steps(steps, count)
    assert stops == sorted(set(stops)) and (stops[0], stops[-1]) == (0, steps)
    assert len(stops) <= (count or 80) + 1


def test_evaluations_are_densest_early():
    stops = evaluation_steps(62_500, None)
    assert sum(step <= 3000 for step in stops) > 5 * sum(step > 59_500 for step in stops)


@pytest.mark.parametrize("engine", ["auto", "plain"])
def test_a_run_does_not_depend_on_its_neighbours_or_evaluations(tmp_path, engine, no_report):
    settings = replace(TINY, every=20, engine=engine, steps=50)
    alone = train(replace(settings, seed=1, evals=1), out=tmp_path / "alone")
    grid = train(replace(settings, seed=[0, 1], vocab=[40, 60], evals=5), out=tmp_path / "grid")
    assert final(alone, "active") == final(grid, "active-vocab60-seed1")
    assert final(alone, "active") != final(grid, "active-vocab60-seed0")
    ours, theirs = export(alone.path, "active"), export(grid.path, "active-vocab60-seed1")
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("engine", ["auto", "plain"])
def test_a_diverged_run_is_marked_and_the_others_go_on(tmp_path, engine):
    shape = expand(replace(TINY, steps=40))[0].shape
    runs = [Run(name="wild", shape=shape, lr=1e6), Run(name="calm", shape=shape, lr=3e-3)]

    def study(runs, out):
        plan = running.make_plan(replace(TINY, engine=engine), "cpu", evals=2, eval_size=40)
        return running.run_study(running.Study(runs, plan, {}), TINY, tmp_path / out)

    results = study(runs, "both")
    assert results.runs["status"].tolist() == ["diverged", "finished"]
    assert 0 < results.runs["last_step"][0] < 40
    assert results.metrics["value"].between(0, 1).all()
    assert "Diverged at step" in (results.path / "report.html").read_text()
    assert final(results, "calm") == final(study(runs[1:], "calm"), "calm")
    with pytest.raises(InputError, match="status: diverged"):
        export(results.path, "wild")


@pytest.mark.parametrize("causal", [False, True])
def test_a_finished_run_exports_to_transformers(tmp_path, causal, no_report):
    results = train(
        replace(TINY, causal=causal, layers=2, lr=1e-3, steps=1200), out=tmp_path / "run"
    )
    assert final(results, "vanilla")["val"] > 0.8
    export(results.path, "vanilla").save_pretrained(tmp_path / "model")
    if causal:
        model = AutoModelForCausalLM.from_pretrained(tmp_path / "model")
        start, noun, copula, adjective = 61, 0, 60, 30
        prompt = torch.tensor([[start, noun, copula, adjective, noun]])
        assert model.generate(prompt, max_new_tokens=3)[0, 5:].tolist() == [adjective, noun, noun]
    else:
        model = AutoModelForMaskedLM.from_pretrained(tmp_path / "model")
        assert Task(vocab=60).evaluate(model, size=40) == final(results, "vanilla")
    with pytest.raises(InputError, match="no run 'other'; it has vanilla"):
        export(results.path, "other")


def test_tables_and_checkpoints_stand_in_for_each_other(tmp_path, no_report):
    first = train(TINY, out=tmp_path)
    (tmp_path / "metrics.csv").unlink()
    pd.testing.assert_frame_equal(train(TINY, out=tmp_path).metrics, first.metrics)
    shutil.rmtree(tmp_path / "checkpoints")
    pd.testing.assert_frame_equal(train(TINY, out=tmp_path).metrics, first.metrics)
    assert not (tmp_path / "checkpoints").exists()  # Nothing was trained again.


def test_the_stack_is_fitted_to_memory(monkeypatch):
    sizes = []
    for gigabytes in (1, 2, 1000):
        monkeypatch.setattr(memory, "free_memory", lambda _, size=gigabytes: size * 10**9)
        sizes.append(memory.stack_size(Shape(), torch.device("cuda"), 500))
    assert 1 <= sizes[0] < sizes[1] < sizes[2] == 96
