"""Counter-based random numbers: a value is a hash of its key, step, row and column.

There is no generator state. Any slice of a draw can be made alone, in any order, on any device or
rank, and the global generators are never touched. Saved runs resume on these exact values, and the
native kernels repeat the arithmetic, so it must not change.
"""

import hashlib
import math
import struct

import torch
from torch import Tensor


def stream_key(seed: int, stream: str, device: torch.device | str = "cpu") -> Tensor:
    """Two int32 words that name an independent stream of a seed."""
    digest = hashlib.blake2b(f"{seed}/{stream}".encode(), digest_size=8).digest()
    return torch.tensor(struct.unpack("<2i", digest), dtype=torch.int32, device=device)


def stream_seed(seed: int, stream: str) -> int:
    """The stream as a seed for one of torch's generators, for code that we do not write."""
    return int(stream_key(seed, stream)[0]) % 2**32


def bits(key: Tensor, step: int | Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Uniform int32 values, `[..., len(rows), len(columns)]`, on the device of `rows`.

    `key` is `[..., 2]`; a tensor `step` broadcasts against `key[..., :1]`.
    """
    by_row, by_column = axes(key, step, rows, columns)
    return _mix(by_row[..., :, None] ^ by_column[..., None, :])


def axes(key: Tensor, step: int | Tensor, rows: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
    """The hash of each row and of each column, which `bits` combines."""
    base = _mix((key.to(rows.device) ^ step).to(torch.int32))
    return _mix(base[..., :1] + rows.to(torch.int32)), _mix(base[..., 1:] + columns.to(torch.int32))


def uniform(key: Tensor, step: int | Tensor, rows: Tensor, width: int) -> Tensor:
    """Float32 values strictly between 0 and 1, `[..., len(rows), width]`."""
    return _symmetric(key, step, rows, width).add_(1).mul_(0.5)


def normal(key: Tensor, step: int | Tensor, rows: Tensor, width: int) -> Tensor:
    """Standard normal float32 values, `[..., len(rows), width]`."""
    return _symmetric(key, step, rows, width).erfinv_().mul_(math.sqrt(2))


def _symmetric(key: Tensor, step: int | Tensor, rows: Tensor, width: int) -> Tensor:
    """Odd multiples of 2**-23 in (-1, 1): exact in float32, and never at an end."""
    drawn = bits(key, step, rows, torch.arange(width, device=rows.device))
    return drawn.bitwise_right_shift_(8).bitwise_or_(1).to(torch.float32).mul_(2.0**-23)


def _mix(x: Tensor) -> Tensor:
    """Chris Wellons's lowbias32 hash (public domain), in place. Products wrap around."""
    x ^= (x >> 16).bitwise_and_(0xFFFF)  # The masks make the shifts logical.
    x *= 0x7FEB352D
    x ^= (x >> 15).bitwise_and_(0x1FFFF)
    x *= 0x846CA68B - 2**32
    x ^= (x >> 16).bitwise_and_(0xFFFF)
    return x
