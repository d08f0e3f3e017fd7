"""The report of `pretrain` and `finetune`: what forgetting gained, and what it cost."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from ...pages.comparison import ENOUGH_SEEDS, RULE
from ...pages.page import Plot, Section, Table
from ...pages.views import RunView, run_views, settings_section
from ...results import Results
from . import plots
from .findings import (
    FINETUNING_SPREAD,
    LEAST_LOSS,
    SEED_SPREAD,
    TESTS,
    against_plain,
    of_new_tokens,
    perplexity,
    unfinished,
)
from .metrics import METRICS, TITLES
from .samples import samples_section

COMPARED = True
_LOSSES = ("loss", "head_loss", "tail_loss", "replaced_head_loss", "unseen_loss")
_OPEN_LOSSES = ("open_loss", "known_loss", "first_loss", "repeat_loss")
_SHARES = ("repeat_top1", "top1", "top10")
_MOST_LINES = 14
_OUR_RULE = (
    f"In a loss, {LEAST_LOSS} nats matter. Runs that differ only in their seeds are taken "
    f"together. With fewer than {ENOUGH_SEEDS} seeds, their losses are assumed to have a standard "
    f"deviation of {SEED_SPREAD}, or {FINETUNING_SPREAD} in fine-tuning."
)
_TREATMENTS = {
    "unknown": "One trained embedding stands for every symbol outside the vocabulary.",
    "rows": "Each new symbol has a random embedding of its own.",
    "alias": "New symbols get spare ids, for one sequence at a time.",
    "copy": "A head lets the model point at an earlier symbol of the line, new or known.",
}


def summary(*results: Results) -> Table:
    closed, opened = _apart(run_views(results))
    if opened:
        return _finals(opened, ("loss", "known_loss", "repeat_loss", "repeat_top1"))
    return _finals(closed, ("perplexity", "loss", "replaced_head_loss", "copy_unseen"))


def sections(results: Sequence[Results]) -> list[Section]:
    runs = run_views(results)
    closed, opened = _apart(runs)
    found = []
    if opened:
        table = _finals(opened, ("loss", *_OPEN_LOSSES, *_SHARES))
        found.append(Section("New symbols", [*unfinished(opened), *of_new_tokens(opened), table]))
    if closed:
        blocks: list[str | Table] = [*unfinished(closed), *against_plain(closed)]
        blocks.append(_finals(closed, ("perplexity", *_LOSSES)))
        if _measured(closed, TESTS):
            blocks += [_finals(closed, TESTS), "± is the standard error over prompts, not seeds."]
        found.append(Section("The benefit and the price", blocks))
    shown = _measured(closed, ("perplexity", *_LOSSES, "train_loss", *TESTS))
    shown += _measured(opened, ("loss", *_OPEN_LOSSES, *_SHARES))
    glossary = [
        [*METRICS[name], "" if name == "perplexity" else name] for name in dict.fromkeys(shown)
    ]
    return [
        *found,
        *([Section("How runs are compared", [RULE, _OUR_RULE])] if len(runs) > 1 else []),
        Section("What was trained", [Table(["Run", "Method"], [_described(run) for run in runs])]),
        *samples_section(runs),
        *_figures(closed, opened),
        Section("Metrics", [Table(["Metric", "Meaning", "In metrics.csv"], glossary)]),
        settings_section([_without_idle_method(run) for run in runs]),
    ]


def findings(*results: Results) -> Iterator[str]:
    closed, opened = _apart(run_views(results))
    yield from unfinished([*opened, *closed])
    yield from of_new_tokens(opened)
    yield from against_plain(closed)
    if closed and opened:
        yield "Runs without --new-tokens are scored by another rule, so they are not compared."


def _apart(runs: Sequence[RunView]) -> tuple[list[RunView], list[RunView]]:
    """The runs with a closed vocabulary, and those with an open one."""
    opened = [run for run in runs if run.settings.get("new_tokens")]
    return [run for run in runs if not run.settings.get("new_tokens")], opened


def _described(run: RunView) -> list[str]:
    if run.settings.get("p") == 0:
        return [run.label, "The same fine-tuning, without random embeddings."]
    treatment = _TREATMENTS.get(run.settings.get("new_tokens") or "", "")
    is_ordinary = run.method.name == "vanilla"
    forgetting = "" if treatment and is_ordinary else run.method.label
    return [run.label, f"{treatment} {forgetting}".strip()]


def _without_idle_method(run: RunView) -> RunView:
    """A run with a copy head is no "vanilla" model, though it does not forget."""
    if run.settings.get("new_tokens") and run.method.name == "vanilla":
        return replace(run, settings=run.settings | {"method": None})
    return run


def _measured(runs: Sequence[RunView], metrics: Sequence[str]) -> list[str]:
    columns = {column for run in runs for column in run.curves}
    return [name for name in metrics if ("loss" if name == "perplexity" else name) in columns]


def _finals(runs: Sequence[RunView], metrics: Sequence[str]) -> Table:
    """The last evaluation of each run. One that diverged has none that means anything."""

    def cell(run: RunView, metric: str) -> str:
        value = run.final("loss" if metric == "perplexity" else metric)
        if math.isnan(value) or run.settings["status"] == "diverged":
            return ""
        if metric == "perplexity":
            return f"{perplexity(value):,.1f}" if value < 16 else f"{perplexity(value):.1e}"
        if metric in TESTS:
            return f"{value:.2f} ± {plots.error(run, metric).iloc[-1]:.2f}"
        return f"{value:.3f}"

    names = _measured(runs, metrics)
    rows = [[run.label, *(cell(run, name) for name in names)] for run in runs]
    return Table(["Run", *(TITLES[name] for name in names)], rows)


def _figures(closed: Sequence[RunView], opened: Sequence[RunView]) -> list[Section]:
    blocks: list[str | Plot] = []
    if shown := _shown(opened):
        losses = plots.curves(shown, _measured(shown, _OPEN_LOSSES), "Loss (nats)")
        blocks.append(Plot("new-tokens-losses", losses, _caption(shown)))
        shares = plots.curves(shown, _measured(shown, _SHARES), "Share right")
        blocks.append(Plot("new-tokens-accuracy", shares, "How often the true symbol is named."))
    if shown := _shown(closed):
        losses = plots.curves(shown, _measured(shown, (*_LOSSES, "train_loss")), "Loss (nats)")
        blocks += [
            Plot("language-losses", losses, _caption(shown)),
            Plot("language-deciles", plots.deciles(shown), "The last held-out loss, by frequency."),
        ]
        if tests := _measured(shown, TESTS):
            caption = "Bands are one standard error over prompts. The dotted line is chance."
            blocks.append(Plot("language-tests", plots.curves(shown, tests, "Accuracy"), caption))
    if max(len(closed), len(opened)) > _MOST_LINES:
        blocks.append(f"A figure shows the first {_MOST_LINES} runs.")
    return [Section("Through training", blocks)] if blocks else []


def _shown(runs: Sequence[RunView]) -> list[RunView]:
    return [run for run in runs if not run.curves.empty][:_MOST_LINES]


def _caption(runs: Sequence[RunView]) -> str:
    if not any(run.resets() for run in runs):
        return "Held-out losses through training."
    return (
        "Held-out losses through training. Ticks along the bottom mark resets, and a bar many of "
        "them. A model is evaluated before the reset on the same step."
    )
