"""The CPU engine: whole steps, resets included, in the C++ kernel under `kernel/`."""

import ctypes
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_float, c_int32, c_int64, c_void_p

import torch
from torch import Tensor

from ..layout import Layout
from ..model import dropout_threshold
from ..stack import STATE, Stack, Work, cleared_state
from .base import Unavailable
from .kernel_cache import native_library

_WIDEST_VECTOR = 16
_LONGEST = 32  # Attention keeps a sentence in registers.


def _fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class _Model(ctypes.Structure):
    _fields_ = (
        *_fields(c_int64, "size"),
        *_fields(c_int32, "tokens spare layers width heads feed_forward causal"),
        *_fields(c_void_p, "at layer"),
    )


class _KernelCall(ctypes.Structure):
    _fields_ = (
        *_fields(c_void_p, "weights exp_avg exp_avg_sq inputs targets rates forgets resets"),
        *_fields(c_void_p, "dropout_key reset_key losses"),
        *_fields(c_int32, "first_step steps batch dropout_threshold cleared reset_bias"),
        *_fields(c_int32, "restart_optimizer bfloat16"),
        *_fields(c_float, "dropout_scale reset_std spare_std"),
    )


class NativeEngine:
    """The engine that calls the C++ kernel.

    Its results do not depend on the number of threads, nor on the other runs of the stack.
    """

    def __init__(self, stack: Stack, *, bfloat16: bool = False) -> None:
        shape, layout = stack.shape, stack.layout
        self._stack, self._library = stack, _kernel(layout, stack.device)
        self.bfloat16 = bfloat16 and bool(self._library.offers_bfloat16())
        """Whether training multiplies in bf16. Weights, sums and predictions stay in float32."""
        self._offsets = torch.tensor(layout.offsets)  # The kernel keeps pointers into this.
        first_layer = list(layout.shapes).index("0.qkv.weight")
        self._model = _Model(
            size=layout.size,
            tokens=layout.rows,
            spare=layout.spare,
            layers=shape.layers,
            width=shape.width,
            heads=shape.heads,
            feed_forward=shape.feed_forward,
            causal=shape.causal,
            at=_address(self._offsets),
            layer=_address(self._offsets[first_layer:]),
        )

    def train(self, work: Work) -> Tensor:
        stack, rate = self._stack, self._stack.shape.dropout
        losses = torch.empty(work.inputs.shape[:2])

        def train_one(index: int, threads: int) -> int:
            reset = stack.resets[index]
            tensors = dict(zip(STATE, stack.state[:, index], strict=True)) | {
                "inputs": work.inputs[index],
                "targets": work.targets[index],
                "rates": work.rates[index],
                "forgets": stack.forgets[index],
                "resets": work.resets[index],
                "dropout_key": stack.dropout_keys[index],
                "reset_key": stack.reset_keys[index],
                "losses": losses[index],
            }
            job = _KernelCall(
                **{name: _address(tensor) for name, tensor in tensors.items()},
                first_step=work.steps.start,
                steps=len(work.steps),
                batch=stack.shape.batch,
                dropout_threshold=dropout_threshold(rate),
                dropout_scale=1 / (1 - rate) if rate else 0,
                cleared=cleared_state(reset),
                reset_bias=reset.reset_bias,
                restart_optimizer=reset.restart_optimizer,
                bfloat16=self.bfloat16,
                reset_std=reset.reset_std,
                spare_std=stack.spare_stds[index],
            )
            return self._library.train(byref(self._model), byref(job), threads)

        _spread(train_one, len(stack.runs))
        return losses

    def predict(self, weights: Tensor, inputs: Tensor) -> Tensor:
        inputs = inputs.contiguous()
        answers = torch.empty(*inputs.shape[:2], self._stack.layout.answers, dtype=torch.int64)

        def predict_one(index: int, threads: int) -> int:
            flat, asked, out = (_address(tensor[index]) for tensor in (weights, inputs, answers))
            count = c_int64(inputs.shape[1])
            return self._library.predict(byref(self._model), flat, asked, count, out, threads)

        _spread(predict_one, len(weights))
        return answers


def _kernel(layout: Layout, device: torch.device) -> ctypes.CDLL:
    shape = layout.shape
    if device.type != "cpu":
        raise Unavailable("it runs on the CPU only")
    if (shape.width // shape.heads) % _WIDEST_VECTOR or shape.feed_forward % _WIDEST_VECTOR:
        raise Unavailable(
            f"it needs width / heads and feed_forward to be multiples of {_WIDEST_VECTOR}"
        )
    if layout.length > _LONGEST:
        raise Unavailable(f"it takes sentences of up to {_LONGEST} tokens, not {layout.length}")
    return native_library(layout.length, layout.answers)


def _address(tensor: Tensor) -> c_void_p:
    if not tensor.is_contiguous():
        raise ValueError("the kernel needs contiguous tensors")
    return c_void_p(tensor.data_ptr())


def _spread(call: Callable[[int, int], int], runs: int) -> None:
    """Give each run a thread, which needs no waiting; the runs left over share all threads."""
    threads = torch.get_num_threads()
    left_over = runs % threads
    with ThreadPoolExecutor(threads) as pool:  # ctypes releases the interpreter lock.
        failures = list(pool.map(lambda run: call(run, 1), range(left_over, runs)))
        shares = [(threads + run) // left_over for run in range(left_over)]
        failures += pool.map(call, range(left_over), shares)
    if any(failures):
        raise MemoryError("the native kernel could not allocate its buffers")
