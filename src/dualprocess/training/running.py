"""What `pretrain`, `finetune` and `adapt` do alike, around the loop."""

import gc
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import torch

from ..common.devices import advising_on_memory, resolve_device
from ..common.errors import InputError
from ..common.processes import is_main_process
from ..common.progress import Progress
from ..results import Results, load
from ..results.folder_format import UNFINISHED, Metric
from ..results.writer import ResultsWriter
from .data.batches import Sequences
from .data.token_store import Texts, discard
from .loop import LanguageLoop
from .runs import LanguageRun
from .settings import LanguageSettings
from .step import check_launch, training_arguments

_MANY_EPOCHS, MUCH_UNKNOWN = 10, 0.01


class Planned(NamedTuple):
    run: LanguageRun
    data: Sequences
    start: Callable[[], Any]
    """Gives the weights that the run starts from."""


def begin(settings: LanguageSettings, device: str) -> tuple[torch.device, Texts]:
    place = resolve_device(device)
    check_launch(settings, place)
    return place, Texts(replace(settings, quiet=is_quiet(settings)))


@advising_on_memory("raise --accumulate, which changes no result, or lower --batch or --length")
def carry_out(
    plan: Callable[[], Sequence[Planned]],
    folder: ResultsWriter,
    settings: LanguageSettings,
    device: torch.device,
    *,
    start_alike: bool = False,
) -> Results:
    """Train the runs one after another. If they `start_alike`, step 0 is evaluated once."""
    main = is_main_process()
    folder.check()
    with folder.reserved() if main else nullcontext():
        try:  # The folder is bound to these settings only once they are known to work.
            planned = plan()
        except InputError:
            if main:
                discard(folder.path)
            raise
        arguments = training_arguments(settings, folder.path, device)
        with folder if main else nullcontext(folder.read()):
            at_start: list[Metric] = []
            for run, data, start in planned:
                training = LanguageLoop(run, data, settings, folder, arguments)
                if main:
                    training.record.enter(folder, run)
                if training.record.status == UNFINISHED:
                    training.carry_out(start(), at_start=at_start)
                    gc.collect()  # The weights must make room.
                else:
                    say(settings, f"{run.name} has nothing left to train.")
                at_start = [row for row in training.record.metrics if start_alike and not row.step]
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
    return load(folder.path)


def describe(settings: LanguageSettings, data: Sequences, model: Any) -> None:
    say(
        settings,
        f"A {'causal' if data.causal else 'masked'} {model.config.model_type} model of "
        f"{model.num_parameters() / 1e6:,.1f} million weights goes {data.epochs:.3g} times through "
        f"{len(data.train):,} tokens.",
    )
    if data.epochs > _MANY_EPOCHS:
        say(settings, "Warning: it may learn so little text by heart; watch the held-out loss.")
    if data.unknown_share > MUCH_UNKNOWN:
        say(settings, f"Warning: {data.unknown_share:.0%} of them are unknown to the tokenizer.")


def is_quiet(settings: LanguageSettings) -> bool:
    return settings.quiet or not is_main_process()


def say(settings: LanguageSettings, message: str) -> None:
    Progress("", 0, quiet=is_quiet(settings)).note(message)
