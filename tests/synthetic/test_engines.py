"""Each fast engine against the plain one, and the choice between them."""

import gc
import platform
import shutil
import weakref
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import pytest
import torch

from dualprocess.synthetic.engines import kernel_cache, make_engine
from dualprocess.synthetic.engines.base import Unavailable
from dualprocess.synthetic.engines.compiled import CompiledEngine
from dualprocess.synthetic.engines.native import NativeEngine
from dualprocess.synthetic.engines.plain import PlainEngine
from dualprocess.synthetic.run import Run
from dualprocess.synthetic.stack import Stack
from tests.synthetic.runs import ALIASING, CPU, SHAPE, Echo, native, runs_of

DROPPING = replace(SHAPE, dropout=0.1)
MINGW = "x86_64-w64-mingw32-g++-posix"
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
# Traces the step whole, as Inductor would, without spending a minute on generating code.
TRACED = partial(torch.compile, fullgraph=True, dynamic=False, backend="aot_eager")
ROUNDING = partial(native, bfloat16=True)


def assert_like_plain(make, runs, *, device=CPU, tolerance=1e-4, warm_up=20, steps=3):
    """The loss and each weight's gradient, then a few steps with resets, from trained weights."""
    plain, fast = Stack(runs, device), Stack(runs, device)
    reference, engine = PlainEngine(plain), make(fast)
    assert torch.equal(fast.state, plain.state)
    reference.train(plain.work(warm_up))
    plain.state[1] = 0  # After one step, the first moment is then a tenth of the gradient.
    fast.state.copy_(plain.state)
    for count in (1, steps):
        plain.step = warm_up = warm_up + 1
        work = plain.work(count)
        expected = reference.train(work)
        torch.testing.assert_close(engine.train(work), expected, rtol=tolerance, atol=0)
        ours, theirs = (stack.layout.views(stack.state) for stack in (fast, plain))
        for name in theirs:
            if name.endswith("qkv.bias"):
                # A softmax ignores the keys' bias: its gradient is all rounding, which AdamW
                # scales up to whole steps.
                ours[name], theirs[name] = (
                    views[name].unflatten(2, (3, -1))[:, :, ::2] for views in (ours, theirs)
                )
            error = (ours[name] - theirs[name]).flatten(2).norm(dim=2)
            assert (error <= 10 * tolerance * theirs[name].flatten(2).norm(dim=2)).all(), name
    inputs = work.inputs.flatten(1, 2)
    same = engine.predict(plain.weights, inputs) == reference.predict(plain.weights, inputs)
    assert same.float().mean() >= 1 - 10 * tolerance


@pytest.mark.parametrize(
    "shape",
    [
        DROPPING,
        replace(DROPPING, causal=True, layers=3, vocab=350, batch=33),
        replace(DROPPING, layers=1, width=16, heads=1, feed_forward=16, batch=1, vocab=20),
        replace(DROPPING, width=96, heads=3, feed_forward=80, dropout=0.5, vocab=174),
    ],
)
@pytest.mark.parametrize(("make", "tolerance"), [(native, 1e-4), (ROUNDING, 1e-2)])
def test_native(shape, make, tolerance):
    assert_like_plain(make, runs_of(shape)[1:4], tolerance=tolerance)


def test_native_in_bfloat16_does_round():
    with pytest.raises(AssertionError):
        assert_like_plain(ROUNDING, runs_of(DROPPING)[1:4], tolerance=1e-5)


def test_native_with_aliases():
    assert_like_plain(native, runs_of(DROPPING, ALIASING))


@pytest.mark.parametrize(("length", "answers"), [(2, 1), (32, 17), (5, 5)])
@pytest.mark.slow
def test_native_takes_any_length_and_answers(monkeypatch, length, answers):
    monkeypatch.setenv("CXX", "c++ -O0")
    shape = replace(DROPPING, causal=length != 32, batch=17)
    options = (("length", length), ("answers", answers))
    runs = runs_of(shape, [{"every": 2}], task=Echo, options=options)
    assert_like_plain(native, runs, warm_up=5)
    assert_like_plain(partial(NativeEngine, bfloat16=True), runs, warm_up=5, tolerance=1e-2)


def test_a_long_sentence_falls_back_and_says_so():
    said, stack = [], Stack([Run(shape=SHAPE, task=Echo, options=(("length", 33),))], CPU)
    assert make_engine(stack, "auto", bfloat16=False, say=said.append)[1] == "plain"
    assert "up to 32 tokens, not 33" in said[0]


def test_native_at_the_papers_size():
    assert_like_plain(native, [Run().using(every=2)], warm_up=1, steps=1)


def test_bfloat16_gradients_at_the_papers_size():
    """Not the weights: AdamW's first steps go by signs, and rounding flips those near zero."""
    plain, fast = (Stack([Run().using(every=2)], CPU) for _ in range(2))
    plain.step = 2
    losses = ROUNDING(fast).train(plain.work(1)), PlainEngine(plain).train(plain.work(1))
    torch.testing.assert_close(*losses, rtol=1e-3, atol=0)
    ours, theirs = (stack.layout.views(stack.state[1]) for stack in (fast, plain))
    for name, gradient in theirs.items():
        assert (ours[name] - gradient).norm() <= 0.02 * gradient.norm(), name


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the flag is for x86")
@pytest.mark.slow
def test_native_with_four_lanes(monkeypatch):
    monkeypatch.setenv("CXX", "c++ -mno-avx -mno-fma -O1")
    assert_like_plain(native, runs_of(DROPPING)[1:4])
    assert not NativeEngine(Stack(ONE_LAYER, CPU), bfloat16=True).bfloat16


@pytest.mark.parametrize("make", [native, ROUNDING, PlainEngine])
def test_a_run_does_not_depend_on_its_stack_or_on_pauses(make):
    runs = runs_of(DROPPING)[1:4]
    together, alone = Stack(runs, CPU), Stack(runs[1:2], CPU)
    make(together).train(together.work(9))
    engine = make(alone)
    for count in (2, 1, 6):
        engine.train(alone.work(count))
        alone.step += count
    assert torch.equal(together.state[:, 1], alone.state[:, 0])


@pytest.mark.parametrize("make", [native, ROUNDING])
def test_native_does_not_depend_on_the_number_of_threads(monkeypatch, make):
    states = []
    for threads in (1, 2, 7):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        stack = Stack(runs_of(replace(DROPPING, batch=70))[1:4], CPU)
        make(stack).train(stack.work(9))
        states.append(stack.state)
    assert torch.equal(states[0], states[1]) and torch.equal(states[0], states[2])


ONE_LAYER = runs_of(replace(DROPPING, layers=1))[2:4]


@pytest.mark.slow
def test_compiled():
    assert_like_plain(partial(CompiledEngine, bfloat16=False, compiler=TRACED), ONE_LAYER)


def test_bfloat16():
    make = partial(CompiledEngine, bfloat16=True, compiler=lambda function: function)
    assert_like_plain(make, ONE_LAYER, tolerance=1e-2)
    with pytest.raises(AssertionError):
        assert_like_plain(make, ONE_LAYER, tolerance=1e-5)


@pytest.mark.skipif(DEVICE.type != "cuda", reason="needs a GPU")
@pytest.mark.parametrize("bfloat16", [False, True])
def test_on_a_gpu(bfloat16):
    def make(stack):
        engine, chosen = make_engine(stack, "auto", bfloat16=bfloat16, say=print)
        assert chosen == "compiled"
        return engine

    assert_like_plain(make, runs_of(DROPPING), device=DEVICE, tolerance=1e-2 if bfloat16 else 1e-4)


def test_a_wrong_engine_is_refused_and_changes_nothing():
    class Wrong(CompiledEngine):
        def _output_loss(self, *arguments):
            return 2 * super()._output_loss(*arguments)

    stack = Stack(ONE_LAYER, CPU)
    stack.state += 0.01
    before = stack.state.clone()
    with pytest.raises(Unavailable, match="differs from the plain engine's by 100%"):
        Wrong(stack, bfloat16=False, compiler=lambda function: function)
    assert torch.equal(stack.state, before)


def test_a_compiled_engine_is_freed_without_the_collector():
    gc.disable()
    try:
        stack = Stack(ONE_LAYER, CPU)
        engine = weakref.ref(CompiledEngine(stack, bfloat16=False, compiler=lambda step: step))
        assert engine() is None
    finally:
        gc.enable()


def test_garbage_is_collected_before_a_graph_is_captured(monkeypatch):
    stack, calls = Stack(ONE_LAYER, CPU), mock.MagicMock()
    engine, work = CompiledEngine(stack, bfloat16=False, compiler=lambda step: step), stack.work(1)
    for name in ("device", "Stream", "current_stream", "stream", "CUDAGraph", "graph"):
        monkeypatch.setattr(torch.cuda, name, getattr(calls, name))
    monkeypatch.setattr(gc, "collect", calls.collect)
    step = torch.tensor(0, dtype=torch.int32)
    engine._capture(slice(0, 2), (step, work.inputs[:, 0], work.targets[:, 0], work.rates[:, 0]))
    order = [name for name, *_ in calls.mock_calls if name in ("stream", "collect", "graph")]
    assert order == ["stream", "collect", "graph"]


def choose(name, shape=SHAPE):
    said = []
    _, chosen = make_engine(Stack([Run(shape=shape)], CPU), name, bfloat16=True, say=said.append)
    return chosen, " ".join(said)


def test_auto_takes_the_native_engine_and_plain_can_be_forced():
    native(Stack([Run(shape=SHAPE)], CPU))
    assert choose("auto") == ("native", "")
    assert choose("plain") == ("plain", "")


@pytest.mark.parametrize(
    ("compiler", "reason"), [("no-such-compiler", "no C++ compiler"), ("false", "does not work")]
)
def test_without_a_working_compiler_it_falls_back_and_says_so(monkeypatch, compiler, reason):
    monkeypatch.setenv("CXX", compiler)
    chosen, said = choose("auto")
    assert chosen == "plain" and reason in said


def test_an_odd_width_falls_back_and_says_so():
    chosen, said = choose("auto", replace(SHAPE, width=20))
    assert chosen == "plain" and "multiples of 16" in said


def test_the_compiled_engine_falls_back(monkeypatch):
    def fail(self):
        raise RuntimeError("no toolchain")

    monkeypatch.setattr(CompiledEngine, "_try_out", fail)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    chosen, said = choose("compiled")
    assert chosen == "plain"
    assert "no bf16" in said and "no toolchain" in said


@pytest.mark.slow
def test_the_kernel_builds_without_a_writable_cache(monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setattr(kernel_cache, "user_cache_path", lambda name: tmp_path / "file" / name)
    monkeypatch.setenv("CXX", "c++ -O0")
    assert_like_plain(native, ONE_LAYER, warm_up=1)


@pytest.mark.slow
def test_a_truncated_kernel_is_built_again(monkeypatch, tmp_path):
    monkeypatch.setattr(kernel_cache, "user_cache_path", lambda name: tmp_path)
    monkeypatch.setattr(kernel_cache, "_load", kernel_cache._load.__wrapped__)
    monkeypatch.setenv("CXX", "c++ -O0")
    with mock.patch("ctypes.CDLL"):  # Once loaded, the file would never be read again.
        native(Stack(ONE_LAYER, CPU))
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:20_000])
    assert_like_plain(native, ONE_LAYER, warm_up=1)
    with mock.patch.object(kernel_cache.tempfile, "TemporaryDirectory") as build:
        native(Stack(ONE_LAYER, CPU))
    assert not build.called


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (r"C:\msys64\ucrt64\bin\g++.exe -O1", [r"C:\msys64\ucrt64\bin\g++.exe", "-O1"]),
        (r'"C:\Program Files\mingw\g++.exe"', [r"C:\Program Files\mingw\g++.exe"]),
        ("ccache '/opt/my tools/c++'", ["ccache", "/opt/my tools/c++"]),
    ],
)
def test_a_compilers_path_keeps_its_backslashes(line, words):
    assert kernel_cache.split_command(line) == words


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which(MINGW), reason=f"needs {MINGW}")
def test_the_kernel_compiles_for_windows(monkeypatch, tmp_path):
    monkeypatch.setattr(kernel_cache, "user_cache_path", lambda name: tmp_path)
    monkeypatch.setattr(kernel_cache.ctypes, "CDLL", lambda file: Path(file).read_bytes())
    monkeypatch.setenv("CXX", MINGW)
    library = kernel_cache.native_library(7, 3)
    assert library.startswith(b"MZ") and b"offers_bfloat16" in library
    assert b"libstdc++-6.dll" not in library and b"libwinpthread-1.dll" not in library
