"""Embedding forgetting for PyTorch, with a lab and probes for in-context learning."""

from typing import TYPE_CHECKING

from .common.errors import InputError
from .common.lazy import exports

if TYPE_CHECKING:
    from .adapting.extending import extend_tokenizer
    from .adapting.replacing import replace_vocabulary
    from .forgetting.aliasing import Aliasing
    from .forgetting.counting import frequent_tokens
    from .forgetting.growing import add_tokens
    from .forgetting.monitor import Monitor
    from .forgetting.prior import TokenPrior
    from .forgetting.probabilistic import ProbabilisticForgetting
    from .forgetting.reset import Forgetting
    from .models.copy_head import CopyHead
    from .predicting import Predictor

__all__ = [
    "Aliasing",
    "CopyHead",
    "Forgetting",
    "InputError",
    "Monitor",
    "Predictor",
    "ProbabilisticForgetting",
    "TokenPrior",
    "add_tokens",
    "extend_tokenizer",
    "frequent_tokens",
    "replace_vocabulary",
]
__getattr__ = exports(
    __name__,
    {
        "Aliasing": ".forgetting.aliasing",
        "CopyHead": ".models.copy_head",
        "Forgetting": ".forgetting.reset",
        "Monitor": ".forgetting.monitor",
        "Predictor": ".predicting",
        "ProbabilisticForgetting": ".forgetting.probabilistic",
        "TokenPrior": ".forgetting.prior",
        "add_tokens": ".forgetting.growing",
        "extend_tokenizer": ".adapting.extending",
        "frequent_tokens": ".forgetting.counting",
        "replace_vocabulary": ".adapting.replacing",
    },
)
