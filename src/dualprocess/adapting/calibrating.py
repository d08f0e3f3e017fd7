"""The last part of `--rows blend`: each token is predicted about as often as the new text has it.

Copied and averaged rows bring the old language's frequencies with them. Steps of training would
correct a rare token's only slowly, and here a few passes correct all of them.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import nll_loss, pad
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from ..common.labels import IGNORED
from ..forgetting.outputs import undisturbed
from ..models.framing import frame_of
from ..models.loading import is_decoder
from ..models.network import Network
from ..models.predictions import Batch, predict
from ..models.products import FastLinears
from .states import states_read_by

_ROUNDS = 2
_LENGTH, _TOGETHER = 64, 4
_CAUSAL_WINDOWS, _MASKED_WINDOWS, _MASKED_EVERY = 16, 64, 6


def calibrate(
    model: PreTrainedModel,
    tables: Sequence[Tensor],
    tokenizer: PreTrainedTokenizerBase,
    ids: np.ndarray,
    only: Sequence[int] | None,
) -> None:
    """Shift each token's logit, and take a round back if it does not lower the loss on `ids`.

    `only` names new tokens among trained ones. They can only fall: the few windows that are read
    may lack the places where such a token belongs, and it would seem too rare.
    """
    head = model.get_output_embeddings()
    if head is None or model.config.is_encoder_decoder:
        return
    with undisturbed(model), torch.no_grad(), FastLinears():
        if not (batches := _windows(model, tokenizer, torch.from_numpy(ids).long())):
            return
        with states_read_by(head) as states:
            loss, predicted = _predicted(model, batches)
        if biases := [table for table in tables if table.ndim == 1]:
            shifted, unit = biases[0][:, None], biases[0].new_ones(1)
        elif states and any(table is head.weight for table in tables):
            shifted, unit = head.weight, constant_direction(torch.cat(states)).to(head.weight)
        else:
            return
        counts = torch.from_numpy(np.bincount(ids, minlength=len(shifted)) + 0.5)
        wanted = (counts / counts.sum()).log().to(predicted)
        rows = slice(None) if only is None else list(only)
        for _ in range(_ROUNDS):
            shifts = (wanted - predicted)[rows].clamp(max=torch.inf if only is None else 0)
            before = shifted[rows].clone()
            shifted[rows] = before.addr(shifts.to(unit), unit)
            earlier, (loss, predicted) = loss, _predicted(model, batches)
            if not loss < earlier:
                shifted[rows] = before
                return


def constant_direction(states: Tensor) -> Tensor:
    """A short vector whose product with each state is near 1. In a row, it stands in for a bias."""
    states = states.cpu().double()
    ridge = len(states) * states.var(0, correction=0).mean() + 1e-9
    return torch.linalg.solve(states.T @ states + ridge * torch.eye(states.shape[1]), states.sum(0))


def _predicted(model: PreTrainedModel, batches: Sequence[Batch]) -> tuple[float, Tensor]:
    """The summed loss, and the logarithm of each token's mean probability."""
    loss, sums = 0.0, []
    for batch in batches:
        logits, labels = predict(model, {key: on.to(model.device) for key, on in batch.items()})
        logs = logits[labels != IGNORED].float().log_softmax(1)
        loss += float(nll_loss(logs, labels[labels != IGNORED], reduction="sum"))
        sums.append(logs.logsumexp(0))
    return loss, torch.stack(sums).logsumexp(0).log_softmax(0)


def _windows(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, ids: Tensor
) -> list[Batch]:
    """Batches from all through `ids`, in the form in which the model is trained."""
    causal = is_decoder(model.config)
    opening, closing, _ = frame_of(tokenizer, causal=causal)
    length = min(_LENGTH, Network(model, tokenizer, decoder=causal).max_tokens)
    span = min(length - len(opening) - len(closing), len(ids))
    if span < 2 or (not causal and tokenizer.mask_token_id is None):
        return []
    every = ids.unfold(0, span, span)
    count = min(_CAUSAL_WINDOWS if causal else _MASKED_WINDOWS, len(every))
    inputs = every[torch.arange(count) * len(every) // count]
    if causal:
        labels = pad(inputs[:, 1:], (0, 1), value=IGNORED)
    else:
        is_masked = torch.arange(span) % _MASKED_EVERY == 1
        labels = inputs.where(is_masked, IGNORED)
        inputs = inputs.masked_fill(is_masked, tokenizer.mask_token_id)
    first, last = (ids.new_tensor(ends).expand(count, -1) for ends in (opening, closing))
    inputs = torch.cat([first, inputs, last], 1)
    labels = pad(labels, (len(opening), len(closing)), value=IGNORED)
    parts = zip(inputs.split(_TOGETHER), labels.split(_TOGETHER), strict=True)
    return [{"input_ids": shown, "labels": answers} for shown, answers in parts]
