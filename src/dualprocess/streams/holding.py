"""Which new events a model holds already, however they were exported this time."""

import math
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy import ndarray

from ..corpora.clocks import unix_unit
from .log import EventLog, hashed, opens
from .ragged import distinct, locate, occurrence, spread

_SCALES = [1000.0**power for power in (0, 1, -1, 2, -2, 3, -3)]
_FEWEST, _NEARLY_ALL, _MOST_VOTES = 10, 0.8, 20_000
_RUN = 6
"""So many items in a row tell an event from others, where its own item does not."""


class _Grid(NamedTuple):
    """Old and new times as whole ticks of the coarser of their clocks."""

    old: ndarray
    new: ndarray
    tick: float
    is_rounded: bool
    """The other clock is finer."""

    def overlap(self, offset: int) -> ndarray:
        """Which new times lie among the old ones, once `offset` is taken off."""
        return (self.new - offset >= self.old.min()) & (self.new - offset <= self.old.max())


def held_as_they_are(log: EventLog, new: EventLog, *, by_line: bool) -> ndarray:
    """Which of the `new` events are in the `log`, written in the same way.

    With times, an event is known by its group, time and item. Without, a line or a row may
    well happen again, so only a run of them that is too long for chance is taken as a copy.
    """
    if not len(log) or not len(new):
        return np.zeros(len(new), bool)
    if new.is_timed:
        old = log[log.times >= new.times.min()]
        # Keys change with the unit of time. But at the log's last time only they can tell
        # a copy from a repeat, if a second column or the rows' order parts its events.
        by_keys = np.isin(new.keys, old.keys)
        what = [hashed(part.groups, part.items, part.times.view(np.int64)) for part in (old, new)]
        by_content = _one_to_one(*what)
        if by_keys.any() or not by_content.any():
            return by_keys | (by_content & (new.times < old.times.max(initial=-np.inf)))
        return by_content
    if by_line:
        (old_lines, _), (new_lines, sizes) = _lines(log), _lines(new)
        return np.repeat(_in_long_runs(old_lines, new_lines), sizes)
    return _in_long_runs(*(hashed(part.groups, part.items) for part in (log, new)))


def not_held(log: EventLog, new: EventLog, *, by_line: bool) -> EventLog:
    """The `new` events that are not in the `log`, even on another clock or in another order.

    If their clock is found to differ, they are put on the log's.
    """
    held = held_as_they_are(log, new, by_line=by_line)
    if not len(log) or held.all():
        return new[~held]
    is_timed = log.is_timed and new.is_timed
    if is_timed:
        held, new = _on_another_clock(log, new[~held])
        if held.any() or _is_repetitive(log):
            return new[~held]
    open_groups = np.flatnonzero(np.isin(new.groups, new.groups[~held]))
    order = open_groups[np.argsort(new.groups[open_groups], kind="stable")]
    old, fresh = log[np.argsort(log.groups, kind="stable")], new[order]
    again = _groups_from_their_start(old, fresh)
    held[order] |= again if is_timed or again.any() else _shuffled_lines(old, fresh)
    return new[~held]


def _is_repetitive(log: EventLog) -> bool:
    """Whether groups often repeat a pair of their own events, as those with a routine do."""
    old = log[np.argsort(log.groups, kind="stable")]
    pairs = hashed(old.groups[1:], old.items[:-1], old.items[1:])
    return len(distinct(pairs).keys) < _NEARLY_ALL * len(pairs)


def _on_another_clock(log: EventLog, new: EventLog) -> tuple[ndarray, EventLog]:
    """Look for a unit and an offset under which the events where both overlap are nearly all equal.

    Events that the log has just once vote on the offset, so a routine that repeats is no copy.
    The groups may have got other names too.
    """
    hour = 3_600 * (unix_unit(log.usual_time) or 0)
    for by_name in (True, False):
        old_what, new_what = (hashed(part.groups * by_name, part.items) for part in (log, new))
        old_voters, new_voters = _landmarks(log, new, by_name=by_name)
        could_be_held = np.isin(new.groups, log.groups) if by_name else np.ones(len(new), bool)
        for scale in _SCALES if len(old_voters) >= _FEWEST else ():
            grid = _on_one_grid(log.times, new.times / scale)
            offsets = _agreed_offsets(grid, old_voters, new_voters, hour)
            if not offsets:
                continue
            held, old_events = np.zeros(len(new), bool), hashed(old_what, grid.old)
            for offset in offsets:
                held |= _one_to_one(old_events, hashed(new_what, grid.new - offset))
            if held.sum() >= _NEARLY_ALL * (grid.overlap(offsets[0]) & could_be_held).sum():
                return held, replace(new, times=new.times / scale - offsets[0] * grid.tick)
    return np.zeros(len(new), bool), new


def _agreed_offsets(grid: _Grid, old_voters: ndarray, new_voters: ndarray, hour: int) -> list[int]:
    """The offset that nearly all voters agree on, followed by its slips. Empty if there is none."""
    old, new = grid.old[old_voters], grid.new[new_voters]
    values, counts = np.unique(new - old, return_counts=True)
    best = int(values[counts.argmax()])
    # Summer time moves some by another hour, and rounding by one tick.
    summer = round(hour / grid.tick)
    slips = product((0, summer, -summer), (0, 1, -1) if grid.is_rounded else (0,))
    offsets = [at for at in dict.fromkeys(best + sum(slip) for slip in slips) if at in values]
    agree = np.isin(new - old, offsets)
    if agree.sum() < max(_FEWEST, _NEARLY_ALL * grid.overlap(best)[new_voters].sum()):
        return []
    # On a grid so coarse that any two voters could swap their times, agreement shows nothing.
    swapped = np.random.default_rng(0).permutation(old[agree])
    return offsets if np.isin(new[agree] - swapped, offsets).mean() < _NEARLY_ALL else []


def _landmarks(log: EventLog, new: EventLog, *, by_name: bool) -> tuple[ndarray, ndarray]:
    """Pairs of an old and a new event with an item, or a run of items, that the log has once."""
    marks = []
    for part in (log, new):
        order = np.argsort(part.groups, kind="stable")
        items, groups = part.items[order], part.groups[order]
        is_whole = groups[_RUN - 1 :] == groups[: max(len(groups) - _RUN + 1, 0)]
        runs = _runs(items, _RUN)[is_whole] if len(items) >= _RUN else items[:0]
        places = np.r_[order, order[_RUN - 1 :][is_whole]]
        marks.append((hashed(part.groups[places] * by_name, np.r_[items, runs]), places))
    (old_marks, old_places), (new_marks, new_places) = marks
    found = distinct(old_marks)
    is_once = found.sums() == 1
    in_new, in_old = locate(found.keys[is_once], new_marks)
    step = len(in_new) // _MOST_VOTES + 1
    return old_places[found.first[is_once][in_old[::step]]], new_places[in_new[::step]]


def _on_one_grid(old: ndarray, new: ndarray) -> _Grid:
    largest = max(np.abs(old).max(), np.abs(new).max(), 1)
    fine = 10.0 ** math.floor(13 - math.log10(largest))  # A float holds that many digits exactly.
    whole = [np.round(times * fine).astype(np.int64) for times in (old, new)]
    steps = [int(np.gcd.reduce(times - times[0])) for times in whole]
    step = max(*steps, 1)
    is_rounded = steps[0] != steps[1] and min(steps) > 0
    return _Grid(whole[0] // step, whole[1] // step, step / fine, is_rounded)


def _shuffled_lines(old: EventLog, new: EventLog) -> ndarray:
    """The new groups that equal an old one, if far more do than the log itself repeats.

    Good and Turing: a fresh line equals one that was seen once about as often as the log's own
    lines belong to a pair. Long lines tell most, so each length is judged by itself.
    """
    (old_lines, old_sizes), (new_lines, new_sizes) = _lines(old), _lines(new)
    found = distinct(old_lines)
    seen = found.sums()[found.inverse]
    hits = np.isin(new_lines, old_lines[seen == 1])
    is_copy = len(old_lines) > 1 and np.array_equal(np.sort(old_lines), np.sort(new_lines))
    for shortest in (2, 4, 8):
        old_long, new_long = old_sizes >= shortest, new_sizes >= shortest
        chance = ((seen[old_long] == 2).sum() + 1) / (old_long.sum() + 1)
        expected = chance * new_long.sum()
        is_copy |= hits[new_long].sum() > min(3 * expected, (expected + new_long.sum()) / 2) + 5
    return np.repeat(_one_to_one(old_lines, new_lines) & is_copy, new_sizes)


def _groups_from_their_start(old: EventLog, new: EventLog) -> ndarray:
    """The events with which returning groups start as they did before, if nearly all of them do."""
    held = np.isin(_starts(new), _starts(old)) & (new.groups < 0)
    (old_names, old_sizes), (new_names, new_sizes) = (
        np.unique(part.groups, return_counts=True) for part in (old, new)
    )
    returning, places = locate(old_names, new_names)
    possible = np.minimum(new_sizes[returning], old_sizes[places]).sum()
    is_routine = len(np.unique(_lines(old)[0][places])) < len(places) / 2
    return held & (held.sum() >= max(2 * _FEWEST, _NEARLY_ALL * possible) and not is_routine)


def _one_to_one(old: ndarray, new: ndarray) -> ndarray:
    """Which of `new` are in `old`, where each old value stands for one new one."""
    return np.isin(hashed(new, occurrence(new)), hashed(old, occurrence(old)))


def _lines(log: EventLog) -> tuple[ndarray, ndarray]:
    """The hash and the length of each run of one group's events."""
    starts = np.flatnonzero(opens(log.groups))
    sizes = np.diff(starts, append=len(log))
    return hashed(np.add.reduceat(hashed(log.items, spread(sizes)[1]), starts)), sizes


def _starts(log: EventLog) -> ndarray:
    """For each event of a log that is sorted by group, a hash of its group up to there."""
    _, places = spread(_lines(log)[1])
    each = hashed(log.groups, log.items, places)
    sums, firsts = np.cumsum(each), np.arange(len(log)) - places
    return sums - sums[firsts] + each[firsts]


def _in_long_runs(old: ndarray, new: ndarray) -> ndarray:
    """Which of `new` lie in a long run that `old` has too, or repeat the very end of `old`."""
    sizes = distinct(old).sums()
    chance = min(float((sizes**2).sum()) / len(old) ** 2, 0.99)  # That two entries are alike.
    run = math.ceil(math.log(0.001 / len(old) / len(new)) / math.log(chance))
    run = min(run, len(old))
    copied = np.zeros(len(new), bool)
    if run <= len(new):
        starts = np.isin(_runs(new, run), _runs(old, run))
        copied = np.convolve(starts, np.ones(run)) > 0
    for size in range(1, min(run, len(new)) + 1):
        if np.array_equal(old[-size:], new[:size]):
            copied[:size] = True
    return copied


def _runs(values: ndarray, size: int) -> ndarray:
    return hashed(*(values[at : len(values) - size + 1 + at] for at in range(size)))
