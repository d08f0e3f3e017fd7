"""How the times of later events stand to those of a model's log."""

import numpy as np
from numpy import ndarray

from ..corpora.clocks import unix_unit, wrong_clocks
from .log import EventLog, opens

_RECENT = 0.98
"""An event that is older than this share of a log belongs to its past, and is not just late."""


def in_unit_of(usual: float, times: ndarray) -> ndarray | None:
    """`times` in the unit of a log whose `usual` time that is.

    None if only one of them is a Unix time or a date, so that they cannot be compared.
    """
    if np.isnan(usual) or not len(times):
        return times
    middle = float(times[len(times) // 2])
    wanted, found = unix_unit(usual), unix_unit(middle)
    if wanted and found:
        return times * (wanted // found) if wanted >= found else times / (found // wanted)
    if (wanted or found) and not 0.1 < abs(middle / (usual or 1)) < 10:
        return None
    return times


def end_of(log: EventLog) -> float:
    """The time of the last event whose clock was right. NaN without times."""
    return float(log.times[~wrong_clocks(log.times)].max()) if log.is_timed else np.nan


def is_early(log: EventLog, new: EventLog) -> ndarray:
    """Which `new` events happened before the end of the `log`, which so holds their future."""
    if not _counts_within_groups(log):
        return new.times < end_of(log)
    order = np.lexsort((-log.times, log.groups))
    lasts = log[order[opens(log.groups[order])]]
    places = np.searchsorted(lasts.groups, new.groups).clip(max=len(lasts) - 1)
    return (lasts.groups[places] == new.groups) & (new.times < lasts.times[places])


def is_stale(log: EventLog, new: EventLog) -> ndarray:
    """Which `new` events are so early that they must not pass for the newest."""
    return is_early(log, new) & (new.times < np.quantile(log.times, _RECENT))


def _counts_within_groups(log: EventLog) -> bool:
    """Whether times are no common clock, but such as each customer's number of orders."""
    if not log.is_timed or log.times.min() not in (0, 1):
        return False
    groups = len(np.unique(log.groups))
    return groups >= 10 and len(np.unique(log.groups[log.times == log.times.min()])) > 0.95 * groups
