"""Choosing a device, and how much memory it has left."""

from contextlib import suppress
from pathlib import Path

import psutil
import torch

from .errors import InputError


def resolve_device(name: str) -> torch.device:
    """Turn `auto`, `cpu`, `cuda:1` and the like into a device that works here."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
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
        return torch.cuda.mem_get_info(device)[0]
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # A container's limit, where there is one.
        limit = int(Path("/sys/fs/cgroup/memory.max").read_text())
        free = min(free, limit - psutil.Process().memory_info().rss)
    return free
