"""Callbacks for Lightning's `Trainer`. They need the `lightning` extra."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any

from ..common.errors import InputError
from ..forgetting.checks import Ids, Stds, function
from ..forgetting.monitor import Monitor
from ..forgetting.probabilistic import ProbabilisticForgetting
from ..forgetting.reset import Forgetting, require_a_reset
from ..forgetting.support import check_class
from .recipes import ForgettingRecipe, MonitorRecipe, Recipe

try:
    from lightning.pytorch import Callback, LightningModule, Trainer
except ModuleNotFoundError as error:
    error.add_note("These callbacks need Lightning: pip install 'dualprocess[lightning]'")
    raise

__all__ = ["ForgettingCallback", "MonitorCallback", "ProbabilisticForgettingCallback"]


class _EditsTables(Callback):
    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit":
            check_class(type(trainer.strategy))


class ForgettingCallback(_EditsTables):
    """Runs `dualprocess.Forgetting`, and takes the same keyword options.

        Trainer(..., callbacks=[ForgettingCallback(every=10, std="init", keep=ids)])

    Names in `tables` start from the `LightningModule`. Without `until`, the rows outside `keep`
    are nearly random in the final model. Logs `forgetting/resets` and `forgetting/last_reset`.
    """

    def __init__(self, *, every: int, std: Stds, **options: object) -> None:
        self._recipe = ForgettingRecipe(every=every, std=std, **options)
        self._forgetting: Forgetting | None = None
        self._step = 0

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        require_a_reset(self._recipe.schedule, _planned_steps(trainer))
        self._forgetting = self._recipe.make(trainer.strategy.model, trainer.optimizers)
        self._forgetting._callbacks = trainer.callbacks  # type: ignore[attr-defined]
        self._step = _step(trainer)

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: object, batch_idx: int
    ) -> None:
        if self._forgetting is None:
            return
        last, self._step = self._step, _step(trainer)
        if self._step > last + 1:
            raise InputError(
                "training_step takes several steps of one optimizer, so a callback would miss "
                "resets; call Forgetting.before_step before each of them instead"
            )
        self._forgetting.before_step(self._step)
        logs = self._recipe.logs(self._step + 1)
        pl_module.log_dict({name: float(value) for name, value in logs.items()}, batch_size=1)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._forgetting is not None:
            self._forgetting.remove()
            self._forgetting = None

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        self.on_train_end(trainer, pl_module)


class ProbabilisticForgettingCallback(_EditsTables):
    """Runs `dualprocess.ProbabilisticForgetting`, and takes the same keyword options.

    A batch is read as a mapping with `input_ids`, an `(inputs, targets)` pair, or ids. For any
    other kind, `ids` takes a batch and returns its token ids.
    """

    def __init__(self, *, ids: Callable[[Any], Any] | None = None, **options: object) -> None:
        self._recipe = Recipe(ProbabilisticForgetting, **options)
        self._ids = function("ids", ids)
        self._swap: ProbabilisticForgetting | None = None
        self._open = ExitStack()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._swap = self._recipe.make(trainer.strategy.model)

    def on_train_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: object, batch_idx: int
    ) -> None:
        self._restore()
        if self._swap is not None:
            ids = self._ids(batch) if self._ids else batch
            self._open.enter_context(self._swap(ids, _step(trainer)))

    def on_after_backward(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if pl_module.automatic_optimization:
            self._restore()
        elif self._swap is not None:  # More passes may follow, and clipping must not count it.
            self._swap._drop_gradients()

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._restore()
        self._swap = None

    def _restore(self, *_: object, **__: object) -> None:
        self._open.close()

    # A batch can also end without a backward pass, or not end at all. Lightning runs checkpoint
    # callbacks after all others, so they find the true table.
    on_train_batch_end = on_validation_start = on_train_epoch_end = on_exception = _restore


class MonitorCallback(_EditsTables):
    """Logs a `dualprocess.Monitor`'s losses as `monitor/...`, and takes the same keyword options.

    It measures after every `every` steps, before any reset that falls on the same step.
    `predict`, if given, is called with the `LightningModule`.
    """

    def __init__(self, batches: Iterable[Any], *, every: int, head: Ids, **options: object) -> None:
        self._recipe = MonitorRecipe(batches, every, head=head, **options)
        self._monitor: Monitor | None = None
        self._step = 0

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._monitor = self._recipe.make(pl_module, self._recipe.batches)
        self._step = _step(trainer)

    def on_train_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: object,
        batch: object,
        batch_idx: int,
    ) -> None:
        last, self._step = self._step, _step(trainer)
        if self._monitor is None or self._step == last:
            return
        if self._recipe.schedule.due(self._step):
            for callback in trainer.callbacks:  # type: ignore[attr-defined]
                if isinstance(callback, ProbabilisticForgettingCallback):
                    callback._restore()  # It may come after this one.
            with trainer.precision_plugin.val_step_context():
                logs = self._recipe.logs(self._monitor)
            pl_module.log_dict(logs, logger=False, batch_size=1)
            for logger in trainer.loggers:  # Directly, whatever `log_every_n_steps` is.
                logger.log_metrics(logs, step=self._step - 1)  # Lightning's name for this step.

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._monitor = None


def _step(trainer: Trainer) -> int:
    """Optimizer steps done. Lightning's own count goes up once for each optimizer."""
    return trainer.global_step // max(1, len(trainer.optimizers))


def _planned_steps(trainer: Trainer) -> int | None:
    planned = trainer.estimated_stepping_batches
    if trainer.fast_dev_run or not 0 <= planned < float("inf"):  # type: ignore[attr-defined]
        return None
    if trainer.max_steps > 0:
        planned = min(planned, -(-trainer.max_steps // max(1, len(trainer.optimizers))))
    return int(planned)
