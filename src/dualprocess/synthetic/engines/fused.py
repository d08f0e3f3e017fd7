"""The compiled engine with our own Triton kernels for the output layer and AdamW."""

from typing import Any

import torch
import triton
from torch import Tensor

from ..stack import BETA1, BETA2, EPS
from . import triton_kernels as kernels
from .compiled import CompiledEngine

_TILE = 64
_UPDATE_BLOCK = 2048


class TritonEngine(CompiledEngine):
    def _output_loss(self, hidden: Tensor, table: Tensor, bias: Tensor, targets: Tensor) -> Tensor:
        return _fused_output(hidden.float(), table, bias, targets, self.bfloat16)[0]

    def _update(self, state: Tensor, gradient: Tensor, rates: Tensor, forgets: Tensor) -> None:
        layout = self._stack.layout
        with torch.cuda.device_of(state):
            kernels.adamw[triton.cdiv(layout.size, _UPDATE_BLOCK), len(gradient)](
                *state,
                gradient.contiguous(),
                rates,
                forgets.view(torch.uint8),
                SIZE=layout.size,
                TOKENS=layout.rows,
                WIDTH=layout.width,
                BIAS=layout.offsets[1],
                BODY=layout.offsets[2],
                BETA1=BETA1,
                BETA2=BETA2,
                EPS=EPS,
                BLOCK=_UPDATE_BLOCK,
            )


@torch.library.custom_op("dualprocess::fused_output", mutates_args=())
def _fused_output(
    hidden: Tensor, table: Tensor, bias: Tensor, targets: Tensor, bfloat16: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Each run's loss, and its gradient by `hidden`, `table` and `bias`.

    `table` and `bias` are views of one flat buffer, so their runs lie equally far apart.
    """
    runs, answers, width = hidden.shape
    tokens = table.shape[1]
    _, d_hidden, d_table, d_bias = _outputs(hidden, table, bias)
    log_sums, losses = hidden.new_empty(runs, answers), hidden.new_empty(runs, answers)
    shared = (hidden.contiguous(), table, bias, targets.contiguous(), log_sums)
    sizes = {"ANSWERS": answers, "TOKENS": tokens, "WIDTH": width, "BLOCK": _TILE}
    sizes |= {"COLUMNS": max(triton.next_power_of_2(width), 16), "BFLOAT16": bfloat16}
    with torch.cuda.device_of(hidden):
        grid = triton.cdiv(answers, _TILE), runs
        kernels.loss_by_answer[grid](*shared, losses, d_hidden, table.stride(0), **sizes)
        grid = triton.cdiv(tokens, _TILE), runs
        kernels.gradient_by_token[grid](*shared, d_table, d_bias, table.stride(0), **sizes)
    return losses.mean(1), d_hidden, d_table, d_bias


def _outputs(hidden: Tensor, table: Tensor, bias: Tensor, *_: Any) -> tuple[Tensor, ...]:
    shapes = (hidden.shape[:1], hidden.shape, table.shape, bias.shape)
    return tuple(hidden.new_empty(shape) for shape in shapes)


def _remember(ctx: Any, inputs: Any, output: tuple[Tensor, ...]) -> None:
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*output[1:])


def _backward(ctx: Any, d_losses: Tensor, *_: Any) -> tuple[Tensor | None, ...]:
    d_hidden, d_table, d_bias = ctx.saved_tensors
    scale = d_losses[:, None, None]
    return d_hidden * scale, d_table * scale, d_bias * scale[:, 0], None, None


_fused_output.register_fake(_outputs)
_fused_output.register_autograd(_backward, setup_context=_remember)
