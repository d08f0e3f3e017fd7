"""Counting events while a model serves. One call with many has the effect of many with one."""

from collections import deque
from dataclasses import replace

import numpy as np

from .log import EventLog, GroupedEvents, Histories, opens
from .model import TwoPaths
from .ragged import occurrence
from .scorer import matching_shift

_EVERY, _PROBES = 25, 100
"""One event in so many is predicted before it is counted, and so many of those are remembered."""


class Observer:
    """Counts events, and keeps the chance of a new item in step with how often one comes.

    The scorer has learnt on a model that lags behind. One that observes meets far fewer new items.
    """

    def __init__(self, model: TwoPaths) -> None:
        self._model, self._observed = model, 0
        self._were_new = deque[bool](maxlen=_EVERY * _PROBES)
        self._chances = deque[float](maxlen=_PROBES)

    def add(self, earlier: EventLog, fresh: EventLog, *, timed: bool) -> None:
        """Count the `fresh` events, whose groups' `earlier` ones are context.

        Times that are not `timed` only give the order.
        """
        both, done = earlier + fresh, len(earlier)
        runs = len(earlier) + np.flatnonzero(opens(fresh.groups))
        first = len(earlier) + (-self._observed - 1) % _EVERY
        for probed in range(first, len(both), _EVERY)[-_PROBES:]:
            start = int(runs[np.searchsorted(runs, probed, "right") - 1])
            self._count(both[:done], both[done:start])
            done = start
            self._probe(both[:probed], both[probed : probed + 1], timed)
        self._count(both[:done], both[done:])
        self._observed += len(fresh)

    def _continued(self, earlier: EventLog, fresh: EventLog) -> tuple[GroupedEvents, int, int]:
        return earlier.continued_by(fresh, baskets=self._model.has_baskets)

    def _count(self, earlier: EventLog, fresh: EventLog) -> None:
        if not len(fresh):
            return
        counts, (events, start, stop) = self._model.counts, self._continued(earlier, fresh)
        is_new = (fresh.items >= len(counts)) & (occurrence(fresh.items.astype(np.int64)) == 0)
        targets = np.sort(events.clock[events.histories(start, stop).answers[1]]) - start
        self._were_new.extend(is_new[targets[targets >= 0]][-_EVERY * _PROBES :].tolist())
        counts.add(events, start, stop, live=True)

    def _probe(self, earlier: EventLog, event: EventLog, timed: bool) -> None:
        """Note the scorer's own chance that `event` is new, and set the model's shift anew."""
        model, (events, _, stop) = self._model, self._continued(earlier, event)
        history: Histories = events.histories(0, stop)[-1:]
        if not timed:
            history = replace(history, times=np.full(len(history.times), np.nan))
        model.new_shift = 0.0
        self._chances.append(model.rank(history, 1).new[0] if len(history) else np.nan)
        chances = np.array(self._chances)
        chances = chances[~np.isnan(chances)]
        if len(chances) and self._were_new:
            events_seen = np.resize(chances, len(self._were_new))
            model.new_shift = matching_shift(events_seen, np.array(self._were_new))
