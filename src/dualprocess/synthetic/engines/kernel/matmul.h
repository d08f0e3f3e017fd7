// Matrix products for operands that fit in cache, so nothing is packed. With PAIRS, an element of
// either operand is two bf16 values that follow each other along the depth.
#pragma once
#include <algorithm>

#include "bfloat16.h"

// Element (i, j) is data[i * row + j * column].
struct Matrix {
  const float* data;
  int64_t row, column = 1;
  Matrix from(int64_t i, int64_t j) const { return {data + i * row + j * column, row, column}; }
  Matrix transposed() const { return {data, column, row}; }
};

// Memory that is needed next. A product fetches it into the second-level cache bit by bit.
struct Ahead {
  const float* data = nullptr;
  int64_t count = 0;
};

// A block is 6 rows of this many vectors: as many as the registers hold, 16 of them or 32.
constexpr int BLOCK_VECTORS = LANES == 16 ? 4 : 2;

// One block of the product, held in registers.
template <int ROWS, int VECTORS, bool PAIRS = false>
inline void block(int depth, Matrix a, Matrix b, Matrix start, float* out, int64_t stride,
                  Ahead ahead = {}) {
  for (int i = 0; i < ahead.count; i += 16) __builtin_prefetch(ahead.data + i, 0, 2);
  vec sum[ROWS][VECTORS];
#pragma GCC unroll 32
  for (int i = 0; i < ROWS; i++)
#pragma GCC unroll 4
    for (int j = 0; j < VECTORS; j++) sum[i][j] = load(start.data + i * start.row + j * LANES);
#pragma GCC unroll 4
  for (int k = 0; k < depth; k++) {
    vec right[VECTORS];
#pragma GCC unroll 4
    for (int j = 0; j < VECTORS; j++) right[j] = load(b.data + k * b.row + j * LANES);
#pragma GCC unroll 32
    for (int i = 0; i < ROWS; i++) {
      const float* element = a.data + i * a.row + k * a.column;
      vec left = PAIRS ? (vec)(uvec{} + load<uint32_t>(element)) : splat(*element);
#pragma GCC unroll 4
      for (int j = 0; j < VECTORS; j++)
        if constexpr (PAIRS) sum[i][j] = add_dots(sum[i][j], left, right[j]);
        else sum[i][j] += left * right[j];
    }
  }
#pragma GCC unroll 32
  for (int i = 0; i < ROWS; i++)
#pragma GCC unroll 4
    for (int j = 0; j < VECTORS; j++) store(out + i * stride + j * LANES, sum[i][j]);
}

template <int ROWS, bool PAIRS>
inline void band(int columns, int depth, Matrix a, Matrix b, Matrix start, float* out, Ahead& ahead) {
  alignas(64) static const float zeros[BLOCK_VECTORS * LANES] = {};
  auto first = [&](int j) { return start.data ? start.from(0, j) : Matrix{zeros, 0}; };
  for (int j = 0; j < columns; j += BLOCK_VECTORS * LANES) {
    const int vectors = std::min(BLOCK_VECTORS, (columns - j) / LANES);
    const Ahead now{ahead.data, std::min<int64_t>(ahead.count, 16 * BLOCK_VECTORS * LANES)};
    if (vectors == 4) block<ROWS, 4, PAIRS>(depth, a, b.from(0, j), first(j), out + j, columns, now);
    else if (vectors == 3) block<ROWS, 3, PAIRS>(depth, a, b.from(0, j), first(j), out + j, columns, now);
    else if (vectors == 2) block<ROWS, 2, PAIRS>(depth, a, b.from(0, j), first(j), out + j, columns, now);
    else block<ROWS, 1, PAIRS>(depth, a, b.from(0, j), first(j), out + j, columns, now);
    ahead = {ahead.data + now.count, ahead.count - now.count};
  }
}

// out[rows, columns] = start + a[rows, depth] b[depth, columns]. Only `a` may be transposed, and
// `columns` is a multiple of LANES. `start` is {bias, 0}, {out, columns} to add, or left out.
template <bool PAIRS = false>
__attribute__((noinline)) inline void matmul(int rows, int columns, int depth, Matrix a, Matrix b,
                                             float* out, Matrix start = {nullptr, 0},
                                             Ahead ahead = {}) {
  for (int i = 0; i < rows;) {
    int left = rows - i;
    int take = left >= 6 && left != 8 ? 6 : left >= 4 ? 4 : 1;
    Matrix part = a.from(i, 0), first = start.data ? start.from(i, 0) : start;
    float* to = out + int64_t(i) * columns;
    if (take == 6) band<6, PAIRS>(columns, depth, part, b, first, to, ahead);
    else if (take == 4) band<4, PAIRS>(columns, depth, part, b, first, to, ahead);
    else band<1, PAIRS>(columns, depth, part, b, first, to, ahead);
    i += take;
  }
}

// out[columns, rows], whose rows are `stride` apart, from in[rows, columns].
inline void transpose(int rows, int columns, const float* in, float* out, int stride) {
  for (int first = 0; first < rows; first += 16) {
    int last = first + 16 < rows ? first + 16 : rows;
    for (int j = 0; j < columns; j++)
      for (int i = first; i < last; i++) out[j * stride + i] = in[i * columns + j];
  }
}
