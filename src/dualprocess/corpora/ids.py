"""Ids are read and compared as text. Here is what gives them back as they went in."""

import ast
from collections.abc import Callable, Collection, Container, Iterable, Mapping
from contextlib import suppress
from decimal import Decimal
from numbers import Integral
from typing import Any, NamedTuple
from uuid import UUID

from ..common.errors import InputError
from .cells import id_text

TEXT = "text"
_FROM_TEXT: dict[str, Callable[[str], object]] = {
    "int": int,
    "float": float,
    "decimal": Decimal,
    "uuid": UUID,
    "bytes": str.encode,
    "uuid bytes": lambda name: UUID(name).bytes,
    "tuple": ast.literal_eval,
}
_KINDS = {Integral: "int", float: "float", Decimal: "decimal", UUID: "uuid", tuple: "tuple"}


class IdStyle(NamedTuple):
    """How the ids of a column were written."""

    kind: str = TEXT
    spellings: Mapping[str, Any] = {}
    """By name, those that reading has changed, such as `1.0` or one with a no-break space."""
    dtype: str = ""
    """Of a column of numbers, as NumPy calls it."""

    def value(self, name: str, trained: Mapping[str, Any] | None = None) -> Any:
        """The id that was read as `name`, spelt as here, or else as in `trained`.

        It stays text if this kind cannot hold it, as a number cannot hold 007.
        """
        if self.kind != TEXT:
            with suppress(ValueError, ArithmeticError, SyntaxError, TypeError):
                value = _FROM_TEXT[self.kind](name)
                if as_name(value) == name:
                    return value
        return self.spellings.get(name, trained.get(name, name) if trained else name)


def as_name(value: object) -> str:
    """The text by which an id of any kind is known."""
    if isinstance(value, bytes):
        return value.decode() if _kind(value) == "bytes" else str(UUID(bytes=value))
    return id_text(value)


def kind_of(ids: Iterable[object]) -> str:
    """The kind of `IdStyle` that all these Python values have, or else text."""
    examples = {type(one): one for one in ids if one is not None}
    kinds = set(map(_kind, examples.values()))
    return kinds.pop() if len(kinds) == 1 else TEXT


def _kind(one: object) -> str:
    if isinstance(one, bytes):
        is_text = len(one) != 16 or (one.isascii() and one.decode().isprintable())
        return "bytes" if is_text else "uuid bytes"
    return next((kind for base, kind in _KINDS.items() if isinstance(one, base)), TEXT)


class LeadingZeros:
    """Notices ids that lost their leading zeros on one side, as `pandas.read_csv` makes them."""

    def __init__(self, known: Iterable[str]) -> None:
        self._padded = {name.lstrip("0"): name for name in known if _is_padded(name)}

    def check(self, names: Collection[str], known: Container[str]) -> None:
        """Refuse distinct `names` if most of those that are not `known` differ in zeros alone."""
        unknown = [name for name in names if name not in known]
        if any(map(_is_padded, names)):
            pairs = [(name, name.lstrip("0")) for name in unknown if name.lstrip("0") in known]
            pairs = pairs if len(pairs) > 1 and not self._padded else []
        else:
            pairs = [(name, self._padded[name]) for name in unknown if name in self._padded]
        if 2 * len(pairs) > len(unknown):
            raise InputError(
                f"the model has never seen the id {pairs[0][0]!r}, but knows {pairs[0][1]!r}: one "
                "side has lost its leading zeros. Keep ids as text, as pandas.read_csv does with "
                "dtype=str"
            )


def _is_padded(name: str) -> bool:
    return len(name) > 1 and name[0] == "0" and name.isdecimal()
