"""`fit`: from events to a results folder with a model, or from an older fit to a newer one."""

import shutil
import sys
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from ..common.answers import STREAM_MODEL
from ..common.devices import advising_on_memory, resolve_device
from ..common.errors import InputError
from ..common.progress import Progress, warn
from ..common.settings import absent_values, recorded
from ..corpora.config import DEFAULT_FIELD
from ..corpora.events import read_events
from ..results import Results, load
from ..results.folder_format import CHECKPOINTS, FINISHED, MODEL, Metric, read_arrays
from ..results.notes import read_note
from ..results.writer import ResultsWriter
from .counts import Counts
from .evaluation import Scores, evaluate
from .learning import SCORING_COST, Learner, Passes, cuts, fitting_cost
from .log import EventLog, Histories
from .model import ItemNumbers, TwoPaths
from .reading import NewEvents, numbered
from .scorer import Examples, Scorer
from .settings import FitSettings
from .weights import Weights

_COLUMNS, _READING = ("field", "group", "order"), ("time_format", "ties", "cells")
_SCORED = {"dev": sys.maxsize, "latest": 20_000, "update": 3_000}


@advising_on_memory("fit on the latest part of the events")
@torch.enable_grad()
def fit(
    settings: FitSettings,
    *,
    out: str | PathLike[str],
    device: str = "auto",
    frame: pd.DataFrame | None = None,
) -> Results:
    """A `frame` of events stands for `settings.text`. The work is done on the CPU."""
    out = Path(out).expanduser()
    if device != "auto" and resolve_device(device).type != "cpu":
        warn(f"fit runs on the CPU, and not on {device}.")
    if frame is not None and (settings.text or not isinstance(frame, pd.DataFrame)):
        raise InputError("frame must be a pandas data frame, and takes the place of text")
    old = _old_model(settings.update.expanduser(), out) if settings.update else None
    if old:
        settings = _read_as_before(settings, old)
    events = read_events(settings, frame=frame, quiet=settings.quiet)
    if settings.has_events:
        settings = replace(settings, cells=events.cells)
    columns = {name: getattr(settings, name) for name in _COLUMNS + _READING}

    names, earlier = (old.names, old.log) if old else (ItemNumbers(), EventLog.empty())
    by_line = not settings.has_events
    new = numbered(events, ~events.held_out, names, earlier, by_line=by_line)
    names.extend(new.names)
    log = earlier + new.log[~new.is_held]
    dev = numbered(events, events.held_out, names, log, by_line=by_line) if settings.dev else None
    del events
    if old:
        model = replace(old, log=log, columns=columns)
    else:
        parts = Weights(), Counts.empty(len(log)), Scorer(1, 1)
        model = TwoPaths(names, log, *parts, log.typical_gap(), 0.5, columns)
    work = _Fit(settings, model, dev)

    # What was read decides the results, wherever its files lie.
    wanted = recorded(settings)
    files = {name: wanted.pop(name) for name in ("text", "dev", "update")}
    wanted |= {"events": log.digest(), "dev_events": dev and dev.log.digest()}
    wanted["earlier_events"] = len(earlier)
    with ResultsWriter(
        out,
        kind="streams",
        settings=wanted,
        absent=absent_values(settings),
        device="cpu",
        also=[MODEL],
        facts={"files": files},
    ) as writer:
        if not _is_finished(writer):
            work.run(writer, already_held=int(new.is_held.sum()))
        shutil.rmtree(out / CHECKPOINTS, ignore_errors=True)
    return load(out)


class _Fit:
    """Checks the events at once. A model that has counted some of its log already is updated."""

    def __init__(self, settings: FitSettings, model: TwoPaths, dev: NewEvents | None) -> None:
        self.settings, self.model, self.events = settings, model, model.log.sequences()
        self.names, self.start = model.names.names, model.counts.now
        self.cuts = [len(model.log)] if self.start else cuts(self.events)
        self.scored_on = "dev" if dev else "update" if self.start else "latest"
        if dev:
            self.names = self.names + dev.names
            self.held_out = _dev_histories(dev, model.log)
        else:
            first = self.start or self.cuts[-2]
            self.held_out = self.events.histories(first, len(model.log))

    def run(self, writer: ResultsWriter, *, already_held: int) -> None:
        settings, model, edges = self.settings, self.model, [self.start, *self.cuts]
        random = np.random.default_rng([settings.seed, 4])
        asked = self.held_out.sample(settings.eval_size or _SCORED[self.scored_on], random)
        sizes = [len(self.events.histories(*stretch)) for stretch in pairwise(edges)]
        if self.start:
            old = len(self.events.histories(0, self.start))
            cost = Passes.of(sizes[0], old, is_update=True).cost
        else:
            cost = fitting_cost(sizes, scorers=1 if settings.dev else 2)
        known = len(model.counts)
        with Progress(
            "Fitting", cost + SCORING_COST * len(asked), quiet=settings.quiet
        ) as progress:
            if already_held:
                progress.note(f"The model holds {already_held:,} of these events already.")
            learner = Learner(model, self.events, writer, settings.seed, progress.advance)

            def score() -> Scores:
                return evaluate(
                    model, asked, self.names, lambda n: progress.advance(SCORING_COST * n)
                )

            scores = self._update(learner, score) if self.start else self._fit(learner, score)
            if settings.dev:
                scores = score()
        with writer.write_folder(MODEL) as folder:
            model.save(folder)
        metrics = scores.metrics if scores else {"model": {"targets": 0}}
        note = {
            "scored_on": self.scored_on,
            "held_out": len(self.held_out),
            "events": len(model.log),
            "items": len(model.counts),
            "added_events": len(model.log) - self.start,
            "added_items": len(model.counts) - known,
            "already_held": already_held,
            "rankers": list(metrics),
            "samples": scores.samples if scores else [],
        }
        writer.write_note("fit", note)
        for ranker, values in metrics.items():
            rows = (Metric(0, None, name, float(value)) for name, value in values.items())
            writer.set_run(ranker, {"status": FINISHED, "scored_on": self.scored_on}, rows)
        writer.flush()

    def _fit(self, learner: Learner, score: Callable[[], Scores]) -> Scores | None:
        scores, tenths = None, list[Examples]()
        learner.take_in(0, self.cuts[0])
        for start, stop in pairwise(self.cuts):
            if stop == self.cuts[-1] and not self.settings.dev:
                learner.train_scorer(tenths)
                scores = score()
            tenths.append(learner.examples(start, stop))
            learner.take_in(start, stop)
        learner.train_scorer(tenths)
        return scores

    def _update(self, learner: Learner, score: Callable[[], Scores]) -> Scores | None:
        scores = None
        if len(self.held_out) and not self.settings.dev:
            scores = score()
            self.model.scorer.calibrate(scores.new, scores.were_new)
        if self.start < len(self.model.log):
            learner.take_in(self.start, len(self.model.log), is_update=True)
        return scores


def _is_finished(writer: ResultsWriter) -> bool:
    """A folder that has lost a part is made again."""
    try:
        read_arrays(writer.path / MODEL / STREAM_MODEL)
        note = read_note(writer.path, "fit", {"rankers": [str]})
    except (InputError, FileNotFoundError):
        return False
    return note is not None and writer.runs.keys() >= set(note["rankers"])


def _dev_histories(dev: NewEvents, log: EventLog) -> Histories:
    """Events that the model has learnt from are not scored, nor those whose future it knows."""
    fresh = dev.log[~dev.is_held]
    if not len(fresh):
        raise InputError("every event of --dev is one that the model learns from; give later ones")
    events, start, stop = log.continued_by(fresh)
    histories = events.histories(start, stop)
    if not len(histories):
        raise InputError("no event of --dev follows another of its line or group")
    is_early = histories.times[histories.ends] < log.times.max()
    if is_early.mean() > 0.5:
        raise InputError(
            f"{is_early.mean():.0%} of --dev is older than the end of --text, so the model would "
            "have learnt from its future; cut both at one time, or leave out --dev"
        )
    if is_early.any():
        warn(f"{is_early.sum():,} events of --dev precede the end of --text, so are not scored.")
    return histories[~is_early]


def _old_model(folder: Path, out: Path) -> TwoPaths:
    if out.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"--update leaves {folder} as it is, so --out must lie outside it")
    for place in (folder / MODEL, folder):
        if (place / STREAM_MODEL).is_file():
            return TwoPaths.load(place)
    raise InputError(f"{folder} holds no finished fit to update")


def _read_as_before(settings: FitSettings, old: TwoPaths) -> FitSettings:
    if settings.columns == [DEFAULT_FIELD]:
        settings = replace(settings, **{name: old.columns[name] for name in _COLUMNS})
    if settings.columns != FitSettings(**old.columns).columns:
        return settings
    return replace(
        settings, **{name: getattr(settings, name) or old.columns[name] for name in _READING}
    )
