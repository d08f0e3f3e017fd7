"""What `pretrain`, `finetune` and `adapt` do alike, around the loop."""

import gc
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedTokenizerBase

from ..common.devices import advising_on_memory, resolve_device
from ..common.errors import InputError, RunsFailed
from ..common.processes import is_main_process
from ..common.progress import Progress
from ..common.settings import absent_values
from ..models.loading import Files
from ..results import Results, load
from ..results.folder_format import DIVERGED, MODEL, UNFINISHED, Metric
from ..results.migrations import stored_tokens
from ..results.store import Store
from ..results.writer import ResultsWriter
from .data.batches import Sequences
from .data.token_store import Texts, TokenStore, discard, reopened, tokenise
from .data.vocabulary import Encoder, text_encoder
from .loop import LanguageLoop
from .plan import Model, RunPlan
from .settings import LanguageSettings
from .trainer import check_launch, training_arguments

_MANY_EPOCHS, MUCH_UNKNOWN = 10, 0.01


class Launch:
    """One call of a command that trains: its device, its text and its results folder."""

    def __init__(self, settings: LanguageSettings, out: str | PathLike[str], device: str) -> None:
        self._settings, self.out, self.device = settings, Path(out), resolve_device(device)
        check_launch(settings, self.device)
        self._quiet = settings.quiet or not is_main_process()
        self.say = Progress("", 0, quiet=self._quiet).note
        self.texts = Texts(replace(settings, quiet=self._quiet), self.out)

    def refuse_own_folder(self, files: Files) -> None:
        """Refuse to write results into the folder of the model `files`, or over that model."""
        if files.weights.parent.resolve() in (self.out.resolve(), (self.out / MODEL).resolve()):
            raise InputError(
                f"--out {self.out} holds the model {files.source} itself, which would be replaced "
                "or taken for the result; choose another folder"
            )

    def folder(
        self,
        kind: str,
        manifest: Mapping[str, Any],
        models: Sequence[str],
        absent: Mapping[str, Any] | None = None,
    ) -> ResultsWriter:
        """The writer of the results folder.

        `models` are the folders that its runs will save. `absent` is as for `ResultsWriter`.
        """
        return ResultsWriter(
            self.out,
            kind=kind,
            settings={**manifest, "text_digest": self.texts.survey.digest},
            absent={**absent_values(self._settings), **(absent or {})},
            device=str(self.device),
            also=models,
        )

    def tokens(
        self,
        key: object,
        make: Callable[[], PreTrainedTokenizerBase],
        encoder: Callable[[PreTrainedTokenizerBase], Encoder] = text_encoder,
        *,
        published: Mapping[str, Path] | None = None,
        model: str | None = None,
    ) -> TokenStore:
        """The tokens of the text, as from `tokenise`. Call it while the runs are planned.

        `model` says whose tokens they are, in a folder of several models.
        """
        if (stored := stored_tokens(self.out, model)) and (tokens := reopened(stored)):
            return tokens
        return tokenise(
            self.texts,
            key,
            make,
            Store(self.out),
            quiet=self._quiet,
            encoder=encoder,
            published=published,
        )

    def describe(self, data: Sequences, model: Model) -> None:
        self.say(
            f"A {'causal' if data.causal else 'masked'} {model.config.model_type} model of "
            f"{model.num_parameters() / 1e6:,.1f} million weights goes {data.epochs:.3g} times "
            f"through {len(data.train):,} tokens."
        )
        if data.epochs > _MANY_EPOCHS:
            self.say("Warning: it may learn so little text by heart; watch the held-out loss.")
        if data.unknown_share > MUCH_UNKNOWN:
            self.say(f"Warning: {data.unknown_share:.0%} of them are unknown to the tokenizer.")

    @advising_on_memory("raise --accumulate, which changes no result, or lower --batch or --length")
    def train(
        self,
        folder: ResultsWriter,
        plan: Callable[[], Sequence[RunPlan]],
        *,
        start_alike: bool = False,
    ) -> Results:
        """Train the runs one after another. If they `start_alike`, step 0 is evaluated once."""
        main = is_main_process()
        folder.check()
        with folder.reserved() if main else nullcontext():
            try:  # The folder is bound to these settings only once they are known to work.
                runs = plan()
            except InputError:
                if main:
                    discard(folder.path)
                raise
            gc.collect()  # A model that was loaded to be checked must make room.
            arguments = training_arguments(self._settings, folder.path, self.device)
            with folder if main else nullcontext(folder.read()):
                at_start: list[Metric] = []
                diverged = []
                for run in runs:
                    loop = LanguageLoop(run, self._settings, folder, arguments)
                    if main:
                        loop.record.enter(folder, run)
                    if loop.record.status == UNFINISHED:
                        loop.carry_out(at_start)
                        gc.collect()  # The weights must make room.
                    else:
                        self.say(f"{run.name} has nothing left to train.")
                    if loop.record.status == DIVERGED:
                        diverged.append(f"{run.name} diverged at step {loop.record.step:,}")
                    if start_alike:
                        at_start = [row for row in loop.record.metrics if not row.step]
        if torch.distributed.is_initialized():
            torch.distributed.barrier()
        if diverged and main:
            runs_lost = " and ".join(diverged)
            raise RunsFailed(f"{runs_lost}, and left no model. Lower --lr, and choose a new --out.")
        return load(folder.path)
