"""A few held-out places with the model's answers there, for the report."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..common.labels import IGNORED
from ..forgetting.monitor import undisturbed
from ..models.odds import NEVER, Odds
from ..models.open_model import NEW, OpenModel, OpenVocabulary, ordinary
from ..models.predictions import predict
from .data.batches import Sequences
from .data.line_batches import LineSequences
from .new_tokens.open_scores import open_scores
from .predicting import Predictor, token_text

COUNT = 8
_SHOWN, _GUESSES = 24, 3


def closed_samples(model: Any, data: Sequences) -> dict[str, Any]:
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
        chances, best = (part.tolist() for part in shares.topk(min(_GUESSES, len(shares))))
        end = place + data.causal
        after = ids[row, place + 1 : place + _SHOWN // 2][: 0 if data.causal else None]
        rows.append(
            {
                "before": tokenizer.decode(ids[row, :end][-_SHOWN:]),
                "after": tokenizer.decode(after),
                "truth": token_text(tokenizer, int(labels[row, place])),
                "next": [
                    {"token": token_text(tokenizer, token), "probability": chance}
                    for token, chance in zip(best, chances, strict=True)
                ],
            }
        )
    return {"rows": rows, "by_counts": _loss_by_counts(data.counts, labels[labels != IGNORED])}


def open_samples(
    model: OpenModel, data: LineSequences, lines: Sequence[Sequence[str]], length: int
) -> dict[str, Any]:
    """Of each kind of event, places from all through `lines`."""
    known = ordinary(data.tokenizer.get_vocab(), data.special)
    found: dict[str, list[tuple[Sequence[str], int]]] = {"repeat": [], "first": [], "known": []}
    for line in lines:
        latest = {
            "known" if symbol in known else "repeat" if symbol in line[:at] else "first": at
            for at, symbol in enumerate(line)
        }
        for kind, at in latest.items():
            found[kind].append((line, at))
    counts = {"repeat": COUNT // 2, "first": COUNT // 4, "known": COUNT // 4}
    chosen = [(kind, line, at) for kind in found for line, at in spread(found[kind], counts[kind])]
    predictor = Predictor(model, data.tokenizer, length)
    answers = predictor([line[:at] for _, line, at in chosen], top=_GUESSES)
    rows = [
        {"before": " ".join(line[:at][-_SHOWN:]), "truth": line[at], "kind": kind, **answer}
        for (kind, line, at), answer in zip(chosen, answers, strict=True)
    ]
    guess = partial(_odds_by_counts, data, model.reading)
    scores = open_scores(guess, data.held_out(), torch.device("cpu"))
    return {"rows": rows, "by_counts": scores["open_loss"]}


def spread(items: Sequence[Any], count: int) -> list[Any]:
    count = min(count, len(items))
    return [items[number * len(items) // count] for number in range(count)]


def _loss_by_counts(counts: Tensor, labels: Tensor) -> float:
    """Of guessing each token by how often training shows it, plus one."""
    return math.log(int((counts + 1).sum())) - float((counts + 1)[labels].double().log().mean())


def _odds_by_counts(
    data: LineSequences, reading: OpenVocabulary, tokens: Tensor, asked: Tensor
) -> Odds:
    """Symbols by their counts, plus one. The new ones so far are all as likely to be repeated."""
    line, at = asked.nonzero().T
    earlier = (tokens[line] >= NEW) & (torch.arange(tokens.shape[1]) <= at[:, None])
    new = len(data.train) * data.new_share
    rows = (data.counts + 1.0).log().index_fill(0, torch.tensor(data.special), NEVER)
    rows[reading.unknown] = math.log(new * reading.first_share)
    places = (new * (1 - reading.first_share) / earlier.sum(1, keepdim=True)).log()
    return Odds(
        rows.expand(len(at), -1), places.where(earlier, NEVER), tokens[line], reading.unknown
    )
