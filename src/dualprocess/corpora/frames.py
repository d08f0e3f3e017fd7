"""A data frame that a model is asked about, or is to observe."""

import re
from collections import defaultdict
from collections.abc import Container
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from ..common.errors import InputError
from .cells import NEEDS_CARE, NOBODY
from .clocks import refuse_mixed_units, refuse_year_last
from .config import DEFAULT_FIELD
from .events import Events, events_of
from .habits import Habits, Remembered
from .ids import IdStyle, kind_of
from .queries import Query, group_queries
from .tables import FRAME, Source
from .times import Times

_FEW_ROWS, _FEW_ROWS_WITHOUT_TIMES = 1_000, 49  # More of those are searched for copies.
_IS_ODD = re.compile(f"{NEEDS_CARE}|{NOBODY}").search
_NAME = Path("the data frame")


def frame_events(frame: pd.DataFrame, then: Remembered, known: Container[str]) -> Events:
    """The events of a data frame with the columns that were trained on."""
    if then.flags.columns == [DEFAULT_FIELD] and DEFAULT_FIELD not in frame:
        raise InputError(
            "the model was trained on lines, so give it lists of ids, not a data frame"
        )
    files = {"train": [Source(_NAME, FRAME, frame)]}
    return events_of(files, then.flags, quiet=True, as_given=True, known=known, habits=then.habits)


def frame_queries(frame: pd.DataFrame, then: Remembered, known: Container[str]) -> list[Query]:
    """A query for each group, in the order of the groups' first rows."""
    return plain_queries(frame, then) or list(group_queries(frame_events(frame, then, known)))


def plain_queries(frame: pd.DataFrame, then: Remembered) -> list[Query] | None:
    """The queries of a small frame that needs no tidying; else None.

    Starting DuckDB takes many times as long as answering one request.
    """
    flags = then.flags
    most = _FEW_ROWS if flags.order else _FEW_ROWS_WITHOUT_TIMES
    if len(frame) > most or not flags.has_events or len(flags.time_columns) > 1:
        return None
    if not frame.columns.is_unique or not all(name in frame.columns for name in flags.columns):
        return None
    items = frame[flags.field].tolist()
    groups = frame[flags.group].tolist() if flags.group else [0] * len(frame)
    if not (_are_plain(items) and _are_plain(groups)) or flags.cells == "session":
        return None
    if flags.cells != "id" and any(" " in str(item) for item in items):
        return None
    times = _plain_times(frame[flags.time_columns[0]], then) if flags.order else None
    if flags.order and times is None:
        return None

    rows_of = defaultdict(list)
    for row, group in enumerate(groups):
        rows_of[group].append(row)
    styles, queries = Habits(items=IdStyle(kind_of(items)), groups=IdStyle(kind_of(groups))), []
    for group, rows in rows_of.items():
        if times is not None:
            in_order = sorted(rows, key=times.__getitem__)
            keeps_rows = flags.ties == "rows" and in_order == rows and not then.habits.newest_first
            if len(set(times[rows])) < len(rows) and not (flags.ties == "basket" or keeps_rows):
                return None
            rows = in_order
        ids, name = tuple(str(items[row]) for row in rows), str(group) if flags.group else None
        queries.append(Query(ids, name, None if times is None else times[rows], styles))
    return queries


def _are_plain(ids: list[object]) -> bool:
    types = set(map(type, ids))
    return types == {int} or (types == {str} and not any(map(_IS_ODD, map(str, set(ids)))))


def _plain_times(column: pd.Series, then: Remembered) -> np.ndarray | None:
    """The times, if none is missing and floats hold them whole."""
    if column.dtype == object:
        return None
    cells = pa.array(column.array, from_pandas=True)
    cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    is_text = pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)
    if cells.null_count or pa.types.is_dictionary(cells.type):
        return None
    if is_text and any(map(_IS_ODD, cells.to_pylist())):
        return None

    def where(at: int) -> str:
        return f"{_NAME}, row {at + 1}"

    reader = Times(then.flags.time_columns, then.flags.time_format, then.habits.time_forms)
    times, rests = reader.keys([cells], where)
    if not reader.settle() or (rests.any() and len(set(times)) < len(times)):
        return None
    if not reader.are_dates and len(times) > 1:
        refuse_mixed_units(times, where)
        refuse_year_last(times, where)
    return times
