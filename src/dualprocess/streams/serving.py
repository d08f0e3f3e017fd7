"""Answering requests from a fit's model, and counting new events while it runs."""

import pickle
import threading
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch

from ..common.answers import Answer
from ..common.errors import InputError
from ..corpora.habits import Habits, Remembered
from ..corpora.ids import TEXT, IdStyle, LeadingZeros, kind_of
from ..corpora.queries import Query
from ..corpora.symbols import line_ids, splitter
from .holding import held_as_they_are
from .log import BasketHistories, EventLog, Histories, opens
from .model import KnownNames, TwoPaths
from .observing import Observer
from .ragged import spread
from .timing import in_unit_of

if TYPE_CHECKING:
    from ..corpora.events import Events


class _Line(NamedTuple):
    """A query, with a value for each of its events."""

    ids: list[str]
    times: np.ndarray
    """On the model's clock, or NaN."""
    steps: np.ndarray
    """From 0: the number of its basket, or its own place."""


class StreamPredictor:
    """A fit's model in service. Threads may share one: they take turns."""

    def __init__(self, folder: Path) -> None:
        self._model = model = TwoPaths.load(folder)
        self._folder, self._then = folder.resolve().parent, Remembered.of(model.columns)
        self._split, self._zeros = splitter(self.symbols), LeadingZeros(self.symbols)
        self._observer, self._usual_time = Observer(model), model.log.usual_time
        self._observed_groups: dict[str, Any] = {}
        self.spellings = dict(self._then.habits.items.spellings)
        """Of the items whose names differ from how they were written."""
        self._lock = threading.Lock()
        with torch.autocast("cpu", enabled=False):
            model.embeddings = model.weights.frozen(model.counts)  # Before any is observed.

    def __getstate__(self) -> bytes:
        with self._lock:  # So that no event is half counted.
            return pickle.dumps(
                {name: part for name, part in vars(self).items() if name != "_lock"}
            )

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state), _lock=threading.Lock())

    @property
    def symbols(self) -> KnownNames:
        return KnownNames(self._model.names)

    @property
    def columns(self) -> dict[str, Any]:
        return self._model.columns

    def line_queries(self, lines: Iterable[Any]) -> list[Query]:
        """Queries for lines from Python, which note the type and the spelling of their ids."""
        lines = [list(line) if _is_list(line) else line for line in lines]
        ids = list(chain.from_iterable(line for line in lines if isinstance(line, list)))
        if self._model.has_baskets:
            ids = list(chain.from_iterable(one if self._is_basket(one) else [one] for one in ids))
        kind, numbers = kind_of(ids), self._model.names.numbers
        if kind in ("int", "float") and not self._has_numbers():
            kind = TEXT
        unknown = {one for one in ids if isinstance(one, str) and one not in numbers}
        spellings = {
            name: one for one in unknown for name in line_ids([one], str.split) if name != one
        }
        styles = Habits(items=IdStyle(kind, spellings))
        return [Query(line, styles=styles) for line in lines]

    def group_queries(self) -> Iterator[Query]:
        """A query for each group that the model holds, and can name."""
        from ..common.progress import warn  # Lines need neither rich nor pandas.
        from .group_names import saved_names
        from .reading import group_hashes

        with self._lock:
            log, spellings = self._model.log, saved_names(self._folder) | self._observed_groups
        if not spellings:
            raise InputError(
                "the model cannot name its groups: it was fitted without --group or by an earlier "
                "release, or data/groups.json is not beside it; give their events with --text"
            )
        events = log.sequences()
        groups, hashes = log.groups[events.clock], group_hashes(list(spellings))
        starts, stops = (np.searchsorted(groups, hashes, side) for side in ("left", "right"))
        if nameless := int(opens(groups).sum() - (stops > starts).sum()):
            warn(f"{nameless:,} groups of an earlier fit have no saved name, and get no answer.")
        habits, names = self._then.habits, self._model.names.names
        styles = habits._replace(groups=habits.groups._replace(spellings=spellings))
        for group, start, stop in zip(spellings, starts, stops, strict=True):
            if stop > start:
                ids = tuple(names[item] for item in events.items[start:stop].tolist())
                times = events.times[start:stop]
                yield Query(ids, group, None if np.isnan(times).any() else times, styles)

    def answer(
        self,
        queries: Sequence[Query],
        top: int,
        exclude_seen: bool,
        allowed: Collection[str] | None,
    ) -> list[Answer]:
        if not queries:
            return []
        lines = self._lines(queries)
        sizes = np.array([len(line.ids) for line in lines], np.int64)
        times, ends = np.concatenate([line.times for line in lines]), np.cumsum(sizes)
        with self._lock:
            known = self._model.names
            numbers, new = known.number(chain.from_iterable(line.ids for line in lines))
            parts = np.array(numbers, np.int64), times, ends - sizes, ends
            histories = Histories(*parts)
            if self._model.has_baskets:
                baskets = np.concatenate([line.steps for line in lines]) + np.repeat(
                    ends - sizes, sizes
                )
                histories = BasketHistories(*parts, baskets, queries[0].is_open)
            mask, count = None, len(known.names)
            if allowed is not None:
                mask = np.zeros(count + len(new), bool)
                mask[[known.numbers[name] for name in allowed if name in known.numbers]] = True
                mask[count:] = [name in allowed for name in new]
            found = self._model.rank(histories, top, exclude_seen=exclude_seen, allowed=mask)
        names, rows = known.names, (found.items, _rounded(found.chances), _rounded(found.new))
        return [
            {
                "next": [
                    {"token": names[item] if item < count else new[item - count], "probability": p}
                    for item, p in zip(items, chances, strict=True)
                    if p > 0
                ],
                "new": chance_of_new,
            }
            for items, chances, chance_of_new in zip(*(part.tolist() for part in rows), strict=True)
        ]

    def observe_lines(self, queries: Sequence[Query], last: int | None) -> None:
        """Count each line's events, or only its `last` ones."""
        if not queries:
            return
        lines = self._lines(queries)
        sizes = np.array([len(line.ids) for line in lines], np.int64)
        owners, places = spread(sizes)
        steps = np.concatenate([line.steps for line in lines]).astype(float)
        with self._lock:
            numbers, new = self._model.names.number(chain.from_iterable(line.ids for line in lines))
            log = EventLog(
                np.array(numbers, np.int32), owners, steps, np.zeros(len(steps), np.uint64)
            )
            is_fresh = places >= (sizes[owners] - last if last else 0)
            # An item is known once it is counted, so its first use is never mere context.
            unknown = np.flatnonzero(log.items >= len(self._model.counts))
            is_fresh[unknown[np.unique(log.items[unknown], return_index=True)[1]]] = True
            self._name(new, queries[0].styles)
            self._observer.add(log[~is_fresh], log[is_fresh], timed=False)

    def observe_events(self, events: "Events") -> None:
        """Count a table's events. A group goes on where it stopped, and a copy counts once."""
        from .group_names import names_in
        from .reading import numbered

        model, every = self._model, np.ones(len(events), bool)
        self._zeros.check(events.item_names, model.names.numbers)
        by_line = not self._then.flags.has_events
        with self._lock:
            log, new = numbered(events, every, model.names, model.log, by_line=by_line)
            fresh = log if by_line else log[~held_as_they_are(model.log, log, by_line=False)]
            self._name(new, events.habits)
            self._observer.add(model.log.of_groups(fresh), fresh, timed=True)
            model.log += fresh
            self._observed_groups |= names_in(events)

    def _name(self, new: list[str], styles: Habits) -> None:
        self._model.names.extend(new)
        spellings = styles.items.spellings
        self.spellings.update({name: spellings[name] for name in new if name in spellings})
        if any(" " in name for name in new):
            self._split = splitter(self.symbols)

    def _has_numbers(self) -> bool:
        return all(
            name.lstrip("-").replace(".", "").isdecimal() for name in islice(self.symbols, 20)
        )

    def _is_basket(self, entry: object) -> bool:
        is_id = isinstance(entry, tuple) and self._then.habits.items.kind == "tuple"
        return _is_list(entry) and not is_id

    def _lines(self, queries: Sequence[Query]) -> list[_Line]:
        lines = list(map(self._line, queries))
        names = set(chain.from_iterable(line.ids for line in lines))
        self._zeros.check(names, self._model.names.numbers)
        return lines

    def _line(self, query: Query) -> _Line:
        line, known = query.line, self._model.names.numbers
        if self._model.has_baskets and isinstance(line, list) and any(map(self._is_basket, line)):
            if not all(map(self._is_basket, line)):
                raise InputError("a line must be a list of ids, or a list of baskets, not of both")
            baskets = [ids for one in line if (ids := line_ids(one, self._split, known))]
            ids, steps = (
                list(chain.from_iterable(baskets)),
                spread(np.array(list(map(len, baskets)), int))[0],
            )
        else:
            ids = line_ids(line, self._split, known)
            steps = np.arange(len(ids))
            if self._model.has_baskets:
                steps = (
                    np.zeros_like(steps)
                    if query.times is None
                    else np.cumsum(opens(query.times)) - 1
                )
        times = None if query.times is None else in_unit_of(self._usual_time, query.times)
        times = np.full(len(ids), np.nan) if times is None else times
        if not self._model.has_baskets:
            return _Line(ids, times, steps)
        # A basket holds an item once.
        once = list(
            {pair: at for at, pair in enumerate(zip(steps.tolist(), ids, strict=True))}.values()
        )
        return _Line([ids[at] for at in once], times[once], steps[once])


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes)


def _rounded(chances: np.ndarray) -> np.ndarray:
    """To six digits."""
    scales = 10 ** (5 - np.floor(np.log10(np.maximum(chances, 1e-300))))
    return np.round(chances * scales) / scales
