"""`probe`: real models by layer and by checkpoint, into a results folder."""

from collections.abc import Iterator, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..common.devices import advising_on_memory, resolve_device
from ..common.errors import InputError
from ..common.progress import Progress
from ..common.settings import absent_values, recorded
from ..models.checkpoint_walk import first_sound, local_signature, refuse_changed, working_on
from ..models.loading import Unusable, check_weights_fit, is_decoder, load, outline
from ..models.series import Checkpoint, find_checkpoints, passed_over
from ..models.syllogism import letter_tokens
from ..results import Results
from ..results import load as load_results
from ..results.folder_format import Metric
from ..results.migrations import with_old_defaults
from ..results.writer import ResultsWriter
from .measuring import measure
from .page.curves import has_all, note
from .preparing import ProbeData, prepare
from .settings import ProbeSettings
from .tasks import GENERATED
from .tasks.base import BY_WORD, UNSEEN_STD, Scores
from .tasks.generated import single_token_words
from .tasks.strategy import Strategy
from .word_files import LISTS, WORDS, write_lists, write_words

_NOTE = "probe"


@advising_on_memory("choose a smaller model, or another --device")
def probe(settings: ProbeSettings, *, out: str | PathLike[str], device: str = "auto") -> Results:
    """Probe every checkpoint that `settings` name, write the report, and return the results.

    Each checkpoint is saved as it ends, so the same call on the same folder goes on from there. A
    series goes on past checkpoints that are missing or damaged; the report lists them.
    """
    checkpoints = find_checkpoints(settings.models, settings.model_seeds, settings.model_steps)
    place = resolve_device(device)
    settings = with_old_defaults(settings, Path(out))
    data = prepare(settings)
    for model in settings.models:  # Before the folder is bound to settings that cannot work.
        series = [checkpoint for checkpoint in checkpoints if checkpoint.model == model]
        first_sound(series, partial(_check, settings=settings, device=place))
    manifest = {**recorded(settings), "corpus_digest": data.digest}
    with ResultsWriter(
        out,
        kind="probe",
        settings=manifest,
        absent=absent_values(settings),
        device=str(place),
        also=(LISTS, WORDS),
    ) as writer:
        _Prober(settings, data, writer, place).run(checkpoints)
    return load_results(out)


class _Prober:
    def __init__(
        self, settings: ProbeSettings, data: ProbeData, writer: ResultsWriter, device: torch.device
    ) -> None:
        self._settings, self._data, self._writer, self._device = settings, data, writer, device
        self._say = Progress("", 0, quiet=settings.quiet).note
        saved = note(writer.path)
        # The facts of the checkpoints that were probed first stand, since their scores do.
        facts = data.facts | (saved["data"] if writer.runs else {})
        self._note: dict[str, Any] = saved | {"data": facts, "gaps": {}, "layer": settings.layer}

    def run(self, checkpoints: Sequence[Checkpoint]) -> None:
        waiting = [checkpoint for checkpoint in checkpoints if not self._is_done(checkpoint)]
        if done := len(checkpoints) - len(waiting):
            self._say(
                f"{done} of {len(checkpoints)} checkpoints are already in {self._writer.path}"
            )
        chose = self._settings.model_seeds or self._settings.model_steps
        if not chose and (others := passed_over(checkpoints)):
            more = f" and {len(others) - 1} more" if len(others) > 1 else ""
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
        for task in self._data.tasks:
            if isinstance(task, Strategy):
                write_lists(self._writer.path, task.lists)

    def _is_done(self, checkpoint: Checkpoint) -> bool:
        saved = (metric.metric for metric in self._writer.metrics(checkpoint.source))
        if not has_all(saved, self._settings.tasks):
            return False
        before = self._note["runs"].get(checkpoint.source, {}).get("signature")
        refuse_changed(checkpoint, before, self._writer.path)
        return True

    def _probe(self, checkpoint: Checkpoint, title: str) -> None:
        settings, name, out = self._settings, checkpoint.source, self._writer.path
        with working_on(
            checkpoint, out, tokenizer=settings.tokenizer, allow_pickle=settings.allow_pickle
        ) as (files, scratch):
            network = load(files, self._device, with_head="syllogism" in settings.tasks)
            fingerprint, weights = network.fingerprint(), network.model.base_model.num_parameters()
            for other, row in self._writer.runs.items():
                if other != name and row.get("fingerprint") == fingerprint:
                    self._say(f"warning: {name} has the same weights as {other}")
                    break
            tasks = self._data.tasks
            scores, skipped = measure(network, tasks, settings, scratch=scratch, title=title)
        for what, count in skipped.items():
            self._say(f"warning: {name}: {what}: {count:,}")
        if BY_WORD in scores:
            write_words(self._writer.path, name, scores.pop(BY_WORD))
        self._note["runs"][name] = {
            "skipped": skipped,
            "weights": weights,
            "signature": local_signature(checkpoint),
            "unseen_std": scores.pop(UNSEEN_STD, None),
        }
        self._writer.write_note(_NOTE, self._note)
        row = {"model": checkpoint.model, "seed": checkpoint.seed, "step": checkpoint.step}
        metrics = _metrics(checkpoint.step or 0, scores)
        self._writer.set_run(name, row | {"fingerprint": fingerprint}, metrics)
        self._writer.flush()


def _check(checkpoint: Checkpoint, settings: ProbeSettings, device: torch.device) -> None:
    """Refuse a checkpoint that the tasks or the device do not suit. No weights are fetched."""
    config, tokenizer = outline(
        checkpoint, tokenizer=settings.tokenizer, allow_pickle=settings.allow_pickle
    )
    check_weights_fit(checkpoint.source, config, device)
    depth = getattr(config.get_text_config(), "num_hidden_layers", None)
    if depth and (settings.layer or 0) > depth:
        raise InputError(f"layer is {settings.layer}, and {checkpoint.source} has 0 to {depth}")
    if "syllogism" in settings.tasks:
        if not is_decoder(config):
            raise InputError(f"syllogism needs a decoder, and {checkpoint.source} is not one")
        letter_tokens(tokenizer)
    if set(GENERATED) & set(settings.tasks):
        single_token_words(tokenizer, settings.seed)


def _metrics(step: int, scores: Scores) -> Iterator[Metric]:
    for name, values in scores.items():
        by_layer = enumerate(values) if isinstance(values, np.ndarray) else [(None, values)]
        for layer, value in by_layer:
            yield Metric(step, layer, name, round(float(value), 6))
