"""`pretrain` and `finetune`: from text to a model, in a results folder with its report."""

import zlib
from collections.abc import Callable
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from transformers import PreTrainedModel, TrainerCallback

from ..common.errors import InputError
from ..common.methods import Method
from ..common.settings import recorded
from ..forgetting.counting import commonest
from ..forgetting.prior import TokenPrior, check_prior, parts_of, token_targets
from ..forgetting.swamping import refuse_swamping
from ..forgetting.tables.targets import Tables
from ..integrations.transformers import ForgettingCallback, ProbabilisticForgettingCallback
from ..models.loading import is_decoder, signature
from ..models.origin import origin_of, origin_of_new
from ..results import Results
from ..results.folder_format import CONTROL_MODEL, MODEL
from ..results.migrations import with_old_defaults
from ..results.token_files import read_ids
from . import starting
from .data import vocabulary
from .data.batches import Sequences
from .evaluation import Evaluator
from .launch import Launch
from .memory import check_memory, check_step
from .new_tokens import TREATMENTS
from .plan import Model, RunPlan, Stage, rate_share, run_row
from .samples import closed_samples
from .settings import FinetuneSettings, ForgettingSettings, PretrainSettings
from .swapping import SwapCallback, SwapStage

_KIND, _MODELS = "language", (MODEL, CONTROL_MODEL)


def pretrain(
    settings: PretrainSettings, *, out: str | PathLike[str], device: str = "auto"
) -> Results:
    """Train a new model into the results folder `out`, or resume that, and write the report.

    Under `torchrun`, every process makes this call.
    """
    settings = with_old_defaults(settings, Path(out))
    launch = Launch(settings, out, device)
    config = starting.new_config(settings)
    if not settings.new_tokens:  # Otherwise it depends on how long the lines are.
        check_step(config, settings, launch.device)
    treatment = TREATMENTS[settings.new_tokens](settings, launch, causal=is_decoder(config))
    origin = origin_of_new(starting.config_file(config), settings.tokenizer)
    inputs: dict[str, Any] = {}  # What the named files hold. Older folders lack it.
    if treatment.given is not None:
        inputs["tokenizer_digest"] = vocabulary.digest(treatment.given)
    if settings.model_config:
        inputs["architecture"] = starting.described(config)
    manifest = {"command": "pretrain"} | _keep_digest(settings) | inputs | recorded(settings)
    manifest["reset_std"] = reset_std = settings.reset_std or "init"

    def plan() -> list[RunPlan]:
        data = treatment.data()
        body = starting.new_outline(config, data, settings, launch.device)
        outline, initial = treatment.model(body, data), settings.init_std or _initial_std(body)
        std = initial if reset_std == "init" else reset_std
        keep, method = _method(settings, data, std, settings.init_std)
        launch.describe(data, outline)
        if method.reset and method.reset.until is None:
            launch.say("Without --until, the rows that are not spared end nearly random.")
        row = run_row(method.name, settings, outline, data) | method.row("pretrain")
        row |= {"init_std": initial, "keep_mass": settings.keep_mass if method.reset else None}

        def start() -> Model:
            return treatment.model(starting.new_model(config, data.tokenizer, settings), data)

        run = _plan(settings, data, method, keep, initial, row, start, length=settings.length)
        run.saves_series, run.origin = True, origin
        return [treatment.amended(run)]

    return launch.train(launch.folder(_KIND, manifest, _MODELS, absent=inputs), plan)


def finetune(
    settings: FinetuneSettings, *, out: str | PathLike[str], device: str = "auto"
) -> Results:
    """Fine-tune a model and its control into `out`, or resume that, and write the report.

    Under `torchrun`, every process makes this call.
    """
    settings = with_old_defaults(settings, Path(out))
    launch = Launch(settings, out, device)
    launch.say(f"Loading {settings.model}.")
    files = starting.files_to_finetune(settings)
    launch.refuse_own_folder(files)
    origin = origin_of(files, tokenizer=settings.tokenizer)
    check_step(files.config, settings, launch.device)
    starting.check_tokenizer(files.tokenizer, settings.model, causal=files.is_decoder)
    inputs = {"tokenizer_digest": vocabulary.digest(files.tokenizer)}
    manifest = {"command": "finetune", "weights_digest": signature(files.weights.parent)}
    manifest |= _keep_digest(settings) | inputs | recorded(settings)
    learned = TokenPrior.load(settings.prior) if settings.prior else None
    if learned:
        manifest["prior_digest"] = f"{zlib.crc32(learned.root.numpy().tobytes()):08x}"

    def plan() -> list[RunPlan]:
        """The run that was asked for, then its control. Both are tested on the same rows."""
        tokens = launch.tokens(
            inputs["tokenizer_digest"], lambda: files.tokenizer, published=origin.tokenizer
        )
        data = Sequences(tokens, settings, causal=files.is_decoder)
        start = partial(starting.pretrained_model, files, with_prior=not settings.reset_std)
        model = start()
        starting.check_fit(model, data, settings.length)
        check_memory(model, launch.device, model.num_parameters(only_trainable=True), step=settings)
        prior, std = _source_of_rows(settings, model, data, learned)
        keep, asked = _method(settings, data, std)
        launch.describe(data, model)
        methods = [asked, Method()] if asked.forgets and settings.control else [asked]
        runs = []
        for method, folder in zip(methods, _MODELS, strict=False):
            name = method.name if method.forgets else "control"
            row = run_row(name, settings, model, data) | method.row("finetune")
            spared = len({*keep} - {*data.special})
            row |= {"p": row["p"] or 0.0, "reset_std": std, "keep_top": spared}
            row["keep_mass"] = (
                0.0 if settings.keep_top or settings.keep_file else settings.keep_mass
            )
            row["prior"] = prior and str(settings.prior or "fitted")
            runs.append(_plan(settings, data, method, keep, std, row, start, prior))
            runs[-1].model_folder, runs[-1].origin = folder, origin
        return runs

    folder = launch.folder(_KIND, manifest, _MODELS, absent=inputs)
    return launch.train(folder, plan, start_alike=True)


def _source_of_rows(
    settings: FinetuneSettings, model: PreTrainedModel, data: Sequences, learned: TokenPrior | None
) -> tuple[TokenPrior | None, float]:
    """The prior that fine-tuning draws from, or None for plain random rows; and their scale.

    Rows that would swamp the model's own are refused here, before any evaluation.
    """
    prior = None
    if settings.reset_std:
        std = _initial_std(model) if settings.reset_std == "init" else settings.reset_std
        targets = Tables(model, None, std=std).targets(output=True, bias=True)
    else:
        prior, targets = learned or TokenPrior.fit(model, data.tokenizer), token_targets(model)
        check_prior(prior, targets)
        std = float(f"{parts_of(prior, prior.root)['input'].norm(dim=0).mean():.2g}")
    try:
        refuse_swamping(model, targets, 1, prior)
    except InputError as error:
        cause = str(error).rpartition("; ")[0]
        raise InputError(f"{cause}; leave out --reset-std" if prior is None else error) from None
    return prior, std


def _plan(
    settings: ForgettingSettings,
    data: Sequences,
    method: Method,
    keep: list[int],
    initial_std: float,
    row: dict[str, Any],
    start: Callable[[], Model],
    prior: TokenPrior | None = None,
    **facts: int,
) -> RunPlan:
    """A run of one stage that forgets by `method`, sparing `keep`.

    With a `prior` it draws rows from that, and records no scale for `add_tokens` to draw at.
    """
    stage = (SwapStage if prior else Stage)(
        steps=range(settings.steps),
        lr=settings.lr,
        weight_decay=settings.weight_decay,
        data=data,
        is_new=isinstance(settings, PretrainSettings),
    )
    std_at = partial(method.last_std, model_std=initial_std)
    spared = sorted(keep) if method.forgets else []
    return RunPlan(
        name=row["method"],
        row=row,
        data=data,
        stages=[stage],
        start=start,
        evaluator=partial(Evaluator, data=data, settings=settings, std_at=std_at, prior=prior),
        samples=partial(closed_samples, data=data),
        facts=lambda step: ({} if prior else {"std": std_at(step)}) | {"keep": spared, **facts},
        callbacks=_callbacks(settings, data, method, keep, prior),
    )


def _callbacks(
    settings: ForgettingSettings,
    data: Sequences,
    method: Method,
    keep: list[int],
    prior: TokenPrior | None,
) -> list[TrainerCallback]:
    shared: dict[str, Any] = {"keep": keep, "seed": settings.seed}
    if swap := method.swap:
        if prior:
            return [SwapCallback(causal=data.causal, p=swap.p, prior=prior, **shared)]
        return [ProbabilisticForgettingCallback(p=swap.p, std=swap.reset_std, **shared)]
    if not (reset := method.reset):
        return []
    assert isinstance(settings, PretrainSettings)
    if peak := settings.table_lr:
        shared["table_lr"] = lambda age: peak * rate_share(age, reset.every, settings.warmup)
    callback = ForgettingCallback(
        every=reset.every,
        start=reset.start,
        until=reset.until,
        std=reset.reset_std,
        reset_bias=reset.reset_bias,
        reset_optimizer=reset.reset_optimizer,
        **shared,
    )
    return [callback]


def _method(
    settings: ForgettingSettings, data: Sequences, std: float, init_std: float | None = None
) -> tuple[list[int], Method]:
    """The ids to spare, and the method that draws rows at the scale `std`."""
    if settings.keep_file:
        common = read_ids(settings.keep_file)
        if common[-1] >= len(data.counts):
            raise InputError(
                f"{settings.keep_file} holds the id {common[-1]:,}, and the tokenizer's ids end at "
                f"{len(data.counts) - 1:,}; is it another model's?"
            )
    elif settings.keep_mass and not settings.keep_top:  # That overrules a default share.
        common = commonest(data.counts, mass=settings.keep_mass)
    else:
        common = commonest(data.counts, top=settings.keep_top)
    if int(data.counts[common].count_nonzero()) == (count := int(data.counts.count_nonzero())):
        raise InputError(
            f"that would spare all {count:,} different tokens of the text; lower --keep-top or "
            "--keep-mass"
        )
    method = Method.of(vars(settings) | {"reset_std": std, "keep_top": len(common)}, init_std)
    return common + (data.special if settings.keep_special else []), method


def _initial_std(model: Model) -> float:
    return Tables(model, None, std="init").targets()[0].std


def _keep_digest(settings: ForgettingSettings) -> dict[str, str]:
    """For the manifest, so that a folder is not resumed with an edited `--keep-file`."""
    if not settings.keep_file:
        return {}
    return {"keep_digest": f"{zlib.crc32(str(read_ids(settings.keep_file)).encode()):08x}"}
