"""The flags that say which text is read, and how."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ..common.errors import InputError
from ..common.settings import Settings, setting

DEFAULT_FIELD = "text"


@dataclass(frozen=True, kw_only=True)
class ReadSettings(Settings):
    """What every command with `--text` takes."""

    text: tuple[Path, ...] = setting(
        (), help="Files or folders to train on: text, CSV, TSV, JSON, JSON Lines or Parquet."
    )
    field: str = setting(
        DEFAULT_FIELD,
        help="The column of a table that holds the text, or the events' ids. A number names a "
        "column by its place, from 1.",
    )
    group: str | None = setting(
        None, help="In a table of events: the column, such as a session, whose rows are a sequence."
    )
    order: str | tuple[str, ...] | None = setting(
        (), help="In a table of events: the columns of numbers, dates or times that order them."
    )
    time_format: str | None = setting(
        None, help="How --order is written, such as '%d/%m/%y %H:%M', if it could mean two things."
    )
    ties: Literal["basket", "rows", "random"] | None = setting(
        None,
        help="What a group's events at one time are: a basket, in the order of their rows, or in "
        "an unknown order. By default random with --order, but fit asks if most events are tied.",
    )
    cells: Literal["id", "session"] | None = setting(
        None,
        help="In a table of events: whether a cell such as 'a b' or '(4,0)' is one id or a session "
        "of several. It is asked for if the cells could be either.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.order, tuple) and len(self.order) < 2:  # As a folder records it.
            object.__setattr__(self, "order", self.order[0] if self.order else None)
        if len(set(self.columns)) < len(self.columns):
            raise InputError("--field, --group and --order must name different columns")
        if self.has_events and not self.field:
            raise InputError("name the column of the events' ids with --field")
        if self.time_format and not self.order:
            raise InputError("--time-format needs --order")
        if self.ties == "basket" and not self.order:
            raise InputError("--ties basket needs --order: the time or the number of each basket")
        if not self.has_events and (self.cells or self.ties == "random"):
            flag = "--cells" if self.cells else "--ties random"
            raise InputError(f"{flag} needs --group or --order")

    @property
    def has_events(self) -> bool:
        return bool(self.group or self.order)

    @property
    def time_columns(self) -> tuple[str, ...]:
        if isinstance(self.order, tuple):
            return self.order
        return (self.order,) if self.order else ()

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.field, self.group, *self.time_columns) if name]


@dataclass(frozen=True, kw_only=True)
class TextSettings(ReadSettings):
    """What every command that trains on text takes."""

    dev: tuple[Path, ...] = setting(
        (), help="Files or folders to score on. By default the end of --text is held out."
    )
