"""Scores and examples of a model over an open vocabulary. docs/training.md defines the metrics."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ...common.labels import IGNORED
from ...corpora.documents import Document
from ...forgetting.aliasing import NOBODY, earlier_uses
from ...forgetting.monitor import means, undisturbed
from ...models.odds import NEVER, Odds
from ...models.open_model import NEW, OpenModel, OpenVocabulary, ordinary
from ...models.predictions import Batch
from ..data.batches import Sequences
from ..data.line_batches import LineSequences
from ..predicting import DecoderPredictor
from ..samples import COUNT, GUESSES, SHOWN, spread


class OpenEvaluator:
    def __init__(self, model: OpenModel, data: Sequences) -> None:
        self._model, self._batches = model, list(data.held_out())
        self._has_costs = data.unknown is not None

    def measure(self, step: int) -> dict[str, float]:
        with undisturbed(self._model):
            scores = open_scores(self._model.odds, self._batches, self._model.body.device)
        if "first_loss" in scores and not self._has_costs:  # It would flatter the model.
            del scores["loss"]
        return scores


@torch.no_grad()
def open_scores(
    odds: Callable[[Tensor, Tensor], Odds], batches: Iterable[Batch], device: torch.device
) -> dict[str, float]:
    """The metrics of an open vocabulary.

    `odds` is called as `OpenModel.odds` is. A kind of event that never occurs has no metric.
    """
    parts, costs = [], []
    for batch in batches:
        tokens, labels = batch["tokens"].to(device), batch["labels"].to(device)
        asked = labels != IGNORED
        found, targets = odds(tokens, asked), labels[asked]
        best, chances = found.top(10)
        hits = (best == targets[:, None]) & (chances > 0)
        events = torch.cat([tokens[:, 1:], labels[:, -1:]], 1)  # A history has no labels.
        repeat = (earlier_uses(events, events >= NEW) != NOBODY)[asked]
        columns = found.losses(targets), found.new, hits[:, 0], hits.any(1), targets < NEW, repeat
        costs.append(batch.get("costs", torch.zeros(asked.shape))[asked.cpu()])
        parts.append([column.cpu() for column in columns])
    losses, new, top1, top10, known, repeat = map(torch.cat, zip(*parts, strict=True))
    first = ~known & ~repeat
    return means(
        {
            "loss": losses + torch.cat(costs) * first,
            "open_loss": losses,
            "known_loss": losses[known],
            "first_loss": losses[first],
            "repeat_loss": losses[repeat],
            "repeat_top1": top1[repeat],
            "top1": top1,
            "top10": top10,
            "new_mean": new,
            "first_share": first,
            "repeat_share": repeat,
        }
    )


def open_samples(
    model: OpenModel, data: LineSequences, documents: Iterable[Document], length: int
) -> dict[str, Any]:
    """Examples of each kind of event, from all through `documents`, with the model's guesses."""
    known = ordinary(data.tokenizer.get_vocab(), data.special)
    found: dict[str, list[tuple[Sequence[str], int]]] = {"repeat": [], "first": [], "known": []}
    for document in documents:
        line = [*document.history, *document.symbols()][:length]
        latest = {
            "known" if symbol in known else "repeat" if symbol in line[:at] else "first": at
            for at, symbol in enumerate(line)
            if at >= len(document.history)
        }
        for kind, at in latest.items():
            found[kind].append((line, at))
    counts = {"repeat": COUNT // 2, "first": COUNT // 4, "known": COUNT // 4}
    chosen = [(kind, line, at) for kind in found for line, at in spread(found[kind], counts[kind])]
    predictor = DecoderPredictor(model, data.tokenizer, length)
    answers = predictor([line[:at] for _, line, at in chosen], top=GUESSES)
    rows = [
        {"before": " ".join(line[:at][-SHOWN:]), "truth": line[at], "kind": kind, **answer}
        for (kind, line, at), answer in zip(chosen, answers, strict=True)
    ]
    guess = partial(_odds_by_counts, data, model.vocabulary)
    scores = open_scores(guess, data.held_out(), torch.device("cpu"))
    return {"rows": rows, "by_counts": scores["open_loss"]}


def _odds_by_counts(
    data: LineSequences, vocabulary: OpenVocabulary, tokens: Tensor, asked: Tensor
) -> Odds:
    """Symbols by their counts, plus one. The new ones so far are all as likely to be repeated."""
    line, at = asked.nonzero().T
    earlier = (tokens[line] >= NEW) & (torch.arange(tokens.shape[1]) <= at[:, None])
    new = len(data.train) * data.new_share
    rows = (data.counts + 1.0).log().index_fill(0, torch.tensor(data.special), NEVER)
    rows[vocabulary.unknown] = math.log(new * vocabulary.first_share)
    places = (new * (1 - vocabulary.first_share) / earlier.sum(1, keepdim=True)).log()
    return Odds(
        rows.expand(len(at), -1), places.where(earlier, NEVER), tokens[line], vocabulary.unknown
    )
