"""Whether forgetting helped a language model, in sentences."""

import math
from collections.abc import Iterator, Sequence

from ...pages.views import RunView
from . import plots
from .metrics import TITLES
from .samples import saved_samples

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


def _failure(run: RunView, metric: str) -> str:
    """A warning if the run ended above the loss of a uniform guess."""
    uniform = math.log(run.settings.get("vocab") or math.inf)
    if (
        metric == "loss" and "known_loss" in run.curves
    ):  # The whole loss also pays for naming what has no row.
        metric = "known_loss"
    if not run.final(metric) > uniform:
        return ""
    return (
        f"{run.label} has not learned the text: its loss of {run.final(metric):.2f} is worse than "
        f"a uniform guess, which scores {uniform:.2f}."
    )


def against_plain(runs: Sequence[RunView]) -> Iterator[str]:
    """Each finished run against a run without forgetting that met the same test.

    A run that forgets is set against a control that started at its resets' scale, if there is one.
    """
    ended = [run for run in runs if run.settings["status"] == "finished"]
    plain = [run for run in ended if _is_plain(run) and not _failure(run, "loss")]
    for run in ended:
        if failed := _failure(run, "loss"):
            yield failed
        elif _is_plain(run):
            continue
        elif fitting := [
            one for one in (*_controls(run, ended), *plain) if not _differing(run, one)
        ]:
            yield _comparison(run, min(fitting, key=lambda other: _distance(run, other)))
        elif plain:
            what = ", ".join(_differing(run, plain[0]))
            yield f"{run.label} cannot be compared with {plain[0].label}: they differ in {what}."
        else:
            yield f"{run.label} has no run without forgetting beside it, so its effect is unknown."
    endless = [run.label for run in ended if run.method.reset and not run.method.reset.until]
    if endless:
        yield (
            f"Forgetting never stopped in {' and '.join(endless)}, so the embeddings that were not "
            "spared hold only what was learned since the last reset."
        )


def of_new_tokens(runs: Sequence[RunView]) -> Iterator[str]:
    """Each finished run with `--new-tokens`, against its twin that does not forget or `unknown`."""
    ended = [run for run in runs if run.settings["status"] == "finished"]
    yield from filter(None, (_failure(run, "open_loss") for run in ended))
    ended = [run for run in ended if not _failure(run, "open_loss")]
    for run in ended:
        yield " ".join(_about_open(run, [other for other in ended if other is not run]))


def _about_open(run: RunView, others: Sequence[RunView]) -> Iterator[str]:
    yield (
        f"{run.label} expects "
        f"{run.final('new_mean'):.1%} of held-out symbols to be first uses of a new symbol, and "
        f"{run.final('first_share'):.1%} are."
    )
    if run.final("repeat_share") > 0:
        yield (
            f"Another {run.final('repeat_share'):.1%} repeat one, and its first guess names "
            f"{run.final('repeat_top1'):.0%} of those."
        )
    treatment = run.settings["new_tokens"]
    plain = [one for one in others if not one.method.forgets and not _differing(run, one)]
    twins = [one for one in plain if one.settings["new_tokens"] == treatment and run.method.forgets]
    usual = [one for one in plain if one.settings["new_tokens"] == "unknown" != treatment]
    for other in (twins or usual)[:1]:
        loss, other_loss = run.final("open_loss"), other.final("open_loss")
        yield f"Against {other.label}, perplexity is {_change(loss, other_loss)}."
        if reason := _doubt(run, other, "open_loss"):
            yield f"We cannot tell what made the difference: {reason}."
        elif twins:
            verb = "helped" if loss < other_loss - _CLEAR else "did not help"
            yield f"On this one seed, forgetting {verb}."


def _comparison(run: RunView, plain: RunView) -> str:
    def pair(metric: str) -> str:
        return f"{run.final(metric):.2f} against {plain.final(metric):.2f}"

    price = _change(run.final("loss"), plain.final("loss"))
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
            text += f" {TITLES[metric]}: {pair(metric)}, {verdict}."
    return f"{text} {_verdict(run, plain)}"


def _is_plain(run: RunView) -> bool:
    return run.settings["method"] == "vanilla" or run.settings.get("p") == 0


def _controls(run: RunView, runs: Sequence[RunView]) -> list[RunView]:
    scale = run.method.reset.reset_std if run.method.reset else None
    controls = [one for one in runs if one.settings["method"] == "control"]
    return [one for one in controls if scale and one.settings.get("init_std") == scale]


def _differing(run: RunView, other: RunView, names: Sequence[str] = _SAME_TEST) -> list[str]:
    found = [name for name in names if run.settings.get(name) != other.settings.get(name)]
    return [name.replace("tokens_digest", "their text or tokenizer") for name in found]


def _distance(run: RunView, other: RunView) -> tuple[int, bool, bool]:
    unlike = len(_differing(run, other, _alike(run)))
    return unlike, _is_plain(other), run.folder != other.folder


def _alike(run: RunView) -> tuple[str, ...]:
    """A fine-tuning run and its control are by default tested at the scale `reset_std`."""
    names = (*_SAME_TRAINING, "unseen_std")
    if run.settings.get("p") and not run.settings.get("unseen_std"):
        return (*names, "reset_std")
    return names


def _verdict(run: RunView, plain: RunView) -> str:
    """By the loss on ordinary text, and by how well the model reads past new tokens."""
    what = "forgetting" if run.method.forgets else "the table's scale"
    if reason := _doubt(run, plain, "loss"):
        return f"We cannot tell whether {what} helped: {reason}."
    price = run.final("loss") - plain.final("loss")
    gain = plain.final("replaced_head_loss") - run.final("replaced_head_loss")
    if price < -_CLEAR or (gain > _CLEAR and price <= _CLEAR):
        return f"On this one seed, {what} helped, at no price in perplexity."
    if gain > _CLEAR:
        return f"On this one seed, {what} helped it read past new tokens, at a price."
    return f"On this one seed, {what} did not help."


def _doubt(run: RunView, plain: RunView, loss: str) -> str:
    """Why a difference between the two could not be put down to forgetting, if it could not."""
    if names := _differing(run, plain, _alike(run)):
        return f"they also differ in {', '.join(names)}"
    reset, initial = run.method.reset, plain.settings.get("init_std")
    if reset and initial and reset.reset_std != initial:
        return "it also drew embeddings at another scale, which alone changes how a model learns"
    guessing = (saved_samples(plain) or {}).get("by_counts", math.inf)
    if min(run.final(loss), plain.final(loss)) > guessing - _CLEAR:
        return "neither does better than guessing by how common each token is"
    return ""


def perplexity(loss: float) -> float:
    return math.inf if loss > 700 else math.exp(loss)


def _change(loss: float, other: float) -> str:
    """How the first loss's perplexity stands to the other's."""
    ratio = perplexity(loss - other)
    if ratio > 2:
        return f"{ratio:.3g} times as high"
    return f"{abs(ratio - 1):.1%} {'lower' if ratio < 1 else 'higher'}"
