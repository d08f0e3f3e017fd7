"""Triton kernels for the output layer and AdamW. The second axis of each grid is the run.

The two output kernels each compute the scores a tile at a time, so the logits never reach memory.
WIDTH is the model's width, and COLUMNS the power of two that holds it.
"""

import triton
import triton.language as tl
from triton.language import constexpr, tensor


@triton.jit
def _rows(base: tensor, rows: tensor, count: int, WIDTH: constexpr, COLUMNS: constexpr) -> tuple:
    """Pointers to some rows of a `[count, WIDTH]` matrix, and which of them exist."""
    columns = tl.arange(0, COLUMNS)[None, :]
    return base + rows[:, None] * WIDTH + columns, (rows[:, None] < count) & (columns < WIDTH)


@triton.jit
def _load(base: tensor, rows: tensor, count: int, WIDTH: constexpr, COLUMNS: constexpr) -> tensor:
    pointers, valid = _rows(base, rows, count, WIDTH, COLUMNS)
    return tl.load(pointers, mask=valid, other=0.0)


@triton.jit
def _product(left: tensor, right: tensor, BFLOAT16: constexpr) -> tensor:
    if BFLOAT16:
        return tl.dot(left.to(tl.bfloat16), right.to(tl.bfloat16))
    else:
        return tl.dot(left, right, input_precision="ieee")


@triton.jit
def loss_by_answer(
    hidden: tensor,
    table: tensor,
    bias: tensor,
    targets: tensor,
    log_sums: tensor,
    losses: tensor,
    d_hidden: tensor,
    run_stride: int,
    ANSWERS: constexpr,
    TOKENS: constexpr,
    WIDTH: constexpr,
    COLUMNS: constexpr,
    BLOCK: constexpr,
    BFLOAT16: constexpr,
) -> None:
    """For a block of answers: the log of the softmax's sum, the loss and the hidden gradient."""
    run = tl.program_id(1).to(tl.int64)
    table += run * run_stride
    bias += run * run_stride
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    states = _load(hidden + run * ANSWERS * WIDTH, rows, ANSWERS, WIDTH, COLUMNS)
    wanted = tl.load(targets + run * ANSWERS + rows, mask=rows < ANSWERS, other=0)
    top = tl.full([BLOCK], float("-inf"), tl.float32)
    others, right = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK], tl.float32)
    pull = tl.zeros([BLOCK, COLUMNS], tl.float32)
    for first in range(0, TOKENS, BLOCK):
        tokens = first + tl.arange(0, BLOCK)
        vectors = _load(table, tokens, TOKENS, WIDTH, COLUMNS)
        offsets = tl.load(bias + tokens, mask=tokens < TOKENS, other=float("-inf"))
        scores = _product(states, tl.trans(vectors), BFLOAT16) + offsets[None, :]
        hit = tokens[None, :] == wanted[:, None]
        right += tl.sum(tl.where(hit, scores, 0.0), 1)
        raised = tl.maximum(top, tl.max(scores, 1))
        shrink = tl.exp(top - raised)
        # The target's own term is kept apart, so a confident answer loses no digits to 1 - p.
        exps = tl.where(hit, 0.0, tl.exp(scores - raised[:, None]))
        others = others * shrink + tl.sum(exps, 1)
        pull = pull * shrink[:, None] + _product(exps, vectors, BFLOAT16)
        top = raised
    total = others + tl.exp(right - top)
    log_sum = top + tl.log(total)
    tl.store(log_sums + run * ANSWERS + rows, log_sum, mask=rows < ANSWERS)
    tl.store(losses + run * ANSWERS + rows, log_sum - right, mask=rows < ANSWERS)
    pull -= others[:, None] * _load(table, wanted, TOKENS, WIDTH, COLUMNS)
    pointers, valid = _rows(d_hidden + run * ANSWERS * WIDTH, rows, ANSWERS, WIDTH, COLUMNS)
    tl.store(pointers, pull / (total[:, None] * ANSWERS), mask=valid)


@triton.jit
def gradient_by_token(
    hidden: tensor,
    table: tensor,
    bias: tensor,
    targets: tensor,
    log_sums: tensor,
    d_table: tensor,
    d_bias: tensor,
    run_stride: int,
    ANSWERS: constexpr,
    TOKENS: constexpr,
    WIDTH: constexpr,
    COLUMNS: constexpr,
    BLOCK: constexpr,
    BFLOAT16: constexpr,
) -> None:
    """For a block of tokens: the gradient of the mean loss by their rows and biases."""
    run = tl.program_id(1).to(tl.int64)
    tokens = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    vectors = _load(table + run * run_stride, tokens, TOKENS, WIDTH, COLUMNS)
    offsets = tl.load(bias + run * run_stride + tokens, mask=tokens < TOKENS, other=float("-inf"))
    d_vectors, d_offsets = tl.zeros([BLOCK, COLUMNS], tl.float32), tl.zeros([BLOCK], tl.float32)
    for first in range(0, ANSWERS, BLOCK):
        rows = first + tl.arange(0, BLOCK)
        states = _load(hidden + run * ANSWERS * WIDTH, rows, ANSWERS, WIDTH, COLUMNS)
        wanted = tl.load(targets + run * ANSWERS + rows, mask=rows < ANSWERS, other=-1)
        log_sum = tl.load(log_sums + run * ANSWERS + rows, mask=rows < ANSWERS, other=float("inf"))
        scores = _product(vectors, tl.trans(states), BFLOAT16) + offsets[:, None]
        hit = tl.where(tokens[:, None] == wanted[None, :], 1.0, 0.0)
        d_scores = tl.exp(scores - log_sum[None, :]) - hit
        d_vectors += _product(d_scores, states, BFLOAT16)
        d_offsets += tl.sum(d_scores, 1)
    pointers, valid = _rows(d_table + run * TOKENS * WIDTH, tokens, TOKENS, WIDTH, COLUMNS)
    tl.store(pointers, d_vectors / ANSWERS, mask=valid)
    tl.store(d_bias + run * TOKENS + tokens, d_offsets / ANSWERS, mask=tokens < TOKENS)


@triton.jit
def adamw(
    weights: tensor,
    means: tensor,
    squares: tensor,
    gradients: tensor,
    rates: tensor,
    forgets: tensor,
    SIZE: constexpr,
    TOKENS: constexpr,
    WIDTH: constexpr,
    BIAS: constexpr,
    BODY: constexpr,
    BETA1: constexpr,
    BETA2: constexpr,
    EPS: constexpr,
    BLOCK: constexpr,
) -> None:
    """One pass over the flat buffers. BIAS and BODY are where those parts begin."""
    run = tl.program_id(1).to(tl.int64)
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    at, valid = run * SIZE + index, index < SIZE
    rate = rates + run * 12 + tl.where(index < BIAS, 0, tl.where(index < BODY, 4, 8))
    token = tl.where(index < BIAS, index // WIDTH, index - BIAS)
    floor = tl.load(rate + 3) * tl.load(
        forgets + run * TOKENS + token, mask=token < TOKENS, other=0
    )
    gradient = tl.load(gradients + at, mask=valid, other=0.0)
    mean = tl.load(means + at, mask=valid, other=0.0)
    square = tl.maximum(tl.load(squares + at, mask=valid, other=0.0), floor * gradient * gradient)
    mean += (gradient - mean) * (1 - BETA1)
    square += (gradient * gradient - square) * (1 - BETA2)
    change = mean * tl.load(rate + 1) / (tl.sqrt(square) * tl.load(rate + 2) + EPS)
    weight = tl.load(weights + at, mask=valid, other=0.0)
    tl.store(weights + at, weight * tl.load(rate) - change, mask=valid)
    tl.store(means + at, mean, mask=valid)
    tl.store(squares + at, square, mask=valid)
