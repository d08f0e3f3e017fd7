"""What a log's report says must not depend on where it is cut, or on how it was saved."""

import numpy as np
import pandas as pd
import pytest
import torch

from dualprocess import Predictor
from dualprocess.common.labels import IGNORED
from dualprocess.corpora.documents import Document
from dualprocess.training.data.batches import Sequences
from dualprocess.training.data.vocabulary import text_encoder
from dualprocess.training.settings import PretrainSettings
from tests.corpora.logs import COLUMNS, clicks, saved
from tests.corpora.training import trained_on
from tests.training import toy

pytestmark = pytest.mark.slow


def scores(text, out, **changes):
    return toy.last(trained_on(text, out, **changes))


def favourites():
    """150 users who each return to three of 300 items, 20 times."""
    draw = np.random.default_rng(0)
    liked, users = draw.integers(300, size=(150, 3)), np.tile(np.arange(150), 20)
    items = liked[users, draw.integers(3, size=len(users))]
    return pd.DataFrame({"session": users, "item": items, "time": range(len(users))})


@pytest.mark.parametrize("given", [False, True], ids=["cut", "dev"])
def test_returning_users_are_scored_with_their_histories(tmp_path, given):
    log = favourites()
    dev = saved(tmp_path, log[2_700:], "dev.csv") if given else ()
    found = scores(saved(tmp_path, log[:2_700] if given else log), tmp_path / "out", dev=dev)
    assert found["top10"] > 0.9
    asked = [
        (ids[:at], str(ids[at])) for ids in log.groupby("session").item.agg(list) for at in (18, 19)
    ]
    answers = Predictor.load(tmp_path / "out")([ids for ids, _ in asked], top=1)
    hits = [one["next"][0]["token"] == item for one, (_, item) in zip(answers, asked, strict=True)]
    assert found["top1"] == pytest.approx(np.mean(hits), abs=0.01)


def test_an_export_that_is_there_twice_scores_as_it_does_once(tmp_path):
    log = clicks(2_000, sessions=200, items=200)
    once = scores(saved(tmp_path, log, "log/a.csv"), tmp_path / "once")
    saved(tmp_path, log, "log/a (1).csv")
    assert scores(tmp_path / "log", tmp_path / "twice") == once and once["top1"] < 0.05


def test_baskets_that_are_sorted_by_item_score_as_chance(tmp_path):
    log = clicks(6_000, sessions=500, items=100).drop_duplicates(["session", "item"])
    file = saved(tmp_path, log.assign(time=log.session).sort_values(["session", "item"]))
    assert scores(file, tmp_path / "random")["top10"] < 0.15
    assert scores(file, tmp_path / "rows", ties="rows")["top10"] > 0.25


def test_a_dev_of_the_logs_last_rows_scores_as_when_they_are_cut_off(tmp_path):
    log = clicks(1_000, sessions=50, items=200)
    short = {"dev": saved(tmp_path, log[900:], "dev.csv"), "steps": 5}
    apart = scores(saved(tmp_path, log[:900]), tmp_path / "apart", **short)
    assert scores(saved(tmp_path, log), tmp_path / "within", **short) == apart


@pytest.mark.parametrize("causal", [True, False])
@pytest.mark.parametrize("length", [8, 32])
def test_packed_sequences_score_held_out_events_after_their_histories(tmp_path, causal, length):
    log = clicks(400, sessions=40)
    log = log.assign(item=[f"{'late' if at >= 360 else 'early'}{at}" for at in log.time])
    flags = {"symbols": True, "batch": 2, "length": length, "mask_rate": 0.99, "quiet": True}
    settings = PretrainSettings(text=saved(tmp_path, log), **COLUMNS, **flags)
    every = toy.symbol_tokenizer([Document(tmp_path, 1, " ".join(log.item))], 999, causal=causal)
    data = Sequences(toy.tokens_of(settings, tmp_path / "out", every), settings, causal=causal)
    before, scored = dict(zip(log.item, log.groupby("session").item.shift(), strict=True)), []
    for batch in data.held_out():
        for row, at in (batch["labels"] != IGNORED).nonzero().tolist():
            ids = torch.stack([batch["labels"][row, at], batch["input_ids"][row, at]])
            item, read = every.convert_ids_to_tokens(ids)
            assert not causal or read == (before[item] if pd.notna(before[item]) else "[SEP]")
            scored.append(item)
    assert sorted(scored) == list(log.item[360:])


@pytest.mark.parametrize("items", [("b", "new", "a", "[MASK]"), ("a", "a b")])
def test_ids_that_are_looked_up_are_the_tokenizers_own(tmp_path, items):
    tokenizer = toy.symbol_tokenizer([Document(tmp_path, 1, "a b b")], 99, causal=True)
    encode, line = text_encoder(tokenizer), Document(tmp_path, 1, " ".join(items))
    assert encode([line._replace(items=items)]) == encode([line])
