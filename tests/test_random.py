import pytest
import torch
from scipy import stats

from dualprocess.common.draws import bits, normal, stream_key, uniform

KEY = stream_key(0, "test")


def mix(x):
    x &= 0xFFFFFFFF
    x = (x ^ x >> 16) * 0x7FEB352D & 0xFFFFFFFF
    x = (x ^ x >> 15) * 0x846CA68B & 0xFFFFFFFF
    return x ^ x >> 16


@pytest.mark.parametrize("step", [0, 7, 2**31 - 1])
def test_bits_follow_the_hash_in_whole_numbers(step):
    rows, columns = [0, 5, 10**9], [0, 1, 63]
    first, second = (mix(word ^ step) for word in KEY.tolist())
    expected = [[mix(mix(first + r) ^ mix(second + c)) for c in columns] for r in rows]
    drawn = bits(KEY, step, torch.tensor(rows), torch.tensor(columns))
    assert (drawn.long() & 0xFFFFFFFF).tolist() == expected


def test_a_slice_equals_that_part_of_the_whole():
    rows = torch.tensor([93, 2, 40])
    assert torch.equal(normal(KEY, 3, rows, 17), normal(KEY, 3, torch.arange(100), 17)[rows])


@pytest.mark.parametrize(("draw", "law"), [(normal, "norm"), (uniform, "uniform")])
def test_draws_have_their_distribution(draw, law):
    assert stats.kstest(draw(KEY, 1, torch.arange(2000), 64).flatten(), law).pvalue > 0.001


def test_rows_columns_steps_and_seeds_are_uncorrelated():
    rows = torch.arange(1000)
    base = normal(KEY, 1, rows, 64)
    others = [base.roll(1, 0), base.roll(1, 1), normal(KEY, 2, rows, 64)]
    others += [normal(stream_key(*name), 1, rows, 64) for name in [(1, "test"), (0, "other")]]
    for other in others:
        assert abs((base * other).mean()) < 4 / base.numel() ** 0.5
