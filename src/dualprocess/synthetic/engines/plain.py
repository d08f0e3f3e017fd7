"""The reference engine: eager PyTorch in float32, on any device."""

import torch
from torch import Tensor

from ...common.draws import normal
from ...common.tiles import tile_size
from ..model import Dropout, hidden_states, logits, output_loss
from ..stack import BETA1, BETA2, EPS, STATE, Stack, Work, cleared_state


class PlainEngine:
    """The engine in eager PyTorch, against which the others are tested.

    `together` says whether all runs go through each operation at once. By default they do except on
    the CPU, where one run at a time stays in cache, and its rounding cannot depend on the other
    runs.
    """

    def __init__(self, stack: Stack, *, together: bool | None = None) -> None:
        self._stack = stack
        if together is None:
            together = stack.device.type != "cpu"
        size = len(stack.runs) if together else 1
        self._groups = [slice(start, start + size) for start in range(0, len(stack.runs), size)]
        cleared = torch.tensor([cleared_state(reset) for reset in stack.resets])
        self._clears = (torch.arange(len(STATE))[:, None] < cleared).to(stack.device)
        self._reset_std = torch.tensor([r.reset_std for r in stack.resets], device=stack.device)
        self._spare_std = torch.tensor(stack.spare_stds, device=stack.device)
        self._reset_bias = torch.tensor([r.reset_bias for r in stack.resets], device=stack.device)
        restarts = [reset.restart_optimizer for reset in stack.resets]
        self._restarts = torch.tensor(restarts, device=stack.device)

    def train(self, work: Work) -> Tensor:
        stack = self._stack
        losses = torch.empty(work.inputs.shape[:2], device=stack.device)
        steps = torch.arange(
            work.steps.start, work.steps.stop, dtype=torch.int32, device=stack.device
        )
        for runs in self._groups:
            due = [run.method.resets(work.steps.stop) for run in stack.runs[runs]]
            for index, step in enumerate(work.steps):
                if any(step in resets for resets in due):  # Known on the host, so nothing waits.
                    self._reset(runs, steps[index], work.resets[runs, index])
                if stack.layout.spare:
                    self._redraw_spare(runs, steps[index])
                batch = work.inputs[runs, index], work.targets[runs, index]
                losses[runs, index] = self._step(
                    runs, steps[index], *batch, work.rates[runs, index]
                )
        return losses

    @torch.no_grad()
    def predict(self, weights: Tensor, inputs: Tensor) -> Tensor:
        stack, inputs = self._stack, inputs.to(weights.device)
        answers = torch.empty_like(inputs[..., : stack.layout.answers])
        for runs in self._groups:
            w = stack.layout.views(weights[runs])
            size = tile_size(stack.layout.answers * w["bias"].numel(), stack.device)
            for part, out in zip(
                inputs[runs].split(size, 1), answers[runs].split(size, 1), strict=True
            ):
                hidden = hidden_states(w, part, stack.layout, None)
                out.copy_(logits(hidden, w["table"], w["bias"]).argmax(-1).view(out.shape))
        return answers

    def _reset(self, runs: slice, step: Tensor, due: Tensor) -> None:
        """What `Forgetting` does, for the runs that are `due`."""
        stack = self._stack
        views = stack.layout.views(stack.state[:, runs])
        table, bias = views["table"], views["bias"]
        rows = stack.forgets[runs] & due[:, None]
        ids = torch.arange(stack.layout.rows, device=stack.device)
        drawn = normal(stack.reset_keys[runs], step, ids, stack.layout.width)
        cleared = rows & self._clears[:, runs, None]
        table[1:].masked_fill_(cleared[1:, ..., None], 0)
        table[0] = torch.where(rows[..., None], drawn * self._reset_std[runs, None, None], table[0])
        bias.masked_fill_(cleared & self._reset_bias[runs, None], 0)
        stack.state[1:, runs].masked_fill_((due & self._restarts[runs])[:, None], 0)

    def _redraw_spare(self, runs: slice, step: Tensor) -> None:
        """Redraw the rows of the aliases.

        Their optimizer state stays: what it does to them is never trained on.
        """
        stack, first = self._stack, self._stack.layout.first_spare
        views = stack.layout.views(stack.weights[runs])
        ids = torch.arange(first, stack.layout.rows, device=stack.device)
        drawn = normal(stack.reset_keys[runs], step, ids, stack.layout.width)
        views["table"][:, first:] = drawn * self._spare_std[runs, None, None]
        views["bias"][:, first:] = 0

    def _step(
        self, runs: slice, step: Tensor, inputs: Tensor, targets: Tensor, rates: Tensor
    ) -> Tensor:
        stack = self._stack
        weights = stack.weights[runs].detach().requires_grad_()
        with torch.enable_grad():
            losses = self._losses(weights, inputs, targets, stack.dropout_keys[runs], step)
            (gradient,) = torch.autograd.grad(losses.sum(), weights)
        self._update(stack.state[:, runs], gradient, rates, stack.forgets[runs])
        return losses.detach()

    def _losses(
        self, weights: Tensor, inputs: Tensor, targets: Tensor, keys: Tensor, step: Tensor
    ) -> Tensor:
        layout = self._stack.layout
        w = layout.views(weights)
        hidden = hidden_states(w, inputs, layout, Dropout(layout, keys, step))
        return self._output_loss(hidden, w["table"], w["bias"], targets)

    def _output_loss(self, hidden: Tensor, table: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
        return output_loss(hidden, table, bias, targets)

    def _update(self, state: Tensor, gradient: Tensor, rates: Tensor, forgets: Tensor) -> None:
        """AdamW on the table, the output bias and the body, which count their steps apart."""
        layout = self._stack.layout
        spans = [(0, layout.rows * layout.width), (layout.offsets[1], layout.rows)]
        spans.append((layout.offsets[2], layout.size - layout.offsets[2]))
        for part, (start, length) in enumerate(spans):
            rows = layout.rows if part < 2 else 1
            weight, mean, square = state.narrow(-1, start, length).unflatten(-1, (rows, -1))
            grad = gradient.narrow(-1, start, length).unflatten(-1, (rows, -1))
            decay, step_size, correction, share, past = rates[:, part, :, None, None].unbind(1)
            squared = grad.square()
            if part < 2:
                floor = squared * share
                bounded = torch.where(past == 0, square.maximum(floor), square * past + floor)
                square.copy_(torch.where(forgets[..., None], bounded, square))
            mean.lerp_(grad, 1 - BETA1)
            square.lerp_(squared, 1 - BETA2)
            scale = square.sqrt().mul_(correction).add_(EPS)
            weight.mul_(decay).addcdiv_(mean * step_size, scale, value=-1)
