"""A model comes out in the form in which it went in. See also check_llama_cpp.py."""

import copy
import json
import struct

import pytest
import torch
import transformers as hf
from safetensors.torch import load_file
from tokenizers import Tokenizer, pre_tokenizers

from dualprocess import InputError, extend_tokenizer
from dualprocess.adapting import extending
from dualprocess.models import sentencepiece_file
from dualprocess.models.loading import load_tokenizer
from dualprocess.models.tokenizer_files import save_tokenizer
from dualprocess.studies import FinetuneSettings, TokensSettings
from tests.adapting.chat_models import SMALL, chat_model, lines, settings
from tests.bare import adapt, finetune, pretrain, tokens
from tests.forgetting.tokenizer_families import trained
from tests.training import toy


def read(file):
    return json.loads(file.read_text("utf-8"))


def as_of_version_4(folder):
    """With SmolLM2's names for things, and its splitting of digits."""
    config, words = read(folder / "config.json"), read(folder / "tokenizer_config.json")
    del config["rope_parameters"], config["dtype"]
    config |= {"rope_theta": 100_000, "torch_dtype": "bfloat16"}
    words["additional_special_tokens"] = words.pop("extra_special_tokens", [])
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer_config.json").write_text(json.dumps(words))
    core = Tokenizer.from_file(str(folder / "tokenizer.json"))
    digits = pre_tokenizers.Digits(individual_digits=True)
    core.pre_tokenizer = pre_tokenizers.Sequence([digits, core.pre_tokenizer])
    core.save(str(folder / "tokenizer.json"))
    core.model.save(str(folder))
    (folder / "LICENSE").write_text("Keep me.")
    return config


def tuned(folder, out):
    own = {"model": folder / "model", "text": folder / "text.txt", "examples": 10, "p": 0}
    return finetune(FinetuneSettings(**SMALL | own), out=out)


def adapted(folder, out):
    return adapt(settings(folder), out=out)


@pytest.mark.slow
@pytest.mark.parametrize("command", [tuned, adapted])
def test_only_what_has_changed_is_written_anew(tmp_path, command):
    chat_model(tmp_path)
    config = as_of_version_4(tmp_path / "model")
    (tmp_path / "text.txt").write_text("\n".join(f"{line} 2014" for line in lines()), "utf-8")
    command(tmp_path, tmp_path / "out")
    before, after = tmp_path / "model", tmp_path / "out/model"
    changed = {f.name for f in before.iterdir() if f.read_bytes() != (after / f.name).read_bytes()}
    vocabulary = {"tokenizer.json", "tokenizer_config.json", "vocab.json", "merges.txt"}
    assert changed == {"config.json", "model.safetensors"} | (
        vocabulary if command is adapted else set()
    )
    saved = read(after / "config.json")
    assert {key for key in saved if saved[key] != config.get(key)} <= {"vocab_size", "dualprocess"}
    assert {one.dtype for one in toy.weights(tmp_path / "out").values()} == {torch.bfloat16}
    if command is adapted:
        words, text = hf.AutoTokenizer.from_pretrained(after), "Haus  2014\n\n12"
        assert words.get_vocab() == read(after / "vocab.json") and "20" not in str(
            words.vocab.keys()
        )
        assert (
            words.encode(text)
            == Tokenizer.from_file(str(after / "tokenizer.json")).encode(text).ids
        )
        assert not isinstance(
            read(after / "tokenizer_config.json").get("extra_special_tokens"), list
        )


@pytest.mark.slow
def test_a_new_model_is_saved_under_the_names_of_version_4_too(tmp_path):
    toy.write(tmp_path)
    config = toy.CONFIG | {"model_type": "llama", "rope_theta": 500}
    (tmp_path / "llama.json").write_text(json.dumps(config))
    own = {"new_tokens": "alias", "steps": 1, "evals": 1}
    pretrain(toy.settings(tmp_path, "llama", **own), out=tmp_path / "out")
    assert read(tmp_path / "out/model/config.json")["rope_theta"] == 500
    words = read(tmp_path / "out/model/tokenizer_config.json")
    assert words["tokenizer_class"] == "PreTrainedTokenizerFast"
    assert "[NEW0]" in words["additional_special_tokens"] and "extra_special_tokens" not in words


@pytest.mark.slow
@pytest.mark.parametrize("command", [tuned, adapted])
def test_a_classifier_keeps_its_head(tmp_path, command):
    model, _ = chat_model(tmp_path, tie_word_embeddings=True, num_labels=3)
    classifier = hf.AutoModelForSequenceClassification.from_config(model.config)
    classifier.save_pretrained(tmp_path / "model")
    command(tmp_path, tmp_path / "out")
    saved = load_file(tmp_path / "out/model/model.safetensors")
    assert saved.keys() == classifier.state_dict().keys()
    assert saved["score.weight"].equal(classifier.score.weight)
    assert read(tmp_path / "out/model/config.json")["architectures"] == [type(classifier).__name__]


@pytest.mark.parametrize("command", [tuned, adapted])
@pytest.mark.parametrize("out", ["model", "."])
def test_a_model_is_not_its_own_results_folder(tmp_path, command, out):
    chat_model(tmp_path)
    files = sorted(tmp_path.rglob("*"))
    with pytest.raises(InputError, match="holds the model"):
        command(tmp_path, tmp_path / out)
    assert sorted(tmp_path.rglob("*")) == files


@pytest.mark.parametrize("folder", ["model", "tuned", "tuned/checkpoint-5"])
def test_an_adapter_is_named(tmp_path, folder):
    chat_model(tmp_path)
    (tmp_path / folder).mkdir(parents=True, exist_ok=True)
    (tmp_path / folder / "adapter_config.json").write_text("{}")
    with pytest.raises(InputError, match=r"holds an adapter.*merge_and_unload"):
        tokens(TokensSettings(model=tmp_path / folder.split("/")[0]), out=tmp_path / "out")


def test_the_text_by_which_llama_cpp_knows_a_tokenizer_keeps_its_ids(monkeypatch):
    old, text = trained("GPT2"), extending.LLAMA_CPP_TEXT
    assert extend_tokenizer(old, ["нещо Haus"] * 9, 20).encode(text) != old.encode(text)
    monkeypatch.setattr(extending, "_PUBLISHED", 0)
    new = extend_tokenizer(old, ["нещо Haus"] * 9, 20)
    assert new.encode(text) == old.encode(text) and len(new) > len(old)


def test_sentencepieces_file_gets_the_new_pieces_at_falling_scores(tmp_path):
    old = copy.deepcopy(trained("Llama"))
    old.save_pretrained(tmp_path)
    names = sorted(old.get_vocab(), key=old.get_vocab().get)
    # Protobuf, by hand: the piece's length, then its text and its score. Last, other settings.
    pieces = [
        bytes([10, len(text) + 7, 10, len(text)]) + text + b"\x15" + struct.pack("<f", -1e9)
        for text in map(str.encode, names)
    ]
    (tmp_path / "tokenizer.model").write_bytes(original := b"".join(pieces) + b"\x12\x02\x18\x02")
    published = {file.name: file for file in tmp_path.iterdir()}
    new = extend_tokenizer(load_tokenizer(str(tmp_path)), lines(), 8)
    (tmp_path / "new").mkdir()
    save_tokenizer(new, tmp_path / "new", published)

    rest = (tmp_path / "new/tokenizer.model").read_bytes().removeprefix(original)
    texts, scores = [], [-1e9]
    while rest:
        piece, rest = rest[2 : 2 + rest[1]], rest[2 + rest[1] :]
        texts.append(piece[2 : 2 + piece[1]].decode())
        scores += struct.unpack("<f", piece[-6:-2])
    assert texts == new.convert_ids_to_tokens(range(len(old), len(new))) and len(texts) == 8
    assert scores == sorted(set(scores), reverse=True)
    state = json.loads(new.backend_tokenizer.to_str())
    for other in (b"".join(pieces[1:]), b"IQ== 0\nIg== 1\n"):
        assert sentencepiece_file.with_new_pieces(other, state) is None


def test_a_class_that_was_guessed_from_the_model_is_named_without_it(tmp_path):
    trained("GPT2").save_pretrained(tmp_path)
    hf.GPT2Config().save_pretrained(tmp_path)
    (tmp_path / "tokenizer_config.json").write_text("{}")
    published = {file.name: file for file in tmp_path.glob("tokenizer*")}
    (tmp_path / "new").mkdir()
    save_tokenizer(load_tokenizer(str(tmp_path)), tmp_path / "new", published)
    assert read(tmp_path / "new/tokenizer_config.json") == {"tokenizer_class": "GPT2Tokenizer"}


def test_our_leading_space_is_stated_for_version_4(tmp_path):
    save_tokenizer(ours := trained("ours"), tmp_path, {})
    assert read(tmp_path / "tokenizer_config.json")["add_prefix_space"] is True
    assert load_tokenizer(str(tmp_path)).encode("the cat") == ours.encode("the cat")


def test_llamas_legacy_spaces_outlast_saving(tmp_path):
    model = json.loads(trained("Llama").backend_tokenizer.to_str())["model"]
    old = hf.LlamaTokenizer(model["vocab"], list(map(tuple, model["merges"])), legacy=True)
    save_tokenizer(old, tmp_path, {})
    assert load_tokenizer(str(tmp_path)).encode("a</s>the") == old.encode("a</s>the")
