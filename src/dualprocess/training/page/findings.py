"""Whether forgetting helped a language model, in sentences."""

import math
from collections.abc import Iterator, Sequence

from ...pages.comparison import (
    Estimate,
    Gap,
    Replicates,
    differences,
    obstacle,
    replicates,
    seeds_text,
    verdict,
)
from ...pages.views import RunView
from ...results.folder_format import DIVERGED, FINISHED
from . import plots
from .metrics import TITLES
from .samples import saved_samples

TESTS = ("copy", "copy_unseen", "syllogism", "syllogism_unseen")
LEAST_LOSS, LEAST_ACCURACY = 0.02, 0.05
"""The smallest gaps that matter: in nats, and in the share of prompts."""
SEED_SPREAD, FINETUNING_SPREAD = 0.06, 0.02
"""The standard deviation of a loss between seeds, where there are too few to show it. The first is
that of three small masked models on novels. Fine-tuning runs share a start, so we assume less."""

_FORGETTING = {
    *("method", "every", "start", "until", "p", "reset_std", "init_std", "table_lr", "prior"),
    *("keep_top", "keep_mass", "keep_file", "keep_special", "reset_bias", "reset_optimizer"),
}
_NO_EFFECT = {"evals", "examples"}  # On the weights, or on what a metric means.
# The columns that follow from how new symbols are treated.
_TREATMENT = {"new_tokens", "alias_order", "hidden_share", "weights", "vocab"}
_THE_TEST = ("tokens_digest", "length", "eval_size", "causal", "mask_rate")
_JUDGED = {"loss": "perplexity", "replaced_head_loss": "the loss beside new tokens"}


def unfinished(runs: Sequence[RunView]) -> Iterator[str]:
    for run in runs:
        if run.settings["status"] != FINISHED:
            done = f"step {run.settings['last_step']:,} of {run.settings['steps']:,}"
            verb = "diverged" if run.settings["status"] == DIVERGED else "is"
            yield f"{run.label} {verb} at {done}."


def against_plain(runs: Sequence[RunView]) -> Iterator[str]:
    """Each finished run that forgets, against the likest run that does not.

    That is a control which started at the scale of its resets, if there is one. Runs that differ
    only in their seeds are taken together.
    """
    ended = [run for run in runs if run.settings["status"] == FINISHED]
    yield from filter(None, (_failure(run, "loss") for run in ended))
    groups = replicates([run for run in ended if not _failure(run, "loss")])
    for group in groups:
        if _is_plain(group.first):
            continue
        baselines = [other for other in groups if _is_baseline(other.first, group.first)]
        if tested_alike := [other for other in baselines if _met_one_test(group, other)]:
            yield _comparison(group, min(tested_alike, key=lambda other: _distance(group, other)))
        elif baselines:
            other = baselines[0]
            names = ", ".join(differences(group.first, other.first, _FORGETTING | _NO_EFFECT))
            yield f"{_name(group)} cannot be compared with {_name(other)}: they differ in {names}."
        else:
            yield (
                f"{_name(group)} has no run without forgetting beside it, so its effect is unknown."
            )
    endless = [run.label for run in ended if run.method.reset and not run.method.reset.until]
    if endless:
        yield (
            f"Forgetting never stopped in {' and '.join(endless)}, so the embeddings that were not "
            "spared hold only what was learned since the last reset."
        )


def of_new_tokens(runs: Sequence[RunView]) -> Iterator[str]:
    """Each finished run with `--new-tokens`, against its twin that does not forget or `unknown`."""
    ended = [run for run in runs if run.settings["status"] == FINISHED]
    yield from filter(None, (_failure(run, "open_loss") for run in ended))
    groups = replicates([run for run in ended if not _failure(run, "open_loss")])
    for group in groups:
        yield " ".join(_about_open(group, groups))


def perplexity(loss: float) -> float:
    return math.inf if loss > 700 else math.exp(loss)


def _failure(run: RunView, metric: str) -> str:
    """A warning if the run ended above the loss of a uniform guess; else empty."""
    uniform = math.log(run.settings.get("vocab") or math.inf)
    if metric == "loss" and "known_loss" in run.curves:
        metric = "known_loss"  # The whole loss also pays for naming tokens that have no row.
    if not run.final(metric) > uniform:
        return ""
    return (
        f"{run.label} has not learned the text: its loss of {run.final(metric):.2f} is worse than "
        f"a uniform guess, which scores {uniform:.2f}."
    )


def _comparison(group: Replicates, plain: Replicates) -> str:
    def has(metric: str) -> bool:
        return metric in group.first.curves and metric in plain.first.curves

    price = _change(group.mean("loss"), plain.mean("loss"))
    sentences = [f"{_name(group)}, against {_name(plain)}: perplexity is {price}."]
    for metric in filter(has, ("loss", "replaced_head_loss", "unseen_loss")):
        sentences.append(f"{TITLES[metric]}: {_loss_gap(group, plain, metric).text()}.")
    for metric in filter(has, ("copy_unseen", "syllogism_unseen")):
        gap = Gap.between(_accuracy(group, metric), _accuracy(plain, metric), LEAST_ACCURACY)
        outcome = "cannot tell" if gap.outcome == "unclear" else gap.outcome
        sentences.append(f"{TITLES[metric]}: {gap.text()}: {outcome}.")
    subject = "forgetting" if group.first.method.forgets else "the table's scale"
    gaps = {_JUDGED[metric]: _loss_gap(group, plain, metric) for metric in filter(has, _JUDGED)}
    doubt = _doubt(group, plain, _studied(group.first), "loss")
    return " ".join([*sentences, f"{verdict(subject, gaps, doubt)} ({seeds_text(group, plain)})."])


def _about_open(group: Replicates, groups: Sequence[Replicates]) -> Iterator[str]:
    yield (
        f"{_name(group)} expects {group.mean('new_mean'):.1%} of held-out symbols to be first uses "
        f"of a new symbol, and {group.mean('first_share'):.1%} are."
    )
    if group.mean("repeat_share") > 0:
        yield (
            f"Another {group.mean('repeat_share'):.1%} repeat one, and its first guess names "
            f"{group.mean('repeat_top1'):.0%} of those."
        )
    treatment = group.first.settings["new_tokens"]
    plain = [one for one in groups if not one.first.method.forgets and _met_one_test(group, one)]
    twins = [one for one in plain if one.first.settings["new_tokens"] == treatment]
    usual = [one for one in plain if one.first.settings["new_tokens"] == "unknown"]
    if group.first.method.forgets and twins:
        subject, others, studied = "forgetting", twins, _FORGETTING
    elif treatment != "unknown" and usual:
        subject = f"the treatment {treatment}"
        subject += " with forgetting" if group.first.method.forgets else ""
        others, studied = usual, _FORGETTING | _TREATMENT
    else:
        return
    other = min(others, key=lambda one: _distance(group, one))
    gap = _loss_gap(group, other, "open_loss")
    yield f"Against {_name(other)}, perplexity is {_change(gap.one, gap.other)}."
    yield f"{TITLES['open_loss']}: {gap.text()}."
    doubt = _doubt(group, other, studied, "open_loss")
    yield f"{verdict(subject, {'perplexity': gap}, doubt)} ({seeds_text(group, other)})."


def _loss_gap(one: Replicates, other: Replicates, metric: str) -> Gap:
    spread = FINETUNING_SPREAD if one.first.settings.get("model") else SEED_SPREAD
    ours, theirs = one.estimate(metric, spread), other.estimate(metric, spread)
    return Gap.between(ours, theirs, LEAST_LOSS, lower_is_better=True)


def _accuracy(group: Replicates, metric: str) -> Estimate:
    """With the error over prompts, which all seeds share, and that over seeds."""
    over_prompts = Estimate.of_share(group.mean(metric), plots.prompts(group.first))
    return over_prompts.widened(group.estimate(metric, seed_spread=0))


def _name(group: Replicates) -> str:
    others = len(group.runs) - 1
    more = "another seed" if others == 1 else f"{others} more seeds"
    return f"{group.first.label} with {more}" if others else group.first.label


def _is_plain(run: RunView) -> bool:
    return run.settings["method"] == "vanilla" or run.settings.get("p") == 0


def _is_baseline(other: RunView, run: RunView) -> bool:
    """Whether `other` is an ordinary run, or a control that starts at the scale of the resets."""
    if _is_plain(other):
        return True
    reset = run.method.reset
    is_control = other.settings["method"] == "control"
    return is_control and reset is not None and other.settings.get("init_std") == reset.reset_std


def _met_one_test(one: Replicates, other: Replicates) -> bool:
    """Whether their losses are of the same held-out tokens."""
    return all(one.first.settings.get(name) == other.first.settings.get(name) for name in _THE_TEST)


def _studied(run: RunView) -> set[str]:
    """The settings in which `run` may differ from its baseline.

    A fine-tuning run is by default tested at the scale `reset_std`, so its control must share that.
    """
    if run.settings.get("p") and not run.settings.get("unseen_std"):
        return _FORGETTING - {"reset_std", "prior"}
    return _FORGETTING


def _distance(group: Replicates, other: Replicates) -> tuple[int, bool, bool]:
    """Least for the best baseline: the likest one, then a control, then one in the same folder."""
    unlike = differences(group.first, other.first, _studied(group.first) | _NO_EFFECT)
    return len(unlike), _is_plain(other.first), group.first.folder != other.first.folder


def _doubt(group: Replicates, plain: Replicates, studied: set[str], loss: str) -> str:
    """Why a gap between the two cannot be put down to the `studied` settings; else empty."""
    if reason := obstacle(group, plain, studied | _NO_EFFECT):
        return reason
    reset, initial = group.first.method.reset, plain.first.settings.get("init_std")
    if reset and initial and reset.reset_std != initial:
        return "it also drew embeddings at another scale, which alone changes how a model learns"
    guessing = (saved_samples(plain.first) or {}).get("by_counts", math.inf)
    if min(group.mean(loss), plain.mean(loss)) > guessing - LEAST_LOSS:
        return "neither does better than guessing by how common each token is"
    return ""


def _change(loss: float, other: float) -> str:
    """How the first loss's perplexity stands to the other's."""
    ratio = perplexity(loss - other)
    if ratio > 2:
        return f"{ratio:.3g} times as high"
    return f"{abs(ratio - 1):.1%} {'lower' if ratio < 1 else 'higher'}"
