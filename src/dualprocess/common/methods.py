"""How a run forgets, as one value. Nothing here imports torch, so flags and reports can use it."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from typing import Any, Self

from .errors import InputError
from .schedule import Schedule
from .settings import Settings, changed, setting

LABELS = {
    "vanilla": "Ordinary training.",
    "control": "Never reset, but the embeddings start at another scale than the model's.",
    "active": "The embeddings are redrawn at regular steps, to the end.",
    "temporary": "The embeddings are redrawn at regular steps, early in training only.",
    "selective": "The embeddings are redrawn, except those of the commonest tokens.",
    "aliasing": "In some sentences, the tokens go by spare ids whose embeddings are random.",
    "probabilistic": "At each step, some tokens are given a random row.",
}
_RESET_FLAGS = (
    *("every", "start", "until", "reset_std", "keep_top"),
    *("keep_special", "reset_bias", "reset_optimizer"),
)
_COLUMNS = {
    "train": (*_RESET_FLAGS, "restart_optimizer", "alias", "alias_rate", "alias_start"),
    "pretrain": _RESET_FLAGS,
    "finetune": ("p", "reset_std"),
}
"""By command, the settings of forgetting that its `runs.csv` lists."""
_DEPENDENT_FLAGS = {
    "every": (*_RESET_FLAGS[1:], "keep_mass", "restart_optimizer"),
    "p": ("reset_std",),
    "alias_rate": ("alias_start",),
}
"""By the flag that switches something on, the flags that mean nothing without it."""


@dataclass(frozen=True, kw_only=True)
class Reset(Settings):
    """Active, temporary and selective forgetting: rows are redrawn on a schedule."""

    every: int = setting(least=1, help="Steps between resets.")
    start: int = 0
    until: int | None = None
    reset_std: float = 1.0
    keep_top: int = 0
    keep_special: bool = True
    reset_bias: bool = True
    reset_optimizer: bool = True
    restart_optimizer: bool = False

    @property
    def name(self) -> str:
        if self.keep_top:
            return "selective"
        return "active" if self.until is None else "temporary"

    @property
    def keeps_rows(self) -> bool:
        return self.keep_special or self.keep_top > 0

    @cached_property
    def schedule(self) -> Schedule:
        return Schedule(self.every, self.start, self.until)


@dataclass(frozen=True, kw_only=True)
class Swap(Settings):
    """Probabilistic forgetting: each of a batch's tokens has a random row with chance `p`."""

    p: float
    reset_std: float


@dataclass(frozen=True, kw_only=True)
class Aliases(Settings):
    """Aliasing: which sentences go by spare ids. They are chosen by rarity, or at a flat rate."""

    alias: float | None = None
    alias_rate: float | None = None
    alias_start: int | None = None


@dataclass(frozen=True, kw_only=True)
class Method:
    """The ways in which a run forgets: none, one, or several at once."""

    reset: Reset | None = None
    swap: Swap | None = None
    aliases: Aliases | None = None
    init_std: float | None = None
    """The scale at which the embeddings start, if it is not the model's own."""

    @classmethod
    def of(cls, values: Mapping[str, Any], init_std: float | None = None) -> Self:
        """The method of a command's settings, or of a row of `runs.csv`."""
        reset = swap = aliases = None
        if values.get("every"):
            given = {spec.name: values.get(spec.name) for spec in fields(Reset)}
            reset = Reset(**{name: value for name, value in given.items() if value is not None})
        if values.get("p"):
            swap = Swap(p=values["p"], reset_std=values.get("reset_std"))  # type: ignore[arg-type]
        alias, rate = values.get("alias"), values.get("alias_rate")
        if alias or rate:
            start = (values.get("alias_start") or 0) if rate else None
            aliases = Aliases(alias=alias, alias_rate=rate, alias_start=start)
        return cls(reset=reset, swap=swap, aliases=aliases, init_std=init_std)

    @property
    def forgets(self) -> bool:
        return any((self.reset, self.swap, self.aliases))

    @property
    def name(self) -> str:
        if not self.forgets:
            return "vanilla" if self.init_std is None else "control"
        names = [self.reset.name] if self.reset else []
        if self.swap:
            names.append("probabilistic")
        if self.aliases:
            names.append("aliasing")
        return "+".join(names)

    @property
    def label(self) -> str:
        """What the name means, in sentences."""
        return " ".join(LABELS[name] for name in self.name.split("+"))

    def resets(self, before: int) -> range:
        """The steps below `before` on which the table is reset."""
        return self.reset.schedule.resets(before) if self.reset else range(0)

    def idle(self, steps: int) -> str:
        """The reason why a part of the method would never act in a run of `steps` steps, or "".

        It is worded to follow the run's name, as in "never resets: ...".
        """
        if self.reset and not self.resets(steps):
            first, until = self.reset.schedule.first, self.reset.until
            limit = f"--steps is {steps:,}" if first >= steps else f"--until is {until:,}"
            return f"never resets: the first reset would be at step {first:,}, and {limit}"
        if self.aliases and (start := self.aliases.alias_start or 0) >= steps:
            return f"never aliases: --alias-start is {start:,}, and --steps is {steps:,}"
        return ""

    def last_std(self, step: int, model_std: float) -> float:
        """The scale that the table was last drawn at, once `step` steps are done."""
        if self.reset and self.resets(step):
            return self.reset.reset_std
        return self.init_std or model_std

    def control(self, model_std: float) -> "Method":
        """No forgetting, but a table that starts at the resets' scale, which does much alone."""
        std = self.reset.reset_std if self.reset else self.init_std
        return Method(init_std=None if std == model_std else std)

    def row(self, command: str) -> dict[str, Any]:
        """The method's cells in the `runs.csv` of `command`. Those that do not apply are None."""
        values: dict[str, Any] = {}
        for part in (self.reset, self.swap, self.aliases):
            if part:
                values |= asdict(part)
        return {name: values.get(name) for name in _COLUMNS[command]}


def refuse_idle_flags(settings: Settings, command: str) -> None:
    """Refuse a flag of forgetting that was given without the flag that it depends on."""
    for switch, dependent in _DEPENDENT_FLAGS.items():
        if switch not in _COLUMNS[command]:
            continue
        value = getattr(settings, switch)
        is_on = any(value) if isinstance(value, tuple) else bool(value)
        if not is_on and (idle := changed(settings, dependent)):
            flag = switch.replace("_", "-")
            raise InputError(f"{idle[0]} needs --{flag}: without it, it does nothing")
