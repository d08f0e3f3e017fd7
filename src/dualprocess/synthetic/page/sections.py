"""The report of runs on the synthetic tasks."""

import math
from collections.abc import Collection, Iterator, Sequence
from fnmatch import filter as matching

from matplotlib.figure import Figure

from ...pages.comparison import Replicates, replicates
from ...pages.page import Plot, Section, Table
from ...pages.views import RunView, mean_text, run_views, settings_section
from ...results import Results
from ..duals import with_head_dual
from . import demo, mechanism, notes, plots
from .findings import STRATEGY_RULES, VERDICT_RULES, lost_ability, strategy, verdicts

_MOST_SHOWN, _MOST_COLUMNS, _MOST_PRINTED = 12, 8, 6
HEADLINE = (
    "unseen",
    "unseen_fresh",
    "tail_in_context",
    "head_in_weights",
    "head_dual",
    "frequent_in_weights",
    "dual",
    "val",
)
_NOT_DRAWN = ("dual", "head_dual", "unseen_fresh")  # In the figure of strategies.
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
    "Memory is tested on sentences whose context disagrees with it, for two definitions of the "
    "head. The paper states it as the commonest tenth of tokens (head_in_weights). Its authors' "
    "code draws tokens as often as training does (frequent_in_weights), which at high skew means "
    "a handful. A score for both strategies is the least of memory, new tokens and rare tokens."
)
_OTHER_KEY = (
    "Each column is the accuracy on one of the task's sets; val is like the training data. "
    "Guessing is the best of three blind rules: give the commonest answer, pick any possible "
    "answer that the input holds, or always copy from the same place."
)
_MEANINGS = {
    "val": "Sentences from the training distribution.",
    "unseen": "Tokens that no training sentence holds. Only the context can give the answer.",
    "unseen_fresh": "New tokens whose embeddings are drawn anew, at the scale last drawn from.",
    "unseen_uniform": "New tokens with embeddings from U(0, 1).",
    "unseen_wide": "New tokens with embeddings from N(5, 25).",
    "head*": "The commonest tenth of tokens, in pairs that training never shows.",
    "tail*": "The rarest tenth of tokens, in pairs that training never shows.",
    "frequent_*": "Tokens drawn as often as in training, so mostly the very commonest.",
    "*_in_context": "A noun and an adjective swap places, and the model answers by place.",
    "*_in_weights": "A noun and an adjective swap places, and the model answers by their classes.",
    "probe_*": "A linear noun/adjective probe on the embeddings. Chance is 0.5.",
    "head_dual": "The least of head_in_weights, tail_in_context, unseen and unseen_fresh.",
    "dual": "The least of frequent_in_weights, tail_in_context and unseen.",
}


def lab_views(results: Sequence[Results]) -> list[RunView]:
    return run_views([with_head_dual(folder) for folder in results])


def summary(results: Results) -> Table:
    runs = lab_views([results])
    if demo.is_demo([results]):
        return demo.table(runs)
    names = [name for name in _headline(runs) if name != "val" or not notes.is_grammar(runs[0])]
    rows = [[run.label, *scores(run, names), strategy(run)] for run in runs]
    return Table(["run", *names, "strategy"], rows)


def findings(results: Results) -> list[str]:
    if demo.is_demo([results]):
        return []
    found = [f"{label}: {verdict}" for label, verdict in verdicts(lab_views([results])).items()]
    if len(found) > _MOST_PRINTED:
        return [f"The report says whether forgetting helped, for each of {len(found)} settings."]
    return found


def sections(results: Sequence[Results]) -> list[Section]:
    """Runs of several tasks are shown a task at a time."""
    every = lab_views(results)
    tasks, found = list(dict.fromkeys(map(notes.task, every))), []
    if demo.is_demo(results):
        found.append(demo.story(every))
    for number, task in enumerate(tasks, 1):
        runs = [run for run in every if notes.task(run) == task]
        owner, suffix = (f" ({task})", f"-task{number}") if len(tasks) > 1 else ("", "")
        parts = [_strategies(runs), *_verdicts(runs), *_figures(runs, suffix), _all_metrics(runs)]
        found += [Section(section.title + owner, section.blocks) for section in parts]
    return [*found, settings_section(every)]


def at_work(runs: Sequence[RunView], owner: str = "") -> Section:
    """The task, what guessing scores, and some of the runs' answers."""
    about = [_GUESSING] if notes.is_grammar(runs[0]) else []
    return Section(f"The models at work{owner}", [*about, *mechanism.answers(runs[:_MOST_SHOWN])])


def metric_meanings(shown: Collection[str] = HEADLINE) -> Table:
    """A glossary of those metrics alone."""
    rows = [
        [pattern.replace("*", "…"), meaning]
        for pattern, meaning in _MEANINGS.items()
        if matching(shown, pattern)
    ]
    return Table(["Metric", "Meaning"], rows)


def headings(metrics: Sequence[str]) -> list[str]:
    """Each in words, and by the name that it has in `metrics.csv`."""
    return [f"{notes.WORDS[name]} ({name})" if name in notes.WORDS else name for name in metrics]


def scores(run: RunView, metrics: Sequence[str]) -> list[str]:
    return ["" if math.isnan(value) else f"{value:.2f}" for value in map(run.final, metrics)]


def _headline(runs: Sequence[RunView]) -> Sequence[str]:
    if all(map(notes.is_grammar, runs)):
        return HEADLINE
    return list(dict.fromkeys(name for run in runs for name in notes.sets(run)))[-_MOST_COLUMNS:]


def _means(group: Replicates, metrics: Sequence[str]) -> list[str]:
    if len(group.runs) == 1:
        return scores(group.first, metrics)
    return [mean_text(group.runs, metric) for metric in metrics]


def _strategies(runs: Sequence[RunView]) -> Section:
    names, first, groups = _headline(runs), runs[0], replicates(runs)
    rows = [[group.label, *_means(group, names)] for group in groups]
    rows.append(["guessing", *(_guessing(runs, name) for name in names)])
    about, key = _ABOUT, _KEY
    if not notes.is_grammar(first):
        about, key = f"The task is {notes.task(first)}. {notes.note(first)['about']}", _OTHER_KEY
    if len(groups) < len(runs):
        key += " Cells are the mean and standard error over the seeds that have finished."
    words = [[run.label, strategy(run), _training(run), lost_ability(run)] for run in runs]
    header = ["Run", "Strategy", "Training", "Earlier"]
    if not any(row[-1] for row in words):
        header, words = header[:-1], [row[:-1] for row in words]
    scored = Table(["Run", *headings(names)], rows)
    blocks: list[str | Table] = [about, scored, key, Table(header, words), STRATEGY_RULES]
    return Section("Which strategy each run uses", blocks)


def _guessing(runs: Sequence[RunView], metric: str) -> str:
    """What guessing scores, as a range if that differs among the runs."""
    values = [notes.guessing(run, metric) for run in runs]
    low, high = f"{min(values):.2f}", f"{max(values):.2f}"
    return low if low == high else f"{low} to {high}"


def _training(run: RunView) -> str:
    prior = " Then a learnt prior draws the new and the rarest tokens' embeddings."
    return run.method.label + (prior if run.settings.get("prior") else "")


def _verdicts(runs: Sequence[RunView]) -> Iterator[Section]:
    if found := verdicts(runs):
        table = Table(["Run", "Verdict"], list(found.items()))
        yield Section("Did forgetting help?", [table, VERDICT_RULES])


def _figures(runs: Sequence[RunView], suffix: str) -> Iterator[Section]:
    measured = replicates([run for run in runs if not run.curves.empty])
    if not (shown := measured[:_MOST_SHOWN]):
        return
    blocks: list[str | Plot] = []
    if len(shown) < len(measured):
        blocks.append(f"Figures are of the first {len(shown)} of {len(measured)} settings.")
    if any(len(group.runs) > 1 for group in shown):
        blocks.append("A line is the mean over seeds, in a band from the lowest to the highest.")
    caption = (
        "Grey marks resets; a model is evaluated before the reset on the same step. Aliasing is "
        "not marked."
    )
    curves = [name for name in _headline(runs) if name not in _NOT_DRAWN]
    blocks.append(Plot(f"strategies{suffix}", plots.curves(shown, curves), caption))
    if any(notes.DRAWN[0] in group.first.curves for group in shown):
        caption = (
            "New tokens with their embeddings as training left them, and drawn at evaluation: at "
            "the scale last drawn from (fresh), from U(0, 1) (uniform) or from N(5, 25) (wide)."
        )
        blocks.append(Plot(f"unseen{suffix}", _by_metric(shown, ["unseen", *notes.DRAWN]), caption))
    if is_grammar := notes.is_grammar(runs[0]):
        lines, x = {"At the last evaluation": plots.by_tenth}, "Tenth of ranks (0 is commonest)"
        figure = plots.compared(shown, lines, x, "Accuracy")
        blocks.append(Plot("deciles", figure, "Accuracy by token frequency."))
    yield Section("Through training", blocks)
    yield at_work([group.first for group in shown])
    yield from mechanism.sections(shown, suffix)
    if is_grammar:
        yield _embeddings(shown)


def _by_metric(groups: Sequence[Replicates], metrics: Sequence[str]) -> Figure:
    lines = {notes.WORDS[metric]: plots.by_step(metric) for metric in metrics}
    return plots.compared(groups, lines, "Training step", "Accuracy")


def _embeddings(groups: Sequence[Replicates]) -> Section:
    caption = (
        "How well a linear probe tells nouns from adjectives by their embeddings alone, on tokens "
        "it was not fitted on. Chance is 0.5."
    )
    blocks = [Plot("probe", _by_metric(groups, ["probe_head", "probe_tail"]), caption)]
    if mapped := [group.first for group in groups if group.first.embedding_maps()]:
        hint = "Where unseen tokens lie apart from the trained ones, they look foreign."
        blocks += [
            Plot("pca", plots.maps(mapped, "pca"), f"PCA of the final embeddings. {hint}"),
            Plot("tsne", plots.maps(mapped, "tsne"), "t-SNE of the same embeddings."),
        ]
    return Section("Embeddings", blocks)


def _all_metrics(runs: Sequence[RunView]) -> Section:
    found, groups = {str(name) for run in runs for name in run.curves}, replicates(runs)
    names = sorted(name for name in found if not name.startswith(("decile_", "follows_")))
    rows = list(zip(names, *(_means(group, names) for group in groups), strict=True))
    blocks: list[str | Table] = [
        "At the last evaluation. An answer is right when all of its tokens are.",
        Table(["Metric", *(group.label for group in groups)], rows),
    ]
    if notes.is_grammar(runs[0]):
        blocks.append(metric_meanings(names))
    return Section("All metrics", blocks)
