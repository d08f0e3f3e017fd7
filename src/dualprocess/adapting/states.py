"""What a model's output layer reads."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn


@contextmanager
def states_read_by(head: nn.Module) -> Iterator[list[Tensor]]:
    """The list gets `[positions, width]` for each call. Some models never call that layer."""
    found: list[Tensor] = []
    with head.register_forward_hook(lambda _, given, __: found.append(given[0].flatten(0, -2))):
        yield found
