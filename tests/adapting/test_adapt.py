"""`adapt` as a user meets it."""

import math
import os
from dataclasses import replace

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from dualprocess import InputError
from dualprocess.adapting.sources import AdaptRun
from dualprocess.adapting.whole_tables import damp
from dualprocess.cli import main
from dualprocess.results import load
from dualprocess.studies import AdaptSettings
from tests.bare import adapt
from tests.forgetting import ranks
from tests.probing import tiny
from tests.training import toy
from tests.training.families import model_of
from tests.training.stops import contents, crash, interrupt, stopping

SMALL = {"steps": 4, "batch": 4, "length": 12, "evals": 1, "eval_size": 8, "quiet": True}


def with_models(folder):
    for family in ("gpt2", "gpt_neox", "roberta"):
        for part in model_of(family):
            part.save_pretrained(folder / family)
    (folder / "tokens.txt").write_bytes("bumplet\r\n\r\n absent \r\nbumplet".encode("utf-8-sig"))
    return toy.write(folder)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return with_models(tmp_path_factory.mktemp("adapt"))


def settings(home, family="gpt2", **changes):
    return AdaptSettings(**SMALL | {"models": home / family, "text": home / "text.txt"} | changes)


def changed_rows(home, family, out):
    """By weight that changed: the rows that did, among those that it had."""
    before, after = toy.weights(home, family), toy.weights(out)
    moved = {
        name: after[name][: len(old)] != old[: len(after[name])] for name, old in before.items()
    }
    return {
        name: one.view(len(one), -1).any(1).nonzero()[:, 0].tolist()
        for name, one in moved.items()
        if one.any()
    }


@pytest.mark.slow
def test_only_the_tables_learn_until_everything_does(home, tmp_path):
    flags = {"vocab": 8_000, "rows": "random", "steps": 20, "lr": 3e-3}
    results = adapt(settings(home, "gpt_neox", **flags), out=tmp_path / "a")
    assert len(changed_rows(home, "gpt_neox", tmp_path / "a")) == 2
    first, last = results.metrics.query("metric == 'bits_per_byte'")["value"]
    assert last < 0.9 * first
    adapt(settings(home, "gpt_neox", vocab=8_000, full_steps=2, full_lr=3e-3), out=tmp_path / "b")
    assert len(changed_rows(home, "gpt_neox", tmp_path / "b")) == len(toy.weights(home, "gpt_neox"))


@pytest.mark.slow
def test_the_saved_model_is_reported_on_text_that_did_not_choose_it(home, tmp_path):
    texts = ["Die Tür ist grün.", "Das Haus ist rot."]
    (tmp_path / "dev.txt").write_text("\n".join(texts), "utf-8")
    flags = {"dev": tmp_path / "dev.txt", "eval_size": 2, "length": 10, "vocab": 8_000}
    results = adapt(settings(home, **flags), out=tmp_path / "out")
    table = results.metrics.pivot(index="step", columns="metric", values="value")
    assert results.runs["best_step"].item() == table["choice_cost"].idxmin()
    found = table.loc[table["choice_cost"].idxmin()]

    def bits_per_byte(folder, text):
        words = AutoTokenizer.from_pretrained(folder)
        ids = torch.tensor([[words.eos_token_id, *words.encode(text, add_special_tokens=False)]])
        loss = AutoModelForCausalLM.from_pretrained(folder)(ids, labels=ids).loss.item()
        return pytest.approx(loss * (ids.numel() - 1) / math.log(2) / len(text.encode()), 1e-4)

    assert found["bits_per_byte"] == bits_per_byte(tmp_path / "out/model", texts[0])
    assert found["original_bits_per_byte"] == bits_per_byte(home / "gpt2", texts[0])
    assert found["choice_cost"] == bits_per_byte(tmp_path / "out/model", texts[1])


@pytest.mark.slow
def test_a_masked_model_trains_only_the_added_tokens_that_its_text_has(
    home, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(AdaptRun, "cost", lambda *_: None)  # So that the last step is saved.
    family, flags = "roberta", {"add_tokens": home / "tokens.txt", "rows": "pieces"}
    adapt(settings(home, family, **flags), out=tmp_path)
    assert not changed_rows(home, family, tmp_path)
    assert "3 of the 4 tokens" in capsys.readouterr().err
    old, new = (AutoTokenizer.from_pretrained(at) for at in (home / family, tmp_path / "model"))
    (table, *_) = (one for one in toy.weights(tmp_path).values() if one.shape == (len(new), 16))
    for word, stays in ((" bumplet", False), (" absent", True)):
        start = table[old(word, add_special_tokens=False)["input_ids"]].mean(0)
        assert table[new.convert_tokens_to_ids(word)].allclose(start, atol=1e-6) == stays


@pytest.mark.slow
def test_the_same_vocabulary_is_scored_on_the_same_windows(home, tmp_path):
    one = settings(home, tokenizer=home / "gpt2", rows="shared")
    first = adapt(one, out=tmp_path).metrics.query("step == 0").set_index("metric")["value"]
    assert first["bits_per_byte"] == first["original_bits_per_byte"]


@pytest.mark.slow
def test_tokens_that_the_text_lacks_take_no_steps(home, tmp_path, capsys):
    (tmp_path / "absent.txt").write_text("absent")
    flags = {"add_tokens": tmp_path / "absent.txt"}
    results = adapt(settings(home, "roberta", **flags), out=tmp_path / "out")
    assert results.runs[["status", "last_step"]].to_numpy().tolist() == [["finished", 1]]
    assert "--steps is cut to 1" in capsys.readouterr().err


@pytest.mark.slow
def test_a_text_that_needs_no_token_leaves_the_model_as_it_is(home, tmp_path, capsys):
    (tmp_path / "text.txt").write_text("".join(f"The bog{' is' * n} jig\n" for n in range(40)))
    found = toy.last(adapt(settings(home, text=tmp_path / "text.txt"), out=tmp_path / "out"))
    assert "no new row to train" in capsys.readouterr().err
    assert not changed_rows(home, "gpt2", tmp_path / "out")
    assert found["bits_per_byte"] == found["original_bits_per_byte"]


def test_damped_steps_are_adams_on_a_table_behind_a_projection():
    model, ids = model_of("gpt_neox")[0].double(), torch.arange(5, 65).view(3, -1)
    model.base_model.final_layer_norm.bias.data += 5
    states, table = (
        model.base_model(ids)[0].flatten(0, 1).detach(),
        model.get_output_embeddings().weight,
    )
    _, sizes, directions = torch.linalg.svd(states)
    shares = (0.125 / (0.01 * sizes * (16 / 60) ** 0.5)).clamp(max=1)
    shrink = directions.T @ shares.diag() @ directions
    start, change = table.detach().clone(), torch.zeros_like(table, requires_grad=True)
    damped, plain = (torch.optim.Adam([one], 0.01) for one in (table, change))
    model.float()
    damp(model, damped, {"input_ids": ids, "labels": ids})
    for _ in range(3):
        for optimizer, rows in ((damped, table.double()), (plain, start + change @ shrink)):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(states @ rows.T, ids.flatten()).backward()
            optimizer.step()
    assert shares[0] < 0.2 and shares[8] == 1
    torch.testing.assert_close(table.double(), start + change @ shrink, atol=2e-4, rtol=0)


@pytest.mark.slow
def test_each_stage_resumes_exactly(home, tmp_path):
    one = settings(home, add_tokens=home / "tokens.txt", full_steps=3, checkpoint_seconds=0)
    adapt(one, out=tmp_path / "whole")
    for how, at in ((interrupt, 2), (interrupt, 4), (crash, 5), (interrupt, 6)):
        with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
            stopping(patch, how, at)
            adapt(one, out=tmp_path / "out")
    assert load(tmp_path / "out").runs["last_step"].tolist() == [6]
    adapt(one, out=tmp_path / "out")
    assert contents(tmp_path / "out") == contents(tmp_path / "whole")
    with pytest.raises(InputError, match="full_steps was 3"):
        adapt(replace(one, full_steps=4), out=tmp_path / "out")


@pytest.mark.slow
def test_from_two_rules_to_a_report_with_the_probe(home, tmp_path, capsys):
    old, new = (tiny.write_corpora(tmp_path / str(seed), seed=seed)[0] for seed in (0, 1))
    flags = [f"--{name.replace('_', '-')}={SMALL[name]}" for name in ("steps", "batch", "evals")]
    flags += [f"--text={home}/text.txt", f"--tokenizer={home}/roberta", "--lr=1e-9"]
    flags += ["--rows", "shared", "random", f"--train={old}", f"--dev={new}"]
    assert main(["adapt", f"{home}/roberta", *flags, f"--out={tmp_path}/out"]) == 0
    results = load(tmp_path / "out")
    assert results.runs["folder"].tolist() == ["model", "model-random", "model-untrained"]
    assert results.runs["length"].tolist() == [38] * 3
    tags = results.metrics.query("metric == 'cpos' and step == 4 and layer == 0").set_index("run")
    assert tags["value"]["shared"] > 0.8 > 0.6 > tags["value"]["random"]
    assert "An untrained body ends at" in capsys.readouterr().out
    assert "adapt-curves.png" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"models": ()}, "name a model"),
        ({"models": ("gpt2", "roberta")}, "gpt2 is causal and roberta is masked"),
        ({"tokenizer": "gpt2", "add_tokens": "tokens.txt"}, "not both"),
        ({"extend": 5, "add_tokens": "tokens.txt"}, "not both"),
        ({"extend": 5, "vocab": 300}, "--vocab is for a new tokenizer"),
        ({"tokenizer": "gpt2", "vocab": 300}, "--vocab is for a new tokenizer"),
        ({"add_tokens": "missing.txt"}, "cannot read the list of tokens"),
        ({"add_tokens": "known.txt"}, "already has every token"),
        ({"add_tokens": "counts.tsv"}, "counts.tsv, line 1: a line is one token"),
        ({"undertrained": "gpt2"}, "not a results folder"),
        ({"dev": "toy.conllu"}, "toy.conllu is a treebank"),
        ({"train": "toy.conllu"}, "needs a treebank in the new language"),
        ({"train": "toy.conllu", "dev": "other/toy.mrg"}, "--train is for masked models"),
        ({"full_lr": 0.1}, "needs --full-steps"),
        ({"length": 41}, "the model takes 40 at most"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(home, tmp_path, monkeypatch, changes, cause):
    monkeypatch.chdir(home)
    tiny.write_corpora(home)
    tiny.write_corpora(home / "other", seed=1)
    (home / "known.txt").write_text("a\n")
    (home / "counts.tsv").write_text("zebra\t3\n")
    with pytest.raises(InputError, match=cause):
        adapt(settings(home, **changes), out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def in_two_stages(folder):
    return settings(folder, "gpt_neox", add_tokens=folder / "tokens.txt", full_steps=2)


def two_ranks_adapt(folder):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stopping(patch, interrupt if os.environ["RANK"] == "1" else lambda: None, 2)
        adapt(in_two_stages(folder), out=folder / "two", device="cpu")
    torch.distributed.barrier()
    adapt(in_two_stages(folder), out=folder / "two", device="cpu")


@pytest.mark.slow
def test_two_ranks_adapt_as_one_process_does(tmp_path):
    ranks.launch("tests.adapting.test_adapt", [two_ranks_adapt], with_models(tmp_path))
    adapt(in_two_stages(tmp_path), out=tmp_path / "one")
    one, two = toy.weights(tmp_path / "one"), toy.weights(tmp_path / "two")
    torch.testing.assert_close(one, two, rtol=1e-3, atol=2e-5)


if __name__ == "__main__":
    ranks.run_checks([two_ranks_adapt])
