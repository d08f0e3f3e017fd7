"""Hugging Face models of several families, through one code path."""

import copy

import pytest
import torch
import transformers
from torch import nn

from dualprocess import Forgetting, InputError
from tests.forgetting.models import (
    FAMILIES,
    VOCAB,
    WIDTH,
    batch,
    changed,
    drawn,
    others,
    tiny,
    train,
    weights,
)

pytestmark = pytest.mark.filterwarnings(
    "error::UserWarning:tests", "error::UserWarning:dualprocess", "ignore:.*untied head"
)
KEEP = [4, 5, 30]
RESET = others(KEEP)


def reset(model, step=1, **options):
    """Reset once, and return the names of the parameters that changed."""
    before = weights(model)
    optimizer = torch.optim.AdamW(model.parameters())
    Forgetting(model, optimizer, every=1, **{"std": 1.0, **options}).before_step(step)
    return changed(model, before)


@pytest.mark.parametrize("family", [*FAMILIES, "esm"])
def test_resets_every_per_token_parameter_and_nothing_else(family):
    model = tiny(family)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    forgetting = Forgetting(model, optimizer, every=2, std="init", keep=KEEP)
    train(model, optimizer, 2, forgetting)
    before = weights(model)
    assert forgetting.before_step(2)

    per_token = {name for name, value in before.items() if len(value) == VOCAB}
    assert changed(model, before) == per_token
    table, std = model.get_input_embeddings(), 1.0 if family == "t5" else 0.02
    assert table.weight[RESET].equal(drawn(2, std=std, padding=table.padding_idx)[RESET])
    for name in per_token:
        value = model.get_parameter(name)
        assert value[KEEP].equal(before[name][KEEP])
        if value.ndim == 1:
            assert not value[RESET].any()
        elif value is not table.weight:
            assert value[RESET].equal(drawn(2, std=std, stream="reset/0/output")[RESET])
    train(model, optimizer, range(2, 4), forgetting)
    assert table.weight.isfinite().all()


@pytest.mark.parametrize("family", FAMILIES)
def test_init_is_the_scale_that_the_model_started_at(family):
    field = "initializer_factor" if family == "t5" else "initializer_range"
    model = tiny(family, vocab_size=2000, **{field: 0.3})
    table = model.get_input_embeddings().weight
    initial = table.std().item()
    nn.init.normal_(table, std=7)
    reset(model, std="init")
    assert table.std().item() == pytest.approx(initial, rel=0.04)


def test_untied_output_and_bias_are_separate_choices():
    table, head = "bert.embeddings.word_embeddings.weight", "cls.predictions.decoder"
    for output in (True, False):
        for bias in (True, False):
            model = tiny("bert", tie_word_embeddings=False)
            nn.init.ones_(model.get_output_embeddings().bias)
            expected = {table, *[f"{head}.weight"] * output, *[f"{head}.bias"] * bias}
            assert reset(model, reset_output=output, reset_bias=bias) == expected


def test_tying_is_judged_by_identity_not_by_the_config():
    model = tiny("t5")
    for module in (model.lm_head, model.encoder.embed_tokens):
        module.weight = nn.Parameter(module.weight.detach().clone())
    assert reset(model) == {"shared.weight", "encoder.embed_tokens.weight", "lm_head.weight"}
    assert model.encoder.embed_tokens.weight.equal(model.shared.weight)
    assert not model.lm_head.weight.equal(model.shared.weight)


def test_padding_row_returns_to_zero_though_a_tied_output_moves_it():
    model = tiny("roberta")
    train(model, torch.optim.AdamW(model.parameters()), 2)
    table = model.get_input_embeddings()
    assert table.weight[table.padding_idx].any()
    reset(model)
    assert not table.weight[table.padding_idx].any()


def test_padded_vocabulary_after_the_table_was_replaced():
    model = tiny("llama")
    optimizer = torch.optim.AdamW(model.parameters())
    forgetting = Forgetting(model, optimizer, every=1, std=1.0)
    model.resize_token_embeddings(VOCAB, pad_to_multiple_of=64, mean_resizing=False)
    optimizer.param_groups[0]["params"] = list(model.parameters())
    forgetting.before_step(1)
    assert model.get_input_embeddings().weight.equal(drawn(1, shape=(64, WIDTH)))
    assert model.lm_head.weight.equal(drawn(1, shape=(64, WIDTH), stream="reset/0/output"))


def test_scaled_embeddings_keep_their_scaling():
    model, ids = tiny("gemma"), batch(0)
    reset(model, std="init")
    expected = drawn(1, std=0.02, padding=0)[ids] * WIDTH**0.5
    torch.testing.assert_close(model(ids, output_hidden_states=True).hidden_states[0], expected)


def test_model_without_a_language_head():
    model = transformers.BertForSequenceClassification(tiny("bert").config)
    assert reset(model) == {"bert.embeddings.word_embeddings.weight"}


@pytest.mark.parametrize("tables", [None, "transformer.wte"])
def test_wrappers(tables):
    model = tiny("gpt2")
    reset(torch.compile(nn.DataParallel(model)), std="init", tables=tables)
    assert model.transformer.wte.weight.equal(drawn(1, std=0.02))


@pytest.fixture
def loaded(tmp_path):
    tiny("gpt2").save_pretrained(tmp_path)
    return transformers.AutoModelForCausalLM.from_pretrained(tmp_path)


@pytest.mark.parametrize("first_step", [0, 1])
def test_a_pretrained_table_is_wiped_only_if_that_is_meant(loaded, first_step):
    before = loaded.transformer.wte.weight.clone()
    for model in (copy.deepcopy(loaded), loaded):
        forgetting = Forgetting(model, torch.optim.AdamW(model.parameters()), every=1, std="init")
        for _ in range(2):  # Asking again does not get past it.
            with pytest.raises(InputError, match=r"is pretrained.*wipe_pretrained=True"):
                forgetting.before_step(first_step)
        assert model.transformer.wte.weight.equal(before)
        reset(model, std="init", wipe_pretrained=True)
        assert model.transformer.wte.weight.equal(drawn(1, std=0.02))
    assert reset(transformers.AutoModelForCausalLM.from_config(loaded.config))  # A new table.


def test_a_run_that_resumes_from_a_saved_model_is_not_refused(loaded):
    optimizer = torch.optim.AdamW(loaded.parameters())
    with pytest.warns(UserWarning, match="step 8 is taken for that of a resumed run"):
        assert Forgetting(loaded, optimizer, every=4, std=1.0).before_step(8)
    loaded(torch.tensor([[1, 2]])).logits.sum().backward()
    optimizer.step()
    assert Forgetting(loaded, optimizer, every=4, std=1.0).before_step(4)
    with pytest.raises(InputError, match="is pretrained"):  # A new run on a used optimizer.
        Forgetting(loaded, optimizer, every=4, std=1.0).before_step(0)


def test_output_over_another_vocabulary_is_left_with_a_warning():
    model = tiny("llama")
    model.lm_head = nn.Linear(WIDTH, 11)
    with pytest.warns(UserWarning, match="output table has 11 rows"):
        assert reset(model) == {"model.embed_tokens.weight"}
