"""A model's answers as a table, with the ids in the types in which they were asked."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from ..common.answers import Answer
from .ids import as_name
from .queries import Query

COLUMNS = ("group", "rank", "token", "probability", "new")


def answer_table(
    queries: Sequence[Query], answers: Sequence[Answer], dtypes: Mapping[str, Any]
) -> pd.DataFrame:
    """A row for each query and rank. `dtypes` has those of a frame's `group` and `token`."""
    sizes = [len(answer["next"]) for answer in answers]
    guesses = [guess for answer in answers for guess in answer["next"]]
    groups = [
        number if query.group is None else query.styles.groups.value(query.group)
        for number, query in enumerate(queries, 1)
    ]
    if queries:
        styles = queries[0].styles
        dtypes = {
            "group": styles.groups.dtype or None,
            "token": styles.items.dtype or None,
            **dtypes,
        }
    columns = (
        _column(
            [group for group, size in zip(groups, sizes, strict=True) for _ in range(size)],
            dtypes.get("group"),
        ),
        np.array([rank for size in sizes for rank in range(1, size + 1)], np.int64),
        _column([guess["token"] for guess in guesses], dtypes.get("token")),
        np.array([guess["probability"] for guess in guesses]),
        np.repeat([answer["new"] for answer in answers], sizes),
    )
    return pd.DataFrame(dict(zip(COLUMNS, columns, strict=True)), copy=False)


def _column(ids: list[Any], dtype: Any) -> Any:
    """The ids in that `dtype`, if it holds them all. Ids of several types become text, unless it
    is `object`."""
    if dtype is np.dtype(object):
        return pd.Series(ids, dtype=object)
    types = set(map(type, ids))
    if len(types) > 1:
        ids, types = [one if isinstance(one, str) else as_name(one) for one in ids], {str}
    if isinstance(dtype, pd.CategoricalDtype):
        others = pd.Index(ids).unique().difference(dtype.categories)
        return pd.Categorical(
            ids, dtype.categories.append(others) if len(others) else dtype.categories, dtype.ordered
        )
    if dtype is not None and (types == {str}) == pd.api.types.is_string_dtype(dtype):
        with suppress(ValueError, TypeError, OverflowError):
            column = (
                np.array(ids, dtype) if isinstance(dtype, np.dtype | str) else pd.array(ids, dtype)
            )
            if column.tolist() == ids:
                return column
    return ids
