// The passes of a reset over float32 rows, each fused into one. They equal torch's bit for bit.

#include <cstdint>

#ifdef __SSE__
#include <xmmintrin.h>
#endif
#if defined(__AVX512F__) && !defined(__clang__)
#pragma GCC target("prefer-vector-width=512")
#endif

#define EACH_ROW _Pragma("omp parallel for num_threads(threads)") for (int64_t i = 0; i < count; i++)

// Writing past the cache is three times as fast, since the old values are never fetched.
template <typename Value>
static void stream(float* row, int64_t width, Value value) {
  int64_t j = 0;
#ifdef __SSE__
  for (; j < width && reinterpret_cast<uintptr_t>(row + j) % 16; j++) row[j] = value(j);
  for (; j + 16 <= width; j += 16) {
    alignas(64) float line[16];
#pragma omp simd
    for (int k = 0; k < 16; k++) line[k] = value(j + k);
    for (int k = 0; k < 16; k += 4) _mm_stream_ps(row + j + k, _mm_load_ps(line + k));
  }
#endif
  for (; j < width; j++) row[j] = value(j);
}

extern "C" {

// The end of `draws.bits`, then `draws._symmetric`.
void symmetric(int64_t threads, int64_t count, int64_t width, float* out, const uint32_t* by_row,
               const uint32_t* by_column) {
  EACH_ROW for (int64_t j = 0; j < width; j++) {
    uint32_t x = by_row[i] ^ by_column[j];
    x = (x ^ x >> 16) * 0x7FEB352Du;
    x = (x ^ x >> 15) * 0x846CA68Bu;
    out[i * width + j] = static_cast<float>(static_cast<int32_t>(x ^ x >> 16) >> 8 | 1) * 0x1p-23f;
  }
}

// Two factors, since torch rounds after each.
void store(int64_t threads, int64_t count, int64_t width, float* table, const int64_t* rows,
           const float* values, float first, float second) {
  EACH_ROW {
    const float* source = values + i * width;
    stream(table + rows[i] * width, width, [=](int64_t j) { return source[j] * first * second; });
  }
}

void fill(int64_t threads, int64_t count, int64_t width, float* table, const int64_t* rows,
          float value) {
  EACH_ROW stream(table + rows[i] * width, width, [=](int64_t) { return value; });
}

void raise_to_squares(int64_t threads, int64_t count, int64_t width, float* moment,
                      const int64_t* rows, const float* grad, float unscale, float share,
                      float past) {
  EACH_ROW {
    int64_t start = rows[i] * width, ahead = rows[i + 2 < count ? i + 2 : i] * width;
    for (int64_t j = 0; j < width; j += 16) {
      __builtin_prefetch(grad + ahead + j, 0, 2);
      __builtin_prefetch(moment + ahead + j, 0, 2);
    }
    for (int64_t j = start; j < start + width; j++) {
      float seen = grad[j] * unscale, floor = seen * seen * share;
      if (past > 0) moment[j] = moment[j] * past + floor;
      else if (floor > moment[j]) moment[j] = floor;
    }
  }
}
}
