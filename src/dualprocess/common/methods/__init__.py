"""How a run forgets, as one value. Nothing here imports torch, so flags and reports can use it."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, fields
from types import MappingProxyType
from typing import Any, Self, TypeVar

from ..errors import InputError
from ..settings import Settings, changed
from . import renaming, resetting, swapping
from .base import Way

WAYS: list[type[Way]] = [
    resetting.Reset,
    swapping.Swap,
    renaming.AliasByRarity,
    renaming.AliasAtRate,
]
LABELS = {
    "vanilla": "Ordinary training.",
    "control": "Never reset, but the token table starts at another scale than the model's.",
    **{name: label for way in WAYS for name, label in way.labels.items()},
}
S = TypeVar("S", bound=Settings)


@dataclass(frozen=True)
class Method:
    """The ways in which a run forgets: none, one, or several at once."""

    ways: tuple[Way, ...] = ()
    init_std: float | None = None
    """The scale at which the token table starts, if it is not the model's own."""

    @classmethod
    def of(cls, values: Mapping[str, Any], init_std: float | None = None) -> Self:
        """From a command's settings, or a row of `runs.csv`. Other keys are passed over."""
        ways = (
            way(**{name: values[name] for name in way.names() if values.get(name) is not None})
            for way in WAYS
            if values.get(way.names()[0])
        )
        return cls(tuple(ways), init_std)

    @property
    def name(self) -> str:
        plain = "vanilla" if self.init_std is None else "control"
        return "+".join(way.name for way in self.ways) or plain

    @property
    def label(self) -> str:
        return " ".join(LABELS[name] for name in self.name.split("+"))

    @property
    def reset(self) -> resetting.Reset | None:
        """The way that the lab's engines carry out themselves."""
        return next((way for way in self.ways if isinstance(way, resetting.Reset)), None)

    def resets(self, before: int) -> range:
        """The steps below `before` on which the table is reset."""
        return self.reset.schedule.resets(before) if self.reset else range(0)

    def last_std(self, step: int, model_std: float) -> float:
        """The scale that the table was last drawn at, once `step` steps are done."""
        if self.reset and self.resets(step):
            return self.reset.reset_std
        return self.init_std or model_std

    def control(self, model_std: float) -> "Method":
        """No forgetting, but a table that starts at the resets' scale, which does much alone."""
        std = self.reset.reset_std if self.reset else self.init_std
        return Method((), None if std == model_std else std)

    def row(self, command: str) -> dict[str, Any]:
        """The settings of every way that `command` takes; those of unused ways are empty."""
        unused = {name: None for way in ways_of(command) for name in way.names()}
        return unused | {name: getattr(way, name) for way in self.ways for name in way.names()}


def ways_of(command: str) -> list[type[Way]]:
    return [way for way in WAYS if command in way.commands]


def takes_ways(command: str, *, grid: bool = False) -> Callable[[type[S]], type[S]]:
    """Goes under `@dataclass`: adds the flags of the command's ways that the class lacks.

    In a `grid`, a way's switch takes several values.
    """

    def add(kind: type[S]) -> type[S]:
        for way in ways_of(command):
            for place, spec in enumerate(map(copy, fields(way))):
                if not hasattr(kind, spec.name):
                    hint: Any = spec.type
                    if place == 0:
                        optional = hint | None
                        hint = tuple[optional, ...] if grid else optional  # type: ignore[valid-type]
                        spec.default = (None,) if grid else None
                        spec.metadata = MappingProxyType({**spec.metadata, "absent": spec.default})
                    kind.__annotations__[spec.name] = hint
                    setattr(kind, spec.name, spec)
        return kind

    return add


def refuse_idle_flags(settings: Settings, command: str) -> None:
    """A way's flags mean nothing without its switch."""
    for way in ways_of(command):
        switch, *others = way.names()
        given = getattr(settings, switch)
        others += ["keep_mass"] if "keep_top" in others else []  # Another way to say `keep_top`.
        if not (any(given) if isinstance(given, tuple) else given) and (
            idle := changed(settings, others)
        ):
            flag = switch.replace("_", "-")
            raise InputError(f"{idle[0]} needs --{flag}: without it, it does nothing")
