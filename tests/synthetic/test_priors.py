"""`train --prior`: which rows it redraws, what it recovers, and how it is recorded."""

from dataclasses import replace

import pandas as pd
import pytest
import torch

from dualprocess import InputError
from dualprocess.synthetic import export, export_task, priors
from dualprocess.synthetic.priors import untrained_ids
from tests.bare import train
from tests.synthetic.runs import Echo, grammar_of
from tests.synthetic.tiny import TINY, final

SHORT = replace(TINY, vocab=200, steps=10, evals=2, prior=True)


@pytest.fixture
def briefly(monkeypatch):
    monkeypatch.setattr(priors, "STEPS", 3)


@pytest.mark.parametrize("alpha", [1.0001, 1.2, 1.5])
def test_the_rarest_hundredth_of_the_data_is_redrawn(alpha):
    task = grammar_of(2000, alpha, 0.1, 0)
    first = next(rank for rank in range(task.ranks) if task.probabilities[rank:].sum() <= 0.01)
    rare = [*range(first, task.ranks), *range(task.ranks + first, task.vocab)]
    assert untrained_ids(task).tolist() == [*rare, *task.held_out]


def test_uniform_data_keeps_every_trained_row():
    task = grammar_of(2000, 0, 0.1, 0)
    assert untrained_ids(task).tolist() == list(task.held_out)


@pytest.mark.slow
def test_a_trained_body_reads_new_tokens_and_an_untrained_one_does_not(tmp_path, monkeypatch):
    monkeypatch.setattr(priors, "STEPS", 150)
    sizes = {"vocab": 400, "layers": 2, "width": 64, "batch": 32, "steps": 2000, "dropout": 0}
    settings = replace(TINY, **sizes, lr=1e-3, evals=1, keep_weights=True, prior=True)
    results = train(settings, out=tmp_path)
    unseen = results.metrics.query("metric == 'unseen'").set_index(["run", "step"])["value"]
    assert unseen["vanilla", 2000] <= 0.1 and unseen["vanilla+prior", 0] <= 0.1
    assert unseen["vanilla+prior", 2000] >= 0.8


@pytest.mark.usefixtures("briefly")
def test_only_untrained_rows_change_and_the_export_scores_as_recorded(tmp_path):
    results = train(SHORT, out=tmp_path)
    before, after = (export(tmp_path, run) for run in ("vanilla", "vanilla+prior"))
    ids = untrained_ids(grammar_of(200, 1.5, 0.1, 0))
    for (name, old), new in zip(before.named_parameters(), after.parameters(), strict=True):
        moved = (old != new).reshape(len(old), -1).any(1).nonzero()[:, 0]
        is_by_token = name.endswith(("word_embeddings.weight", "predictions.bias"))
        assert torch.equal(moved, ids if is_by_token else ids[:0]), name
    scores = export_task(tmp_path, "vanilla+prior").evaluate(after)
    assert scores == final(results, "vanilla+prior")


@pytest.mark.usefixtures("briefly")
@pytest.mark.parametrize("first", [{"prior": False}, {"steps": 5}, {"lost": True}])
def test_a_used_folder_ends_as_a_new_one_does(tmp_path, first):
    whole = train(SHORT, out=tmp_path / "whole")
    if "lost" in first:
        train(replace(SHORT, prior=False), out=tmp_path / "used")
        (tmp_path / "used" / "checkpoints" / "vanilla.safetensors").unlink()
    else:
        train(replace(SHORT, **first), out=tmp_path / "used")
    used = train(SHORT, out=tmp_path / "used")
    assert final(used, "vanilla+prior") == final(whole, "vanilla+prior")
    pd.testing.assert_frame_equal(used.runs, whole.runs)


@pytest.mark.usefixtures("briefly")
def test_a_model_of_your_own_takes_a_prior(tmp_path):
    own = {"model": "examples/lstm_model.py:LSTM", "causal": True, "feed_forward": 128}
    results = train(replace(SHORT, **own), out=tmp_path)
    assert results.runs.set_index("run")["status"]["vanilla+prior"] == "finished"


def test_a_task_without_rows_to_redraw_is_refused_before_training(tmp_path):
    with pytest.raises(InputError, match="--prior needs 7 held-out or rare tokens"):
        train(replace(SHORT, task=Echo, vocab=30), out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
