"""The table of commands, and how one is run."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, make_dataclass
from pathlib import Path
from typing import Any

from .. import studies
from ..common.settings import Settings, setting
from ..jobs import JOBS, Job
from .importing import importing
from .prediction import PredictCommand


@dataclass(frozen=True)
class StudyCommand:
    """A command that fills a results folder."""

    job: Job

    @property
    def summary(self) -> str:
        return self.job.summary

    def parse(self, command: str, arguments: Sequence[str]) -> Any:
        from .flags import parse

        kind = self.job.settings()
        if self.job.dry_run:
            flag = setting(False, recorded=False, help="Only count the runs and estimate the time.")
            parent: dict[str, Any] = {"bases": (kind,), "namespace": {"__doc__": kind.__doc__}}
            kind = make_dataclass("Flags", [("dry_run", bool, flag)], frozen=True, **parent)
        return parse(kind, arguments, command=command, out=self.job.out)

    def run(self, command: str, arguments: Sequence[str]) -> None:
        call = self.parse(command, arguments)
        dry = getattr(call.settings, "dry_run", False)
        with importing():
            from ..results import load
            from . import output

            function = getattr(studies, "estimate" if dry else command)
        found = function(call.settings, out=call.out, device=call.device)
        if (torch := sys.modules.get("torch")) and torch.distributed.is_initialized():
            rank = torch.distributed.get_rank()
            torch.distributed.destroy_process_group()
            if rank:
                return
        if dry:
            output.print_estimate(found)
        else:
            output.print_results(load(call.out))


@dataclass(frozen=True, kw_only=True)
class ReportSettings(Settings):
    """Rebuild the report of one results folder, or set several side by side."""

    folders: tuple[Path, ...] = setting(
        (), positional=True, help="Results folders, finished or not."
    )
    out: Path | None = setting(
        None,
        help="Where the report goes. By default the folder itself, or runs/comparison for several.",
    )


class ReportCommand:
    summary = "rebuild the report of a results folder, or compare several"

    def parse(self, command: str, arguments: Sequence[str]) -> ReportSettings:
        from .flags import read_flags

        return ReportSettings(**read_flags([ReportSettings], arguments, command=command, saved={}))

    def run(self, command: str, arguments: Sequence[str]) -> None:
        flags = self.parse(command, arguments)
        with importing():
            from ..report import build
            from ..results import load
            from .output import print_comparison

        folders = [*{f.expanduser().resolve(): f.expanduser() for f in flags.folders}.values()]
        page = build(
            *folders, out=flags.out or (Path("runs/comparison") if len(folders) > 1 else None)
        )
        print_comparison([load(folder) for folder in folders], page)


COMMANDS: dict[str, StudyCommand | PredictCommand | ReportCommand] = {
    **{job.command: StudyCommand(job) for job in JOBS},
    "predict": PredictCommand(),
    "report": ReportCommand(),
}
