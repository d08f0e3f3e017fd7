"""A model to adapt: its new tokenizer, and its runs."""

import copy
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.optim import Optimizer

from ..common.errors import InputError
from ..common.processes import is_main_process
from ..common.progress import warn
from ..models.loading import Files, load_model
from ..probing.tasks.base import Labelling
from ..results.folder_format import MODEL
from ..training import starting
from ..training.data.batches import Sequences
from ..training.launch import Launch
from ..training.model_config import auto_class, outline
from ..training.plan import RunPlan, Stage, run_row
from ..training.samples import closed_samples
from .damping import damp
from .evaluation import AdaptEvaluator, Splice, original_scores
from .mixes import MOST_TOKENS
from .replacing import Change, apply, drawn_std, token_tables
from .settings import AdaptSettings, Rule

FLOOR = "untrained"
_PLACES_SAMPLED = 200
_STATES_SAMPLED = 1_024


def run_names(settings: AdaptSettings) -> dict[tuple[str, Rule], str]:
    """By model and rule. A name says only what sets its run apart, and is safe in a file's name."""
    if len(settings.models) == 1:
        return {(settings.models[0], rule): rule for rule in settings.rows}
    names: dict[tuple[str, Rule], str] = {}
    taken = Counter([FLOOR])
    for model in settings.models:
        path = Path(model).resolve()
        own = re.sub(r"[^\w.-]+", "-", path.parent.name if path.name == MODEL else path.name)
        own = own.strip(".-")[:60] or MODEL
        while taken[own.lower()]:
            own += f"-{len(names) // len(settings.rows) + 1}"
        taken[own.lower()] += 1
        for rule in settings.rows:
            names[model, rule] = f"{own}-{rule}" if settings.rows[1:] else own
    return names


def model_folder(settings: AdaptSettings, name: str) -> str:
    return MODEL if name == next(iter(run_names(settings).values())) else f"{MODEL}-{name}"


class SourceModel:
    """Checks at once that the model and the data fit. Weights are loaded when a run starts."""

    def __init__(
        self,
        name: str,
        files: Files,
        change: Change,
        data: Sequences,
        settings: AdaptSettings,
        launch: Launch,
        tagging: Labelling | None,
    ) -> None:
        self._name, self._files, self._change, self._data = name, files, change, data
        self._settings, self._tagging, self._launch = settings, tagging, launch
        self._outline = model = outline(change.config(files.config))
        starting.check_fit(model, data, settings.length)
        tables = sum(table.numel() for table in token_tables(model))
        starting.check_memory(model, launch.device, None if settings.full_steps else tables)
        launch.describe(data, model)
        self._trained = self._fresh_in_text() if change.is_partial else None
        self._before: dict[bool, dict[str, Any]] = {}

    def runs(self) -> list[RunPlan]:
        names = run_names(self._settings)
        return [self._planned(names[self._name, rule], rule) for rule in self._settings.rows]

    def floor(self) -> RunPlan:
        """The same architecture with random weights: what the tables can learn by themselves."""
        return self._planned(FLOOR, "random", is_floor=True)

    def _planned(self, name: str, rule: Rule, *, is_floor: bool = False) -> RunPlan:
        settings, data = self._settings, self._data
        row = run_row("floor" if is_floor else "adapted", settings, self._outline, data)
        del row["models"]
        row |= {"model": self._name, "rows": rule, "folder": model_folder(settings, name)}
        first = range(1 if self._trained == [] else settings.steps)  # No step would change a row.
        rows = range(max(_STATES_SAMPLED // settings.length, 1))
        stages: list[Stage] = [
            TableStage(
                steps=first,
                lr=settings.lr,
                weight_decay=0.0,
                data=data,
                ids=self._trained,
                sampled_rows=rows,
            )
        ]
        if settings.full_steps:
            steps = range(first.stop, first.stop + settings.full_steps)
            decay = settings.weight_decay
            stages.append(Stage(steps=steps, lr=settings.full_lr, weight_decay=decay, data=data))
        known = getattr(self._files.config, "dualprocess", {})
        keep = known.get("keep", []) if self._change.is_partial else []
        return RunPlan(
            name=name,
            row=row,
            data=data,
            stages=stages,
            start=partial(self._start, rule, is_floor),
            evaluator=lambda model, say: AdaptEvaluator(
                model, data, settings, say, vocabulary=self._change.new, **self._before[is_floor]
            ),
            samples=partial(closed_samples, data=data),
            facts=lambda step: {"std": drawn_std(self._outline), "keep": keep},
            model_folder=row["folder"],
        )

    def _start(self, rule: Rule, is_floor: bool) -> Any:
        config, seed = self._files.config, self._settings.seed
        if is_floor:
            model = starting.untrained(copy.deepcopy(config), seed)
        else:
            model = load_model(self._files, auto_class(config))
        model.to(self._launch.device)
        if is_floor not in self._before:
            self._before[is_floor] = self._measured(model, is_floor) if is_main_process() else {}
        apply(self._change, model, rule, self._sample, seed)
        return model

    def _measured(self, model: Any, is_floor: bool) -> dict[str, Any]:
        """What evaluations need of the model as it came."""
        if self._tagging:
            self._launch.say("Fitting the part-of-speech probe.")
            return {"splice": Splice(self._tagging, model, self._files.tokenizer, self._launch.out)}
        if self._data.causal and not is_floor:
            return {"original": original_scores(model, self._data, self._change)}
        return {}

    def _sample(self) -> np.ndarray:
        """All the training text, or stretches from all through it."""
        stream = self._data.train
        count = 1 if len(stream) <= MOST_TOKENS else _PLACES_SAMPLED
        starts = [place * len(stream) // count for place in range(count)]
        return stream.windows(starts, min(len(stream), MOST_TOKENS) // count).flatten().numpy()

    def _fresh_in_text(self) -> list[int]:
        """A token that is only ever a wrong answer would drift away, and be undertrained anew."""
        fresh, counts = self._change.fresh, self._data.train.counts(self._change.new.size)
        found = [token for token in fresh if counts[token]]
        if len(found) < len(fresh):
            warn(
                f"{len(fresh) - len(found):,} of the {len(fresh):,} tokens that get new rows are "
                "not in --text. Their rows stay as --rows starts them"
                + ("." if found else ", so --steps is cut to 1.")
            )
        return found


@dataclass(kw_only=True)
class TableStage(Stage):
    """Trains the token tables alone, and of those only the rows of `ids`, if there are any."""

    ids: list[int] | None
    sampled_rows: range
    """The rows of the first batch on which the damping is measured."""

    def parameters(self, model: nn.Module) -> list[nn.Parameter]:
        return [table for table in token_tables(model) if isinstance(table, nn.Parameter)]

    def optimizer(self, model: nn.Module) -> Optimizer:
        optimizer = super().optimizer(model)
        damp(model, optimizer, self.data.batch(0, self.sampled_rows))
        return optimizer

    @contextmanager
    def hooks(self, model: nn.Module) -> Iterator[None]:
        """AdamW does not move a row whose gradient is always zero, as long as nothing decays."""
        with ExitStack() as hooks:
            for table, axis in token_tables(model).items():
                if self.ids is not None and isinstance(table, nn.Parameter):
                    hooks.enter_context(table.register_hook(_only(self.ids, table, axis)))
            yield


def _only(ids: Sequence[int], table: Tensor, axis: int) -> Any:
    """Multiplies a gradient by 1 in the rows of `ids`, and by 0 elsewhere."""
    shape = [size if own == axis else 1 for own, size in enumerate(table.shape)]
    mask = table.new_zeros(table.shape[axis])
    mask[list(ids)] = 1
    return mask.view(shape).mul


def check_kinds(sources: dict[str, Files], settings: AdaptSettings) -> None:
    causal = {files.is_decoder: name for name, files in sources.items()}
    if len(causal) > 1:
        raise InputError(
            f"{causal[True]} is causal and {causal[False]} is masked, so their losses cannot be "
            "compared; adapt them into different folders"
        )
    if settings.train and True in causal:
        raise InputError(f"--train is for masked models, and {causal[True]} is causal")
    for name, files in sources.items():
        if "reading" in getattr(files.config, "dualprocess", {}):
            raise InputError(
                f"{name} was trained with --new-tokens, so it reads new symbols as it is"
            )
