"""What the training loop is told: a run, and its stages. Subclass either to change a part."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, Protocol, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer
from transformers import PreTrainedModel, TrainerCallback

from ..common.settings import recorded
from ..forgetting.outputs import undisturbed
from ..models.bfloat16 import LinearLayers, bear_bfloat16
from ..models.open_model import OpenModel
from ..models.origin import Origin
from ..models.predictions import Batch, mean_loss
from ..models.saving import save_model
from ..results.folder_format import MODEL, MODEL_FILES
from .data.batches import Sequences
from .settings import LanguageSettings

Model = PreTrainedModel | OpenModel


class Measuring(Protocol):
    def measure(self, step: int) -> Mapping[str, float | np.ndarray]:
        """Each metric, as a number or one for each layer. The model is left as it was."""


@dataclass(kw_only=True)
class Stage:
    """Steps with their own parameters, batches, loss and optimizer. The rate rises and falls."""

    steps: range
    lr: float
    weight_decay: float
    data: Sequences
    is_new: bool = False
    """Whether the model starts from random weights."""

    def parameters(self, model: nn.Module) -> Iterable[nn.Parameter]:
        """The parameters that it trains. The loop freezes the others."""
        return [weights for weights in model.parameters() if weights.requires_grad]

    def optimizer(self, model: nn.Module) -> Optimizer:
        """The optimizer, under which biases and norms do not decay.

        It is made on the starting weights, also on resuming, so whatever it measures is the same
        each time.
        """
        trained = [weights for weights in model.parameters() if weights.requires_grad]
        groups: list[dict[str, Any]] = [
            {"params": [weights for weights in trained if weights.ndim > 1]},
            {"params": [weights for weights in trained if weights.ndim < 2], "weight_decay": 0.0},
        ]
        return AdamW(groups, lr=self.lr, weight_decay=self.weight_decay, fused=True)

    def in_bfloat16(self, model: nn.Module, sample: range) -> Callable[[], AbstractContextManager]:
        """Makes the context in which a step's loss is computed, on a device that is to use bf16.

        Which layers can bear it is measured once, on the starting weights and on the rows `sample`
        of the first batch. A new model learns in the arithmetic that it is given.
        """
        device = next(model.parameters()).device
        if self.is_new:
            return partial(torch.autocast, device.type, torch.bfloat16)
        batch = {name: values.to(device) for name, values in self.batch(0, sample).items()}
        with undisturbed(model):
            bears = bear_bfloat16(model, lambda: self.loss(model, batch))
        head = getattr(cast(PreTrainedModel, model).get_output_embeddings(), "weight", None)
        return partial(LinearLayers, {one for one in bears if bears[one] and one is not head})

    def hooks(self, model: nn.Module) -> AbstractContextManager[object]:
        """Entered while the stage trains."""
        return nullcontext()

    def batch(self, step: int, rows: range) -> Batch:
        """The given `rows` of the step's batch. They must follow from the arguments alone."""
        return self.data.batch(step, rows)

    def loss(self, model: nn.Module, batch: Batch) -> Tensor:
        """A mean over the batch. With several processes, `model` is wrapped in DDP."""
        return mean_loss(model, batch)


@dataclass(kw_only=True)
class RunPlan:
    """One row of `runs.csv`: where its weights come from, how they are trained, and its tests."""

    name: str
    row: dict[str, Any]
    data: Sequences
    stages: Sequence[Stage]
    start: Callable[[], Model]
    """Gives the weights that the run starts from, and the same ones each time."""
    evaluator: Callable[[Any, Callable[[str], None]], Measuring]
    """Called with the starting model, and a function that tells the user something once."""
    samples: Callable[[Any], Mapping[str, Any]]
    """From the finished model, the examples for the report."""
    facts: Callable[[int], Mapping[str, Any]]
    """For `config.json` at a step: what `add_tokens`, `probe` and `predict` must know."""
    callbacks: list[TrainerCallback] = field(default_factory=list)
    origin: Origin = field(default_factory=Origin)
    """The files that the model came from, in whose form it is saved."""
    model_folder: str = MODEL
    saved_files: Sequence[str] = MODEL_FILES
    """Those without which `model_folder` is not whole."""
    saves_series: bool = False
    """Whether each evaluation also saves the model, as `checkpoints/step-N`."""

    def cost(self, metrics: Mapping[str, float]) -> float | None:
        """An evaluation's cost, if the run is to end with the weights of the cheapest."""
        return None

    def save(self, model: Model, folder: Path) -> None:
        save_model(model, self.data.tokenizer, folder, self.origin)


def rate_share(step: int, steps: int, warmup: float) -> float:
    """The share of the highest rate for the update after `step` of `steps`. None is wasted on 0."""
    rising = round(warmup * steps)
    if step < rising:
        return (step + 1) / rising
    return (steps - step) / max(steps - rising, 1)


def run_row(
    method: str, settings: LanguageSettings, model: Model, data: Sequences
) -> dict[str, Any]:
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


def _cell(value: object) -> object:
    if isinstance(value, tuple):
        return " ".join(map(str, value))
    return str(value) if isinstance(value, Path) else value
