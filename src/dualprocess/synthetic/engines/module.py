"""The plain engine, with a user's module in place of the lab's BERT."""

from copy import deepcopy

import torch
import torch.nn.functional as F
from torch import Tensor

from ...common.draws import stream_seed
from ..own_model import logits_of, seeded
from ..stack import Stack
from .plain import PlainEngine

_SENTENCES_PER_PASS = 256


class ModuleEngine(PlainEngine):
    """The engine for a user's model.

    One module serves every run: each call lends it that run's weights.
    """

    def __init__(self, stack: Stack) -> None:
        super().__init__(stack, together=False)
        assert stack.layout.module is not None
        self._module = deepcopy(stack.layout.module).to(stack.device)
        trained = {name for name, p in self._module.named_parameters() if p.requires_grad}
        self._untrained = [ours for ours, name in stack.layout.names.items() if name not in trained]

    @torch.no_grad()
    def predict(self, weights: Tensor, inputs: Tensor) -> Tensor:
        self._module.eval()
        answers = []
        for flat, asked in zip(weights, inputs.to(weights.device), strict=True):
            views = self._stack.layout.views(flat)
            parts = asked.split(_SENTENCES_PER_PASS)
            answers.append(torch.cat([self._logits(views, ids).argmax(-1) for ids in parts]))
        return torch.stack(answers)

    def _step(
        self, runs: slice, step: Tensor, inputs: Tensor, targets: Tensor, rates: Tensor
    ) -> Tensor:
        """Train one step.

        Buffers and frozen weights become what the forward pass left, whatever AdamW did.
        """
        stack = self._stack
        views = stack.layout.views(stack.weights[runs.start])
        self._held = {name: views[name].clone() for name in self._untrained}
        self._module.train()
        with seeded(stream_seed(stack.runs[runs.start].seed, f"dropout/{int(step)}"), stack.device):
            losses = super()._step(runs, step, inputs, targets, rates)
        for name, held in self._held.items():
            views[name].copy_(held)
        return losses

    def _losses(
        self, weights: Tensor, inputs: Tensor, targets: Tensor, keys: Tensor, step: Tensor
    ) -> Tensor:
        scores = self._logits(self._stack.layout.views(weights[0]) | self._held, inputs[0])
        return F.cross_entropy(scores.flatten(0, 1), targets[0])[None]

    def _logits(self, views: dict[str, Tensor], ids: Tensor) -> Tensor:
        layout = self._stack.layout
        weights = {name: views[ours] for ours, name in layout.names.items()}
        return logits_of(self._module, ids, weights)[:, -layout.answers :]
