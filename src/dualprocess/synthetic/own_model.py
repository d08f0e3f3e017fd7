"""Any module that maps ids to logits, as the lab and `Task.evaluate` need it."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ..common.errors import InputError
from ..forgetting.tables.lookup import input_weight, output_biases, output_weight
from .own_code import Code, blaming, label, load
from .run import MODEL_FLAGS


def model_flags(model: Code) -> list[str]:
    """What its class or function takes by name, after the number of ids."""
    make = load(model)
    if isinstance(make, nn.Module) or not callable(make):
        raise InputError(f"model must be a class or function that makes a module: {label(model)}")
    names = list(inspect.signature(make).parameters)[1:]
    return [name for name in ("length", "causal", *MODEL_FLAGS) if name in names]


def build(model: Code, rows: int, settings: Mapping[str, Any], seed: int) -> nn.Module:
    """A new module for `rows` ids, initialised from `seed`."""
    given = {name: settings[name] for name in model_flags(model)}
    with blaming(model), seeded(seed, torch.device("cpu")):
        module = load(model)(rows, **given)
    if not isinstance(module, nn.Module) or not any(True for _ in module.parameters()):
        raise InputError(f"{label(model)} must make a torch.nn.Module that has parameters")
    return module


def named_weights(module: nn.Module, rows: int) -> dict[str, str]:
    """The module's name for each weight of a `Layout`. It may have no `table` or no `bias`.

    A buffer counts, since it may change in training. One with infinities is a constant mask.
    """
    table, bias = table_and_bias(module, rows)
    names = {}
    for name, tensor in [*module.named_parameters(), *module.named_buffers()]:
        if tensor.is_floating_point() and tensor.isfinite().all():
            ours = "table" if tensor is table else "bias" if tensor is bias else f"own.{name}"
            names[ours] = name
    return names


def table_and_bias(module: nn.Module, rows: int) -> tuple[Tensor | None, Tensor | None]:
    """The embedding that fits `rows` ids most closely, and the bias of its output; or None."""
    table = input_weight(module)
    if table is None:
        found = [m.weight for m in module.modules() if isinstance(m, nn.Embedding)]
        table = min((weight for weight in found if len(weight) >= rows), key=len, default=None)
    if table is None:
        return None, None
    output = output_weight(module)
    return table, next(iter(output_biases(module, table if output is None else output)), None)


def logits_of(module: nn.Module, ids: Tensor, weights: dict[str, Tensor] | None = None) -> Tensor:
    """The module's logits `[batch, positions, tokens]`, with `weights` in place of its own.

    The module may return them as a tensor, under the name `logits`, or first in a tuple.
    """
    named = "input_ids" in inspect.signature(module.forward).parameters
    arguments, keywords = ((), {"input_ids": ids}) if named else ((ids,), {})
    if weights is None:
        found = module(*arguments, **keywords)
    else:
        found = torch.func.functional_call(module, weights, arguments, keywords)
    found = found.get("logits") if isinstance(found, Mapping) else getattr(found, "logits", found)
    found = found[0] if isinstance(found, tuple) else found
    if not isinstance(found, Tensor) or found.ndim not in (2, 3) or len(found) != len(ids):
        raise InputError(
            f"{type(module).__name__} must map ids [batch, length] to logits "
            "[batch, length, tokens]"
        )
    return found[:, None] if found.ndim == 2 else found


def is_causal(logits: Callable[[Tensor], Tensor], ids: Tensor) -> bool:
    """Whether the logits before the last position ignore the last id."""
    other = torch.cat([ids[:, :-1], (ids[:, -1:] == 0).long()], 1)
    return torch.allclose(logits(ids)[:, :-1], logits(other)[:, :-1], rtol=1e-6, atol=1e-6)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's global generators, which modules draw from, and put them back afterwards."""
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        torch.manual_seed(seed)
        yield
