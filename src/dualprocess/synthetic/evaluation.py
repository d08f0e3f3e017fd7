"""The evaluation sets, and the metrics that come from a model's answers to them."""

from collections.abc import Mapping

import torch
from torch import Tensor

from ..common.draws import bits, normal, stream_key, uniform
from .embeddings import probe_accuracy
from .grammar import ANSWER, Grammar, pick, thresholds

DRAWN = ("unseen_fresh", "unseen_uniform", "unseen_wide")
"""The `unseen` sentences again, with the held-out rows drawn at evaluation."""
DUAL = ("unseen", "frequent_in_weights", "tail_in_context")


class Evaluation:
    """One run's fixed evaluation sentences: `size` a set, and half as many for each decile.

    A set that has no tokens to draw from, as when all are ambiguous, gives no metric.
    """

    def __init__(self, grammar: Grammar, size: int, *, causal: bool) -> None:
        self._grammar, self._size = grammar, size
        self._empty: set[str] = set()
        self._answers: dict[str, tuple[slice, Tensor]] = {}
        inputs: list[Tensor] = []
        for name, sentences in self.sets().items():
            asked = grammar.inputs(sentences, causal=causal)
            if not (inputs and torch.equal(asked, inputs[-1])):  # A switched set is asked once.
                inputs.append(asked)
            end = sum(map(len, inputs))
            self._answers[name] = slice(end - len(asked), end), sentences[:, -ANSWER:]
        self.inputs = torch.cat(inputs)
        """`[N, 7]`, for the model as it is."""
        self.unseen_inputs = self.inputs[self._answers["unseen"][0]]
        """`[size, 7]`, for the model with each of `drawn_rows` in turn."""

    def sets(self) -> dict[str, Tensor]:
        """Whole sentences by metric, each ending in the answer that the metric counts as right."""
        grammar = self._grammar
        sets = {"val": grammar.sample(range(1), self._size, stream="val")[0].cpu()}
        for name, tenth in (("head", 0), ("tail", 9)):
            nouns, adjectives = grammar.reserved_pairs(tenth)
            chosen, _, *form = self._draw(name, _weights(nouns, grammar.ranks), self._size)
            partner = torch.arange(grammar.ranks).index_put((nouns,), adjectives)
            noun, adjective = chosen, partner[chosen] + grammar.ranks
            sets[name] = grammar.sentences(noun, adjective, *form)
            sets |= self._switched(name, noun, adjective, *form)

        weights = grammar.probabilities * ~grammar.ambiguous
        noun, adjective, *form = self._draw("frequent", weights, self._size)
        sets |= self._switched("frequent", noun, adjective + grammar.ranks, *form)

        held_out = grammar.held_out
        first, gap, *form = self._draw("unseen", torch.ones(len(held_out)), self._size)
        second = (first + 1 + gap % (len(held_out) - 1)) % len(held_out)  # Never the same token.
        sets["unseen"] = grammar.sentences(held_out[first], held_out[second], *form)

        for tenth in range(10):
            name, weights = f"decile_{tenth}", _weights(grammar.tenth(tenth), grammar.ranks)
            noun, adjective, *form = self._draw(name, weights, (self._size + 1) // 2)
            sets[name] = grammar.sentences(noun, adjective + grammar.ranks, *form)
        return sets

    def drawn_rows(self, name: str, std: float, width: int) -> Tensor:
        """New held-out rows for one of `DRAWN`. `std` is the scale the table was last drawn at."""
        key, rows = stream_key(self._grammar.seed, name), self._grammar.held_out
        if name == "unseen_uniform":
            return uniform(key, 0, rows, width)
        drawn = normal(key, 0, rows, width)
        return drawn * std if name == "unseen_fresh" else drawn * 5 + 5

    def metrics(
        self, answers: Tensor, drawn: Mapping[str, Tensor], table: Tensor
    ) -> dict[str, float]:
        """Score the `answers` to `inputs`, those with each of `DRAWN`, and the token `table`."""
        metrics = {
            name: _accuracy(answers[span], right)
            for name, (span, right) in self._answers.items()
            if name.partition("_in_")[0] not in self._empty
        }
        metrics |= {name: _accuracy(drawn[name], self._answers["unseen"][1]) for name in DRAWN}
        for name, tenth in (("probe_head", 0), ("probe_tail", 9)):
            ranks = self._grammar.tenth(tenth)
            if len(ranks) > 1:
                metrics[name] = probe_accuracy(table[ranks], table[ranks + self._grammar.ranks])
        if all(name in metrics for name in DUAL):
            metrics["dual"] = min(metrics[name] for name in DUAL)
        return metrics

    def _draw(self, name: str, weights: Tensor, size: int) -> tuple[Tensor, ...]:
        """Two indices by `weights`, and two coins, for each of `size` sentences."""
        if not weights.any():
            self._empty.add(name)  # It keeps its place, so that all runs' inputs stack.
            weights = torch.ones_like(weights)
        key = stream_key(self._grammar.seed, f"evaluation/{name}")
        drawn = bits(key, 0, torch.arange(size), torch.arange(4))
        return (*pick(thresholds(weights), drawn[:, :2]).T, *(drawn[:, 2:] < 0).T)

    def _switched(
        self, name: str, noun: Tensor, adjective: Tensor, copula_first: Tensor, ask_place: Tensor
    ) -> dict[str, Tensor]:
        """The adjective stands in the noun's place, and the reverse."""
        by_place = self._grammar.sentences(adjective, noun, copula_first, ask_place)
        usual = self._grammar.sentences(noun, adjective, copula_first, ~ask_place)  # Same query.
        by_class = torch.cat([by_place[:, :-ANSWER], usual[:, -ANSWER:]], 1)
        return {f"{name}_in_context": by_place, f"{name}_in_weights": by_class}


def _weights(chosen: Tensor, count: int) -> Tensor:
    return torch.zeros(count).index_fill(0, chosen, 1)


def _accuracy(answers: Tensor, right: Tensor) -> float:
    return int((answers == right).all(1).sum()) / len(right)
