"""The plain engine through `torch.compile`: bf16 products, and on CUDA one graph launch a step."""

import gc
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..stack import Stack
from .base import Unavailable
from .plain import PlainEngine

Compiler = Callable[[Callable[..., Any]], Callable[..., Any]]
_INDUCTOR: Compiler = partial(torch.compile, fullgraph=True, dynamic=False)
_WARM_UP_STEPS = 3
_GRADIENT_TOLERANCE = 0.1  # Far above bf16's rounding, far below a wrong kernel's error.


class CompiledEngine(PlainEngine):
    """The plain engine's step, compiled.

    Weights, their gradients and AdamW's state stay in float32. It is tried against the plain engine
    when it is made, and is unavailable if it fails or differs.
    """

    def __init__(self, stack: Stack, *, bfloat16: bool, compiler: Compiler = _INDUCTOR) -> None:
        super().__init__(stack, together=True)
        self.bfloat16 = bfloat16
        # Bound methods would make a cycle, and the graph would outlive its use.
        self._compiled_losses = compiler(PlainEngine._losses)
        self._compiled_update = compiler(PlainEngine._update)
        self._compiled_reset = compiler(PlainEngine._reset)
        self._graph: torch.cuda.CUDAGraph | None = None
        saved = stack.state.clone()
        try:
            # Each size of stack is one more compilation of the same functions.
            with torch._dynamo.config.patch(recompile_limit=256):
                error = self._try_out()
        except Exception as failure:  # Compilers and drivers fail in too many ways to list.
            reason = str(failure).strip().partition("\n")[0]
            raise Unavailable(f"{type(failure).__name__}: {reason}") from failure
        finally:
            stack.state.copy_(saved)
        if not error < _GRADIENT_TOLERANCE:
            raise Unavailable(f"its gradient differs from the plain engine's by {error:.0%}")

    def predict(self, weights: Tensor, inputs: Tensor) -> Tensor:
        with self._precision():
            return super().predict(weights, inputs)

    def _try_out(self) -> float:
        """Compile and capture a step. Returns its gradient's relative error on fresh weights."""
        stack = self._stack
        work, everyone = stack.work(1), slice(0, len(stack.runs))
        step = torch.tensor(stack.step, dtype=torch.int32, device=stack.device)
        batch = (step, work.inputs[:, 0], work.targets[:, 0], work.rates[:, 0])
        self._reset(everyone, step, work.resets[:, 0])
        if stack.device.type == "cuda":
            self._capture(everyone, batch)
        gradients = []
        for engine in (PlainEngine(stack, together=True), self):
            stack.initialise()
            engine._step(everyone, *batch)
            gradients.append(stack.state[1].clone())  # The first moment is now a tenth of it.
        return float((gradients[1] - gradients[0]).norm() / gradients[0].norm())

    def _capture(self, runs: slice, batch: tuple[Tensor, ...]) -> None:
        self._graph_inputs = [_packed(tensor) for tensor in batch]
        with torch.cuda.device(self._stack.device):
            side = torch.cuda.Stream()
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                for _ in range(_WARM_UP_STEPS):
                    super()._step(runs, *self._graph_inputs)
            torch.cuda.current_stream().wait_stream(side)
            gc.collect()  # An old graph that is destroyed during the capture would spoil it.
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=side):
                self._graph_losses = super()._step(runs, *self._graph_inputs)
        self._graph = graph

    def _step(
        self, runs: slice, step: Tensor, inputs: Tensor, targets: Tensor, rates: Tensor
    ) -> Tensor:
        batch = (step, inputs, targets, rates)
        if self._graph is None:
            return super()._step(runs, *map(_packed, batch))
        for static, tensor in zip(self._graph_inputs, batch, strict=True):
            static.copy_(tensor)
        self._graph.replay()
        return self._graph_losses

    def _reset(self, runs: slice, step: Tensor, due: Tensor) -> None:
        self._compiled_reset(self, runs, _packed(step), _packed(due))

    def _losses(
        self, weights: Tensor, inputs: Tensor, targets: Tensor, keys: Tensor, step: Tensor
    ) -> Tensor:
        with self._precision():
            return self._compiled_losses(self, weights, inputs, targets, keys, step)

    def _update(self, state: Tensor, gradient: Tensor, rates: Tensor, forgets: Tensor) -> None:
        self._compiled_update(self, state, gradient, rates, forgets)

    def _precision(self) -> torch.autocast:
        kind = self._stack.device.type
        return torch.autocast(kind, torch.bfloat16, enabled=self.bfloat16, cache_enabled=False)


def _packed(tensor: Tensor) -> Tensor:
    """A copy whose strides do not depend on the length of the work, so nothing recompiles."""
    return tensor.clone(memory_format=torch.contiguous_format)
