"""Choosing among a search's best settings on further seeds.

One seed cannot tell good settings apart: `frequent_in_weights` varies more between seeds than
between them. So each round trains those still in on a new seed, and drops the worst by their mean.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean

from ..checkpoint import Record
from ..run import Run
from .search import Merit, check_not_failed

_KEPT_SHARE = 2 / 3


def round_sizes(entrants: int) -> list[int]:
    """How many settings each round trains."""
    sizes = []
    while entrants > 1:
        sizes.append(entrants)
        entrants = min(round(entrants * _KEPT_SHARE), entrants - 1)
    return sizes


def affordable(entrants: int, budget: float) -> int:
    """The most of `entrants` whose play-off costs no more than `budget` whole runs."""
    return next(n for n in range(entrants, 0, -1) if sum(round_sizes(n)) <= max(budget, 0))


def play_off(
    entrants: Sequence[Run], merit: Merit, train: Callable[[list[Run]], list[Record]]
) -> tuple[Run, dict[str, list[str]]]:
    """The winner, and the names of each entrant's runs. Ties go to the earlier entrant."""
    scores: dict[Run, list[float]] = {run: [] for run in entrants}
    names: dict[str, list[str]] = {}
    alive = list(entrants)
    for number, size in enumerate(round_sizes(len(entrants)), 1):
        alive, seed = alive[:size], entrants[0].seed + number
        records = train([replace(run, name=f"{run.name}-seed{seed}", seed=seed) for run in alive])
        check_not_failed(records)
        for run, record in zip(alive, records, strict=True):
            last = record.at(run.shape.steps)
            scores[run].append(merit(last)[0] if "dual" in last else -math.inf)
            names.setdefault(run.name, []).append(record.run.name)
        alive.sort(key=lambda run: fmean(scores[run]), reverse=True)
    return alive[0], names
