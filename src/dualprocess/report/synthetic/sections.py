"""The report of runs on the synthetic task."""

import math
from collections.abc import Sequence

from ...common.errors import InputError
from ...results import Results
from ..page import Plot, Section, Table
from ..views import RunView, run_views, settings_section
from . import findings as verdicts
from . import plots

_MOST_PANELS = 24
HEADLINE = ("unseen", "frequent_in_weights", "tail_in_context", "dual", "val")
_METRICS = {
    "val": "Sentences from the training distribution.",
    "unseen": "Tokens that no training sentence holds. Only the context can give the answer.",
    "unseen_fresh": "The same, with their rows drawn anew at the table's last drawn scale.",
    "unseen_uniform, unseen_wide": "The same, with rows from U(0, 1), and from N(5, 25).",
    "head, tail": "The commonest or rarest tenth of tokens, in pairs that training never shows.",
    "…_in_context": "A noun and an adjective swap places, and the model answers by place.",
    "…_in_weights": "The same swap, and the model answers by each token's usual class.",
    "frequent_…": "Swapped tokens drawn as often as in training, so mostly the very commonest.",
    "decile_0 … decile_9": "Accuracy by tenth of ranks.",
    "probe_head, probe_tail": "A linear noun/adjective probe on the rows. Chance is 0.5.",
    "dual": "The least of unseen, frequent_in_weights and tail_in_context.",
}


class Runs(dict[str, RunView]):
    """One folder's runs by name, for a note that names them."""

    def __init__(self, results: Results) -> None:
        super().__init__({run.label: run for run in run_views([results])})
        self._path = results.path

    def __missing__(self, name: str) -> RunView:
        raise InputError(f"{self._path} lacks the run {name}; run its command again")


def summary(results: Results) -> Table:
    runs = run_views([results])
    rows = [[run.label, *scores(run, HEADLINE[:4]), verdicts.strategy(run)] for run in runs]
    return Table(["run", *HEADLINE[:4], "strategy"], rows)


def sections(results: Sequence[Results]) -> list[Section]:
    runs = run_views(results)
    return [_strategies(runs), *_figures(runs), _all_metrics(runs), settings_section(runs)]


def metric_meanings() -> Table:
    return Table(["Metric", "Meaning"], list(_METRICS.items()))


def _strategies(runs: Sequence[RunView]) -> Section:
    words = [[run.label, verdicts.strategy(run), verdicts.behaviour(run)] for run in runs]
    methods = {run.method.name: run.method.label for run in runs}
    return Section(
        "Which strategy each run uses",
        [
            "Each model has to tell nouns from adjectives. It can remember each token's class "
            "(in weights), or read it from the token's place in the sentence (in context). Memory "
            "is no help on a token that is rare or new. A dual process does both: memory for "
            "common tokens, context for the rest.",
            Table(["Run", "Strategy", "What it does"], words),
            Table(["Run", *HEADLINE], [[run.label, *scores(run, HEADLINE)] for run in runs]),
            "unseen is accuracy on new tokens. frequent_in_weights is how often common tokens are "
            "answered from memory when the context disagrees, and tail_in_context how often rare "
            f"ones are answered from context. dual is the least of the three. {verdicts.RULES}",
            Table(["Method", "Meaning"], list(methods.items())),
            *verdicts.control_notes(runs),
        ],
    )


def _figures(runs: Sequence[RunView]) -> list[Section]:
    measured = [run for run in runs if not run.curves.empty]
    shown, notes = measured[:_MOST_PANELS], []
    if not shown:
        return []
    if len(shown) < len(measured):
        notes = [f"Figures show the first {len(shown)} of {len(measured)} runs; tables show all."]
    training = [
        Plot(
            "strategies",
            plots.curves(shown, ["unseen", "frequent_in_weights", "tail_in_context", "val"]),
            "The parts of a dual process through training. Grey marks resets; a model is evaluated "
            "before the reset on the same step.",
        ),
        Plot(
            "unseen",
            plots.curves(shown, ["unseen", "unseen_fresh", "unseen_uniform", "unseen_wide"]),
            "New tokens: with their rows as training left them, and with rows drawn at evaluation.",
        ),
        Plot(
            "deciles", plots.deciles(shown), "Accuracy at the last evaluation, by token frequency."
        ),
    ]
    embeddings = [
        Plot(
            "probe",
            plots.curves(shown, ["probe_head", "probe_tail"]),
            "How well a linear probe tells nouns from adjectives by their rows alone, on tokens it "
            "was not fitted on. Chance is 0.5.",
        )
    ]
    if mapped := [run for run in shown if run.embedding_maps()]:
        advice = "Where unseen rows lie apart from the trained ones, new tokens look foreign."
        embeddings += [
            Plot("pca", plots.maps(mapped, "pca"), f"PCA of the final rows. {advice}"),
            Plot("tsne", plots.maps(mapped, "tsne"), "t-SNE of the same rows."),
        ]
    return [Section("Through training", [*notes, *training]), Section("Embeddings", embeddings)]


def _all_metrics(runs: Sequence[RunView]) -> Section:
    names = sorted({str(name) for run in runs for name in run.curves if "decile" not in str(name)})
    rows = [[name, *(scores(run, [name])[0] for run in runs)] for name in names]
    return Section(
        "All metrics",
        [
            "At the last evaluation. An answer is right when all three of its tokens are.",
            Table(["Metric", *(run.label for run in runs)], rows),
            metric_meanings(),
        ],
    )


def scores(run: RunView, metrics: Sequence[str]) -> list[str]:
    return ["" if math.isnan(value) else f"{value:.2f}" for value in map(run.final, metrics)]
