// Products of float32 matrices, in float32 or after rounding both to bf16.
#pragma once
#include "matmul.h"
#include "memory.h"

// A thread's way to multiply. Rounding happens on the way in, at a few percent of a product's cost.
class Products {
  float *left = nullptr, *right = nullptr;

 public:
  const bool bfloat16;

  // No matrix that it is given has more than `most` values.
  Products(Memory& memory, bool bfloat16, int64_t most) : bfloat16(bfloat16) {
    if (bfloat16) left = memory.take(most), right = memory.take(most);
  }

  // As `matmul`. A transposed `a` has a multiple of LANES rows.
  void operator()(int rows, int columns, int depth, Matrix a, Matrix b, float* out,
                  Matrix start = {nullptr, 0}, Ahead ahead = {}) const {
    if (!bfloat16) return matmul(rows, columns, depth, a, b, out, start, ahead);
    if constexpr (HAS_BFLOAT16) {
      a = a.column == 1 ? pair_columns(rows, depth, a, left)
                        : pair_rows(depth, rows, a.transposed(), left).transposed();
      of_pairs(rows, columns, depth, a, b, out, start, ahead);
    }
  }

  // In bf16, with an `a` that is in pairs along its depth already.
  void of_pairs(int rows, int columns, int depth, Matrix a, Matrix b, float* out, Matrix start, Ahead ahead) const {
    if constexpr (HAS_BFLOAT16)
      matmul<true>(rows, columns, (depth + 1) / 2, a, pair_rows(depth, columns, b, right), out, start, ahead);
  }

 private:
  // [rows, columns / 2]. Here and below, an odd one out is paired with zero.
  static Matrix pair_columns(int rows, int columns, Matrix x, float* to) {
    const int stride = (columns + 2 * LANES - 1) / (2 * LANES) * LANES;
    if constexpr (HAS_BFLOAT16)
      for (int j = 0; j < columns; j += 2 * LANES)
        for (int i = 0; i < rows; i++) {
          const float* from = x.from(i, j).data;
          store(to + i * stride + j / 2,
                pair_neighbours(load_first(from, columns - j), load_first(from + LANES, columns - j - LANES)));
        }
    return {to, stride};
  }

  // [rows / 2, columns].
  static Matrix pair_rows(int rows, int columns, Matrix x, float* to) {
    if constexpr (HAS_BFLOAT16)
      for (int i = 0; i < rows; i += 2)
        for (int j = 0; j < columns; j += LANES) {
          const float* from = x.from(i, j).data;
          store(to + i / 2 * columns + j, pair_lanes(load(from), i + 1 < rows ? load(from + x.row) : vec{}));
        }
    return {to, columns};
  }
};
