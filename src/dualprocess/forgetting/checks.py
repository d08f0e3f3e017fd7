"""Checks of the options that need no model, so that a callback can refuse them when it is made."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, Literal, TypeAlias

from torch import Tensor, nn

from ..common.errors import InputError
from ..common.settings import convert, fits

Std: TypeAlias = float | Literal["init"]
Ids: TypeAlias = Iterable[int] | Tensor
TableRef: TypeAlias = str | nn.Module | Tensor
TableRefs: TypeAlias = TableRef | Iterable[TableRef] | None
Keep: TypeAlias = Ids | Mapping[Any, Ids] | None

# Each is called with an option's name and value, and returns the value in its normal form.
whole_number = partial(convert, kind=int, least=0)
fraction = partial(convert, kind=float, least=0, most=1)
scale = partial(convert, kind=Std, above=0)
flag = partial(convert, kind=bool)
seed = partial(convert, kind=int)


def token_ids(name: str, value: Any) -> tuple[int, ...]:
    """Distinct ids in ascending order. Their upper bound is checked against the table."""
    if hasattr(value, "tolist"):
        value = value.reshape(-1).tolist()
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        raise InputError(f"{name} must be a collection of token ids, not {value!r}")
    items = list(value)
    if strays := [item for item in items if not fits(item, int)]:
        raise InputError(f"each id in {name} must be a whole number, not {strays[0]!r}")
    ids = sorted(set(map(int, items)))
    if ids and ids[0] < 0:
        raise InputError(f"{name} holds id {ids[0]}, which is out of range: ids start at 0")
    return tuple(ids)


def kept_ids(name: str, value: Any) -> tuple[int, ...] | dict[Any, tuple[int, ...]]:
    if isinstance(value, Mapping):
        return {table: token_ids(name, ids) for table, ids in value.items()}
    return () if value is None else token_ids(name, value)


def table_refs(name: str, value: Any) -> tuple[TableRef, ...] | None:
    if value is None:
        return None
    if isinstance(value, nn.ModuleDict):
        value = value.values()
    single = isinstance(value, str | Tensor) or not isinstance(value, Iterable)
    refs = (value,) if single else tuple(value)
    if not refs or not all(isinstance(ref, str | nn.Module | Tensor) for ref in refs):
        raise InputError(f"{name} must hold modules, parameters or their names, not {value!r}")
    return refs


def function(name: str, value: Any) -> Callable[..., Any] | None:
    if value is not None and not callable(value):
        raise InputError(f"{name} must be a function, not {value!r}")
    return value


_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "std": scale,
    "p": fraction,
    "keep": kept_ids,
    "tables": table_refs,
    "head": token_ids,
    "tail": lambda name, value: None if value is None else token_ids(name, value),
    "replace": lambda name, value: None if value is None else token_ids(name, value),
    "reset_output": flag,
    "reset_bias": flag,
    "reset_optimizer": flag,
    "table_lr": function,
    "predict": function,
    "seed": seed,
}


def checked(**options: Any) -> dict[str, Any]:
    """The same options in their normal form, which can be used any number of times."""
    return {
        name: _CHECKS[name](name, value) if name in _CHECKS else value
        for name, value in options.items()
    }
