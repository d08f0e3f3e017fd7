"""Tables of events, or sessions by line, as arrays in the order of group and time."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from ..common.errors import InputError
from ..common.progress import warn
from .config import ReadSettings
from .copies import (
    chained_keys,
    equal_to_last,
    is_sorted_by_id,
    places_within,
    ranges,
    without_copies,
)
from .documents import Document, Files, find_files
from .habits import Habits
from .screening import check_times, oldest_first, without_strays
from .sessions import kind_of_cells, unpacked
from .sorting import LINE_BITS, LeftOut, Rows, Sorted, sort_rows
from .symbols import TAB
from .tables import Source

_LONGEST = 100_000  # A longer sequence comes in pieces, so that tokenising it takes little memory.


@dataclass(frozen=True, eq=False)
class Events:
    """Each array has a value for each event. They are sorted by group, and then by time."""

    items: np.ndarray
    """Codes into `item_names`."""
    groups: np.ndarray
    """Numbered from 0, in an order that does not depend on that of a table's rows."""
    ticks: np.ndarray
    """The order of time over all groups. The events of one cell or line share a tick."""
    times: np.ndarray | None
    """Seconds for dates, or the numbers of the first `--order` column."""
    keys: np.ndarray
    """A hash of what the event is, the same in every read."""
    places: np.ndarray
    tied: np.ndarray
    """It has the time of the event before it, and their order was drawn at random."""
    held_out: np.ndarray
    item_names: list[str]
    """Sorted."""
    group_names: pd.Index | None
    cells: Literal["id", "session"]
    sources: Sequence[Source]
    left_out: list[LeftOut]
    rows: int
    """How many were read, with those that were left out."""
    habits: Habits

    def __len__(self) -> int:
        return len(self.items)

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each group starts, and where the last one ends."""
        return np.append(np.flatnonzero(~equal_to_last(self.groups)), len(self))

    def sequence(self, group: int) -> list[str]:
        codes = self.items[self.starts[group] : self.starts[group + 1]]
        return [self.item_names[code] for code in codes.tolist()]

    def warn_of_ties(self) -> None:
        if self.tied.any():
            warn(
                f"{self.tied.sum():,} of {len(self):,} events have the same time as another of "
                "their group, and are put in a random order. If the rows are in order, give "
                "--ties rows."
            )

    def by_row(self) -> np.ndarray:
        """The groups in the order of their first rows."""
        return np.minimum.reduceat(self.places, self.starts[:-1]).argsort()

    def latest(self, share: float, among: np.ndarray | None = None) -> np.ndarray:
        """A mask of about that `share` of them. Events of one time stay on one side."""
        ticks = self.ticks if among is None else self.ticks[among]
        at = min(round(len(ticks) * (1 - share)), len(ticks) - 1)
        cut = int(np.partition(ticks, at)[at])
        shares = {tick: float((ticks >= tick).mean()) for tick in (cut, cut + 1)}
        if not (cuts := [tick for tick in shares if 0 < shares[tick] < 1]):
            raise InputError(
                f"no event of {self.sources[0].file} is later than the others, so none can be "
                "held out; choose another --order, or give --dev"
            )
        late = self.ticks >= min(cuts, key=lambda tick: abs(shares[tick] - share))
        return late if among is None else late & among

    def documents(self, chosen: np.ndarray, *, window: int = 0) -> Iterator[Document]:
        """The `chosen` events of each group, in the order of their first ones.

        With a `window`, each has as many of the group's earlier events as fit into that, as its
        `history`. What does not fit with all of them is cut into pieces of half a window.
        """
        index = np.flatnonzero(chosen)
        goes_on = equal_to_last(self.groups[index])
        if window:
            goes_on[1:] &= np.diff(index) == 1
        edges = np.append(np.flatnonzero(~goes_on), len(index))
        order = self.ticks[index[edges[:-1]]].argsort(kind="stable")
        starts, sizes = edges[order], np.diff(edges)[order]
        earlier = index[starts] - self.starts[self.groups[index[starts]]]
        longest = np.full(len(sizes), _LONGEST)
        if window:
            longest = np.where(earlier + sizes > window, window // 2, sizes)
        pieces = np.ceil(sizes / longest).astype(int)
        starts, sizes, earlier, longest = (
            np.repeat(column, pieces) for column in (starts, sizes, earlier, longest)
        )
        offsets = places_within(pieces) * longest
        starts, sizes = starts + offsets, np.minimum(sizes - offsets, longest)
        earlier = np.clip(window - sizes, 0, earlier + offsets)

        names = np.array(self.item_names, object)
        cuts = np.flatnonzero(np.diff((earlier + sizes).cumsum() // _LONGEST)) + 1
        for some in np.split(np.arange(len(sizes)), cuts):
            firsts, histories = index[starts[some]], earlier[some]
            ids = iter(names[self.items[index[ranges(starts[some], sizes[some])]]].tolist())
            before = iter(names[self.items[ranges(firsts - histories, histories)]].tolist())
            columns = (*np.divmod(self.places[firsts], 1 << LINE_BITS), sizes[some], histories)
            for file, line, size, count in zip(*(one.tolist() for one in columns), strict=True):
                items, history = tuple(islice(ids, size)), tuple(islice(before, count))
                yield Document(self.sources[file].file, line, " ".join(items), items, history)


def read_events(
    settings: ReadSettings,
    *,
    frame: pd.DataFrame | None = None,
    quiet: bool = False,
    known: Container[str] = (),
    habits: Habits | None = None,
) -> Events:
    """From `--text`, or a `frame` in its place, and `--dev`. Copies count once.

    Without `--group` and `--order`, each line is a session.
    """
    files = find_files(settings, frame=frame, quiet=quiet)
    return events_of(files, settings, quiet=quiet, known=known, habits=habits)


def events_of(
    files: Files,
    settings: ReadSettings,
    *,
    quiet: bool,
    as_given: bool = False,
    known: Container[str] = (),
    habits: Habits | None = None,
) -> Events:
    """The events in `files`. `known` ids and `habits` are those of a model that is to read them.

    `as_given` is for events that are asked about and never scored: what would flatter a score is
    then taken too.
    """
    sources = [*files["train"], *files.get("dev", ())]
    first_of_dev = len(files["train"]) << LINE_BITS
    timed, habits = bool(settings.order), habits or Habits()
    by_rows = settings.ties == "rows" or not (timed or settings.ties)
    found = sort_rows(sources, settings, habits, by_rows=by_rows, quiet=quiet)
    kind = settings.cells or kind_of_cells(found, settings.field, known)
    if kind == "session" and not settings.cells:  # The lists in its cells were read as text.
        settings = replace(settings, cells=kind)
        found = sort_rows(sources, settings, habits, by_rows=by_rows, quiet=quiet)
    read = len(found.rows.keys) + sum(gap.rows for gap in found.left_out)
    if timed:
        check_times(found, sources)
    if not as_given:
        found = without_strays(found, settings, sources, first_of_dev)
    if timed and by_rows:
        found = oldest_first(found, sources, as_given=as_given)
    found = _once_each(found, settings, by_rows=by_rows, as_given=as_given)
    for gap in found.left_out:
        example = f" {gap.example}." if gap.example else ""
        warn(f"Left out {gap.rows:,} of {read:,} rows that {gap.cause}.{example}")

    rows, cells = found.rows, found.cells
    if not by_rows and not timed:  # A basket is as old as its first row.
        rows.ticks[:] = pd.Series(rows.ticks).groupby(rows.groups).transform("min")
    has_sessions = kind == "session" or pc.any(pc.ends_with(cells, TAB)).as_py()
    if has_sessions and not settings.group and settings.ties != "basket":
        rows = rows._replace(groups=np.arange(len(rows.keys), dtype=np.int32))
    tied = equal_to_last(rows.groups) & equal_to_last(rows.ticks) & (not by_rows)
    if has_sessions:
        rows, cells, tied = unpacked(rows, cells, tied, spaced=kind == "session")
    if settings.ties == "basket":
        rows, tied = _as_baskets(rows, shuffle=has_sessions)
    order = np.asarray(pc.sort_indices(cells))
    order.argsort().astype(np.int32).take(rows.items, out=rows.items)
    names = cells.take(order).to_pylist()
    if not as_given:
        _refuse_sorted(rows, names, settings, sources[0], has_sessions=has_sessions)
    held_out = rows.places >= first_of_dev
    if held_out.all():
        raise InputError(f"{sources[0].file} holds no events, or none that --dev lacks")
    if "dev" in files and not held_out.any():
        raise InputError(f"{files['dev'][0].file} holds no events")
    return Events(
        items=rows.items,
        groups=rows.groups,
        ticks=rows.ticks,
        times=rows.times if timed else None,
        keys=rows.keys,
        places=rows.places,
        tied=tied,
        held_out=held_out,
        item_names=names,
        group_names=pd.Index(found.group_names.to_pandas()) if settings.group else None,
        cells=kind,
        sources=sources,
        left_out=found.left_out,
        rows=read,
        habits=found.habits,
    )


def _once_each(found: Sorted, settings: ReadSettings, *, by_rows: bool, as_given: bool) -> Sorted:
    """Without the rows that are copies of others."""
    rows, timed, advice = found.rows, bool(settings.order), ""
    if by_rows:
        if settings.has_events or not as_given:
            rows = without_copies(rows, found.digests, timed=timed, paired=not settings.ties)
        rows = rows._replace(keys=chained_keys(rows, timed=timed))
    elif (is_copy := equal_to_last(rows.keys)).any():
        rows = rows.take(np.flatnonzero(~is_copy))
        advice = "" if settings.ties else "If they are real repeats, give --ties rows"
    count = len(found.rows.keys) - len(rows.keys)
    copies = [LeftOut(count, "are copies of others", advice, is_copy=True)] if count else []
    return found._replace(rows=rows, left_out=found.left_out + copies)


def _as_baskets(rows: Rows, *, shuffle: bool) -> tuple[Rows, np.ndarray]:
    """The rows with a time of its own for each basket, and whether each has its last one's.

    `shuffle` is for lists in cells: a basket's items then come once, in a fixed random order.
    """
    if shuffle:
        baskets = np.cumsum(~(equal_to_last(rows.groups) & equal_to_last(rows.ticks)))
        once = np.unique(baskets << 31 | rows.items, return_index=True)[1]
        rows = rows.take(once[np.lexsort((rows.keys[once], baskets[once]))])
    goes_on = equal_to_last(rows.groups)
    tied = goes_on & equal_to_last(rows.ticks)
    # Baskets that only a second --order column tells apart get the next floats as their times.
    baskets, is_new_time = np.cumsum(~tied), ~(goes_on & equal_to_last(rows.times))
    steps = baskets - np.maximum.accumulate(baskets * is_new_time)
    return rows._replace(times=rows.times + steps * np.abs(np.spacing(rows.times))), tied


def _refuse_sorted(
    rows: Rows, names: list[str], settings: ReadSettings, source: Source, *, has_sessions: bool
) -> None:
    """Where the file's own order stands for time, it must not be that of the ids."""
    cause = "sorted by their ids, so their order is not that of time and would pass for skill"
    rows_are_times = settings.group and not (settings.order or settings.ties)
    if has_sessions:
        if settings.ties not in ("rows", "basket") and is_sorted_by_id(
            rows.places, rows.items, names
        ):
            raise InputError(
                f"in every session of {source.file} the events are {cause}; save a row for each "
                "event with its time, or give --ties rows to keep this order"
            )
    elif rows_are_times and is_sorted_by_id(rows.groups, rows.items, names):
        raise InputError(
            f"in every group of {source.file} the rows are {cause}; name the times with "
            "--order, or give --ties random for baskets that have no order, or --ties rows to "
            "keep this one"
        )
