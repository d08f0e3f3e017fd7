"""The paper's synthetic experiments, with its figures and claims."""

from dataclasses import replace
from fnmatch import fnmatchcase
from os import PathLike
from pathlib import Path

import pandas as pd

from ...common.errors import InputError
from ...common.settings import absent_values, recorded
from ...results import Results
from ...results.folder_format import MANIFEST
from ...results.notes import read_manifest
from ...results.writer import ResultsWriter
from ..sweeps.running import Study, make_plan, run_study
from . import figures
from .criteria import judged
from .design import SCALES, ZIPF_SKEWS, Arm
from .evidence import Evidence
from .settings import PaperSettings

_KIND = "paper"
_EVAL_SIZE = 500


class _PaperStudy(Study):
    def folder(self, out: str | PathLike[str], device: str) -> ResultsWriter:
        """The writer of `out`.

        A used folder takes more seeds. Its manifest keeps those that it began with.
        """
        manifest = dict(self.manifest)
        if Path(out, MANIFEST).exists():
            manifest["seed"] = read_manifest(Path(out))["settings"].get("seed")
        return Study.folder(replace(self, manifest=manifest), out, device)


def paper(
    settings: PaperSettings | None = None, *, out: str | PathLike[str], device: str = "auto"
) -> Results:
    """Train what the chosen figures need into the results folder `out`, and write the report.

    The report draws whichever runs the folder holds, so figures and seeds can be added later.
    """
    settings = settings or PaperSettings()
    return run_study(paper_study(settings, device), settings, out)


def claims(results: Results) -> pd.DataFrame:
    """A row for each claim in each `setting`, such as a scale of resets.

    `section, claim, criterion, measured, verdict` are the row's. `overall` is the claim's one
    verdict, and `source` says whether it is the paper's or ours.
    """
    if results.manifest["kind"] != _KIND:
        raise InputError(f"{results.path} was not written by the paper command")
    return judged(Evidence(results))


def paper_study(settings: PaperSettings, device: str) -> Study:
    scale = SCALES[settings.scale]
    numbers = [figures.CORE] if settings.core else settings.figures
    arms = dict.fromkeys(arm for number in numbers for arm in figures.arms(number, scale))
    runs = [scale.run(arm, seed) for seed in settings.seed for arm in arms]
    for pattern in settings.runs:
        if not any(fnmatchcase(run.name, pattern) for run in runs):
            raise InputError(f"no run's name matches {pattern!r}; one is {runs[-1].name}")
    if settings.runs:
        runs = [run for run in runs if any(fnmatchcase(run.name, one) for one in settings.runs)]
    runs = list(dict.fromkeys([*(run.without_prior() for run in runs), *runs]))
    # A prior may be asked for later, and is then learnt at several stages of these runs.
    staged = {scale.run(Arm(alpha), seed).name for alpha in ZIPF_SKEWS for seed in settings.seed}
    half_way = scale.base.shape.steps // 2  # Where the authors' shorter runs end.
    plan = make_plan(settings, device, evals=scale.evals, eval_size=_EVAL_SIZE)
    plan = replace(plan, also_at=(half_way,), staged=frozenset(staged))
    return _PaperStudy(runs, plan, recorded(settings), absent_values(settings), _KIND)
