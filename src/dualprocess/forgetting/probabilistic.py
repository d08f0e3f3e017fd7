"""Probabilistic forgetting, for fine-tuning a model whose table is worth keeping."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from ..common import draws
from . import checks
from .batch_ids import ids_in
from .checks import Keep, Stds, TableRefs
from .optimizer.wrappers import before_update
from .prior import PriorRef, check_prior, one_source, write_draws
from .support import check_model
from .swamping import refuse_swamping
from .tables.rows import swapped
from .tables.shards import require_agreement, union
from .tables.targets import Tables, Target, check_range


class ProbabilisticForgetting:
    """Gives some of each batch's tokens a random embedding, for one forward and backward pass.

        swap = ProbabilisticForgetting(model, p=0.1, prior=TokenPrior.fit(model, tokenizer))
        with swap(input_ids, step):
            model(input_ids, labels=labels).loss.backward()

    On leaving the block, by an exception too, the rows are put back and the table's gradient is
    dropped, so that neither it nor weight decay changes the table. A prior draws a token's output
    row and bias too, so those are treated alike. With `std`, an untied output table and the output
    bias keep their rows, and train as usual.

    Args:
        model: A Hugging Face model or any `nn.Module`, wrapped or not.
        prior: A `TokenPrior` or its folder, from which the rows are drawn.
        std: In place of `prior`, the scale of random rows, or `"init"` for the initial scale.
        p: The probability that each distinct token in the batch is replaced.
        keep: Token ids that are never replaced. The padding row never is.
        tables: The modules or parameters to edit, or their names; all are indexed by the same
            ids. By default, every table that they index on the way in.
        seed: With the step and the token, decides both the choice and the values.
    """

    def __init__(
        self,
        model: nn.Module,
        *,
        prior: "PriorRef | None" = None,
        std: Stds | None = None,
        p: float = 0.1,
        keep: Keep = None,
        tables: TableRefs = None,
        seed: int = 0,
    ) -> None:
        self._p = checks.fraction("p", p)
        self._seed = checks.seed("seed", seed)
        self._prior = one_source(std, prior)
        self._tables = Tables(model, tables, std=1.0 if std is None else std, keep=keep)
        self._targets: list[Target] = []
        self._step: int | None = None
        self._tables.refuse_misses("is not swapped", output=self._prior is not None)

    @contextmanager
    def __call__(self, input_ids: object, step: int) -> Iterator[Tensor]:
        """Swap rows until the block ends, and yield the ids that were replaced.

        `input_ids` is a tensor of ids, or a batch that holds them. `step` is the number of
        optimizer steps done so far, over all epochs. With a sharded table, every rank must call.
        """
        self._step = step = checks.next_step(step, self._step)
        model, has_prior = self._tables.model, self._prior is not None
        targets = self._tables.targets(output=has_prior, bias=has_prior)
        ids = ids_in(input_ids).unique()
        if not self._targets:
            self._check(targets, math.ceil(self._p * len(ids)))
        self._targets = targets
        choices = [(target, self._choose(target, ids, step)) for target in targets]
        with (
            swapped(model, choices, self._seed, "swap", step),
            before_update(None, self._drop_gradients),  # For an update inside the block.
        ):
            try:
                if self._prior is not None:
                    write_draws(self._prior, targets, choices[0][1], self._seed, "swap", step)
                yield choices[0][1]
            finally:
                self._drop_gradients()

    def _check(self, targets: list[Target], count: int) -> None:
        """Before the first swap, of about `count` rows. The model is wrapped and loaded by now."""
        model = self._tables.model
        check_model(model)
        settings = self._p, self._seed, self._tables.settings, self._prior
        require_agreement(settings, model, targets[0].parameter)
        if self._prior is not None:
            check_prior(self._prior, targets)
        refuse_swamping(model, targets, count, self._prior)

    def _choose(self, target: Target, ids: Tensor, step: int) -> Tensor:
        if target.part:  # A further table may cover only the first ids.
            ids = ids[ids < len(target.parameter)]
        if len(ids):
            check_range("input_ids", int(ids[0]), target)
            check_range("input_ids", int(ids[-1]), target)
        key = draws.stream_key(self._seed, "swap/choice", ids.device)
        chosen = draws.uniform(key, step, ids, 1)[:, 0] < self._p
        chosen &= ~torch.isin(ids, target.kept.to(ids.device))
        if target.padding is not None:
            chosen &= ids != target.padding
        return union(ids[chosen], target.parameter)

    def _drop_gradients(self) -> None:
        """An optimizer skips a parameter without a gradient, weight decay and all."""
        for target in self._targets:
            target.parameter.grad = None
