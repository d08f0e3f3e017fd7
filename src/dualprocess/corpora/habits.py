"""What a model remembers of how its events were read, so that later ones are read the same way."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from .config import ReadSettings
from .ids import IdStyle

COLUMN_FLAGS, READING_FLAGS = ("field", "group", "order"), ("time_format", "ties", "cells")

AnySettings = TypeVar("AnySettings", bound=ReadSettings)


class Habits(NamedTuple):
    """What the files' content has settled, where no flag did."""

    time_forms: Mapping[str, str] = {}
    """By column: the order of day, month and year, or the decimal mark."""
    newest_first: bool = False
    items: IdStyle = IdStyle()
    groups: IdStyle = IdStyle()

    def then(self, later: "Habits") -> "Habits":
        """These habits, and what `later` files add to them."""
        spellings = {**later.items.spellings, **self.items.spellings}
        return self._replace(
            time_forms={**later.time_forms, **self.time_forms},
            items=self.items._replace(spellings=spellings),
        )

    def encoded(self) -> dict[str, Any]:
        """For JSON. The groups' spellings are left out, since a model holds no group's name."""
        items, groups = self.items, self.groups._replace(spellings={})
        return self._asdict() | {"items": items, "groups": groups}

    @classmethod
    def decoded(cls, saved: Mapping[str, Any]) -> "Habits":
        styles = {name: IdStyle(*saved[name]) for name in ("items", "groups") if name in saved}
        return cls(**{**saved, **styles})


class Remembered(NamedTuple):
    """How a model's events were read."""

    flags: ReadSettings = ReadSettings()
    habits: Habits = Habits()

    @classmethod
    def of(cls, saved: Mapping[str, Any]) -> "Remembered":
        """From the settings of a results folder, or the `columns` of a fit's model."""
        flags = {name: saved[name] for name in COLUMN_FLAGS + READING_FLAGS if name in saved}
        if "habits" not in saved and flags.get("cells") == "id":
            del flags["cells"]  # It was recorded for lists too, so the model's ids must tell.
        return cls(ReadSettings(**flags), Habits.decoded(saved.get("habits", {})))

    def columns_for(self, settings: AnySettings) -> AnySettings:
        return replace(settings, **{name: getattr(self.flags, name) for name in COLUMN_FLAGS})

    def reading_for(self, settings: AnySettings) -> AnySettings:
        """`settings` with the remembered flags where none is given, if they fit its columns.

        What ties are does not depend on what the columns are called.
        """
        if settings.columns == self.flags.columns and settings.has_events == self.flags.has_events:
            names: tuple[str, ...] = READING_FLAGS
        else:
            names = ("ties",) if settings.order and self.flags.order else ()
        flags = {name: getattr(settings, name) or getattr(self.flags, name) for name in names}
        return replace(settings, **flags)
