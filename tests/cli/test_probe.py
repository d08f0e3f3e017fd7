"""`dualprocess probe` as a user calls it."""

import gzip
import hashlib
import subprocess
import sys
from pathlib import Path
from typing import get_args

import numpy as np
import pandas as pd
import pytest

from dualprocess.cli import main
from dualprocess.corpora.treebanks import ewt
from dualprocess.probing.settings import TaskName
from dualprocess.results import load
from tests.corpora.loopback import serving
from tests.corpora.samples import MESSY
from tests.probing import tiny

STRATEGY = {"dev", "head", "tail", "head_switch", "tail_switch", "unseen", "unseen_subwords"}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    """A folder with a toy corpus and a decoder, where the default corpus cannot be fetched."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DUALPROCESS_CACHE", str(tmp_path / "cache"))
    with serving(None) as closed:
        monkeypatch.setenv("DUALPROCESS_EWT_URL", closed)
    tiny.write_corpora(tmp_path)
    tiny.save(tmp_path / "gpt2", "gpt2")


def probe(line, *more):
    return main(["probe", *line.split(), *more])


@pytest.mark.slow
def test_every_task_in_one_command(tmp_path, capsys):
    tasks = get_args(TaskName)
    with (tmp_path / "toy.conllu").open("a") as file:
        file.writelines(f"{n}\tbog\t_\tNOUN\tNN\t_\t0\troot\t_\t_\n" for n in range(1, 50))
    flags = "gpt2 --train toy.conllu toy.mrg toy.iob2 --examples 30 --out out --tasks"
    assert probe(flags, *tasks) == 0
    metrics = load("out").metrics
    sets = STRATEGY | {"head_switch_varied", "tail_switch_varied", "unseen_varied"}
    sets |= {"unseen_prior", "unseen_prior_varied"}
    sets |= {"head_gain", "tail_gain"}
    layered = {name + end for name in sets for end in ("", "_low", "_high")}
    layered |= {"ner_f1", "depth_root", "dist_uuas"}
    layered |= set(tasks) - {"strategy", "syllogism"}
    layers = metrics.dropna().groupby("metric")["layer"].agg(list).to_dict()
    assert layers == {metric: [0, 1, 2] for metric in layered}
    flat = set(metrics[metrics["layer"].isna()]["metric"])
    assert flat >= {"syllogism", "syllogism_unseen", *(f"{task}_baseline" for task in tasks[1:])}
    assert metrics["value"].between(-1, 2).all()
    page, printed = (tmp_path / "out/report.html").read_text(encoding="utf-8"), capsys.readouterr()
    assert "sentences longer than the model" in page and "longer than the model" in printed.err
    assert "to keep them apart" in page and "to keep head and tail apart" in printed.err
    assert "chance is 50%" in printed.out and "dist_uuas" in printed.out
    assert (tmp_path / "out/figures/probe-tasks.pdf").exists()
    lists, words = pd.read_csv("out/word_lists.csv"), pd.read_csv(*Path("out/words").iterdir())
    tail = words[words["set"] == "tail"]
    assert set(tail["word"]) == set(lists["word"][lists["list"] == "tail"])
    mean = np.average(tail["layer_2"], weights=tail["uses"])
    saved = metrics.query("metric == 'tail' and layer == 2")["value"].item()
    assert mean == pytest.approx(saved, abs=1e-3)


@pytest.mark.slow
def test_the_default_corpus_a_config_file_and_a_messy_copy_agree(tmp_path, monkeypatch):
    train = (tmp_path / "toy.conllu").read_text()
    texts = {"train": train, "dev": train[: train.index("\n\n", 1_000)]}
    for split, text in texts.items():
        monkeypatch.setitem(ewt._SHA256, split, hashlib.sha256(text.encode()).hexdigest())
        (tmp_path / f"messy-{split}").write_bytes(gzip.compress(MESSY["utf-16"](text)))

    def answer(method, path):
        return 200, {}, texts["dev" if "dev" in path else "train"].encode()

    with serving(answer) as url:
        monkeypatch.setenv("DUALPROCESS_EWT_URL", url)
        assert probe("gpt2 --examples 20") == 0
    (tmp_path / "a.toml").write_text(
        'models = "gpt2"\ntrain = "messy-train"\ndev = "messy-dev"\nexamples = 9'
    )
    assert probe("--config a.toml --examples 20 --out out") == 0
    assert load("out").metrics.equals(load("runs/probe").metrics)


def test_the_syllogism_needs_no_corpus():
    assert probe("gpt2 --tasks syllogism --quick --out out") == 0
    assert load("out").manifest["settings"]["examples"] == 400


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--quick", "name a model"),
        ("gpt2", "en_ewt-ud-train.conllu"),
        ("gpt2 --tasks ner", "name them with --train"),
        ("./gone --train toy.conllu", "no folder matches ./gone"),
        ("gpt2 --train gone.conllu", "gone.conllu: No such file"),
        ("gpt2 --train gpt2/config.json", "config.json, line 1: not CoNLL-U"),
        ("gpt2 --train toy.iob2", "strategy needs parts of speech"),
        ("gpt2 --dev toy.conllu", "dev needs train"),
        ("gpt2 --tags NOUN", "two different tags"),
        ("gpt2 --templates The <noun> is <adj>", "put quotes around"),
        ("gpt2 --train toy.conllu --dev toy.conllu", "is held out too"),
        ("gpt2 --train toy.conllu --layer 7", "has 0 to 2"),
        ("gpt2 --tasks dup --layer 1", "--layer is for the task strategy"),
        ("gpt2 --sentences 0", "at least 1"),
        ("gpt2 --unseen-std 0", "above 0"),
        ("gpt2 --device abacus", "abacus"),
        ("gpt2 --train toy.conllu --out toy.mrg", "it is a file"),
    ],
)
def test_bad_input_exits_2_with_one_line_and_leaves_nothing(tmp_path, capsys, line, message):
    capsys.readouterr()
    assert probe(line) == 2
    last = capsys.readouterr().err.splitlines()[-1]
    assert last.startswith("dualprocess: error: ") and message in last
    assert not (tmp_path / "runs").exists()


@pytest.mark.slow
def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "dualprocess", "probe", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--templates" in done.stdout
    assert "tyro" in done.stderr and "torch" not in done.stderr
