"""The synthetic task for a model and a training loop of your own."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ..common.errors import InputError
from ..common.settings import Settings
from . import lab_flags
from .config import MODEL_STD, Run, Shape
from .evaluation import Evaluation
from .tasks import Grammar

_IGNORED = -100
_SENTENCES_PER_PASS = 256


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
        """`input_ids` and `labels` for a masked model, each `[size, 7]`. A step fixes its batch."""
        sentences = self._grammar.batches(range(step, step + 1), size)[0]
        inputs = self._grammar.inputs(sentences, causal=False)
        sentences[:, : -Grammar.answers] = _IGNORED
        return {"input_ids": inputs, "labels": sentences}

    @torch.no_grad()
    def evaluate(self, model: Any, *, std: float = MODEL_STD, size: int = 500) -> dict[str, float]:
        """Every metric of a Hugging Face masked model with a tied output. It is left unchanged.

        `std` is the scale of the rows for `unseen_fresh`; `size`, the sentences in each set.
        """
        table = model.get_input_embeddings().weight
        if len(table) < self.table_size:
            raise InputError(f"the task needs {self.table_size} tokens; the model has {len(table)}")
        bias = getattr(model.get_output_embeddings(), "bias", None)
        bias = table.new_zeros(len(table)) if bias is None else bias

        def answer(inputs: Tensor) -> Tensor:
            parts = inputs[0].to(table.device).split(_SENTENCES_PER_PASS)
            best = [model(input_ids=ids).logits[:, -Grammar.answers :].argmax(-1) for ids in parts]
            return torch.cat(best)[None]

        modes = {module: module.training for module in model.modules()}
        true_table, true_bias = table.clone(), bias.clone()
        try:
            model.eval()
            evaluation = Evaluation([self._grammar], size, causal=False)
            return evaluation.metrics(answer, table[None], bias[None], [std])[0]
        finally:
            table.copy_(true_table)
            bias.copy_(true_bias)
            for module, training in modes.items():
                module.training = training

    @cached_property
    def _grammar(self) -> Grammar:
        return Grammar(vocab=self.vocab, alpha=self.alpha, ambiguity=self.ambiguity, seed=self.seed)
