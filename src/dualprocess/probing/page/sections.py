"""The report of `dualprocess probe`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from ...pages.comparison import RULE
from ...pages.page import Plot, Section, Table
from ...results import Results
from ..word_files import LISTS, WORDS
from . import paper
from . import plots as figures
from .curves import (
    GAINS,
    PRIOR,
    SECOND_SCORES,
    STRATEGY,
    SYLLOGISMS,
    VARIED,
    Curves,
    curves,
    in_words,
    note,
    repeats,
    settings_of,
)
from .findings import LEAST, order_in_words, strategy_in_words, transience_in_words

_Blocks = Iterator[str | Table | Plot]
_LEFT_OUT = {
    "unannotated": "sentences without the annotation",
    "unannotated_words": "words without the annotation",
    "held_out_too": "training sentences that are dev sentences too",
}
_FITTED_ON_DEV = (
    "An earlier release began this folder, and fitted the probes on some of the dev sentences, so "
    "their scores are too good. A new folder leaves those out of training."
)


def sections(results: Sequence[Results]) -> list[Section]:
    """One folder, or several side by side."""
    models = curves(results)
    parts = {
        "Strategy": _strategy([model for model in models if model.has_strategy]),
        "Strategy through training": _transience(
            [model for model in models if model.has_strategy and model.is_series]
        ),
        "Tasks by layer": _tasks([model for model in models if model.tasks]),
        "Tasks move to earlier layers": _pushdown(
            [model for model in models if model.tasks and model.is_series]
        ),
        "Beside the paper": _beside_the_paper(
            [model for model in models if model.is_series and (model.has_strategy or model.tasks)]
        ),
        "Syllogisms": _syllogisms([m for m in models if set(SYLLOGISMS) <= m.means.keys()]),
        "Data": _data(results),
        "Skipped": _skipped(results),
    }
    found = [Section(title, blocks) for title, part in parts.items() if (blocks := list(part))]
    return found if models else [Section("Results", ["No checkpoint has been probed yet."]), *found]


def summary(results: Results) -> Table:
    """Each model's last checkpoint: strategy where it is read, and each task at its best layer."""
    rows = []
    for model in curves([results]):
        places = [(metric, model.layer) for metric in _sets(model) if model.has_strategy]
        found = [
            [
                name,
                str(at),
                model.text(name, at),
                model.text(name, 0),
                _baseline(model, name),
                model.span(name, at),
            ]
            for name, at in (*places, *_best_layers(model))
        ]
        for name in SYLLOGISMS:
            if name in model.means:
                found.append([name, "", model.text(name), "", _baseline(model, "syllogism"), ""])
        rows += [["" if index else model.name, *row] for index, row in enumerate(found)]
    return Table(
        ["Model", "Metric", "Layer", "Score", "At layer 0", "Baseline", "95% interval"], rows
    )


def findings(results: Results) -> Iterator[str]:
    """The report's verdicts, a paragraph each."""
    if left_out := repeats(results):
        yield f"Left out of the curves, for having another's weights: {', '.join(left_out)}."
    if any(facts["dev_in_train"] for facts in note(results.path)["data"].values()):
        yield _FITTED_ON_DEV
    for model in curves([results]):
        if model.has_strategy:
            yield strategy_in_words(model)
        if model.has_strategy and model.is_series:
            yield transience_in_words(model)
        if model.tasks and model.is_series:
            yield order_in_words(model)


def _strategy(models: Sequence[Curves]) -> _Blocks:
    if not models:
        return
    yield from map(strategy_in_words, models)
    yield (
        "A linear probe learns two tags from a treebank. It is scored on the treebank's held-out "
        "text (dev), and on templates filled with common words, rare words, made-up words, or "
        "unseen tokens: random vectors, or draws from a Gaussian that is fitted to the model's own "
        "embeddings (the prior). Switched words stand in each other's place "
        "and are scored by place: 1 is wholly in context, and 0 wholly from the weights. The gain "
        "is what a layer adds to the accuracy of layer 0, the embeddings."
    )
    yield f"{RULE} Here a gap of {LEAST} in accuracy matters."
    if any(VARIED[0] in model.means for model in models):
        yield "The varied templates are twelve, half of them with the adjective first."
    for number, model in enumerate(models, 1):
        yield Plot(
            f"probe-strategy-{number}",
            figures.strategy_by_layer(model),
            f"{model.title}, by layer. Dotted: chance, or no gain. The commoner tag alone scores "
            f"{_baseline(model, 'dev')} on held-out text. Bands: 95% intervals.",
        )
        layers, metrics = model.layers("dev"), (*_sets(model), *GAINS)
        rows = [[_named(metric), *(model.text(metric, at) for at in layers)] for metric in metrics]
        yield Table(["By layer", *map(str, layers)], rows)


def _transience(models: Sequence[Curves]) -> _Blocks:
    yield from map(transience_in_words, models)
    if len(models) > 1:
        caption = "The series side by side, each at the layer where its verdict is read."
        figure = figures.series_compared(models, ("unseen", *figures.SWITCHES))
        yield Plot("probe-series", figure, caption)
    for number, model in enumerate(models, 1):
        unseen = [model.sturdiest(name) for name in ("unseen", PRIOR[0]) if name in model.means]
        yield Plot(
            f"probe-transience-{number}",
            figures.strategy_by_step(model),
            f"{model.name} at layer {model.layer}." + (_bands(model) or " Bands: 95% intervals."),
        )
        yield Plot(
            f"probe-unseen-{number}",
            figures.layers_by_step(model, {metric: in_words(metric) for metric in unseen}),
            f"{model.name} on unseen tokens at every layer.{_bands(model)}",
        )


def _beside_the_paper(models: Sequence[Curves]) -> _Blocks:
    for number, model in enumerate(models, 1):
        yield from paper.blocks(model, suffix="" if number == 1 else f"-{number}")


def _tasks(models: Sequence[Curves]) -> _Blocks:
    if not models:
        return
    chain = ""
    if any({"depth", "dist"} & {*model.tasks} for model in models):
        chain = ", or for a parse a chain from left to right"
    yield (
        f"The baseline is the commonest training label{chain}. The earliest layer is the first "
        "within the margin of the best; there is none where the baseline is within it too."
    )
    for model in models:
        yield f"{model.title}, with a margin of {model.margin:g}:"
        rows = [
            [
                _named(metric),
                _baseline(model, metric),
                model.text(metric, 0),
                model.text(metric, best),
                str(best),
                model.text(f"{metric}_pushdown"),
            ]
            for metric, best in _best_layers(model)
        ]
        yield Table(["Task", "Baseline", "Layer 0", "Best", "Best layer", "Earliest layer"], rows)
    yield Plot(
        "probe-tasks", figures.tasks_by_layer(models), "Each task by layer. Dotted: its baseline."
    )


def _pushdown(models: Sequence[Curves]) -> _Blocks:
    for number, model in enumerate(models, 1):
        yield order_in_words(model)
        if tasks := [task for task in model.tasks if f"{task}_pushdown" in model.means]:
            yield Plot(
                f"probe-earliest-{number}",
                figures.pushdown_by_step(model, tasks),
                f"The earliest layer within {model.margin:g} of the best. A step is left out where "
                f"no layer beats the baseline by that much.{_bands(model)}",
            )
            rows = [
                [f"{step:,}", *(model.text(f"{task}_pushdown", step=step) for task in tasks)]
                for step in model.steps
            ]
            yield Table(["Step", *map(in_words, tasks)], rows)


def _syllogisms(models: Sequence[Curves]) -> _Blocks:
    if not models:
        return
    yield (
        "After “All X are Y. All Y are Z. Therefore, all X are”, how often Z's logit beats Y's. "
        "Chance is 0.5; a model far below it repeats the first premise. X is a letter, or a "
        "random vector."
    )
    rows = [[model.title, *map(model.text, SYLLOGISMS)] for model in models]
    yield Table(["Model", *map(in_words, SYLLOGISMS)], rows)
    if series := [model for model in models if model.is_series]:
        yield Plot("probe-syllogisms", figures.series_compared(series, SYLLOGISMS), "By step.")


def _data(results: Sequence[Results]) -> _Blocks:
    for folder in results:
        saved, settings = note(folder.path), settings_of(folder)
        if not (data := saved["data"]):
            continue
        train, dev = (", ".join(settings[key]) for key in ("train", "dev"))
        source = f"fitted on {train}; scored on {dev or 'a tenth held out of it'}"
        yield f"{folder.path.resolve().name}: {source if train else 'UD English EWT 2.16'}."
        cells = ("{format}", "{train:,} of {train_available:,}", "{dev:,} of {dev_available:,}")
        rows = [[in_words(task), *(cell.format_map(data[task]) for cell in cells)] for task in data]
        yield Table(["Task", "Format", "Training sentences", "Dev sentences"], rows)
        if any(facts["dev_in_train"] for facts in data.values()):
            yield _FITTED_ON_DEV
        if scales := {run.get("unseen_std") for run in saved["runs"].values()} - {None}:
            yield f"Scale of the random vectors: {', '.join(f'{s:.3g}' for s in sorted(scales))}."
        if {"list_size", "list_words"} <= (facts := data.get("strategy", {})).keys():
            counts = zip(facts["list_words"], settings["tags"], strict=False)
            shrunk = facts["list_size"] < settings["list_size"]
            yield (
                f"The lists of common and rare words hold {facts['list_size']:,} words each"
                + (f", not {settings['list_size']:,}, to keep them apart" if shrunk else "")
                + f"; the corpus has {' and '.join(f'{n:,} {tag}' for n, tag in counts)} words. "
                f"Each set has {settings['examples']:,} sentences, from "
                f"{', '.join(f'“{template}”' for template in settings['templates'])}."
            )
        if (folder.path / LISTS).exists():
            yield f"The lists are in {LISTS}, and each word's accuracy by layer is in {WORDS}/."


def _skipped(results: Sequence[Results]) -> _Blocks:
    rows = []
    for folder in results:
        saved = note(folder.path)
        prefix = f"{folder.path.resolve().name}: " if len(results) > 1 else ""
        for task, facts in saved["data"].items():
            for key, what in _LEFT_OUT.items():
                if count := facts.get(key):
                    rows.append([prefix + in_words(task), what, f"{count:,}"])
        alike = defaultdict(list)  # A series' checkpoints skip the same things.
        for run, facts in saved["runs"].items():
            for skip in facts["skipped"].items():
                alike[skip].append(run)
        for (what, count), runs in alike.items():
            more, each = (f" and {len(runs) - 1} more", " each") if len(runs) > 1 else ("", "")
            rows.append([prefix + runs[0] + more, what, f"{count:,}{each}"])
        rows += [[prefix + run, f"not probed: {why}", "1"] for run, why in saved["gaps"].items()]
        for run in folder.runs["run"][~folder.runs["run"].isin(folder.metrics["run"])]:
            rows.append([prefix + run, "is listed, but its metrics are missing", "1"])
        for run, kept in repeats(folder).items():
            rows.append([prefix + run, f"has the same weights as {kept}, and is left out", "1"])
    yield Table(["Where", "What", "Count"], rows) if rows else "Nothing was skipped."


def _sets(model: Curves) -> list[str]:
    return [*STRATEGY, *(metric for metric in (*VARIED, *PRIOR) if metric in model.means)]


def _best_layers(model: Curves) -> Iterator[tuple[str, int]]:
    for task in model.tasks:
        for metric in (task, SECOND_SCORES.get(task, "")):
            if metric in model.means:
                yield metric, model.best_layer(metric)


def _baseline(model: Curves, metric: str) -> str:
    return model.text(f"{metric}_baseline")


def _named(metric: str) -> str:
    return f"{in_words(metric)} ({metric})"


def _bands(model: Curves) -> str:
    return f" Bands: one standard error over up to {model.seeds} seeds." if model.seeds > 1 else ""
