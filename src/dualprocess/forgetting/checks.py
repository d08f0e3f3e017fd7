"""Checks of the options that need no model, so that a callback can refuse them when it is made."""

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import Any, Literal, TypeAlias

from torch import Tensor, nn

from ..common.errors import InputError

Std: TypeAlias = float | Literal["init"]
Ids: TypeAlias = Iterable[int] | Tensor
TableRef: TypeAlias = str | nn.Module | Tensor
TableRefs: TypeAlias = TableRef | Iterable[TableRef] | None
Keep: TypeAlias = Ids | Mapping[Any, Ids] | None


def whole_number(name: str, value: Any, *, least: int | None = 0) -> int:
    """`value` as an int. NumPy integers and one-element integer tensors will do."""
    try:
        number = None if isinstance(value, bool) else operator.index(value)
    except TypeError:
        number = None
    if number is None or (least is not None and number < least):
        bound = "" if least is None else f" of at least {least}"
        raise InputError(f"{name} must be a whole number{bound}, not {value!r}")
    return number


def is_number(value: Any) -> bool:
    """Whether `value` is a finite real number, and not a bool."""
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def fraction(name: str, value: Any) -> float:
    if not is_number(value) or not 0 <= value <= 1:
        raise InputError(f"{name} must be a number from 0 to 1, not {value!r}")
    return float(value)


def scale(name: str, value: Any) -> Std:
    if isinstance(value, str) and value == "init":
        return "init"
    if not is_number(value) or value <= 0:
        raise InputError(f'{name} must be a positive number or "init", not {value!r}')
    return float(value)


def token_ids(name: str, value: Any) -> tuple[int, ...]:
    """Distinct ids in ascending order. Their upper bound is checked against the table."""
    if hasattr(value, "tolist"):
        value = value.reshape(-1).tolist()
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        raise InputError(f"{name} must be a collection of token ids, not {value!r}")
    ids = sorted({whole_number(f"each id in {name}", item, least=None) for item in value})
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


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{name} must be True or False, not {value!r}")
    return value


def function(name: str, value: Any) -> Callable[..., Any] | None:
    if value is not None and not callable(value):
        raise InputError(f"{name} must be a function, not {value!r}")
    return value


def seed(name: str, value: Any) -> int:
    return whole_number(name, value, least=None)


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
