"""Cells that hold several events. None is split on a guess."""

from collections.abc import Container
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..common.errors import InputError
from .cells import BadCell, id_text, listed
from .copies import places_within
from .lines import quoted
from .sorting import Rows, Sorted, mixed
from .symbols import TAB

_SAMPLE = 10_000


def kind_of_cells(found: Sorted, field: str, known: Container[str]) -> Literal["id", "session"]:
    """Whether a cell's text is one id, or a session. If it could well be either, it is refused.

    The ids that a model has `known` tell more than a few rows can.
    """
    sample = found.cells[:_SAMPLE].to_pylist()  # They are in the order of their hashes.
    texts = [cell for cell in sample if TAB not in cell]
    lists = {cell: ids for cell in texts if (ids := _written_list(cell)) is not None}
    spaced = {cell: cell.split() for cell in texts if " " in cell and cell not in lists}
    parts = lists | spaced
    if len(parts) < len(sample) / 4 or any(cell in known for cell in parts):
        return "id"
    if any(one in known for ids in parts.values() for one in ids):
        return "session"
    if len(lists) == len(sample) and _are_sessions_in_brackets(lists):
        return "session"
    if len(lists) < len(spaced) and (known or not _may_be_sessions(list(spaced.values()), found)):
        return "id"
    raise InputError(
        f"a cell of {field!r} such as {quoted(max(parts, key=len))} could be one id, or several; "
        "give --cells id or --cells session"
    )


def _written_list(cell: str) -> list[str] | None:
    try:
        elements = listed(cell)
    except BadCell:  # It is a list, and is refused with its line when it is read as one.
        return []
    return None if elements is None else list(map(str, elements))


def _are_sessions_in_brackets(lists: dict[str, list[str]]) -> bool:
    """Lists as JSON, pandas or SQL write them are no ids, unless all have one length, as points."""
    sizes = set(map(len, lists.values()))
    return all(cell[0] in "[{" for cell in lists) and (len(sizes) > 1 or sizes == {0})


def _may_be_sessions(spaced: list[list[str]], found: Sorted) -> bool:
    """Ids such as `red shoe` come again as they are. Of sessions, it is the words that do."""
    cells, rows, groups = len(found.cells), len(found.rows.keys), len(found.group_names)
    is_thousands = all(len(word) == 3 and word.isdigit() for cell in spaced for word in cell[1:])
    if is_thousands and sum(len(cell[0]) < 3 for cell in spaced) > len(spaced) / 2:
        return False
    words = [word for cell in spaced for word in cell]
    sizes = set(map(len, spaced))
    are_codes = all(any(map(str.isdigit, word)) for word in words)
    uses = len(words) / len(set(words))
    if groups > 1:  # A row for each event is then the usual thing, so it takes more.
        words_recur = cells > 0.9 * rows and uses > 10
        return groups == rows or ((are_codes or words_recur) and len(sizes) > 2)
    is_unique = cells > rows / 2
    words_recur = is_unique and uses > 2 and max(sizes) > 3
    return words_recur or (are_codes and (is_unique or max(sizes) > 2))


def unpacked(
    rows: Rows, cells: pa.Array, tied: np.ndarray, *, spaced: bool
) -> tuple[Rows, pa.Array, np.ndarray]:
    """A row for each id in a cell, and the ids in place of the cells."""
    if spaced:
        cells = pc.if_else(pc.ends_with(cells, TAB), cells, pc.replace_substring(cells, " ", TAB))
    lists = pc.split_pattern_regex(pc.utf8_rtrim(cells, TAB), f"{TAB}+")
    ids = lists.flatten().dictionary_encode()
    if spaced:
        try:
            names = pa.array([id_text(name) or name for name in ids.dictionary.to_pylist()])
        except BadCell as error:
            raise InputError(f"a session {error}") from None
        ids = names.dictionary_encode().take(ids.indices)
    offsets = lists.offsets.to_numpy()
    sizes = np.diff(offsets)[rows.items]
    within = places_within(sizes)
    rows = rows.take(np.repeat(np.arange(len(sizes)), sizes))
    items = ids.indices.to_numpy()[offsets[rows.items] + within]
    rows = rows._replace(items=items, keys=mixed(rows.keys, within))
    return rows, ids.dictionary, np.repeat(tied, sizes) & (within == 0)
