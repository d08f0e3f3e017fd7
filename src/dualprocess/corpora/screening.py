"""Faults of an export that show once its rows are sorted: in its times, groups and direction."""

from collections.abc import Sequence

import numpy as np
import pyarrow.compute as pc

from ..common.errors import InputError
from .clocks import refuse_mixed_units, refuse_year_last, wrong_clocks
from .config import ReadSettings
from .copies import equal_to_last
from .sorting import LINE_BITS, Rows, Sorted, place_text
from .tables import Source

_MAYBE_NOBODY = (
    r"(?i)^\W*(0+|-[19]+|9{4,}|\?|anon|anonymous|guest|unknown|deleted|default|missing|empty|"
    r"blank|false|nobody|none|nil|null|n/?a|nan|undefined|"
    r"not.?set|not.?logged.?in|logged.?out|unauthenticated|unidentified|"
    r"d41d8cd98f00b204e9800998ecf8427e|e3b0c44298fc1c149afbf4c8996fb924\w+)([ _-]?user)?\W*$"
)
"""The long ones are the MD5 and SHA-256 of an empty text."""
_FEWEST_GROUPS, _OUTSIZED, _NEARLY_ALL = 10, 3, 0.9


def check_times(found: Sorted, sources: Sequence[Source]) -> None:
    """Refuse numbers that would put the events in a wrong order."""

    def where(at: int) -> str:
        return place_text(sources, found.rows.places[at])

    if not found.has_dates:
        refuse_mixed_units(found.rows.times, where)
        refuse_year_last(found.rows.times, where)


def without_strays(
    found: Sorted, settings: ReadSettings, sources: Sequence[Source], first_of_dev: int
) -> Sorted:
    """Without the rows of a group that stands for nobody, and those with a wrong clock."""
    if len(nobodies := _nobodies(found)):
        name = found.group_names[nobodies[0]].as_py()
        cause = f"have the {settings.group!r} {name!r}, which stands for nobody"
        advice = "It has far more rows than any other; if it is one real group, rename it"
        found = found.without(np.isin(found.rows.groups, nobodies), cause, advice)
    if settings.order:
        rows, is_wrong = found.rows, np.zeros(len(found.rows.times), bool)
        for part in (rows.places < first_of_dev, rows.places >= first_of_dev):
            is_wrong[part] = wrong_clocks(rows.times[part], are_dates=found.has_dates)
        if is_wrong.any():
            at = np.flatnonzero(is_wrong)[rows.places[is_wrong].argmin()]
            time = rows.times[at]
            shown = np.datetime64(int(time), "s") if found.has_dates else f"{time:.0f}"
            example = f"{place_text(sources, rows.places[at])} has the time {shown}"
            cause = "are so far in time from all others that their clock must be wrong"
            found = found.without(is_wrong, cause, example)
    return found


def _nobodies(found: Sorted) -> np.ndarray:
    """The groups with a name such as `0` or `guest`, which may be real, and far the most rows."""
    is_suspect = np.asarray(pc.match_substring_regex(found.group_names, _MAYBE_NOBODY))
    if not is_suspect.any() or (~is_suspect).sum() < _FEWEST_GROUPS:
        return np.zeros(0, int)
    sizes = np.bincount(found.rows.groups)
    return np.flatnonzero(is_suspect & (sizes > _OUTSIZED * sizes[~is_suspect].max()))


def oldest_first(found: Sorted, sources: Sequence[Source], *, as_given: bool) -> Sorted:
    """Under `--ties rows`, a file that is newest first has its rows of one time read backwards.

    A file whose times do not tell runs as the model's own did.
    """
    rows, count = found.rows, len(sources)
    files = rows.places >> LINE_BITS
    goes_on = equal_to_last(rows.groups)
    has_ties = np.bincount(files, goes_on & equal_to_last(rows.ticks), count) > 0
    written = rows.take(rows.places.argsort())
    within_groups = _falling_share(written.take(written.groups.argsort(kind="stable")), count)
    overall = _falling_share(written._replace(groups=np.zeros_like(written.groups)), count)
    is_open = np.isnan(within_groups)
    is_backwards = np.where(is_open, found.habits.newest_first, within_groups >= _NEARLY_ALL)
    unclear = np.flatnonzero(is_open & has_ties & ~is_backwards & (overall >= _NEARLY_ALL))
    if len(unclear) and not as_given:
        raise InputError(
            f"{sources[unclear[0]].file} has its newest groups first, and no group has two times, "
            "so its rows may run either way; save it with the oldest event first"
        )
    found = found._replace(habits=found.habits._replace(newest_first=bool(is_backwards.any())))
    if not (is_backwards & has_ties).any():
        return found
    lines = np.where(is_backwards[files], -rows.places, rows.places)
    return found._replace(rows=rows.take(np.lexsort((lines, files, rows.ticks, rows.groups))))


def _falling_share(rows: Rows, count: int) -> np.ndarray:
    """For each file: of the changes of time from a group's row to its next, the share that fall.

    NaN if there is none.
    """
    files = rows.places >> LINE_BITS
    steps = np.flatnonzero(
        equal_to_last(rows.groups) & equal_to_last(files) & ~equal_to_last(rows.ticks)
    )
    falls = np.bincount(files[steps], rows.ticks[steps] < rows.ticks[steps - 1], count)
    changes = np.bincount(files[steps], minlength=count)
    return np.divide(falls, changes, out=np.full(count, np.nan), where=changes > 0)
