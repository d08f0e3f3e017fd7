"""The one check of a setting's type and range, and dataclasses whose fields all go through it."""

import math
import operator
import os
from collections.abc import Container, Hashable
from dataclasses import MISSING, dataclass, field, fields
from functools import cache
from numbers import Real
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from .errors import InputError

_NOUNS = {int: "a whole number", float: "a number", str: "text", bool: "true or false"}
_LIMITS = {
    "least": ("at least", operator.ge),
    "above": ("above", operator.gt),
    "most": ("at most", operator.le),
    "below": ("below", operator.lt),
}


def setting(
    default: Any = MISSING,
    *,
    help: str,
    least: float | None = None,
    above: float | None = None,
    most: float | None = None,
    below: float | None = None,
    positional: bool = False,
    recorded: bool = True,
    absent: Any = None,
) -> Any:
    """Declare a field of `Settings`. It becomes a flag and a config key of the same name.

    `recorded=False` marks a setting that does not decide the results, so it may change when a
    folder is resumed. `absent` is the value that a folder had if it was written before the setting
    existed. It never changes, whatever becomes of the default.
    """
    limits = {"least": least, "above": above, "most": most, "below": below}
    metadata = {"help": help, "limits": limits, "positional": positional, "recorded": recorded}
    metadata["absent"] = absent
    return field(default=default, metadata=metadata)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Converts each field to its type and checks its range. One value may stand for a tuple."""

    def __post_init__(self) -> None:
        hints = _hints(type(self))
        for spec in fields(self):
            limits = spec.metadata.get("limits", {})
            value = convert(spec.name, getattr(self, spec.name), hints[spec.name], **limits)
            object.__setattr__(self, spec.name, value)


_hints: Any = cache(get_type_hints)


def recorded(settings: Settings) -> dict[str, Any]:
    """The settings that decide the results, for the manifest."""
    return {
        spec.name: getattr(settings, spec.name)
        for spec in fields(settings)
        if spec.metadata.get("recorded", True)
    }


def absent_values(settings: Settings) -> dict[str, Any]:
    """What a folder had for each setting that was added after it was written."""
    return {spec.name: spec.metadata.get("absent") for spec in fields(settings)}


def changed(settings: Settings, names: Container[str]) -> list[str]:
    """The flags of those among `names` that are not at their defaults."""
    return [
        f"--{spec.name.replace('_', '-')}"
        for spec in fields(settings)
        if spec.name in names and getattr(settings, spec.name) != spec.default
    ]


def convert(name: str, value: Any, kind: Any, **limits: float | None) -> Any:
    """Return `value` as the annotated `kind`, or raise an error that names the setting.

    `limits` are those of `setting`, and hold for each number in a tuple.
    """
    options = get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)
    if NoneType in options and (value is None or str(value).lower() == "none"):
        return None  # TOML has no null, so the word stands for it.
    wanted = []
    for option in options:
        if get_origin(option) is tuple:
            items = value if isinstance(value, list | tuple | range) else (value,)
            return tuple(convert(name, item, get_args(option)[0], **limits) for item in items)
        if get_origin(option) is Literal:
            if isinstance(value, Hashable) and value in get_args(option):
                return value
            wanted += [repr(choice) for choice in get_args(option)]
        elif option is not NoneType:
            if fits(value, option):
                return _within(name, option(value), limits)
            wanted.append(_NOUNS.get(option, "a path"))
    raise InputError(f"{name} must be {' or '.join(wanted)}, not {value!r}")


def fits(value: Any, kind: type) -> bool:
    """Whether `value` is of type `kind`.

    A float is finite, a bool is no number, and a NumPy or one-element tensor int will do.
    """
    if isinstance(value, bool):
        return kind is bool
    if kind is float:
        return isinstance(value, Real) and math.isfinite(value)
    if kind is int:
        try:
            operator.index(value)
        except TypeError:
            return False
        return True
    if kind is Path and value == "":  # It would mean the current folder.
        return False
    return isinstance(value, str | os.PathLike if kind in (Path, str) else kind)


def _within(name: str, value: Any, limits: dict[str, float | None]) -> Any:
    for side, limit in limits.items():
        words, holds = _LIMITS[side]
        if limit is not None and isinstance(value, int | float) and not holds(value, limit):
            raise InputError(f"{name} must be {words} {limit:,}, not {value}")
    return value
