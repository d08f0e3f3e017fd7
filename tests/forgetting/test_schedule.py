import random

import pytest

from dualprocess import InputError
from dualprocess.common.schedule import Schedule


def test_follows_its_definition():
    rng = random.Random(0)
    for _ in range(300):
        every, start = rng.randint(1, 12), rng.randint(0, 30)
        until, before = rng.choice([None, rng.randint(0, 60)]), rng.randint(0, 70)
        schedule = Schedule(every, start, until)
        stop = float("inf") if until is None else until
        expected = [step for step in range(before) if step % every == 0 and start < step < stop]
        assert list(schedule.resets(before)) == expected
        assert [step for step in range(before) if schedule.due(step)] == expected
        assert expected[:1] in ([], [schedule.first])


def test_neither_end_is_a_reset():
    assert list(Schedule(10, start=10, until=40).resets(100)) == [20, 30]


@pytest.mark.parametrize(
    "bad", [{"every": 0}, {"every": 2.5}, {"every": True}, {"start": -1}, {"until": "9"}]
)
def test_refuses_bad_settings(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        Schedule(**{"every": 1, **bad})
