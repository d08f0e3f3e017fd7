"""Carrying out one language run in a results folder: evaluating, saving, stopping and resuming."""

import gc
import math
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from transformers import TrainerCallback

from ..common.pacing import Pacer
from ..common.progress import Progress
from ..common.signals import held_signals
from ..models.loading import hushed
from ..models.network import NotFinite
from ..results.folder_format import CHECKPOINTS, DIVERGED, FINISHED, UNFINISHED, Metric
from ..results.reader import read_timings
from ..results.writer import ResultsWriter
from .checkpoint import LanguageRecord, restore
from .data.batches import Sequences
from .runs import LanguageRun, Stage
from .settings import LanguageSettings
from .step import LanguageTrainer, new_optimizer

_LIVE_METRICS = (
    "train_loss",
    "loss",
    "bits_per_byte",
    "cpos",
    "tail_loss",
    "replaced_head_loss",
    "copy_unseen",
    "open_loss",
    "repeat_top1",
)


def evaluation_steps(steps: int, count: int) -> list[int]:
    """Step 0 and up to `count` more, evenly spaced in their logarithm.

    Steps are rounded to two digits, so that late ones fall just before round-numbered resets.
    """
    spaced = (round(float(f"{steps / 1.5**back:.2g}")) for back in range(1, count))
    return sorted({0, steps, *spaced})


class LanguageLoop(TrainerCallback):
    """Every process trains. The first alone evaluates and writes, so only it holds the folder."""

    def __init__(
        self,
        run: LanguageRun,
        data: Sequences,
        settings: LanguageSettings,
        folder: ResultsWriter,
        arguments: Any,
    ) -> None:
        self._run, self._data, self._settings = run, data, settings
        self._folder, self._arguments = folder, arguments
        self._writes = arguments.process_index == 0
        whole = Stage(range(settings.steps), settings.lr, settings.weight_decay)
        self._stages = run.stages or [whole]
        self._end, self._stopping = self._stages[-1].steps.stop, False
        self._stops = evaluation_steps(self._end, settings.evals)
        self._stops += [stage.steps.stop for stage in self._stages]
        self._pacer = Pacer(settings.checkpoint_seconds)
        self.record, self._arrays = LanguageRecord.resume(folder, run)

    def carry_out(self, model: Any, *, at_start: Sequence[Metric] = ()) -> None:
        """`at_start` are the metrics of step 0, if another run has measured the same weights."""
        settings, record = self._settings, self.record
        self._model = model.to(self._arguments.device)
        self._first, self._earlier = record.step, read_timings(self._folder.path)
        title, quiet = f"Training {self._run.name}", settings.quiet or not self._writes
        with hushed(), Progress(title, self._end, done=record.step, quiet=quiet) as progress:
            self._progress = progress
            self._evaluator = self._run.evaluator(model, self._data, settings, progress.note_once)
            if record.step:
                progress.note(f"Resuming from step {record.step:,}.")
            elif self._writes:
                record.metrics = list(at_start)
                self._evaluate()
            with held_signals() as self._signals:
                for stage in self._stages:
                    # A checkpoint at a stage's last step is that stage's, so it is entered again.
                    if record.step <= stage.steps.stop and not self._stopping:
                        with stage.choosing(model):
                            self._train(stage)
                        gc.collect()  # `Trainer` is a cycle, and holds the optimizer's state.
        del self._model, self._evaluator  # The next run needs room.
        if record.status == UNFINISHED:
            raise KeyboardInterrupt  # Another process was told to stop.

    def _train(self, stage: Stage) -> None:
        self._optimizer = new_optimizer(self._model, stage)
        stage.hooking(self._model, self._optimizer)
        restore(self._arrays, self._model, self._optimizer)
        if self.record.step < stage.steps.stop:
            self._trainer = LanguageTrainer(
                self._model,
                self._optimizer,
                self._run,
                self._data,
                self._settings,
                self._arguments,
                stage=stage,
                first=self.record.step,
                callbacks=[self],
            )
            self._trainer.train()
            del self._trainer
        del self._optimizer

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._began = time.monotonic()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        record, trainer = self.record, self._trainer
        # A signal reaches the processes at different moments, and they must stop at the same step.
        own = torch.stack([trainer.step_loss, trainer.step_loss.new_tensor(len(self._signals))])
        loss, stopping = trainer.accelerator.reduce(own, "mean").tolist()
        trainer.step_loss.zero_()
        self._pacer.spent["training"] += time.monotonic() - self._began
        record.step = state.global_step
        record.losses = (record.losses[0] + loss, record.losses[1] + 1)
        self._progress.advance()
        if not math.isfinite(loss):
            record.status, record.losses = DIVERGED, (0.0, 0)
            self._progress.note(f"{self._run.name} diverged at step {record.step:,}; lower --lr.")
        elif record.step == self._end:
            record.status = FINISHED
        self._stopping = bool(stopping) or record.status != UNFINISHED
        control.should_training_stop |= self._stopping
        if self._writes:
            if record.step in self._stops and record.status != DIVERGED:
                self._evaluate()
            if self._stopping or self._pacer.due:
                self._save()
        self._began = time.monotonic()

    def _evaluate(self) -> None:
        record, (total, count) = self.record, self.record.losses
        if record.step or not record.metrics:
            with (
                self._pacer.timed("evaluation"),
                self._progress.paused(f"evaluating step {record.step:,}"),
            ):
                try:
                    found = self._evaluator.measure(self._run.tested_std(record.step))
                except NotFinite:
                    found = {"loss": math.nan}
            found |= {"train_loss": total / count} if count else {}
            record.metrics += [
                Metric(record.step, layer, name, round(float(value), 6))
                for name, own in found.items()
                for layer, value in (enumerate(own) if np.ndim(own) else [(None, own)])
            ]
            record.losses = (0.0, 0)
            loss = found["open_loss" if "open_loss" in found else "loss"]
            if record.status == FINISHED and not math.isfinite(loss):
                record.status = DIVERGED
        last = {row.metric: row.value for row in record.metrics if row.step == record.step}
        names = [name for name in _LIVE_METRICS if name in last]
        self._progress.show(
            ["step", *names], [[str(record.step), *(f"{last[n]:.3f}" for n in names)]]
        )
        if self._run.saves_series:
            with self._pacer.timed("saving"):
                self._save_model(f"{CHECKPOINTS}/step-{record.step}")
        if record.status == UNFINISHED:  # An ended run is entered only once its model is saved.
            record.enter(self._folder, self._run)

    def _save(self) -> None:
        with self._pacer.saving():
            if self.record.status == FINISHED:
                self._save_model(self._run.model_folder)
                samples = self._run.samples(self._model, self._data)
                self._folder.write_note(f"samples-{self._run.name}", samples)
            self.record.save(self._folder, self._run, self._model, self._optimizer)
        timing = {
            "run": self._run.name,
            "device": str(self._arguments.device),
            "processes": self._arguments.world_size,
            "first_step": self._first,
            "last_step": self.record.step,
            "seconds": self._pacer.seconds,
        }
        self._folder.write_note("timings", [*self._earlier, timing])

    def _save_model(self, name: str) -> None:
        with self._folder.write_folder(name) as draft:
            self._model.config.dualprocess = self._run.about(self.record.step)
            self._model.save_pretrained(draft)
            self._data.tokenizer.save_pretrained(draft)
