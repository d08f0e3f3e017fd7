"""Faster passes over a large float32 table on the CPU, where a C++ compiler is at hand.

They give the same values as the torch operations that their callers use otherwise.
"""

import ctypes
import math
import os
import shlex
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

_FEWEST_VALUES = 2**22  # Fewer stay in cache, and would not repay the build.
_CHUNK = 2**18
# A fused multiply-add would round otherwise than torch does.
_FLAGS = ["-std=c++17", "-O3", "-march=native", "-ffp-contract=off", "-fopenmp", "-fPIC", "-shared"]


def suit(rows: Tensor, *tables: Tensor) -> bool:
    """Whether the kernels can, and should, work on these rows of each table."""
    return all(
        type(table) is Tensor
        and table.is_cpu
        and table.dtype == torch.float32
        and table.ndim == 2
        and table.is_contiguous()
        and len(rows) * table.shape[1] >= _FEWEST_VALUES
        for table in tables
    ) and bool(_library())


def draw(table: Tensor, rows: Tensor, by_row: Tensor, by_column: Tensor, std: float) -> None:
    """Write `std * draws.normal(...)` into `rows`, given that draw's `draws.axes`."""
    size = max(1, _CHUNK // table.shape[1])
    buffer = table.new_empty(size, table.shape[1])
    for part, hashes in zip(rows.split(size), by_row.split(size), strict=True):
        _run("symmetric", buffer, hashes, by_column)
        _run("store", table, part, buffer[: len(part)].erfinv_(), math.sqrt(2), std)


def fill(table: Tensor, rows: Tensor, value: float) -> None:
    _run("fill", table, rows, value)


def raise_to_squares(moment: Tensor, rows: Tensor, grad: Tensor, *factors: float) -> None:
    """The pass of `step_bound`. The factors are `unscale`, `share` and the past's weight."""
    _run("raise_to_squares", moment, rows, grad, *factors)


def _run(name: str, out: Tensor, rows: Tensor, *others: Tensor | float) -> None:
    sizes = map(ctypes.c_int64, (torch.get_num_threads(), len(rows), out.shape[1]))
    arguments = [
        ctypes.c_void_p(item.data_ptr()) if isinstance(item, Tensor) else ctypes.c_float(item)
        for item in (out, rows, *others)
    ]
    getattr(_library(), name)(*sizes, *arguments)
    torch.autograd.graph.increment_version(out)


@cache
def _library() -> ctypes.CDLL | None:
    """The kernels, built for this process in about a second; None if they cannot be built."""
    if sys.platform != "linux":  # Elsewhere a second OpenMP runtime beside torch's can abort.
        return None
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    try:
        with tempfile.TemporaryDirectory() as folder:
            source, built = Path(__file__).with_suffix(".cpp"), f"{folder}/kernels.so"
            command = [*compiler, *_FLAGS, str(source), "-o", built]
            subprocess.run(command, capture_output=True, check=True)
            return ctypes.CDLL(built)
    except (OSError, subprocess.CalledProcessError):
        return None
