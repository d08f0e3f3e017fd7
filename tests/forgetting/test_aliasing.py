"""`Aliasing` against a renaming done one token at a time."""

import pytest
import torch

from dualprocess import Aliasing, InputError

VOCAB, UNKNOWN, SPARE = 10, 0, [6, 7, 8, 9]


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
    assert found.input_ids.tolist() == [[0, 1, 6, 77]] and found.labels.tolist() == [
        [0, 1, 6, -100]
    ]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"spare": []}, "at least one id"),
        ({"unknown": VOCAB}, "must be in the vocabulary"),
        ({"order": "sorted"}, "order"),
        ({"counts": [1, 2]}, "10 counts"),
    ],
)
def test_bad_arguments(changes, cause):
    with pytest.raises(InputError, match=cause):
        Aliasing(VOCAB, **{"spare": SPARE, "unknown": UNKNOWN} | changes)
