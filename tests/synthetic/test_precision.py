"""Which folders the native engine trains in bf16."""

from dataclasses import replace

import pytest

from dualprocess.results.notes import read_timings
from dualprocess.synthetic import export
from dualprocess.synthetic.engines.kernel_cache import native_library
from dualprocess.synthetic.run import Run
from dualprocess.synthetic.stack import Stack
from tests.bare import train
from tests.synthetic.runs import CPU, SHAPE, native
from tests.synthetic.tiny import TINY

SHORT = replace(TINY, steps=8, evals=1)


@pytest.fixture(autouse=True)
def processor_with_bfloat16():
    native(Stack([Run(shape=SHAPE)], CPU), bfloat16=True)


def rounded(out):
    return [timing["bfloat16"] for timing in read_timings(out)]


def table(out):
    return export(out, "vanilla").get_input_embeddings().weight


@pytest.mark.parametrize("bfloat16", [True, False])
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, bfloat16):
    settings = replace(SHORT, bfloat16=bfloat16)
    train(settings, out=tmp_path / "unbroken")
    train(replace(settings, steps=4), out=tmp_path / "resumed")
    train(settings, out=tmp_path / "resumed")
    assert rounded(tmp_path / "resumed") == [bfloat16, bfloat16]
    assert table(tmp_path / "resumed").equal(table(tmp_path / "unbroken"))


def test_float32_can_be_asked_for_on_resuming(tmp_path):
    train(replace(SHORT, steps=4), out=tmp_path)
    train(replace(SHORT, bfloat16=False), out=tmp_path)
    assert rounded(tmp_path) == [True, False]


@pytest.mark.parametrize("flags", [{}, {"bfloat16": False}, {"engine": "plain"}, {"width": 8}])
def test_the_timings_say_bfloat16_only_of_a_run_that_used_it(tmp_path, flags):
    train(replace(SHORT, **flags), out=tmp_path)
    assert rounded(tmp_path) == [not flags]


def test_a_processor_without_bfloat16_records_float32(tmp_path, monkeypatch):
    monkeypatch.setattr(native_library(7, 3), "offers_bfloat16", lambda: 0)
    train(SHORT, out=tmp_path)
    assert rounded(tmp_path) == [False]
