"""From the events that `corpora` reads to a log in a model's own numbers, and on its clock."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..common.errors import InputError
from ..corpora.clocks import time_text
from ..corpora.events import Events
from .holding import not_held
from .log import EventLog
from .model import ItemNumbers
from .timing import in_unit_of


class NewEvents(NamedTuple):
    log: EventLog
    """Those that the earlier log does not hold."""
    names: list[str]
    """Of the items that had no number."""
    held: int
    """How many others it holds."""


def group_hashes(names: Sequence[str] | pd.Index) -> np.ndarray:
    """What stands for each group's name in a log. It is negative, unlike the number of a line."""
    hashes = pd.util.hash_array(np.asarray(names, object), categorize=False)
    return ~(hashes >> np.uint64(1)).astype(np.int64)


def numbered(
    events: Events, chosen: np.ndarray, names: ItemNumbers, earlier: EventLog, *, by_line: bool
) -> tuple[EventLog, list[str]]:
    """The `chosen` events in order of time, to follow the `earlier` ones; and their new items."""
    order = np.flatnonzero(chosen)
    order = order[np.argsort(events.ticks[order], kind="stable")]
    codes, used = pd.factorize(events.items[order])
    numbers, new_names = names.number(events.item_names[code] for code in used.tolist())
    groups = events.groups[order].astype(np.int64)
    if events.group_names is not None:
        groups = group_hashes(events.group_names)[groups]
    elif by_line or events.groups.any() or (events.cells == "session" and not events.tied.any()):
        groups += earlier.last_line + 1
    times = np.full(len(order), np.nan)
    if events.times is not None:
        if (converted := in_unit_of(earlier.usual_time, events.times[order])) is None:
            raise InputError(
                f"{events.sources[0].file} has times such as {time_text(events.times[order[0]])}, "
                f"and the model's are such as {time_text(earlier.usual_time)}; write them as the "
                "model's were written, or fit again from the start"
            )
        times = converted
    return EventLog(
        np.array(numbers, np.int32)[codes], groups, times, events.keys[order]
    ), new_names


def new_events(
    events: Events, chosen: np.ndarray, names: ItemNumbers, earlier: EventLog, *, by_line: bool
) -> NewEvents:
    """Those of the `chosen` events that the `earlier` log does not hold, in whatever form."""
    log, new_names = numbered(events, chosen, names, earlier, by_line=by_line)
    fresh = not_held(earlier, log, by_line=by_line)
    return NewEvents(fresh, new_names, len(log) - len(fresh))
