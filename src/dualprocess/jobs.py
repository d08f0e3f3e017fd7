"""The commands that fill a results folder. The command line, `studies` and `report` read this.

A job is a package that holds, for the command NAME:

    settings.py        class NameSettings
    study.py           def NAME(settings, *, out, device)
    page/sections.py   how its folders are drawn: see `report.assembly`
"""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any

from .common.settings import Settings


@dataclass(frozen=True)
class Job:
    command: str
    package: str
    kind: str
    """What its folders' manifests call them."""
    summary: str
    out: str = ""
    """The default folder, if not `runs/COMMAND`. `{name}` stands for a setting."""
    dry_run: bool = False
    distributed: bool = False
    """Whether the processes of a launcher share one run, so that only the first reports it."""

    @property
    def settings_name(self) -> str:
        return f"{self.command.capitalize()}Settings"

    def settings(self) -> type[Settings]:
        return getattr(self._module("settings"), self.settings_name)

    def study(self) -> Callable[..., Any]:
        return getattr(self._module("study"), self.command)

    def page(self) -> ModuleType:
        return self._module("page.sections")

    def _module(self, name: str) -> ModuleType:
        return import_module(f"{__package__}.{self.package}.{name}")


# fmt: off
JOBS = [
    Job("demo", "synthetic", "synthetic", "train small models and show the dual process", "runs/demo-{seed}"),
    Job("train", "synthetic", "synthetic", "train on the synthetic task, one run or a grid", dry_run=True),
    Job("tune", "synthetic.tuning", "tune", "find the forgetting settings for a wanted behaviour"),
    Job("paper", "synthetic.paper", "paper", "run the paper's synthetic experiments and check its claims", "runs/paper-{scale}", dry_run=True),
    Job("fit", "streams", "streams", "learn to predict the next event of a stream, new items included"),
    Job("tokens", "auditing", "tokens", "list the tokens that a model has not learnt, and those it leans on"),
    Job("prior", "priors", "prior", "learn how to draw new tokens that a model can use at once"),
    Job("probe", "probing", "probe", "show which strategy a real model uses, by layer and checkpoint"),
    Job("pretrain", "training", "language", "train a language model on your text, with or without forgetting", distributed=True),
    Job("finetune", "training", "language", "fine-tune a model with probabilistic forgetting, beside its control", distributed=True),
    Job("adapt", "adapting", "adapt", "move a model to a new language or vocabulary", distributed=True),
]
# fmt: on
