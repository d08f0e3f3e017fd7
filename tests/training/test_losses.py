"""A folder whose inputs were edited, or whose files were lost."""

import json
import shutil
from pathlib import Path

import pytest

from dualprocess import InputError
from dualprocess.results.writer import ResultsWriter
from dualprocess.studies import pretrain as reported_pretrain
from tests.probing import tiny
from tests.training import toy

pretrain = reported_pretrain.__wrapped__
SHORT = {"steps": 2, "evals": 1}


@pytest.fixture(scope="module")
def finished(files, tmp_path_factory):
    return pretrain(toy.settings(files, **SHORT), out=tmp_path_factory.mktemp("finished")).path


def halve(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


def zero(file):
    file.write_bytes(bytes(file.stat().st_size))


def delete(path):
    shutil.rmtree(path) if path.is_dir() else path.unlink()


def kept(out):
    found = [out / "metrics.csv", *out.glob("model/*"), *out.glob("tokens/*/t*")]
    return {file.relative_to(out): file.read_bytes() for file in found}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("damage", "patterns"),
    [
        (halve, ["model/model.safetensors"]),
        (halve, ["model/tokenizer.json"]),
        (delete, ["model/tokenizer.json"]),
        (delete, ["model"]),
        (delete, ["model", "checkpoints/step-2"]),
        (halve, ["tokens/*/tokenizer.json"]),
        (delete, ["tokens/*/tokenizer.json"]),
        (zero, ["tokens/*/train.bin"]),
        (halve, ["tokens/*/about.json"]),
        (halve, ["metrics.csv"]),
    ],
)
def test_what_was_lost_is_made_again(files, finished, tmp_path, damage, patterns):
    out = shutil.copytree(finished, tmp_path / "out")
    for pattern in patterns:
        damage(next(out.glob(pattern)))
    pretrain(toy.settings(files, **SHORT), out=out)
    assert kept(out) == kept(finished)


@pytest.mark.parametrize("is_damaged", [False, True])
def test_the_users_files_beside_a_model_are_kept(files, finished, tmp_path, is_damaged):
    out, theirs = (
        shutil.copytree(finished, tmp_path / "out"),
        {"README.md": "Hi", "notes.json": "{"},
    )
    for name, content in theirs.items():
        (out / "model" / name).write_text(content)
    (out / "checkpoints/step-2/other.json").write_text("{")
    if is_damaged:
        halve(out / "model/model.safetensors")
    pretrain(toy.settings(files, **SHORT), out=out)
    wanted = {Path("model", name): content.encode() for name, content in theirs.items()}
    assert kept(out) == kept(finished) | wanted


@pytest.mark.slow
def test_an_edited_model_config_is_refused(tmp_path):
    settings = toy.settings(toy.write(tmp_path), **SHORT)
    pretrain(settings, out=tmp_path / "out")
    (tmp_path / "bert.json").write_text(json.dumps(toy.CONFIG | {"num_attention_heads": 8}))
    with pytest.raises(InputError, match="num_attention_heads was 2, now 8"):
        pretrain(settings, out=tmp_path / "out")


@pytest.mark.slow
def test_an_architecture_that_would_reload_another_tokenizer_is_refused(tmp_path):
    settings = toy.settings(toy.write(tmp_path), **SHORT, causal=True)
    qwen = toy.CONFIG | {"model_type": "qwen2", "num_key_value_heads": 2}
    (tmp_path / "bert.json").write_text(json.dumps(qwen))
    with pytest.raises(InputError, match="every qwen2 model with Qwen2Tokenizer"):
        pretrain(settings, out=tmp_path / "out")


@pytest.mark.slow
def test_an_edited_tokenizer_is_refused(files, tmp_path):
    (words := tiny.tokenizer("wordpiece")).save_pretrained(tmp_path / "words")
    settings = toy.settings(files, symbols=False, tokenizer=tmp_path / "words", **SHORT)
    pretrain(settings, out=tmp_path / "out")
    words.add_tokens(["another"])
    words.save_pretrained(tmp_path / "words")
    with pytest.raises(InputError, match="tokenizer_digest was"):
        pretrain(settings, out=tmp_path / "out")


def test_a_second_run_leaves_alone_one_that_is_still_tokenising(files, tmp_path):
    with ResultsWriter(tmp_path, kind="language", settings={}, device="cpu").reserved():
        toy.tokens_of(toy.settings(files), tmp_path)
        before = set(tmp_path.rglob("*"))
        with pytest.raises(InputError, match="in use by another process"):
            pretrain(toy.settings(files, length=33), out=tmp_path)
        assert set(tmp_path.rglob("*")) == before
