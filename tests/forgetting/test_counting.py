import random
from collections import Counter, namedtuple
from fractions import Fraction

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from dualprocess import InputError, frequent_tokens
from dualprocess.forgetting import counting

CORPUS = torch.tensor([[5, 5, 5, 2], [2, 9, 5, 7], [7, 7, 5, 3]])
PAIRS = [(row, [1, 1, 1, 1]) for row in CORPUS.tolist()]
USERS, ITEMS = torch.ones(12, dtype=torch.long), CORPUS.flatten()


def test_follows_a_counter(monkeypatch):
    rng = random.Random(0)
    for _ in range(100):
        monkeypatch.setattr(counting, "_TOKENS_AT_A_TIME", rng.choice([1, 7, 1000]))
        documents = [
            [int(rng.paretovariate(1)) % 50 for _ in range(rng.randrange(30))] for _ in range(9)
        ]
        ignore, top, percent = rng.sample(range(60), 3), rng.randrange(20), rng.randint(0, 100)
        counts = Counter(token for ids in documents for token in ids if token not in ignore)
        ranked = sorted(counts, key=lambda token: (-counts[token], token))
        enough = Fraction(percent, 100) * counts.total()
        fewest = next(n for n in range(51) if sum(counts[t] for t in ranked[:n]) >= enough)
        assert frequent_tokens(documents, top=top, ignore=ignore) == ranked[:top]
        assert frequent_tokens(documents, mass=percent / 100, ignore=ignore) == ranked[:fewest]


@pytest.mark.parametrize(
    "data",
    [
        CORPUS,
        CORPUS.numpy(),
        CORPUS.tolist(),
        CORPUS.flatten().tolist(),
        Counter(CORPUS.flatten().tolist()),
        {"items": CORPUS},
        [{"items": row} for row in CORPUS.tolist()],
        [(5, 5, 5), (2, 2, 9, 5, 7, 7, 7), (5, 3)],
        PAIRS,
        DataLoader(PAIRS, batch_size=2),
        DataLoader(PAIRS, batch_size=2, collate_fn=list),
        DataLoader([(row, 1) for row in CORPUS.tolist()], batch_size=2),
        {"input_ids": CORPUS.tolist()},
        [{"input_ids": row.tolist(), "text": "ignored"} for row in CORPUS],
        [[{"input_ids": row} for row in CORPUS]],
        [list(CORPUS.flatten().split([3, 9]))],
        TensorDataset(CORPUS, torch.zeros_like(CORPUS)),
        DataLoader(TensorDataset(CORPUS, torch.zeros_like(CORPUS)), batch_size=2),
        DataLoader(CORPUS.tolist(), batch_size=2),
        DataLoader([{"input_ids": row} for row in CORPUS], batch_size=2),
    ],
)
def test_kinds_of_corpus(data):
    assert frequent_tokens(data, mass=1) == [5, 7, 2, 3, 9]


@pytest.mark.parametrize(
    ("data", "field"),
    [
        (DataLoader(TensorDataset(USERS, ITEMS), batch_size=5), 1),
        (DataLoader(TensorDataset(USERS, ITEMS, USERS / 2), batch_size=5), 1),
        (DataLoader(TensorDataset(USERS[:3], CORPUS), batch_size=2), 1),
        (DataLoader(TensorDataset(USERS[:3, None], CORPUS), batch_size=2), 1),
        (DataLoader([(1, row) for row in CORPUS.tolist()], batch_size=2), 1),
        (DataLoader([{"user": 1, "items": row} for row in CORPUS], batch_size=2), "items"),
        (TensorDataset(USERS, ITEMS), -1),
        ([(1, item, 4.5) for item in ITEMS.tolist()], 1),
        ([[1, row] for row in CORPUS.tolist()], 1),
        ([namedtuple("Session", "user items")(1, row) for row in CORPUS], "items"),
        ((CORPUS, torch.ones_like(CORPUS)), 0),
        ({"users": USERS, "items": ITEMS}, "items"),
    ],
)
def test_ambiguous_data_needs_its_field_named(data, field):
    with pytest.raises(InputError, match="field="):
        frequent_tokens(data, mass=1)
    assert frequent_tokens(data, mass=1, field=field) == [5, 7, 2, 3, 9]


def test_memory_mapped_corpus(tmp_path):
    CORPUS.numpy().astype(np.uint16).tofile(tmp_path / "tokens.bin")
    corpus = np.memmap(tmp_path / "tokens.bin", dtype=np.uint16, mode="r")
    assert frequent_tokens(corpus, top=2) == [5, 7]


def test_padding_is_not_counted():
    ids, mask = [[4, 0, 0, 0], [4, 6]], [[1, 0, 0, 0], [1, 1]]
    assert frequent_tokens({"input_ids": ids}, top=9) == [0, 4, 6]
    assert frequent_tokens({"input_ids": ids, "attention_mask": mask}, top=9) == [4, 6]


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        (CORPUS, {}, "either top"),
        (CORPUS, {"top": 1, "mass": 0.5}, "either top"),
        (CORPUS, {"mass": 50}, "mass must be"),
        (CORPUS, {"top": -1}, "top must be"),
        ([], {"top": 1}, "no tokens"),
        (None, {"top": 1}, "iterable of batches"),
        (["some text"], {"top": 1}, "tokenize it first"),
        ([{"text": "some text"}], {"top": 1}, "no input_ids"),
        (Counter({3: -1}), {"top": 1}, "each count"),
        (Counter({"the": 1}), {"top": 1}, "each id"),
        ({"items": CORPUS}, {"top": 1, "field": "item"}, r"no field 'item', only \['items'\]"),
        (PAIRS, {"top": 1, "field": 2}, "no field 2"),
        (CORPUS, {"top": 1, "field": 0}, "no fields"),
        (CORPUS.float(), {"top": 1}, "must be integers"),
        ([[1, -100]], {"top": 1}, "id -100"),
    ],
)
def test_bad_input(data, options, cause):
    with pytest.raises(InputError, match=cause):
        frequent_tokens(data, **options)
