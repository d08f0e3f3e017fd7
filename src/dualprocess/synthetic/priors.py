"""A prior for a trained run: a distribution of rows that its frozen body reads from context.

It starts as a Gaussian fitted to the commonest tokens' rows. It is then trained by forgetting at
every step: all the rows that it is to replace are drawn anew, and some tokens go by their ids.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..common.draws import normal, stream_key, uniform
from ..common.errors import InputError
from ..forgetting.prior_gaussian import LearnableGaussian, fit_gaussian
from .aliases import first_places
from .layout import Layout
from .model import hidden_states, logits
from .own_model import logits_of
from .run import Run
from .tasks import TaskBase, task_of

STEPS = 400
_BATCH = 64
_RATE = 1e-2
_HARDLY_TOUCHED = 0.01  # The share of the training tokens that the replaced rows may make up.
_FITTED_TO = 0.1  # The share of the vocabulary, from the commonest token down.


def untrained_ids(task: TaskBase) -> Tensor:
    """The held-out ids, and the rarest that together are under a hundredth of the data.

    Tokens that are equally common go or stay together, so uniform data keeps all its rows.
    """
    shares, order = task.shares.sort()
    too_common = shares[shares.cumsum(0) > _HARDLY_TOUCHED][0]
    return order[shares < too_common].sort().values


def check_prior(run: Run) -> None:
    """Refuse a run for which no prior could be learnt."""
    layout, count = Layout(run), len(untrained_ids(task_of(run)))
    if layout.module is not None and "table" not in layout.names:
        raise InputError(f"--prior needs a model with an nn.Embedding of {layout.rows:,} ids")
    if count < layout.length:
        raise InputError(
            f"--prior needs {layout.length} held-out or rare tokens, and {run.name} has {count}; "
            "give it a larger vocabulary"
        )


def redrawn(run: Run, weights: Tensor) -> Tensor:
    """A copy of the run's flat `weights`, with its untrained rows drawn from a learnt prior."""
    task, layout = task_of(run), Layout(run)
    weights = weights.detach().clone()
    views = layout.views(weights)
    ids = untrained_ids(task).to(weights.device)
    gaussian, bias = _learn(run, layout, views, ids)
    with torch.no_grad():
        views["table"][ids] = gaussian(normal(stream_key(run.seed, "prior"), 0, ids, layout.width))
        views["bias"][ids] = bias
    return weights


@torch.enable_grad()
def _learn(
    run: Run, layout: Layout, views: dict[str, Tensor], ids: Tensor
) -> tuple[LearnableGaussian, Tensor]:
    """The distribution of the rows of `ids`, and one output bias for them all."""
    task, device = task_of(run), ids.device
    shares = task.shares.nan_to_num(posinf=0)
    common = shares.argsort(descending=True, stable=True)
    common = common[: max(round(_FITTED_TO * int((shares > 0).sum())), 2)].to(device)
    gaussian = LearnableGaussian(*fit_gaussian(views["table"][common]))
    bias = views["bias"][common].mean().requires_grad_()

    optimizer = torch.optim.Adam([*gaussian.parameters(), bias], lr=_RATE)
    decay = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, total_iters=STEPS)
    key = stream_key(run.seed, "prior/rows")
    for step, sentences in enumerate(_sentences(run, ids)):
        rows = gaussian(normal(key, step, ids, layout.width))
        table = views["table"].index_copy(0, ids, rows)
        biases = views["bias"].index_copy(0, ids, bias.expand(len(ids)))
        inputs = task.inputs(sentences, causal=run.shape.causal)
        scores = _answer_logits(layout, views | {"table": table, "bias": biases}, inputs)
        loss = F.cross_entropy(scores, sentences[:, -task.answers :].flatten())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        decay.step()
    return gaussian, bias


def _sentences(run: Run, ids: Tensor) -> Tensor:
    """Training sentences, `[STEPS, batch, length]`, in which some tokens go by one of `ids`.

    Each sentence has its own chance of that, so that all its tokens, some or none are new.
    """
    task, device = task_of(run), ids.device
    sentences = task.batches(range(STEPS), _BATCH, device)
    steps = torch.arange(STEPS, dtype=torch.int32, device=device)[:, None]
    key, rows = stream_key(run.seed, "prior/aliases"), torch.arange(_BATCH, device=device)
    offset, chance, by_place = uniform(key, steps, rows, 2 + task.length).split(
        [1, 1, task.length], dim=-1
    )
    places = first_places(sentences)
    is_new = (by_place.gather(-1, places) < chance) & task.shares.isfinite().to(device)[sentences]
    aliases = ids[((offset * len(ids)).long() + places) % len(ids)]
    return torch.where(is_new, aliases, sentences)


def _answer_logits(layout: Layout, views: dict[str, Tensor], inputs: Tensor) -> Tensor:
    """`[batch * answers, rows]`, without dropout."""
    if layout.module is not None:
        weights = {name: views[ours] for ours, name in layout.names.items()}
        return logits_of(layout.module, inputs, weights)[:, -layout.answers :].flatten(0, 1)
    stacked = {name: weight[None] for name, weight in views.items()}
    hidden = hidden_states(stacked, inputs[None], layout, None)
    return logits(hidden, stacked["table"], stacked["bias"])[0]
