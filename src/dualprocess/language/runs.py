"""What sets one language run apart from another on the same data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..common.errors import InputError
from ..common.schedule import Schedule
from ..common.settings import recorded
from ..common.shared_flags import FORGETTING_OPTIONS, method_name
from ..forgetting.counting import commonest
from ..forgetting.tables.targets import Tables
from ..integrations.transformers import ForgettingCallback, ProbabilisticForgettingCallback
from ..results.folder_format import CONTROL_MODEL, MODEL
from .batches import Sequences
from .config import FinetuneSettings, LanguageSettings, PretrainSettings


@dataclass(frozen=True, kw_only=True)
class LanguageRun:
    name: str
    row: dict[str, Any]
    """Its settings, for `runs.csv`."""
    callbacks: list[Any]
    last_std: Callable[[int], float]
    """The scale that rows were last drawn at, once so many steps are done."""
    model_folder: str = MODEL
    saves_series: bool = False


def pretraining(settings: PretrainSettings, model: Any, data: Sequences) -> LanguageRun:
    keep, spared = _kept(settings, data)
    initial = settings.init_std or _initial_std(model)
    std = initial if settings.reset_std == "init" else settings.reset_std
    every, until, start = settings.every, settings.until, settings.start
    name = method_name(
        every=every, until=until, spares=spared > 0, rescaled=bool(settings.init_std)
    )
    row = _row(name, settings, model, data) | {"init_std": initial}
    if every is None:
        row |= dict.fromkeys(FORGETTING_OPTIONS)
        return LanguageRun(
            name=name, row=row, callbacks=[], last_std=lambda _: initial, saves_series=True
        )
    schedule = Schedule(every, start, until)
    if not schedule.resets(settings.steps):
        raise InputError(
            f"nothing would ever be reset: the first reset falls on step {schedule.first:,}; check "
            "--every, --start, --until and --steps"
        )
    forgetting = ForgettingCallback(
        every=every,
        start=start,
        until=until,
        std=std,
        keep=keep,
        reset_bias=settings.reset_bias,
        reset_optimizer=settings.reset_optimizer,
        seed=settings.seed,
    )
    return LanguageRun(
        name=name,
        row=row | {"reset_std": std, "keep_top": spared},
        callbacks=[forgetting],
        last_std=lambda step: std if schedule.resets(step) else initial,
        saves_series=True,
    )


def fine_tuning(settings: FinetuneSettings, model: Any, data: Sequences) -> list[LanguageRun]:
    """The run that was asked for, then its control."""
    keep, spared = _kept(settings, data)
    std = _initial_std(model) if settings.reset_std == "init" else settings.reset_std
    runs = []
    for p in dict.fromkeys([settings.p, *[0.0] * settings.control]):
        name = "probabilistic" if p else "control"
        swap = ProbabilisticForgettingCallback(p=p, std=std, keep=keep, seed=settings.seed)
        own = {"p": p, "reset_std": std, "keep_top": spared}
        runs.append(
            LanguageRun(
                name=name,
                row=_row(name, settings, model, data) | own,
                callbacks=[swap] if p else [],
                last_std=lambda _: std,
                model_folder=MODEL if p == settings.p else CONTROL_MODEL,
            )
        )
    return runs


def _kept(settings: LanguageSettings, data: Sequences) -> tuple[list[int], int]:
    """The ids to spare, and how many of them are ordinary tokens."""
    if settings.keep_mass:
        common = commonest(data.counts, mass=settings.keep_mass)
    else:
        common = commonest(data.counts, top=settings.keep_top)
    if len(common) == int(data.counts.count_nonzero()):
        raise InputError(f"that would spare all {len(common):,} different tokens of the text")
    return [*common, *data.special * settings.keep_special], len(common)


def _initial_std(model: Any) -> float:
    return Tables(model, None, std="init").targets()[0].std


def _row(method: str, settings: LanguageSettings, model: Any, data: Sequences) -> dict[str, Any]:
    cells = {
        name: " ".join(map(str, value)) if isinstance(value, tuple) else value
        for name, value in recorded(settings).items()
    }
    if cells.get("model_config"):
        cells["size"] = None
    return {
        "method": method,
        **dict.fromkeys(("every", "start", "until")),
        **cells,
        "causal": data.causal,
        "vocab": len(data.tokenizer),
        "architecture": model.config.model_type,
        "weights": model.num_parameters(),
        "tokens": len(data.train),
        "tokens_digest": data.digest,
    }
