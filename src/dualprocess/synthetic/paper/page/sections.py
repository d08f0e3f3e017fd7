"""The report of `dualprocess paper`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from ....pages.page import Plot, Section, Table
from ....pages.views import mean_text, one_by_one
from ....results import Results
from ....results.reader import fits, read_note
from ...page import sections as synthetic
from ...page.advice import helped
from ...page.sections import Runs
from .plots import KINDS, draw

_COLUMNS = ("section", "claim", "verdict", "measured", "criterion")
_LINE = {"label": str, "metric": str, "runs": lambda names: names and fits(names, [str])}
_CHART: dict[str, Any] = {"name": str, "caption": str, "columns": int, "table": {str: [str]}}
_CHART |= {"kind": lambda kind: kind in KINDS, "panels": [{"title": str, "lines": [_LINE]}]}
_NOTE = {
    "speed": int,
    "claims": [dict.fromkeys(_COLUMNS, str)],
    "figures": [{"title": str, "charts": [_CHART]}],
}


def summary(results: Results) -> Table:
    note = read_note(results.path, "paper", _NOTE)
    return _claims_table(note["claims"], _COLUMNS[:4]) if note else synthetic.summary(results)


def sections(results: Sequence[Results]) -> list[Section]:
    """A folder whose command has not ended yet is shown run by run."""
    notes = [read_note(folder.path, "paper", _NOTE) for folder in results]
    if not all(notes):
        return synthetic.sections(results)
    found = []
    for (folder, owner, suffix), note in zip(one_by_one(results), notes, strict=True):
        runs = Runs(folder)
        found.append(Section(f"Claims{owner}", [*_claims(note, runs)]))
        by_method = {run.method.name: run for run in runs.values()}
        found.append(synthetic.at_work(list(by_method.values()), owner))
        for figure in note["figures"]:
            blocks = [b for chart in figure["charts"] for b in _chart(chart, runs, suffix)]
            found.append(Section(figure["title"] + owner, blocks))
    return [*found, Section("Metrics", [synthetic.metric_meanings()])]


def _claims(note: dict[str, Any], runs: Runs) -> Iterator[str | Table]:
    seeds = len({run.settings.get("seed") for run in runs.values()})
    tally = Counter(claim["verdict"] for claim in note["claims"])
    yield (
        f"Of {tally.total()} claims from Anand et al. (2024), {tally['holds']} hold here, "
        f"{tally['does not hold']} do not, and {tally['not run']} were not run. Each criterion is "
        "our reading of the paper's words, fixed before the run. Four values in a row are for "
        "alpha 0, 1.0001, 1.2 and 1.5 unless the criterion says otherwise. "
        + (
            f"Values are means over {seeds} seeds; bands and bars show one standard error."
            if seeds > 1
            else "There is one seed, so a value near its threshold could go either way."
        )
    )
    if note["speed"] > 1:
        yield (
            f"This is a smaller model and task than the paper's, with steps, k and N divided by "
            f"{note['speed']}. A claim that fails here may still hold at the paper's size."
        )
    yield (
        "The paper does not say at what scale it redraws the table. Claims about forgetting are "
        "judged at scale 1, as in its authors' code, and at 0.02, where the model starts. The "
        "control starts at scale 1 and is never reset. Unless k and N are searched or dialled, "
        "active and temporary mean the runs of figure 8."
    )
    if unfinished := [name for name, run in runs.items() if run.settings["status"] != "finished"]:
        yield f"These runs did not finish, so their claims are not run: {', '.join(unfinished)}."
    step = "run --scale full" if note["speed"] > 1 else "vary the task with the train command"
    yield f"{helped(list(runs.values()))} Next, {step}."
    yield _claims_table(note["claims"], _COLUMNS)


def _claims_table(claims: Sequence[dict[str, str]], columns: Sequence[str]) -> Table:
    rows = [[claim[name] for name in columns] for claim in claims]
    return Table([name.capitalize() for name in columns], rows)


def _chart(chart: dict[str, Any], runs: Runs, suffix: str) -> Iterator[Plot | Table]:
    yield Plot(chart["name"] + suffix, draw(chart, runs), chart["caption"])
    metrics = synthetic.HEADLINE
    rows = [
        [label, *(mean_text([runs[name] for name in names], metric) for metric in metrics)]
        for label, names in chart["table"].items()
    ]
    if rows:
        yield Table(["Training", *metrics], rows)
