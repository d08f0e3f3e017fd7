// Dot products of bf16 values, summed in float32. A lane of a `vec` then holds a pair of values.
#pragma once
#include "simd.h"

#if defined(__AVX512BF16__)
constexpr bool HAS_BFLOAT16 = true;

inline vec add_dots(vec sum, vec a, vec b) { return _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b); }

// Rounds 2 * LANES values, and pairs each with its neighbour.
inline vec pair_neighbours(vec first, vec second) { return (vec)_mm512_cvtne2ps_pbh(second, first); }

// Rounds them, and pairs each of `first` with that of `second` in the same lane.
inline vec pair_lanes(vec first, vec second) {
  const uvec lane = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const uvec order = lane | (lane + LANES) << 16;
  return (vec)_mm512_permutexvar_epi16((__m512i)order, (__m512i)pair_neighbours(first, second));
}

// The first `count` values, and zeros past them. `count` may be anything.
inline vec load_first(const float* from, int count) {
  return _mm512_maskz_loadu_ps(count >= LANES ? 0xffff : count > 0 ? (1 << count) - 1 : 0, from);
}

// exp(x) for x <= 0, to one part in 10,000. bf16 keeps one in 256.
inline vec rough_exponential(vec x) {
  vec power = larger(splat(-126.f), x * 1.44269504f);
  vec fraction = _mm512_reduce_ps(power, _MM_FROUND_TO_NEG_INF);
  return _mm512_scalef_ps(polynomial(fraction, 0.07802452f, 0.22606716f, 0.69583356f, 0.99992522f), power);
}

// Intel's processors have these instructions too, but are slower with them than without.
inline bool bfloat16_is_faster() { return __builtin_cpu_is("amd"); }
#else
constexpr bool HAS_BFLOAT16 = false;

// Only discarded branches name these.
vec add_dots(vec, vec, vec), pair_neighbours(vec, vec), pair_lanes(vec, vec);
vec load_first(const float*, int), rough_exponential(vec);

inline bool bfloat16_is_faster() { return false; }
#endif

inline vec first_of(vec pairs) { return (vec)((uvec)pairs << 16); }
inline vec second_of(vec pairs) { return (vec)((uvec)pairs & 0xffff0000); }
