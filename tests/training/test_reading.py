"""Tables, events and folders on their way to a model."""

import csv
import random

import pytest
from transformers import AutoTokenizer

from dualprocess import InputError
from dualprocess.studies import pretrain as reported_pretrain
from tests.training import toy

pretrain = reported_pretrain.__wrapped__
IDS = ["red shoe", "red", "shoe", "007", "7"]
EVENTS = {"field": "item", "group": "session", "order": "time", "steps": 1, "evals": 1}


def events(file, seed):
    """Sessions of ten events. The very last is `late one`."""
    rows = [(at // 10, IDS[at % 5] if at != 299 else "late one", at) for at in range(300)]
    random.Random(seed).shuffle(rows)
    with file.open("w", newline="") as stream:
        csv.writer(stream).writerows([("session", "item", "time"), *rows])
    return file


def test_events_in_any_order_are_the_same_tokens(files, tmp_path):
    one, other = (
        toy.tokens_of(
            toy.settings(files, text=events(tmp_path / f"{n}.csv", n), **EVENTS), tmp_path
        )
        for n in (0, 1)
    )
    train, dev = (
        one.tokenizer.convert_ids_to_tokens(part.windows([0], len(part))[0])
        for part in one.parts.values()
    )
    assert train == [*IDS, *IDS, "[SEP]"] * 27
    assert dev == ["[SEP]", *train[:31], "[UNK]", "[SEP]"]
    assert one.digest == other.digest


@pytest.mark.slow
@pytest.mark.parametrize("new_tokens", [None, "copy"])
def test_the_saved_tokenizer_keeps_ids_whole(files, tmp_path, new_tokens):
    text = events(tmp_path / "a.csv", 0)
    settings = toy.settings(files, "llama", text=text, new_tokens=new_tokens, **EVENTS)
    assert pretrain(settings, out=tmp_path / "out").runs["tokens"].item() == 27 * 11
    saved = AutoTokenizer.from_pretrained(tmp_path / "out" / "model")
    assert saved.tokenize("\t".join([*IDS, "late one"])) == [*IDS, "[UNK]"]


def test_held_out_text_that_is_all_unknown_is_refused(files, tmp_path):
    (tmp_path / "dev.txt").write_text("new " * 50)
    with pytest.raises(InputError, match="knows none of the held-out text"):
        pretrain(toy.settings(files, dev=tmp_path / "dev.txt"), out=tmp_path / "out")


def test_events_that_are_not_grouped_get_advice(files, tmp_path, capsys):
    (tmp_path / "a.csv").write_text("session,item\n1,a\n1,b\n1,c\n")
    toy.tokens_of(toy.settings(files, text=tmp_path / "a.csv", field="item"), tmp_path)
    assert "see --group" in capsys.readouterr().err


def test_a_missing_column_is_refused_before_anything_is_written(files, tmp_path):
    settings = toy.settings(files, text=events(tmp_path / "a.csv", 0), field="nosuch")
    with pytest.raises(InputError, match=r"no column 'nosuch'.*'session', 'item', 'time'"):
        pretrain(settings, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
