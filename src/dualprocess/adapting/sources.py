"""A model to adapt, and its runs: how each starts, trains, is judged and is saved."""

import copy
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path

import numpy as np
from torch import nn
from transformers import PreTrainedModel

from ..common.errors import InputError
from ..common.processes import is_main_process
from ..common.progress import warn
from ..models.loading import Files, load_model
from ..models.network import Network
from ..models.origin import Origin
from ..models.reading import TextReader
from ..probing.tasks.base import Labelling
from ..results.folder_format import MODEL
from ..results.migrations import holds_whole_tables
from ..results.notes import read_note
from ..results.store import Store
from ..training import starting
from ..training.data.batches import Sequences
from ..training.launch import Launch
from ..training.memory import check_memory
from ..training.model_config import auto_class, outline
from ..training.plan import Model, RunPlan, Stage, run_row
from ..training.samples import closed_samples
from .evaluation import (
    CHOICE_COST,
    OTHER_EXAMPLES,
    AdaptEvaluator,
    Before,
    Comparison,
    Splice,
    Tests,
)
from .examining import old_text, passages
from .mixes import MOST_TOKENS
from .new_rows import NewRowStage
from .replacing import Change, apply, drawn_std, token_tables
from .settings import TABLE_LR, AdaptSettings, Rule
from .whole_tables import TableStage

FLOOR = "untrained"
_PLACES_SAMPLED = 200
_STATES_SAMPLED = 1_024
_MOST_HELD_OUT_DOCUMENTS = 100_000
_OLD_LENGTH = 48


def run_names(settings: AdaptSettings) -> dict[tuple[str, Rule], str]:
    """The runs' names, by model and rule. Each says what sets its run apart, and suits a file."""
    if len(settings.models) == 1:
        return {(settings.models[0], rule): rule for rule in settings.rows}
    names: dict[tuple[str, Rule], str] = {}
    taken = Counter([FLOOR])
    for model in settings.models:
        path = Path(model).resolve()
        short = re.sub(r"[^\w.-]+", "-", path.parent.name if path.name == MODEL else path.name)
        short = short.strip(".-")[:60] or MODEL
        while taken[short.lower()]:
            short += f"-{len(names) // len(settings.rows) + 1}"
        taken[short.lower()] += 1
        for rule in settings.rows:
            names[model, rule] = f"{short}-{rule}" if len(settings.rows) > 1 else short
    return names


def model_folder(settings: AdaptSettings, name: str) -> str:
    return MODEL if name == next(iter(run_names(settings).values())) else f"{MODEL}-{name}"


@dataclass(kw_only=True)
class AdaptRun(RunPlan):
    """A run that ends with the weights of its best step."""

    def cost(self, metrics: Mapping[str, float]) -> float | None:
        return metrics.get(CHOICE_COST)

    def save(self, model: Model, folder: Path) -> None:
        assert isinstance(model, PreTrainedModel)
        if isinstance(first := self.stages[0], NewRowStage):
            if len(self.stages) == 1:  # Else the best step's tables have been put back whole.
                first.write_rows()
            del model.new_rows
        super().save(model, folder)


class SourceModel:
    """A model to adapt. Making one checks that it fits the data; a run loads its weights."""

    def __init__(
        self,
        name: str,
        files: Files,
        origin: Origin,
        change: Change,
        data: Sequences,
        settings: AdaptSettings,
        launch: Launch,
        tagging: Labelling | None,
        *,
        trains: bool,
    ) -> None:
        """Unless it `trains`, the new rows stay as they start."""
        self._name, self._files, self._change, self._data = name, files, change, data
        self._settings, self._tagging, self._launch = settings, tagging, launch
        self._trains = trains
        self._outline = model = outline(change.config(files.config))
        self._check_multimodal()
        self._origin = origin
        starting.check_fit(model, data, settings.length)
        has_head = isinstance(model.get_output_embeddings(), nn.Linear)
        by_rows = change.is_partial and not holds_whole_tables(launch.out)
        self._drills = by_rows and data.causal and has_head
        self._trained: list[int] | None = None if trains else []
        if trains and change.is_partial:
            self._trained = self._trainable()
        tables = sum(table.numel() for table in token_tables(model))
        if self._drills:  # Only the new rows have gradients, but old ones are copied in bf16.
            tables = model.num_parameters() // 6
        check_memory(model, launch.device, None if settings.full_steps else tables, step=settings)
        if trains:
            launch.describe(data, model)
        self._before: dict[bool, Before] = {}

    def runs(self) -> list[RunPlan]:
        names = run_names(self._settings)
        return [self._planned(names[self._name, rule], rule) for rule in self._settings.rows]

    def floor(self) -> RunPlan:
        """The same architecture with random weights: what the tables can learn by themselves."""
        return self._planned(FLOOR, "random", is_floor=True)

    def _planned(self, name: str, rule: Rule, *, is_floor: bool = False) -> RunPlan:
        settings, data, change = self._settings, self._data, self._change
        row = run_row("floor" if is_floor else "adapted", settings, self._outline, data)
        del row["models"]
        row |= {"model": self._name, "rows": rule, "folder": model_folder(settings, name)}
        stages = [first := self._first_stage()]
        if settings.full_steps:
            steps = range(first.steps.stop, first.steps.stop + settings.full_steps)
            decay = settings.weight_decay
            stages.append(Stage(steps=steps, lr=settings.full_lr, weight_decay=decay, data=data))
        known = getattr(self._files.config, "dualprocess", {})
        facts = {"keep": known.get("keep", []) if change.is_partial else []}
        # `add_tokens` draws at a recorded scale, which suits only a table that was drawn at it.
        if "std" in known or (rule == "random" and not change.is_partial):
            facts["std"] = drawn_std(self._outline)
        return AdaptRun(
            name=name,
            row=row,
            data=data,
            stages=stages,
            start=partial(self._start, rule, first, is_floor),
            evaluator=lambda model, say: AdaptEvaluator(
                model, say, data.tokenizer, self._before.get(is_floor)
            ),
            samples=partial(self._samples, is_floor),
            facts=lambda step: facts,
            model_folder=row["folder"],
            origin=self._origin,
        )

    def _first_stage(self) -> Stage:
        settings, trained = self._settings, self._trained
        steps = range(1 if trained == [] else settings.steps)  # No step would change a row.
        stage = vars(
            Stage(steps=steps, lr=settings.lr or TABLE_LR, weight_decay=0.0, data=self._data)
        )
        if self._drills and trained:
            pieces = self._change.pieces(trained)
            return NewRowStage(
                **stage, settings=settings, pieces=pieces, precision=self._origin.precision
            )
        rows = range(max(_STATES_SAMPLED // settings.length, 1))
        return TableStage(**stage, ids=trained, sampled_rows=rows)

    def _start(self, rule: Rule, stage: Stage, is_floor: bool) -> PreTrainedModel:
        config, seed, device = self._files.config, self._settings.seed, self._launch.device
        if is_floor:
            model = starting.untrained(copy.deepcopy(config), seed).to(device)
        else:
            model = load_model(self._files, auto_class(config), device)
        old = [] if is_floor else self._old_text(model)
        if is_floor not in self._before and is_main_process():
            self._before[is_floor] = self._measured(model, old, is_floor)
        apply(self._change, model, rule, self._sample, seed)
        if isinstance(stage, NewRowStage):
            rows = len(model.get_input_embeddings().weight)
            unscored = [
                ids for ids in self._change.old.encode(old[1::2]) if ids and max(ids) < rows
            ]
            longest = Network(model, self._data.tokenizer, decoder=True).max_tokens
            stage.prepare(model, unscored, longest)
        return model

    def _old_text(self, model: PreTrainedModel) -> list[str]:
        """Passages in the old language: every other one to score on, and the rest to train on.

        The folder keeps them, since other hardware would sample others.
        """
        settings, name = self._settings, f"old-text-{self._settings.models.index(self._name) + 1}"
        note = read_note(self._launch.out, name, {"model": str, "passages": [str]})
        if note and note["model"] == self._name:
            return note["passages"]
        self._launch.say("Measuring the model as it came.")
        count, length = max(settings.eval_size or 0, 8), min(settings.length, _OLD_LENGTH)
        found = old_text(model, self._change.old, count, length)
        if is_main_process():
            Store(self._launch.out).write_note(name, {"model": self._name, "passages": found})
        return found

    @cached_property
    def _new_text(self) -> tuple[list[str], list[str]]:
        """Held-out passages to report on, and every third one to choose the best step by."""
        part = "dev" if self._trains else "train"  # Without training, all the text is held out.
        documents = islice(self._launch.texts.documents(part), _MOST_HELD_OUT_DOCUMENTS)
        texts = map(TextReader(self._data.tokenizer, quiet=True).text, documents)
        count = (self._settings.eval_size or 0) * 3 // 2 + 1
        found = passages(texts, count, self._settings.length)
        return [text for at, text in enumerate(found) if at % 3 != 1], found[1::3]

    def _measured(self, model: PreTrainedModel, old: list[str], is_floor: bool) -> Before:
        """What evaluations need of `model` as it came. `old` is from `_old_text`."""
        splice = None
        if self._tagging:
            self._launch.say("Fitting the part-of-speech probe.")
            splice = Splice(self._tagging, model, self._files.tokenizer, self._launch.out)
        keeps_old_rows = self._change.is_partial and not self._settings.full_steps
        reported, for_choice = self._new_text
        comparison = Comparison(
            None if is_floor else model,
            self._change,
            reported=Tests(reported, old[::2]),
            for_choice=Tests(for_choice, old[1::4] if keeps_old_rows else [], OTHER_EXAMPLES),
            counts=self._data.counts,
        )
        return Before(comparison, splice)

    def _samples(self, is_floor: bool, model: PreTrainedModel) -> dict[str, object]:
        examples = {} if is_floor else self._before[is_floor].comparison.examples(model)
        return {**closed_samples(model, self._data), **examples}

    def _sample(self) -> np.ndarray:
        """All the training text, or stretches from all through it."""
        stream = self._data.train
        count = 1 if len(stream) <= MOST_TOKENS else _PLACES_SAMPLED
        starts = [place * len(stream) // count for place in range(count)]
        return stream.windows(starts, min(len(stream), MOST_TOKENS) // count).flatten().numpy()

    def _trainable(self) -> list[int]:
        """The new tokens that the text or the drills hold.

        One that is only ever a wrong answer would drift away, and be undertrained anew.
        """
        change, counts = self._change, self._data.train.counts(self._change.new.size)
        drilled = change.new.spellings if self._drills else {}
        found = [token for token in change.fresh if counts[token] or token in drilled]
        if left := len(change.fresh) - len(found):
            warn(
                f"{left:,} of the {len(change.fresh):,} tokens that get new rows are "
                + ("special tokens that are " if self._drills else "")
                + "not in --text. Their rows stay as --rows starts them"
                + ("." if found else ", so --steps is cut to 1.")
            )
        return found

    def _check_multimodal(self) -> None:
        """Refuse a multimodal model, unless its other towers and their tokens can stay."""
        config, source = self._files.config, self._files.source
        if config.get_text_config() is config:
            return
        is_whole = type(self._outline).__name__ in (config.architectures or ())
        if not is_whole:
            raise InputError(
                f"{source} is multimodal, and transformers loads its language model without its "
                "other towers, which would be lost"
            )
        if not self._change.is_partial:
            raise InputError(
                f"{source} is multimodal, and its processor needs the old token ids; extend its "
                "vocabulary instead of replacing it"
            )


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
