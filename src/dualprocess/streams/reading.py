"""From the events that `corpora` reads to a log in a model's own numbers."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ..corpora.events import Events
from .log import EventLog
from .model import ItemNumbers


class NewEvents(NamedTuple):
    log: EventLog
    names: list[str]
    """Of the items that had no number."""
    is_held: np.ndarray
    """Which of them the earlier log has already."""


def numbered(
    events: Events, chosen: np.ndarray, names: ItemNumbers, earlier: EventLog, *, by_line: bool
) -> NewEvents:
    """The `chosen` events in order of time, to follow the `earlier` ones."""
    order = np.flatnonzero(chosen)
    order = order[np.argsort(events.ticks[order], kind="stable")]
    codes, used = pd.factorize(events.items[order])
    numbers, new_names = names.number(events.item_names[code] for code in used.tolist())
    groups = events.groups[order].astype(np.int64)
    if events.group_names is not None:  # Only a hash of a user's name is saved.
        hashes = pd.util.hash_array(events.group_names.to_numpy(object), categorize=False)
        groups = ~(hashes >> np.uint64(1)).astype(np.int64)[groups]  # Negative, unlike a line's.
    elif by_line or events.groups.any() or events.cells == "session":
        groups += earlier.last_line + 1
    times = np.full(len(order), np.nan) if events.times is None else events.times[order]
    log = EventLog(np.array(numbers, np.int32)[codes], groups, times, events.keys[order])
    return NewEvents(log, new_names, earlier.holds(log, by_line=by_line))
