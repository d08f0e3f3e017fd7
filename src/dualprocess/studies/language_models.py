"""`pretrain` and `finetune`: from text to a model, in a results folder with its report."""

import gc
import zlib
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from ..common.devices import advising_on_memory, resolve_device
from ..common.errors import InputError
from ..common.processes import is_main_process
from ..common.progress import Progress
from ..common.settings import defaults, recorded
from ..language import open_runs, starting, vocabulary
from ..language.batches import Sequences
from ..language.config import (
    FinetuneSettings,
    ForgettingSettings,
    LanguageSettings,
    PretrainSettings,
)
from ..language.line_batches import LineSequences
from ..language.loop import LanguageLoop
from ..language.runs import LanguageRun, fine_tuning, pretraining
from ..language.step import check_launch, training_arguments
from ..language.token_store import Survey, Texts, TokenStore, discard, tokenise
from ..models.loading import is_decoder, load_tokenizer, signature
from ..results import Results, load
from ..results.folder_format import CONTROL_MODEL, MODEL, UNFINISHED
from ..results.token_files import read_ids
from ..results.writer import ResultsWriter
from .reporting import reported

_KIND = "language"
_MANY_EPOCHS, _MUCH_UNKNOWN = 10, 0.01


@dataclass(frozen=True, kw_only=True)
class _Commission:
    """Where the two commands differ."""

    manifest: dict[str, Any]
    inputs: dict[str, Any]
    """What the files that the settings name hold, for the manifest. Older folders lack it."""
    tokenizer_key: Any
    tokenizer: Callable[[Texts, Survey], Any]
    model: Callable[[Sequences], Any]
    """From the data to the weights that each run starts from."""
    runs: Callable[[Any, Sequences], list[LanguageRun]]
    data: Callable[[TokenStore], Sequences]
    numbered: bool = False
    """Whether symbols outside the vocabulary keep ids of their own."""


@reported
def pretrain(
    settings: PretrainSettings, *, out: str | PathLike[str], device: str = "auto"
) -> Results:
    """Train a new model into the results folder `out`, or resume that, and write the report.

    Under `torchrun`, every process makes this call.
    """
    place, texts = _begin(settings, device)
    config = starting.new_config(settings)
    causal, given = is_decoder(config), None
    if settings.tokenizer:
        given = load_tokenizer(settings.tokenizer)
        starting.check_tokenizer(given, settings.tokenizer, causal=causal)

    inputs: dict[str, Any] = {} if given is None else {"tokenizer_digest": vocabulary.digest(given)}
    if settings.model_config:
        inputs |= {"architecture": starting.described(config)}

    def tokenizer(texts: Texts, survey: Survey) -> Any:
        if given is not None:
            return given
        _say(settings, "Training a tokenizer.")
        if settings.symbols:
            documents = texts.documents("train")
            return vocabulary.symbol_tokenizer(documents, settings.vocab, causal=causal)
        return vocabulary.subword_tokenizer(texts.sample(survey), settings.vocab, causal=causal)

    job = _Commission(
        manifest={"command": "pretrain"} | _kept(settings),
        inputs=inputs,
        data=lambda tokens: Sequences(tokens, settings, causal=causal),
        tokenizer_key=[inputs.get("tokenizer_digest"), settings.symbols, settings.vocab, causal],
        tokenizer=tokenizer,
        model=lambda data: starting.new_model(config, data.tokenizer, settings, place),
        runs=partial(pretraining, settings),
    )
    if settings.new_tokens:
        if not causal:
            raise InputError("--new-tokens needs --symbols and --causal")
        job = replace(
            job,
            tokenizer_key=open_runs.tokenizer_key(settings),
            tokenizer=lambda texts, survey: open_runs.new_tokenizer(texts, settings),
            numbered=True,
            data=partial(LineSequences, settings=settings),
            model=partial(open_runs.new_model, config, settings, place),
            runs=partial(open_runs.pretraining, settings, texts),
        )
    return _carry_out(job, settings, texts, Path(out), place)


@reported
def finetune(
    settings: FinetuneSettings, *, out: str | PathLike[str], device: str = "auto"
) -> Results:
    """Fine-tune a model and its control into `out`, or resume that, and write the report.

    Under `torchrun`, every process makes this call.
    """
    place, texts = _begin(settings, device)
    _say(settings, f"Loading {settings.model}.")
    files = starting.files_to_finetune(settings)
    starting.check_tokenizer(files.tokenizer, settings.model, causal=files.is_decoder)
    digest = vocabulary.digest(files.tokenizer)
    manifest = {"command": "finetune", "weights_digest": signature(files.weights.parent)}
    job = _Commission(
        manifest=manifest | _kept(settings),
        data=lambda tokens: Sequences(tokens, settings, causal=files.is_decoder),
        inputs={"tokenizer_digest": digest},
        tokenizer_key=digest,
        tokenizer=lambda texts, survey: files.tokenizer,
        model=lambda data: starting.pretrained_model(files, place),
        runs=partial(fine_tuning, settings),
    )
    return _carry_out(job, settings, texts, Path(out), place)


def _kept(settings: ForgettingSettings) -> dict[str, str]:
    """For the manifest, so that a folder is not resumed with an edited `--keep-file`."""
    if not settings.keep_file:
        return {}
    return {"keep_digest": f"{zlib.crc32(str(read_ids(settings.keep_file)).encode()):08x}"}


def _begin(settings: LanguageSettings, device: str) -> tuple[torch.device, Texts]:
    place = resolve_device(device)
    check_launch(settings, place)
    return place, Texts(settings if is_main_process() else replace(settings, quiet=True))


def _carry_out(
    job: _Commission, settings: LanguageSettings, texts: Texts, out: Path, device: torch.device
) -> Results:
    survey = texts.survey(out)
    manifest = job.manifest | job.inputs | recorded(settings) | {"text_digest": survey.digest}
    folder = ResultsWriter(
        out,
        kind=_KIND,
        settings=manifest,
        defaults=defaults(settings) | job.inputs,
        device=str(device),
        also=(MODEL, CONTROL_MODEL),
    )
    folder.check()
    with folder.reserved() if is_main_process() else nullcontext():
        _fill(folder, job, settings, texts, survey, device)
    if torch.distributed.is_initialized():
        torch.distributed.barrier()
    return load(out)


@advising_on_memory("raise --accumulate, which changes no result, or lower --batch or --length")
def _fill(
    folder: ResultsWriter,
    job: _Commission,
    settings: LanguageSettings,
    texts: Texts,
    survey: Survey,
    device: torch.device,
) -> None:
    main, out = is_main_process(), folder.path
    try:  # The folder is bound to these settings only once they are known to work.
        make, quiet = lambda: job.tokenizer(texts, survey), settings.quiet or not main
        tokens = tokenise(
            texts, survey, job.tokenizer_key, make, folder, quiet=quiet, numbered=job.numbered
        )
        data = job.data(tokens)
        model = job.model(data)
        starting.check_fit(model.body if job.numbered else model, data, settings.length)
        runs = job.runs(model, data)
    except InputError:
        if main:
            discard(out)
        raise
    _describe(settings, data, model, runs)
    arguments = training_arguments(settings, out, device)
    with folder if main else nullcontext(folder.read()):
        at_start: Sequence[Any] = ()
        for run in runs:
            training = LanguageLoop(run, data, settings, folder, arguments)
            if main:
                training.record.enter(folder, run)
            if training.record.status == UNFINISHED:
                training.carry_out(model or job.model(data), at_start=at_start)
                model = None
                gc.collect()  # `Trainer` is a cycle, and holds the weights that must make room.
            else:
                _say(settings, f"{run.name} has nothing left to train.")
            at_start = [row for row in training.record.metrics if row.step == 0]


def _describe(
    settings: LanguageSettings, data: Sequences, model: Any, runs: list[LanguageRun]
) -> None:
    _say(
        settings,
        f"A {'causal' if data.causal else 'masked'} {model.config.model_type} model of "
        f"{model.num_parameters() / 1e6:,.1f} million weights goes {data.epochs:.3g} times through "
        f"{len(data.train):,} tokens.",
    )
    if data.epochs > _MANY_EPOCHS:
        _say(settings, "Warning: it may learn so little text by heart; watch the held-out loss.")
    if data.unknown_share > _MUCH_UNKNOWN:
        _say(settings, f"Warning: {data.unknown_share:.0%} of them are unknown to the tokenizer.")
    is_closed = getattr(settings, "symbols", False) and not isinstance(data, LineSequences)
    if is_closed and (share := data.unseen_share()) > _MUCH_UNKNOWN:
        _say(
            settings,
            f"Warning: {share:.0%} of the held-out symbols are new to this model, which cannot "
            "predict them. With --causal --new-tokens copy it can.",
        )
    if (reset := runs[0].method.reset) and reset.until is None:
        _say(settings, "Without --until, the rows that are not spared end nearly random.")


def _say(settings: LanguageSettings, message: str) -> None:
    Progress("", 0, quiet=settings.quiet or not is_main_process()).note(message)
