"""`Aliasing` against a renaming done one token at a time."""

import pytest
import torch

from dualprocess import Aliasing, InputError

VOCAB, UNKNOWN, SPARE = 10, 0, [10, 11, 12, 13]


def batch(seed, rows=6, length=30, new=7):
    drawn = torch.randint(1, 6 + new, (rows, length), generator=torch.Generator().manual_seed(seed))
    return drawn.where(drawn < 6, drawn * 1_000)


def ranked(past, matched):
    """The new tokens of `past`, likeliest first."""

    def claim(place):
        lengths = range(min(matched, place) + 1)
        return max(n for n in lengths if past[place - n : place] == past[len(past) - n :]), place

    places = [place for place, token in enumerate(past) if token >= VOCAB]
    return list(dict.fromkeys(past[place] for place in sorted(places, key=claim, reverse=True)))


def by_hand(line, order):
    inputs, labels = [], []
    for at, token in enumerate(line):
        first, alias = token >= VOCAB and token not in line[:at], token
        if first and order != "first":
            alias = UNKNOWN
        elif token >= VOCAB:
            used = {
                "first": [one for one in dict.fromkeys(line) if one >= VOCAB],
                "recent": ranked(line[:at], 0),
                "context": ranked(line[:at], 3),
            }[order]
            alias = SPARE[min(used.index(token), len(SPARE) - 1)]
        inputs.append(alias)
        labels.append(UNKNOWN if first else alias)
    return inputs, labels


@pytest.mark.parametrize("order", ["context", "recent", "first"])
@pytest.mark.parametrize("length", [1, 2, 30, 200])
def test_ordered_aliases_are_those_given_by_hand(order, length):
    ids = batch(length, length=length, new=5)
    found = Aliasing(VOCAB, spare=SPARE, unknown=UNKNOWN, order=order)(ids)
    pairs = list(zip(found.input_ids.tolist(), found.labels.tolist(), strict=True))
    assert pairs == [by_hand(line, order) for line in ids.tolist()]


@pytest.mark.parametrize("order", ["context", "recent", "first", "random"])
@pytest.mark.parametrize("seed", range(5))
def test_the_labels_lead_back_to_the_tokens(order, seed):
    ids = batch(seed, new=len(SPARE))
    found = Aliasing(VOCAB, spare=SPARE, unknown=UNKNOWN, order=order)(ids, seed)
    labels = found.labels.roll(-1, 1)
    restored, named = found.restore(labels)[:, :-1], labels[:, :-1] != UNKNOWN
    assert (ids[:, 1:][named] >= VOCAB).any()
    assert torch.equal(restored[named], ids[:, 1:][named])


def test_the_first_alias_is_what_followed_the_same_tokens_before():
    found = Aliasing(VOCAB, spare=SPARE, unknown=UNKNOWN)(torch.tensor([[1, 50, 2, 60, 1, 50]]))
    assert found.labels.tolist() == [[1, UNKNOWN, 2, UNKNOWN, 1, SPARE[0]]]


def test_random_aliases_change_with_the_step_and_not_with_the_batch():
    aliasing = Aliasing(VOCAB, spare=SPARE, unknown=UNKNOWN, order="random", counts=[1] * VOCAB)
    ids, before = batch(0), torch.get_rng_state()
    assert not torch.equal(aliasing(ids, 1).input_ids, aliasing(ids, 2).input_ids)
    assert torch.equal(aliasing(ids, 1).input_ids[3:4], aliasing(ids[3:4], 1).input_ids)
    assert torch.equal(torch.get_rng_state(), before) and torch.equal(ids, batch(0))


def test_known_tokens_are_renamed_by_their_counts_in_training_alone():
    counts, half = torch.tensor([0, 900, 90, 10, 0, 0, 0, 0, 0, 0]), 0.03
    aliasing = Aliasing(VOCAB, spare=SPARE, unknown=UNKNOWN, counts=counts, half=half, keep=[4])
    ids = torch.tensor([1, 2, 3, 4, 3]).repeat(4_000, 1)
    ids = torch.cat([ids, torch.arange(4_000)[:, None] + VOCAB], 1)
    new = aliasing(ids, 0).new
    wanted = [*(half / (half + counts[1:4] / 1_000)).tolist(), 0]
    assert new.float().mean(0)[:4].tolist() == pytest.approx(wanted, abs=0.025)
    assert torch.equal(new[:, 2], new[:, 4]) and not aliasing(ids).new[:, :5].any()


def test_padding_is_left_alone():
    ids, mask = torch.tensor([[50, 1, 50, 77]]), torch.tensor([[1, 1, 1, 0]])
    found = Aliasing(VOCAB, spare=SPARE, unknown=UNKNOWN)(ids, 0, mask)
    assert found.input_ids.tolist() == [[0, 1, 10, 77]] and found.labels.tolist() == [
        [0, 1, 10, -100]
    ]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"spare": []}, "at least one id"),
        ({"unknown": VOCAB}, "must be in the vocabulary"),
        ({"order": "sorted"}, "order"),
        ({"counts": [1, 2]}, "10 counts"),
        ({"spare": [9, 10]}, "spare holds id 9, a token of the vocabulary"),
        ({"spare": [3], "keep": [3], "mask": 3}, "spare holds id 3"),
        ({"unknown": None}, "an id for unknown"),
        ({"mask": 1, "order": "recent"}, "needs a causal model"),
        ({"rate": 1.5}, "rate must be"),
    ],
)
def test_bad_arguments(changes, cause):
    with pytest.raises(InputError, match=cause):
        Aliasing(VOCAB, **{"spare": SPARE, "unknown": UNKNOWN} | changes)


def test_spare_ids_inside_the_vocabulary_must_stay_out_of_the_data():
    aliasing = Aliasing(VOCAB, spare=[8, 9], unknown=UNKNOWN, keep=[8, 9])
    assert aliasing(torch.tensor([[1, 50, 50]])).input_ids.tolist() == [[1, UNKNOWN, 8]]
    with pytest.raises(InputError, match="id 8, which is also a spare id"):
        aliasing(torch.tensor([[8, 50, 50]]))


def test_in_evaluation_no_padding_or_later_token_changes_a_random_alias():
    aliasing, ids = Aliasing(VOCAB, spare=SPARE, unknown=UNKNOWN, order="random"), batch(0)
    assert aliasing(ids[:, :9]).input_ids.equal(aliasing(ids).input_ids[:, :9])


def test_float32_chances_choose_the_same_tokens_as_exact_ones():
    counts = torch.arange(1, VOCAB + 1).double()
    rounded = Aliasing(VOCAB, spare=SPARE, unknown=UNKNOWN, counts=counts, half=0.1)._chances
    assert rounded.dtype == torch.float32
    exact = 0.1 / (0.1 + counts / counts.sum())
    nearest_draws = ((exact * 2**24).round() + torch.arange(-2, 3)[:, None]) / 2**24
    assert (nearest_draws.float() < rounded).equal(nearest_draws < exact)


MASK, POOL = 1, range(VOCAB, VOCAB + 8)


def known(seed, rows=200):
    return torch.randint(2, VOCAB, (rows, 8), generator=torch.Generator().manual_seed(seed))


def test_a_flat_share_of_sequences_is_renamed_whole_and_anew_at_each_step():
    aliasing, ids = Aliasing(VOCAB, spare=POOL, rate=0.3, keep=[2]), known(0, rows=4_000)
    new = aliasing(ids, 0).new
    renamed, again = new.any(1), aliasing(ids, 1).new.any(1)
    assert new.equal(renamed[:, None] & (ids != 2))
    assert renamed.float().mean() == pytest.approx(0.3, abs=0.05)
    assert (renamed & again).float().mean() == pytest.approx(0.09, abs=0.04)
    assert aliasing(ids).input_ids.equal(ids) and aliasing(ids[:7], 0).new.equal(new[:7])


@pytest.mark.parametrize("unknown", [None, UNKNOWN])
@pytest.mark.parametrize("mask", [None, MASK])
def test_a_label_is_an_alias_just_where_the_model_is_shown_it(mask, unknown):
    true = known(1)
    hidden = known(2) < 5
    ids, labels = true.masked_fill(hidden, mask) if mask else true, true.where(hidden, -100)
    aliasing = Aliasing(VOCAB, spare=POOL, rate=1, mask=mask, unknown=unknown, keep=[2])
    found = aliasing(ids, 0, labels=labels)
    rows = (part.tolist() for part in (ids, labels, found.input_ids, found.labels))
    for line, targets, aliases, answers in zip(*rows, strict=True):
        names = dict(zip(line, aliases, strict=True))
        assert [names[token] for token in line] == aliases and len({*aliases}) == len(names)
        assert all(names[t] == t if t in (MASK, 2) else names[t] in POOL for t in names)
        for at, target in enumerate(targets):
            if target in (-100, 2):
                assert answers[at] == target
            elif target in (line if mask else line[:at]):
                assert answers[at] == names[target]
            else:
                assert answers[at] == (target if unknown is None else unknown)
    if mask and unknown is None:
        assert found.restore(found.labels).equal(labels)


@pytest.mark.parametrize(
    ("options", "arguments", "cause"),
    [
        ({"spare": SPARE}, {}, "sequence of 8 tokens needs as many spare ids"),
        ({"mask": MASK}, {}, "pass them as labels"),
        ({}, {"labels": known(0).roll(1, 1)}, "not shifted"),
        ({}, {"labels": known(0)[:, :1]}, "labels must be a tensor of the same shape"),
        ({}, {"attention_mask": torch.ones(8)}, "attention_mask must be"),
    ],
)
def test_bad_batches(options, arguments, cause):
    with pytest.raises(InputError, match=cause):
        Aliasing(VOCAB, **{"spare": POOL, "rate": 0.3} | options)(known(0), 0, **arguments)
