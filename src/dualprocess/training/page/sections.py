"""The report of `pretrain` and `finetune`: what forgetting gained, and what it cost."""

import math
from collections.abc import Iterator, Sequence

from ...pages.page import Plot, Section, Table
from ...pages.views import RunView, run_views, settings_section
from ...results import Results
from . import new_tokens, plots
from .findings import TESTS, against_plain, perplexity, unfinished
from .samples import samples_section

COMPARED = True
_LOSSES = ("loss", "head_loss", "tail_loss", "replaced_head_loss", "unseen_loss")
_MOST_LINES = 14
_METRICS = {
    "loss": "Cross-entropy on held-out text, in nats per token. Lower is better.",
    "perplexity": "e to the power of loss. For a masked model, over the masked tokens.",
    "head_loss, tail_loss": "The same for the commonest tokens, which make up 80% of the training "
    "text, and for the rest.",
    "decile_0_loss … decile_9_loss": "The same by tenth of the tokens, commonest first.",
    "replaced_loss": "The loss when every tail token has a random vector, as if it were new. "
    "The vectors have the scale that the run last drew its rows at, unless unseen_std is set.",
    "unseen_loss": "Its part for the new tokens themselves, which only the context can give.",
    "replaced_head_loss": "head_loss when only the input's tail tokens are new, not the output "
    "layer's: how well the model reads past new tokens.",
    "copy, copy_unseen": "A list of ten rare tokens, or random vectors, is begun again: how often "
    "the model ranks the next one first among the ten. Chance is 0.1.",
    "syllogism, syllogism_unseen": "“All X are Y. All Y are Z. Therefore, all X are”: how often Z "
    "beats Y, with a letter or a random vector as X. Chance is 0.5.",
    "train_loss": "The mean training loss since the evaluation before.",
}


def summary(*results: Results) -> Table:
    closed, opened = _apart(run_views(results))
    if opened:
        return new_tokens.table([*opened, *closed], brief=True)
    return _finals(closed, ("loss", "tail_loss", "replaced_head_loss"), TESTS[1::2])


def sections(results: Sequence[Results]) -> list[Section]:
    runs = run_views(results)
    (closed, opened), found = _apart(runs), []
    if opened:
        found.append(Section("New symbols", [*_findings([], opened), new_tokens.table(opened)]))
    if closed:
        tables = [_finals(closed, _LOSSES, ())]
        if tests := _measured(closed, TESTS):
            tables.append(_finals(closed, (), tests))
        note = "The last evaluation of each run. ± is the standard error over prompts, not seeds."
        found.append(Section("The benefit and the price", [*_findings(closed, []), *tables, note]))
    metrics = (new_tokens.METRICS if opened else {}) | (_METRICS if closed else {})
    return [
        *found,
        Section("What was trained", [Table(["Run", "Method"], [_described(run) for run in runs])]),
        *samples_section(runs),
        *_figures(closed, opened),
        Section("Metrics", [Table(["Metric", "Meaning"], list(metrics.items()))]),
        settings_section(runs),
    ]


def findings(*results: Results) -> Iterator[str]:
    closed, opened = _apart(run_views(results))
    yield from _findings(closed, opened)
    if closed and opened:
        yield "Runs without --new-tokens are scored by another rule, so they are not compared."


def _findings(closed: Sequence[RunView], opened: Sequence[RunView]) -> Iterator[str]:
    yield from unfinished([*opened, *closed])
    yield from new_tokens.findings(opened)
    yield from against_plain(closed)


def _apart(runs: Sequence[RunView]) -> tuple[list[RunView], list[RunView]]:
    """The runs with a closed vocabulary, and those with an open one."""
    opened = [run for run in runs if run.settings.get("new_tokens")]
    return [run for run in runs if not run.settings.get("new_tokens")], opened


def _described(run: RunView) -> list[str]:
    if run.settings.get("p") == 0:
        return [run.label, "control: The same fine-tuning, without random rows."]
    text = f"{run.method.name}: {run.method.label}"
    if treatment := run.settings.get("new_tokens"):
        forgetting = text if run.method.techniques else ""
        text = f"{treatment}: {new_tokens.TREATMENTS.get(treatment, '')} {forgetting}"
    return [run.label, text]


def _measured(runs: Sequence[RunView], metrics: Sequence[str]) -> list[str]:
    return [metric for metric in metrics if any(metric in run.curves for run in runs)]


def _finals(runs: Sequence[RunView], losses: Sequence[str], tests: Sequence[str]) -> Table:
    def cell(run: RunView, metric: str) -> str:
        if math.isnan(value := run.final("loss" if metric == "perplexity" else metric)):
            return ""
        if metric == "perplexity":
            return f"{perplexity(value):,.1f}" if value < 16 else f"{perplexity(value):.1e}"
        if metric in TESTS:
            return f"{value:.2f} ± {plots.error(run, metric).iloc[-1]:.2f}"
        return f"{value:.3f}"

    names = [*(["perplexity", *losses] if losses else []), *_measured(runs, tests)]
    return Table(["run", *names], [[run.label, *(cell(run, n) for n in names)] for run in runs])


def _figures(closed: Sequence[RunView], opened: Sequence[RunView]) -> list[Section]:
    blocks: list[str | Plot] = []
    if shown := _shown(opened):
        losses = plots.curves(shown, _measured(shown, new_tokens.LOSSES), "Loss (nats)")
        blocks.append(Plot("new-tokens-losses", losses, _caption(shown)))
        shares = plots.curves(shown, _measured(shown, new_tokens.SHARES), "Share right")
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
