"""`pretrain` and `finetune`: from text to a model, in a results folder with its report."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from ..common.errors import InputError
from ..common.settings import absent_values, recorded
from ..models.loading import is_decoder, load_tokenizer, signature
from ..results import Results
from ..results.folder_format import CONTROL_MODEL, MODEL
from ..results.token_files import read_ids
from ..results.writer import ResultsWriter
from . import starting
from .data import vocabulary
from .data.batches import Sequences
from .data.line_batches import LineSequences
from .data.token_store import Survey, Texts, TokenStore, tokenise
from .new_tokens import open_runs
from .running import MUCH_UNKNOWN, Planned, begin, carry_out, describe, is_quiet, say
from .runs import LanguageRun, fine_tuning, pretraining
from .settings import FinetuneSettings, ForgettingSettings, LanguageSettings, PretrainSettings

_KIND = "language"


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


def pretrain(
    settings: PretrainSettings, *, out: str | PathLike[str], device: str = "auto"
) -> Results:
    """Train a new model into the results folder `out`, or resume that, and write the report.

    Under `torchrun`, every process makes this call.
    """
    place, texts = begin(settings, device)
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
        say(settings, "Training a tokenizer.")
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


def finetune(
    settings: FinetuneSettings, *, out: str | PathLike[str], device: str = "auto"
) -> Results:
    """Fine-tune a model and its control into `out`, or resume that, and write the report.

    Under `torchrun`, every process makes this call.
    """
    place, texts = begin(settings, device)
    say(settings, f"Loading {settings.model}.")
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


def _carry_out(
    job: _Commission, settings: LanguageSettings, texts: Texts, out: Path, device: torch.device
) -> Results:
    survey = texts.survey(out)
    manifest = job.manifest | job.inputs | recorded(settings) | {"text_digest": survey.digest}
    folder = ResultsWriter(
        out,
        kind=_KIND,
        settings=manifest,
        absent=absent_values(settings) | job.inputs,
        device=str(device),
        also=(MODEL, CONTROL_MODEL),
    )

    def plan() -> list[Planned]:
        make, quiet = lambda: job.tokenizer(texts, survey), is_quiet(settings)
        tokens = tokenise(
            texts, survey, job.tokenizer_key, make, folder, quiet=quiet, numbered=job.numbered
        )
        data = job.data(tokens)
        model = job.model(data)
        starting.check_fit(model.body if job.numbered else model, data, settings.length)
        runs, unused = job.runs(model, data), [model]
        _describe(settings, data, model, runs)
        return [
            Planned(run, data, lambda: unused.pop() if unused else job.model(data)) for run in runs
        ]

    return carry_out(plan, folder, settings, device, start_alike=True)


def _describe(
    settings: LanguageSettings, data: Sequences, model: Any, runs: list[LanguageRun]
) -> None:
    describe(settings, data, model)
    is_closed = getattr(settings, "symbols", False) and not isinstance(data, LineSequences)
    if is_closed and (share := data.unseen_share()) > MUCH_UNKNOWN:
        say(
            settings,
            f"Warning: {share:.0%} of the held-out symbols are new to this model, which cannot "
            "predict them. With --causal --new-tokens copy it can.",
        )
    if (reset := runs[0].method.reset) and reset.until is None:
        say(settings, "Without --until, the rows that are not spared end nearly random.")
