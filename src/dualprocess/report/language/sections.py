"""The report of `pretrain` and `finetune`: what forgetting gained, and what it cost."""

import math
from collections.abc import Iterator, Sequence

from ...results import Results
from ..page import Plot, Section, Table
from ..views import RunView, run_views, settings_section
from . import plots

_LOSSES = ("loss", "head_loss", "tail_loss", "replaced_head_loss", "unseen_loss")
_TESTS = ("copy", "copy_unseen", "syllogism", "syllogism_unseen")
_SAME_TEST = ("tokens_digest", "length", "eval_size", "causal", "mask_rate")
_SAME_TRAINING = ("model", "architecture", "weights", "steps", "batch", "lr", "seed")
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
    return _finals(run_views(results), ("loss", "tail_loss", "replaced_head_loss"), _TESTS[1::2])


def sections(results: Sequence[Results]) -> list[Section]:
    runs = run_views(results)
    tables = [_finals(runs, _LOSSES, ())]
    if tests := _measured(runs, _TESTS):
        tables.append(_finals(runs, (), tests))
    note = "The last evaluation of each run. ± is the standard error over prompts, not over seeds."
    return [
        Section("The benefit and the price", [*findings(*results), *tables, note]),
        *_figures(runs),
        Section("Metrics", [Table(["Metric", "Meaning"], list(_METRICS.items()))]),
        settings_section(runs),
    ]


def findings(*results: Results) -> Iterator[str]:
    """Each finished run against a run without forgetting that met the same test."""
    runs = run_views(results)
    for run in runs:
        if run.settings["status"] != "finished":
            done = f"step {run.settings['last_step']:,} of {run.settings['steps']:,}"
            verb = "diverged" if run.settings["status"] == "diverged" else "is"
            yield f"{run.label} {verb} at {done}."
    ended = [run for run in runs if run.settings["status"] == "finished"]
    for run in ended:
        if _is_plain(run):
            continue
        plain = [other for other in ended if _is_plain(other)]
        if fitting := [other for other in plain if not _differing(run, other, _SAME_TEST)]:
            yield _comparison(run, min(fitting, key=lambda other: _distance(run, other)))
        elif plain:
            what = ", ".join(_differing(run, plain[0], _SAME_TEST))
            yield f"{run.label} cannot be compared with {plain[0].label}: they differ in {what}."
        else:
            yield (
                f"{run.label} has no run without forgetting beside it. Train one, and compare them "
                "with: dualprocess report A B"
            )
    scaled = [run.label for run in ended if _needs_control(run, runs)]
    if scaled:
        yield (
            f"{' and '.join(scaled)} drew at a larger scale than the table started at. That alone "
            "changes how a model learns, so add the control: --init-std at that scale, without "
            "--every."
        )
    endless = [run.label for run in ended if run.method.reset and not run.method.reset.until]
    if endless:
        yield (
            f"Forgetting never stopped in {' and '.join(endless)}, so the rows that were not "
            "spared hold only what was learned since the last reset."
        )


def _comparison(run: RunView, plain: RunView) -> str:
    def pair(metric: str) -> str:
        return f"{run.final(metric):.2f} against {plain.final(metric):.2f}"

    ratio = _perplexity(run.final("loss") - plain.final("loss"))
    if ratio > 2:
        price = f"{ratio:.3g} times as high"
    else:
        price = f"{abs(ratio - 1):.1%} {'lower' if ratio < 1 else 'higher'}"
    text = f"{run.label}, against {plain.label}: perplexity is {price}."
    if "unseen_loss" in run.curves and "replaced_head_loss" in run.curves:
        text += (
            f" With new tokens in the text, the loss on common ones is "
            f"{pair('replaced_head_loss')}, and on the new ones {pair('unseen_loss')}."
        )
    for metric in _TESTS[1::2]:
        gain = run.final(metric) - plain.final(metric)
        if not math.isnan(gain):
            noise = 2 * math.hypot(
                plots.error(run, metric).iloc[-1], plots.error(plain, metric).iloc[-1]
            )
            verdict = "no clear change" if abs(gain) <= noise else "better" if gain > 0 else "worse"
            text += f" {metric} is {pair(metric)}: {verdict}."
    if other := _differing(run, plain, _alike(run)):
        text += f" They also differ in {', '.join(other)}."
    return text


def _is_plain(run: RunView) -> bool:
    return run.settings["method"] == "vanilla" or run.settings.get("p") == 0


def _needs_control(run: RunView, runs: Sequence[RunView]) -> bool:
    reset, initial = run.method.reset, run.settings.get("init_std")
    if not (reset and initial and reset.reset_std > initial):
        return False
    return run.method.control(initial) not in [other.method for other in runs]


def _differing(run: RunView, other: RunView, names: Sequence[str]) -> list[str]:
    found = [name for name in names if run.settings.get(name) != other.settings.get(name)]
    return [name.replace("tokens_digest", "their text or tokenizer") for name in found]


def _distance(run: RunView, other: RunView) -> tuple[int, bool]:
    return len(_differing(run, other, _alike(run))), run.folder != other.folder


def _alike(run: RunView) -> tuple[str, ...]:
    """A fine-tuning run and its control are by default tested at the scale `reset_std`."""
    names = (*_SAME_TRAINING, "unseen_std")
    if run.settings.get("p") and not run.settings.get("unseen_std"):
        return (*names, "reset_std")
    return names


def _measured(runs: Sequence[RunView], metrics: Sequence[str]) -> list[str]:
    return [metric for metric in metrics if any(metric in run.curves for run in runs)]


def _perplexity(loss: float) -> float:
    return math.inf if loss > 700 else math.exp(loss)


def _finals(runs: Sequence[RunView], losses: Sequence[str], tests: Sequence[str]) -> Table:
    def cell(run: RunView, metric: str) -> str:
        if math.isnan(value := run.final("loss" if metric == "perplexity" else metric)):
            return ""
        if metric == "perplexity":
            return f"{_perplexity(value):,.1f}" if value < 16 else f"{_perplexity(value):.1e}"
        if metric in _TESTS:
            return f"{value:.2f} ± {plots.error(run, metric).iloc[-1]:.2f}"
        return f"{value:.3f}"

    names = [*(["perplexity", *losses] if losses else []), *_measured(runs, tests)]
    return Table(["run", *names], [[run.label, *(cell(run, n) for n in names)] for run in runs])


def _figures(runs: Sequence[RunView]) -> list[Section]:
    measured = [run for run in runs if not run.curves.empty]
    if not (shown := measured[:_MOST_LINES]):
        return []
    blocks: list[str | Plot] = [
        Plot(
            "language-losses",
            plots.curves(shown, _measured(shown, (*_LOSSES, "train_loss")), "Loss (nats)"),
            "Held-out losses through training. A model is evaluated before the reset on the same "
            "step, so its table has had a whole period to recover.",
        ),
        Plot("language-deciles", plots.deciles(shown), "The last held-out loss, by frequency."),
    ]
    if tests := _measured(shown, _TESTS):
        caption = "Bands are one standard error over prompts. The dotted line is chance."
        blocks.append(Plot("language-tests", plots.curves(shown, tests, "Accuracy"), caption))
    if len(shown) < len(measured):
        blocks.append(f"Figures show the first {len(shown)} of {len(measured)} runs.")
    return [Section("Through training", blocks)]
