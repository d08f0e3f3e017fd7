import shutil
from dataclasses import replace

import pandas as pd
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoModelForMaskedLM

from dualprocess import InputError
from dualprocess.cli.flags import parse
from dualprocess.common import methods
from dualprocess.report.assembly import summary
from dualprocess.results.notes import read_arrays, read_note, read_timings
from dualprocess.studies import TrainSettings
from dualprocess.synthetic import Task, export, memory
from dualprocess.synthetic.layout import Layout
from dualprocess.synthetic.loop import evaluation_steps
from dualprocess.synthetic.run import Run, Shape
from dualprocess.synthetic.stack import Stack
from dualprocess.synthetic.study import expand
from dualprocess.synthetic.sweeps import running
from tests.bare import train
from tests.synthetic.tiny import TINY, final


def test_the_default_is_the_papers_run():
    (run,) = expand(TrainSettings())
    paper = Shape(vocab=10_000, layers=6, width=64, heads=1, feed_forward=128, batch=128)
    assert run.shape == replace(paper, dropout=0.1, steps=62_500)
    assert (run.lr, run.weight_decay, run.ambiguity, run.method.name) == (
        5e-5,
        0.01,
        0.1,
        "vanilla",
    )


def test_a_grid_has_each_distinct_run_once():
    runs = expand(TrainSettings(every=[None, 10], until=[None, 50, 100], alpha=[0, 0.0, 1.2]))
    assert [run.name for run in runs[:4]] == [
        "vanilla-alpha0",
        "active-alpha0",
        "temporary-alpha0-until50",
        "temporary-alpha0-until100",
    ]
    assert len(runs) == 8


def test_shape_flags_make_a_grid():
    flags = ["--layers", "1", "2", "--lr", "1e-3", "1e-4", "--width", "32"]
    runs = expand(parse(TrainSettings, flags, command="train").settings)
    assert [run.name for run in runs[:2]] == ["vanilla-lr0.001-layers1", "vanilla-lr0.001-layers2"]
    assert len(runs) == 4 and {run.shape.width for run in runs} == {32}
    with pytest.raises(InputError, match=r"width \(64\) must be a multiple of heads \(3\)"):
        TrainSettings(heads=[1, 3])


@pytest.mark.parametrize("deleted", [False, True])
def test_more_steps_go_on_as_an_unbroken_run(tmp_path, deleted):
    settings = replace(TINY, every=7, alias=0.01, steps=40, evals=1)
    whole = train(settings, out=tmp_path / "whole")
    train(replace(settings, steps=20), out=tmp_path / "grown")
    if deleted:
        shutil.rmtree(tmp_path / "grown/checkpoints")
    grown = train(settings, out=tmp_path / "grown")
    assert read_timings(grown.path)[-1]["first_step"] == (0 if deleted else 20)
    assert final(grown, "active+aliasing") == final(whole, "active+aliasing")
    pd.testing.assert_frame_equal(grown.runs, whole.runs)
    models = [export(folder.path, "active+aliasing").state_dict() for folder in (whole, grown)]
    torch.testing.assert_close(*models, rtol=0, atol=0)
    with pytest.raises(InputError, match="steps was 40, now 20"):
        train(replace(settings, steps=20), out=tmp_path / "grown")


@pytest.mark.parametrize("causal", [False, True])
def test_the_saved_attention_and_answers_are_the_exported_models(tmp_path, causal):
    train(replace(TINY, layers=2, heads=2, causal=causal, steps=60, evals=1), out=tmp_path)
    model, task = export(tmp_path, "vanilla"), Stack(expand(TINY), torch.device("cpu")).tasks[0]
    saved, note = (
        read_arrays(tmp_path, "attention/vanilla"),
        read_note(tmp_path, "examples/vanilla"),
    )
    assert set(saved) == {"frequent", "rare", "unseen"}
    for kind, weights in saved.items():
        found = model(
            task.inputs(task.examples()[kind][None], causal=causal), output_attentions=True
        )
        torch.testing.assert_close(torch.cat(found.attentions), torch.tensor(weights))
        given = found.logits[0, -3:].argmax(-1).tolist()
        assert note["examples"][kind]["given"] == [task.word(token) for token in given]


def test_names_are_unique():
    grid = {"every": [None, 1], "until": [None, 5], "keep_top": [0, 3], "init_std": [0.02, 1]}
    runs = expand(TrainSettings(**grid, reset_std=["init", 1]))
    assert len({run.name for run in runs}) == len(runs) == 2 + 4 * 3
    assert {(run.init_std, run.method.reset.reset_std) for run in runs if run.method.reset} == {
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
def test_a_run_does_not_depend_on_its_neighbours_or_evaluations(tmp_path, engine):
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

    def trained(runs, out):
        plan = running.make_plan(replace(TINY, engine=engine), "cpu", evals=2, eval_size=40)
        return running.run_study(running.Study(runs, plan, {}, {}), TINY, tmp_path / out)

    results = trained(runs, "both")
    assert results.runs["status"].tolist() == ["diverged", "finished"]
    assert 0 < results.runs["last_step"][0] < 40
    assert results.metrics["value"].between(0, 1).all()
    assert "Diverged at step" in summary(results).rows[0][-1]
    assert final(results, "calm") == final(trained(runs[1:], "calm"), "calm")
    with pytest.raises(InputError, match="status: diverged"):
        export(results.path, "wild")


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.slow
def test_a_finished_run_exports_to_transformers(tmp_path, causal):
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


def test_tables_and_checkpoints_stand_in_for_each_other(tmp_path):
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
        sizes.append(memory.stack_size(Layout(Run()), torch.device("cuda"), 500))
    assert 1 <= sizes[0] < sizes[1] < sizes[2] == 96


def test_running_out_of_memory_gives_advice_and_the_folder_takes_a_retry(tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(InputError, match=r"memory.*--batch"):
        patch.setattr(Stack, "initialise", lambda stack: torch.empty(2**58))
        train(replace(TINY, seed=[0, 1]), out=tmp_path)
    assert train(replace(TINY, batch=4, steps=2), out=tmp_path).runs["batch"].tolist() == [4]


def test_the_two_kinds_of_aliasing_get_different_names():
    runs = expand(replace(TINY, alias=(None, 0.01), alias_rate=(None, 0.3)))
    assert len({run.name for run in runs}) == len(runs) == 4


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"every": 100, "steps": 10}, "never resets.*step 100, and --steps is 10"),
        ({"every": 10, "steps": 10}, "never resets"),
        ({"every": [5, 50], "until": 20}, "temporary-every50 never resets.*--until is 20"),
        ({"every": 5, "start": 150}, "never resets.*step 155"),
        ({"alias_rate": 0.3, "alias_start": 150}, "never aliases"),
    ],
)
def test_a_run_that_would_never_forget_is_refused(tmp_path, flags, cause):
    with pytest.raises(InputError, match=cause):
        train(replace(TINY, **flags), out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_an_older_folder_whose_run_never_resets_still_opens(tmp_path, monkeypatch):
    settings = replace(TINY, every=100, steps=2, evals=1)
    with monkeypatch.context() as patch:
        patch.setattr(methods.Method, "idle", lambda method, steps: "")
        before = train(settings, out=tmp_path)
    pd.testing.assert_frame_equal(train(settings, out=tmp_path).metrics, before.metrics)
