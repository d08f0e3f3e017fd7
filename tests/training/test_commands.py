"""`pretrain` and `finetune` as a user meets them: bad input, the probe, and the comparison."""

import json
from dataclasses import replace

import pytest

from dualprocess import InputError
from dualprocess.cli import main
from dualprocess.results import load
from dualprocess.studies import FinetuneSettings, ProbeSettings
from dualprocess.training.page import findings as page_findings
from dualprocess.training.page.sections import findings
from tests.bare import finetune, pretrain, probe
from tests.probing import tiny
from tests.training import toy

SMALL = [f"--{name.replace('_', '-')}={value}" for name, value in toy.SMALL.items()]


@pytest.mark.slow
def test_from_text_to_a_comparison(files, tmp_path, capsys):
    rows = "".join(json.dumps({"body": line}) + "\n" for line in toy.lines())
    (tmp_path / "text.jsonl").write_text(rows)
    flags = ["pretrain", *SMALL, f"--model-config={files}/llama.json", "--vocab=300"]
    vanilla, temporary = tmp_path / "vanilla", tmp_path / "=<b>$_x$"
    assert main([*flags, f"--text={files}/text.txt", f"--out={vanilla}"]) == 0
    assert f"Model: {vanilla}/model" in capsys.readouterr().out
    forgets = [f"--text={tmp_path}/text.jsonl", "--field=body", "--every=2", "--until=5"]
    assert main([*flags, *forgets, f"--out={temporary}"]) == 0
    assert main(["report", str(vanilla), str(temporary), f"--out={tmp_path}/both"]) == 0
    page = (tmp_path / "both/report.html").read_text()
    assert "=&lt;b&gt;$_x$/temporary, against vanilla: perplexity is" in page
    assert "<b>$" not in page
    assert "=<b>$_x$/temporary" in capsys.readouterr().out


@pytest.mark.slow
def test_the_checkpoints_are_a_series_to_probe(files, tmp_path):
    pretrain(toy.settings(files, "llama"), out=tmp_path / "out")
    corpus = tiny.write_corpora(tmp_path / "corpus")[0]
    settings = ProbeSettings(models=tmp_path / "out", train=corpus, tasks="cpos", quiet=True)
    assert probe(settings, out=tmp_path / "probe").runs["step"].tolist() == [0, 5, 8]


@pytest.mark.slow
def test_the_comparison_follows_the_metrics(files, tmp_path, monkeypatch):
    pretrain(toy.settings(files, "llama"), out=tmp_path / "a")
    pretrain(toy.settings(files, "llama", every=2, reset_std="init"), out=tmp_path / "b")
    plain, active = load(tmp_path / "a"), load(tmp_path / "b")

    names = "loss", "copy_unseen", "replaced_head_loss"

    def said(loss, copied, **settings):
        for results, values in ((plain, (2.0, 0.5, 3)), (active, (loss, copied, 3))):
            for metric, value in zip(names, values, strict=True):
                results.metrics.loc[results.metrics["metric"] == metric, "value"] = value
        changed = replace(active, runs=active.runs.assign(**settings))
        return " ".join(findings(plain, changed))

    assert "2.72 times as high" in said(3.0, 1)
    assert "10.5% higher" in said(2.1, 1) and "1.00 against 0.50, a gap" in said(2.1, 1)
    assert "9.5% lower" in said(1.9, 0) and "worse" in said(1.9, 0)
    assert ": cannot tell." in said(2, 0.7) and "never stopped" in said(2, 0.7)
    assert "also differ in warmup, weight_decay" in said(1.9, 1, warmup=0.5, weight_decay=0.3)
    assert "the gap on perplexity and" in said(1.97, 1, seed=1)
    assert "cannot be compared" in said(2, 1, tokens_digest="other")
    assert "against" not in said(2, 1, status="diverged") and "has not learned" in said(9, 1)
    assert "helped, on perplexity" in said(1.7, 1) and "worse, on perplexity" in said(2.5, 1)
    assert "Cannot tell whether forgetting helped: it also drew" in said(1.9, 1, reset_std=1.0)
    monkeypatch.setattr(page_findings, "saved_samples", lambda run: {"by_counts": 1.5})
    assert "helped: neither does better than guessing" in said(1.9, 1)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"text": ()}, "name the text"),
        ({"text": "missing.txt"}, "cannot read the text missing.txt"),
        ({"text": "empty.txt"}, "empty.txt holds no text"),
        ({"text": "short.txt"}, "short.txt is shorter than one batch"),
        ({"dev": "short.txt"}, "short.txt has 4 tokens, fewer than one sequence"),
        ({"text": "short.txt", "dev": "short.txt"}, "not held out"),
        ({"text": "special.txt"}, r"special.txt, line 2: the symbol \[MASK\]"),
        ({"model_config": "t5.json"}, "is a t5 model; only masked and causal"),
        ({"model_config": "distilbert.json", "causal": True}, "cannot be causal"),
        ({"model_config": "missing.json"}, "missing.json does not exist"),
        ({"model_config": "short.txt"}, "cannot load short.txt"),
        ({"model_config": "huge.json"}, "weights takes over"),
        ({"length": 33}, "the model takes 32 at most"),
        ({"symbols": False, "vocab": 100}, "at least 261"),
        ({"tokenizer": "somewhere"}, "--symbols is for a new tokenizer"),
        ({"until": 5}, "--until needs --every"),
        ({"every": 8}, "nothing would ever be reset"),
        ({"every": 1, "keep_top": 500}, "would spare all"),
        ({"accumulate": 3}, "must be a multiple"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing(files, tmp_path, monkeypatch, changes, cause):
    monkeypatch.chdir(tmp_path)
    texts = {"empty.txt": "", "short.txt": "a b c", "special.txt": "a\nb [MASK]\nc"}
    texts |= {f"{kind}.json": json.dumps({"model_type": kind}) for kind in ("t5", "distilbert")}
    texts["huge.json"] = json.dumps(toy.CONFIG | {"hidden_size": 2**20})
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        pretrain(toy.settings(files, **changes), out="out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(("family", "cause"), [("t5", "is a t5 model"), ("bert", "lacks .* cls")])
def test_a_model_of_the_wrong_kind_is_not_fine_tuned(files, tmp_path, family, cause):
    model = tiny.save(tmp_path / family, family)
    with pytest.raises(InputError, match=cause):
        finetune(FinetuneSettings(model=model, text=files / "text.txt"), out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_model_of_the_users_own_is_not_overwritten(files, tmp_path):
    (tmp_path / "model").mkdir()
    with pytest.raises(InputError, match="already holds model"):
        pretrain(toy.settings(files), out=tmp_path)


def test_a_launch_that_cannot_resume_is_refused(files, tmp_path, monkeypatch):
    monkeypatch.setenv("ACCELERATE_USE_FSDP", "true")
    with pytest.raises(InputError, match="resume under FSDP"):
        pretrain(toy.settings(files), out=tmp_path)
