import copy
from dataclasses import replace
from itertools import product

import pytest
import torch
from tokenizers import Tokenizer, decoders, models

from dualprocess import InputError, Monitor, ProbabilisticForgetting, TokenPrior, add_tokens
from dualprocess.forgetting.prior import parts_of, rows_of, token_targets
from dualprocess.forgetting.prior_gaussian import LearnableGaussian, fit_gaussian
from tests.forgetting.models import (
    VOCAB,
    WIDTH,
    Decoder,
    Plain,
    batch,
    changed,
    loss_of,
    tiny,
    weights,
)
from tests.forgetting.tokenizer_families import ids_of, trained

NEW = [VOCAB, VOCAB + 1]


def joined(prior, ids, **options):
    return torch.cat(list(prior.draw(ids, **options).values()), 1)


def like_gpt2():
    """Its predictions are sharp, and its logits lie near -100."""
    model = tiny("gpt2", initializer_range=1.0).eval()
    with torch.no_grad():
        model.transformer.wte.weight[:, 0] = -5
        model.transformer.ln_f.weight[0], model.transformer.ln_f.bias[0] = 0, 20
    return model


def test_draws_have_the_mean_and_covariance_of_the_joined_rows():
    model = Plain(tied=False)
    with torch.no_grad():
        model.head.weight.copy_(model.table.weight.flip(1) + 3)
    own = torch.column_stack([model.table.weight, model.head.weight, model.head.bias]).detach()
    drawn = joined(TokenPrior.fit(model), range(40_000))
    torch.testing.assert_close(drawn.mean(0), own.mean(0), atol=0.03, rtol=0)
    torch.testing.assert_close(drawn.T.cov(), own.T.cov(), atol=0.05, rtol=0)


def test_a_learnable_gaussian_starts_as_the_fitted_one_and_folds_into_one():
    torch.manual_seed(0)
    mean, root = fit_gaussian(torch.randn(3, 5))
    gaussian, noise = LearnableGaussian(mean, root), torch.randn(4, 5)
    torch.testing.assert_close(gaussian(noise), mean + noise @ root)
    gaussian(noise).square().sum().backward()
    torch.optim.Adam(gaussian.parameters(), 0.1).step()
    assert all(parameter.any() for parameter in gaussian.parameters())
    mean, root = gaussian.folded()
    torch.testing.assert_close(gaussian(noise), mean + noise @ root)


@pytest.mark.parametrize(
    ("build", "parts"),
    [
        (lambda: tiny("gpt2"), ["input"]),
        (lambda: tiny("neox"), ["input", "output"]),
        (lambda: tiny("bert"), ["input", "bias"]),
        (lambda: tiny("gemma4"), ["input", "input2"]),
        (lambda: tiny("t5"), ["input"]),
        (Decoder, ["input", "input2", "output", "bias"]),
    ],
)
def test_new_tokens_are_drawn_from_the_fitted_prior_by_default(build, parts):
    model = build()
    prior = TokenPrior.fit(model)
    assert list(prior.widths) == parts
    assert add_tokens(model, 2, seed=3) == NEW
    torch.testing.assert_close(rows_of(token_targets(model), NEW), joined(prior, NEW, seed=3))


def test_a_row_follows_from_the_seed_the_step_and_its_id():
    prior, state = TokenPrior.fit(Plain()), torch.get_rng_state()
    row = joined(prior, [7])
    torch.testing.assert_close(joined(prior, [3, 7])[1:], row)
    assert not joined(prior, [7], seed=1).allclose(row)
    assert not joined(prior, [7], step=1).allclose(row)
    assert torch.get_rng_state().equal(state)


def test_a_saved_prior_serves_its_model_grown_and_in_bf16(tmp_path):
    model = tiny("neox")
    prior = TokenPrior.fit(model, ids=range(10, 30))
    prior.save(tmp_path)
    add_tokens(model.bfloat16(), 1, prior=tmp_path)
    add_tokens(model, 1, prior=str(tmp_path))
    found = rows_of(token_targets(model), NEW)
    torch.testing.assert_close(found, joined(prior, NEW), atol=1e-3, rtol=0)


def test_a_prior_serves_its_model_without_the_output_layer():
    model = tiny("bert")
    prior = TokenPrior.fit(model)
    add_tokens(model.bert, 2, prior=prior)
    assert model.get_input_embeddings().weight[NEW].equal(prior.draw(NEW)["input"])


@pytest.mark.parametrize("other", [lambda: tiny("llama"), lambda: tiny("gpt2"), Plain])
def test_another_models_prior_is_refused(other):
    prior, model = TokenPrior.fit(tiny("neox", initializer_range=0.03)), other()
    before = weights(model)
    with pytest.raises(InputError, match="another model's"):
        add_tokens(model, 1, prior=prior)
    with pytest.raises(InputError, match="another model's"):
        prior.redraw(model, [3])
    assert not changed(model, before)


def test_a_folder_without_a_sound_prior_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no prior"):
        TokenPrior.load(tmp_path)
    TokenPrior.fit(Plain()).save(tmp_path)
    file = tmp_path / "prior.safetensors"
    file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(InputError, match="damaged"):
        TokenPrior.load(tmp_path)


def test_redraw_changes_only_the_given_tokens():
    model = tiny("neox")
    prior, targets = TokenPrior.fit(model), token_targets(model)
    expected = rows_of(targets, range(VOCAB))
    expected[[4, 9]] = joined(prior, [4, 9])
    prior.redraw(model, [9, 4])
    assert rows_of(targets, range(VOCAB)).equal(expected)


def test_the_swap_draws_input_and_output_rows_from_a_prior_and_trains_neither():
    model, ids = tiny("neox"), batch(0)
    prior, targets, before = TokenPrior.fit(model), token_targets(model), weights(model)
    with ProbabilisticForgetting(model, p=0.5, prior=prior)(ids, 4) as chosen:
        expected = joined(prior, chosen, step=4, use="swap")
        assert len(chosen) and rows_of(targets, chosen).equal(expected)
        loss_of(model, ids).backward()
    assert not changed(model, before)
    assert [target.parameter.grad for target in targets] == [None, None]


def test_the_monitor_replaces_tokens_from_a_prior():
    model, ids = like_gpt2(), batch(0)
    prior, tail = TokenPrior.fit(model), list(range(20, VOCAB))
    measured = Monitor(model, [{"input_ids": ids}], head=range(20), prior=prior).measure()
    model.transformer.wte.weight.data[tail] = joined(prior, tail, use="monitor")
    assert measured["replaced_loss"] == pytest.approx(loss_of(model, ids).item(), rel=1e-4)


@pytest.mark.parametrize(
    "use",
    [
        lambda model, **rows: add_tokens(model, 1, **rows),
        lambda model, **rows: Monitor(model, [{"input_ids": batch(0)}], head=range(9), **rows),
        lambda model, **rows: ProbabilisticForgetting(model, **rows)(batch(0), 0).__enter__(),
    ],
)
def test_rows_that_would_swamp_the_old_tokens_are_refused(use):
    model = like_gpt2()
    before = weights(model)
    with pytest.raises(InputError, match=r"swamp.*TokenPrior\.fit"):
        use(model, std=0.02)
    assert not changed(model, before)
    use(model, prior=TokenPrior.fit(model))


def test_the_fitted_prior_leaves_the_loss_where_a_small_row_ruins_it():
    model, ids = like_gpt2(), batch(0)
    before, ruined = loss_of(model, ids), copy.deepcopy(model)
    ruined.transformer.wte.weight.data[-1] = torch.zeros(WIDTH)
    add_tokens(model, 1)
    assert loss_of(model, ids) < before + 0.3 < before + 50 < loss_of(ruined, ids)


def test_an_untrained_model_takes_rows_of_any_scale():
    assert add_tokens(tiny("gpt2"), 2, std=30.0) == NEW


@pytest.mark.parametrize("rows", [{}, {"std": 1.0, "prior": "folder"}])
def test_the_swap_needs_a_prior_or_a_scale(rows):
    with pytest.raises(InputError, match="either prior"):
        ProbabilisticForgetting(Plain(), **rows)


def vocabulary(*kinds):
    """A tokenizer with 1,000 tokens of each kind, which is a function of four letters."""
    stems = ["".join(letters) for letters in product("abcdefghij", repeat=3)]
    names = ["?", *(kind(f"q{stem}") for kind in kinds for stem in stems)]
    tokenizer = Tokenizer(models.WordLevel({name: at for at, name in enumerate(names)}, "?"))
    tokenizer.decoder = decoders.Metaspace()
    return tokenizer


@pytest.mark.parametrize(
    ("kinds", "first"),
    [
        ((str, lambda stem: f"▁{stem.title()}", "▁{}".format), 1501),
        (("▁{}".format, str), 501),
        (("{}0".format, lambda stem: "".join(chr(0x4E00 + ord(c)) for c in stem)), 1501),
    ],
)
def test_the_rarer_names_are_fitted_or_else_words_or_else_letters(kinds, first):
    tokenizer = vocabulary(*kinds)
    model = Plain(vocab=tokenizer.get_vocab_size())
    expected = rows_of(token_targets(model), range(first, first + 500)).mean(0)
    torch.testing.assert_close(TokenPrior.fit(model, tokenizer).mean, expected)


def test_the_offset_to_a_word_without_its_space_is_the_models_own():
    tokenizer, model = vocabulary("▁{}".format, str), Plain(vocab=2001)
    model.table.weight.data[1001:] = model.table.weight[1:1001] + torch.arange(WIDTH)
    prior = TokenPrior.fit(model, tokenizer)
    torch.testing.assert_close(
        parts_of(prior, prior.unspaced)["input"], torch.arange(WIDTH).float()
    )


@pytest.mark.parametrize("family", ["GPT2", "Llama", "T5"])
def test_a_words_two_forms_are_one_word(family):
    tokenizer = copy.deepcopy(trained(family))
    model = Plain(tied=False, vocab=len(tokenizer))
    prior = TokenPrior.fit(model, tokenizer)
    prior = replace(prior, unspaced=torch.linspace(0, 1, len(prior.mean)))
    (spaced,) = add_tokens(model, ["blorp"], tokenizer=tokenizer, prior=prior)
    bare = ids_of(tokenizer, "a (blorp")[-1]
    rows = rows_of(token_targets(model), [spaced, bare])
    torch.testing.assert_close(rows[1] - rows[0], prior.unspaced)


def test_at_a_scale_the_two_forms_point_the_same_way():
    tokenizer = copy.deepcopy(trained("GPT2"))
    model = Plain(vocab=len(tokenizer))
    (spaced,) = add_tokens(model, ["blorp"], tokenizer=tokenizer, std=1.0)
    (bare,) = ids_of(tokenizer, "blorp")
    torch.testing.assert_close(model.table.weight[bare], 0.9 * model.table.weight[spaced])
