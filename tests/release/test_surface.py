"""A program written against a release keeps working: a line of surface.txt goes only with its
upgrade step in the changelog."""

import re
from pathlib import Path

import pytest

from tests.release import surface

RECORDED = set((Path(__file__).parent / "surface.txt").read_text("utf-8").splitlines())
REFERENCE = (Path(__file__).parents[2] / "docs" / "reference.md").read_text("utf-8")


@pytest.fixture(scope="module")
def found():
    pytest.importorskip("lightning")
    return set(surface.lines())


def test_nothing_public_has_gone_or_changed(found):
    assert sorted(RECORDED - found) == []


def test_nothing_has_become_public_unrecorded(found):
    assert sorted(found - RECORDED) == [], surface.__doc__


def test_the_reference_has_every_name():
    """Flags are left to `--help`."""
    words = set(re.findall(r"[\w-]+", REFERENCE))
    names = [re.split("[ .]", line)[-1] for line in RECORDED if not re.search(r"\(| --", line)]
    wanted = set(names) - {"__call__"}
    assert sorted(wanted - words) == []
