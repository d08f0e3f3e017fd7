"""Each rule of `--rows` against an obvious reference, and the model that comes of it."""

import copy
import random
from importlib.metadata import version

import numpy as np
import pytest
import tokenizers as tk
import torch
import transformers

from dualprocess import InputError, replace_vocabulary
from dualprocess.adapting import calibrating, mixes, replacing
from dualprocess.adapting.spellings import Vocabulary
from dualprocess.training.data.vocabulary import subword_tokenizer
from dualprocess.training.model_config import auto_class
from tests.probing import tiny
from tests.training import toy
from tests.training.families import FAMILIES, model_of

TEXT = [*toy.lines(), *(f"The zebra is {word} ." for word in tiny.ADJECTIVES * 3), "für"]
NEW = subword_tokenizer(TEXT, 400, causal=False)


def tables(model):
    head = model.get_output_embeddings()
    found = (model.get_input_embeddings().weight, head.weight, head.bias)
    return [table.detach().clone() for table in found if table is not None]


def one_id(tokenizer, word):
    (found,) = tokenizer(word, add_special_tokens=False)["input_ids"]
    return found


@pytest.mark.parametrize("family", FAMILIES)
def test_shared_tokens_are_read_and_scored_as_before(family, tmp_path):
    if family == "deberta-v2" and version("transformers").startswith("5.10."):
        pytest.skip("this transformers cannot load any DeBERTa with the new head")
    model, old = model_of(family)
    words = [" is", " bog", " jig"]
    before, after = ([one_id(tokenizer, word) for word in words] for tokenizer in (old, NEW))
    expected = model(torch.tensor([before])).logits[..., before]
    count = len(list(model.parameters()))
    replace_vocabulary(model, old, NEW, rows="shared")
    model.save_pretrained(tmp_path)
    loaded, report = auto_class(model.config).from_pretrained(tmp_path, output_loading_info=True)
    assert not report["mismatched_keys"] and len(list(model.parameters())) == count
    assert loaded.config.pad_token_id == NEW.pad_token_id
    if loaded.can_generate():
        assert loaded.generation_config.eos_token_id == NEW.eos_token_id
    for one in (model, loaded):
        logits = one(torch.tensor([after])).logits
        assert logits.shape[-1] == len(NEW)
        torch.testing.assert_close(logits[..., after], expected)


@pytest.mark.parametrize("kind", tiny.TOKENIZERS)
@pytest.mark.parametrize("other", tiny.TOKENIZERS)
def test_marks_for_a_space_do_not_matter(kind, other):
    old, new = tiny.tokenizer(kind), tiny.tokenizer(other)
    shared = Vocabulary(new).shared(Vocabulary(old))
    for word in (" bog", " is", " kery"):
        assert shared[one_id(new, word)] == one_id(old, word)
    inner = [
        tokenizer.get_vocab().get("##g", tokenizer.get_vocab()["g"]) for tokenizer in (new, old)
    ]
    assert shared[inner[0]] == inner[1]
    assert shared[new.get_vocab()["."]] == old.get_vocab()["."]


def test_bytes_are_the_same_however_they_are_written():
    pieces = {"<unk>": 0, "<0xC3>": 1, "<0xBC>": 2, "<0x61>": 3, "a": 4, "▁f": 5, "r": 6}
    core = tk.Tokenizer(tk.models.BPE(pieces, [], byte_fallback=True))
    old = Vocabulary(transformers.PreTrainedTokenizerFast(tokenizer_object=core, unk_token="<unk>"))
    shared = Vocabulary(NEW).shared(old)
    assert [shared[NEW.get_vocab()[piece]] for piece in "Ã¼a"] == [1, 2, 4]
    assert old.pieces(["ür".encode(), b" f\xc3"]) == [[1, 2, 6], [5, 1]]


@pytest.mark.parametrize("family", ["bert", "gpt_neox", "llama"])
def test_pieces_are_those_of_the_old_tokenizer(family):
    model, old = model_of(family)
    before = tables(model)
    replace_vocabulary(model, old, NEW, rows="pieces")
    for word in (" bumplet", " zebra"):
        pieces = old(word, add_special_tokens=False)["input_ids"]
        assert len(pieces) > 1
        for was, now in zip(before, tables(model), strict=True):
            torch.testing.assert_close(now[one_id(NEW, word)], was[pieces].mean(0))


def test_the_inside_of_a_word_is_not_taken_for_its_start():
    old = tiny.tokenizer("wordpiece")
    (found,) = Vocabulary(old).pieces([b"bog"])
    assert old.convert_ids_to_tokens(found) == ["##b", "##o", "##g"]


def test_random_rows_are_chens_and_others_look_like_the_table():
    found = {}
    for rule, seed in (("random", 0), ("random", 1), ("shared", 0)):
        model, old = model_of("bert")
        model.get_input_embeddings().weight.data.mul_(10).add_(3)
        mask = tables(model)[0][old.mask_token_id]
        replace_vocabulary(model, old, NEW, rows=rule, seed=seed)
        table, _, bias = found[rule, seed] = tables(model)
        assert table[NEW.mask_token_id].equal(mask)
        spread = [0.02, 0] if rule == "random" else [0.2, 3]
        assert [*map(float, torch.std_mean(table[150:250]))] == pytest.approx(spread, 0.15, 2e-3)
        assert bias.any() == (rule == "shared")
    assert not found["random", 0][0].equal(found["random", 1][0])


def test_a_drawn_token_is_predicted_as_the_mean_of_the_trained_ones():
    model, old = model_of("gpt_neox")
    mean = tables(model)[1].mean(0)
    replace_vocabulary(model, old, NEW, rows="shared")
    torch.testing.assert_close(tables(model)[1][one_id(NEW, " zebra")], mean)


def reference_vectors(ids, size):
    counts = np.zeros((size, 4, size))
    for place, token in enumerate(ids):
        for side, offset in enumerate((1, -1, 2, -2)):
            if 0 <= place + offset < len(ids):
                counts[token, side, ids[place + offset]] += 1
    counts = counts.reshape(size, -1)
    contexts = counts.sum(0) ** 0.75
    chance = np.outer(counts.sum(1), contexts / contexts.sum())
    left, values, _ = np.linalg.svd(np.log(counts.clip(1e-9) / chance.clip(1e-6)).clip(0), False)
    return left * values**0.5


def reference_sparsemax(scores):
    low, high = scores.max() - 1, scores.max()
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if (scores - middle).clip(0).sum() > 1 else (low, middle)
    return (scores - low).clip(0)


def test_neighbours_are_the_sparsemax_of_cosines():
    ids = np.array([*random.Random(0).choices(range(29), range(1, 30), k=3_000), 29])
    vectors = reference_vectors(ids, 30)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    found = mixes.neighbours(ids, 30, range(20, 30), range(20)).toarray()
    expected = [reference_sparsemax(vectors[:20] @ vector) for vector in vectors[20:29]]
    np.testing.assert_allclose(found[20:29, :20], expected, atol=1e-3)
    assert not found[29].any() and not found[:20].any()


def test_focus_makes_a_noun_of_nouns_and_blend_adds_its_pieces(monkeypatch):
    monkeypatch.setattr(replacing, "calibrate", lambda *_: None)
    found = {}
    for rule in ("pieces", "focus", "blend"):
        model, old = model_of("gpt2")
        table = model.get_input_embeddings().weight.data
        table[:, 0] = 0
        table[[one_id(old, f" {noun}") for noun in tiny.NOUNS if "umplet" not in noun], 0] = 1
        replace_vocabulary(model, old, NEW, rows=rule, text=TEXT)
        found[rule] = tables(model)[0]
    noun = one_id(NEW, " zebra")
    assert found["focus"][noun, 0] > 0.9 and found["pieces"][noun, 0] == 0
    torch.testing.assert_close(found["blend"], (found["focus"] + found["pieces"]) / 2)


def test_blend_reads_by_the_last_piece_and_predicts_by_the_first(monkeypatch):
    monkeypatch.setattr(replacing, "calibrate", lambda *_: None)
    model, old = model_of("gpt_neox")
    before, pieces = tables(model), old(" zebra", add_special_tokens=False)["input_ids"]
    replace_vocabulary(model, old, NEW, text=["a"])  # In which it has no neighbours.
    for was, now, lean in zip(before, tables(model), (2.0, 0.3), strict=True):
        weights = lean ** torch.arange(len(pieces))
        torch.testing.assert_close(
            now[one_id(NEW, " zebra")], weights @ was[pieces] / weights.sum()
        )


@pytest.mark.parametrize("family", FAMILIES)
def test_blend_predicts_common_tokens_more_than_absent_ones(family):
    model, old = model_of(family)
    replace_vocabulary(model, old, NEW, text=TEXT)
    logits = model(NEW(TEXT[0], return_tensors="pt")["input_ids"]).logits[0].mean(0)
    assert logits[one_id(NEW, " is")] > logits[NEW.convert_tokens_to_ids("~")] + 1


def calibrated(only=None):
    """An output layer without a bias, whose states have a constant part."""
    model, old = model_of("gpt_neox")
    made = replace_vocabulary(model, old, NEW, rows="pieces")
    model.base_model.final_layer_norm.bias.data += 5
    ids, before = np.array([at for line in NEW(TEXT)["input_ids"] for at in line]), tables(model)[1]
    calibrating.calibrate(model, made, NEW, ids, only)
    return model, ids, before


def test_calibrated_probabilities_are_the_texts_frequencies():
    model, ids, _ = calibrated()
    shares = model(torch.tensor(ids[:320]).view(10, -1)).logits.softmax(-1).mean((0, 1))
    counts = np.bincount(ids, minlength=len(NEW)) + 0.5
    np.testing.assert_allclose(shares.detach(), counts / counts.sum(), rtol=0.15)


def test_among_trained_tokens_new_ones_can_only_fall():
    common, absent = one_id(NEW, " is"), NEW.convert_tokens_to_ids("~")
    model, _, before = calibrated([common, absent])
    assert (tables(model)[1] != before).any(1).nonzero()[:, 0].tolist() == [absent]


def test_a_calibration_that_harms_is_taken_back(monkeypatch):
    true = calibrating.constant_direction
    monkeypatch.setattr(calibrating, "constant_direction", lambda states: -true(states))
    model, _, before = calibrated()
    assert tables(model)[1].equal(before)


@pytest.mark.parametrize("rule", ["random", "pieces", "blend"])
@pytest.mark.parametrize("spare", [0, 7])
def test_old_rows_stay_when_tokens_are_only_added(rule, spare):
    model, old = model_of("gpt_neox", vocab_size=len(tiny.tokenizer("bytes")) + spare)
    before, new = tables(model), copy.deepcopy(old)
    new.add_tokens(["zebra"])
    replace_vocabulary(model, old, new, rows=rule, text=TEXT)
    for was, now in zip(before, tables(model), strict=True):
        assert len(now) == len(old) + max(spare, 1) and now[: len(old)].equal(was[: len(old)])
        assert now[len(old)].all() and not (was == now[len(old)]).all(1).any()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"rows": "focus"}, "needs text"),
        ({"rows": "mean"}, "rows must be"),
        ({"text": "a"}, "list"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(InputError, match=cause):
        replace_vocabulary(*model_of("gpt2"), NEW, **options)
