"""Held-out losses that show whether forgetting is doing anything."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..common.errors import InputError
from ..common.labels import IGNORED
from ..common.tiles import tile_size
from . import checks, outputs
from .checks import Ids, Stds, TableRefs
from .outputs import undisturbed
from .prior import PriorRef, check_prior, one_source, replaced
from .swamping import refuse_swamping
from .tables.shards import reshard
from .tables.targets import Tables, Target, check_ids, check_range
from .tables.twin import generators_restored


class LabelLosses(NamedTuple):
    """Each held-out label, its loss, and its loss with tokens replaced."""

    labels: Tensor
    losses: Tensor
    replaced: Tensor


class Monitor:
    """Measures a model on common tokens, rare tokens, and tokens that it has never seen.

        monitor = Monitor(model, held_out, head=frequent_tokens(loader, top=100), std="init")
        monitor.measure()  # {"loss": ..., "head_loss": ..., "tail_loss": ..., ...}

    Measuring leaves the run as it was: weights, gradients, training mode and random generators.

    Args:
        model: A Hugging Face language model, or any `nn.Module` if `predict` is given.
        batches: Held-out batches. They are read once and kept, so keep them few.
        head: The ids of the common tokens.
        std: The scale of the random vectors, or `"init"`. Match the scale of your resets.
        prior: A `TokenPrior` or its folder, in place of `std`, for a model that had no resets.
        tail: The ids of the rare tokens. By default, all those outside `head`.
        replace: The ids that get random vectors. By default, `tail`.
        predict: Called as `predict(model, batch)`; returns logits `[..., vocabulary]` and the
            labels `[...]` that they predict, with -100 where nothing is scored.
        tables: The tables in which rows are replaced. By default, all that the ids index.
        seed: Chooses the random vectors, which are the same at every measurement.
    """

    def __init__(
        self,
        model: nn.Module,
        batches: Iterable[Any],
        *,
        head: Ids,
        std: Stds | None = None,
        prior: "PriorRef | None" = None,
        tail: Ids | None = None,
        replace: Ids | None = None,
        predict: Callable[[Any, Any], tuple[Tensor, Tensor]] | None = None,
        tables: TableRefs = None,
        seed: int = 0,
    ) -> None:
        self._seed = checks.seed("seed", seed)
        self._predict = checks.function("predict", predict) or outputs.predict
        self._prior = one_source(std, prior)
        self._tables = Tables(model, tables, std=1.0 if std is None else std)
        chosen = [target for target in self._tables.targets() if not target.part]
        table = min(chosen, key=lambda target: len(target.parameter))
        self._head = _members("head", head, table)
        self._tail = ~self._head if tail is None else _members("tail", tail, table)
        self._replace = self._tail if replace is None else _members("replace", replace, table)
        self._batches = held_out(batches)
        if predict is None:
            outputs.language_model(model)
            for batch in self._batches:
                outputs.check_batch(model, batch)
            self._batches = [
                outputs.unpacked(outputs.right_padded(model, batch)) for batch in self._batches
            ]
        self._tables.refuse_misses("keeps its rows in the monitor", output=True)
        targets = self._tables.targets(output=True, bias=True)
        if self._prior is not None:
            check_prior(self._prior, targets)
        if predict is None:
            refuse_swamping(model, targets, int(self._replace.sum()), self._prior)

    def measure(self) -> dict[str, float]:
        """Mean cross-entropy per label, in nats. A set with no held-out label is left out.

        `loss`, `head_loss` and `tail_loss` are over all labels, those in `head`, and those in
        `tail`. Then the `replace` tokens are made new, as a reset would make them: `replaced_loss`
        is over all labels again, and `unseen_loss` is over the labels in `replace`.

        With a sharded model, every rank must make this call, with equally many batches.
        """
        return means(self._sets(self._scores()))

    def _scores(self) -> LabelLosses:
        model = self._tables.model
        targets = self._tables.targets(output=True, bias=True)
        ids = self._replace.nonzero()[:, 0]
        with undisturbed(model), torch.no_grad():
            losses, labels = self._score(targets[0])
            reshard(model)
            with replaced(model, targets, ids, self._prior, self._seed, "monitor"):
                losses_replaced, _ = self._score(targets[0])
        return LabelLosses(labels, losses, losses_replaced)

    def _sets(self, scores: LabelLosses) -> dict[str, Tensor]:
        labels, losses = scores.labels, scores.losses
        return {
            "loss": losses,
            "head_loss": losses[self._head[labels]],
            "tail_loss": losses[self._tail[labels]],
            "replaced_loss": scores.replaced,
            "unseen_loss": scores.replaced[self._replace[labels]],
        }

    def _score(self, table: Target) -> tuple[Tensor, Tensor]:
        """The loss at each scored position, and its label."""
        scored = [self._score_batch(_to(batch, table.parameter.device)) for batch in self._batches]
        losses, labels = (torch.cat(column) for column in zip(*scored, strict=True))
        if not len(labels):
            raise InputError(
                f"the held-out batches have no label to score: all are {IGNORED}; pass batches "
                "with labels"
            )
        check_range("labels", int(labels.max()), table)
        return losses, labels

    def _score_batch(self, batch: Any) -> tuple[Tensor, Tensor]:
        logits, labels = self._predict(self._tables.model, batch)
        if logits.shape[:-1] != labels.shape:
            raise InputError(
                f"logits {tuple(logits.shape)} do not go with labels {tuple(labels.shape)}; "
                "pass a predict that lines them up, without any virtual tokens"
            )
        logits, labels = logits.flatten(0, -2), labels.flatten().to(logits.device)
        positions = (labels != IGNORED).nonzero()[:, 0]
        losses = [
            nn.functional.cross_entropy(logits[part].float(), labels[part], reduction="none")
            for part in positions.split(tile_size(logits.shape[1], logits.device))
        ]
        return torch.cat(losses).cpu(), labels[positions].cpu()


def means(sets: Mapping[str, Tensor]) -> dict[str, float]:
    """The mean of each set of losses that is not empty."""
    return {name: float(part.double().mean()) for name, part in sets.items() if len(part)}


def held_out(batches: Iterable[Any]) -> list[Any]:
    """The batches in a list. Merely iterating a `DataLoader` draws from the global generator."""
    if isinstance(batches, Mapping):
        batches = [batches]
    with generators_restored():
        try:
            iterator = iter(batches)
        except TypeError:
            raise InputError(f"batches must be an iterable of batches, not {batches!r}") from None
        kept = list(iterator)
    if not kept:
        raise InputError("the monitor needs at least one held-out batch")
    return kept


def _members(name: str, ids: Ids, table: Target) -> Tensor:
    """A mask over the table's rows, of the option called `name`."""
    listed = checks.token_ids(name, ids)
    check_ids(name, listed, table)
    members = torch.zeros(len(table.parameter), dtype=torch.bool)
    members[list(listed)] = True
    return members


def _to(batch: Any, device: torch.device) -> Any:
    if isinstance(batch, Mapping):
        return {key: _to(value, device) for key, value in batch.items()}
    if type(batch) in (list, tuple):
        return type(batch)(_to(value, device) for value in batch)
    return batch.to(device) if isinstance(batch, Tensor) else batch
