"""Successive halving over runs that share their beginnings.

A family is the runs that differ only in `until`. Until a member stops resetting, it is the same
run as the one that stops last, the trunk. So it starts there, from a copy of the trunk.
"""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import cast

from ...common.errors import InputError, RunsFailed
from ...common.methods import Reset
from ...results.folder_format import DIVERGED, FAILED, UNFINISHED
from ..checkpoint import Record
from ..loop import Bench, Plan, train_records
from ..run import Run

RUNGS = (0.3, 0.6, 1.0)
"""The shares of training after which runs are compared."""
_KEEP_ONE_IN = 3

Merit = Callable[[Mapping[str, float]], tuple[float, ...]]
"""From a run's metrics to a key that is higher for a better run."""


@dataclass(frozen=True)
class Search:
    """The runs of a search, in families. Each family is ordered by `until`, with the trunk last."""

    families: Sequence[Sequence[Run]]

    @classmethod
    def within(cls, runs: Sequence[Run], budget: float, seed: int) -> "Search":
        """As many families of `runs` as `budget` whole runs pay for, drawn at random."""
        grouped: dict[Run, list[Run]] = {}
        for run in sorted(runs, key=lambda run: reset_of(run).until or math.inf):
            grouped.setdefault(replace(run, name="").using(until=None), []).append(run)
        families = random.Random(seed).sample(list(grouped.values()), len(grouped))
        steps = runs[0].shape.steps
        while families and (cost := cls(families).cost()) > budget * steps:
            families.pop()
        if not families:
            raise InputError(
                f"the budget is too small: the search needs {cost / steps:.1f} whole runs of it, "
                f"and gets {budget:g}"
            )
        return cls(families)

    @property
    def runs(self) -> list[Run]:
        return [run for family in self.families for run in family]

    @property
    def rungs(self) -> list[int]:
        return [round(self.families[0][0].shape.steps * share) for share in RUNGS]

    def shared(self) -> dict[str, int]:
        """The steps that each branch takes over from its trunk, by name."""
        first = self.rungs[0]
        return {
            run.name: min(reset_of(run).until or first, first)
            for family in self.families
            for run in family[:-1]
        }

    def brackets(self) -> list[list[Run]]:
        """The runs that compete with each other until the last rung.

        The scale of a reset, and whether resets stop, decide how early a run does well. Compared
        across those, the slow starters would be dropped, and they are often the best in the end.
        """
        grouped: dict[tuple[float, bool], list[Run]] = {}
        for run in self.runs:
            reset = reset_of(run)
            grouped.setdefault((reset.reset_std, reset.until is None), []).append(run)
        return list(grouped.values())

    def cost(self) -> int:
        """The steps to train, if no run diverges."""
        sizes = [len(bracket) for bracket in self.brackets()]
        total = 0
        for start, stop in pairwise([0, *self.rungs]):
            total += sum(sizes) * (stop - start)
            sizes = [_kept(size) for size in sizes]
        return total - sum(self.shared().values())

    def finalists(
        self, records: Mapping[str, Record], merit: Merit, plan: Plan, bench: Bench
    ) -> list[Run]:
        """Carry out the search, and return the runs that reach the end, best first.

        Its choices follow from saved metrics, so it resumes.
        """
        self._branch(records, plan, bench)
        brackets = [[records[run.name] for run in bracket] for bracket in self.brackets()]
        for rung in self.rungs:
            alive = [record for bracket in brackets for record in bracket]
            train_records(alive, plan, bench, pause=rung)
            ranked = _ranked(alive, merit, rung)
            losers = []
            for bracket in brackets:
                best_first = [record for record in ranked if record in bracket]
                kept = _kept(len(bracket))
                losers += [record for record in best_first[kept:] if record.left()]
                bracket[:] = best_first[:kept]
            for record in losers:
                record.drop(bench.store)
            bench.on_save(losers)
        return [record.run for record in ranked]

    def with_neighbours(self, runs: Sequence[Run]) -> list[Run]:
        """Each of `runs`, followed by those of its family that stop next before and after it.

        They may have been dropped on one seed for no more than a slow start.
        """
        found = []
        for run in runs:
            family = next(family for family in self.families if run in family)
            stopping = [other for other in family if reset_of(other).until]
            found.append(run)
            if run in stopping:
                place = stopping.index(run)
                found += stopping[max(place - 1, 0) : place + 2]
        return list(dict.fromkeys(found))

    def _branch(self, records: Mapping[str, Record], plan: Plan, bench: Bench) -> None:
        """Start each branch from a copy of its trunk.

        A branch whose trunk has gone past it, or diverged, later trains from the start.
        """
        shared = self.shared()
        for step in sorted(set(shared.values())):
            pairs = [
                (records[run.name], records[family[-1].name])
                for family in self.families
                for run in family[:-1]
                if shared[run.name] == step
            ]
            trunks = {trunk.run.name: trunk for _, trunk in pairs}
            train_records(list(trunks.values()), plan, bench, pause=step)
            for record, trunk in pairs:
                if (record.step, trunk.step, trunk.status) == (0, step, UNFINISHED):
                    record.branch(bench.store, trunk)


def reset_of(run: Run) -> Reset:
    """The run's reset, which every run of a search has."""
    return cast(Reset, run.method.reset)


def _kept(count: int) -> int:
    return math.ceil(count / _KEEP_ONE_IN)


def check_not_failed(records: Sequence[Record]) -> None:
    """Stop the search if a run has failed.

    A choice made without a failed run would change when the search is resumed.
    """
    if failed := [record for record in records if record.status == FAILED]:
        raise RunsFailed(f"the search stopped ({failed[0].run.name}: {failed[0].error})")


def _ranked(records: Sequence[Record], merit: Merit, step: int) -> list[Record]:
    """The records that were scored at `step`, best first."""
    check_not_failed(records)
    scored = [record for record in records if "dual" in record.at(step)]
    if not scored:
        diverged = all(record.status == DIVERGED for record in records)
        cause = "all diverged; lower --lr" if diverged else "too few tokens are unambiguous"
        raise InputError(f"no run could be scored: {cause}")
    return sorted(scored, key=lambda record: merit(record.at(step)), reverse=True)
