"""How many logits to compute at a time."""

import torch

CPU_LOGITS = 2**21
"""So many stay in the processor's cache, and their memory is used again."""
_OTHER_LOGITS = 2**27  # A GPU needs large tiles to be busy.


def tile_size(logits_each: int, device: torch.device, fewest: int = 1) -> int:
    """The positions or sentences that make a tile, if each has `logits_each` logits."""
    logits = CPU_LOGITS if device.type == "cpu" else _OTHER_LOGITS
    return max(logits // logits_each, fewest)
