"""What `std="init"` stands for."""

import math

from torch import Tensor, nn

from ...common.errors import InputError
from ...common.settings import fits
from .shards import local

# Where Hugging Face configs state the scale of a new table, the most specific first.
_CONFIG_FIELDS = ("embed_init_std", "initializer_range", "init_std", "initializer_factor")
_SAMPLE_ROWS = 1024


def initial_std(model: nn.Module, name: str) -> float:
    """The scale at which the parameter called `name` was first drawn.

    A measured scale is never the answer: a resumed run would measure another.
    """
    path = name.split(".")[:-1]
    for depth in range(len(path), -1, -1):
        config = getattr(model.get_submodule(".".join(path[:depth])), "config", None)
        for field in _CONFIG_FIELDS:
            value = getattr(config, field, 0)
            if fits(value, float) and value > 0:
                return float(value)
    return _torch_default(name, model.get_parameter(name))


def _torch_default(name: str, weight: Tensor) -> float:
    """1, the scale of a new `nn.Embedding`, unless the values show that it was drawn otherwise."""
    sample = local(weight)[:_SAMPLE_ROWS].float()
    seen = ""
    if not sample.is_meta:
        sample = sample[sample.any(dim=1)]  # Without the padding row.
        measured = float(sample.square().mean().sqrt()) if sample.numel() else 0.0
        if measured and abs(math.log(measured)) < 0.2 + 3 / math.sqrt(sample.numel()):
            return 1.0
        seen = f" and its values (scale {measured:.3g}) are not those of a new nn.Embedding"
    raise InputError(
        f'std="init" is unknown for {name}: the model has no config that states it{seen}; '
        "pass a number"
    )
