"""What a command prints when it ends."""

import textwrap
from collections.abc import Iterable, Sequence
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console

from ..common.progress import LOG_WIDTH, text_table
from ..pages.page import Code, Table
from ..report.assembly import comparison, findings, summary
from ..results import Results
from ..results.folder_format import MODEL, REPORT

if TYPE_CHECKING:
    from ..synthetic.sweeps.estimating import Estimate


def print_results(results: Results) -> None:
    """Print the findings, the report's first table, and where the rest is."""
    _print(findings(results), summary(results), results.path / REPORT)
    if (results.path / MODEL).is_dir():
        print(f"Model: {results.path / MODEL}")


def print_estimate(size: "Estimate") -> None:
    print(
        f"Runs: {size.runs:,}, of which {size.runs_left:,} are left to train.\n"
        f"Time: about {timedelta(seconds=round(size.seconds))} in one process here.\n"
        f"Disk: {size.disk_bytes / 1e6:,.0f} MB of checkpoints."
    )


def print_comparison(results: Sequence[Results], page: Path) -> None:
    _print(*comparison(results), page)


def _print(paragraphs: Iterable[str | Code], table: Table | None, page: Path) -> None:
    console = Console(highlight=False)
    for finding in paragraphs:
        if isinstance(finding, Code):
            print(finding.code, end="\n\n")
        else:
            print(
                textwrap.fill(finding, min(console.width, 100), break_on_hyphens=False), end="\n\n"
            )
    if not console.is_terminal:
        console.width = LOG_WIDTH
    if table:
        console.print(text_table(table.header, table.rows), end="")
        print()
    print(f"Report: {page}")
