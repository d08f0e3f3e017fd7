"""Loading: float32, no pickles, no remote code, and nothing silently made up."""

import json
import shutil
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
import transformers

from dualprocess import InputError
from dualprocess.models.loading import fetch, fetch_present, load, load_tokenizer
from dualprocess.models.series import find_checkpoints
from tests.probing import tiny
from tests.probing.hub import local_hub

RELEASED = Path(__file__).parents[1] / "release" / "format-1"


def opened(folder, tokenizer=None, allow_pickle=False, with_head=False):
    checkpoint = find_checkpoints([str(folder)])[0]
    files = fetch(checkpoint, tokenizer=tokenizer, allow_pickle=allow_pickle)
    return load(files, tiny.CPU, with_head=with_head)


@pytest.fixture
def copy(bert, tmp_path):
    return shutil.copytree(bert, tmp_path / "model")


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_every_family_loads_in_float32_whatever_was_stored(tmp_path, family):
    tiny.save(tmp_path, family)
    tiny.model(family).to(torch.bfloat16).save_pretrained(tmp_path)
    network = opened(tmp_path)
    assert {weights.dtype for weights in network.model.parameters()} == {torch.float32}
    assert network.decoder == (family in tiny.DECODERS)


def test_a_pickle_needs_consent_and_gives_the_same_fingerprint(copy, bert):
    (copy / "model.safetensors").unlink()
    torch.save(tiny.model().state_dict(), copy / "pytorch_model.bin")
    with pytest.raises(InputError, match="--allow-pickle"):
        opened(copy)
    assert opened(copy, allow_pickle=True).fingerprint() == opened(bert).fingerprint()


def test_fingerprints_follow_the_weights_not_the_files(tmp_path):
    masked = transformers.BertForMaskedLM(tiny.model().config)  # Saved without a pooler.
    prints = []
    for name, shard in (("whole", "1GB"), ("sharded", "5KB"), ("changed", "1GB")):
        masked.bert.encoder.layer[1].output.dense.bias.data[3] += 1e-3 * (name == "changed")
        masked.save_pretrained(tmp_path / name, max_shard_size=shard)
        tiny.tokenizer("wordpiece").save_pretrained(tmp_path / name)
        prints.append(opened(tmp_path / name).fingerprint())
    assert prints[0] == prints[1] != prints[2]


def test_code_in_a_models_folder_is_never_run(copy):
    config = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}
    (copy / "config.json").write_text(json.dumps(config))
    (copy / "own.py").write_text(f"open({str(copy / 'ran')!r}, 'w')")
    with pytest.raises(InputError, match="never run"):
        opened(copy)
    assert not (copy / "ran").exists()


def test_a_missing_tokenizer_is_refused_unless_it_is_named_or_beside_the_series(tmp_path, bert):
    tiny.model().save_pretrained(tmp_path / "checkpoint-1")
    with pytest.raises(InputError, match="--tokenizer"):
        opened(tmp_path)
    size = len(tiny.tokenizer("wordpiece"))
    assert len(opened(tmp_path, tokenizer=str(bert)).tokenizer) == size
    tiny.tokenizer("wordpiece").save_pretrained(tmp_path)
    assert len(opened(tmp_path).tokenizer) == size


def test_missing_weights_are_not_drawn_at_random(copy, tmp_path):
    tiny.model(num_hidden_layers=3).config.save_pretrained(copy)
    with pytest.raises(InputError, match=r"lacks 16 weights, such as encoder\.layer\.2"):
        opened(copy)
    headless = tiny.save(tmp_path / "headless", "gpt_neox")
    tiny.model("gpt_neox").base_model.save_pretrained(headless)
    assert opened(headless).decoder
    with pytest.raises(InputError, match="lacks 1 weights"):
        opened(headless, with_head=True)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "tokenizer.json"])
def test_a_damaged_file_gives_one_line(copy, name):
    (copy / name).write_bytes((copy / name).read_bytes()[:200])
    with pytest.raises(InputError, match=str(copy)) as caught:
        opened(copy)
    assert "\n" not in str(caught.value)


def test_no_kernel_is_fetched_when_the_model_trains(copy):
    assert not opened(copy).model.train().use_kernels


def test_no_kernel_is_fetched_that_a_config_names(copy, monkeypatch):
    fetching = Mock(side_effect=AssertionError)
    monkeypatch.setattr("transformers.integrations.hub_kernels.get_kernel", fetching)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    config = json.loads((copy / "config.json").read_text())
    (copy / "config.json").write_text(json.dumps(config | {"attn_implementation": "lab/kernel"}))
    assert opened(copy).model.config._attn_implementation == "sdpa"
    assert not fetching.called


@pytest.mark.parametrize("kind", ["language", "copy"])
@pytest.mark.parametrize("content", [None, "{}"])
def test_a_tokenizer_is_not_guessed_without_its_config(tmp_path, kind, content):
    folder = shutil.copytree(RELEASED / kind / "checkpoints/step-0", tmp_path / "model")
    assert opened(folder).tokenizer.unk_token == "[UNK]"
    (folder / "tokenizer_config.json").unlink()
    if content:
        (folder / "tokenizer_config.json").write_text(content)
    with pytest.raises(InputError, match=r"tokenizer_config\.json is missing"):
        opened(folder)


def test_an_architectures_usual_tokenizer_needs_no_config(tmp_path):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "doors"]
    transformers.BertTokenizer({w: at for at, w in enumerate(words)}).save_pretrained(tmp_path)
    transformers.BertConfig().save_pretrained(tmp_path)
    (tmp_path / "tokenizer_config.json").unlink()
    assert load_tokenizer(str(tmp_path))("the doors")["input_ids"] == [2, 5, 6, 3]


def test_a_copy_head_is_never_left_out_of_predictions():
    assert opened(RELEASED / "copy/checkpoints/step-0").decoder  # Its states do not depend on it.
    with pytest.raises(InputError, match="has a copy head"):
        opened(RELEASED / "copy/checkpoints/step-0", with_head=True)


def test_weights_that_cannot_fit_are_refused_unread(copy):
    tiny.model().config.__class__(vocab_size=10**11).save_pretrained(copy)
    with pytest.raises(InputError, match=r"take 307,200\.3 GB in float32, and cpu has"):
        opened(copy)


def test_what_a_hub_model_needs_beside_its_weights_is_fetched(tmp_path, monkeypatch):
    served = shutil.copytree(RELEASED / "copy/checkpoints/step-0", tmp_path / "served")
    (served / "processor_config.json").write_text("{}")
    with local_hub(monkeypatch, {("lab/m", "main"): served}, tmp_path / "cache"):
        files = fetch(find_checkpoints(["lab/m"])[0], tokenizer=None, allow_pickle=False)
        assert [*fetch_present("lab/m", ["LICENSE", "processor_config.json"])] == [
            "processor_config.json"
        ]
    for name in ("generation_config.json", "copy_head.safetensors"):
        assert (files.weights.parent / name).read_bytes() == (served / name).read_bytes()
