"""Probabilistic forgetting, for fine-tuning a model whose table is worth keeping."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from ..common import draws
from . import checks
from .batch_ids import ids_in
from .checks import Keep, Stds, TableRefs
from .optimizer.wrappers import before_update
from .support import check_model
from .tables.rows import swapped
from .tables.shards import require_agreement, union
from .tables.targets import Tables, Target, check_range


class ProbabilisticForgetting:
    """Gives some of each batch's tokens a random embedding, for one forward and backward pass.

        swap = ProbabilisticForgetting(model, p=0.1, std="init")
        with swap(input_ids, step):
            model(input_ids, labels=labels).loss.backward()

    On leaving the block, by an exception too, the rows are put back and the table's gradient is
    dropped, so that neither it nor weight decay changes the table. A tied output sees the random
    rows; an untied output table and the output bias train as usual.

    Args:
        model: A Hugging Face model or any `nn.Module`, wrapped or not.
        std: The scale of the random rows, or `"init"` for the model's initial scale.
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
        std: Stds,
        p: float = 0.1,
        keep: Keep = None,
        tables: TableRefs = None,
        seed: int = 0,
    ) -> None:
        self._p = checks.fraction("p", p)
        self._seed = checks.seed("seed", seed)
        self._tables = Tables(model, tables, std=std, keep=keep)
        self._targets: list[Target] = []
        self._step: int | None = None
        self._tables.refuse_misses("is not swapped", output=False)

    @contextmanager
    def __call__(self, input_ids: object, step: int) -> Iterator[Tensor]:
        """Swap rows until the block ends, and yield the ids that were replaced.

        `input_ids` is a tensor of ids, or a batch that holds them. `step` is the number of
        optimizer steps done so far, over all epochs. With a sharded table, every rank must call.
        """
        self._step = step = checks.next_step(step, self._step)
        model, targets = self._tables.model, self._tables.targets()
        if not self._targets:
            check_model(model)
            settings = self._p, self._seed, self._tables.settings
            require_agreement(settings, model, targets[0].parameter)
        self._targets = targets
        ids = ids_in(input_ids).unique()
        choices = [(target, self._choose(target, ids, step)) for target in targets]
        with (
            swapped(model, choices, self._seed, "swap", step),
            before_update(None, self._drop_gradients),  # For an update inside the block.
        ):
            try:
                yield choices[0][1]
            finally:
                self._drop_gradients()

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
