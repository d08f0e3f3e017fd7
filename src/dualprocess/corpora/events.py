"""Tables of events, or sessions by line, as arrays in the order of group and time."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..common.errors import InputError
from ..common.progress import Progress, warn
from .cells import BadCell, id_text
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
from .sorting import LINE_BITS, Rows, mixed, sort_rows
from .symbols import TAB
from .tables import Source

_LONGEST = 100_000  # A longer sequence comes in pieces, so that tokenising it takes little memory.
_SAMPLE = 10_000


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

    def __len__(self) -> int:
        return len(self.items)

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each group starts, and where the last one ends."""
        return np.append(np.flatnonzero(~equal_to_last(self.groups)), len(self))

    def sequence(self, group: int) -> list[str]:
        codes = self.items[self.starts[group] : self.starts[group + 1]]
        return [self.item_names[code] for code in codes.tolist()]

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
    as_given: bool = False,
) -> Events:
    """From `--text`, or a `frame` in its place, and `--dev`. Copies count once.

    Without `--group` and `--order`, each line is a session. `as_given` is for events that are
    asked about and never scored: rows that are sorted by their ids are then taken too.
    """
    files = find_files(settings, frame=frame, quiet=quiet)
    return events_of(files, settings, quiet=quiet, as_given=as_given)


def events_of(
    files: Files,
    settings: ReadSettings,
    *,
    quiet: bool,
    as_given: bool = False,
    known: Container[str] = (),
) -> Events:
    sources = [*files["train"], *files.get("dev", ())]
    timed = bool(settings.order)
    by_rows = settings.ties == "rows" or not (timed or settings.ties)
    rows, group_names, cells, digests = sort_rows(sources, settings, by_rows=by_rows, quiet=quiet)
    count = len(rows.keys)
    if by_rows:
        if settings.has_events or not as_given:
            rows = without_copies(rows, digests, timed=timed, paired=not settings.ties)
        rows = rows._replace(keys=chained_keys(rows, timed=timed))
    elif not by_rows and (copies := equal_to_last(rows.keys)).any():
        rows = rows.take(np.flatnonzero(~copies))
    if len(rows.keys) < count:
        advice = "" if by_rows else " If they are real repeats, give --ties rows."
        warn(
            f"{count - len(rows.keys):,} of {count:,} rows are copies of others, and count once"
            f"{'; those in --dev are not trained on' if 'dev' in files else ''}.{advice}"
        )
    if not by_rows and not timed:  # A basket is as old as its first row.
        rows.ticks[:] = pd.Series(rows.ticks).groupby(rows.groups).transform("min")

    kind = settings.cells or _kind_of(cells, count, len(group_names), known)
    has_sessions = kind == "session" or pc.any(pc.ends_with(cells, TAB)).as_py()
    if has_sessions and not settings.group:
        rows = rows._replace(groups=np.arange(len(rows.keys), dtype=np.int32))
    tied = equal_to_last(rows.groups) & equal_to_last(rows.ticks) & (not by_rows)
    if tied.any():
        warn(
            f"{tied.sum():,} of {len(tied):,} events have the same time as another of their "
            "group, and are put in a random order. If the rows are in order, give --ties rows."
        )
    if kind == "session" and not settings.cells:
        note = f"Each cell of {settings.field!r} is a session; if it is one id, give --cells id."
        Progress("", 0, quiet=quiet).note(note)
    if has_sessions:
        rows, cells, tied = _unpacked(rows, cells, tied, spaced=kind == "session")
    order = np.asarray(pc.sort_indices(cells))
    order.argsort().astype(np.int32).take(rows.items, out=rows.items)
    names = cells.take(order).to_pylist()
    if not as_given:
        _refuse_sorted(rows, names, settings, sources[0], has_sessions=has_sessions)
    held_out = rows.places >= len(files["train"]) << LINE_BITS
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
        group_names=pd.Index(group_names.to_pandas()) if settings.group else None,
        cells=kind,
        sources=sources,
    )


def _refuse_sorted(
    rows: Rows, names: list[str], settings: ReadSettings, source: Source, *, has_sessions: bool
) -> None:
    """Where the file's own order stands for time, it must not be that of the ids."""
    cause = "sorted by their ids, so their order is not that of time and would pass for skill"
    rows_are_times = settings.group and not (settings.order or settings.ties)
    if has_sessions:
        if settings.ties != "rows" and is_sorted_by_id(rows.places, rows.items, names):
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


def _kind_of(
    cells: pa.Array, rows: int, groups: int, known: Container[str]
) -> Literal["id", "session"]:
    """Ids such as `red shoe` come again as they are. Of sessions, it is the words that do."""
    sample = cells[:_SAMPLE].to_pylist()  # They are in the order of their hashes.
    spaced = [cell.split() for cell in sample if " " in cell and TAB not in cell]
    if len(spaced) < len(sample) / 4:
        return "id"
    is_thousands = all(len(word) == 3 and word.isdigit() for cell in spaced for word in cell[1:])
    if is_thousands and sum(len(cell[0]) < 3 for cell in spaced) > len(spaced) / 2:
        return "id"
    words = [word for cell in spaced for word in cell]
    if known:  # A model's ids tell more than a few rows can.
        are_ids = any(" ".join(cell) in known for cell in spaced)
        return "session" if not are_ids and any(word in known for word in words) else "id"
    sizes = set(map(len, spaced))
    are_codes = all(any(map(str.isdigit, word)) for word in words)
    uses = len(words) / len(set(words))
    if groups > 1:  # A row for each event is then the usual thing, so it takes more.
        is_session = are_codes or (len(cells) > 0.9 * rows and uses > 10)
        return "session" if groups == rows or (is_session and len(sizes) > 2) else "id"
    is_unique = len(cells) > rows / 2
    is_session = (are_codes and (is_unique or max(sizes) > 2)) or (
        is_unique and uses > 2 and max(sizes) > 3
    )
    return "session" if is_session else "id"


def _unpacked(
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
