"""The table of commands, and how one is run."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, make_dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from ..common.settings import Settings, setting
from .prediction import PredictCommand


@dataclass(frozen=True)
class StudyCommand:
    """A command that fills a results folder. Its names are `MODULE:NAME`, below `studies`."""

    summary: str
    function: str
    settings: str
    out: str = ""
    """The default folder, if not `runs/COMMAND`. `{name}` stands for a setting."""
    dry_run: bool = False

    def parse(self, command: str, arguments: Sequence[str]) -> Any:
        from .flags import parse

        kind = resolve_name(f"dualprocess.studies{self.settings}")
        if self.dry_run:
            flag = setting(False, recorded=False, help="Only count the runs and estimate the time.")
            own: dict[str, Any] = {"bases": (kind,), "namespace": {"__doc__": kind.__doc__}}
            kind = make_dataclass("Flags", [("dry_run", bool, flag)], frozen=True, **own)
        return parse(kind, arguments, command=command, out=self.out)

    def run(self, command: str, arguments: Sequence[str]) -> None:
        call = self.parse(command, arguments)
        from ..results import load
        from . import output

        dry = getattr(call.settings, "dry_run", False)
        function = resolve_name(f"dualprocess.studies{':estimate' if dry else self.function}")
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
        from ..report import build
        from ..results import load
        from .output import print_comparison

        folders = [*{f.expanduser().resolve(): f.expanduser() for f in flags.folders}.values()]
        page = build(*folders, out=flags.out or (Path("runs/comparison") if folders[1:] else None))
        print_comparison([load(folder) for folder in folders], page)


# fmt: off
COMMANDS: dict[str, StudyCommand | PredictCommand | ReportCommand] = {
    "demo": StudyCommand("train small models and show the dual process", ":demo", ":DemoSettings", "runs/demo-{seed}"),
    "train": StudyCommand("train on the synthetic task, one run or a grid", ":train", ":TrainSettings", dry_run=True),
    "tune": StudyCommand("find the forgetting settings for a wanted behaviour", ":tune", ":TuneSettings"),
    "paper": StudyCommand("run the paper's synthetic experiments and check its claims", ":paper", ":PaperSettings", "runs/paper-{scale}", dry_run=True),
    "tokens": StudyCommand("list the tokens that a model has not learnt, and those it leans on", ":tokens", ":TokensSettings"),
    "probe": StudyCommand("show which strategy a real model uses, by layer and checkpoint", ":probe", ":ProbeSettings"),
    "pretrain": StudyCommand("train a language model on your text, with or without forgetting", ":pretrain", ":PretrainSettings"),
    "finetune": StudyCommand("fine-tune a model with probabilistic forgetting, beside its control", ":finetune", ":FinetuneSettings"),
    "predict": PredictCommand(),
    "adapt": StudyCommand("move a model to a new language or vocabulary", ":adapt", ":AdaptSettings"),
    "report": ReportCommand(),
}
# fmt: on
