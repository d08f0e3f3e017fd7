"""From text to batches."""

import random
import tracemalloc
from collections import Counter

import numpy as np
import pytest
import torch

from dualprocess import InputError
from dualprocess.corpora.documents import Document
from dualprocess.models.framing import frame_of
from dualprocess.training.data import token_store, vocabulary
from dualprocess.training.data.batches import Sequences, shuffled
from dualprocess.training.data.token_store import Texts
from dualprocess.training.data.vocabulary import subword_tokenizer, symbol_tokenizer
from tests.probing import tiny
from tests.training import toy
from tests.training.toy import tokens_of


def everything(stream):
    return stream.windows([0], len(stream))[0].tolist()


@pytest.mark.parametrize("count", [1, 2, 3, 17, 64, 1000, 4097])
def test_the_shuffle_is_a_permutation(count):
    draw = random.Random(count)
    one, other = (shuffled(np.arange(count), count, draw.sample(range(10**6), 4)) for _ in "ab")
    assert sorted(one) == sorted(other) == list(range(count))
    if count >= 1000:
        assert abs(np.corrcoef(one, np.arange(count))[0, 1]) < 0.1 and (one == other).mean() < 0.01
        assert abs(np.corrcoef(one[1:], one[:-1])[0, 1]) < 0.1


@pytest.mark.parametrize("kind", tiny.TOKENIZERS)
def test_the_file_holds_each_documents_tokens(files, tmp_path, monkeypatch, kind):
    monkeypatch.setattr(token_store, "_CHARACTERS_AT_A_TIME", 100)
    words = tiny.tokenizer(kind)
    (dev := tmp_path / "dev.txt").write_text("The is")
    stream = tokens_of(toy.settings(files, dev=dev), tmp_path, words).parts["train"]
    each = [[*words.encode(line, add_special_tokens=False), 2] for line in toy.lines()]
    assert everything(stream) == [token for own in each for token in own]
    counts = stream.counts(len(words))
    assert {i: n for i, n in enumerate(counts.tolist()) if n} == Counter(everything(stream))


def test_a_new_tokenizer_is_repeatable_and_a_special_token_in_the_text_is_that_token(
    files, tmp_path
):
    one, other = (subword_tokenizer(toy.lines(), 300, causal=False) for _ in "ab")
    assert one.get_vocab() == other.get_vocab()
    (tmp_path / "a.txt").write_text(text := "[MASK] [SEP] 🙂 The bog")
    ids = everything(
        tokens_of(toy.settings(files, dev=tmp_path / "a.txt"), tmp_path, one).parts["dev"]
    )
    assert ids[:-1] == one.encode(text, add_special_tokens=False) and ids[0] == one.mask_token_id


def test_symbols_are_taken_as_they_are(tmp_path):
    moves = ["e4 e5 O-O-O exd8=Q+ E4", "e4  e5\te4"]
    words = symbol_tokenizer([Document(tmp_path, 1, line) for line in moves], 9, causal=True)
    assert words.tokenize(moves[0]) == ["e4", "e5", "O-O-O", "[UNK]", "E4"]
    assert frame_of(words, causal=True) == ([], [], [words.sep_token_id])


def test_too_many_symbols_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(vocabulary, "_MOST_SYMBOLS", 3)
    lines = [Document(tmp_path, 1, "a b c"), Document(tmp_path, 2, "a d")]
    with pytest.raises(InputError, match="line 2: over 3 different symbols"):
        symbol_tokenizer(lines, 9, causal=True)


def test_tokens_are_written_once_and_again_if_damaged(files, tmp_path, monkeypatch):
    first = tokens_of(toy.settings(files), tmp_path).parts["train"]
    content = first.file.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(Texts, "documents", None)
        assert tokens_of(toy.settings(files), tmp_path).parts["train"] == first
    first.file.write_bytes(content[:40])
    assert tokens_of(toy.settings(files), tmp_path).parts["train"].file.read_bytes() == content


@pytest.mark.slow
def test_memory_does_not_grow_with_the_corpus(files, tmp_path, monkeypatch):
    monkeypatch.setattr(token_store, "_CHARACTERS_AT_A_TIME", 2_000)
    peaks = []
    for count in (10, 2_000, 20_000):  # The first takes in what is imported late.
        (text := tmp_path / f"{count}.txt").write_text("\n".join(toy.lines(count)))
        tracemalloc.start()
        tokens_of(toy.settings(files, text=text), tmp_path / str(count))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 100_000  # The ids alone are 480,000 bytes.


@pytest.fixture
def numbered(files, tmp_path):
    """Data in which a token tells its place."""
    (tmp_path / "a.txt").write_text(text := " ".join(f"{number:04}" for number in range(2_000)))

    def make(causal, **changes):
        settings = toy.settings(files, text=tmp_path / "a.txt", batch=10, **changes)
        words = symbol_tokenizer([Document(tmp_path, 1, text)], 9_999, causal=causal)
        return Sequences(tokens_of(settings, tmp_path, words, causal), settings, causal=causal)

    return make


def test_an_epoch_shows_the_text_once_and_never_what_is_held_out(numbered):
    data = numbered(True, length=10, eval_size=20)
    held = torch.cat([batch["input_ids"] for batch in data.held_out()])
    epochs = [
        torch.cat([data.batch(step, range(10))["input_ids"] for step in range(first, first + 18)])
        for first in (0, 18)
    ]
    for ids in epochs:
        assert (ids[:, :-1].diff() == 1).all() and 1_790 <= len(ids.unique()) <= 1_801
        assert not torch.isin(ids, held).any()
    assert held.numel() == 200 and not torch.equal(*epochs)
    batch = data.batch(3, range(10))
    assert torch.equal(batch["labels"][:, :-1], batch["input_ids"][:, 1:])


def test_masks_follow_the_recipe_and_rows_can_be_made_alone(numbered):
    data = numbered(False, length=22)
    batches = [data.batch(step, range(10)) for step in range(100)]
    ids, labels = (torch.cat([batch[key] for batch in batches]) for key in ("input_ids", "labels"))
    scored, words = labels != -100, data.tokenizer
    assert (scored.sum(1) == 3).all() and not scored[:, [0, -1]].any()
    assert (ids[:, 0] == words.cls_token_id).all() and (ids[:, -1] == words.sep_token_id).all()
    assert (torch.where(scored, labels, ids)[:, 1:-2].diff() == 1).all()
    shares = [(ids[scored] == to).float().mean() for to in (words.mask_token_id, labels[scored])]
    assert shares == pytest.approx([0.8, 0.1], abs=0.025)
    part = data.batch(7, range(4, 6))
    assert all(torch.equal(part[key], batches[7][key][4:6]) for key in part)
    reseeded = numbered(False, length=22, seed=1)
    assert not torch.equal(reseeded.batch(7, range(4, 6))["labels"], part["labels"])
    assert torch.equal(next(reseeded.held_out())["labels"], next(data.held_out())["labels"])
