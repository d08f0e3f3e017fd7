"""The rows of tables of events as numbers, sorted by group and time: on disk, if they are many."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..common.errors import InputError
from ..common.progress import Progress
from .cells import NOBODY, BadCell
from .columns import Batch
from .config import ReadSettings
from .documents import documents_of
from .event_cells import IdColumn, time_cell, time_cells
from .habits import Habits
from .symbols import TAB
from .tables import DELIMITED, Source, batched, python_cells
from .times import Times

LINE_BITS = 40
"""A row's `place` is the number of its file, followed by so many bits for its line."""
_SORTING_MEMORY, _MOST_IN_MEMORY, _AT_A_TIME = "400MB", 20_000_000, 1_000_000


class Rows(NamedTuple):
    """Arrays with a value for each row. `Events` says what they mean."""

    groups: np.ndarray
    items: np.ndarray
    ticks: np.ndarray
    times: np.ndarray
    keys: np.ndarray
    places: np.ndarray

    def take(self, index: np.ndarray) -> "Rows":
        taken = (new_array(len(index), column.dtype) for column in self)
        return Rows(
            *(old.take(index, out=new, mode="clip") for old, new in zip(self, taken, strict=True))
        )


class LeftOut(NamedTuple):
    """Rows that were left out for one cause."""

    rows: int
    cause: str
    """What follows "rows that"."""
    example: str = ""
    is_copy: bool = False


class Sorted(NamedTuple):
    rows: Rows
    group_names: pa.Array
    cells: pa.Array
    """What the codes in `rows.items` stand for. A list in a cell has a tab after each id."""
    digests: list[int]
    """Equal for files with the same rows."""
    left_out: list[LeftOut]
    habits: Habits
    has_dates: bool

    def without(self, unwanted: np.ndarray, cause: str, example: str) -> "Sorted":
        """Without the rows under a mask, nor the groups and cells that only they have."""
        rows = self.rows.take(np.flatnonzero(~unwanted))
        kept = []
        for codes, names in ((rows.groups, self.group_names), (rows.items, self.cells)):
            is_used = np.bincount(codes, minlength=len(names)) > 0
            codes[:] = (np.cumsum(is_used) - 1)[codes]
            kept.append(names.filter(is_used))
        left_out = [*self.left_out, LeftOut(int(unwanted.sum()), cause, example)]
        return self._replace(rows=rows, group_names=kept[0], cells=kept[1], left_out=left_out)


def place_text(sources: Sequence[Source], place: int) -> str:
    """The file and the line of a row."""
    file, line = divmod(int(place), 1 << LINE_BITS)
    return sources[file].place(line)


def sort_rows(
    sources: Sequence[Source], settings: ReadSettings, habits: Habits, *, by_rows: bool, quiet: bool
) -> Sorted:
    """Rows of one time are sorted `by_rows`, or else by key, the last of equal ones first."""
    times = Times(settings.time_columns, settings.time_format, habits.time_forms)
    with _database() as database, Progress("Reading events", None, quiet=quiet) as progress:
        while True:  # A second time if a late date shows that the early ones were misread.
            reader, count = _Reader(settings, times), 0
            for batch in reader.batches(sources):
                database.register("batch", batch)
                target = "INSERT INTO events" if count else "CREATE OR REPLACE TABLE events AS"
                database.execute(f"{target} FROM batch")
                count += len(batch)
                progress.advance(len(batch))
            if times.settle():
                break
        left_out = list(reader.gaps.values())
        if not count:
            because = f": {left_out[0].example}" if left_out else ""
            raise InputError(f"{sources[0].file} holds no events{because}")
        moment = ", ".join(f"time{at}" for at in sorted(reader.telling))
        in_order = database.sql(
            f"SELECT groups, items, dense_rank() OVER (ORDER BY {moment or 'places'})::UINTEGER "
            f"AS ticks, {'time0' if moment else '0::FLOAT'} AS times, keys, places FROM events "
            f"ORDER BY groups, {'ticks,' if moment else ''} "
            + ("places" if by_rows else "keys, places DESC")
        )
        groups, cells = reader.groups.all(), reader.cells.all()
        kinds = (np.int32, np.int32, np.uint32, np.float64, np.uint64, np.int64)
        rows, done = Rows(*(new_array(count, np.dtype(kind)) for kind in kinds)), 0
        for batch in pa.RecordBatchReader.from_stream(in_order):
            group, cell, *others = (column.to_numpy() for column in batch.columns)
            coded = groups.hashes.searchsorted(group), cells.hashes.get_indexer(cell)
            for column, values in zip(rows, (*coded, *others), strict=True):
                column[done : done + len(batch)] = values
            done += len(batch)
    pa.default_memory_pool().release_unused()
    habits = Habits(times.forms, habits.newest_first, reader.item_ids.style, reader.group_ids.style)
    return Sorted(
        rows, groups.texts, cells.texts, reader.digests, left_out, habits, times.are_dates
    )


def new_array(size: int, kind: np.dtype) -> np.ndarray:
    """A large one lies in a temporary file, so the system need not keep it in memory."""
    if size <= _MOST_IN_MEMORY:
        return np.empty(size, kind)
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, kind, "w+", shape=size))


def mixed(keys: np.ndarray, values: np.ndarray) -> np.ndarray:
    """A hash of both. Saved fits hold these, so it never changes."""
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9) + values.view(np.uint64)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))


@contextmanager
def _database() -> Iterator[duckdb.DuckDBPyConnection]:
    with tempfile.TemporaryDirectory(prefix="dualprocess-") as folder:
        limits = {"memory_limit": _SORTING_MEMORY, "threads": min(pa.cpu_count(), 4)}
        config = {"temp_directory": folder, "autoinstall_known_extensions": False, **limits}
        try:
            with duckdb.connect(config=config) as database:
                database.execute("SET enable_progress_bar = false")
                yield database
        except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
            advice = "set TMPDIR to a folder with 100 bytes free for each event"
            raise InputError(f"cannot sort the events in {folder}; {advice} ({error})") from None
        except (duckdb.Error, RuntimeError, OSError) as error:
            if "interrupt" not in str(error).lower():
                raise
            raise KeyboardInterrupt from None  # DuckDB takes Ctrl-C, and reports it as an error.


class _Named(NamedTuple):
    hashes: pd.Index
    """In order."""
    texts: pa.Array


class _Names:
    """The distinct texts of a column. While sorting, each is known by its hash."""

    def __init__(self) -> None:
        self._hashes: list[np.ndarray] = []
        self._texts: list[pa.Array] = []

    def hashes(self, cells: pa.DictionaryArray) -> np.ndarray:
        codes = cells.indices.to_numpy()
        hashes = pd.util.hash_array(np.asarray(cells.dictionary), categorize=False)
        used = np.bincount(codes, minlength=len(hashes)) > 0
        self._hashes.append(hashes[used])
        self._texts.append(cells.dictionary.filter(used).cast(pa.large_string()))
        if sum(map(len, self._hashes)) > 2 * len(self._hashes[0]) + _AT_A_TIME:
            self.all()
        return hashes[codes]

    def all(self) -> _Named:
        hashes = np.concatenate(self._hashes)
        first = np.flatnonzero(~pd.Index(hashes).duplicated())
        first = first[hashes[first].argsort()]
        self._hashes, self._texts = [hashes[first]], [pa.concat_arrays(self._texts).take(first)]
        return _Named(pd.Index(self._hashes[0]), self._texts[0])


class _Reader:
    """Turns the cells of whole rows into numbers, and counts the rows that have a gap."""

    def __init__(self, settings: ReadSettings, times: Times) -> None:
        self._settings, self._times = settings, times
        self.groups, self.cells = _Names(), _Names()
        self.item_ids = IdColumn(lists=True, written_lists=settings.cells == "session")
        self.group_ids = IdColumn(lists=False, written_lists=False)
        self.gaps: dict[str, LeftOut] = {}
        """By the first column in which they have one."""
        self.digests: list[int] = []
        self.telling: set[int] = set()
        """The keys of time that are worth sorting by. Most remainders are all zero."""

    def batches(self, sources: Sequence[Source]) -> Iterator[pa.Table]:
        for file, source in enumerate(sources):
            digest = 0
            for batch in self._batches(source):
                columns, has = self._columns(batch, source)
                whole = has.all(0)
                self._count_gaps(batch, has, source)
                if whole.any():
                    columns = columns if whole.all() else [cells.filter(whole) for cells in columns]
                    table = self._numbers(columns, batch.numbers[whole], source)
                    digest += int(table["keys"].sum())
                    yield pa.table(table | {"places": batch.numbers[whole] + (file << LINE_BITS)})
            self.digests.append(digest % 2**64)

    def _count_gaps(self, batch: Batch, has: np.ndarray, source: Source) -> None:
        """A row without any value is no event, and is not counted."""
        lacking = np.flatnonzero(has.any(0) & ~has.all(0))
        columns = has[:, lacking].argmin(0)
        for column in np.unique(columns):
            name, rows = self._settings.columns[column], lacking[columns == column]
            cause = f"have no {name!r}"
            if name != self._settings.field:
                cause += ", or one that stands for none, such as NULL or a UUID of zeros"
            example = f"{source.place(batch.numbers[rows[0]])} has no {name!r}"
            before = self.gaps.get(name, LeftOut(0, cause, example))
            self.gaps[name] = before._replace(rows=before.rows + len(rows))

    def _batches(self, source: Source) -> Iterator[Batch]:
        if self._settings.has_events:
            return source.batches(self._settings.columns)
        lines = documents_of(source, self._settings.field)
        return batched((line.line, [TAB.join([*line.symbols(), ""])]) for line in lines)

    def _columns(self, batch: Batch, source: Source) -> tuple[list[pa.Array], np.ndarray]:
        """The tidied columns, and `[columns, rows]` whether each cell has a value."""
        columns, has = [], []
        for name, cells in zip(self._settings.columns or [""], batch.columns, strict=True):
            is_field, is_time = name == self._settings.field, name in self._settings.time_columns
            ids = self.item_ids if is_field else self.group_ids
            try:
                if not self._settings.has_events:
                    column = pa.array(cells).dictionary_encode()
                elif is_time:
                    column = time_cells(cells)
                else:
                    column = ids.read(cells, is_csv=source.format == DELIMITED)
            except BadCell:
                is_float = isinstance(cells, pa.FloatingPointArray)
                values = np.asarray(cells) if is_float else python_cells(cells)
                for number, cell in zip(batch.numbers, values, strict=True):
                    try:
                        time_cell(cell) if is_time else ids.tidy(cell)
                    except BadCell as error:
                        raise source.refusal(number, name, error) from None
                raise
            texts = column if is_time else column.dictionary
            is_gap = np.asarray(texts.is_null(nan_is_null=True))
            if texts.type in (pa.string(), pa.large_string()):
                pattern = "^$" if is_field else NOBODY
                is_gap = is_gap | np.asarray(
                    pc.match_substring_regex(texts, pattern).fill_null(True)
                )
            columns.append(column)
            has.append(~is_gap if is_time else ~is_gap[column.indices.to_numpy()])
        return columns, np.stack(has)

    def _numbers(
        self, columns: list[pa.Array], lines: np.ndarray, source: Source
    ) -> dict[str, np.ndarray]:
        cells, *times = columns
        one_group = partial(pa.DictionaryArray.from_arrays, np.zeros(len(lines), np.int8), [""])
        groups = self.groups.hashes(times.pop(0) if self._settings.group else one_group())
        items = self.cells.hashes(cells)
        moments = self._times.keys(times, lambda at: source.place(lines[at]))
        keys = mixed(groups, items)
        for at, moment in enumerate(moments):
            keys = mixed(keys, moment)
            if not at or moment.any():
                self.telling.add(at)
        table = {"groups": groups, "items": items, "keys": keys}
        return table | {f"time{at}": moment for at, moment in enumerate(moments)}
