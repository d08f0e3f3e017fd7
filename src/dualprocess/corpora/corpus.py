"""What the text flags name: the parts `train` and `dev`, as documents."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from ..common.processes import is_main_process
from ..common.progress import Progress
from .config import ReadSettings
from .documents import Document, documents_of, find_files

if TYPE_CHECKING:
    from .events import Events

_HELD_OUT = 0.1


class Corpus:
    """Finds the files, checks their columns, and says what is read and what is skipped.

    Without `--dev`, the latest events of a table are the part `dev`, unless `hold_out` is off.
    Other text then has no such part. `quiet` hides what was read, but no warning.
    """

    def __init__(
        self,
        settings: ReadSettings,
        *,
        hold_out: bool = True,
        quiet: bool = False,
    ) -> None:
        self._settings = settings
        self._is_quiet = quiet or not is_main_process()
        self._sources = find_files(settings, quiet=self._is_quiet)
        self.files = {part: [one.file for one in found] for part, found in self._sources.items()}
        self._splits = hold_out and settings.has_events and "dev" not in self.files
        self.parts = ["train", "dev"] if self._splits else list(self.files)

    def documents(self, part: str, *, window: int = 0) -> Iterator[Document]:
        """Held-out events come with their group's earlier ones, up to `window` in all."""
        if self._settings.has_events:
            chosen = self.events.held_out == (part == "dev")
            window = window if part == "dev" else 0
            yield from self.events.documents(chosen, window=window)
        else:
            for source in self._sources[part]:
                yield from documents_of(source, self._settings.field)

    @cached_property
    def events(self) -> "Events":
        """Of both parts: `held_out` marks those of `dev`."""
        from .events import events_of  # Plain text needs no DuckDB.

        events = events_of(self._sources, self._settings, quiet=self._is_quiet)
        if not self._settings.ties:
            events.warn_of_ties()
        if self._splits:
            events = replace(events, held_out=events.latest(_HELD_OUT))
            note = f"Holding out the latest {events.held_out.sum():,} of {len(events):,} events."
            Progress("", 0, quiet=self._is_quiet).note(note)
        return events
