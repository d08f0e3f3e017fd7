"""This process's place among those of `torchrun` or Accelerate, known before they have met."""

import os


def is_main_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def local_rank() -> int:
    """This process's number on its machine, and so its GPU. Accelerate sets -1 for a lone one."""
    return max(int(os.environ.get("LOCAL_RANK", "0")), 0)
