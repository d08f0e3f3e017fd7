"""The lab's tasks for a model and a training loop of your own, or for a run in a notebook."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple, TypedDict

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..common.errors import InputError
from ..common.labels import IGNORED
from ..common.settings import Settings
from ..common.tiles import tile_size
from ..models.products import FastLinears
from . import lab_flags
from .evaluation import Evaluation
from .own_model import is_causal, logits_of, table_and_bias
from .run import MODEL_STD, Run, Shape
from .tasks import Grammar, TaskBase

EVAL_SIZE = 500
_MOST_SENTENCES, _TRIAL_SENTENCES = 256, 64
_FEWEST_POSITIONS = 128  # Each pass reads the whole table.
_Logits = Callable[[Tensor], Tensor]


class Origin(TypedDict):
    """How a run was scored. An exported model carries this as `lab_run`, in its config if any."""

    task: dict[str, object]
    """The settings that decide the task's sentences."""
    causal: bool
    std: float | None
    """The scale that the embeddings were last drawn at; None if a prior drew the held-out ones."""
    size: int


class _Convention(NamedTuple):
    """How a model was taught to answer."""

    sees_answer: bool
    """Whether it reads the answer so far. If not, it reads masks."""
    is_early: bool = False
    """Whether each position predicts the token after it, with no start token before them."""

    def logits(self, model: _Logits, inputs: Tensor, answers: int) -> Tensor:
        """The logits of the answer, from the lab's inputs."""
        scores = model(inputs.roll(-1, 1) if self.sees_answer and self.is_early else inputs)
        return (scores[:, :-1] if self.is_early else scores)[:, -answers:]


class _Sentences:
    """What a task of your choosing and a run's task both offer."""

    _task: TaskBase
    _origin: Origin

    @property
    def table_size(self) -> int:
        """The `vocab_size` that a model needs. No id is padding."""
        return self._task.rows

    @property
    def config(self) -> dict[str, Any]:
        """What a model's config needs for this task, as in `BertConfig(**task.config)`."""
        # BertConfig pads with id 0 by default, which here is the commonest noun.
        return {"vocab_size": self.table_size, "pad_token_id": None}

    def keep(self, top: int = 0) -> list[int]:
        """Ids to spare: the special ones, and the `top` commonest (in grammar, of each class)."""
        return self._task.keep(top)

    def batch(self, step: int, size: int) -> dict[str, Tensor]:
        """`input_ids`, and `labels` for the answer, each `[size, length]`. A step fixes them."""
        sentences = self._task.batches(range(step, step + 1), size, torch.device("cpu"))[0]
        inputs = self.inputs(sentences)
        sentences[:, : -self._task.answers] = IGNORED
        return {"input_ids": inputs, "labels": sentences}

    def sets(self, size: int | None = None) -> dict[str, Tensor]:
        """The evaluation sentences by metric, each ending in the answer that counts as right."""
        return self._task.sets(size or self._origin["size"])

    def inputs(self, sentences: Tensor) -> Tensor:
        """What a model reads of whole sentences. Its last positions predict the answer."""
        return self._task.inputs(sentences, causal=self._origin["causal"])

    def words(self, ids: Tensor) -> list[str]:
        """One sentence in words."""
        task = self._task
        return ["[mask]" if token == task.mask else task.word(token) for token in ids.tolist()]

    @torch.no_grad()
    def evaluate(
        self, model: nn.Module, *, std: float | None = None, size: int | None = None
    ) -> dict[str, float]:
        """Every metric of a module that maps ids to logits. It is left unchanged.

        `std` is the scale of the embeddings for `unseen_fresh`, and `size` the sentences in each
        set. For an exported model they are its run's; else 0.02 and 500. A causal model of your own
        is read by the convention that gives training sentences the lowest loss.
        """
        task, origin = self._task, self._origin_of(model)
        table, bias = table_and_bias(model, self.table_size)
        if table is None or len(table) < self.table_size:
            has = "no nn.Embedding that large" if table is None else len(table)
            raise InputError(f"the task needs {self.table_size} tokens; the model has {has}")
        self._refuse_padding(model, table)
        bias = table.new_zeros(len(table)) if bias is None else bias
        std = (origin or self._origin)["std"] if std is None else std

        def logits(ids: Tensor) -> Tensor:
            with FastLinears():
                return logits_of(model, ids.to(table.device))

        def answer(inputs: Tensor) -> Tensor:
            positions = tile_size(len(table), table.device, _FEWEST_POSITIONS)
            fitting = max(positions // task.length, 1)
            parts = inputs[0].split(min(fitting, _MOST_SENTENCES))
            given = [convention.logits(logits, ids, task.answers).argmax(-1) for ids in parts]
            return torch.cat(given)[None]

        modes = {module: module.training for module in model.modules()}
        true_table, true_bias = table.clone(), bias.clone()
        try:
            model.eval()
            convention = _Convention(origin["causal"]) if origin else self._convention(logits)
            size = size or (origin or self._origin)["size"]
            evaluation = Evaluation([task], size, causal=convention.sees_answer)
            return evaluation.metrics(answer, table[None], bias[None], [std])[0]
        finally:
            table.copy_(true_table)
            bias.copy_(true_bias)
            for module, training in modes.items():
                module.training = training

    def _refuse_padding(self, model: nn.Module, table: Tensor) -> None:
        """Refuse a model that pads with one of the task's ids.

        A padding row starts at zero, gets no gradient as an input, and is never reset.
        """
        for module in model.modules():
            if isinstance(module, nn.Embedding) and module.weight is table:
                padding = module.padding_idx
                if padding is not None and padding < self.table_size:
                    raise InputError(
                        f"the model takes id {padding} for padding, but the task uses it for "
                        f"{self._task.word(padding)}; make the model from a config with "
                        "**task.config, or give its nn.Embedding no padding_idx"
                    )

    def _origin_of(self, model: nn.Module) -> Origin | None:
        """The run that `model` was exported from, if any. It must be of this task.

        Another seed has other ambiguous tokens, so a run's scores on its sets would be wrong.
        """
        origin = getattr(getattr(model, "config", None), "lab_run", vars(model).get("lab_run"))
        for name, value in origin["task"].items() if origin else ():
            if value != (ours := self._origin["task"].get(name)):
                raise InputError(
                    f"the model was trained with {name} {value}, and this task has {ours}; "
                    "export_task(folder, run) gives the run's task"
                )
        return origin

    def _convention(self, logits: _Logits) -> _Convention:
        task = self._task
        sentences = task.batches(range(1), _TRIAL_SENTENCES, torch.device("cpu"))[0]
        if logits(sentences).shape[1] < task.length or not is_causal(logits, sentences):
            return _Convention(sees_answer=False)

        def loss(convention: _Convention) -> float:
            inputs = task.inputs(sentences, causal=convention.sees_answer)
            scores = convention.logits(logits, inputs, task.answers).float().cpu()
            return float(F.cross_entropy(scores.mT, sentences[:, -task.answers :]))

        return min((_Convention(*flags) for flags in product([False, True], repeat=2)), key=loss)


@dataclass(frozen=True, kw_only=True)
class Task(Settings, _Sentences):
    """The paper's noun/adjective task. With the same settings, the lab sees the same sentences."""

    vocab: int = lab_flags.vocab(Shape.vocab)
    alpha: float = lab_flags.alpha(Run.alpha)
    ambiguity: float = lab_flags.ambiguity(Run.ambiguity)
    seed: int = lab_flags.seed(Run.seed)

    def __post_init__(self) -> None:
        super().__post_init__()
        lab_flags.check_vocab(self.vocab)
        flags = dict(vars(self))
        origin = Origin(task=flags, causal=False, std=MODEL_STD, size=EVAL_SIZE)
        vars(self).update(_task=Grammar(**flags), _origin=origin)  # The dataclass is frozen.


class RunTask(_Sentences):
    """A run's task, as `export_task` gives it. `evaluate` repeats the run's `metrics.csv`."""

    def __init__(self, task: TaskBase, origin: Origin) -> None:
        self._task, self._origin = task, origin
