"""Training the new rows of a causal model, so that it can use them and keeps what it could do.

Four losses are added:

- The next token of the text, which teaches where a new token belongs.
- Drills: a run of random tokens, half of them new, is said twice, and the new ones are scored the
  second time. Text alone leaves a token that cannot be copied from the context.
- Matching (Dobler et al., 2025): after a new token, the model's last state should be what it is
  after that token's old pieces. It says far more about an input row than one label does.
- The share of probability that new tokens take in the old language.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import embedding, softplus
from torch.nn.utils.rnn import pad_sequence
from torch.optim import Adam, Optimizer
from transformers import PreTrainedModel
from transformers.utils import ModelOutput

from ..common.labels import IGNORED
from ..forgetting.outputs import undisturbed
from ..forgetting.tables.lookup import unwrapped
from ..models.bfloat16 import multiplies_bfloat16
from ..models.deferred import Step, after, deferring
from ..models.predictions import Batch
from ..models.products import FastLinears
from ..training.plan import Stage
from .calibrating import constant_direction
from .drills import Drills
from .frozen import FrozenLinears, OldLogits
from .settings import AdaptSettings
from .states import states_read_by

_DRILL_EVERY = 4
_COPIED = 0.7  # Nats. At even odds the copy is the first choice, and more would cost elsewhere.
_MATCHING = 3.0
_STATES_SAMPLED, _OLD_STATES_IN_A_STEP = 1_024, 512
_REACH, _HIGHEST_RATE = 0.9, 0.15
"""Rates are in units of the old entries' spread. The default is the first over the root of the
number of steps, since Adam's steps add up as a random walk's do."""


class RowChange(nn.Module):
    """New rows of one table, as their start and what training adds.

    A token is met a few dozen times, which is little for a row. So some of the change is shared by
    all: an offset, and how much a row takes after its first and its last piece.
    """

    start: Tensor
    ends: Tensor
    basis: Tensor
    constant: Tensor

    def __init__(self, start: Tensor, ends: Tensor, basis: Tensor, constant: Tensor) -> None:
        """`ends` are the rows of those pieces, and `basis` scales a step in each direction.
        Along `constant`, a row's logit moves by as much in every context."""
        super().__init__()
        for name, values in {
            "start": start,
            "ends": ends,
            "basis": basis,
            "constant": constant,
        }.items():
            self.register_buffer(name, values, persistent=False)
        self.each = nn.Parameter(torch.zeros_like(start))
        self.logits = nn.Parameter(start.new_zeros(len(start), 1))
        self.offset = nn.Parameter(start.new_zeros(start.shape[1]))
        self.shares = nn.Parameter(start.new_zeros(2, 1, 1))

    def forward(self) -> Tensor:
        with torch.autocast(self.start.device.type, enabled=False):
            change = (self.each + 0.3 * self.offset) @ self.basis + self.logits * self.constant
            return self.start + change + 0.3 * (self.shares * self.ends).sum(0)


@dataclass(kw_only=True)
class NewRowStage(Stage):
    """The stage that trains a causal model's new rows.

    `prepare` gives the model the module `new_rows`, whose rows are written into its tables.
    """

    settings: AdaptSettings
    pieces: Mapping[int, Sequence[int]]
    """For each row that is trained, the old tokens that say the same. There may be none."""
    precision: torch.dtype
    """That of the saved model. Rows are rounded to it, so that the scores are that model's."""

    def prepare(self, model: PreTrainedModel, old_text: Sequence[list[int]], longest: int) -> None:
        """Measure the starting model, and give it the module `new_rows`.

        `old_text` is in old tokens, and `longest` is the most tokens that the model reads.
        """
        self._model, self._longest, device = model, longest, model.device
        self._input = cast(nn.Embedding, model.get_input_embeddings())
        self._head = cast(nn.Linear, model.get_output_embeddings())
        self._ids = torch.tensor(list(self.pieces), device=device)
        self._slots = torch.full((len(self._input.weight),), -1, device=device)
        self._slots[self._ids] = torch.arange(len(self._ids), device=device)
        self._special = set(self.data.special) | {
            at for at, token in self.data.tokenizer.added_tokens_decoder.items() if token.special
        }
        drilled = [at for at in self.pieces if at not in self._special]
        self._drills = None
        if drilled:
            tokenizer, counts = self.data.tokenizer, self.data.counts
            self._drills = Drills(tokenizer, drilled, counts, self._special, self.settings.seed)

        count = max(_STATES_SAMPLED // self.settings.length, 1)
        sample = self.data.batch(0, range(count))["input_ids"]
        bfloat16 = self.settings.bfloat16 and multiplies_bfloat16(device)
        with undisturbed(model), torch.no_grad(), FastLinears():
            self._linears = FrozenLinears(model, lambda: self._read(sample[:4]), bfloat16=bfloat16)
        with undisturbed(model), torch.no_grad(), self._linears:
            states, self._steps = self._read(sample)
            states = states[:, 1:].flatten(0, 1)  # The first position's is huge in many models.
            self._old_states = self._states_of(old_text) if old_text else states[:0]
            self._old = OldLogits(self._head, self._ids, states.mean(0), bfloat16=bfloat16)
            self._old_totals = self._old.total(self._old_states, self._steps)
            self._variance = states.var(0).mean()
            self._spread = float((self._input.weight - self._input.weight.mean(0)).std())
            self._scale = self._input(self._ids).norm() / self._input.weight[self._ids].norm()
            model.new_rows = self._changes(torch.cat([states, self._old_states]))

    def parameters(self, model: nn.Module) -> list[nn.Parameter]:
        return list(model.get_submodule("new_rows").parameters())

    def optimizer(self, model: nn.Module) -> Optimizer:
        usual = min(_REACH / len(self.steps) ** 0.5, _HIGHEST_RATE)
        rate = self.settings.lr / self._spread if self.settings.lr else usual
        optimizer = Adam(self.parameters(model), rate, betas=(0.8, 0.99))
        optimizer.register_step_post_hook(lambda *_: self.write_rows())
        return optimizer

    def in_bfloat16(self, model: nn.Module, sample: range) -> Callable[[], AbstractContextManager]:
        return nullcontext  # `FrozenLinears` has the same guard, and keeps its copies.

    @contextmanager
    def hooks(self, model: nn.Module) -> Iterator[None]:
        self.write_rows()  # Those of a checkpoint.
        yield

    @torch.no_grad()
    def write_rows(self) -> None:
        for table, rows in zip((self._input.weight, self._head.weight), self._rows(), strict=True):
            table[self._ids] = rows.to(self.precision).to(table.dtype)

    def batch(self, step: int, rows: range) -> Batch:
        """A batch with its drills marked, and its other rows in old tokens too.

        `old_places` says where each of their tokens ends in `old_ids`.
        """
        batch = self.data.batch(step, rows)
        ids, labels = batch["input_ids"], batch["labels"]
        # Documents are packed, so their ends would teach that a paragraph ends the text.
        untaught = torch.tensor(list(self._special - self.pieces.keys()), dtype=torch.long)
        labels[torch.isin(labels, untaught)] = IGNORED
        numbers = step * (self.settings.batch or 0) + torch.tensor(rows)
        is_drill = torch.zeros(len(rows), dtype=torch.bool)
        if self._drills:
            is_drill = numbers % _DRILL_EVERY == _DRILL_EVERY - 1
            for row in is_drill.nonzero()[:, 0].tolist():
                ids[row], labels[row] = self._drills.drill(int(numbers[row]), ids.shape[1])
        old, sizes = [], []
        for row in ids[~is_drill].tolist():
            words = [self.pieces.get(token) or [token] for token in row]
            old.append(torch.tensor([piece for word in words for piece in word][: self._longest]))
            sizes.append([len(word) for word in words])
        ends = torch.tensor(sizes, dtype=torch.long).view(-1, ids.shape[1]).cumsum(1)
        return batch | {
            "is_drill": is_drill,
            "old_ids": pad_sequence(old, True) if old else ids[:0],
            "old_places": ends - 1,
            "step": torch.tensor(step),
        }

    def loss(self, model: nn.Module, batch: Batch) -> Tensor:
        """The four losses, as a mean over all positions, so that a batch can be split."""
        inner = [*unwrapped(model)][-1]
        rows: list[Tensor] = []

        def reach_rows(_: nn.Module, given: tuple[Tensor, ...], vectors: Tensor) -> Tensor:
            """The table has their values already. This adds zeros that carry their gradient."""
            rows[:] = self._rows()
            slots = self._slots[given[0]]
            zeros = embedding(slots.clamp(min=0), rows[0] - rows[0].detach())
            return vectors + zeros * (self._scale * (slots >= 0))[..., None]

        def score(*_: object) -> Tensor:
            found = states[-1].view(*batch["labels"].shape, -1).float()
            with torch.autocast(found.device.type, enabled=False):
                summed = self._predicting(found, rows[1], batch)
                summed = summed + self._matching(found, taught, batch)
                return summed / batch["labels"].numel() + self._taken(rows[1], int(batch["step"]))

        inner.eval()  # Dropout would hide the small differences that matching is about.
        with self._linears:
            with torch.no_grad():
                taught = self._read(batch["old_ids"])[0] if len(batch["old_ids"]) else None
            with (
                deferring(self._head),
                states_read_by(self._head) as states,
                self._input.register_forward_hook(reach_rows),
                inner.register_forward_hook(score),  # DDP looks for the weights in the output.
            ):
                return model(input_ids=batch["input_ids"], use_cache=False)

    def _predicting(self, states: Tensor, rows: Tensor, batch: Batch) -> Tensor:
        is_scored = batch["labels"] != IGNORED
        states, labels = states[is_scored], batch["labels"][is_scored]
        new, slots = self._new_logits(states, rows), self._slots[labels]
        totals = torch.logaddexp(self._old.total(states, self._steps), new.logsumexp(1))
        right = new.gather(1, slots.clamp(min=0)[:, None])[:, 0]
        losses = totals - right.where(slots >= 0, self._old.of(states, labels, self._steps))
        in_drill = batch["is_drill"][:, None].expand_as(is_scored)[is_scored]
        return losses.where(~in_drill, (losses - _COPIED).relu()).sum()

    def _matching(self, states: Tensor, taught: Tensor | None, batch: Batch) -> Tensor | float:
        if taught is None:
            return 0.0
        places, last = batch["old_places"][:, 1:], taught.shape[1] - 1
        wanted = taught.gather(1, places.clamp(max=last)[..., None].expand(-1, -1, taught.shape[2]))
        errors = (states[~batch["is_drill"], 1:] - wanted).square().mean(2)
        return _MATCHING * errors[places <= last].sum() / self._variance

    def _taken(self, rows: Tensor, step: int) -> Tensor | float:
        """What the new tokens take from old text, which is the divergence from the original."""
        if not len(self._old_states):
            return 0.0
        stride = math.ceil(len(self._old_states) / _OLD_STATES_IN_A_STEP)
        some = slice(step % stride, None, stride)
        new = self._new_logits(self._old_states[some], rows).logsumexp(1)
        return softplus(new - self._old_totals[some]).mean()

    def _new_logits(self, states: Tensor, rows: Tensor) -> Tensor:
        bias = 0 if self._head.bias is None else self._head.bias[self._ids]
        return after(self._steps, states @ rows.T + bias)

    def _rows(self) -> tuple[Tensor, Tensor]:
        """The input rows and the output rows, which tied tables share."""
        rows = [change() for change in self._model.get_submodule("new_rows").children()]
        return rows[0], rows[-1]

    def _changes(self, states: Tensor) -> nn.ModuleList:
        """A `RowChange` for each table.

        An output row takes smaller steps along the directions in which the states are large.
        """
        moments, directions = torch.linalg.eigh(states.cpu().double().T @ states.cpu().double())
        typical = moments.median().clamp(min=moments[-1] * 1e-9)
        whitening = (directions * (moments / typical).clamp(min=1).rsqrt() @ directions.T).to(
            states
        )
        constant = constant_direction(states).to(states)

        def change(table: Tensor, basis: Tensor, constant: Tensor) -> RowChange:
            ends = table.new_zeros(2, len(self._ids), table.shape[1])
            for slot, pieces in enumerate(self.pieces.values()):
                if pieces:
                    ends[:, slot] = table[[pieces[0], pieces[-1]]]
            ends -= table.mean(0) * ends.any(2, keepdim=True)
            return RowChange(table[self._ids], ends, basis, constant)

        inputs, outputs = self._input.weight, self._head.weight
        if inputs is outputs:
            return nn.ModuleList([change(inputs, self._spread * whitening, constant)])
        # So that a unit step in every entry moves a logit by about one.
        unit = 1.2 * float(len(states) / (typical * len(moments))) ** 0.5
        plain = self._spread * torch.eye(inputs.shape[1], device=inputs.device)
        return nn.ModuleList(
            [
                change(inputs, plain, torch.zeros_like(plain[0])),
                change(outputs, unit * whitening, constant),
            ]
        )

    def _read(self, ids: Tensor) -> tuple[Tensor, tuple[Step, ...]]:
        """The states that the output layer reads, and what the model does to its logits."""
        with deferring(self._head), states_read_by(self._head) as states:
            output: ModelOutput = self._model(input_ids=ids.to(self._ids.device), use_cache=False)
        return states[-1].view(*ids.shape, -1).float(), getattr(output["logits"], "steps", ())

    def _states_of(self, texts: Sequence[list[int]]) -> Tensor:
        found = []
        for start in range(0, len(texts), 16):
            rows = [torch.tensor(ids[: self._longest]) for ids in texts[start : start + 16]]
            states = self._read(pad_sequence(rows, True))[0]
            found += [one[1 : len(row)] for one, row in zip(states, rows, strict=True)]
        return torch.cat(found)
