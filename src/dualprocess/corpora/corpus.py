"""What the text flags name: the parts `train` and `dev`, as documents."""

from collections.abc import Iterator, Sequence

from ..common.errors import InputError
from ..common.processes import is_main_process
from ..common.progress import Progress
from .config import ReadSettings
from .documents import Document, documents_of, find_sources, refuse_idle_field
from .events import Events
from .folders import some_of
from .tables import PLAIN, Source


class Corpus:
    """Finds the files, checks their columns, and says what is read and what is skipped.

    Without `--dev`, the latest events of a table are the part `dev`, unless `hold_out` is off.
    Other text then has no such part. `quiet` hides what was read, but no warning.
    """

    def __init__(
        self, settings: ReadSettings, *, hold_out: bool = True, quiet: bool = False
    ) -> None:
        self._settings = settings
        self._say = Progress("", 0, quiet=quiet or not is_main_process()).note
        given = {"train": settings.text, "dev": getattr(settings, "dev", ())}
        columns = settings.columns
        self._sources = {part: find_sources(own, columns) for part, own in given.items() if own}
        self.files = {part: [one.file for one in own] for part, own in self._sources.items()}
        trained = {file.resolve() for file in self.files["train"]}
        if both := [file for file in self.files.get("dev", ()) if file.resolve() in trained]:
            raise InputError(f"{both[0]} is in both --text and --dev, so it is not held out")
        every = [source for own in self._sources.values() for source in own]
        for source in every:
            source.check(columns)
        refuse_idle_field(every, settings.field)
        self._splits = hold_out and settings.has_events and not given["dev"]
        self.parts = ["train", "dev"] if self._splits else list(self._sources)
        self._events: dict[str, Events] = {}
        for part, sources in self._sources.items():
            self._describe(part, sources)

    def documents(self, part: str) -> Iterator[Document]:
        if not self._settings.has_events:
            for source in self._sources[part]:
                yield from documents_of(source, self._settings.field)
        elif self._splits:
            yield from self._sorted("train").documents(held_out=part == "dev")
        else:
            yield from self._sorted(part).documents(held_out=False)

    def _sorted(self, part: str) -> Events:
        if part not in self._events:
            events = self._events[part] = Events(
                self._sources[part], self._settings, hold_out=self._splits
            )
            if self._splits:
                self._say(f"Holding out the latest {events.held_out:,} of {events.count:,} events.")
        return self._events[part]

    def _describe(self, part: str, sources: Sequence[Source]) -> None:
        for kind in dict.fromkeys(source.format for source in sources):
            names = some_of(str(source.file) for source in sources if source.format == kind)
            column = "" if kind == PLAIN else f", column {self._settings.field!r}"
            self._say(f"{'Held out' if part == 'dev' else 'Reading'} ({kind}{column}): {names}")
