"""The order in which a model learns.

The scorer must learn on events that neither the counts nor the weights have seen, or it trusts
them too much. So both start on the oldest events. Each later tenth first gives the scorer its
examples, and is then taken in.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from ..common.errors import InputError
from ..results.notes import read_checkpoint
from ..results.store import Store
from .counts import Counts
from .log import BasketHistories, GroupedBaskets, GroupedEvents, Histories
from .model import TwoPaths
from .scorer import FOR_BASKETS, FOR_EVENTS, Examples, Scorer
from .weights import Weights

EPOCHS, SCORER_EPOCHS = 5, 5
_FEWEST_TARGETS = 20
_CLOSED_TO_OPEN = 8
"""For so many examples of a next basket, the scorer gets one of the rest of an open one."""
_EXAMPLES_WANTED, _MOST_EXAMPLES, _MOST_TENTHS = 60_000, 50_000, 5
# The time of each kind of work for one target, where an epoch of the weights takes 1.
_EXAMPLE_COST, _SCORER_COST, SCORING_COST = 10, 3, 35


def cuts(events: GroupedEvents) -> list[int]:
    """Where the oldest events end, and each later tenth. A small log gives more of its tenths."""
    ends = events.histories(0, len(events.clock)).ends
    clocks = np.sort(events.clock[ends])
    has_baskets = isinstance(events, GroupedBaskets)
    if len(clocks) < _FEWEST_TARGETS and has_baskets:
        raise InputError(
            f"only {len(clocks)} baskets follow another of their group, and a fit needs "
            f"{_FEWEST_TARGETS}; --group must name the customer, not the order"
        )
    if len(clocks) < _FEWEST_TARGETS:
        raise InputError(
            f"only {len(clocks)} events follow another of their line or group, and a fit needs "
            f"{_FEWEST_TARGETS}; put a session on each line, or name a table's --field, --group "
            "and --order"
        )
    tenths = min(max(math.ceil(10 * _EXAMPLES_WANTED / len(clocks)), 2), _MOST_TENTHS)
    inner = clocks[len(clocks) * np.arange(10 - tenths, 10) // 10]
    if has_baskets:  # Those of one day stay on one side, unless there are too few days.
        times = np.sort(events.times)
        by_time = np.unique(np.searchsorted(times, times[inner]))
        inner = by_time if len(by_time) > 1 and by_time[0] > clocks[0] else inner
    return [*inner.tolist(), len(events.clock)]


def checkpoint_names(cuts: list[int]) -> list[str]:
    """All that a `Learner` may write for a log with these cuts."""
    return [f"weights-{cut}" for cut in cuts] + [f"scorer-{at}" for at in range(1, len(cuts))]


class Passes(NamedTuple):
    """Epochs over the new targets, each with a fresh draw of older ones, lest those be lost."""

    epochs: int
    new: int
    old: int

    @classmethod
    def of(cls, new: int, old: int, *, is_update: bool = False) -> "Passes":
        if not is_update:
            return cls(EPOCHS, new, min(new, old))
        # An update should be quick, so a large one makes fewer passes.
        return cls(min(max(old // (5 * new or 1), 2), EPOCHS), new, min(new // 2, old))

    @property
    def cost(self) -> int:
        return self.epochs * (self.new + self.old)


def fitting_cost(sizes: list[int], *, scorers: int) -> int:
    """`sizes` are the targets before the first cut, and between the cuts."""
    examples = [min(size, _MOST_EXAMPLES) for size in sizes[1:]]
    learnt = sum(examples) + (scorers - 1) * sum(examples[:-1])
    taken = sum(Passes.of(size, sum(sizes[:at])).cost for at, size in enumerate(sizes))
    return taken + _EXAMPLE_COST * sum(examples) + _SCORER_COST * SCORER_EPOCHS * learnt


def _with_what_is_missing(
    histories: Histories, known: int, random: np.random.Generator
) -> Histories:
    """The histories, with short ones and new items added if the log has next to none such."""
    if (histories.lengths == 1).mean() < 0.02:  # Some are cut to between 1 and 63 events.
        lengths = (64 ** random.random(len(histories))).astype(int)
        is_cut = (random.random(len(histories)) < 0.2) & (lengths < histories.lengths)
        histories = replace(
            histories, begins=np.where(is_cut, histories.ends - lengths, histories.begins)
        )
    if (histories.targets >= known).mean() < 0.002:  # In some, a tenth of the items get new names.
        items, count = histories.items, len(histories.items)
        is_renamed = np.isin(items, random.permutation(known)[: known // 10 + 1])
        both = np.r_[items, np.where(is_renamed, items + items.max() + 1, items)]
        # A renamed first use would teach that new items are common.
        may_move = ~is_renamed[histories.ends] | histories.target_is_repeat()
        moved = count * (may_move & (random.random(len(histories)) < 0.15))
        times = np.tile(histories.times, 2)
        histories = Histories(both, times, histories.begins + moved, histories.ends + moved)
    return histories


@dataclass
class Learner:
    """Trains a model on its log.

    Every epoch and scorer has a generator and a checkpoint of its own, so a resumed fit ends as an
    unbroken one does. Counts and examples are quick, and are made again.
    """

    model: TwoPaths
    events: GroupedEvents
    store: Store
    seed: int
    advance: Callable[[float], None]

    def random(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *purpose])

    def take_in(self, start: int, stop: int, *, is_update: bool = False) -> None:
        """Add `log[start:stop]` to the counts, and train the weights on it."""
        model, events, name = self.model, self.events, f"weights-{stop}"
        if start:
            model.counts.choose_blend(model.log.items[start:stop])
            self._follow_new_share(start, stop)
        model.counts.add(events, start, stop)

        new, old = events.histories(start, stop), events.histories(0, start)
        arrays, done = read_checkpoint(self.store.path, name) or ({}, 0)
        if done:
            model.weights = Weights({key: torch.from_numpy(value) for key, value in arrays.items()})
        model.weights.grow(len(model.counts), self.random(0, stop))
        passes = Passes.of(len(new), len(old), is_update=is_update)
        self.advance(passes.cost * done / passes.epochs)
        for epoch in range(done, passes.epochs if len(new) else 0):
            random = self.random(1, stop, epoch)
            for targets in model.weights.train(new + old.sample(passes.old, random), random):
                self.advance(targets)
            if not start or epoch == passes.epochs - 1:
                arrays = {key: value.numpy() for key, value in model.weights.tensors.items()}
                self.store.write_checkpoint(name, arrays, epoch + 1)
        model.weights_changed()

    def count_in_order_of_time(self) -> None:
        """Sort the log and count it again, so that old events do not pass for the newest."""
        model = self.model
        model.log = model.log[np.argsort(model.log.times, kind="stable")]
        model.counts = replace(Counts.empty(model.counts.span), blend=model.counts.blend)
        model.counts.add(model.log.sequences(baskets=model.has_baskets), 0, len(model.log))
        model.weights_changed()

    def _follow_new_share(self, start: int, stop: int) -> None:
        """Move the chance that a group opens with a new item towards its share in these events."""
        model, events = self.model, self.events
        items = events.items[np.intersect1d(events.between(start, stop), events.begins)]
        if len(items) < 30:  # Few groups open here, so all events stand in for their first ones.
            items = model.log.items[start:stop]
        share = ((items >= len(model.counts)).sum() + 0.5) / (len(items) + 1)
        weight = min(len(items) / 50, 1)  # A few events move it little.
        model.new_share += weight * (share - model.new_share)

    def examples(self, start: int, stop: int) -> Examples:
        """The scorer's examples from `log[start:stop]`, which the model has not taken in.

        Some are described with less than the model has, as requests will be: an item that was only
        observed has no row, and a line has no times. With no rows at all,
        the scorer learns what the path in context gives alone.
        """
        model, random = self.model, self.random(2, stop)
        histories = self.events.histories(start, stop).sample(_MOST_EXAMPLES, random)
        full, known = model.embeddings, len(model.counts)
        if not isinstance(histories, BasketHistories):
            histories = _with_what_is_missing(histories, known, random)
        late = np.flatnonzero((random.random(known) < 0.1) | (np.arange(known) > 0.95 * known))
        untimed: Histories = replace(histories, times=np.full(len(histories.times), np.nan))
        cases = [
            (histories, full),
            (untimed, full),
            (histories, full.without(late)),
            (histories, full.blank()),
        ]
        drawn = random.choice(len(cases), len(histories), p=[0.65, 0.15, 0.1, 0.1])
        asked = [(source[drawn == at], embeddings) for at, (source, embeddings) in enumerate(cases)]
        if isinstance(self.events, GroupedBaskets):
            opened = self.events.open_histories(start, stop)
            asked.append((opened.sample(len(histories) // _CLOSED_TO_OPEN, random), full))
        parts = []
        for some, embeddings in asked:
            for _, batch in some.batches():
                parts.append(Examples.of(model.candidates(batch, embeddings, random), batch, known))
                self.advance(_EXAMPLE_COST * len(batch))
        return Examples.joined(parts)

    def train_scorer(self, tenths: list[Examples]) -> None:
        """Train a new scorer on the `tenths`. The latest sets the chance of a new item."""
        name, cost = f"scorer-{len(tenths)}", _SCORER_COST * SCORER_EPOCHS * sum(map(len, tenths))
        if saved := read_checkpoint(self.store.path, name):
            tensors = {key: torch.from_numpy(value) for key, value in saved[0].items()}
            self.model.scorer = Scorer.holding(tensors)
            self.advance(cost)
            return
        examples, random = Examples.joined(tenths), self.random(3, len(tenths))
        scorer = Scorer.sized_for(examples, int(random.integers(2**31)))
        pace = FOR_BASKETS if self.model.has_baskets else FOR_EVENTS
        for share in scorer.learn(examples, SCORER_EPOCHS, pace, random):
            self.advance(cost * share)
        scorer.calibrate(scorer.chances_of_new(tenths[-1]), tenths[-1].new_shares())
        arrays = {key: value.numpy() for key, value in scorer.state_dict().items()}
        self.store.write_checkpoint(name, arrays, None)
        self.model.scorer = scorer
