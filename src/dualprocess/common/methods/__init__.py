"""How a run forgets, as one value. Nothing here imports torch, so flags and reports can use it."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, fields
from types import MappingProxyType
from typing import Any, Self, TypeVar

from ..errors import InputError
from ..settings import Settings, changed
from . import renaming, resetting, swapping
from .base import Technique
from .resetting import Reset as Reset
from .swapping import Swap as Swap

TECHNIQUES: list[type[Technique]] = [
    resetting.Reset,
    swapping.Swap,
    renaming.AliasByRarity,
    renaming.AliasAtRate,
]
LABELS = {
    "vanilla": "Ordinary training.",
    "control": "Never reset, but the embeddings start at another scale than the model's.",
    **{name: label for technique in TECHNIQUES for name, label in technique.labels.items()},
}
S = TypeVar("S", bound=Settings)


@dataclass(frozen=True)
class Method:
    """The techniques by which a run forgets: none, one, or several at once."""

    techniques: tuple[Technique, ...] = ()
    init_std: float | None = None
    """The scale at which the embeddings start, if it is not the model's own."""

    @classmethod
    def of(cls, values: Mapping[str, Any], init_std: float | None = None) -> Self:
        """From a command's settings, or a row of `runs.csv`. Other keys are passed over."""
        techniques = (
            technique(
                **{name: values[name] for name in technique.names() if values.get(name) is not None}
            )
            for technique in TECHNIQUES
            if values.get(technique.names()[0])
        )
        return cls(tuple(techniques), init_std)

    @property
    def name(self) -> str:
        plain = "vanilla" if self.init_std is None else "control"
        return "+".join(technique.name for technique in self.techniques) or plain

    @property
    def label(self) -> str:
        return " ".join(LABELS[name] for name in self.name.split("+"))

    @property
    def reset(self) -> resetting.Reset | None:
        """The technique that the lab's engines carry out themselves."""
        return next(
            (technique for technique in self.techniques if isinstance(technique, resetting.Reset)),
            None,
        )

    @property
    def swap(self) -> swapping.Swap | None:
        return next((one for one in self.techniques if isinstance(one, swapping.Swap)), None)

    @property
    def forgets(self) -> bool:
        return bool(self.techniques)

    def resets(self, before: int) -> range:
        """The steps below `before` on which the table is reset."""
        return self.reset.schedule.resets(before) if self.reset else range(0)

    def idle(self, steps: int) -> str:
        """Why one of its techniques would do nothing in that many steps, after "it"; else empty."""
        return next(filter(None, (technique.idle(steps) for technique in self.techniques)), "")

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
        """The settings of every technique that `command` takes; unused ones' are empty."""
        unused = {name: None for technique in techniques_of(command) for name in technique.names()}
        return unused | {
            name: getattr(technique, name)
            for technique in self.techniques
            for name in technique.names()
        }


def techniques_of(command: str) -> list[type[Technique]]:
    return [technique for technique in TECHNIQUES if command in technique.commands]


def takes_techniques(command: str, *, grid: bool = False) -> Callable[[type[S]], type[S]]:
    """Goes under `@dataclass`: adds the flags of the command's techniques that the class lacks.

    In a `grid`, a technique's switch takes several values.
    """

    def add(kind: type[S]) -> type[S]:
        for technique in techniques_of(command):
            for place, spec in enumerate(map(copy, fields(technique))):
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
    """A technique's flags mean nothing without its switch."""
    for technique in techniques_of(command):
        switch, *others = technique.names()
        given = getattr(settings, switch)
        if "keep_top" in others:
            others.append("keep_mass")  # The same, as a share of the data.
        if not (any(given) if isinstance(given, tuple) else given) and (
            idle := changed(settings, others)
        ):
            flag = switch.replace("_", "-")
            raise InputError(f"{idle[0]} needs --{flag}: without it, it does nothing")
