"""Learning a prior: forgetting at every step, with the model frozen and the draw learnt.

Each passage's repeated words become fresh draws. The loss is the model's own, with two changes:

- A repeat of a new token counts several times, the more if it was unlikely. Its first use does not.
- A thousand further draws, which the text does not hold, stand in the softmax. What they take
  from ordinary text is added as a penalty.
"""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, softplus
from torch.optim import Adam, Optimizer

from ..adapting.calibrating import constant_direction
from ..adapting.frozen import FrozenLinears, OldLogits
from ..common import draws
from ..common.errors import InputError
from ..common.labels import IGNORED
from ..forgetting.prior import TokenPrior, token_targets
from ..models.bfloat16 import multiplies_bfloat16
from ..models.deferred import Deferred, after, deferring
from ..models.predictions import Batch
from ..models.products import FastLinears
from ..models.questions import Asker
from ..training.plan import Stage
from .learnable import LearnablePrior, logits_of
from .passages import Passages
from .renaming import NewWord, Passage, Role, as_written, renamed
from .settings import PriorSettings

WORDS_IN_A_PASSAGE = 16
_WEIGHTS = {Role.OTHER: 1.0, Role.NAME_AGAIN: 8.0, Role.WORD_AGAIN: 3.0, Role.COPY: 1.0}
# A repeated word's loss counts more above so many nats. More weight on all of it would make a new
# token the first choice too often, and greedy text would say it over and over.
_UNLIKELY, _UNLIKELY_WEIGHT = 4.0, 12.0
_IDLE_WEIGHT = 8.0
_COPIED = 0.7  # Nats. At even odds a drill's copy is the first choice; more would cost elsewhere.
_ORDINARY_STATES_IN_A_STEP = 128
# The share of tokens that are scored. Other tokens say little, and each costs a whole softmax.
_CAUSAL_SHARES = {Role.OTHER: 0.5, Role.NAME_AGAIN: 1.0, Role.WORD_AGAIN: 1.0, Role.COPY: 1.0}
_MASKED_SHARES = {Role.OTHER: 0.1, Role.NAME_AGAIN: 0.6, Role.WORD_AGAIN: 0.6, Role.COPY: 0.4}
# In units of --lr. Each entry of the mixing matrix gets little signal, and much noise.
_MIXING_RATE, _SHARED_RATE = 0.1, 1.5


@dataclass(kw_only=True)
class PriorStage(Stage):
    """`prepare` gives the model the module `token_prior`, which is all that trains."""

    settings: PriorSettings
    passages: Passages

    def prepare(self, asker: Asker, fitted: TokenPrior, words: Sequence[NewWord]) -> None:
        """The model must have rows for `words`, whose ids follow each other."""
        self._asker, self._model = asker, asker.network.model
        self._words, self._width = words[:WORDS_IN_A_PASSAGE], len(fitted.mean)
        self._shares = _CAUSAL_SHARES if asker.network.decoder else _MASKED_SHARES
        self._head = cast(nn.Linear, self._model.get_output_embeddings())
        self._tables = _input_tables(self._model, fitted)
        device = self._model.device
        self._quantiles = torch.special.ndtri((torch.arange(len(words)) + 0.5) / len(words))
        self._quantiles = self._quantiles.to(device)

        ordinary = [as_written(spans, ()) for spans in self.passages.sample]
        batches = [self._batch(ordinary[at : at + 4], at) for at in range(0, len(ordinary), 4)]
        bfloat16 = self.settings.bfloat16 and multiplies_bfloat16(device)
        with torch.no_grad():
            with FastLinears():
                run = partial(self._read, batches[0])
                self._linears = FrozenLinears(self._model, run, bfloat16=bfloat16)
            with self._linears:
                read = [(self._read(batch), batch["labels"] != IGNORED) for batch in batches]
            self._steps = read[0][0].steps
            self._ordinary = torch.cat([logits.states[is_asked] for logits, is_asked in read])
            new_ids = torch.tensor(words, device=device).flatten()
            self._old = OldLogits(self._head, new_ids, self._ordinary.mean(0), bfloat16=bfloat16)
            self._ordinary_totals = self._old.total(self._ordinary, self._steps)
        self.learnable = LearnablePrior(fitted, constant_direction(self._ordinary)).to(device)
        self._model.token_prior = self.learnable

    def parameters(self, model: nn.Module) -> list[nn.Parameter]:
        return list(self.learnable.parameters())

    def optimizer(self, model: nn.Module) -> Optimizer:
        prior = self.learnable
        groups: list[dict[str, Any]] = [
            {"params": [prior.gaussian.gain, prior.gaussian.shift, prior.unspaced]},
            {"params": [prior.gaussian.mixing], "lr": _MIXING_RATE * self.lr},
            {"params": [prior.spreads, prior.logits], "lr": _SHARED_RATE * self.lr},
        ]
        return Adam(groups, self.lr, betas=(0.8, 0.99), fused=True)

    def in_bfloat16(self, model: nn.Module, sample: range) -> Callable[[], AbstractContextManager]:
        return nullcontext  # `FrozenLinears` chooses each layer's precision.

    def batch(self, step: int, rows: range) -> Batch:
        numbers = [step * self.settings.batch + row for row in rows]
        return self._batch([self.passages.example(at, self._words) for at in numbers], numbers[0])

    def loss(self, model: nn.Module, batch: Batch) -> Tensor:
        self._model.eval()  # The prior is for a model without dropout.
        parts = self.learnable(batch["noise"])
        with self._linears, self._feeding(parts):
            states = self._read(batch).states
        penalty = self._idle_cost(int(batch["number"]))
        return self._predicting(states, parts, batch) + _IDLE_WEIGHT * penalty

    @torch.no_grad()
    def dev_loss(self) -> float:
        """The loss on held-out passages, with the same noise each time."""
        renamer, losses = self.passages.renamer, []
        for number, spans in enumerate(self.passages.dev):
            names = dict(zip(renamer.repeated(spans), self._words, strict=False))
            losses.append(self.loss(self._model, self._batch([renamed(spans, names)], -1 - number)))
        return float(torch.stack(losses).mean())

    def _batch(self, passages: Sequence[Passage], number: int) -> Batch:
        """The passages as tensors. `number` decides their noise, and which tokens are scored."""
        draw = random.Random(f"{self.settings.seed}/prior/scored/{number}")
        rows = []
        for ids, roles in passages:
            asked = [draw.random() < self._shares.get(role, 0) for role in roles]
            asked[0] = False  # A decoder may have nothing to predict it from.
            question = self._asker.question(ids, asked)
            labels = torch.tensor(question.labels)
            label_roles = torch.full_like(labels, Role.UNSCORED)
            label_roles[labels != IGNORED] = torch.tensor(roles)[torch.tensor(asked)]
            rows.append((torch.tensor(question.ids), torch.ones_like(labels), labels, label_roles))
        # oneDNN compiles a product for each shape, so lengths are rounded up.
        longest = max(len(row[0]) for row in rows)
        length = min(longest + -longest % 8, self._asker.network.max_tokens)
        fills = {"input_ids": 0, "attention_mask": 0, "labels": IGNORED, "roles": Role.UNSCORED}
        batch = {
            name: torch.stack([pad(one, (0, length - len(one)), value=fill) for one in column])
            for (name, fill), column in zip(fills.items(), zip(*rows, strict=True), strict=True)
        }
        key = draws.stream_key(self.settings.seed, "prior/noise")
        noise = draws.normal(key, number, torch.arange(len(rows) * len(self._words)), self._width)
        batch |= {"noise": noise.view(len(rows), -1, self._width), "number": torch.tensor(number)}
        return {name: values.to(self._model.device) for name, values in batch.items()}

    def _read(self, batch: Batch) -> Deferred:
        """The model's logits, as the states that they would be computed from."""
        inputs: dict[str, Any] = {"input_ids": batch["input_ids"], "use_cache": False}
        if not self._asker.network.decoder:  # A decoder never reads the padding after its text.
            inputs = {name: batch[name] for name in ("input_ids", "attention_mask")}
        with deferring(self._head):
            logits = self._model(**inputs, return_dict=True).logits
        if not isinstance(logits, Deferred) or logits.computed is not None:
            raise InputError(
                f"no prior can be learnt for {type(self._model).__name__}, which does more to its "
                "logits than scale or cap them; add_tokens still works, with the fitted prior"
            )
        return logits

    @contextmanager
    def _feeding(self, parts: dict[str, Tensor]) -> Iterator[None]:
        """Within it, each passage's new tokens look up that passage's draws."""

        def feed(rows: Tensor, _: nn.Module, given: tuple[Tensor, ...], vectors: Tensor) -> Tensor:
            slots = given[0] - self._words[0].spaced
            passages = torch.arange(len(slots), device=slots.device)[:, None]
            return torch.where(slots[..., None] >= 0, rows[passages, slots.clamp(min=0)], vectors)

        with ExitStack() as hooks:
            for part, (table, scale) in self._tables.items():
                hooks.enter_context(table.register_forward_hook(partial(feed, scale * parts[part])))
            yield

    def _predicting(self, states: Tensor, parts: dict[str, Tensor], batch: Batch) -> Tensor:
        """The weighted loss of the scored tokens, for each token of the batch."""
        is_scored = batch["labels"] != IGNORED
        new = after(self._steps, logits_of(states, parts, self.learnable.output)[is_scored])
        states, labels, roles = (
            one[is_scored] for one in (states, batch["labels"], batch["roles"])
        )
        totals = [self._old.total(states, self._steps), new.logsumexp(1), self._idle_total(states)]
        slots = labels - self._words[0].spaced
        right_if_new = new.gather(1, slots.clamp(min=0)[:, None])[:, 0]
        right = torch.where(slots >= 0, right_if_new, self._old.of(states, labels, self._steps))
        losses = torch.stack(totals).logsumexp(0) - right
        losses = torch.where(roles == Role.COPY, (losses - _COPIED).relu(), losses)
        summed = sum(
            losses[roles == role].sum() * weight / self._shares[role]
            for role, weight in _WEIGHTS.items()
        )
        surprise = (losses[roles == Role.WORD_AGAIN] - _UNLIKELY).relu().sum()
        summed += _UNLIKELY_WEIGHT * surprise / self._shares[Role.WORD_AGAIN]
        return summed / batch["attention_mask"].sum()

    def _idle_cost(self, number: int) -> Tensor:
        """The nats that the idle words take from text without new tokens, on some of its states."""
        stride = max(len(self._ordinary) // _ORDINARY_STATES_IN_A_STEP, 1)
        start = random.Random(number).randrange(stride)
        states, totals = self._ordinary[start::stride], self._ordinary_totals[start::stride]
        return softplus(self._idle_total(states) - totals).mean()

    def _idle_total(self, states: Tensor) -> Tensor:
        """The logsumexp of the idle words' logits. Quantiles stand in for drawing the words."""
        means, deviations = self.learnable.logits_over_draws(states)
        logits = means[:, :, None] + (deviations[:, None] * self._quantiles)[:, None]
        return after(self._steps, logits).logsumexp((1, 2))


@torch.no_grad()
def _input_tables(model: nn.Module, prior: TokenPrior) -> dict[str, tuple[nn.Module, float]]:
    """For each input part of a draw, its module, and the factor by which that scales a row."""
    tables = {}
    for part, target in zip(prior.widths, token_targets(model), strict=True):
        if target.role == "input":
            table = model.get_submodule(target.name.removesuffix(".weight"))
            ids = prior.sample_ids.to(target.parameter.device)
            tables[part] = table, float(table(ids).norm() / target.parameter[ids].norm())
    return tables
