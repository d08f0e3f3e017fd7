"""Checks of the options that need no model, so that a callback can refuse them when it is made."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import compress
from typing import Any, Literal, TypeAlias

from torch import Tensor, nn

from ..common.errors import InputError
from ..common.settings import convert, fits

Std: TypeAlias = float | Literal["init"]
Ids: TypeAlias = Iterable[int] | Tensor
TableRef: TypeAlias = str | nn.Module | Tensor
TableRefs: TypeAlias = TableRef | Iterable[TableRef] | Mapping[str, TableRef] | None
Stds: TypeAlias = Std | Mapping[Any, Std]
Keep: TypeAlias = Ids | Mapping[Any, Ids] | None

# Each is called with an option's name and value, and returns the value in its normal form.
whole_number = partial(convert, kind=int, least=0)
fraction = partial(convert, kind=float, least=0, most=1)
scale = partial(convert, kind=Std, above=0)
flag = partial(convert, kind=bool)
seed = partial(convert, kind=int)


class MaskedIds(tuple[int, ...]):
    """The ids that a mask marks. The mask had `length` places, as its table must."""

    length: int


def token_ids(name: str, value: object) -> tuple[int, ...]:
    """Distinct ids in ascending order, from ids or a mask. The table checks their upper bound."""
    if isinstance(value, MaskedIds):
        return value
    if hasattr(value, "tolist"):
        value = (value.reshape(-1) if hasattr(value, "reshape") else value).tolist()
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        raise InputError(f"{name} must be a collection of token ids, not {value!r}")
    items = list(value)
    if items and all(isinstance(item, bool) for item in items):
        marked = MaskedIds(compress(range(len(items)), items))
        marked.length = len(items)
        return marked
    if strays := [item for item in items if not fits(item, int)]:
        raise InputError(f"each id in {name} must be a whole number, not {strays[0]!r}")
    ids = sorted(set(map(int, items)))
    if ids and ids[0] < 0:
        raise InputError(f"{name} holds id {ids[0]}, which is out of range: ids start at 0")
    return tuple(ids)


def kept_ids(name: str, value: object) -> tuple[int, ...] | dict[TableRef, tuple[int, ...]]:
    if isinstance(value, Mapping):
        return {table: token_ids(name, ids) for table, ids in value.items()}
    return () if value is None else token_ids(name, value)


def scales(name: str, value: object) -> Stds:
    if isinstance(value, Mapping):
        return {table: scale(name, std) for table, std in value.items()}
    return scale(name, value)


def table_refs(name: str, value: object) -> tuple[TableRef, ...] | None:
    if value is None:
        return None
    members = value.values() if isinstance(value, Mapping) else value
    if isinstance(members, str | Tensor | nn.Module) or not isinstance(members, Iterable):
        members = [members]
    refs: tuple = tuple(members)
    if not refs or not all(isinstance(ref, str | nn.Module | Tensor) for ref in refs):
        raise InputError(f"{name} must hold modules, parameters or their names, not {value!r}")
    return refs


def next_step(step: int, last: int | None) -> int:
    """`step`, if it is not before the `last` one.

    A count that began again would miss the later resets, and repeat the earlier draws.
    """
    step = whole_number("step", step)
    if last is not None and step < last:
        raise InputError(
            f"step went backwards, from {last:,} to {step:,}. Pass the number of optimizer steps "
            "done so far over all epochs, such as epoch * len(loader) + index. To train again from "
            "an earlier step, make a new object"
        )
    return step


def function(name: str, value: object) -> Callable[..., Any] | None:
    if value is not None and not callable(value):
        raise InputError(f"{name} must be a function, not {value!r}")
    return value


_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "std": scales,
    "p": fraction,
    "keep": kept_ids,
    "tables": table_refs,
    "head": token_ids,
    "tail": lambda name, value: None if value is None else token_ids(name, value),
    "replace": lambda name, value: None if value is None else token_ids(name, value),
    "reset_output": flag,
    "reset_bias": flag,
    "reset_optimizer": flag,
    "wipe_pretrained": flag,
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
