"""Choosing a device, how much memory it has left, and what to say when that runs out."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import torch

from .errors import InputError
from .processes import local_rank

# Only CUDA's allocator has an exception of its own.
_OUT_OF_MEMORY = re.compile("out of memory|allocate memory|not enough memory|bad_alloc", re.I)


def resolve_device(name: str) -> torch.device:
    """Turn `auto`, `cpu`, `cuda:1` and the like into a device that works here.

    Under a launcher, `cuda` is this process's own GPU, and no other one is opened.
    """
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda" and local_rank() and torch.cuda.is_available():
        torch.cuda.set_device(name := f"cuda:{local_rank() % torch.cuda.device_count()}")
    try:
        probe = torch.zeros(1, device=name)
        probe.item()
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).partition("\n")[0].partition(". ")[0]
        raise InputError(f"device {name!r} cannot be used here: {reason}") from None
    return probe.device


def free_memory(device: torch.device) -> int:
    """The bytes that new tensors on `device` can take."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    free, process = psutil.virtual_memory().available, psutil.Process()
    with suppress(OSError, ValueError):  # A container's limit, where there is one.
        limit = int(Path("/sys/fs/cgroup/memory.max").read_text())
        free = min(free, limit - process.memory_info().rss)
    if hasattr(process, "rlimit") and (limit := process.rlimit(psutil.RLIMIT_AS)[0]) > 0:
        free = min(free, limit - process.memory_info().vms)  # As `ulimit -v` sets.
    return max(free, 0)


@contextmanager
def advising_on_memory(advice: str) -> Iterator[None]:
    """Running out of memory in the block is an `InputError` that gives `advice`."""
    try:
        yield
    except (MemoryError, RuntimeError, OSError) as error:
        if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error)):
            raise InputError(f"out of memory; {advice}") from None
        raise
