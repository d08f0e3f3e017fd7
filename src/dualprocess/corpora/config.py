"""The flags that say which text is read, and how."""

from dataclasses import dataclass
from pathlib import Path

from ..common import shared_flags
from ..common.errors import InputError
from ..common.settings import Settings, setting


@dataclass(frozen=True, kw_only=True)
class TextSettings(Settings):
    """What every command that trains on text takes."""

    text: tuple[Path, ...] = setting(
        (), help="Files or folders to train on: text, CSV, TSV, JSON, JSON Lines or Parquet."
    )
    dev: tuple[Path, ...] = setting(
        (), help="Files or folders to score on. By default the end of --text is held out."
    )
    field: str = shared_flags.field(
        "text", help="The column of a table that holds the text, or the events' ids."
    )
    group: str | None = setting(
        None, help="In a table of events: the column, such as a session, whose rows are a sequence."
    )
    order: str | None = setting(
        None, help="In a table of events: the column of numbers or dates that orders them."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(set(self.columns)) < len(self.columns):
            raise InputError("--field, --group and --order must name different columns")
        if self.has_events and not self.field:
            raise InputError("name the column of the events' ids with --field")

    @property
    def has_events(self) -> bool:
        return bool(self.group or self.order)

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.field, self.group, self.order) if name]
