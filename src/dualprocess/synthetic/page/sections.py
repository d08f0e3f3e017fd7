"""The report of runs on the synthetic tasks."""

import math
from collections.abc import Iterator, Sequence

from ...common.errors import InputError
from ...pages.page import Plot, Section, Table
from ...pages.views import RunView, run_views, settings_section
from ...results import Results
from . import findings as verdicts
from . import mechanism, notes, plots
from .advice import advice
from .published import published

_MOST_PANELS, _MOST_COLUMNS = 24, 8
HEADLINE = ("unseen", "frequent_in_weights", "tail_in_context", "dual", "val")
_ABOUT = (
    "Each model has to tell nouns from adjectives. It can remember each token's class (in "
    "weights), or read it from the token's place in the sentence (in context). Memory is no help "
    "on a token that is rare or new. A dual process does both: memory for common tokens, context "
    "for the rest."
)
_GUESSING = (
    "A sentence is 'noun is adj' or 'is adj noun', and then one of the two. The answer is 'adj "
    "noun noun' for the noun and 'adj adj adj' for the adjective. Guessing the class with a coin, "
    "and copying those tokens, scores 0.50 on every set; guessing among all tokens scores 0."
)
_KEY = (
    "unseen is accuracy on new tokens. frequent_in_weights is how often common tokens are answered "
    "from memory when the context disagrees, and tail_in_context how often rare ones are answered "
    f"from context. dual is the least of the three. {verdicts.RULES}"
)
_OTHER_KEY = (
    "Each column is the accuracy on one of the task's sets; val is like the training data. "
    "Guessing is the best of three blind rules: give the commonest answer, pick any possible "
    "answer that the input holds, or always copy from the same place."
)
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
    "follows_row_R, follows_context_R": "The two patches, on the ranks from R to below 4 R.",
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
    names = [name for name in _headline(runs) if name != "val" or not notes.is_grammar(runs[0])]
    rows = [[run.label, *scores(run, names), verdicts.strategy(run)] for run in runs]
    return Table(["run", *names, "strategy"], rows)


def findings(results: Results) -> list[str]:
    return [advice(run_views([results]))]


def sections(results: Sequence[Results]) -> list[Section]:
    """Runs of several tasks are shown a task at a time."""
    every = run_views(results)
    tasks, found = list(dict.fromkeys(map(notes.task, every))), []
    for number, task in enumerate(tasks, 1):
        runs = [run for run in every if notes.task(run) == task]
        owner, suffix = (f" ({task})", f"-task{number}") if tasks[1:] else ("", "")
        own = [_strategies(runs), *_figures(runs, suffix), _all_metrics(runs)]
        if task == "labels":
            own.insert(1, published(runs))
        found += [Section(section.title + owner, section.blocks) for section in own]
    return [*found, settings_section(every)]


def at_work(runs: Sequence[RunView], owner: str = "") -> Section:
    """The task, what guessing scores, and some of the runs' answers."""
    about = [_GUESSING] if notes.is_grammar(runs[0]) else []
    return Section(f"The models at work{owner}", [*about, *mechanism.answers(runs[:_MOST_PANELS])])


def metric_meanings() -> Table:
    return Table(["Metric", "Meaning"], list(_METRICS.items()))


def _headline(runs: Sequence[RunView]) -> Sequence[str]:
    if all(map(notes.is_grammar, runs)):
        return HEADLINE
    return list(dict.fromkeys(name for run in runs for name in notes.sets(run)))[-_MOST_COLUMNS:]


def _strategies(runs: Sequence[RunView]) -> Section:
    names, first = _headline(runs), runs[0]
    words = [[run.label, verdicts.strategy(run), verdicts.behaviour(run)] for run in runs]
    rows = [[run.label, *scores(run, names)] for run in runs]
    guesses = [[notes.guessing(run, name) for run in runs] for name in names]
    rows.append(["guessing", *(_span(min(own), max(own)) for own in guesses)])
    about, key = _ABOUT, _KEY
    if not notes.is_grammar(first):
        about, key = f"The task is {notes.task(first)}. {notes.note(first)['about']}", _OTHER_KEY
    methods = {run.method.name: run.method.label for run in runs}
    return Section(
        "Which strategy each run uses",
        [
            about,
            advice(runs),
            Table(["Run", "Strategy", "What it does"], words),
            Table(["Run", *names], rows),
            f"{key} {verdicts.LEARNED}",
            Table(["Method", "Meaning"], list(methods.items())),
            *verdicts.control_notes(runs),
        ],
    )


def _figures(runs: Sequence[RunView], suffix: str) -> Iterator[Section]:
    measured = [run for run in runs if not run.curves.empty]
    if not (shown := measured[:_MOST_PANELS]):
        return
    yield at_work(shown)
    caption = (
        "Through training. Grey marks resets; a model is evaluated before the reset on the same "
        "step. Aliasing acts at every step, and is not marked."
    )
    curves = [name for name in _headline(runs) if name != "dual"]
    training: list[str | Plot] = [Plot(f"strategies{suffix}", plots.curves(shown, curves), caption)]
    if len(shown) < len(measured):
        count = f"{len(shown)} of {len(measured)}"
        training.insert(0, f"Examples and figures are of the first {count} runs.")
    if any(notes.DRAWN[0] in run.curves for run in shown):
        caption = (
            "New tokens: with their rows as training left them (unseen), and with rows drawn at "
            "evaluation: at the table's scale (fresh), from U(0, 1) (uniform) or N(5, 25) (wide)."
        )
        figure = plots.curves(shown, ["unseen", *notes.DRAWN])
        training.append(Plot(f"unseen{suffix}", figure, caption))
    if notes.is_grammar(shown[0]):
        caption = "Accuracy at the last evaluation, by token frequency."
        training.append(Plot("deciles", plots.deciles(shown), caption))
    yield Section("Through training", training)
    yield from mechanism.sections(shown, suffix)
    if notes.is_grammar(shown[0]):
        yield _embeddings(shown)


def _embeddings(runs: Sequence[RunView]) -> Section:
    blocks = [
        Plot(
            "probe",
            plots.curves(runs, ["probe_head", "probe_tail"]),
            "How well a linear probe tells nouns from adjectives by their rows alone, on tokens it "
            "was not fitted on. Chance is 0.5.",
        )
    ]
    if mapped := [run for run in runs if run.embedding_maps()]:
        hint = "Where unseen rows lie apart from the trained ones, new tokens look foreign."
        blocks += [
            Plot("pca", plots.maps(mapped, "pca"), f"PCA of the final rows. {hint}"),
            Plot("tsne", plots.maps(mapped, "tsne"), "t-SNE of the same rows."),
        ]
    return Section("Embeddings", blocks)


def _all_metrics(runs: Sequence[RunView]) -> Section:
    found = {str(name) for run in runs for name in run.curves}
    names = sorted(name for name in found if not name.startswith(("decile_", "follows_")))
    rows = [[name, *(scores(run, [name])[0] for run in runs)] for name in names]
    blocks: list[str | Table] = [
        "At the last evaluation. An answer is right when all of its tokens are.",
        Table(["Metric", *(run.label for run in runs)], rows),
    ]
    if notes.is_grammar(runs[0]):
        blocks.append(metric_meanings())
    return Section("All metrics", blocks)


def _span(low: float, high: float) -> str:
    return " to ".join(dict.fromkeys([f"{low:.2f}", f"{high:.2f}"]))


def scores(run: RunView, metrics: Sequence[str]) -> list[str]:
    return ["" if math.isnan(value) else f"{value:.2f}" for value in map(run.final, metrics)]
