"""Embedding forgetting for PyTorch, with a lab and probes for in-context learning."""

from typing import TYPE_CHECKING

from .common.errors import InputError
from .common.lazy import exports

if TYPE_CHECKING:
    from .forgetting.counting import frequent_tokens
    from .forgetting.growing import add_tokens
    from .forgetting.monitor import Monitor
    from .forgetting.probabilistic import ProbabilisticForgetting
    from .forgetting.reset import Forgetting

__all__ = [
    "Forgetting",
    "InputError",
    "Monitor",
    "ProbabilisticForgetting",
    "add_tokens",
    "frequent_tokens",
]
__getattr__ = exports(
    __name__,
    {
        "Forgetting": ".forgetting.reset",
        "Monitor": ".forgetting.monitor",
        "ProbabilisticForgetting": ".forgetting.probabilistic",
        "add_tokens": ".forgetting.growing",
        "frequent_tokens": ".forgetting.counting",
    },
)
