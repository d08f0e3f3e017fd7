"""A model, its tokenizer and the ids to spare must fit together."""

import copy
import json
import sys

import pytest
from transformers import AutoModelForCausalLM

from dualprocess import InputError, studies
from dualprocess.studies import FinetuneSettings
from tests.bare import finetune, pretrain
from tests.probing import tiny
from tests.training import toy

_GEMMA = {"hidden_size_per_layer_input": 4, "num_key_value_heads": 1, "head_dim": 8}


def pretrained(files, folder, config, *, pad="<pad>", **changes):
    words = copy.deepcopy(tiny.tokenizer("bytes and ends"))
    words.pad_token = pad
    words.save_pretrained(folder / "words")
    (folder / "config.json").write_text(json.dumps(toy.CONFIG | config))
    own = {"tokenizer": folder / "words", "model_config": folder / "config.json", "symbols": False}
    pretrain(toy.settings(files, **own, steps=2, evals=1, **changes), out=folder / "out")
    return words


def tuning(files, model, **changes):
    own = {"model": model, "text": files / "text.txt", "steps": 2, "evals": 1, "quiet": True}
    return FinetuneSettings(**toy.SMALL | own | changes)


@pytest.mark.slow
def test_the_separator_is_no_padding_row(files, tmp_path):
    config = {"model_type": "llama", "tie_word_embeddings": False}
    words = pretrained(files, tmp_path, config, pad="</s>")
    table = AutoModelForCausalLM.from_pretrained(tmp_path / "out/model").get_input_embeddings()
    assert table.padding_idx is None and table.weight[words.eos_token_id].all()


@pytest.mark.parametrize("pad", [None, "</s>"])
def test_positions_that_count_from_the_pad_need_one(files, tmp_path, pad):
    with pytest.raises(InputError, match="counts positions from its pad token"):
        pretrained(files, tmp_path, {"model_type": "roberta"}, pad=pad)


@pytest.mark.slow
def test_every_table_is_sized_for_the_tokenizer(files, tmp_path):
    config = {"model_type": "gemma4_text", "vocab_size_per_layer_input": 9, **_GEMMA}
    words = pretrained(files, tmp_path, config)
    tables = [w for name, w in toy.weights(tmp_path / "out").items() if "embed_tokens" in name]
    assert [len(table) for table in tables] == [len(words)] * 2


@pytest.mark.parametrize("other", ["smaller", "larger"])
def test_finetune_refuses_another_tokenizer(files, tmp_path, other):
    model = tiny.save(tmp_path / "model", "gpt2")
    words = copy.deepcopy(tiny.tokenizer("pieces" if other == "smaller" else "bytes"))
    words.add_tokens(["unused"])
    words.save_pretrained(tmp_path / "words")
    with pytest.raises(InputError, match=r"is not the tokenizer of .* dualprocess adapt"):
        finetune(tuning(files, model, tokenizer=tmp_path / "words"), out=tmp_path / "out")


@pytest.mark.slow
def test_a_token_past_the_table_matters_only_if_it_is_used(files, tmp_path):
    model, words = tiny.save(tmp_path / "model", "gpt2"), copy.deepcopy(tiny.tokenizer("bytes"))
    words.add_special_tokens({"extra_special_tokens": ["<picture>"]})
    words.add_tokens(["unused"])
    words.save_pretrained(model)
    results = studies.finetune(tuning(files, model, tokenizer=model), out=tmp_path / "out")
    assert results.runs["status"].tolist() == ["finished"] * 2
    words.add_tokens(["bumplet"])
    words.save_pretrained(model)
    with pytest.raises(InputError, match=r"'bumplet' has no row.* dualprocess adapt"):
        finetune(tuning(files, model), out=tmp_path / "used")


@pytest.mark.slow
def test_the_ids_of_a_file_are_spared(files, tmp_path):
    (tmp_path / "keep.txt").write_text("7\n9\n")
    own = {"every": 1, "lr": 1e-9, "steps": 2, "keep_file": tmp_path / "keep.txt"}
    pretrain(settings := toy.settings(files, "llama", **own), out=tmp_path / "out")
    first, last = (
        toy.weights(tmp_path / "out", name)["model.embed_tokens.weight"]
        for name in ("checkpoints/step-0", "model")
    )
    assert ((first - last).norm(dim=1) < 1e-4).nonzero()[:, 0].tolist() == [0, 1, 2, 3, 4, 7, 9]
    (tmp_path / "keep.txt").write_text("7\n9000\n")
    with pytest.raises(InputError, match="keep_digest was"):
        pretrain(settings, out=tmp_path / "out")
    with pytest.raises(InputError, match="holds the id 9,000"):
        pretrain(settings, out=tmp_path / "other")


@pytest.mark.slow
def test_the_tables_rate_starts_again_in_each_period(files, tmp_path, monkeypatch):
    rates, plain = [], sys.modules["torch.optim.adam"].adam

    def noting(weights, *state, lr, **options):
        rates.append((len(weights), lr))
        plain(weights, *state, lr=lr, **options)

    monkeypatch.setattr(sys.modules["torch.optim.adam"], "adam", noting)
    pretrain(toy.settings(files, every=4, table_lr=0.4, warmup=0.5, evals=1), out=tmp_path)
    assert [lr for count, lr in rates if count == 1] == pytest.approx([0.2, 0.4, 0.4, 0.2] * 2)
    assert max(lr for count, lr in rates if count > 1) == 1e-3
