"""Training and its metrics against plain PyTorch and the models' own losses."""

import json
from itertools import pairwise

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForMaskedLM, AutoTokenizer

from dualprocess import Forgetting, ProbabilisticForgetting, TokenPrior
from dualprocess.forgetting.counting import commonest
from dualprocess.forgetting.tables.rows import swapped
from dualprocess.forgetting.tables.targets import Tables
from dualprocess.models.network import Network
from dualprocess.models.predictions import mean_loss
from dualprocess.studies import FinetuneSettings
from dualprocess.training.data.batches import Sequences
from dualprocess.training.evaluation import Evaluator
from dualprocess.training.loop import evaluation_steps
from dualprocess.training.swapping import first_uses
from tests.bare import finetune, pretrain
from tests.probing import tiny
from tests.training import toy
from tests.training.toy import tokens_of


def plain_loop(model, data, settings, forget=None, swap=None):
    groups = [[p for p in model.parameters() if (p.ndim > 1) == decays] for decays in (True, False)]
    optimizer = torch.optim.AdamW([{"params": groups[0]}, {"params": groups[1], "weight_decay": 0}])
    forgetting = forget and Forgetting(model, optimizer, **forget)
    skips_first_uses = "prior" in (swap or {})
    swap = ProbabilisticForgetting(model, **swap or {"p": 0, "std": 1}) if not forget else None
    for step, share in enumerate([1 / 2, 1, 1, 5 / 6, 4 / 6, 3 / 6, 2 / 6, 1 / 6]):
        for group in optimizer.param_groups:
            group["lr"] = settings.lr * share
        batch = data.batch(step, range(settings.batch))
        batch["labels"] = batch["input_ids" if data.causal else "labels"]
        if forgetting:
            forgetting.before_step(step)
            model(**batch).loss.backward()
        else:
            with swap(batch, step) as new:
                count = batch["labels"][:, 1:].numel()
                if skips_first_uses:
                    batch["labels"] = batch["labels"].clone()
                    for row, ids in zip(batch["labels"], batch["input_ids"].tolist(), strict=True):
                        row[[ids.index(token) for token in new.tolist() if token in ids]] = -100
                model(**batch, num_items_in_batch=count).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
    return model


def assert_same(model, out, name="model"):
    saved = type(model).from_pretrained(out / name)
    torch.testing.assert_close(saved.state_dict(), model.state_dict(), rtol=1e-3, atol=2e-5)


@pytest.mark.slow
@pytest.mark.parametrize("causal", [False, True])
def test_pretraining_follows_a_plain_loop(files, tmp_path, causal):
    own = {"model_config": None, "causal": causal, "warmup": 0.25, "accumulate": 2}
    settings = toy.settings(files, **own, every=3, reset_std=0.5, keep_top=2, seed=3)
    results = pretrain(settings, out=tmp_path / "out")
    auto = AutoModelForCausalLM if causal else AutoModelForMaskedLM
    data = Sequences(tokens_of(settings, tmp_path, causal=causal), settings, causal=causal)
    model = auto.from_pretrained(tmp_path / "out/checkpoints/step-0")
    forget = {"every": 3, "std": 0.5, "keep": range(7), "seed": 3, "wipe_pretrained": True}
    plain_loop(model, data, settings, forget)
    assert_same(model, tmp_path / "out")
    assert results.runs[["run", "status"]].to_numpy().tolist() == [["selective", "finished"]]
    words = AutoTokenizer.from_pretrained(tmp_path / "out/model")
    assert words.tokenize("The bog is") == ["The", "bog", "is"]

    losses, labels, ranks = [], [], data.counts.argsort(descending=True, stable=True).argsort()
    for batch in data.held_out():
        logits, scored = model.eval()(batch["input_ids"]).logits, batch["labels"] != -100
        labels += [batch["labels"][scored]]
        losses += [-logits[scored].log_softmax(1).gather(1, labels[-1][:, None])[:, 0].detach()]
    losses, tenths = torch.cat(losses), ranks[torch.cat(labels)] * 10 // data.counts.count_nonzero()
    expected = {f"decile_{t}_loss": float(losses[tenths == t].mean()) for t in tenths.tolist()}
    found = {name: value for name, value in toy.last(results).items() if "decile" in name}
    assert found == pytest.approx(expected, abs=1e-3)
    assert toy.last(results)["loss"] == pytest.approx(float(losses.mean()), abs=1e-3)
    assert ("copy_unseen" in toy.last(results)) == causal


@pytest.mark.slow
@pytest.mark.parametrize("std", [None, "init"])
def test_fine_tuning_and_its_control_follow_a_plain_loop(files, tmp_path, std):
    start = tiny.save(tmp_path / "start", "llama", tie_word_embeddings=bool(std))
    own = {"text": files / "text.txt", "warmup": 0.25, "lr": 1e-3, "p": 0.5, "quiet": True}
    settings = FinetuneSettings(model=start, **toy.SMALL, **own, reset_std=std)
    results = finetune(settings, out=tmp_path / "out")
    data = Sequences(tokens_of(settings, tmp_path, tiny.tokenizer("pieces")), settings, causal=True)
    table, models = "model.embed_tokens.weight", {"model": 0.5, "model-control": 0}
    for name, p in models.items():
        model = AutoModelForCausalLM.from_pretrained(start)
        swap = {"p": p, "keep": data.special + commonest(data.counts, mass=0.8)}
        swap |= {"std": std} if std else {"prior": TokenPrior.fit(model, data.tokenizer)}
        model = plain_loop(model, data, settings, swap=swap)
        assert ("std" in (tmp_path / "out" / name / "config.json").read_text()) == bool(std)
        assert_same(model, tmp_path / "out", name)
        assert torch.equal(
            toy.weights(tmp_path / "out", name)[table], toy.weights(start, "")[table]
        )
    assert results.runs[["run", "p"]].to_numpy().tolist() == [
        ["probabilistic", 0.5],
        ["control", 0],
    ]
    assert toy.last(results, "control")["loss"] != toy.last(results, "probabilistic")["loss"]
    assert {"syllogism", "syllogism_unseen", "copy", "copy_unseen"} <= toy.last(results).keys()


@pytest.mark.parametrize("family", ["bert", "roberta", "albert", "distilbert", "mobilebert"])
def test_scoring_masked_positions_alone_gives_the_models_own_gradients(family):
    sizes = tiny.FAMILIES.get(family, (None, {"num_hidden_layers": 1}))[1]
    model = AutoModelForMaskedLM.from_config(AutoConfig.for_model(family, vocab_size=30, **sizes))
    ids = torch.randint(5, 30, (3, 8), generator=torch.Generator().manual_seed(0))
    batch = {"input_ids": ids, "labels": ids.where(ids % 4 == 0, -100)}
    ours, theirs = mean_loss(model.eval(), batch), model(**batch).loss
    found = [
        torch.autograd.grad(x, [*model.parameters()], allow_unused=True) for x in (ours, theirs)
    ]
    torch.testing.assert_close([ours, found[0]], [theirs, found[1]], rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("family", ["bert", "llama"])
def test_new_inputs_are_as_in_an_untied_model_with_a_new_input_table(files, tmp_path, family):
    settings, causal = toy.settings(files, family), family == "llama"
    data = Sequences(tokens_of(settings, tmp_path, causal=causal), settings, causal=causal)
    own = {"vocab_size": len(data.tokenizer), "initializer_range": 0.3, "tie_word_embeddings": True}
    config = AutoConfig.for_model(**toy.CONFIG | own | {"model_type": family})
    model = (AutoModelForCausalLM if causal else AutoModelForMaskedLM).from_config(config)
    evaluator = Evaluator(model, print, data, settings, std_at=float)
    found = evaluator.measure(2)
    table = model.get_input_embeddings()
    table.weight = torch.nn.Parameter(table.weight.clone())
    target = Tables(model, None, std=2.0).targets()[0]
    with swapped(model, [(target, torch.tensor(evaluator._tail))], 0, "monitor", 0):
        assert found["replaced_head_loss"] == pytest.approx(evaluator.measure(1)["head_loss"])
    assert found["replaced_head_loss"] != pytest.approx(found["head_loss"])


@pytest.mark.parametrize(("offset", "share"), [(1, 1.0), (0, 0.0)])
def test_copying_is_scored_on_the_token_that_followed(files, tmp_path, monkeypatch, offset, share):
    def guesses(network, ids, labels, options):
        places = (labels >= 0).int().argmax(1).tolist()
        found = [
            row[row.index(row[at]) + offset] for row, at in zip(ids.tolist(), places, strict=True)
        ]
        assert (options == ids[:, :10]).all()
        return torch.zeros(len(found)), torch.tensor(found)

    monkeypatch.setattr(Network, "guesses", guesses)
    settings = toy.settings(files, length=20, examples=20)
    data = Sequences(tokens_of(settings, tmp_path, causal=True), settings, causal=True)
    said = []
    model = tiny.model("llama")
    metrics = Evaluator(model, said.append, data, settings, std_at=float).measure(1)
    assert (metrics["copy"], metrics["copy_unseen"]) == (share, share)
    assert "syllogism" not in metrics and "No syllogism test" in said[0]


@pytest.mark.slow
def test_the_control_starts_at_its_own_scale_and_is_otherwise_vanilla(files, tmp_path):
    for name, std in {"vanilla": None, "control": 1.0}.items():
        runs = pretrain(toy.settings(files, init_std=std, steps=1), out=tmp_path / name).runs
        assert runs[["run", "init_std"]].to_numpy().tolist() == [[name, std or 0.02]]
    one, other = (toy.weights(tmp_path / n, "checkpoints/step-0") for n in ("vanilla", "control"))
    (table,) = (name for name in one if not torch.equal(one[name], other[name]))
    assert other[table][1:].std() == pytest.approx(1, abs=0.1) and not other[table][0].any()
    saved = json.loads((tmp_path / "control/model/config.json").read_text())
    assert saved["vocab_size"] == len(other[table]) and saved.get("use_cache", True)


@pytest.mark.parametrize("steps", [1, 2, 7, 101, 996, 10**6 + 1])
def test_evaluations_are_log_spaced(steps):
    stops = evaluation_steps(steps, 12)
    assert stops == sorted(set(stops)) and (stops[0], stops[-1]) == (0, steps) and len(stops) <= 13
    assert all(1.3 < late / early < 1.7 for early, late in pairwise(stops) if early > 9)


def test_a_masked_model_is_asked_for_a_new_token_only_if_it_sees_it():
    batch = {"input_ids": torch.tensor([[0, 0, 0, 7]]), "labels": torch.tensor([[7, 8, 9, -100]])}
    assert first_uses(batch, torch.tensor([7, 8]), causal=False).tolist() == [[0, 1, 0, 0]]
    assert first_uses(batch, torch.tensor([7, 8]), causal=True).tolist() == [[1, 1, 0, 0]]
