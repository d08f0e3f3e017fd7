import pytest

from dualprocess import InputError
from dualprocess.results.notes import read_note
from dualprocess.results.store import Store

SHAPE = {"runs": {str: [float]}, "best?": str | None, "cost": (float, [int])}
NOTE = {"runs": {"a": [1, 0.5]}, "cost": 2}


@pytest.mark.parametrize("more", [{}, {"best": None}, {"best": "a"}, {"cost": [1]}, {"new": 1}])
def test_a_note_of_the_shape_is_read(tmp_path, more):
    Store(tmp_path).write_note("n", NOTE | more)
    assert read_note(tmp_path, "n", SHAPE) == NOTE | more


@pytest.mark.parametrize(
    "note",
    [[], {"cost": 2}, NOTE | {"best": 1}, NOTE | {"cost": "x"}, NOTE | {"runs": {"a": ["x"]}}],
)
def test_a_note_of_another_shape_is_named(tmp_path, note):
    Store(tmp_path).write_note("n", note)
    with pytest.raises(InputError, match=r"n\.json is damaged"):
        read_note(tmp_path, "n", SHAPE)
