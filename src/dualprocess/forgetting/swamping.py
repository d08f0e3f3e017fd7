"""Refusing new rows that would take the probability away from a trained model's own tokens.

A softmax sees only differences, so a model's logits may lie anywhere. Those of gpt2 lie near -100.
A small random row scores about 0, and the model then says nothing else.
"""

import math
from collections.abc import Sequence

import torch
from torch import nn

from ..common.errors import InputError
from . import outputs
from .prior import TokenPrior, replaced
from .tables import lookup
from .tables.shards import is_sharded
from .tables.targets import Target

_MOST_NATS = 1.0
_TRIAL_ROWS = 64
_TEXTS, _LENGTH = 4, 8


def refuse_swamping(
    model: nn.Module, targets: Sequence[Target], count: int, prior: TokenPrior | None = None
) -> None:
    """Raise if `count` new rows would add a nat to the loss, beyond their share by number.

    The rows of `targets` are drawn from `prior`, or else at the targets' own scale.
    """
    cost = idle_cost(model, targets, count, prior)
    if cost is None or cost < _MOST_NATS + math.log1p(count / len(targets[0].parameter)):
        return
    source = "from this prior" if prior else f"at std={targets[0].std:g}"
    remedy = (
        "learn a prior with `dualprocess prior`"
        if prior
        else "in place of std, pass prior=TokenPrior.fit(model, tokenizer)"
    )
    raise InputError(
        f"rows drawn {source} would swamp this model's own tokens: their logits are so much "
        f"higher that its loss would rise by about {cost:.0f} nats; {remedy}"
    )


def idle_cost(
    model: nn.Module, targets: Sequence[Target], count: int, prior: TokenPrior | None = None
) -> float | None:
    """The nats that `count` new tokens take from a typical prediction, in a text that lacks them.

    It is judged on a few arbitrary ids. The answer is None unless the model is a trained Hugging
    Face language model that one process can run alone.
    """
    size = min(len(target.parameter) for target in targets)
    if not count or size < 4 or not _can_run(model, targets):
        return None
    trial = torch.arange(size - min(_TRIAL_ROWS, size // 4), size)
    texts = torch.linspace(0, size // 2, _TEXTS * _LENGTH).long().view(_LENGTH, _TEXTS).T
    texts = texts.contiguous().to(targets[0].parameter.device)
    with (
        outputs.undisturbed(model),
        torch.no_grad(),
        replaced(model, targets, trial, prior, 0, "trial"),
    ):
        logits, _ = outputs.predict(model, {"input_ids": texts, "labels": texts})
    logits = logits.flatten(0, 1).float().cpu()
    old, new = logits[:, : trial[0]], logits[:, trial]
    entropy = torch.special.entr(old.softmax(1)).sum(1).mean()
    if entropy > math.log(old.shape[1]) - 1:  # It guesses evenly, so it has nothing to lose.
        return None
    log_odds = new.logsumexp(1) + math.log(count / len(trial)) - old.logsumexp(1)
    return float(nn.functional.softplus(log_odds).median())


def _can_run(model: nn.Module, targets: Sequence[Target]) -> bool:
    owners = lookup.owners(model)
    if len(owners) != 1 or getattr(owners[0], "main_input_name", None) != "input_ids":
        return False
    head = lookup.output_weight(owners[0])
    is_scored = any(target.parameter is head for target in targets)
    return is_scored and not any(p.is_meta or is_sharded(p) for p in model.parameters())
