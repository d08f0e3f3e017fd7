"""A few held-out places with the model's answers there, for the report."""

from collections.abc import Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from transformers import PreTrainedModel

from ..common.labels import IGNORED
from ..forgetting.outputs import undisturbed
from ..models.predictions import predict
from .data.batches import Sequences
from .predicting import token_text

T = TypeVar("T")
COUNT = 8
SHOWN, GUESSES = 24, 3


def closed_samples(model: PreTrainedModel, data: Sequences) -> dict[str, Any]:
    """The middle prediction of sequences from all through the held-out text."""
    batches, tokenizer, rows = list(data.held_out()), data.tokenizer, []
    ids, labels = (torch.cat([batch[key] for batch in batches]) for key in ("input_ids", "labels"))
    scored = (labels != IGNORED).any(1).nonzero()[:, 0].tolist()
    for row in spread(scored, COUNT):
        places = (labels[row] != IGNORED).nonzero()[:, 0]
        place = int(places[len(places) // 2])
        alone = labels[row].where(torch.arange(labels.shape[1]) == place, IGNORED)
        batch = {"input_ids": ids[row][None], "labels": alone[None]}
        with undisturbed(model), torch.no_grad():
            logits, kept = predict(model, {k: v.to(model.device) for k, v in batch.items()})
        shares = logits[kept != IGNORED][0].float().softmax(0)[: len(tokenizer)]
        chances, best = (part.tolist() for part in shares.topk(min(GUESSES, len(shares))))
        end = place + 1 if data.causal else place
        after = [] if data.causal else ids[row, place + 1 : place + SHOWN // 2].tolist()
        rows.append(
            {
                "before": tokenizer.decode(ids[row, :end][-SHOWN:]),
                "after": tokenizer.decode(after),
                "truth": token_text(tokenizer, int(labels[row, place])),
                "next": [
                    {"token": token_text(tokenizer, token), "probability": chance}
                    for token, chance in zip(best, chances, strict=True)
                ],
            }
        )
    return {"rows": rows, "by_counts": _loss_by_counts(data, labels[labels != IGNORED])}


def spread(items: Sequence[T], count: int) -> list[T]:
    count = min(count, len(items))
    return [items[number * len(items) // count] for number in range(count)]


def _loss_by_counts(data: Sequences, labels: Tensor) -> float:
    """The loss of guessing each token by how often training shows it, plus one."""
    counts, naming = data.counts + 1.0, 0.0
    if data.unknown is not None:
        counts[data.tokenizer.unk_token_id] += data.unknown_share * len(data.train)
        for batch, entries in data.held_out_unknown():
            labels = torch.cat([labels, batch["labels"][batch["labels"] != IGNORED]])
            naming += data.unknown.costs[entries].sum()
    return float(naming - (counts.double() / counts.sum()).log()[labels].sum()) / len(labels)
