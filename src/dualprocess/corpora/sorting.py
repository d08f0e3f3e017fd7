"""The rows of tables of events as numbers, sorted by group and time: on disk, if they are many."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import NamedTuple

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..common.errors import InputError
from ..common.progress import Progress, warn
from .cells import NO_VALUE, NUMBER_LIKE, BadCell, cell_symbol, id_text, listed
from .columns import Batch, Column
from .config import ReadSettings
from .documents import documents_of
from .symbols import TAB
from .tables import Source, batched, python_cells
from .times import Times

LINE_BITS = 40
"""A row's `place` is the number of its file, followed by so many bits for its line."""
MISSING = {"", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "(null)", "None", NO_VALUE}
MISSING |= {"NaN", "nan", "NaT", "-", "undefined", "(not set)", "#REF!", "#VALUE!", "#DIV/0!"}
_NEEDS_CARE = rf"[^ -~]|^[ \[({{\\]| $|^{NUMBER_LIKE}$"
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


class Sorted(NamedTuple):
    rows: Rows
    group_names: pa.Array
    cells: pa.Array
    """What the codes in `rows.items` stand for. A list in a cell has a tab after each id."""
    digests: list[int]
    """Equal for files with the same rows."""


def sort_rows(
    sources: Sequence[Source], settings: ReadSettings, *, by_rows: bool, quiet: bool
) -> Sorted:
    """Rows of one time are sorted `by_rows`, or else by key, the last of equal ones first."""
    times = Times(settings.time_columns, settings.time_format)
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
        for warning in reader.warnings:
            warn(warning)
        if not count:
            raise InputError(f"{sources[0].file} holds no events")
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
    return Sorted(rows, groups.texts, cells.texts, reader.digests)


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
        self.warnings: list[str] = []
        self.digests: list[int] = []
        self.telling: set[int] = set()
        """The keys of time that are worth sorting by. Most remainders are all zero."""

    def batches(self, sources: Sequence[Source]) -> Iterator[pa.Table]:
        for file, source in enumerate(sources):
            gaps, first_gap, digest = 0, "", 0
            for batch in self._batches(source):
                columns, has = self._columns(batch, source)
                whole = has.all(0)
                lacking = np.flatnonzero(has.any(0) & ~whole)
                if len(lacking) and not gaps:
                    name = self._settings.columns[has[:, lacking[0]].argmin()]
                    first_gap = f"{source.place(batch.numbers[lacking[0]])} has no {name!r}"
                gaps += len(lacking)
                if whole.any():
                    columns = columns if whole.all() else [cells.filter(whole) for cells in columns]
                    table = self._numbers(columns, batch.numbers[whole], source)
                    digest += int(table["keys"].sum())
                    yield pa.table(table | {"places": batch.numbers[whole] + (file << LINE_BITS)})
            self.digests.append(digest % 2**64)
            if gaps:
                self.warnings.append(
                    f"{first_gap}. Rows with an empty cell, or with one such as NA or NULL for "
                    f"a group or a time, are left out: {gaps:,} in this file."
                )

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
            tidy = _ids if is_field else id_text
            try:
                if not self._settings.has_events:
                    column = pa.array(cells).dictionary_encode()
                else:
                    column = _time_cells(cells) if is_time else _id_cells(cells, tidy)
            except BadCell:
                is_float = isinstance(cells, pa.FloatingPointArray)
                values = np.asarray(cells) if is_float else python_cells(cells)
                for number, cell in zip(batch.numbers, values, strict=True):
                    try:
                        _time_text(cell) if is_time else tidy(cell)
                    except BadCell as error:
                        raise source.refusal(number, name, error) from None
                raise
            texts = column if is_time else column.dictionary
            is_gap = np.asarray(texts.is_null(nan_is_null=True))
            if texts.type in (pa.string(), pa.large_string()):
                missing = [""] if is_field else list(MISSING)
                is_gap = is_gap | np.asarray(pc.is_in(texts, pa.array(missing, texts.type)))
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


def _ids(cell: object) -> str:
    if (elements := listed(cell)) is None:
        return id_text(cell)
    return "".join(f"{text}{TAB}" for text in map(id_text, elements) if text)


def _id_cells(cells: Column, tidy: Callable[[object], str]) -> pa.DictionaryArray:
    """As `tidy` leaves them. It is called only on the distinct cells that it might change."""
    if not isinstance(cells, pa.Array):
        with suppress(pa.ArrowException, UnicodeError, OverflowError):
            kinds = set(map(type, cells)) - {type(None)}
            cells = pa.array(cells) if kinds in ({str}, {int}) else cells
    if isinstance(cells, pa.DictionaryArray):
        cells = cells.dictionary_decode()
    if isinstance(cells, pa.FloatingPointArray):
        codes, distinct = pd.factorize(np.asarray(cells), use_na_sentinel=False)
        return pa.DictionaryArray.from_arrays(codes, pa.array(map(tidy, distinct), pa.string()))
    if not isinstance(cells, pa.StringArray | pa.LargeStringArray | pa.lib.IntegerArray):
        return pa.array(map(tidy, python_cells(cells)), pa.string()).dictionary_encode()
    coded = cells.dictionary_encode(null_encoding="encode")
    texts = coded.dictionary.cast(pa.string()).fill_null("")
    odd = pc.match_substring_regex(texts, _NEEDS_CARE)
    tidied = pa.array(map(tidy, texts.filter(odd).to_pylist()), pa.string())
    return pa.DictionaryArray.from_arrays(coded.indices, pc.replace_with_mask(texts, odd, tidied))


def _time_cells(cells: Column) -> pa.Array:
    """Numbers, timestamps or text."""
    if isinstance(cells, pa.DictionaryArray):
        cells = cells.dictionary_decode()
    if isinstance(cells, pa.Date32Array | pa.Date64Array):
        return cells.cast(pa.timestamp("ms"))
    if isinstance(cells, pa.lib.DurationArray):
        return cells.cast(pa.int64())
    if isinstance(cells, pa.lib.IntegerArray | pa.FloatingPointArray | pa.TimestampArray):
        return cells
    if not isinstance(cells, pa.StringArray | pa.LargeStringArray):
        cells = pa.array(map(_time_text, python_cells(cells)), pa.string())
    return pc.utf8_trim_whitespace(cells.cast(pa.string()))


def _time_text(cell: object) -> str:
    if isinstance(cell, float):
        return str(cell)  # With its `.0`, which shows that 1.234 beside it is a fraction.
    return cell.isoformat() if hasattr(cell, "isoformat") else cell_symbol(cell)
