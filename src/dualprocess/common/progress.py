"""The one progress display: a live bar on a terminal, an occasional line in a log."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Self

from rich import box
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from .processes import is_main_process

LOG_WIDTH = 200
_SECONDS_BETWEEN_LOG_LINES = 20


def text_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    """A terminal table whose cells are never read as markup."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=0)
    for title in header:
        table.add_column(Text(title), overflow="fold")
    for row in rows:
        table.add_row(*map(Text, row))
    return table


class Progress:
    """Shows on standard error how much of `total` is done, and the time left.

    `done` is work finished before a resume; it does not count towards the speed. Without a
    `total`, only the work done is shown.
    """

    def __init__(
        self, title: str, total: float | None, *, done: float = 0, quiet: bool = False
    ) -> None:
        self.title = title
        self._total, self._done, self._done_before = total, done, done
        self._console = Console(stderr=True, quiet=quiet, highlight=False)
        if not self._console.is_terminal:
            self._console.width = LOG_WIDTH
        self._figures: Table | None = None
        self._started = self._logged = time.monotonic()
        self._live: Live | None = None
        self._noted: set[str] = set()
        self._activity = ""

    def __enter__(self) -> Self:
        if self._console.is_interactive and not self._console.quiet:
            self._live = Live(
                console=self._console,
                get_renderable=self._render,
                refresh_per_second=2,
                transient=True,
            )
            self._live.start()
        else:
            self.note(self._status())
        return self

    def __exit__(self, *exception: object) -> None:
        if self._live:
            self._live.stop()

    def advance(self, amount: float = 1) -> None:
        """Count more work as done."""
        self._done += amount
        if not self._live and time.monotonic() - self._logged > _SECONDS_BETWEEN_LOG_LINES:
            self._logged = time.monotonic()
            self.note(self._status())
            if self._figures:
                self._console.print(self._figures)
                self._figures = None  # A log has them once.

    @contextmanager
    def paused(self, activity: str) -> Iterator[None]:
        """Name other work while it lasts. Its time does not count towards the speed."""
        self._activity, started = f" ({activity})", time.monotonic()
        if not self._live:
            self.note(self._status())
        try:
            yield
        finally:
            self._activity = ""
            self._started += time.monotonic() - started

    def show(self, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        """Replace the table of live figures under the bar."""
        self._figures = text_table(header, rows)

    def note(self, message: str) -> None:
        """Print a line that stays."""
        self._console.print(Text(message), soft_wrap=True)

    def note_once(self, message: str) -> None:
        """Print a line, unless this display has printed it before."""
        if message not in self._noted:
            self._noted.add(message)
            self.note(message)

    def _status(self) -> str:
        if self._total is None:
            return f"{self.title}: {self._done:,.0f}" if self._done else self.title
        status = f"{self.title}: {min(self._done / (self._total or 1), 1):.0%}"
        if self._activity:
            return status + self._activity
        if self._done > self._done_before:
            pace = (time.monotonic() - self._started) / (self._done - self._done_before)
            left = timedelta(seconds=round(max(self._total - self._done, 0) * pace))
            status += f", {left} left"
        return status

    def _render(self) -> RenderableType:
        bar = ProgressBar(
            total=None if self._total is None else self._total or 1, completed=self._done, width=60
        )
        return Group(Text(self._status()), bar, Text(), self._figures or Text())


def warn(message: str) -> None:
    """Print a warning, even under `--quiet`."""
    Progress("", 0, quiet=not is_main_process()).note(f"Warning: {message}")
