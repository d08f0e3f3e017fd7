"""Callbacks for `transformers.Trainer`."""

import inspect
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import Any

from transformers import Trainer, TrainerCallback, TrainerControl, TrainerState, TrainingArguments

from ..common.errors import InputError
from ..forgetting.checks import Ids, Stds, function
from ..forgetting.monitor import Monitor
from ..forgetting.probabilistic import ProbabilisticForgetting
from ..forgetting.reset import Forgetting, require_a_reset
from ..forgetting.support import refuse_deepspeed
from .recipes import ForgettingRecipe, MonitorRecipe, Recipe

__all__ = ["ForgettingCallback", "MonitorCallback", "ProbabilisticForgettingCallback"]


class _EditsTables(TrainerCallback):
    def on_init_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        _check_arguments(args)


class ForgettingCallback(_EditsTables):
    """Runs `dualprocess.Forgetting`, and takes the same keyword options.

        Trainer(..., callbacks=[ForgettingCallback(every=10, std="init", keep=ids)])

    A reset comes just before the next forward pass, so no evaluation or checkpoint holds a table
    that was just wiped. Even so, without `until` the rows outside `keep` are nearly random in the
    final model. Training logs gain `forgetting/resets` and `forgetting/last_reset`.
    """

    def __init__(self, *, every: int, std: Stds, **options: object) -> None:
        self._recipe = ForgettingRecipe(every=every, std=std, **options)
        self._forgetting: Forgetting | None = None
        self._logger = _ResetLogger(self._recipe)

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        self.on_train_end(args, state, control)  # An exception may have ended the last run.
        _check_arguments(args)
        require_a_reset(self._recipe.schedule, state.max_steps)
        trainer = _calling_trainer()
        # The wrappers show what is unsupported, and which ranks must agree.
        model = kwargs["model"] if trainer is None else trainer.model_wrapped
        self._forgetting = self._recipe.make(model, kwargs["optimizer"])
        if trainer is not None:
            handler = trainer.callback_handler  # It is going through its list, so make another.
            handler.callbacks = [self._logger, *handler.callbacks]
            self._forgetting._callbacks = handler.callbacks

    def on_step_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        if self._forgetting is not None:
            self._forgetting.before_step(state.global_step)

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        if self._forgetting is not None:
            self._forgetting.remove()
            self._forgetting = None
        if trainer := _calling_trainer():
            handler = trainer.callback_handler
            handler.callbacks = [other for other in handler.callbacks if other is not self._logger]


class _ResetLogger(TrainerCallback):
    """Goes first among the callbacks, so that the console and every tracker see what it adds."""

    def __init__(self, recipe: ForgettingRecipe) -> None:
        self._recipe = recipe

    def on_log(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        logs = kwargs["logs"]
        if "loss" in logs or "train_loss" in logs:
            resets = self._recipe.logs(state.global_step)
            logs.update(resets)
            state.log_history[-1].update(resets)


class ProbabilisticForgettingCallback(_EditsTables):
    """Runs `dualprocess.ProbabilisticForgetting`, and takes the same keyword options.

    `ids` takes a batch and returns its token ids, for batches that have no `input_ids`.

    Callbacks are shown neither batches nor exceptions, so during training this one wraps the
    trainer's `training_step`. Outside that call the true table is always in place.
    """

    def __init__(self, *, ids: Callable[[Any], Any] | None = None, **options: object) -> None:
        self._recipe = Recipe(ProbabilisticForgetting, **options)
        self._ids = function("ids", ids)
        self._swap: ProbabilisticForgetting | None = None

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        _check_arguments(args)
        trainer = _required_trainer()
        self._swap = self._recipe.make(trainer.model_wrapped)
        if not isinstance(trainer.training_step, _SwappingStep):  # An exception leaves it there.
            trainer.training_step = _SwappingStep(trainer)

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        self._swap = None
        trainer = _required_trainer()
        if isinstance(trainer.training_step, _SwappingStep):
            trainer.training_step = trainer.training_step.plain

    def _swapped(self, batch: object, step: int) -> AbstractContextManager[object]:
        if self._swap is None:
            return nullcontext()
        return self._swap(self._ids(batch) if self._ids else batch, step)


class _SwappingStep:
    """A trainer's `training_step`, inside the swaps of whichever callbacks it has at the time."""

    def __init__(self, trainer: Trainer) -> None:
        self._trainer = trainer
        self.plain = trainer.training_step

    def __call__(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        with ExitStack() as swaps:
            for callback in self._trainer.callback_handler.callbacks:
                if isinstance(callback, ProbabilisticForgettingCallback):
                    swaps.enter_context(callback._swapped(inputs, self._trainer.state.global_step))
            return self.plain(model, inputs, *args, **kwargs)


class MonitorCallback(_EditsTables):
    """Logs a `dualprocess.Monitor`'s losses as `monitor/...`, and takes the same keyword options.

    It measures after every `every` steps, before any reset that falls on the same step.
    """

    def __init__(self, batches: Iterable[Any], *, every: int, head: Ids, **options: object) -> None:
        self._recipe = MonitorRecipe(batches, every, head=head, **options)
        self._monitor: Monitor | None = None

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any
    ) -> None:
        _check_arguments(args)
        self._monitor = self._recipe.make(kwargs["model"], self._recipe.batches)

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        if self._monitor is not None and self._recipe.schedule.due(state.global_step):
            should_log = control.should_log  # Logging clears it, which would skip the loss.
            # A subclass's `log` may add the metrics that it is gathering for the training row.
            Trainer.log(_required_trainer(), self._recipe.logs(self._monitor))
            control.should_log = should_log

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: object
    ) -> None:
        self._monitor = None


def _calling_trainer() -> Trainer | None:
    """The trainer that sent the current event, if any, found on the call stack.

    transformers offers a callback no other way to it. An event carries the arguments, the state,
    the unwrapped model, the optimizer and the loaders, none of which refers to the trainer. No
    event shows a batch or an exception, and none lets a callback log or see the model's wrappers.
    Hooks on the model are no substitute: `torch.compile` can ignore them, and none runs when the
    backward pass fails. The supported way, a subclass of `Trainer`, would shut out every library
    that brings a subclass of its own.
    """
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_varnames[:1] == ("self",):
            caller = frame.f_locals.get("self")
            if isinstance(caller, Trainer):
                return caller
        frame = frame.f_back
    return None


def _required_trainer() -> Any:
    if trainer := _calling_trainer():
        return trainer
    raise InputError("this callback must be run by a transformers.Trainer: pass it in callbacks")


def _check_arguments(args: TrainingArguments) -> None:
    if getattr(args, "deepspeed", None) or getattr(args, "deepspeed_plugin", None):
        refuse_deepspeed()
