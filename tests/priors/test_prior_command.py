"""`prior` on tiny random models. What it gains on real ones is in benchmarks/prior.py."""

import json
import re
import runpy
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest
import torch
import transformers as hf

import dualprocess.priors
from dualprocess import InputError, TokenPrior, add_tokens
from dualprocess.cli import main
from dualprocess.common.labels import IGNORED
from dualprocess.forgetting.prior import token_targets
from dualprocess.priors import study
from dualprocess.priors.learnable import LearnablePrior
from dualprocess.priors.renaming import Role
from dualprocess.priors.settings import PriorSettings
from tests.forgetting.models import tiny
from tests.training.stops import crash, interrupt, stopping


@cache
def tokenizer(kind):
    lines = (Path(dualprocess.priors.__file__).parent / "train.jsonl").read_text().splitlines()
    texts = [json.loads(line)["text"] for line in lines]
    return kind().train_new_from_iterator(texts, 400, show_progress=False)


def saved(folder, family="llama", **changes):
    words = tokenizer(hf.BertTokenizer if family in ("bert", "esm") else hf.GPT2Tokenizer)
    sizes = {"vocab_size": len(words), "max_position_embeddings": 64, "initializer_range": 0.3}
    tiny(family, **sizes | changes).save_pretrained(folder / "model")
    words.save_pretrained(folder / "model")
    return PriorSettings(model=str(folder / "model"), steps=4, quiet=True, bfloat16=False)


@pytest.fixture
def stages(monkeypatch):
    """Gets the stage of each run. Few prompts are asked."""
    found, begin = [], study._Tests.begin

    def noting(self, *arguments):
        found.append(self._stage)
        return begin(self, *arguments)

    monkeypatch.setattr(study._Tests, "begin", noting)
    monkeypatch.setattr(study, "_PROMPTS", 4)
    return found


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("gpt2", {"n_positions": 64}),
        ("neox", {}),
        ("bert", {}),
        ("gemma4", {"vocab_size_per_layer_input": 400, "final_logit_softcapping": 3.0}),
    ],
)
def test_the_loss_is_that_of_the_stock_model_with_those_rows(
    tmp_path, stages, monkeypatch, family, changes
):
    """The reference writes a passage's draws into the tables, and takes whole logits."""
    study.prior(saved(tmp_path, family, **changes), out=tmp_path / "out")
    (stage,) = stages
    monkeypatch.setattr(stage, "_idle_total", lambda states: torch.full([len(states)], -1e4))
    model, first = stage._model, stage._words[0].spaced
    for number in (0, 7):  # A passage, and a drill.
        batch = stage._batch([stage.passages.example(number, stage._words)], number)
        parts = stage.learnable(batch["noise"]).values()
        for target, (rows,) in zip(token_targets(model), parts, strict=True):
            target.parameter.data[first : first + len(rows)] = rows.squeeze(1).detach()
        logits = model(input_ids=batch["input_ids"], attention_mask=batch["attention_mask"]).logits
        losses = torch.nn.functional.cross_entropy(
            logits[0, :, : first + len(rows)], batch["labels"][0], reduction="none"
        )
        roles, shares = batch["roles"][0], stage._shares
        assert (batch["labels"][0] != IGNORED).equal(roles != Role.UNSCORED)
        words = losses[roles == Role.WORD_AGAIN]
        expected = (
            losses[roles == Role.OTHER].sum() / shares[Role.OTHER]
            + losses[roles == Role.NAME_AGAIN].sum() * 8 / shares[Role.NAME_AGAIN]
            + (3 * words + 12 * (words - 4).relu()).sum() / shares[Role.WORD_AGAIN]
            + (losses[roles == Role.COPY] - 0.7).relu().sum() / shares[Role.COPY]
        )
        assert expected > 0
        torch.testing.assert_close(
            stage.loss(model, batch), expected / batch["attention_mask"].sum()
        )


def test_the_saved_prior_and_the_idle_logits_are_those_of_the_learnt_draws():
    torch.manual_seed(0)
    learnable = LearnablePrior(TokenPrior.fit(tiny("bert", initializer_range=1.0)), torch.ones(8))
    for parameter in learnable.parameters():
        parameter.data.normal_(std=0.1)
    noise, states, prior = torch.randn(20_000, 9), torch.randn(3, 8), learnable.prior()
    parts = learnable(noise)
    rows = torch.cat(list(parts.values()), 1).detach()
    torch.testing.assert_close(rows[::2], prior.mean + noise @ prior.root)
    torch.testing.assert_close(rows[1::2], rows[::2] + prior.unspaced)
    logits = (states @ parts["input"].T + parts["bias"].T).view(3, -1, 2)
    means, deviations = learnable.logits_over_draws(states)
    torch.testing.assert_close(means, logits.mean(1), atol=0.1, rtol=0)
    torch.testing.assert_close(deviations, logits[..., 0].std(1), atol=0, rtol=0.03)


@pytest.mark.slow
@pytest.mark.usefixtures("stages")
def test_from_the_command_to_added_tokens(tmp_path, capsys):
    folder, out = saved(tmp_path).model, tmp_path / "out"
    assert main(["prior", folder, "--steps", "10", "--out", str(out)]) == 0
    assert "The learnt prior" in capsys.readouterr().out
    assert "As new tokens" in (out / "report.html").read_text("utf-8")
    weights = [file for file in out.rglob("*.safetensors") if file.parent.name != "checkpoints"]
    assert weights == [out / "prior/prior.safetensors"]
    model, words = hf.AutoModelForCausalLM.from_pretrained(folder), tokenizer(hf.GPT2Tokenizer)
    assert not TokenPrior.load(out).mean.allclose(TokenPrior.fit(model, words).mean)
    new = add_tokens(model, 2, prior=out)
    assert model.model.embed_tokens.weight[new].equal(TokenPrior.load(out).draw(new)["input"])


@pytest.mark.slow
@pytest.mark.usefixtures("stages")
def test_the_fitted_prior_is_kept_if_learning_does_not_beat_it(tmp_path, capsys):
    folder = saved(tmp_path).model
    assert main(["prior", folder, "--steps", "2", "--lr", "1", "--out", f"{tmp_path}/out"]) == 0
    assert "did not beat" in capsys.readouterr().out
    model = hf.AutoModelForCausalLM.from_pretrained(folder)
    fitted = TokenPrior.fit(model, tokenizer(hf.GPT2Tokenizer))
    kept = TokenPrior.load(tmp_path / "out")
    torch.testing.assert_close(kept.mean, fitted.mean)
    torch.testing.assert_close(kept.root.T @ kept.root, fitted.root.T @ fitted.root)


@pytest.mark.slow
def test_it_resumes_exactly_and_then_has_nothing_to_do(tmp_path, stages):
    settings = replace(saved(tmp_path), checkpoint_seconds=0)
    whole = study.prior(settings, out=tmp_path / "whole")
    for how, at in ((interrupt, 1), (crash, 3)):
        with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
            stopping(patch, how, at)
            study.prior(settings, out=tmp_path / "out")
    assert study.prior(settings, out=tmp_path / "out").metrics.equals(whole.metrics)
    assert TokenPrior.load(tmp_path / "out").root.equal(TokenPrior.load(whole.path).root)
    study.prior(settings, out=tmp_path / "out")
    assert len(stages) == 4


@pytest.mark.slow
def test_it_learns_from_a_text_and_holds_its_end_out(tmp_path, stages):
    names = [f"{a}{b}ix" for a in "BDFGKLMN" for b in "aeiou" for _ in range(20)]
    lines = [f"Then {name} met {name}, number {at}.\n" for at, name in enumerate(names)]
    (tmp_path / "text.txt").write_text("".join(lines))
    study.prior(replace(saved(tmp_path), text=(tmp_path / "text.txt",)), out=tmp_path / "out")
    passages = stages[0].passages
    trained, tested = (
        {span.word for spans in part for span in spans} for part in (passages.sample, passages.test)
    )
    assert "Baix" in trained - tested and "Nuix" in tested - trained


def test_a_text_without_repeated_words_is_refused(tmp_path):
    (tmp_path / "text.txt").write_text("".join(f"{at} {at * at}\n" for at in range(2000)))
    with pytest.raises(InputError, match="comes twice"):
        study.prior(replace(saved(tmp_path), text=(tmp_path / "text.txt",)), out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
@pytest.mark.usefixtures("stages")
def test_a_head_whose_bias_is_added_afterwards_is_refused(tmp_path):
    with pytest.raises(InputError, match="does more to its logits"):
        study.prior(saved(tmp_path, "esm"), out=tmp_path / "out")


def printed_by(example, tmp_path, monkeypatch, capsys):
    """The numbers in each line that an example prints, for a tiny model."""
    model = saved(tmp_path, max_position_embeddings=512).model
    monkeypatch.setattr(sys, "argv", [example, model])
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / example))
    lines = capsys.readouterr().out.splitlines()
    return [list(map(int, re.findall(r"\d+", line))) for line in lines]


@pytest.mark.slow
def test_the_example_of_long_ids_writes_one_token_for_each(tmp_path, monkeypatch, capsys):
    before, after = printed_by("long_ids.py", tmp_path, monkeypatch, capsys)
    _, questions, read, written = after
    assert written == questions and read < before[2] / 2


@pytest.mark.slow
def test_the_example_of_lora_scores_both_ways_to_add_labels(tmp_path, monkeypatch, capsys):
    pytest.importorskip("peft")
    lines = printed_by("lora_labels.py", tmp_path, monkeypatch, capsys)
    assert [asked for _, asked in lines] == [12, 12]
