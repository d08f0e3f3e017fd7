"""Answering requests from a fit's model, and counting new events while it runs."""

import threading
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..common.answers import Answer
from ..corpora.config import ReadSettings
from ..corpora.queries import Query
from ..corpora.symbols import line_ids, splitter
from .log import EventLog, Histories
from .model import TwoPaths
from .ragged import spread

if TYPE_CHECKING:
    from ..corpora.events import Events


class StreamPredictor:
    """Threads may share one: they take turns."""

    def __init__(self, folder: Path) -> None:
        self._model = TwoPaths.load(folder)
        self._split = splitter(self.symbols)
        self._lock = threading.Lock()
        self._model.embeddings = self._model.weights.frozen(
            self._model.counts
        )  # Before any observe.

    @property
    def symbols(self) -> Collection[str]:
        return self._model.names.numbers.keys()

    @property
    def columns(self) -> dict[str, Any]:
        return self._model.columns

    def answer(
        self,
        queries: Sequence[Query],
        top: int,
        exclude_seen: bool,
        allowed: Collection[str] | None,
    ) -> list[Answer]:
        lines = [line_ids(query.line, self._split, self.symbols) for query in queries]
        sizes = np.array([len(line) for line in lines], np.int64)
        times, ends = np.full(sizes.sum(), np.nan), np.cumsum(sizes)
        for query, end in zip(queries, ends, strict=True):
            if query.times is not None:
                times[end - len(query.times) : end] = query.times
        with self._lock:
            known = self._model.names
            numbers, new = known.number(chain.from_iterable(lines))
            histories = Histories(np.array(numbers, np.int64), times, ends - sizes, ends)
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
        """Only the `last` events of each line are counted, if that is given."""
        lines = [line_ids(query.line, self._split, self.symbols) for query in queries]
        sizes = np.array([len(line) for line in lines], np.int64)
        owners, places = spread(sizes)
        with self._lock:
            numbers, new = self._model.names.number(chain.from_iterable(lines))
            items = np.array(numbers, np.int32)
            is_new = places >= (sizes[owners] - last if last else 0)
            is_new |= items >= len(self._model.counts)  # An item is known once it is counted.
            log = EventLog(
                items, owners, np.full(len(items), np.nan), np.zeros(len(items), np.uint64)
            )
            clock = np.argsort(np.argsort(is_new, kind="stable"))
            self._name(new)
            self._model.counts.add(
                replace(log.sequences(), clock=clock), int((~is_new).sum()), len(log)
            )

    def _name(self, new: list[str]) -> None:
        self._model.names.extend(new)
        if any(" " in name for name in new):
            self._split = splitter(self.symbols)

    def observe_events(self, events: "Events", settings: ReadSettings) -> None:
        """A group goes on where it stopped, and an event that the model holds counts once."""
        from .reading import numbered  # Lines need no pandas.

        model, every = self._model, np.ones(len(events), bool)
        with self._lock:
            new = numbered(events, every, model.names, model.log, by_line=not settings.has_events)
            fresh = new.log[~new.is_held]
            self._name(new.names)
            model.counts.add(*model.log.continued_by(fresh))
            model.log += fresh


def _rounded(chances: np.ndarray) -> np.ndarray:
    """To six digits."""
    scales = 10 ** (5 - np.floor(np.log10(np.maximum(chances, 1e-300))))
    return np.round(chances * scales) / scales
