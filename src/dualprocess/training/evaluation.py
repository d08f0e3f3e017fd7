"""The benefit and the price of forgetting, measured on held-out text."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import torch
from transformers import PreTrainedModel

from ..common import draws
from ..common.errors import InputError
from ..common.labels import IGNORED
from ..forgetting.counting import commonest
from ..forgetting.monitor import Monitor, means, undisturbed
from ..forgetting.prior import TokenPrior, replaced
from ..forgetting.tables.targets import Tables
from ..models.copying import copied_share
from ..models.network import Network, NotFinite, Unseen
from ..models.predictions import Batch, label_losses, predict
from ..models.syllogism import syllogism_scores
from .data.batches import Sequences
from .settings import ForgettingSettings

_HEAD_MASS = 0.8
_COPIED = 10
_SEED = 0  # Runs under every seed meet the same vectors and prompts.


class UnknownLosses(NamedTuple):
    """For each scored held-out token that the tokenizer lacks. See `data/unknown.py`."""

    losses: torch.Tensor
    sizes: torch.Tensor
    is_new: torch.Tensor


def unknown_losses(model: PreTrainedModel, data: Sequences) -> UnknownLosses:
    """The loss of each unknown token, plus that of saying which symbol it stands for."""
    losses, entries = [], []
    with undisturbed(model), torch.no_grad():
        for batch, found in data.held_out_unknown():
            losses.append(_losses(model, batch))
            entries.append(found)
    if data.unknown is None or not losses:
        return UnknownLosses(torch.zeros(0), torch.zeros(0).long(), torch.zeros(0).bool())
    _, costs, sizes, is_new = (torch.from_numpy(x[np.concatenate(entries)]) for x in data.unknown)
    return UnknownLosses(torch.cat(losses) + costs.float(), sizes, is_new)


def _losses(model: PreTrainedModel, batch: Batch) -> torch.Tensor:
    return label_losses(model, {key: value.to(model.device) for key, value in batch.items()})


class _Monitor(Monitor):
    """The monitor, for batches of the trainer. It never holds all of a batch's logits."""

    def _score_batch(self, batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
        labels = batch["labels"]
        return label_losses(self._tables.model, batch), labels[labels != IGNORED].cpu()


class Evaluator:
    """Measures a model, and leaves it as it was. docs/training.md defines the metrics."""

    def __init__(
        self,
        model: PreTrainedModel,
        say: Callable[[str], None],
        data: Sequences,
        settings: ForgettingSettings,
        std_at: Callable[[int], float],
        prior: TokenPrior | None = None,
    ) -> None:
        """`std_at` gives the scale that the run had last drawn rows at, by a step.

        If the run draws from a `prior`, so do its tests, unless `settings` name a scale.
        """
        self._prior = None if settings.unseen_std else prior
        self._model, self._data, self._examples, self._say = model, data, settings.examples, say
        self._std_at, self._unseen_std = std_at, settings.unseen_std
        self._batches = list(data.held_out())
        ranked = torch.tensor(commonest(data.counts, mass=1))
        self._head = commonest(data.counts, mass=_HEAD_MASS)
        self._tail = sorted(set(range(len(data.counts))) - {*self._head, *data.special})
        self._deciles = torch.full_like(data.counts, 9)  # With those that training never shows.
        self._deciles[ranked] = torch.arange(len(ranked)) * 10 // len(ranked)
        self._ranked, self._copied = ranked, min(_COPIED, settings.length // 2)
        monitor = partial(
            _Monitor,
            self._model,
            self._batches,
            head=self._head,
            tail=self._tail,
            predict=predict,
            seed=_SEED,
        )
        # Making one traces the model, so it is kept for as long as the scale stays.
        self._monitor = lru_cache(maxsize=1)(monitor)

    def measure(self, step: int) -> dict[str, float]:
        scale = self._unseen_std or self._std_at(step)
        with undisturbed(self._model):
            std = Unseen(self._network(), scale, _SEED).std
        if not 0 < std < math.inf:
            raise NotFinite
        monitor = self._monitor(prior=self._prior) if self._prior else self._monitor(std=std)
        scores = monitor._scores()
        sets = monitor._sets(scores)
        is_head = torch.isin(scores.labels, torch.tensor(self._head))
        sets["replaced_head_loss"] = self._losses_with_new_inputs(monitor._tables)[is_head]
        for tenth in range(10):
            sets[f"decile_{tenth}_loss"] = scores.losses[self._deciles[scores.labels] == tenth]
        if len(unknown := unknown_losses(self._model, self._data).losses):
            sets["known_loss"] = sets["loss"]
            sets |= {name: torch.cat([sets[name], unknown]) for name in ("loss", "tail_loss")}
        metrics = means(sets)
        if self._data.causal:
            with undisturbed(self._model), torch.no_grad():
                metrics |= self._copying(monitor._tables) | self._syllogisms(std)
        return metrics

    def _losses_with_new_inputs(self, tables: Tables) -> torch.Tensor:
        """The losses when tail tokens are new where they are read, but keep their output rows.

        Thousands of random output rows would take a share of every softmax, and hide the reading.
        """
        model, losses = self._model, []
        targets = tables.targets(output=True, bias=True) if self._prior else tables.targets()[:1]
        embeddings, tail = model.get_input_embeddings(), torch.tensor(self._tail, dtype=torch.long)
        with undisturbed(model), torch.no_grad():
            for batch in self._batches:
                new = tail[torch.isin(tail, batch["input_ids"])]
                with replaced(model, targets, new, self._prior, _SEED, "monitor"):
                    vectors = embeddings(batch["input_ids"].to(model.device))
                with embeddings.register_forward_hook(lambda *_, fed=vectors: fed):
                    losses.append(_losses(model, batch))
        return torch.cat(losses)

    def _copying(self, tables: Tables) -> dict[str, float]:
        """A list of different tokens comes twice. The second time, which of them is next?"""
        size, pool = self._copied, self._ranked[-1_000:]
        if len(pool) < size:
            self._say(f"No copying test: it needs {size} different tokens.")
            return {}
        key = draws.stream_key(_SEED, "language/copy")
        order = draws.uniform(key, 0, torch.arange(self._examples), len(pool))
        lists = pool[order.argsort(dim=1, stable=True)[:, :size]].tolist()
        targets = tables.targets(output=True, bias=True)
        network = self._network()
        known = copied_share(network, lists)
        with replaced(self._model, targets, pool, self._prior, _SEED, "copy"):
            return {"copy": known, "copy_unseen": copied_share(network, lists)}

    def _syllogisms(self, std: float) -> dict[str, float]:
        network = self._network()
        try:
            unseen = Unseen(network, std, _SEED, self._prior)
            scores = syllogism_scores(network, unseen, self._examples, _SEED, lambda share: None)
        except InputError as reason:
            self._say(f"No syllogism test: {reason}.")
            return {}
        return {name: float(scores[name]) for name in ("syllogism", "syllogism_unseen")}

    def _network(self) -> Network:
        return Network(self._model, self._data.tokenizer, decoder=self._data.causal)
