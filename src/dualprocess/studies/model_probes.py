"""`probe`: real models by layer and by checkpoint, into a results folder."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..common.devices import resolve_device
from ..common.errors import InputError
from ..common.progress import Progress
from ..common.settings import defaults, recorded
from ..models.loading import Files, Unusable, fetch, fetch_config, load, signature, weights_name
from ..models.network import NotFinite
from ..models.series import Checkpoint, find_checkpoints, passed_over
from ..models.syllogism import letter_tokens
from ..probing.config import ProbeSettings
from ..probing.measuring import measure
from ..probing.preparing import ProbeData, prepare
from ..probing.tasks import GENERATED
from ..probing.tasks.base import Scores
from ..probing.tasks.generated import single_token_words
from ..report.probe.curves import note
from ..results import Results
from ..results import load as load_results
from ..results.folder_format import Metric
from ..results.writer import ResultsWriter
from .reporting import reported

_NOTE = "probe"
_SCRATCH = ".probe-scratch"


@reported
def probe(settings: ProbeSettings, *, out: str | PathLike[str], device: str = "auto") -> Results:
    """Probe every checkpoint that `settings` name, write the report, and return the results.

    Each checkpoint is saved as it ends, so the same call on the same folder goes on from there. A
    series goes on past checkpoints that are missing or damaged; the report lists them.
    """
    checkpoints = find_checkpoints(settings.models, settings.model_seeds, settings.model_steps)
    place = resolve_device(device)
    data = prepare(settings)
    _check_models(checkpoints, settings)  # Before the folder is bound to settings that cannot work.
    manifest = {**recorded(settings), "corpus_digest": data.digest}
    with ResultsWriter(
        out, kind="probe", settings=manifest, defaults=defaults(settings), device=str(place)
    ) as writer:
        _Prober(settings, data, writer, place).run(checkpoints)
    return load_results(out)


class _Prober:
    def __init__(
        self, settings: ProbeSettings, data: ProbeData, writer: ResultsWriter, device: torch.device
    ) -> None:
        self._settings, self._data, self._writer, self._device = settings, data, writer, device
        self._say = Progress("", 0, quiet=settings.quiet).note
        self._note: dict[str, Any] = note(writer.path) | {"data": data.facts, "gaps": {}}

    def run(self, checkpoints: Sequence[Checkpoint]) -> None:
        waiting = [checkpoint for checkpoint in checkpoints if not self._is_done(checkpoint)]
        if done := len(checkpoints) - len(waiting):
            self._say(
                f"{done} of {len(checkpoints)} checkpoints are already in {self._writer.path}"
            )
        chose = self._settings.model_seeds or self._settings.model_steps
        if not chose and (others := passed_over(checkpoints)):
            more = f" and {len(others) - 1} more" if others[1:] else ""
            self._say(
                f"Not probed, unless named too or by a pattern with {{step}}: {others[0]}{more}"
            )
        size = self._data.facts.get("strategy", {}).get("list_size", self._settings.list_size)
        if waiting and size < self._settings.list_size:
            self._say(f"The word lists hold {size:,} words each, to keep head and tail apart")
        for number, checkpoint in enumerate(waiting, done + 1):
            count = f" ({number} of {len(checkpoints)})" if len(checkpoints) > 1 else ""
            try:
                self._probe(checkpoint, checkpoint.source + count)
            except Unusable as gap:
                if not checkpoint.in_series:
                    raise
                self._say(f"warning: skipped: {gap}")
                self._note["gaps"][checkpoint.source] = str(gap)
        self._writer.write_note(_NOTE, self._note)
        if len(self._note["gaps"]) == len(checkpoints):
            first = next(iter(self._note["gaps"].values()))
            raise InputError(f"none of the {len(checkpoints)} checkpoints could be probed: {first}")

    def _is_done(self, checkpoint: Checkpoint) -> bool:
        if not self._writer.metrics(checkpoint.source):
            return False
        before = self._note["runs"].get(checkpoint.source, {}).get("signature")
        if checkpoint.local and before and before != signature(Path(checkpoint.source)):
            raise InputError(
                f"the weights in {checkpoint.source} have changed since they were probed into "
                f"{self._writer.path}; choose another folder with --out"
            )
        return True

    def _probe(self, checkpoint: Checkpoint, title: str) -> None:
        settings, name = self._settings, checkpoint.source
        with _scratch(self._writer.path / _SCRATCH) as scratch:
            # A series is downloaded into the scratch folder, so that it never piles up.
            files = _fetch(checkpoint, settings, scratch if checkpoint.in_series else None)
            network = load(files, self._device, with_head="syllogism" in settings.tasks)
            fingerprint = network.fingerprint()
            for other, row in self._writer.runs.items():
                if other != name and row.get("fingerprint") == fingerprint:
                    self._say(f"warning: {name} has the same weights as {other}")
                    break
            try:
                scores, skipped = measure(
                    network, self._data.tasks, settings, scratch=scratch, title=title
                )
            except NotFinite:
                raise Unusable(f"{name} gives values that are not finite") from None
        for what, count in skipped.items():
            self._say(f"warning: {name}: {what}: {count:,}")
        self._note["runs"][name] = {
            "skipped": skipped,
            "signature": signature(Path(name)) if checkpoint.local else None,
        }
        self._writer.write_note(_NOTE, self._note)
        row = {"model": checkpoint.model, "seed": checkpoint.seed, "step": checkpoint.step}
        metrics = _metrics(checkpoint.step or 0, scores)
        self._writer.set_run(name, row | {"fingerprint": fingerprint}, metrics)
        self._writer.flush()


def _check_models(checkpoints: Sequence[Checkpoint], settings: ProbeSettings) -> None:
    """Find a sound checkpoint of each model. Of a series on the hub, no weights are fetched."""
    for model in settings.models:
        errors = []
        for checkpoint in (own := [one for one in checkpoints if one.model == model]):
            try:
                if checkpoint.in_series and not checkpoint.local:
                    fetch_config(checkpoint)
                    weights_name(checkpoint, settings.allow_pickle)
                else:
                    _fetch(checkpoint, settings, None)
                break
            except Unusable as error:
                errors.append(error)
        else:
            whole = f"none of the {len(own)} checkpoints of {model} can be used: "
            raise InputError(f"{whole}{errors[0]}" if own[1:] else str(errors[0]))


def _fetch(checkpoint: Checkpoint, settings: ProbeSettings, cache: Path | None) -> Files:
    """Get a checkpoint's files, and check that the tasks suit it."""
    files = fetch(
        checkpoint, tokenizer=settings.tokenizer, allow_pickle=settings.allow_pickle, cache=cache
    )
    if "syllogism" in settings.tasks:
        if not files.is_decoder:
            raise InputError(f"syllogism needs a decoder, and {checkpoint.source} is not one")
        letter_tokens(files.tokenizer)
    if set(GENERATED) & set(settings.tasks):
        single_token_words(files.tokenizer, settings.seed)
    return files


@contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    shutil.rmtree(folder, ignore_errors=True)  # What a killed process left.
    folder.mkdir()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _metrics(step: int, scores: Scores) -> Iterator[Metric]:
    for name, values in scores.items():
        by_layer = enumerate(values) if isinstance(values, np.ndarray) else [(None, values)]
        for layer, value in by_layer:
            yield Metric(step, layer, name, round(float(value), 6))
