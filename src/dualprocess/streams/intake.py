"""What a fit takes from its files: the events that are new to it, and those that may be scored.

Whatever would give a wrong model or flatter its score is refused here, before a folder is made.
"""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..common.errors import InputError
from ..common.progress import warn
from ..corpora.clocks import time_text
from ..corpora.config import DEFAULT_FIELD
from ..corpora.copies import equal_to_last, is_sorted_by_id
from ..corpora.events import Events, read_events
from ..corpora.habits import COLUMN_FLAGS, READING_FLAGS, Remembered
from ..corpora.ids import LeadingZeros
from ..corpora.sorting import place_text
from .counts import Counts
from .group_names import names_in, saved_names
from .log import EventLog, Histories
from .model import ItemNumbers, TwoPaths
from .reading import NewEvents, new_events
from .scorer import Scorer
from .settings import FitSettings
from .timing import end_of, is_early, is_stale
from .weights import Weights

_ASKED_FROM = 200
"""An update of fewer events is read as the model's own were, however many of them are tied."""


@dataclass
class Intake:
    settings: FitSettings
    """With the flags that an old model or the cells have settled."""
    model: TwoPaths
    """Its log ends with the new events, which it has not counted."""
    dev: NewEvents | None
    held_out: Histories | None
    """Of `--dev` or of an update. A first fit scores its own latest tenth."""
    has_stale: bool
    """Some events of an update belong to the model's past."""
    group_names: dict[str, Any]
    facts: dict[str, Any]
    """For the page."""


def take(
    settings: FitSettings, frame: pd.DataFrame | None, old: TwoPaths | None, old_folder: Path | None
) -> Intake:
    """Read the events of a first fit, or of an update of the `old` model in its results folder."""
    then = Remembered.of(old.columns) if old else Remembered()
    names, earlier = (old.names, old.log) if old else (ItemNumbers(), EventLog.empty())
    if old:
        settings = _read_as_before(settings, then)
    events = read_events(
        settings, frame=frame, quiet=settings.quiet, known=names.numbers, habits=then.habits
    )
    _refuse_gaps(events)
    _check_ties(events, settings, is_update=bool(old))
    LeadingZeros(names.names).check(events.item_names, names.numbers)
    if settings.has_events:
        settings = replace(settings, cells=events.cells)
    habits = then.habits.then(events.habits) if old and "habits" in old.columns else events.habits
    columns = {name: getattr(settings, name) for name in COLUMN_FLAGS + READING_FLAGS}
    columns["habits"] = habits.encoded()

    by_line, has_baskets = not settings.has_events, settings.ties == "basket"
    new = new_events(events, ~events.held_out, names, earlier, by_line=by_line)
    names.extend(new.names)
    log = earlier + new.log
    stale = _stale_events(earlier, new.log) if old else 0
    dev, held_out, early = None, None, 0
    if settings.dev:
        dev = new_events(events, events.held_out, names, log, by_line=by_line)
        held_out, early = _later_histories(log, dev.log, has_baskets)
        _check_dev(dev, held_out, early, log, events)
    elif old:
        held_out, early = _later_histories(earlier, new.log, has_baskets)
    if old:
        model = replace(old, log=log, columns=columns)
    else:
        parts = Weights(), Counts.empty(len(log)), Scorer(1, 1)
        model = TwoPaths(names, log, *parts, log.typical_gap(), 0.5, columns)
    facts = {
        "rows": events.rows,
        "left_out": [{"rows": one.rows, "cause": one.cause} for one in events.left_out],
        "already_held": new.held,
        "dev_held": dev.held if dev else 0,
        "early": early,
        "baskets": has_baskets,
        "order": _order(settings, events),
        "tied": 0 if has_baskets else int(events.tied.sum()),
    }
    groups = (saved_names(old_folder) if old_folder else {}) | names_in(events)
    return Intake(settings, model, dev, held_out, stale > 0, groups, facts)


def _read_as_before(settings: FitSettings, then: Remembered) -> FitSettings:
    if settings.columns == [DEFAULT_FIELD]:
        settings = then.columns_for(settings)
    settings = then.reading_for(settings)
    if (settings.ties == "basket") != (then.flags.ties == "basket"):
        learnt = "baskets" if then.flags.ties == "basket" else "single events"
        raise InputError(
            f"the model in {settings.update} predicts {learnt}, and an update cannot change that; "
            "read the new events as the old ones were, or fit again from the start"
        )
    return settings


def _order(settings: FitSettings, events: Events) -> str:
    """What gave the events their order."""
    if settings.order:
        return "newest first" if events.habits.newest_first else "times"
    return "rows" if settings.has_events else "lines"


def _refuse_gaps(events: Events) -> None:
    gaps = [one for one in events.left_out if not one.is_copy]
    if (count := sum(one.rows for one in gaps)) > events.rows / 2:
        most = max(gaps)
        raise InputError(
            f"most rows would be left out, {count:,} of {events.rows:,}: {most.rows:,} "
            f"{most.cause}. {most.example}. Choose other columns, or remove those rows if the "
            "rest is what you mean"
        )


def _check_ties(events: Events, settings: FitSettings, *, is_update: bool) -> None:
    """Ask what events of one time are, if most are such. No shuffle is right for both answers."""
    if not settings.order or settings.ties in ("basket", "random"):
        return
    follows = equal_to_last(events.groups) & equal_to_last(events.ticks)
    if settings.ties == "rows":
        if is_sorted_by_id(np.cumsum(~follows), events.items, events.item_names):
            raise InputError(
                f"in {events.sources[0].file}, a group's rows of one time are sorted by their ids, "
                "so --ties rows would take that order for skill; give --ties basket, or --ties "
                "random if they are single events whose order is lost"
            )
        return
    cells = (~equal_to_last(events.places)).sum()
    if cells < len(events) and cells < 1.5 * (events.groups[-1] + 1):
        return  # Most groups are one session, in order, in one cell.
    share = (follows | np.append(follows[1:], False)).mean()
    if share > 0.5 and (len(events) >= _ASKED_FROM or not is_update):
        raise InputError(
            f"{share:.0%} of the events have the same time as another of their group. If those are "
            "bought or chosen together, give --ties basket, and the next basket is predicted. If "
            "the times are just coarse and the rows are in their true order, give --ties rows"
        )
    events.warn_of_ties()


def _stale_events(earlier: EventLog, new: EventLog) -> int:
    """How many events of an update belong to the model's past. It is refused if most do."""
    count = int(is_stale(earlier, new).sum())
    if count > max(len(new) / 2, len(earlier) / 1_000):
        raise InputError(
            f"{count:,} of the {len(new):,} new events are older than those that the model ends "
            f"with, at {time_text(end_of(earlier))}. --update is for later events; fit again from "
            "the start, with all files after --text"
        )
    return count


def _later_histories(log: EventLog, new: EventLog, has_baskets: bool) -> tuple[Histories, int]:
    """The histories of the `new` events, less the early ones; and how many those are."""
    events, start, stop = log.continued_by(new, baskets=has_baskets)
    histories = events.histories(start, stop)
    early = is_early(log, new)[events.clock[histories.ends] - start]
    return histories[~early], int(early.sum())


def _check_dev(
    dev: NewEvents, held_out: Histories, early: int, log: EventLog, events: Events
) -> None:
    if not len(dev.log):
        raise InputError("every event of --dev is one that the model learns from; give later ones")
    if not len(held_out) and not early:
        raise InputError("no event of --dev follows another of its line or group")
    if early > len(held_out):
        last = np.flatnonzero(~events.held_out)[events.ticks[~events.held_out].argmax()]
        raise InputError(
            f"{early / (early + len(held_out)):.0%} of --dev is older than the end of --text, at "
            f"{time_text(end_of(log))} ({place_text(events.sources, events.places[last])}), so the "
            "model would have learnt from its future; cut both at one time, or leave out --dev"
        )
    if early:
        warn(f"{early:,} events of --dev precede the end of --text, so are not scored.")
