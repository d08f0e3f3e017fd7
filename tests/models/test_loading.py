"""Loading: float32, no pickles, no remote code, and nothing silently made up."""

import json
import shutil

import pytest
import torch
import transformers

from dualprocess import InputError
from dualprocess.models.loading import fetch, load
from dualprocess.models.series import find_checkpoints
from tests.probing import tiny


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
