"""The batched pass against the slow, obvious way: one sentence, one word at a time."""

import copy
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from dualprocess import Forgetting, InputError
from dualprocess.models import products
from dualprocess.models.encoding import MASK, Text, encode
from dualprocess.models.network import Network, Unseen
from dualprocess.probing.vectors import _BATCH_TOKENS, ABSENT, NotFinite, Words
from tests.probing import tiny

SENTENCES = [
    ("The", "bog", "is", "jig", "."),
    ("bumplet",),
    ("All", "the", "kery", "cumplet", ",", "the", "dat", "are", "zzq", "."),
    ("the", "hat"),
]
FINAL_NORMS = {
    "gpt2": "ln_f",
    "gpt_neox": "final_layer_norm",
    "llama": "norm",
    "gemma3_text": "norm",
    "modernbert": "final_norm",
    "opt": "decoder.final_layer_norm",
    "t5": "encoder.final_layer_norm",
}


def whole(words, swaps=()):
    return Words(Text(words, swaps), range(len(words)))


def assert_stored(found, wanted, vectors):
    """float16 keeps 11 bits of the distance from the origin."""
    torch.testing.assert_close(
        found - vectors.origin, wanted - vectors.origin, atol=2e-5, rtol=2**-11 + 1e-4
    )


def slow_states(network, family, ids):
    """`[layers, tokens, width]`, the last layer taken from the input of the final norm."""
    base, before_norm = network.model.base_model, []
    if family in FINAL_NORMS:
        norm = base.get_submodule(FINAL_NORMS[family])
        hook = norm.register_forward_pre_hook(lambda _, inputs: before_norm.append(inputs[0]))
    with torch.no_grad():
        body = base.encoder if family == "t5" else base
        states = list(body(torch.tensor([ids]), output_hidden_states=True).hidden_states)
    if family in FINAL_NORMS:
        hook.remove()
        states[-1] = before_norm[0]
    return torch.cat(states)


def slow_vectors(network, family, words):
    """Finds a word's tokens by tokenising ever longer beginnings of the sentence."""
    tokenizer = network.tokenizer
    ids = tokenizer(" ".join(words)).input_ids
    opening = int(ids[0] == tokenizer.bos_token_id)
    ends = [
        opening + len(tokenizer(" ".join(words[:count]), add_special_tokens=False).input_ids)
        for count in range(len(words) + 1)
    ]
    states = slow_states(network, family, ids)
    return torch.stack([states[:, ends[i] : ends[i + 1]].mean(1) for i in range(len(words))], 1)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_word_vectors_are_means_of_the_residual_stream(run_pass, monkeypatch, family):
    monkeypatch.setitem(_BATCH_TOKENS, "cpu", 50)  # Several batches, some padded.
    network = tiny.network(family)
    vectors = run_pass(network, map(whole, SENTENCES))
    assert vectors.layers == 3
    for words in SENTENCES:
        found = vectors.read(vectors.rows(whole(words)))
        assert_stored(found, slow_vectors(network, family, words), vectors)


def test_the_reported_last_state_is_not_the_residual_stream():
    """The control for the test above."""
    network = tiny.network("gpt2")
    reported = network.model(torch.tensor([[5, 6]]), output_hidden_states=True).hidden_states[-1]
    assert not torch.allclose(reported[0], slow_states(network, "gpt2", [5, 6])[-1], atol=0.1)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_an_unseen_vector_acts_as_a_row_of_the_table_and_nothing_is_edited(run_pass, family):
    network = tiny.network(family)
    edited, size, before = (
        copy.deepcopy(network.model),
        len(network.tokenizer),
        network.fingerprint(),
    )
    text = whole(("The", "bumplet", "is", "zzq", "."), ((1, 7), (3, 8)))
    vectors = run_pass(network, [text, whole(SENTENCES[2])])
    assert (len(network.tokenizer), network.fingerprint()) == (size, before)
    assert not network.embeddings._forward_hooks

    words = ("The", "bog", "is", "jig", ".")
    reference = Network(edited, network.tokenizer, decoder=network.decoder)
    (tokens,) = encode(network.tokenizer, [Text(words)])
    rows = tokens.ids[tokens.spans[[1, 3], 0]].tolist()
    reference.embeddings.weight.data[rows] = Unseen(network, "init", 0)(torch.tensor([7, 8]))
    wanted = slow_vectors(reference, family, words)
    assert_stored(vectors.read(vectors.rows(text)), wanted, vectors)
    assert not torch.allclose(wanted, slow_vectors(network, family, words), atol=1e-3)


@pytest.mark.parametrize(("std", "wanted"), [("init", 0.02), ("table", 0.2), (3.0, 3.0)])
def test_unseen_vectors_are_distinct_and_have_the_chosen_scale(std, wanted):
    network = tiny.network("gpt2")
    network.embeddings.weight.data *= 10
    drawn = Unseen(network, std, 0)(torch.arange(500))
    assert drawn.std() == pytest.approx(wanted, rel=0.05)
    assert torch.corrcoef(drawn).fill_diagonal_(0).abs().mean() < 0.3


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_init_is_the_scale_that_forgetting_resets_to(family):
    network = tiny.network(family, vocab_size=1_000)
    std = Unseen(network, "init", 0).std
    optimizer = torch.optim.SGD(network.model.parameters())
    assert Forgetting(network.model, optimizer, every=1, std="init").before_step(1)
    assert network.embeddings.weight.std().item() == pytest.approx(std, rel=0.05)


@pytest.mark.parametrize("kind", tiny.TOKENIZERS)
def test_words_keep_their_spaces_and_special_tokens_in_the_text_stay_text(kind):
    tokenizer = tiny.tokenizer(kind)
    plain, odd = encode(tokenizer, [Text(SENTENCES[0]), Text(("the", "<mask>", "10 000", "hat"))])
    assert plain.ids.tolist() == tokenizer("The bog is jig .").input_ids
    assert tokenizer.mask_token_id not in odd.ids
    assert (odd.spans[1:, 0] == odd.spans[:-1, 1]).all()
    assert tokenizer.decode(odd.ids[slice(*odd.spans[3])]).strip() == "hat"


def test_a_mask_replaces_all_tokens_of_its_word():
    tokenizer = tiny.tokenizer("wordpiece")
    (tokens,) = encode(tokenizer, [Text(("the", "bumplet", "is"), ((1, MASK),))])
    assert tokens.ids.tolist() == tokenizer("the <mask> is").input_ids
    assert tokens.spans.tolist() == [[1, 2], [2, 3], [3, 4]]


def test_a_word_without_tokens_is_counted_and_shifts_nothing(run_pass):
    gappy, clean = whole(("\u200b", "the", "\u00ad", "bog", "\u200b")), whole(("the", "bog"))
    vectors = run_pass(tiny.network(), [gappy, clean, whole(("\u200b",))])
    rows = vectors.rows(gappy)
    assert (rows == ABSENT).tolist() == [True, False, True, False, True]
    assert_stored(vectors.read(rows[[1, 3]]), vectors.read(vectors.rows(clean)), vectors)
    assert vectors.skipped == {"words that the tokenizer drops": 4}


@pytest.mark.parametrize(("family", "fits"), [("bert", 38), ("roberta", 36), ("gpt2", 40)])
def test_a_sentence_past_the_models_length_is_counted_not_cut(run_pass, family, fits):
    longest, too_long = whole(("The",) + ("bog",) * (fits - 1)), whole(("The",) + ("bog",) * fits)
    vectors = run_pass(tiny.network(family), [longest, too_long])
    assert (vectors.rows(longest) != ABSENT).all()
    assert (vectors.rows(too_long) == ABSENT).all()
    assert list(vectors.skipped.values()) == [1]


def test_a_text_is_run_once_and_only_wanted_words_are_stored(run_pass, scratch_file):
    network, batches = tiny.network(), []
    network.embeddings.register_forward_pre_hook(lambda _, inputs: batches.append(len(inputs[0])))
    text = Text(SENTENCES[2])
    vectors = run_pass(network, [Words(text, [3]), Words(text, [3, 6])])
    assert batches == [1]
    assert scratch_file.seek(0, 2) == 2 * vectors.row_bytes


def test_reading_in_chunks_takes_bounded_memory(planted, monkeypatch):
    monkeypatch.setattr("dualprocess.probing.vectors._CHUNK_BYTES", 200 * 2 * 2 * 64)
    rows = torch.randn(3_000, 2, 64)
    vectors = planted({("w",) * len(rows): rows})
    order = np.random.default_rng(0).permutation(len(rows))
    chunks = [chunk for _, chunk in vectors.chunks(order)]
    assert {chunk.shape[1] for chunk in chunks} == {200}
    assert_stored(torch.cat(chunks, 1), rows[order].transpose(0, 1), vectors)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_two_bytes_keep_a_feature_whatever_its_mean_and_scale(planted, scale):
    rows = torch.randn(100, 2, 3, generator=torch.Generator().manual_seed(0))
    rows = scale * (rows + torch.tensor([0, 1_000, -30]))
    vectors = planted({("a",) * 10: rows[:10], ("b",) * 90: rows[10:]})
    assert vectors.row_bytes == 2 * 2 * 3
    assert (vectors.read(np.arange(100)).transpose(0, 1) - rows).abs().max() < 3e-3 * scale


def test_values_far_beyond_the_first_batchs_are_kept_and_so_are_the_earlier_ones(planted):
    rows = torch.tensor(
        [[[1, 2], [1, 2]], [[3, -1], [3, -1]], [[3e3, 1e6], [2, 5]], [[4, 0], [4, 0]]]
    )
    vectors = planted({("a", "b"): rows[:2], ("c",): rows[2:3], ("d",): rows[3:]})
    found = vectors.read(np.arange(4)).transpose(0, 1)
    torch.testing.assert_close(found, rows, rtol=1e-3, atol=2e-3)


@pytest.mark.parametrize("family", ["bert", "gpt2", "llama", "t5"])
def test_the_faster_linear_layers_give_the_same_states(monkeypatch, family):
    network, calls, linear = tiny.network(family), [], products.linear
    batch = list(encode(network.tokenizer, [*map(Text, SENTENCES)]))
    unseen = Unseen(network, 1.0, 0)
    plain = network.streams(batch, unseen)
    monkeypatch.setattr(products, "_LEAST_WEIGHTS", 1)
    monkeypatch.setattr(products, "linear", lambda *given: calls.append(1) or linear(*given))
    torch.testing.assert_close(network.streams(batch, unseen), plain)
    assert len(calls) >= 8


def test_a_full_disk_is_foreseen_after_one_batch(run_pass, monkeypatch):
    monkeypatch.setitem(_BATCH_TOKENS, "cpu", 1)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=10))
    with pytest.raises(OSError, match="scratch space"):
        run_pass(tiny.network(), map(whole, SENTENCES))


def test_broken_weights_and_a_foreign_tokenizer_are_noticed(run_pass):
    network = tiny.network()
    network.embeddings.weight.data[0] = torch.nan
    with pytest.raises(NotFinite):
        run_pass(network, map(whole, SENTENCES))
    with pytest.raises(InputError, match="does not fit the model"):
        run_pass(tiny.network(vocab_size=6), map(whole, SENTENCES))
