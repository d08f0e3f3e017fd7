"""The paper's synthetic experiments, with its figures and claims."""

from os import PathLike
from typing import Any

import pandas as pd

from ...common.errors import InputError
from ...common.settings import absent_values, recorded
from ...results import Results, load
from ...results.writer import ResultsWriter
from ..sweeps.running import Study, make_plan, run_study
from . import figures
from .criteria import CLAIMS
from .design import SCALES
from .evidence import Evidence
from .settings import FIGURES, PaperSettings

_KIND = "paper"
_EVAL_SIZE = 500


def paper(
    settings: PaperSettings | None = None, *, out: str | PathLike[str], device: str = "auto"
) -> Results:
    """Train what the chosen figures need into the results folder `out`, and write the report.

    The report has every figure whose runs the folder holds, so figures can be added later.
    """
    settings = settings or PaperSettings()
    return run_study(paper_study(settings, device), settings, out)


def claims(results: Results) -> pd.DataFrame:
    """A row for each of the paper's claims: `section, claim, criterion, measured, verdict`."""
    if results.manifest["kind"] != _KIND:
        raise InputError(f"{results.path} was not written by the paper command")
    evidence = Evidence(results)
    return pd.DataFrame([claim.judge(evidence) for claim in CLAIMS])


def paper_study(settings: PaperSettings, device: str) -> Study:
    scale = SCALES[settings.scale]
    numbers = [figures.CORE] if settings.core else settings.figures
    arms = dict.fromkeys(arm for number in numbers for arm in figures.arms(number, scale))
    runs = [scale.run(arm, seed) for seed in settings.seed for arm in arms]
    plan = make_plan(settings, device, evals=scale.evals, eval_size=_EVAL_SIZE)
    return Study(runs, plan, recorded(settings), absent_values(settings), _KIND, _conclude)


def _conclude(folder: ResultsWriter) -> None:
    """Save the verdicts and what each figure shows, for the report to draw."""
    results = load(folder.path)
    evidence = Evidence(results)
    made = [
        {
            "title": figures.title(number),
            "charts": [
                _described(chart, evidence)
                for chart in figures.charts(number, evidence.scale, evidence.best)
            ],
        }
        for number in (figures.CORE, *FIGURES)
        if all(map(evidence.listed, figures.arms(number, evidence.scale)))
    ]
    note = {"speed": evidence.scale.speed, "claims": claims(results).to_dict("records")}
    folder.write_note(_KIND, note | {"figures": made})


def _described(chart: figures.Chart, evidence: Evidence) -> dict[str, Any]:
    """The chart as JSON, with the names of runs in place of arms."""
    panels = [
        {
            "title": panel.title,
            "lines": [
                {"label": line.label, "metric": line.metric, "runs": evidence.names(line.arm)}
                for line in panel.lines
            ],
        }
        for panel in chart.panels
    ]
    table = {label: evidence.names(arm) for label, arm in (chart.table or {}).items()}
    return vars(chart) | {"panels": panels, "table": table}
