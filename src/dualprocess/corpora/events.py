"""A table with a row per event, in any order, as sequences in the order of time."""

from array import array
from bisect import bisect
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
import pandas as pd

from ..common.errors import InputError
from ..common.progress import warn
from .config import ReadSettings
from .documents import Document, NotText, cell_symbol
from .tables import Source
from .times import Times

MOST_BYTES = 1_250_000_000  # With torch loaded, the process then stays under 2 GB.
_EVENT_BYTES, _ID_BYTES = 60, 150  # At the peak, which is the sorting; an id's text comes on top.
_HELD_OUT = 0.1
_ROWS_AT_A_TIME = 20_000
_LONGEST = 100_000  # A longer sequence comes in pieces, so that tokenising it takes little memory.


class Events:
    """Holds every event as a few numbers. Rows of one group may be in several files."""

    def __init__(
        self, sources: Sequence[Source], settings: ReadSettings, *, hold_out: bool
    ) -> None:
        self._sources, self._settings = sources, settings
        self._ids: dict[str, int] = {}
        self._items, self._lines = array("I"), array("I")
        self._ends: list[int] = []  # The count of events after each file.
        groups, times = self._read()
        order = np.lexsort((times, groups))  # Stable, so ties stay as they are in the files.
        groups, times = groups[order], times[order]
        is_late = self._latest(times) if hold_out else np.zeros(len(times), bool)
        same_group = groups[1:] == groups[:-1]
        if ties := np.count_nonzero(same_group & (times[1:] == times[:-1])):
            warn(
                f"{ties:,} of {len(times):,} events have the same {settings.order!r} as the one "
                "before them; they keep the order of their rows."
            )
        edges = np.flatnonzero(np.r_[True, ~same_group | (is_late[1:] != is_late[:-1]), True])
        del groups, same_group
        by_time = np.argsort(times[edges[:-1]], kind="stable")
        self._order = order.astype(np.uint32)
        self._starts, self._stops = edges[by_time], edges[by_time + 1]
        self._is_late = is_late[self._starts]
        self.count, self.held_out = len(times), int(is_late.sum())

    def documents(self, *, held_out: bool) -> Iterator[Document]:
        """The sequences, by the time of their first events."""
        names, items = list(self._ids), np.asarray(self._items)
        own = self._is_late == held_out
        for start, stop in zip(self._starts[own], self._stops[own], strict=True):
            for piece in range(start, stop, _LONGEST):
                rows = self._order[piece : min(piece + _LONGEST, stop)]
                symbols = tuple(map(names.__getitem__, items[rows].tolist()))
                source = self._sources[bisect(self._ends, rows[0])]
                yield Document(source.file, self._lines[rows[0]], " ".join(symbols), symbols)

    def _read(self) -> tuple[np.ndarray, np.ndarray]:
        """Each event's group, as a 64-bit hash, and its time."""
        settings, ids, id_bytes = self._settings, self._ids, 0
        groups, times = [], Times(settings.order or "")
        for source in self._sources:
            rows = self._whole_rows(source)
            while batch := list(islice(rows, _ROWS_AT_A_TIME)):
                lines, items, *keys = zip(*batch, strict=True)
                for item in dict.fromkeys(items):
                    if item not in ids:
                        ids[item] = len(ids)
                        id_bytes += _ID_BYTES + len(item)
                names = np.array(keys[0] if settings.group else [""] * len(batch), object)
                groups.append(pd.util.hash_array(names))
                if settings.order:
                    times.add(keys[-1], source, lines)
                self._items.extend(map(ids.__getitem__, items))
                self._lines.extend(lines)
                if len(self._items) * _EVENT_BYTES + id_bytes > MOST_BYTES:
                    raise InputError(
                        f"{source.place(lines[-1])}: sorting {len(self._items):,} events with "
                        f"{len(ids):,} different ids takes over {MOST_BYTES / 1e9:g} GB; write "
                        "them with a sequence on each line, which has no limit"
                    )
            self._ends.append(len(self._items))
        if not groups:
            raise InputError(f"{self._sources[0].file} holds no events")
        return np.concatenate(groups), (
            times.values() if settings.order else np.arange(len(self._items))
        )

    def _whole_rows(self, source: Source) -> Iterator[tuple]:
        """The line and the cells of each row that has all its cells."""
        columns, gaps, first = self._settings.columns, 0, ""
        for number, cells in source.rows(columns):
            try:
                row = (number, *map(cell_symbol, cells))
            except NotText as error:
                raise InputError(f"{source.place(number)}: a cell of an event {error}") from None
            if "" not in row:
                yield row
            elif any(row[1:]):
                gaps += 1
                first = first or f"{source.place(number)} has no {columns[row.index('') - 1]!r}"
        if gaps:
            warn(f"{first}. Rows with such a gap are left out: {gaps:,} in this file.")

    def _latest(self, times: np.ndarray) -> np.ndarray:
        """About the last tenth. Events of one time stay on one side, whatever their rows."""
        place = min(round(len(times) * (1 - _HELD_OUT)), len(times) - 1)
        cut = np.partition(times, place)[place]
        # Of the two ways to place the events at the cut, the one nearer to a tenth.
        splits = [late for late in (times >= cut, times > cut) if late.any() and not late.all()]
        if not splits:
            raise InputError(
                f"no event of {self._sources[0].file} is later than the others, so none can be "
                "held out; choose another --order, or give --dev"
            )
        return min(splits, key=lambda late: abs(late.mean() - _HELD_OUT))
