"""`pretrain --new-tokens` and `predict`, on lines in which a name comes twice."""

import io
import json
import math
import random
import shutil
import sys

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from dualprocess import InputError, Predictor
from dualprocess.cli import main
from dualprocess.report import build
from dualprocess.results import load
from dualprocess.studies import FinetuneSettings
from dualprocess.training.loop import LanguageLoop
from dualprocess.training.page.sections import findings
from tests.bare import finetune, pretrain
from tests.training import toy

TREATMENTS = ["unknown", "rows", "alias", "copy"]


def lines(count, prefix):
    draw = random.Random(prefix)
    pairs = ((f"{prefix}{at}", f"{prefix}{at}b") for at in range(count))
    return [f"let {x} {y} {'and ' * draw.randrange(3)}show {x}" for x, y in pairs]


@pytest.fixture(scope="module")
def text(files, tmp_path_factory):
    folder = tmp_path_factory.mktemp("names")
    shutil.copy(files / "llama.json", folder)
    (folder / "text.txt").write_text("\n".join(lines(200, "x")))
    (folder / "dev.txt").write_text("\n".join(lines(12, "<y>")))
    return folder


def settings(text, treatment, **changes):
    own = {"dev": text / "dev.txt", "vocab": 12, "steps": 60, "lr": 0.02, "batch": 8}
    return toy.settings(text, "llama", new_tokens=treatment, **own | changes)


@pytest.fixture(scope="module")
def trained(text):
    return {
        treatment: pretrain(settings(text, treatment), out=text / treatment)
        for treatment in TREATMENTS
    }


@pytest.mark.slow
@pytest.mark.parametrize("treatment", TREATMENTS)
def test_probabilities_add_up_to_one(trained, treatment):
    asked = [
        "",
        "let",
        "let p q and show",
        "p p p",
        "[SEP] [UNK] [NEW0] p",
        " ".join("abcdefghijk"),
    ]
    for line, found in zip(
        asked, Predictor.load(trained[treatment].path)(asked, top=99), strict=True
    ):
        names = [guess["token"] for guess in found["next"]]
        assert sum(one["probability"] for one in found["next"]) + found["new"] == pytest.approx(
            1, 1e-4
        )
        assert len(set(names)) == len(names) and set(line.split()) <= set(names)
        assert not any(name.startswith("[") for name in set(names) - set(line.split()))


@pytest.mark.parametrize("treatment", TREATMENTS)
def test_the_metrics_are_those_of_predicting_each_event_alone(trained, treatment):
    predictor, losses = (
        Predictor.load(trained[treatment].path),
        {"known": [], "first": [], "repeat": []},
    )
    for line in map(str.split, lines(12, "<y>")):
        for at, symbol in enumerate(line):
            (found,) = predictor([line[:at]], top=99)
            chances = {guess["token"]: guess["probability"] for guess in found["next"]}
            kind = "known" if symbol.isalpha() else "repeat" if symbol in line[:at] else "first"
            losses[kind].append(-math.log(chances.get(symbol, found["new"])))
    losses["open"] = [loss for own in losses.values() for loss in own]
    metrics = toy.last(trained[treatment])
    for kind, own in losses.items():
        assert metrics[f"{kind}_loss"] == pytest.approx(sum(own) / len(own), abs=1e-3)


@pytest.mark.parametrize("order", [None, "random"])
def test_an_answer_does_not_depend_on_the_other_lines(text, trained, tmp_path, order):
    folder = trained["rows"].path
    if order:
        folder = pretrain(settings(text, "alias", alias_order=order, steps=2), out=tmp_path).path
    predictor, line = Predictor.load(folder), "let p q show"
    alone, together = (predictor([line, *more], top=99)[0] for more in ([], ["a b c d e f g h"]))
    chances = [{x["token"]: x["probability"] for x in one["next"]} for one in (alone, together)]
    assert chances[0] == pytest.approx(chances[1], abs=1e-5)


@pytest.mark.parametrize("treatment", ["alias", "copy"])
def test_finetune_refuses_what_it_would_lose(text, trained, tmp_path, treatment):
    tuning = FinetuneSettings(model=trained[treatment].path, text=text / "text.txt", quiet=True)
    with pytest.raises(InputError, match="would drop its copy head"):
        finetune(tuning, out=tmp_path)


def test_a_name_that_training_never_saw_is_completed(trained):
    for treatment in ("alias", "copy"):
        start, end = Predictor.load(trained[treatment].path)(
            ["let", "let zoë other and show"], top=1
        )
        assert end["next"][0]["token"] == "zoë" and start["new"] > 0.8 > 0.2 > end["new"]
    assert toy.last(trained["copy"])["repeat_top1"] == 1
    assert toy.last(trained["unknown"])["repeat_loss"] > math.log(2)


@pytest.mark.slow
def test_the_unknown_row_is_trained_where_the_vocabulary_holds_everything(text, tmp_path):
    found = toy.last(pretrain(settings(text, "unknown", vocab=1_000), out=tmp_path))
    assert found["first_loss"] < 2 and 0.5 < found["new_mean"] / found["first_share"] < 2


@pytest.mark.slow
@pytest.mark.parametrize("treatment", ["rows", "copy"])
def test_resuming_and_accumulating_change_nothing(text, tmp_path, monkeypatch, treatment):
    short = settings(text, treatment, steps=6, checkpoint_seconds=1e-6)
    wanted = toy.last(pretrain(short, out=tmp_path / "whole"))
    step_end = LanguageLoop.on_step_end

    def stop(self, args, state, *others, **named):
        if state.global_step == 4:
            raise KeyboardInterrupt
        step_end(self, args, state, *others, **named)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(LanguageLoop, "on_step_end", stop)
        pretrain(short, out=tmp_path / "cut")
    assert load(tmp_path / "cut").runs["last_step"].item() > 0
    assert toy.last(pretrain(short, out=tmp_path / "cut")) == wanted
    split = pretrain(settings(text, treatment, steps=6, accumulate=2), out=tmp_path / "split")
    assert toy.last(split) == pytest.approx(wanted, abs=1e-3)


def test_the_body_loads_without_this_package(trained):
    folder = trained["copy"].path / "model"
    body, loaded = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(loaded.values()) and body(torch.tensor([[3, 5]])).logits.isfinite().all()


@pytest.mark.slow
def test_many_new_symbols_without_the_flag_are_named(text, tmp_path, capsys):
    pretrain(settings(text, None, steps=2, quiet=False), out=tmp_path)
    assert "--new-tokens" in capsys.readouterr().err
    assert "p" in [one["token"] for one in Predictor.load(tmp_path)(["let p"], top=99)[0]["next"]]


def test_a_long_line_is_cut_from_the_left(trained):
    long, end = Predictor.load(trained["copy"].path)(
        ["old " * 50 + "let p " * 6, "p " + "let p " * 5]
    )
    assert long == end


def test_the_command_keeps_lines_aligned(trained, tmp_path, monkeypatch, capsys):
    content = "\ufefflet a b show\r\n\r\n  \r\nlet c d show".encode()
    (tmp_path / "lines.txt").write_bytes(content)
    command = ["predict", str(trained["copy"].path), "--top", "2"]
    assert main([*command, "--text", str(tmp_path / "lines.txt")]) == 0
    printed = capsys.readouterr().out
    found = [json.loads(line) for line in printed.splitlines()]
    assert [one["next"][0]["token"] for one in found] == ["a", "let", "let", "c"]
    assert all(one.keys() == {"next", "new"} and len(one["next"]) == 2 for one in found)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(content))))
    assert main(command) == 0
    piped = [json.loads(line)["next"][0] for line in capsys.readouterr().out.splitlines()]
    assert piped == [pytest.approx(one["next"][0], abs=1e-5) for one in found]


def test_subwords_are_the_plain_model_s_own(files, tmp_path):
    pretrain(toy.settings(files, "llama", symbols=False, vocab=300), out=tmp_path)
    predictor, asked = Predictor.load(tmp_path), ["The cat is", "", "The"]
    body = AutoModelForCausalLM.from_pretrained(tmp_path / "model")
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "model")
    for line, found in zip(asked, predictor(asked, top=3), strict=True):
        logits = body(**tokenizer(line, return_tensors="pt")).logits[0, -1].detach()
        chances, best = logits[5:].softmax(0).topk(3)
        assert [one["token"] for one in found["next"]] == [tokenizer.decode(5 + at) for at in best]
        assert [one["probability"] for one in found["next"]] == pytest.approx(
            chances.tolist(), rel=1e-4
        )
        assert found["new"] == 0


def test_folders_that_cannot_predict_say_why(trained, files, tmp_path):
    pretrain(toy.settings(files, steps=1), out=tmp_path / "masked")
    shutil.copytree(trained["copy"].path / "model", tmp_path / "cut")
    (tmp_path / "cut/copy_head.safetensors").write_bytes(b"cut")
    causes = {"masked": "--causal", "cut": "copy_head.safetensors is missing", "none": "no folder"}
    for name, cause in causes.items():
        with pytest.raises(InputError, match=cause):
            Predictor.load(tmp_path / name)


@pytest.mark.slow
def test_the_report_compares_the_treatments_and_shows_held_out_lines(trained, tmp_path):
    said = " ".join(findings(trained["copy"], trained["unknown"]))
    assert "Against unknown, perplexity is" in said and "lower" in said
    page = build(trained["copy"].path, out=tmp_path).read_text()
    assert "&lt;y&gt;0” (new, repeated)" in page and "<y>" not in page and "Guessing by" in page
    assert "Repeats named" in page and "Syllogisms" not in page and "method vanilla" not in page


def test_random_rows_can_train_for_one_step(text, tmp_path):
    results = pretrain(settings(text, "rows", steps=1), out=tmp_path)
    assert results.runs["status"].tolist() == ["finished"]
