"""`fit`: from events to a results folder with a model, or from an older fit to a newer one."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import pairwise
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
import safetensors
import torch

from ..common.answers import STREAM_MODEL
from ..common.devices import advising_on_memory, resolve_device
from ..common.errors import InputError
from ..common.progress import Progress, warn
from ..common.settings import absent_values, recorded
from ..results import Results, load
from ..results.folder_format import (
    CHECKPOINTS,
    FINISHED,
    MODEL,
    Metric,
    checkpoint_file,
    read_arrays,
)
from ..results.notes import read_note
from ..results.writer import ResultsWriter
from . import group_names
from .evaluation import Scores, evaluate
from .intake import Intake, take
from .learning import SCORING_COST, Learner, Passes, checkpoint_names, cuts, fitting_cost
from .model import TwoPaths
from .scorer import Examples
from .settings import FitSettings

_SCORED = {"dev": sys.maxsize, "latest": 20_000, "update": 3_000}


@contextmanager
def _in_float32() -> Iterator[None]:
    """With gradients and in float32, whatever the caller has set for its own models."""
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float32)
    try:
        with torch.enable_grad(), torch.autocast("cpu", enabled=False):
            yield
    finally:
        torch.set_default_dtype(default)


@advising_on_memory("fit on the latest part of the events")
@_in_float32()
def fit(
    settings: FitSettings,
    *,
    out: str | PathLike[str],
    device: str = "auto",
    frame: pd.DataFrame | None = None,
) -> Results:
    """Fit or update a model, on the CPU. A `frame` of events stands for `settings.text`."""
    out = Path(out).expanduser()
    if device != "auto" and resolve_device(device).type != "cpu":
        warn(f"fit runs on the CPU, and not on {device}.")
    if frame is not None and (settings.text or not isinstance(frame, pd.DataFrame)):
        raise InputError("frame must be a pandas data frame, and takes the place of text")
    if settings.update:
        place = _old_model_folder(settings.update.expanduser(), out)
        intake = take(settings, frame, TwoPaths.load(place), place.resolve().parent)
        earlier = {"earlier_model": _checksum(place)}
    else:
        intake, earlier = take(settings, frame, None, None), {}
    work, model, dev = _Fit(intake), intake.model, intake.dev

    # What was read decides the results, wherever its files lie.
    wanted = recorded(intake.settings)
    files = {name: wanted.pop(name) for name in ("text", "dev", "update")}
    wanted |= {"events": model.log.digest(), "dev_events": dev and dev.log.digest()}
    wanted |= {"earlier_events": model.counts.now, **earlier}
    with ResultsWriter(
        out,
        kind="streams",
        settings=wanted,
        absent=absent_values(settings) | earlier,
        device="cpu",
        also=[MODEL],
        facts={"files": files},
    ) as writer:
        if not _is_finished(writer):
            work.run(writer)
        for name in checkpoint_names(work.cuts):
            checkpoint_file(out, name).unlink(missing_ok=True)
        with suppress(OSError):  # It may hold files of the user's.
            (out / CHECKPOINTS).rmdir()
    return load(out)


class _Fit:
    """The work of one fit. A model that has counted some of its log already is updated."""

    def __init__(self, intake: Intake) -> None:
        self.intake, self.settings, self.model = intake, intake.settings, intake.model
        model, dev = intake.model, intake.dev
        self.events, self.start = model.log.sequences(baskets=model.has_baskets), model.counts.now
        self.names = model.names.names + (dev.names if dev else [])
        self.cuts = [len(model.log)] if self.start else cuts(self.events)
        self.scored_on = "dev" if dev else "update" if self.start else "latest"
        if intake.held_out is None:
            self.held_out = self.events.histories(self.cuts[-2], len(model.log))
        else:
            self.held_out = intake.held_out

    def run(self, writer: ResultsWriter) -> None:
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
            if already_held := self.intake.facts["already_held"]:
                progress.note(f"The model holds {already_held:,} of these events already.")
            learner = Learner(model, self.events, writer, settings.seed, progress.advance)

            def score() -> Scores:
                return evaluate(
                    model,
                    asked,
                    self.held_out,
                    self.names,
                    lambda n: progress.advance(SCORING_COST * n),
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
            **self.intake.facts,
            "rankers": list(metrics),
            "samples": scores.samples if scores else [],
        }
        if names := self.intake.group_names:
            writer.write_note(group_names.NOTE, group_names.names_note(names, model.log.groups))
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
        if self.intake.has_stale:
            learner.count_in_order_of_time()
        return scores


def _is_finished(writer: ResultsWriter) -> bool:
    """Whether the folder holds a whole fit. One that has lost a part is made again."""
    try:
        read_arrays(writer.path / MODEL / STREAM_MODEL)
        note = read_note(writer.path, "fit", {"rankers": [str]})
    except (InputError, FileNotFoundError):
        return False
    return note is not None and writer.runs.keys() >= set(note["rankers"])


def _old_model_folder(folder: Path, out: Path) -> Path:
    if out.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"--update leaves {folder} as it is, so --out must lie outside it")
    for place in (folder / MODEL, folder):
        if (place / STREAM_MODEL).is_file():
            return place
    raise InputError(f"{folder} holds no finished fit to update")


def _checksum(model_folder: Path) -> str:
    with safetensors.safe_open(model_folder / STREAM_MODEL, "numpy") as file:
        return f"checksum {file.metadata()['crc32']}"
