"""Finding the forgetting settings for a wanted behaviour, and confirming them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from ...common.methods import Reset
from ...common.settings import absent_values, recorded
from ...results import Results, load
from ...results.writer import ResultsWriter
from ..checkpoint import Record
from ..duals import DUAL
from ..loop import Plan, train_records
from ..run import MODEL_STD, Run
from ..sweeps.running import (
    check_disk,
    check_memory,
    make_plan,
    open_bench,
    raise_failures,
    resumed,
)
from .playoff import affordable, play_off
from .search import Search, reset_of
from .settings import TuneSettings
from .space import candidates, vanilla_run

_KIND = "tune"
_SEARCHED = ("every", "until", "reset_std", "keep_top")
_SEARCH_SHARE = 0.5  # Of the budget. The play-off gets what is left.
_FRESH = 100  # The confirming seeds begin this far on, beyond those of any play-off.
_EVAL_SIZE = 500
_EVALS = 8
_SHORTFALL_WEIGHT = 5  # Missing `unseen` by 0.02 is as bad as missing `in_weights` by 0.1.


@dataclass(frozen=True)
class Tuning:
    """What `tune` found."""

    best: dict[str, Any]
    """The winner's `every`, `until`, `reset_std` and `keep_top`, as `TrainSettings` takes them."""
    call: str
    """The same as a call of `Forgetting`, to paste."""
    results: Results


def tune(
    settings: TuneSettings | None = None, *, out: str | PathLike[str], device: str = "auto"
) -> Tuning:
    """Search and confirm in the results folder `out`, or resume that, and write the report."""
    settings = settings or TuneSettings()
    vanilla, data = vanilla_run(settings)
    space = candidates(settings, vanilla)
    search = Search.within(space, settings.budget * _SEARCH_SHARE, settings.seed)
    merit = partial(_merit, settings)
    plan = make_plan(settings, device, evals=1, eval_size=_EVAL_SIZE)
    place = check_memory([vanilla], plan)
    check_disk(search.runs, plan, Path(out))
    manifest = recorded(settings) | {"counts_digest": vanilla.row().get("counts")}
    with ResultsWriter(
        out,
        kind=_KIND,
        settings=manifest,
        absent=absent_values(settings),
        device=place,
    ) as folder:
        records = {record.run.name: record for record in resumed(folder, search.runs)}
        shared = search.shared()
        done = sum(max(record.step - shared.get(name, 0), 0) for name, record in records.items())
        title = f"Searching {len(records)} settings"
        with open_bench(folder, title, search.cost(), done, quiet=settings.quiet) as bench:
            bench.progress.note(data)
            if len(records) < len(space):
                bench.progress.note(f"The budget covers {len(records)} of {len(space)} settings.")
            entrants = search.with_neighbours(search.finalists(records, merit, plan, bench))

        train = partial(_train_whole, folder, replace(plan, evals=_EVALS), settings.quiet)
        cost = search.cost() / settings.steps
        entrants = entrants[: affordable(len(entrants), settings.budget - cost)]
        winner, played = play_off(entrants, merit, partial(train, "Play-off, seed {}"))
        arms = _confirming(winner, vanilla, settings.fresh_seeds)
        fresh = [run for runs in arms.values() for run in runs]
        raise_failures(train("Confirming the winner", fresh))
        call = _call(reset_of(winner))
        note = {
            "data": data,
            "winner": winner.name,
            "call": call,
            "confirming": {arm: [run.name for run in runs] for arm, runs in arms.items()},
            "searched": list(records),
            "space": len(space),
            "cost": cost,
            "play_off": played,
        }
        folder.write_note(_KIND, note)
        return Tuning({name: winner.row()[name] for name in _SEARCHED}, call, load(out))


def _train_whole(
    folder: ResultsWriter, plan: Plan, quiet: bool, title: str, runs: list[Run]
) -> list[Record]:
    """Train the runs to their end. `{}` in the title stands for the first run's seed."""
    records, total = resumed(folder, runs), sum(run.shape.steps for run in runs)
    done = total - sum(record.left() for record in records)
    with open_bench(folder, title.format(runs[0].seed), total, done, quiet=quiet) as bench:
        train_records(records, plan, bench)
    return records


def _merit(settings: TuneSettings, metrics: Mapping[str, float]) -> tuple[float, float]:
    """A key that is higher for a better run.

    Ties, which are common early on, go to the higher sum of `dual`'s parts.
    """
    parts = sum(metrics[name] for name in DUAL)
    if settings.in_weights is None:
        return metrics["dual"], parts
    shortfall = max(settings.unseen - metrics["unseen"], 0)
    miss = abs(metrics["frequent_in_weights"] - settings.in_weights)
    return -miss - _SHORTFALL_WEIGHT * shortfall, parts


def _confirming(winner: Run, vanilla: Run, count: int) -> dict[str, list[Run]]:
    # The control of resets at the model's own scale would be vanilla again.
    scale = winner.method.control(MODEL_STD).init_std or 1.0
    arms = {"winner": winner, "control": vanilla.using(init_std=scale), "vanilla": vanilla}
    seeds = range(winner.seed + _FRESH, winner.seed + _FRESH + count)
    return {
        arm: [replace(run, name=f"{arm}-seed{seed}", seed=seed) for seed in seeds]
        for arm, run in arms.items()
    }


def _call(reset: Reset) -> str:
    std = '"init"' if reset.reset_std == MODEL_STD else repr(reset.reset_std)
    until = "" if reset.until is None else f", until={reset.until}"
    keep = "special_ids"
    if reset.keep_top:  # It counts within each of the task's two classes.
        keep += f" + frequent_tokens(data, top={2 * reset.keep_top}, ignore=special_ids)"
    return f"Forgetting(model, optimizer, every={reset.every}{until}, std={std}, keep={keep})"
