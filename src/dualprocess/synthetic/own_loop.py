"""The synthetic task for a model and a training loop of your own."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..common.errors import InputError
from ..common.settings import Settings
from . import lab_flags
from .evaluation import Evaluation
from .own_model import is_causal, logits_of, table_and_bias
from .run import MODEL_STD, Run, Shape
from .tasks import Grammar

_IGNORED = -100
_SENTENCES_PER_PASS, _TRIAL_SENTENCES = 256, 64
_Logits = Callable[[Tensor], Tensor]


class _Convention(NamedTuple):
    """How a model was taught to answer."""

    sees_answer: bool
    """Whether it reads the answer so far. If not, it reads masks."""
    is_early: bool
    """Whether each position predicts the token after it, with no start token before them."""

    def logits(self, model: _Logits, inputs: Tensor) -> Tensor:
        """Those of the answer, from the lab's inputs."""
        scores = model(inputs.roll(-1, 1) if self.sees_answer and self.is_early else inputs)
        return (scores[:, :-1] if self.is_early else scores)[:, -Grammar.answers :]


_CONVENTIONS = [_Convention(*flags) for flags in product([False, True], repeat=2)]


@dataclass(frozen=True, kw_only=True)
class Task(Settings):
    """The paper's noun/adjective task. With the same settings, the lab sees the same sentences."""

    vocab: int = lab_flags.vocab(Shape.vocab)
    alpha: float = lab_flags.alpha(Run.alpha)
    ambiguity: float = lab_flags.ambiguity(Run.ambiguity)
    seed: int = lab_flags.seed(Run.seed)

    def __post_init__(self) -> None:
        super().__post_init__()
        lab_flags.check_vocab(self.vocab)

    @property
    def table_size(self) -> int:
        """The `vocab_size` that a model needs. No id is padding."""
        return self._grammar.tokens

    def keep(self, top: int = 0) -> list[int]:
        """Ids to spare: the copula, the mask and the `top` commonest tokens of each class."""
        lab_flags.check_keep_top(top, self.vocab)
        return self._grammar.keep(top)

    def batch(self, step: int, size: int) -> dict[str, Tensor]:
        """`input_ids` and `labels` with masks for the answer, each `[size, 7]`.

        A step fixes its batch.
        """
        sentences = self._grammar.batches(range(step, step + 1), size)[0]
        inputs = self._grammar.inputs(sentences, causal=False)
        sentences[:, : -Grammar.answers] = _IGNORED
        return {"input_ids": inputs, "labels": sentences}

    @torch.no_grad()
    def evaluate(self, model: Any, *, std: float = MODEL_STD, size: int = 500) -> dict[str, float]:
        """Every metric of a module that maps ids to logits. It is left unchanged.

        A causal model may have been trained in several ways, and is read in the one that gives
        training sentences the lowest loss. `std` is the scale of the rows for `unseen_fresh`;
        `size`, the sentences in each set.
        """
        table, bias = table_and_bias(model, self.table_size)
        if table is None or len(table) < self.table_size:
            has = "no nn.Embedding that large" if table is None else len(table)
            raise InputError(f"the task needs {self.table_size} tokens; the model has {has}")
        bias = table.new_zeros(len(table)) if bias is None else bias

        def logits(ids: Tensor) -> Tensor:
            return logits_of(model, ids.to(table.device))

        def answer(inputs: Tensor) -> Tensor:
            parts = inputs[0].split(_SENTENCES_PER_PASS)
            return torch.cat([convention.logits(logits, ids).argmax(-1) for ids in parts])[None]

        modes = {module: module.training for module in model.modules()}
        true_table, true_bias = table.clone(), bias.clone()
        try:
            model.eval()
            convention = self._convention(logits)
            evaluation = Evaluation([self._grammar], size, causal=convention.sees_answer)
            return evaluation.metrics(answer, table[None], bias[None], [std])[0]
        finally:
            table.copy_(true_table)
            bias.copy_(true_bias)
            for module, training in modes.items():
                module.training = training

    def _convention(self, logits: _Logits) -> _Convention:
        sentences = self._grammar.batches(range(1), _TRIAL_SENTENCES)[0]
        if logits(sentences).shape[1] < Grammar.length or not is_causal(logits, sentences):
            return _CONVENTIONS[0]

        def loss(convention: _Convention) -> float:
            inputs = self._grammar.inputs(sentences, causal=convention.sees_answer)
            scores = convention.logits(logits, inputs).float().cpu()
            return float(F.cross_entropy(scores.mT, sentences[:, -Grammar.answers :]))

        return min(_CONVENTIONS, key=loss)

    @cached_property
    def _grammar(self) -> Grammar:
        return Grammar(vocab=self.vocab, alpha=self.alpha, ambiguity=self.ambiguity, seed=self.seed)
