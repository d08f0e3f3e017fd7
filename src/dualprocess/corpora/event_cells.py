"""The cells of a table of events, a column at a time: ids as tidy text, and times."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, compress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from .cells import NEEDS_CARE, cell_symbol, id_text, listed
from .columns import Column
from .ids import TEXT, IdStyle, kind_of
from .symbols import TAB
from .tables import python_cells


class IdColumn:
    """Tidies the ids of one column, batch after batch, and notes how they were written.

    A list becomes its ids, each followed by a tab. Text or a tuple counts as a list only if
    `written_lists` says so.
    """

    def __init__(self, *, lists: bool, written_lists: bool) -> None:
        self._lists, self._written_lists = lists, written_lists
        self._kinds: set[str] = set()
        self._dtypes: set[str] = set()
        self._spellings: dict[str, object] = {}

    @property
    def style(self) -> IdStyle:
        kind = next(iter(self._kinds)) if len(self._kinds) == 1 else TEXT
        dtype = next(iter(self._dtypes)) if len(self._dtypes) == 1 and kind != TEXT else ""
        return IdStyle(kind, self._spellings, dtype)

    def tidy(self, cell: object) -> str:
        may_be_list = self._written_lists if isinstance(cell, str | tuple) else self._lists
        if not may_be_list or (elements := listed(cell)) is None:
            return id_text(cell)
        return "".join(f"{text}{TAB}" for text in map(id_text, elements) if text)

    def read(self, cells: Column, *, is_csv: bool) -> pa.DictionaryArray:
        """Only the distinct cells that might change are tidied one by one.

        CSV has no types, and there outer blanks are no part of an id's spelling.
        """
        if not isinstance(cells, pa.Array):
            with suppress(pa.ArrowException, UnicodeError, OverflowError):
                types = set(map(type, cells)) - {type(None)}
                cells = pa.array(cells) if types in ({str}, {int}) else cells
        if isinstance(cells, pa.DictionaryArray):
            cells = cells.dictionary_decode()
        if not is_csv:
            self._note_kind(cells)
        if isinstance(cells, pa.FloatingPointArray):
            codes, distinct = pd.factorize(np.asarray(cells), use_na_sentinel=False)
            names = pa.array(map(self.tidy, distinct), pa.string())
            return pa.DictionaryArray.from_arrays(codes, names)
        if not isinstance(cells, pa.StringArray | pa.LargeStringArray | pa.lib.IntegerArray):
            values = python_cells(cells)
            names = list(map(self.tidy, values))
            if TEXT in self._kinds:
                self._note_spellings(names, values)
            return pa.array(names, pa.string()).dictionary_encode()
        coded = cells.dictionary_encode(null_encoding="encode")
        texts = coded.dictionary.cast(pa.string()).fill_null("")
        is_odd = pc.match_substring_regex(texts, NEEDS_CARE)
        odd = texts.filter(is_odd).to_pylist()
        names = pa.array(map(self.tidy, odd), pa.string())
        if odd:  # Where both 7 and 7.0 were written, the id is 7.
            is_alone = pc.invert(pc.is_in(names, texts)).to_pylist()
            written = [text.strip() if is_csv else text for text in compress(odd, is_alone)]
            self._note_spellings(names.filter(is_alone).to_pylist(), written)
        return pa.DictionaryArray.from_arrays(
            coded.indices, pc.replace_with_mask(texts, is_odd, names)
        )

    def _note_kind(self, cells: Column) -> None:
        if isinstance(cells, pa.lib.IntegerArray | pa.FloatingPointArray):
            self._dtypes.add(np.dtype(cells.type.to_pandas_dtype()).name)
        values = cells.drop_null()[:1].to_pylist() if isinstance(cells, pa.Array) else cells
        lists = (list, np.ndarray, tuple) if self._written_lists else (list, np.ndarray)
        ids = list(chain.from_iterable(one if isinstance(one, lists) else [one] for one in values))
        if any(one is not None for one in ids):
            self._kinds.add(kind_of(ids))

    def _note_spellings(self, names: Sequence[str], written: Sequence[object]) -> None:
        for name, cell in zip(names, written, strict=True):
            if isinstance(cell, str | int) and name and cell != name and TAB not in name:
                self._spellings.setdefault(name, cell)


def time_cells(cells: Column) -> pa.Array:
    """A column of times as numbers, timestamps, durations or text."""
    if isinstance(cells, pa.DictionaryArray):
        cells = cells.dictionary_decode()
    if isinstance(cells, pa.Date32Array | pa.Date64Array):
        return cells.cast(pa.timestamp("ms"))
    if isinstance(cells, pa.lib.IntegerArray | pa.FloatingPointArray):
        return cells
    if isinstance(cells, pa.TimestampArray | pa.lib.DurationArray):
        return cells
    if not isinstance(cells, pa.StringArray | pa.LargeStringArray):
        cells = pa.array(map(time_cell, python_cells(cells)), pa.string())
    return pc.utf8_trim_whitespace(cells.cast(pa.string()))


def time_cell(cell: object) -> str:
    if isinstance(cell, float):
        return str(cell)  # With its `.0`, which shows that 1.234 beside it is a fraction.
    return cell.isoformat() if hasattr(cell, "isoformat") else cell_symbol(cell)
