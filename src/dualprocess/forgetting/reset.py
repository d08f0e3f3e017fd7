"""Active, temporary and selective forgetting."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from ..common.schedule import Schedule
from . import advice, checks
from .checks import Keep, Std, TableRefs
from .optimizer.copies import Watch, bring_up_to_date, held_elsewhere
from .optimizer.first_step import FirstStep
from .optimizer.state import State, states_of
from .optimizer.table_rate import TableRate, checked_rate, rate_at
from .optimizer.wrappers import Optimizers
from .support import check_loaded, check_model
from .tables.rows import redraw
from .tables.shards import require_agreement, shard_of
from .tables.targets import Tables, Target


class Forgetting:
    """Redraws a model's token embeddings on a schedule, so that it learns to use its context.

        forgetting = Forgetting(model, optimizer, every=10, until=1000, std=1.0)
        for step, batch in enumerate(loader):
            forgetting.before_step(step)
            ...

    Without `until`, forgetting never stops, and the rows outside `keep` are nearly random in the
    final model.

    A reset's values depend on the seed, the step, the table and the row alone. There is no state
    to save, every rank agrees, and the global random generators are untouched.

    Args:
        model: A Hugging Face model or any `nn.Module`, wrapped or not.
        optimizer: The optimizer that trains the tables, or a list of optimizers.
        every: Steps between resets.
        std: The scale of the draw, or `"init"` for the model's initial scale. It decides the
            outcome: temporary forgetting needs a scale far above the usual 0.02, such as 1.
        start, until: Resets fall on the multiples of `every` with `start < step < until`.
        keep: Token ids that are never reset, or a mapping from each table to its own.
        tables: The modules or parameters to reset, or their names. By default, the input
            embeddings and every other table that the same ids index.
        reset_output: Also redraw those rows of an untied output table.
        reset_bias: Zero those rows of the output bias.
        reset_optimizer: Clear the optimizer's state for those rows. With `keep`, the step count
            stays, and the reset rows' first step is bounded instead.
        table_lr: The tables' own learning rate, as a function of the steps since the period
            began (0 to `every - 1`). Use it to replay warm-up and decay after each reset.
        seed: Chooses the values drawn. It must be the same on every rank.

    Raises:
        InputError: For a bad option, a missing table, or a set-up that cannot be reset correctly.
    """

    def __init__(
        self,
        model: nn.Module,
        optimizer: Optimizer | Iterable[Optimizer] | None,
        *,
        every: int,
        std: Std,
        start: int = 0,
        until: int | None = None,
        keep: Keep = None,
        tables: TableRefs = None,
        reset_output: bool = True,
        reset_bias: bool = True,
        reset_optimizer: bool = True,
        table_lr: Callable[[int], float] | None = None,
        seed: int = 0,
    ) -> None:
        self._schedule = Schedule(every, start, until)
        self._seed = checks.seed("seed", seed)
        self._reset_output = checks.flag("reset_output", reset_output)
        self._reset_bias = checks.flag("reset_bias", reset_bias)
        self._reset_optimizer = checks.flag("reset_optimizer", reset_optimizer)
        self._table_lr = checks.function("table_lr", table_lr)
        if table_lr is not None:
            checked_rate(table_lr, 0)
            checked_rate(table_lr, every - 1)
        self._tables = Tables(model, tables, std=std, keep=keep)
        self._optimizers = Optimizers(optimizer)

        self._step: int | None = None
        self._warned: set[str] = set()
        self._first_steps: list[FirstStep] = []
        self._rates: list[TableRate] = []
        self._watch: Watch | None = None
        self._callbacks: list[Any] = []  # A framework's, which may keep copies of the weights.

        targets = self._look_up()
        self._warn(advice.about_schedule(self._schedule))
        self._warn(advice.about_tables(self._tables, targets))
        self._warn(self._tables.missed("is not reset", output=reset_output))
        self._warn(advice.about_training(targets, self._optimizers))
        if table_lr is not None:
            self._rates = [TableRate(inner) for inner in self._optimizers]

    def before_step(self, step: int) -> bool:
        """Reset if it is due, and return whether this call did.

        Call it before the forward pass, with the number of optimizer steps done so far. Further
        calls with the same step do nothing, so it is safe before every micro-batch.
        """
        step = checks.whole_number("step", step)
        if step == self._step:
            return False
        due = self._schedule.due(step)
        if due or self._step is None:
            targets = self._look_up()
            if self._step is None:
                self._check_start(targets)
            self._warn(advice.about_training(targets, self._optimizers))
            for rate in self._rates:
                rate.tables = [target.parameter for target in targets if target.role != "bias"]
        self._drop_first_steps(unused_too=due)
        if (
            due or not self._optimizers.stock
        ):  # Under torch's own optimizers, other steps stay free.
            self._warn(self._about_outcome(step))
        if due:
            self._warn(self._reset(targets, step))
        if self._table_lr is not None:
            for rate in self._rates:
                rate.rate = rate_at(self._table_lr, self._schedule, step)
        self._step = step
        return due

    def remove(self) -> None:
        """Take this object's hooks off the optimizers, to go on training without it."""
        self._drop_first_steps(unused_too=True)
        while self._rates:
            self._rates.pop().remove()

    def _look_up(self) -> list[Target]:
        targets = self._tables.targets(output=self._reset_output, bias=self._reset_bias)
        for target in targets:
            self._optimizers.check(self._tables.model, target.parameter)
        return targets

    def _check_start(self, targets: list[Target]) -> None:
        """The model may have been wrapped or loaded since this object was made."""
        check_model(self._tables.model)
        for target in targets:
            check_loaded(target.name, target.parameter)
        flags = self._reset_output, self._reset_bias, self._reset_optimizer
        settings = self._schedule, self._seed, flags, self._tables.settings
        require_agreement(settings, self._tables.model, targets[0].parameter)

    def _reset(self, targets: list[Target], step: int) -> list[str]:
        """Returns warnings."""
        states = states_of(self._optimizers, [target.parameter for target in targets])
        model, layers = self._tables.model, self._optimizers.layers
        copies, messages = held_elsewhere(model, targets, layers, self._callbacks)
        if self._watch is None:
            self._watch = Watch(targets, step)
        for target in targets:
            shard = shard_of(target.parameter)
            redraw(target, shard, target.unspared(shard), self._seed, "reset", step)
            copies += [(target, s.entries[k]) for s in states[target.parameter] for k in s.copies]
        for target, copy in copies:
            bring_up_to_date(copy, target)
        if self._watch is not None and step < self._watch.until:
            self._watch.note_reset()
        if self._reset_optimizer:
            messages += self._clear_state(targets, states)
        return messages

    def _clear_state(self, targets: list[Target], states: dict[Tensor, list[State]]) -> list[str]:
        messages = [
            f"{type(state.optimizer).__name__}'s state {sorted(map(str, left))} for {target.name} "
            "cannot be cleared for the reset rows, and is left as it is"
            for target in targets
            for state in states[target.parameter]
            if (left := state.clear(target))
        ]
        partial = [t for t in targets if any(s.count_goes_on(t) for s in states[t.parameter])]
        for optimizer in self._optimizers:
            if held := [target for target in partial if target.parameter in optimizer.state]:
                self._first_steps.append(FirstStep(optimizer, held))
        return messages

    def _about_outcome(self, step: int) -> Iterator[str]:
        if self._watch is not None and step <= self._watch.until:
            for name in self._watch.returned():
                yield (
                    f"the old rows of {name} are coming back after a reset: "
                    f"{type(self._optimizers.layers[-1]).__name__}, or something else, keeps its "
                    "own copy of the weights out of reach. Train the table with another optimizer"
                )

    def _drop_first_steps(self, *, unused_too: bool) -> None:
        """A hook cannot remove itself while the optimizer is going through its hooks."""
        for first_step in list(self._first_steps):
            if unused_too or not first_step.waiting:
                first_step.remove()
                self._first_steps.remove(first_step)

    def _warn(self, messages: Iterable[str]) -> None:
        for message in messages:
            if message not in self._warned:
                self._warned.add(message)
                warnings.warn(message, stacklevel=3)
