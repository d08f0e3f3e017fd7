"""Whole studies on tiny models: series, resuming, gaps and the hub client."""

import json
import shutil
from pathlib import Path, PureWindowsPath

import pandas as pd
import pytest
import torch

from dualprocess import InputError
from dualprocess.models import loading
from dualprocess.models.network import Unseen
from dualprocess.models.series import find_checkpoints
from dualprocess.probing import study as model_probes
from dualprocess.probing.page.sections import findings
from dualprocess.probing.settings import ProbeSettings
from dualprocess.probing.unseen import FIRST_OF_PRIOR, UnseenTokens
from dualprocess.results import load
from tests import bare
from tests.probing import tiny
from tests.probing.hub import local_hub


@pytest.fixture
def run(corpora, tmp_path):
    def run(*models, out="out", **changes):
        options = {"train": corpora[0], "examples": 20, **changes}
        return bare.probe(ProbeSettings(models=models, **options), out=tmp_path / out, device="cpu")

    return run


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Three checkpoints."""
    root = tmp_path_factory.mktemp("series")
    return [tiny.save(root / f"checkpoint-{10 * seed}", seed=seed) for seed in range(3)]


@pytest.fixture
def series(saved, tmp_path):
    return shutil.copytree(saved[0].parent, tmp_path / "series")


def test_an_interrupted_series_resumes_to_the_same_results(run, series, tmp_path, monkeypatch):
    whole = run(series, out="whole")
    measure, calls = model_probes.measure, []

    def interrupted(*arguments, title, **options):
        calls.append(title)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return measure(*arguments, **options)

    monkeypatch.setattr(model_probes, "measure", interrupted)
    with pytest.raises(KeyboardInterrupt):
        run(series)
    assert load(tmp_path / "out").runs["step"].tolist() == [0]
    resumed = run(series)
    assert [title[-8:] for title in calls] == ["(1 of 3)", "(2 of 3)", "(2 of 3)", "(3 of 3)"]
    pd.testing.assert_frame_equal(resumed.metrics, whole.metrics)
    assert whole.metrics.groupby("step")["value"].sum().nunique() == 3
    tiny.save(series / "checkpoint-30", seed=3)
    assert run(series).runs["step"].tolist() == [0, 10, 20, 30]
    assert len(calls) == 5


@pytest.mark.parametrize("lost", [3, 200])
def test_a_cut_table_of_metrics_is_noticed_and_made_again(run, series, tmp_path, lost):
    whole, file = run(series).metrics, tmp_path / "out/metrics.csv"
    file.write_bytes(file.read_bytes()[:-lost])
    with pytest.raises(InputError, match=r"metrics\.csv"):
        load(tmp_path / "out")
    pd.testing.assert_frame_equal(run(series).metrics, whole)


def test_unseen_tokens_have_the_scale_at_which_rows_were_last_drawn(run, tmp_path):
    model = tiny.save(tmp_path / "reset", dualprocess={"std": 1.0})
    for asked, used in ((None, 1), ("init", 0.02), (0.5, 0.5)):
        note = run(model, out=str(asked), unseen_std=asked).path / "data/probe.json"
        assert json.loads(note.read_text())["runs"][str(model)]["unseen_std"] == used


def test_a_rerun_reads_another_layer_without_probing(run, bert, monkeypatch):
    run(bert)
    monkeypatch.delattr(model_probes, "measure")
    for layer in (0, 2):
        assert f"layer {layer}" in next(findings(run(bert, layer=layer)))
    with pytest.raises(InputError, match=r"layer is 3, and .* has 0 to 2"):
        run(bert, layer=3)


def test_an_older_series_goes_on_at_its_own_scale_and_says_so(run, corpora, tmp_path, capfd):
    """The first release drew at the initial scale by default."""
    first = tiny.save(tmp_path / "series/step-1", dualprocess={"std": 1.0})
    run(first.parent, unseen_std="init", dev=(dev := tiny.write_corpora(tmp_path, 9)[0]))
    manifest = json.loads((file := tmp_path / "out/manifest.json").read_text())
    del manifest["rules"]
    file.write_text(json.dumps(manifest))
    tiny.save(tmp_path / "series/step-2", seed=1, dualprocess={"std": 1.0})
    run(first.parent, dev=dev)
    assert "goes on under today's rules" in capfd.readouterr().err
    note = json.loads((tmp_path / "out/data/probe.json").read_text())
    assert [one["unseen_std"] for one in note["runs"].values()] == [0.02, 0.02]


def test_a_task_scores_the_same_alone_and_beside_others(run, bert, corpora):
    alone = run(bert, out="alone").metrics
    beside = run(bert, tasks=("dup", "cpos", "strategy")).metrics
    beside = beside[beside["metric"].isin(alone["metric"])].reset_index(drop=True)
    pd.testing.assert_frame_equal(alone, beside)


def test_changed_settings_corpora_and_weights_are_refused(run, series, tmp_path):
    corpus = tiny.write_corpora(tmp_path / "corpus")[0]
    before = run(series, train=corpus).metrics
    with pytest.raises(InputError, match="seed was 0, now 1"):
        run(series, train=corpus, seed=1)
    tiny.save(series / "checkpoint-10", seed=9)
    with pytest.raises(InputError, match="checkpoint-10 have changed"):
        run(series, train=corpus)
    tiny.write_corpora(tmp_path / "corpus", seed=1)
    with pytest.raises(InputError, match="corpus_digest was"):
        run(series, train=corpus)
    pd.testing.assert_frame_equal(load(tmp_path / "out").metrics, before)


def test_damaged_and_diverged_checkpoints_are_passed_and_tried_again(run, series, saved, capsys):
    (series / "checkpoint-0/model.safetensors").write_bytes(b"cut short")
    diverged = tiny.model()
    diverged.encoder.layer[0].output.dense.bias.data[0] = torch.inf
    diverged.save_pretrained(series / "checkpoint-10")
    assert run(series).runs["step"].tolist() == [20]
    warnings = capsys.readouterr().err
    assert "cannot load" in warnings and "not finite" in warnings
    shutil.copytree(saved[0].parent, series, dirs_exist_ok=True)
    assert sorted(run(series).runs["step"]) == [0, 10, 20]


def test_a_bad_second_model_is_refused_before_any_work(run, bert, tmp_path):
    decoder = tiny.save(tmp_path / "gpt2", "gpt2")
    with pytest.raises(InputError, match="syllogism needs a decoder"):
        run(decoder, bert, tasks="syllogism")
    assert not (tmp_path / "out").exists()


@pytest.fixture
def pickled(saved, tmp_path):
    folder = shutil.copytree(saved[2], tmp_path / "pickled")
    (folder / "model.safetensors").unlink()
    torch.save(tiny.model(seed=2).state_dict(), folder / "pytorch_model.bin")
    return folder


def test_multiberts_go_through_the_hub_client_past_gaps(run, saved, pickled, tmp_path, monkeypatch):
    names = [f"google/multiberts-seed_{s}-step_{k}k" for s, k in ((0, 0), (0, 20), (1, 20))]
    folders = {(name, "main"): one for name, one in zip(names, [*saved[:2], pickled], strict=True)}
    choice = {"model_seeds": (0, 1), "model_steps": (0, 20_000)}
    measure, on_disk = model_probes.measure, []

    def watched(*arguments, **options):
        weights = ("model.safetensors", "pytorch_model.bin")
        places = (tmp_path / "out", tmp_path / "cache")
        files = [f for place in places for name in weights for f in place.rglob(name)]
        on_disk.append(sum(file.stat().st_size > 0 for file in files))
        return measure(*arguments, **options)

    monkeypatch.setattr(model_probes, "measure", watched)
    with local_hub(monkeypatch, folders, tmp_path / "cache") as downloads:
        with pytest.raises(InputError, match="--allow-pickle"):
            run("multiberts", **choice)
        results = run("multiberts", **choice, allow_pickle=True)
    assert results.runs["run"].tolist() == names
    assert results.runs[["seed", "step"]].values.tolist() == [[0, 0], [0, 20_000], [1, 20_000]]
    assert [name for name, _, file in downloads if file == "model.safetensors"] == names[:2]
    assert on_disk == [1, 1, 1]
    assert not list((tmp_path / "out").rglob("*.bin"))
    local = run(saved[2], out="local").metrics["value"].tolist()
    assert results.metrics.query("run == @names[2]")["value"].tolist() == local


@pytest.mark.parametrize("model", ["multiberts", "google/multiberts-seed_0-step_0k"])
def test_a_pickle_is_refused_before_it_is_downloaded(run, pickled, tmp_path, monkeypatch, model):
    folders = {("google/multiberts-seed_0-step_0k", "main"): pickled}
    with local_hub(monkeypatch, folders, tmp_path / "cache") as downloads:
        with pytest.raises(InputError, match="--allow-pickle"):
            run(model)
        assert {file for _, _, file in downloads} == {"config.json"}
    assert not (tmp_path / "out").exists()


def test_a_hub_name_keeps_its_slash_on_windows(run, saved, tmp_path, monkeypatch):
    class Respelled(type(Path())):
        def __str__(self):
            plain = super().__str__()
            return plain if plain.startswith("/") else str(PureWindowsPath(plain))

    assert str(Respelled("lab/m")) == "lab\\m"
    for module in ("models.loading", "models.series", "models.checkpoint_walk"):
        monkeypatch.setattr(f"dualprocess.{module}.Path", Respelled)
    with local_hub(monkeypatch, {("lab/m", "main"): saved[0]}, tmp_path / "cache"):
        assert run("lab/m", tokenizer="lab/m@main").runs["run"].tolist() == ["lab/m"]


def test_pythia_revisions_with_the_same_weights_are_flagged(
    run, saved, tmp_path, monkeypatch, capsys
):
    served = {"step1": saved[0], "step4": saved[1], "step8": saved[0]}
    folders = {("EleutherAI/pythia-1m", revision): one for revision, one in served.items()}
    with local_hub(monkeypatch, folders, tmp_path / "cache"):
        results = run("pythia:1m", model_steps=(0, 1, 2, 4, 8))
        warnings = capsys.readouterr().err
        single = run("EleutherAI/pythia-1m@step4", out="single")
        with pytest.raises(InputError, match=r"none of the 2 checkpoints .* not on the hub"):
            run("pythia:2m", model_steps=(1, 4), out="typo")
        with pytest.raises(InputError, match="lab/typo is no folder, and is not on the hub"):
            run("lab/typo", out="typo")
    assert results.runs["step"].tolist() == [1, 4, 8]
    assert "pythia-1m@step2 is no folder, and is not on the hub" in warnings
    assert warnings.count("same weights") == 1
    assert "@step8 has the same weights as EleutherAI/pythia-1m@step1" in warnings
    assert single.runs["fingerprint"][0] == results.runs["fingerprint"][1]
    assert not (tmp_path / "typo").exists()


def test_unseen_tokens_of_the_prior_lie_among_the_models_own_rows(bert):
    files = loading.fetch(find_checkpoints([str(bert)])[0], tokenizer=None, allow_pickle=False)
    network = loading.load(files, torch.device("cpu"), with_head=False)
    network.embeddings.weight.data[:, 0] += 5
    numbers = torch.arange(200)
    drawn = UnseenTokens(network, 0.1, seed=0)(torch.cat([numbers, numbers + FIRST_OF_PRIOR]))
    assert drawn[:200].equal(Unseen(network, 0.1, seed=0)(numbers))
    assert drawn[200:, 0].mean() == pytest.approx(5, abs=0.1)
    assert len(drawn[200:].unique(dim=0)) == 200
