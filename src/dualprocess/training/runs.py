"""What sets one language run apart from another on the same data."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from ..common.errors import InputError
from ..common.methods import Method
from ..common.settings import recorded
from ..forgetting.counting import commonest
from ..forgetting.tables.targets import Tables
from ..integrations import transformers as adapters
from ..models.predictions import mean_loss
from ..results.folder_format import CONTROL_MODEL, MODEL
from ..results.token_files import read_ids
from .data.batches import Sequences
from .evaluation import Evaluator
from .samples import closed_samples
from .settings import FinetuneSettings, LanguageSettings, PretrainSettings


class Stage(NamedTuple):
    """Steps with an optimizer of their own, whose rate rises and falls over them."""

    steps: range
    lr: float
    weight_decay: float
    choosing: Callable[[Any], AbstractContextManager[Any]] = nullcontext
    """Within it, the model's weights that are to be trained get gradients, and no others."""
    hooking: Callable[[Any, Any], None] = lambda model, optimizer: None
    """Gets the model, before a checkpoint is restored, and the stage's new optimizer."""


@dataclass(frozen=True, kw_only=True)
class LanguageRun:
    row: dict[str, Any]
    """Its settings, for `runs.csv`."""
    name: str
    method: Method
    std: float
    """The scale at which rows were drawn before any reset."""
    unseen_std: float | str | None = None
    keep: list[int]
    """The ids that forgetting spares."""
    model_folder: str = MODEL
    saves_series: bool = False
    loss: Callable[..., Any] = mean_loss
    evaluator: Callable[..., Any] = Evaluator
    samples: Callable[[Any, Any], Any] = closed_samples
    """From the finished model and the data, the examples for the report."""
    stages: Sequence[Stage] = ()
    """By default one, as the settings say."""
    own_callbacks: Sequence[Any] = ()
    facts: Mapping[str, Any] = field(default_factory=dict)
    way_options: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    """Further options for the callbacks of its techniques, by their class."""

    def about(self, step: int) -> dict[str, Any]:
        """For `config.json`: what `add_tokens` and `predict` must know of the model."""
        keep = sorted(self.keep) if self.method.techniques else []
        return {"std": self.method.last_std(step, self.std), "keep": keep, **self.facts}

    def tested_std(self, step: int) -> float | str:
        """The scale of the random vectors in the evaluation at `step`."""
        return self.unseen_std or self.method.last_std(step, self.std)

    def callbacks(self, seed: int) -> list[Any]:
        wanted = filter(None, (technique.callback() for technique in self.method.techniques))
        shared = {"keep": self.keep, "seed": seed}
        made = [
            getattr(adapters, kind)(**own, **shared, **self.way_options.get(kind, {}))
            for kind, own in wanted
        ]
        return [*made, *self.own_callbacks]


def rate_share(step: int, steps: int, warmup: float) -> float:
    """The share of the highest rate for the update after `step` of `steps`. None is wasted on 0."""
    rising = round(warmup * steps)
    if step < rising:
        return (step + 1) / rising
    return (steps - step) / max(steps - rising, 1)


def pretraining(settings: PretrainSettings, model: Any, data: Sequences) -> list[LanguageRun]:
    initial = settings.init_std or _initial_std(model)
    keep, method = _method(settings, data, initial, settings.init_std)
    if method.reset and not method.resets(settings.steps):
        raise InputError(
            "nothing would ever be reset: the first reset falls on step "
            f"{method.reset.schedule.first:,}; check --every, --start, --until and --steps"
        )
    row = run_row(method.name, settings, model, data) | method.row("pretrain")
    row |= {"init_std": initial, "keep_mass": settings.keep_mass if method.reset else None}
    own: dict[str, Any] = {
        "std": initial,
        "keep": keep,
        "unseen_std": settings.unseen_std,
        "saves_series": True,
        "facts": {"length": settings.length},
    }
    if (highest := settings.table_lr) and (period := settings.every):
        rate = {"table_lr": lambda age: highest * rate_share(age, period, settings.warmup)}
        own["way_options"] = {"ForgettingCallback": rate}
    return [LanguageRun(row=row, name=method.name, method=method, **own)]


def fine_tuning(settings: FinetuneSettings, model: Any, data: Sequences) -> list[LanguageRun]:
    """The run that was asked for, then its control. Both are tested at the scale `reset_std`."""
    std = _initial_std(model) if settings.reset_std == "init" else settings.reset_std
    keep, asked = _method(settings, data, std)
    methods = [asked, Method()] if asked.techniques and settings.control else [asked]
    runs = []
    for method, folder in zip(methods, (MODEL, CONTROL_MODEL), strict=False):
        name = method.name if method.techniques else "control"
        row = run_row(name, settings, model, data) | method.row("finetune")
        row |= {"p": row["p"] or 0.0, "reset_std": std, "keep_top": len({*keep} - {*data.special})}
        own: dict[str, Any] = {"std": std, "unseen_std": settings.unseen_std, "keep": keep}
        runs.append(LanguageRun(row=row, name=name, method=method, model_folder=folder, **own))
    return runs


def _method(
    settings: PretrainSettings | FinetuneSettings,
    data: Sequences,
    initial: float,
    init_std: float | None = None,
) -> tuple[list[int], Method]:
    """The ids to spare, and the method with numbers in place of `init` and `keep_mass`."""
    if settings.keep_file:
        common = read_ids(settings.keep_file)
        if common[-1] >= len(data.counts):
            raise InputError(
                f"{settings.keep_file} holds the id {common[-1]:,}, and the tokenizer's ids end at "
                f"{len(data.counts) - 1:,}; is it another model's?"
            )
    elif settings.keep_mass:
        common = commonest(data.counts, mass=settings.keep_mass)
    else:
        common = commonest(data.counts, top=settings.keep_top)
    if int(data.counts[common].count_nonzero()) == (count := int(data.counts.count_nonzero())):
        raise InputError(f"that would spare all {count:,} different tokens of the text")
    std = initial if settings.reset_std == "init" else settings.reset_std
    method = Method.of(vars(settings) | {"reset_std": std, "keep_top": len(common)}, init_std)
    return common + (data.special if settings.keep_special else []), method


def _initial_std(model: Any) -> float:
    return Tables(model, None, std="init").targets()[0].std


def run_row(method: str, settings: LanguageSettings, model: Any, data: Sequences) -> dict[str, Any]:
    cells = {name: _cell(value) for name, value in recorded(settings).items()}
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


def _cell(value: Any) -> Any:
    if isinstance(value, tuple):
        return " ".join(map(str, value))
    return str(value) if isinstance(value, Path) else value
