"""Held-out text stays out of training and of the tokenizer, and all of it is scored."""

import json
import math
import random
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from dualprocess import InputError
from dualprocess.corpora.documents import Document
from dualprocess.corpora.overlap import End
from dualprocess.training import starting
from dualprocess.training.data.batches import Sequences
from dualprocess.training.data.token_store import Texts
from dualprocess.training.evaluation import unknown_losses
from dualprocess.training.launch import Launch
from dualprocess.training.new_tokens import ClosedVocabulary
from dualprocess.training.page.sections import findings
from tests.bare import pretrain
from tests.probing import tiny
from tests.training import toy


def written(folder, **parts):
    for flag, lines in parts.items():
        (folder / f"{flag}.txt").write_text("\n".join(lines), "utf-8")
    return {flag: folder / f"{flag}.txt" for flag in parts}


def numbered(numbers):
    return [f"line {number}" for number in numbers]


def data_of(settings, out, causal=True):
    return ClosedVocabulary(settings, Launch(settings, out, "cpu"), causal=causal).data()


@pytest.mark.parametrize(
    ("text", "dev", "trained", "held_out"),
    [
        (range(100, 200), range(200, 220), range(100, 200), range(200, 220)),
        (range(100, 200), range(195, 215), range(100, 195), range(195, 215)),
        (range(100, 200), None, range(100, 190), range(190, 200)),
        ([*range(100, 150)] * 2, None, [*range(100, 140)] * 2, range(140, 150)),
    ],
)
@pytest.mark.parametrize("symbols", [False, True])
def test_held_out_documents_are_left_out(files, tmp_path, text, dev, trained, held_out, symbols):
    paths = written(tmp_path, text=numbered(text))
    if dev:
        paths |= written(tmp_path, dev=[line.replace(" ", " \t") for line in numbered(dev)])
    texts = Texts(toy.settings(files, symbols=symbols, **paths), tmp_path)
    for part, wanted in {"train": trained, "dev": held_out}.items():
        assert [" ".join(one.symbols()) for one in texts.documents(part)] == numbered(wanted)


def test_text_that_is_all_held_out_is_refused(files, tmp_path):
    paths = written(tmp_path, text=toy.lines(), dev=toy.lines())
    with pytest.raises(InputError, match=r"text\.txt is held out too"):
        pretrain(toy.settings(files, **paths), out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("seed", range(40))
def test_a_cut_loses_nothing_and_falls_where_the_whole_text_says(seed):
    draw = random.Random(seed)
    sizes = [draw.choice([2, 3, 9, 80]) for _ in range(draw.choice([1, 3, 60]))]
    lines = [" ".join(str(draw.randrange(999)) for _ in range(size)) for size in sizes]
    for symbols in (False, True):
        end, documents = End(24, symbols=symbols), [Document(Path(), 1, x) for x in lines]
        for document in documents:
            end.add(document)
        whole, head, held_out, _ = end.cut()
        training = [*documents[:whole], *([head] if head else [])]
        assert " ".join(one.text for one in training + held_out) == " ".join(lines)
        assert training and held_out
    wanted = max(min(sum(sizes) // 10, 24), 1)
    assert wanted / 2 <= sum(len(one.symbols()) for one in held_out) <= wanted


@pytest.mark.parametrize("symbols", [False, True])
def test_a_tokenizer_learns_nothing_from_the_held_out_end(files, tmp_path, symbols):
    paths = written(tmp_path, text=[*toy.lines(), *["The zyzzyva is"] * 20])
    known = data_of(toy.settings(files, symbols=symbols, **paths), tmp_path).tokenizer.get_vocab()
    assert not any("zz" in token for token in known) and any("The" in token for token in known)


@pytest.mark.parametrize("vocab", [7, 12, 99])
def test_every_vocabulary_is_scored_on_the_same_events(files, tmp_path, vocab):
    """A model that knows the symbols' counts and no more must score the same, whatever it lacks."""
    text = [*toy.lines(), "The once"]
    dev = [f"The {noun} is not {noun}" for noun in tiny.NOUNS[:8]]
    settings = toy.settings(files, "llama", vocab=vocab, **written(tmp_path, text=text, dev=dev))
    data = data_of(settings, tmp_path)
    counts = Counter(" ".join(text).split())
    lacking = [count for symbol, count in counts.items() if symbol not in data.tokenizer.vocab]
    counts["not"] = max(lacking.count(1), 1)
    rows = data.counts.double()
    rows[data.tokenizer.unk_token_id] = sum(lacking) + counts["not"]
    model = starting.new_model(starting.new_config(settings), data.tokenizer, settings)
    model.lm_head.register_forward_hook(lambda _, __, logits: logits * 0 + rows.log().float())
    unknown = unknown_losses(model, data)
    labels = torch.cat([batch["labels"].flatten() for batch in data.held_out()])
    found = [*(rows.sum() / rows[labels[labels >= 0]]).log().tolist(), *unknown.losses.tolist()]
    stream = " [SEP] ".join(dev).split()
    scored = [one for at, one in enumerate(stream) if at % 12 and one != "[SEP]"]
    wanted = [math.log(counts.total() / counts[symbol]) for symbol in scored]
    assert sorted(found) == pytest.approx(sorted(wanted), abs=1e-4)
    assert unknown.sizes[unknown.is_new].tolist() == [3] * 8


@pytest.mark.parametrize("causal", [False, True])
def test_what_a_given_tokenizer_lacks_is_found_among_the_labels(files, tmp_path, causal):
    paths = written(tmp_path, dev=["The 猫猫 is 犬"] * 40)
    settings = toy.settings(files, mask_rate=0.9, **paths)
    tokens = toy.tokens_of(settings, tmp_path, words := tiny.tokenizer("wordpiece"))
    data = Sequences(tokens, settings, causal=causal)
    ((batch, entries),) = data.held_out_unknown()
    assert batch["labels"][batch["labels"] >= 0].tolist() == [words.unk_token_id] * len(entries)
    assert len(entries) > 30 and data.unknown.is_new.all()


@pytest.mark.slow
def test_a_smaller_vocabulary_does_not_score_better(files, tmp_path):
    settings = toy.settings(files, "llama", steps=40, lr=0.02, evals=1)
    small, whole = (pretrain(replace(settings, vocab=n), out=tmp_path / str(n)) for n in (8, 99))
    assert toy.last(small)["known_loss"] < toy.last(whole)["loss"] < toy.last(small)["loss"]
    assert "has not learned" not in " ".join(findings(small))


def test_naming_first_uses_is_charged_in_an_open_vocabulary(files, tmp_path):
    paths = written(tmp_path, text=["a a a b b c c d", "a b e a"] * 2 + ["f a"], dev=["a d z d c"])
    settings = toy.settings(files, "llama", new_tokens="copy", vocab=7, steps=1, **paths)
    found = toy.last(pretrain(settings, out=tmp_path / "out"))
    naming = sum(math.log((4 + 2 + 2 + 1 + 1) / count) for count in (2, 1, 4))  # d, z and c.
    assert found["loss"] - found["open_loss"] == pytest.approx(naming / 5, abs=1e-5)


def test_resets_are_at_the_models_own_scale(files, tmp_path):
    results = pretrain(toy.settings(files, every=1, steps=2, evals=1), out=tmp_path)
    assert results.runs["reset_std"].item() == 0.02
    table = toy.weights(tmp_path)["bert.embeddings.word_embeddings.weight"]
    assert table.std() == pytest.approx(0.02, abs=0.005)
    assert json.loads((tmp_path / "manifest.json").read_text())["settings"]["reset_std"] == "init"


def test_a_folder_refuses_a_scale_that_it_did_not_have(files, tmp_path):
    settings = toy.settings(files, every=1, steps=2, evals=1, reset_std=1)
    pretrain(settings, out=tmp_path)
    with pytest.raises(InputError, match=r"reset_std was 1\.0, now init"):
        pretrain(replace(settings, reset_std=None), out=tmp_path)
