"""`Forgetting`: the reset of core.py, with guards for real models and optimizers."""

import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace

from torch import Tensor, nn
from torch.optim import Optimizer

from ..common.errors import InputError
from ..common.schedule import Schedule
from . import checks, core
from .checks import Keep, Stds, TableRefs
from .optimizer.copies import Watch, bring_up_to_date, held_elsewhere
from .optimizer.state import State, states_of
from .optimizer.step_bound import StepBound
from .optimizer.table_rate import TableRate, checked_rate, rate_at
from .optimizer.wrappers import Optimizers, is_stock
from .support import check_loaded, check_model
from .tables import lookup
from .tables.rows import plain_table
from .tables.shards import require_agreement, shard_of
from .tables.targets import Tables, Target


class Forgetting:
    """Redraws a model's token embeddings on a schedule, so that it learns to use its context.

        forgetting = Forgetting(model, optimizer, every=10, until=1000, std=1.0)
        for step, batch in enumerate(batch for _ in range(epochs) for batch in loader):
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
            outcome: temporary forgetting needs a scale far above the usual 0.02, such as 1. A
            mapping gives each table its own.
        start, until: Resets fall on the multiples of `every` with `start < step < until`.
        keep: Token ids that are never reset, a boolean mask of them, or a mapping from each table
            to its own.
        tables: The modules or parameters to reset, containers of them such as a `ModuleDict`, or
            their names. By default, the input embeddings and every other table of the same ids.
        copies: Whatever holds copies of the weights that must get the new rows too: an average of
            the model, or slow weights. Those in the model or the optimizer are found anyway.
        reset_output: Also redraw those rows of an untied output table.
        reset_bias: Zero those rows of the output bias.
        reset_optimizer: Clear the optimizer's state for those rows. With `keep`, the step count
            stays, and the reset rows' steps are bounded instead: until the next reset, or for
            1,000 steps if that is longer.
        table_lr: The tables' own learning rate, as a function of the steps since the period
            began (0 to `every - 1`). Use it to replay warm-up and decay after each reset.
        wipe_pretrained: Say that a table which `from_pretrained` loaded is meant to be reset.
            Otherwise the first `before_step` refuses it, unless the run is being resumed.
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
        std: Stds,
        start: int = 0,
        until: int | None = None,
        keep: Keep = None,
        tables: TableRefs = None,
        copies: object = None,
        reset_output: bool = True,
        reset_bias: bool = True,
        reset_optimizer: bool = True,
        table_lr: Callable[[int], float] | None = None,
        wipe_pretrained: bool = False,
        seed: int = 0,
    ) -> None:
        self._schedule = Schedule(every, start, until)
        require_a_reset(self._schedule)
        self._seed = checks.seed("seed", seed)
        self._reset_output = checks.flag("reset_output", reset_output)
        self._reset_bias = checks.flag("reset_bias", reset_bias)
        self._reset_optimizer = checks.flag("reset_optimizer", reset_optimizer)
        wipe_pretrained = checks.flag("wipe_pretrained", wipe_pretrained)
        self._table_lr = checks.function("table_lr", table_lr)
        if table_lr is not None:
            checked_rate(table_lr, 0)
            checked_rate(table_lr, every - 1)
        self._tables = Tables(model, tables, std=std, keep=keep)
        self._optimizers = Optimizers(optimizer)
        self._copies = copies if copies is None or isinstance(copies, list | tuple) else [copies]
        self._callbacks: Sequence[object] = ()  # A framework's, which may keep copies too.
        self._step: int | None = None
        self._steps_seen = 0
        self._bounds: list[StepBound] = []
        self._watch: Watch | None = None

        self._targets = self._look_up()
        if all(len(target.kept) >= len(target.parameter) for target in self._targets):
            raise InputError(
                "keep holds every row of the tables, so nothing would ever be reset; keep fewer"
            )
        self._tables.refuse_misses("is not reset", output=reset_output)
        _warn_of_untied_heads(self._tables, self._targets)
        self._pretrained = [] if wipe_pretrained else _pretrained_tables(model, self._targets)
        self._rates = [TableRate(inner) for inner in self._optimizers] if table_lr else []

    def before_step(self, step: int) -> bool:
        """Reset if it is due, and return whether this call did.

        Call it before the forward pass, with the number of optimizer steps done so far, over all
        epochs. Further calls with the same step do nothing, so it is safe before every micro-batch.
        """
        step = checks.next_step(step, self._step)
        if step == self._step:
            return False
        due = self._schedule.due(step)
        if self._watch is not None:
            self._watch.before_step(resetting=due)
            if self._watch.done:
                self._watch.remove()
        if self._step is None:
            self._start(step)
        elif due:
            self._targets = self._look_up()
        # An optimizer's state exists from the second step on. Refuse it then, not hours later.
        if due or self._steps_seen < 2:
            states, copies = self._states_and_copies()
            if due:
                self._reset(step, states, copies)
        self._bound_steps(step)
        if self._table_lr is not None:
            for rate in self._rates:
                rate.tables = [t.parameter for t in self._targets if t.role != "bias"]
                rate.rate = rate_at(self._table_lr, self._schedule, step)
        self._step, self._steps_seen = step, self._steps_seen + 1
        return due

    def remove(self) -> None:
        """Take this object's hooks off the optimizers, to go on training without it."""
        for hooked in (*self._bounds, *self._rates, self._watch):
            if hooked is not None:
                hooked.remove()
        self._bounds, self._rates, self._watch = [], [], None

    def _look_up(self) -> list[Target]:
        targets = self._tables.targets(output=self._reset_output, bias=self._reset_bias)
        for target in targets:
            self._optimizers.check(self._tables.model, target.parameter)
            if target.role != "bias" and len(target.kept) < len(target.parameter):
                self._optimizers.require_training(target.name, target.parameter)
        return targets

    def _start(self, step: int) -> None:
        """Check the model again: it may have been wrapped or loaded since this object was made."""
        self._refuse_pretrained(step)
        self._targets = self._look_up()
        check_model(self._tables.model)
        for target in self._targets:
            check_loaded(target.name, target.parameter)
        flags = self._reset_output, self._reset_bias, self._reset_optimizer
        settings = self._schedule, self._seed, flags, self._tables.settings
        require_agreement(settings, self._tables.model, self._targets[0].parameter)

    def _states_and_copies(self) -> tuple[dict[Tensor, list[State]], list[tuple[Target, Tensor]]]:
        """The optimizers' state and the copies, which a reset must reach besides the tables."""
        model, targets = self._tables.model, self._targets
        states = states_of(self._optimizers, [target.parameter for target in targets])
        copies = held_elsewhere(model, targets, self._optimizers, self._callbacks, self._copies)
        for target in targets:
            for state in states[target.parameter]:
                copies += [(target, state.entries[key]) for key in state.copies]
                if self._reset_optimizer and (stuck := state.stuck(target)):
                    raise InputError(
                        f"{type(state.optimizer).__name__}'s state {sorted(map(str, stuck))} for "
                        f"{target.name} cannot be cleared for the reset rows. Train the table with "
                        "another optimizer, such as AdamW, or pass reset_optimizer=False"
                    )
        return states, copies

    def _reset(
        self, step: int, states: dict[Tensor, list[State]], copies: list[tuple[Target, Tensor]]
    ) -> None:
        """Hand the core this rank's part of each table and of its optimizers' state."""
        if self._copies and not copies:
            raise InputError(
                f"copies holds no copy of {self._targets[0].name}; pass the module, tensor or "
                "object that holds one, or leave copies out"
            )
        self._watch = self._watch or Watch(self._targets, self._optimizers)
        with ExitStack() as stack:
            tables = []
            for target in self._targets:
                to_clear = states[target.parameter] if self._reset_optimizer else []
                entries = [stack.enter_context(state.clearing(target)) for state in to_clear]
                table = plain_table(target, shard_of(target.parameter), "reset")
                tables.append(replace(table, optimizer_states=entries))
            core.before_step(tables, self._schedule, step, self._seed)
        for target, copy in copies:
            bring_up_to_date(copy, target)
        self._watch.accept()

    def _bound_steps(self, step: int) -> None:
        """Put the bounds on the optimizers for as long after a reset as the schedule says.

        That follows from the step alone, so a resumed run has the same bounds.
        """
        resets = self._schedule.resets(step + 1)
        since_reset = step - resets[-1] if resets else math.inf
        if not self._reset_optimizer or since_reset >= self._schedule.bounded_steps:
            while self._bounds:
                self._bounds.pop().remove()
            return
        if not self._bounds:
            # With nothing spared, one of torch's optimizers starts anew and needs no bound.
            spares = any(len(target.kept) for target in self._targets)
            hookable = [inner for inner in self._optimizers if isinstance(inner, Optimizer)]
            self._bounds = [StepBound(inner) for inner in hookable if spares or not is_stock(inner)]
        for bound in self._bounds:
            bound.targets = self._targets
            bound.age = step - resets[-1] + 1
            bound.updates = resets[-1] + self._schedule.bounded_steps - step

    def _refuse_pretrained(self, step: int) -> None:
        """Refuse to wipe a loaded table, unless the run is resumed and the table is its own.

        A resumed run is past its first reset, or is past step 0 with its optimizer's state.
        """
        if not self._pretrained:
            return
        has_state = any(getattr(inner, "state", None) for inner in self._optimizers)
        if step > 0 and has_state:
            return
        danger = f"{self._pretrained[0]} is pretrained, and a reset destroys what it has learned"
        if step <= self._schedule.first:
            raise InputError(
                f"{danger}. For fine-tuning, use ProbabilisticForgetting; if you do mean to wipe "
                "it, pass wipe_pretrained=True"
            )
        warnings.warn(f"{danger}; step {step:,} is taken for that of a resumed run", stacklevel=4)


def require_a_reset(schedule: Schedule, steps: int | None = None) -> None:
    """Refuse a schedule that never resets. `steps` is the length of the run, if it is known."""
    if not schedule.due(schedule.first):
        limit = f"until={schedule.until}"
    elif steps is not None and not schedule.resets(steps):
        limit = f"the end of training at step {steps}"
    else:
        return
    raise InputError(
        f"the forgetting schedule never fires: its first reset would be at step {schedule.first}, "
        f"which is not before {limit}; lower every or start"
    )


def _pretrained_tables(model: nn.Module, targets: Sequence[Target]) -> list[str]:
    """The names of the input tables that `from_pretrained` loaded, and that a reset would change.

    They are known by the marks that it leaves: a model made from a published config has a name too.
    """
    names = []
    for target in targets:
        if target.role == "input" and len(target.kept) < len(target.parameter):
            owner = lookup.owner_of(model, target.parameter)
            is_marked = getattr(target.parameter, "_is_hf_initialized", False)
            if is_marked or getattr(owner, "_weight_conversions", None) is not None:
                names.append(target.name)
    return names


def _warn_of_untied_heads(tables: Tables, targets: Sequence[Target]) -> None:
    for target in targets:
        if target.role != "input" or target.part:
            continue
        heads = [head for head in tables.heads(target) if len(head) == len(target.parameter)]
        if heads and not any(head is target.parameter for head in heads):
            warnings.warn(
                f"{lookup.name_of(tables.model, heads[0])} is an untied head, so the model cannot "
                "learn to copy a token whose row was redrawn; tie it to the input table if the "
                "model should predict new tokens",
                stacklevel=3,
            )
