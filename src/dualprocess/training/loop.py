"""Carrying out one language run in a results folder: evaluating, saving, stopping and resuming."""

import gc
import math
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from ..common.pacing import Pacer
from ..common.progress import Progress
from ..common.signals import held_signals
from ..models.loading import hushed
from ..models.network import NotFinite
from ..results.folder_format import CHECKPOINTS, DIVERGED, FINISHED, UNFINISHED, Metric
from ..results.notes import read_timings
from ..results.writer import ResultsWriter
from .checkpoint import LanguageRecord, restore_optimizer
from .plan import RunPlan, Stage
from .settings import LanguageSettings
from .trainer import LanguageTrainer, uses_bfloat16

_LIVE_METRICS = (
    "train_loss",
    "loss",
    "bits_per_byte",
    "old_bits_per_byte",
    "copied",
    "cpos",
    "tail_loss",
    "replaced_head_loss",
    "copy_unseen",
    "open_loss",
    "repeat_top1",
)
_SAMPLED = 2  # Sequences, on which the layers are tried in bf16.


class _Prepared(NamedTuple):
    stage: Stage
    parameters: list[nn.Parameter]
    optimizer: Optimizer
    arithmetic: Callable[[], AbstractContextManager]


def evaluation_steps(steps: int, count: int) -> list[int]:
    """Step 0 and up to `count` more, evenly spaced in their logarithm.

    Steps are rounded to two digits, so that late ones fall just before round-numbered resets.
    """
    spaced = (round(float(f"{steps / 1.5**back:.2g}")) for back in range(1, count))
    return sorted({0, steps, *spaced})


class LanguageLoop(TrainerCallback):
    """The loop of one run.

    Every process trains. The first alone evaluates and writes, so only it holds the folder.
    """

    def __init__(
        self,
        run: RunPlan,
        settings: LanguageSettings,
        folder: ResultsWriter,
        arguments: TrainingArguments,
    ) -> None:
        self._run, self._settings, self._folder, self._arguments = run, settings, folder, arguments
        self._writes = arguments.process_index == 0
        self._end, self._stopping = run.stages[-1].steps.stop, False
        self._stops = evaluation_steps(self._end, settings.evals)
        self._stops += [stage.steps.stop for stage in run.stages]
        self._pacer = Pacer(settings.checkpoint_seconds)
        self.record, self._arrays = LanguageRecord.resume(folder, run)

    def carry_out(self, at_start: Sequence[Metric] = ()) -> None:
        """Train the run to its end.

        `at_start` are the metrics of step 0, if another run has measured the same weights.
        """
        run, record = self._run, self.record
        self._model = model = run.start().to(self._arguments.device)
        self._first, self._earlier = record.step, read_timings(self._folder.path)
        title, quiet = f"Training {run.name}", self._settings.quiet or not self._writes
        with hushed(), Progress(title, self._end, done=record.step, quiet=quiet) as progress:
            self._progress = progress
            self._evaluator = run.evaluator(model, progress.note_once)
            waiting = self._prepared()
            self._restore_weights()
            if record.step:
                progress.note(f"Resuming from step {record.step:,}.")
            elif self._writes:
                record.metrics = list(at_start)
                self._evaluate()
            with held_signals() as self._signals:
                while waiting and not self._stopping:
                    self._train(waiting.pop(0))
                    gc.collect()  # `Trainer` is a cycle, and holds the optimizer's state.
        del self._model, self._evaluator, self._trained, self._best  # The next run needs room.
        if record.status == UNFINISHED:
            raise KeyboardInterrupt  # Another process was told to stop.

    def _prepared(self) -> list[_Prepared]:
        """Each stage, made ready on the starting weights. `_trained` gets their parameters."""
        model, prepared = self._model, []
        chosen = [list(stage.parameters(model)) for stage in self._run.stages]
        for stage, parameters in zip(self._run.stages, chosen, strict=True):
            _unfreeze_only(model, parameters)
            optimizer = stage.optimizer(model)
            arithmetic: Callable[[], AbstractContextManager] = nullcontext
            if uses_bfloat16(self._settings, self._arguments.device):
                arithmetic = stage.in_bfloat16(model, range(min(self._settings.batch, _SAMPLED)))
            prepared.append(_Prepared(stage, parameters, optimizer, arithmetic))
        ever = {weights for parameters in chosen for weights in parameters}
        self._trained = {name: one for name, one in model.named_parameters() if one in ever}
        return prepared

    def _restore_weights(self) -> None:
        """What then remains of the checkpoint is the state of one stage's optimizer."""
        saved: dict[str, dict[str, Tensor]] = {"weights": {}, "best": {}}
        for key in list(self._arrays):
            part, _, name = key.partition("/")
            if part in saved:
                saved[part][name] = torch.from_numpy(self._arrays.pop(key))
        self._set_weights(saved["weights"])
        self._best = saved["best"]

    def _set_weights(self, values: Mapping[str, Tensor]) -> None:
        for name, value in values.items():
            self._trained[name].data.copy_(value.view_as(self._trained[name]))

    def _train(self, prepared: _Prepared) -> None:
        stage, parameters, optimizer, arithmetic = prepared
        step = self.record.step
        if step >= stage.steps.stop:
            return
        if step > stage.steps.start:
            restore_optimizer(optimizer, self._trained, self._arrays)
        self._arrays, self._optimizer = {}, optimizer
        _unfreeze_only(self._model, parameters)
        with stage.hooks(self._model):
            self._trainer = LanguageTrainer(
                self._model,
                optimizer,
                self._settings,
                self._arguments,
                stage=stage,
                arithmetic=arithmetic,
                first=step,
                callbacks=[*self._run.callbacks, self],
            )
            self._trainer.train()
        del self._trainer, self._optimizer

    def on_train_begin(self, *_: object, **__: object) -> None:
        self._began = time.monotonic()

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        record, trainer = self.record, self._trainer
        # A signal reaches the processes at different moments, and they must stop at the same step.
        local = torch.stack([trainer.step_loss, trainer.step_loss.new_tensor(len(self._signals))])
        loss, stopping = trainer.accelerator.reduce(local, "mean").tolist()
        trainer.step_loss.zero_()
        self._pacer.spent["training"] += time.monotonic() - self._began
        record.step = state.global_step
        record.losses = (record.losses[0] + loss, record.losses[1] + 1)
        self._progress.advance()
        if not math.isfinite(loss):
            record.status, record.losses = DIVERGED, (0.0, 0)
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
                    found = dict(self._evaluator.measure(record.step))
                except NotFinite:
                    found = {"loss": math.nan}
            found |= {"train_loss": total / count} if count else {}
            record.metrics += [
                Metric(record.step, layer, name, round(float(value), 6))
                for name, values in found.items()
                for layer, value in (
                    enumerate(np.ravel(values)) if np.ndim(values) else [(None, values)]
                )
            ]
            record.losses = (0.0, 0)
            loss = found["open_loss" if "open_loss" in found else "loss"]
            if record.status == FINISHED and not math.isfinite(loss):
                record.status = DIVERGED
        last = record.metrics_at(record.step)
        self._keep_if_best(last)
        names = [name for name in _LIVE_METRICS if name in last]
        self._progress.show(
            ["step", *names], [[str(record.step), *(f"{last[n]:.3f}" for n in names)]]
        )
        if self._run.saves_series:
            with self._pacer.timed("saving"):
                self._save_model(f"{CHECKPOINTS}/step-{record.step}")
        if record.status == UNFINISHED:  # An ended run is entered only once its model is saved.
            record.enter(self._folder, self._run)

    def _keep_if_best(self, metrics: Mapping[str, float]) -> None:
        record, cost = self.record, self._run.cost(metrics)
        if cost is None or math.isnan(cost):
            return
        best = record.best_step
        least = None if best is None else self._run.cost(record.metrics_at(best))
        if least is None or cost < least:
            record.best_step = record.step
            self._best = {
                name: one.data.to("cpu", copy=True) for name, one in self._trained.items()
            }

    def _save(self) -> None:
        with self._pacer.saving():
            if self.record.status == FINISHED:
                self._set_weights(self._best)
                self._save_model(self._run.model_folder)
                samples = self._run.samples(self._model)
                self._folder.write_note(f"samples-{self._run.name}", samples)
            tensors = {f"best/{name}": values for name, values in self._best.items()}
            for name, weights in self._trained.items():
                parts = {"weights": weights, **self._optimizer.state.get(weights, {})}
                tensors |= {f"{part}/{name}": values for part, values in parts.items()}
            self.record.save(self._folder, self._run, tensors)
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
            self._model.config.dualprocess = dict(self._run.facts(self.record.step))
            self._run.save(self._model, draft)


def _unfreeze_only(model: nn.Module, parameters: Iterable[nn.Parameter]) -> None:
    model.requires_grad_(False)
    for weights in parameters:
        weights.requires_grad_()
