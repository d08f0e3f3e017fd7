"""Running a language model on a batch, for training and for evaluation alike."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from transformers import PreTrainedModel

from ..common.labels import IGNORED
from ..common.tiles import tile_size
from ..forgetting.tables.lookup import unwrapped
from .deferred import Deferred, after, deferring
from .products import FastLinears
from .tiled_loss import tiled_loss

Batch = dict[str, Tensor]
"""`input_ids`, and as `labels` the token that each position predicts, or `IGNORED`."""

_MOST_PICKED = 0.7  # With more positions scored, copying them costs more than it saves.
_FEWEST_POSITIONS = 64  # Each tile reads the whole table.


def predict(model: nn.Module, batch: Batch) -> tuple[Tensor, Tensor]:
    """Logits `[positions, vocabulary]` and their labels `[positions]`.

    A masked model scores few positions, so only those are handed to its output layer. Most of a
    small model's work is there. A model that never calls that layer gives all positions.
    """
    logits = _run(model, batch).logits
    return logits.flatten(0, 1), _labels_of(logits, batch)


def logit_tiles(model: nn.Module, batch: Batch) -> Iterator[tuple[Tensor, Tensor]]:
    """The logits and labels of `predict` that are scored, a few positions at a time.

    It is for evaluation. Where possible a tile is computed only when it is due, and so stays in
    cache. There is always at least one tile, which may be empty.
    """
    inner: Any = [*unwrapped(model)][-1]
    with deferring(inner.get_output_embeddings()), FastLinears():
        logits = _run(model, batch).logits
    labels = _labels_of(logits, batch)
    scored = (labels != IGNORED).nonzero()[:, 0]
    for places in scored.split(tile_size(logits.shape[-1], labels.device, _FEWEST_POSITIONS)):
        if isinstance(logits, Deferred) and logits.computed is None:
            states = logits.states.flatten(0, -2)[places]
            with FastLinears():
                tile = after(logits.steps, nn.functional.linear(states, logits.weight, logits.bias))
        else:
            tile = logits.flatten(0, 1)[places]
        yield tile.float(), labels[places]


def label_losses(model: nn.Module, batch: Batch) -> Tensor:
    """The cross-entropy at each scored position, on the CPU."""
    tiles = logit_tiles(model, batch)
    return torch.cat([cross_entropy(*tile, reduction="none") for tile in tiles]).cpu()


def mean_loss(model: nn.Module, batch: Batch) -> Tensor:
    """The cross-entropy of `predict`, where possible without holding all the logits."""
    inner: Any = [*unwrapped(model)][-1]

    def score(_: nn.Module, given: object, output: Any) -> Tensor:
        logits, labels = output.logits, _labels_of(output.logits, batch)
        if isinstance(logits, Deferred) and logits.computed is None:
            return tiled_loss(logits, labels)
        return cross_entropy(logits.flatten(0, 1).float(), labels, ignore_index=IGNORED)

    # In a hook, because DDP looks in the model's output for the weights that will get a gradient.
    with deferring(inner.get_output_embeddings()), inner.register_forward_hook(score):
        return _run(model, batch)


def _run(model: nn.Module, batch: Batch) -> Any:
    inner: Any = [*unwrapped(model)][-1]
    ids, labels = batch["input_ids"], batch["labels"].flatten()
    inputs: dict[str, Any] = {"input_ids": ids, "return_dict": True}
    if getattr(inner.config, "use_cache", False):
        inputs["use_cache"] = False
    places = (labels != IGNORED).nonzero()[:, 0]

    def pick(states: Tensor) -> Tensor:
        is_worth = states.shape[:-1] == ids.shape and len(places) <= _MOST_PICKED * len(labels)
        return states.flatten(0, 1)[places][None] if is_worth else states

    with output_layer_in_float32(inner, pick):
        return model(**inputs)


def _labels_of(logits: Tensor, batch: Batch) -> Tensor:
    labels = batch["labels"].flatten()
    return labels if logits.shape[:2].numel() == len(labels) else labels[labels != IGNORED]


@contextmanager
def output_layer_in_float32(
    model: PreTrainedModel, pick: Callable[[Tensor], Tensor]
) -> Iterator[None]:
    """For one pass, that layer reads what `pick` makes of its input, and leaves any autocast.

    Logits near 1,000, as Pythia's are, lie 8 apart in bf16.
    """

    def enter(_: nn.Module, given: tuple[Tensor, ...]) -> tuple[Tensor]:
        undone.enter_context(torch.autocast(given[0].device.type, enabled=False))
        return (pick(given[0].float()),)

    with ExitStack() as undone:
        if isinstance(head := model.get_output_embeddings(), nn.Linear):
            undone.enter_context(head.register_forward_pre_hook(enter))
        yield
