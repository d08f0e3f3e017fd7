"""`transformers.Trainer`, set up so that a run's only state is its weights and its optimizer's.

The batch, the learning rate and dropout's draws each follow from the step. So a run resumes
without the pickles that `Trainer` itself would save, and on a CPU exactly. A GPU adds some
gradients up in an order that varies, so there even two unbroken runs differ.
"""

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import torch
from torch import nn
from torch.optim import Optimizer
from torch.utils.data import DataLoader, Dataset
from transformers import Trainer, TrainerCallback, TrainerState, TrainingArguments
from transformers.trainer_callback import PrinterCallback

from ..common import draws
from ..common.errors import InputError
from ..common.processes import local_rank
from ..models.bfloat16 import multiplies_bfloat16
from .data.batches import Batch
from .plan import Model, Stage, rate_share
from .settings import LanguageSettings, PretrainSettings

_UNSUPPORTED = {
    "ACCELERATE_USE_FSDP": ("true", "FSDP"),
    "ACCELERATE_USE_DEEPSPEED": ("true", "DeepSpeed"),
    "ACCELERATE_MIXED_PRECISION": ("fp16", "fp16"),
}


def check_launch(settings: LanguageSettings, device: torch.device) -> None:
    for variable, (value, name) in _UNSUPPORTED.items():
        if os.environ.get(variable, "").lower() == value:
            raise InputError(
                f"this command cannot save and resume under {name}; launch it without, or add "
                "ForgettingCallback to a Trainer of your own"
            )
    if device.type == "cuda" and device.index not in (0, local_rank()):
        raise InputError(f"Trainer takes the first GPU; set CUDA_VISIBLE_DEVICES={device.index}")
    parts = int(os.environ.get("WORLD_SIZE", "1")) * settings.accumulate
    if settings.batch % parts:
        raise InputError(
            f"batch ({settings.batch}) must be a multiple of processes times accumulate ({parts})"
        )


class _Arguments(TrainingArguments):
    @property
    def n_gpu(self) -> int:
        """A process keeps to one GPU. With more, Trainer would fall back on DataParallel."""
        return min(super().n_gpu, 1)


def training_arguments(
    settings: LanguageSettings, out: Path, device: torch.device
) -> TrainingArguments:
    """Making them joins the other processes, if there are any."""
    is_preset = isinstance(settings, PretrainSettings) and not settings.model_config
    arguments = _Arguments(
        output_dir=str(out),
        use_cpu=device.type == "cpu",
        gradient_accumulation_steps=settings.accumulate,
        ddp_find_unused_parameters=not is_preset,  # Other models may leave weights out of a step.
        save_strategy="no",
        logging_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    arguments.mixed_precision = "no"  # Accelerate would wrap the model, for evaluations too.
    return arguments


def uses_bfloat16(settings: LanguageSettings, device: torch.device) -> bool:
    """Whether training steps multiply in bf16. Evaluations are always in float32."""
    launched_so = os.environ.get("ACCELERATE_MIXED_PRECISION", "").lower() == "bf16"
    has_it = device.type == "cuda" and multiplies_bfloat16(device)
    return settings.bfloat16 and (has_it or launched_so)


class LanguageTrainer(Trainer):
    """Trains `stage` from step `first` on. `step_loss` sums this process's losses until read."""

    def __init__(
        self,
        model: Model,
        optimizer: Optimizer,
        settings: LanguageSettings,
        arguments: TrainingArguments,
        *,
        stage: Stage,
        arithmetic: Callable[[], AbstractContextManager],
        first: int,
        callbacks: Sequence[TrainerCallback],
    ) -> None:
        done, steps = first - stage.steps.start, range(first, stage.steps.stop)
        rates = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda more: rate_share(done + more, len(stage.steps), settings.warmup)
        )
        self._batches = _Batches(stage, settings, steps, arguments)
        arguments.max_steps = steps.stop
        arguments.use_cache = getattr(model.config, "use_cache", False)  # Trainer copies it back.
        super().__init__(
            model,
            arguments,
            train_dataset=self._batches,
            optimizers=(optimizer, rates),
            callbacks=[_Clock(first, settings.seed), *callbacks],
        )
        self.remove_callback(PrinterCallback)
        self.model_accepts_loss_kwargs = False  # Our loss is a mean, for Trainer to divide.
        self._loss, self._arithmetic = stage.loss, arithmetic
        self.step_loss = torch.zeros((), device=arguments.device)

    def get_train_dataloader(self) -> DataLoader:
        return DataLoader(self._batches, batch_size=None)

    def compute_loss(
        self, model: nn.Module, inputs: Batch, *_: object, **__: object
    ) -> torch.Tensor:
        with self._arithmetic():
            loss = self._loss(model, inputs)
        self.step_loss += loss.detach() / self.args.gradient_accumulation_steps
        return loss

    def floating_point_ops(self, inputs: Batch) -> int:
        """Counting them walks through all the weights at every step, and nothing reads it."""
        return 0


class _Batches(Dataset):
    """One process's parts of the batches of `steps`, in order."""

    def __init__(
        self, stage: Stage, settings: LanguageSettings, steps: range, arguments: TrainingArguments
    ) -> None:
        self._make, self._parts, self._steps = stage.batch, settings.accumulate, steps
        self._size = settings.batch // (arguments.world_size * self._parts)
        self._first_part = arguments.process_index * self._parts

    def __len__(self) -> int:
        return len(self._steps) * self._parts

    def __getitem__(self, index: int) -> Batch:
        step, part = divmod(index, self._parts)
        start = (self._first_part + part) * self._size
        return self._make(self._steps[step], range(start, start + self._size))


class _Clock(TrainerCallback):
    """Starts Trainer's count of steps at `first`, and seeds each step's dropout."""

    def __init__(self, first: int, seed: int) -> None:
        self._first, self._seed = first, seed

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, *_: object, **__: object
    ) -> None:
        state.global_step = self._first

    def on_step_begin(
        self, args: TrainingArguments, state: TrainerState, *_: object, **__: object
    ) -> None:
        stream = f"language/dropout/{args.process_index}/{state.global_step}"
        seed = int(draws.stream_key(self._seed, stream)[0]) % 2**32
        torch.default_generator.manual_seed(seed)
        if args.device.type != "cpu":
            torch.get_device_module(args.device).manual_seed(seed)
