"""Whether forgetting helped a language model, in sentences, and what to try next."""

import math
from collections.abc import Iterator, Sequence

from ...pages.views import RunView
from . import plots

TESTS = ("copy", "copy_unseen", "syllogism", "syllogism_unseen")
_SAME_TEST = ("tokens_digest", "length", "eval_size", "causal", "mask_rate")
_SAME_TRAINING = ("model", "architecture", "weights", "steps", "batch", "lr", "seed")
_CLEAR = 0.02  # In nats. Seeds differ by about so much.


def unfinished(runs: Sequence[RunView]) -> Iterator[str]:
    for run in runs:
        if run.settings["status"] != "finished":
            done = f"step {run.settings['last_step']:,} of {run.settings['steps']:,}"
            verb = "diverged" if run.settings["status"] == "diverged" else "is"
            yield f"{run.label} {verb} at {done}."


def failure(run: RunView, metric: str) -> str:
    """A warning if the run ended above the loss of a uniform guess."""
    uniform = math.log(run.settings.get("vocab") or math.inf)
    if not run.final(metric) > uniform:
        return ""
    wide = max(run.method.last_std(run.settings["last_step"], 0), run.settings.get("init_std") or 0)
    advice = "Draw rows at the model's own scale" if wide > 0.1 else "Change --lr"
    return (
        f"{run.label} has not learned the text: its loss of {run.final(metric):.2f} is worse than "
        f"a uniform guess, which scores {uniform:.2f}. {advice}, or give it more --steps."
    )


def against_plain(runs: Sequence[RunView]) -> Iterator[str]:
    """Each finished run against a run without forgetting that met the same test."""
    ended = [run for run in runs if run.settings["status"] == "finished"]
    plain = [run for run in ended if _is_plain(run) and not failure(run, "loss")]
    for run in ended:
        if failed := failure(run, "loss"):
            yield failed
            continue
        if _is_plain(run):
            if len(runs) == 1:
                yield f"{run.label} did not forget. {_next_step(run)}"
            continue
        if fitting := [other for other in plain if not differing(run, other)]:
            yield _comparison(run, min(fitting, key=lambda other: _distance(run, other)))
        elif plain:
            what = ", ".join(differing(run, plain[0]))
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

    price = change(run.final("loss"), plain.final("loss"))
    text = f"{run.label}, against {plain.label}: perplexity is {price}."
    if "unseen_loss" in run.curves and "replaced_head_loss" in run.curves:
        text += (
            f" With new tokens in the text, the loss on common ones is "
            f"{pair('replaced_head_loss')}, and on the new ones {pair('unseen_loss')}."
        )
    for metric in TESTS[1::2]:
        gain = run.final(metric) - plain.final(metric)
        if not math.isnan(gain):
            noise = 2 * math.hypot(
                plots.error(run, metric).iloc[-1], plots.error(plain, metric).iloc[-1]
            )
            verdict = "no clear change" if abs(gain) <= noise else "better" if gain > 0 else "worse"
            text += f" {metric} is {pair(metric)}: {verdict}."
    if other := differing(run, plain, _alike(run)):
        text += f" They also differ in {', '.join(other)}."
    return f"{text} {_verdict(run, plain)}"


def _next_step(run: RunView) -> str:
    if run.settings.get("p") == 0:
        return "To see whether forgetting helps, run it again with --p 0.1."
    flags = "--every 1 --reset-std init --keep-mass 0.5"
    if run.settings.get("symbols"):
        flags = "--causal --new-tokens copy"
    return f"If it must use tokens that it never saw, train another with {flags}."


def _is_plain(run: RunView) -> bool:
    return run.settings["method"] == "vanilla" or run.settings.get("p") == 0


def _needs_control(run: RunView, runs: Sequence[RunView]) -> bool:
    reset, initial = run.method.reset, run.settings.get("init_std")
    if not (reset and initial and reset.reset_std > initial):
        return False
    return run.method.control(initial) not in [other.method for other in runs]


def differing(run: RunView, other: RunView, names: Sequence[str] = _SAME_TEST) -> list[str]:
    found = [name for name in names if run.settings.get(name) != other.settings.get(name)]
    return [name.replace("tokens_digest", "their text or tokenizer") for name in found]


def _distance(run: RunView, other: RunView) -> tuple[int, bool]:
    return len(differing(run, other, _alike(run))), run.folder != other.folder


def _alike(run: RunView) -> tuple[str, ...]:
    """A fine-tuning run and its control are by default tested at the scale `reset_std`."""
    names = (*_SAME_TRAINING, "unseen_std")
    if run.settings.get("p") and not run.settings.get("unseen_std"):
        return (*names, "reset_std")
    return names


def _verdict(run: RunView, plain: RunView) -> str:
    """By the loss on ordinary text, and by how well the model reads past new tokens."""
    price = run.final("loss") - plain.final("loss")
    gain = plain.final("replaced_head_loss") - run.final("replaced_head_loss")
    what = "Forgetting" if run.method.techniques else "The table's scale"
    less = "a lower --p" if run.settings.get("p") else "a higher --keep-mass, or an earlier --until"
    if not run.method.techniques:
        less = "a smaller --init-std"
    if price < -_CLEAR or (gain > _CLEAR and price <= _CLEAR):
        return f"{what} helped, at no price in perplexity. Confirm it with another --seed."
    if gain > _CLEAR:
        return f"{what} helped it read past new tokens, at a price. To pay less, try {less}."
    more = "--causal --new-tokens copy" if run.settings.get("symbols") else "more --steps"
    return f"{what} did not help here. Try {less}, or {more}."


def perplexity(loss: float) -> float:
    return math.inf if loss > 700 else math.exp(loss)


def change(loss: float, other: float) -> str:
    """How the first loss's perplexity stands to the other's."""
    ratio = perplexity(loss - other)
    if ratio > 2:
        return f"{ratio:.3g} times as high"
    return f"{abs(ratio - 1):.1%} {'lower' if ratio < 1 else 'higher'}"
