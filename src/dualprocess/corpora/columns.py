"""Finding the columns that were asked for, in a table of any format."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from ..common.errors import InputError
from .folders import some_of
from .lines import quoted

Rows = Iterator[tuple[int, Sequence[Any]]]
Column: TypeAlias = pa.Array | Sequence[object]


class Batch(NamedTuple):
    numbers: np.ndarray
    """Of the lines or rows."""
    columns: list[Column]


class NoColumn(InputError):
    """A table lacks a column that was asked for."""


def matches(header: Sequence[str], name: str) -> list[int]:
    """The places of the columns called `name`.

    Outer blanks do not count. Nor do case and RecBole's `:type`, unless they tell two apart.
    """
    header = [cell.strip() for cell in header]
    typed = re.compile(rf"{re.escape(name)}(:(token|float)(_seq)?)?", re.IGNORECASE)
    exact = [at for at, cell in enumerate(header) if cell == name]
    return exact or [at for at, cell in enumerate(header) if typed.fullmatch(cell)]


def place_of(header: Sequence[str], name: str, where: object) -> int | None:
    found = matches(header, name)
    if len(found) > 1:
        raise InputError(f"{where}: {len(found)} columns are named {name!r}; rename one")
    if not found and name.isdecimal() and 1 <= int(name) <= len(header):
        return int(name) - 1
    return found[0] if found else None


def no_column(name: str, names: Sequence[str], header: Iterable[str], where: object) -> NoColumn:
    flag = "--field" if name == names[0] else "--group or --order"
    has = some_of(map(quoted, header), 30) or "none"
    return NoColumn(
        f"{where}: no column {name!r}; choose with {flag}, by name or by number (it has {has})"
    )


def places_of(header: Sequence[str], names: Sequence[str], file: Path) -> list[int | str]:
    """Each column's place, or the value that a folder such as Spark's `day=2024-01-31` gives."""
    folders = dict(part.split("=", 1) for part in file.absolute().parent.parts if "=" in part)
    places: list[int | str] = []
    for name in names:
        if (place := place_of(header, name, file)) is not None:
            places.append(place)
        elif name in folders:
            places.append(unquote(folders[name]).replace("__HIVE_DEFAULT_PARTITION__", ""))
        else:
            raise no_column(name, names, [*header, *folders], file)
    numbers = [at for at in places if isinstance(at, int)]
    if len(set(numbers)) < len(numbers):
        raise InputError("--field, --group and --order must name different columns")
    return places


def nested_names(fields: Iterable[pa.Field]) -> list[str]:
    """The names of Arrow's columns, followed by those inside them, such as `properties.item`."""
    fields = list(fields)
    inner = [child for one in fields if pa.types.is_struct(one.type) for child in one.flatten()]
    return [one.name for one in fields] + (nested_names(inner) if inner else [])


def batch_of(done: int, rows: pa.RecordBatch, header: list[str], places: list[int | str]) -> Batch:
    columns = [
        _column(rows, header[at]) if isinstance(at, int) else pa.repeat(at, len(rows))
        for at in places
    ]
    return Batch(np.arange(len(rows)) + done + 1, columns)


def _column(rows: pa.RecordBatch, name: str) -> pa.Array:
    if name in rows.schema.names:
        return rows.column(name)
    table = pa.table(rows)
    while name not in table.column_names:
        table = table.flatten()
    return table[name].combine_chunks()
