"""The report of `dualprocess tune`."""

from collections.abc import Iterator, Sequence
from typing import Any

from ....common.errors import InputError
from ....pages.comparison import Replicates
from ....pages.page import Code, Plot, Section, Table
from ....pages.views import RunView, finals, mean_text, one_by_one, setting_text
from ....results import Results
from ....results.folder_format import MANIFEST
from ....results.notes import fits, read_note
from ...page import plots
from ...page import sections as synthetic
from ...page.findings import VERDICT_RULES, verdicts
from ...page.sections import HEADLINE, headings

_NEAR = 0.1  # How close to the wanted in-weights preference counts as a hit.
_COLUMNS = {"every": "Reset every", "until": "Until", "reset_std": "Scale", "keep_top": "Spared"}
_NOTE: dict[str, Any] = {"data": str, "winner": str, "call": str, "space": int, "cost": float}
_NOTE |= {"searched": [str], "play_off": {str: [str]}}
_NOTE |= {"confirming": {"winner": [str], "control": [str], "vanilla": [str]}}
_SETTINGS = {"in_weights": float | None, "unseen": float, "steps": int}


class _Tuned:
    """A folder whose search has ended, read once."""

    def __init__(self, results: Results) -> None:
        self.results, self.note = results, read_note(results.path, "tune", _NOTE)
        if self.note is None:
            raise InputError(f"the search in {results.path} has not ended; run its command again")
        if not fits(results.manifest["settings"], _SETTINGS):
            raise InputError(f"{results.path / MANIFEST} is damaged: it lacks the settings of tune")
        self._runs = {run.label: run for run in synthetic.lab_views([results])}
        self.arms = {arm: self.named(names) for arm, names in self.note["confirming"].items()}

    def named(self, names: Sequence[str]) -> list[RunView]:
        if lost := [name for name in names if name not in self._runs]:
            raise InputError(f"{self.results.path} lacks the run {lost[0]}; run its command again")
        return [self._runs[name] for name in names]


def summary(results: Results) -> Table:
    return Table(["On fresh seeds", *HEADLINE], _fresh(_Tuned(results)))


def findings(results: Results) -> Iterator[str | Code]:
    """Whether the wish was met, and the settings to paste."""
    return _findings(_Tuned(results))


def sections(results: Sequence[Results]) -> list[Section]:
    """The sections of the page. A search that has not ended yet is shown run by run."""
    if not all(read_note(folder.path, "tune", _NOTE) for folder in results):
        return synthetic.sections(results)
    found = []
    for folder, owner, suffix in one_by_one(results):
        tuned = _Tuned(folder)
        groups = [Replicates(runs) for runs in tuned.arms.values()]
        figure = plots.curves(groups, [name for name in HEADLINE if not name.endswith("dual")])
        caption = "The mean of the fresh seeds, with their range. Grey marks resets."
        fresh = Table(["On fresh seeds", *headings(HEADLINE)], _fresh(tuned))
        plot = Plot(f"winner{suffix}", figure, caption)
        found += [
            Section(f"The winner{owner}", [*_findings(tuned), fresh, plot, VERDICT_RULES]),
            synthetic.at_work([group.first for group in groups], owner),
            Section(f"The search{owner}", [*_play_off(tuned), *_search(tuned)]),
        ]
    return [*found, Section("Metrics", [synthetic.metric_meanings()])]


def _fresh(tuned: _Tuned) -> list[list[str]]:
    return [
        [arm, *(mean_text(runs, metric) for metric in HEADLINE)] for arm, runs in tuned.arms.items()
    ]


def _findings(tuned: _Tuned) -> Iterator[str | Code]:
    note, settings, arms = tuned.note, tuned.results.manifest["settings"], tuned.arms
    winner = arms["winner"][0].settings
    yield f"{note['data']} The best setting found is {winner['method']} forgetting."
    if (wanted := settings["in_weights"]) is not None:
        memory, head, unseen = (
            finals(arms["winner"], metric).mean()
            for metric in ("frequent_in_weights", "head_in_weights", "unseen")
        )
        met = abs(memory - wanted) <= _NEAR and unseen >= settings["unseen"]
        yield (
            f"On fresh seeds it {'meets' if met else 'does not meet'} the wish: "
            f"frequent_in_weights is {memory:.2f} (wanted: within {_NEAR} of {wanted:g}; "
            f"head_in_weights is {head:.2f}), and unseen is {unseen:.2f} (wanted: at least "
            f"{settings['unseen']:g})."
        )
    yield from verdicts([run for runs in arms.values() for run in runs]).values()
    yield Code(note["call"])
    usage = (
        "special_ids is the list of your mask and other structural tokens. The settings are for "
        f"{settings['steps']:,} steps on the synthetic task: take them as a start for your own run."
    )
    if winner["until"] is None:
        usage += " Resets never stop, so the embeddings outside keep end nearly random."
    yield usage


def _play_off(tuned: _Tuned) -> Iterator[str | Table]:
    entrants = {name: tuned.named(names) for name, names in tuned.note["play_off"].items()}
    if not entrants:
        return
    yield (
        f"The best {len(entrants)} settings and near misses were trained on further seeds, and a "
        "third of them dropped after each. These are their means. The winner's are flattered by "
        "having been chosen, which is why it is trained again on fresh seeds."
    )
    order = sorted(entrants, key=lambda name: (name != tuned.note["winner"], -len(entrants[name])))
    rows = [
        [*_cells(runs[0]), str(len(runs)), *(mean_text(runs, metric) for metric in HEADLINE)]
        for runs in map(entrants.__getitem__, order)
    ]
    yield Table([*_COLUMNS.values(), "Seeds", *headings(HEADLINE)], rows)


def _search(tuned: _Tuned) -> Iterator[str | Table]:
    runs = tuned.named(tuned.note["searched"])
    yield (
        f"{len(runs)} of {tuned.note['space']} settings were tried on seed "
        f"{runs[0].settings.get('seed')}, for the cost of {tuned.note['cost']:.1f} whole runs. "
        "Scores are from the last step that a run reached; the others were dropped there."
    )
    runs.sort(key=lambda run: (-run.settings["last_step"], -run.final("dual")))
    rows = [
        [
            *_cells(run),
            "diverged"
            if run.settings["status"] == "diverged"
            else f"{run.settings['last_step']:,}",
            *synthetic.scores(run, HEADLINE),
        ]
        for run in runs
    ]
    yield Table([*_COLUMNS.values(), "Last step", *headings(HEADLINE)], rows)


def _cells(run: RunView) -> list[str]:
    return [setting_text(run.settings.get(name)) or "none" for name in _COLUMNS]
