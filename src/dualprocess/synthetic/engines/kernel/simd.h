// Vector arithmetic and the counter-based draws, in the vector extensions of GCC and Clang.
#pragma once
#include <cmath>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#if defined(__AVX2__)
#include <immintrin.h>
#endif

#if defined(__AVX512F__)
constexpr int LANES = 16;
#elif defined(__AVX2__)
constexpr int LANES = 8;
#else
constexpr int LANES = 4;
#endif

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int32_t ivec __attribute__((vector_size(4 * LANES)));
typedef uint32_t uvec __attribute__((vector_size(4 * LANES)));

template <class V = vec, class T>
inline V load(const T* from) {
  V v;
  std::memcpy(&v, from, sizeof v);
  return v;
}
inline void store(float* to, vec v) { std::memcpy(to, &v, sizeof v); }
inline void add_to(float* to, vec v) { store(to, load(to) + v); }
inline vec splat(float x) { return x - vec{}; }
inline vec larger(vec a, vec b) { return a > b ? a : b; }  // b if either is NaN.

inline float total(vec v) {
  typedef float quad __attribute__((vector_size(16)));
  quad parts[LANES / 4];
  std::memcpy(parts, &v, sizeof v);
  quad sum = parts[0];
  for (int i = 1; i < LANES / 4; i++) sum += parts[i];
  return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

inline bool any(ivec mask) {
#if defined(__AVX512F__)
  return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask);
#elif defined(__AVX2__)
  return _mm256_movemask_ps((__m256)mask);
#else
  return mask[0] | mask[1] | mask[2] | mask[3];
#endif
}

inline vec root(vec v) {
  vec out;
  for (int i = 0; i < LANES; i++) out[i] = __builtin_sqrtf(v[i]);
  return out;
}

// Horner's rule, highest power first.
template <class... Rest>
inline vec polynomial(vec x, float first, Rest... rest) {
  vec sum = splat(first);
  ((sum = sum * x + rest), ...);
  return sum;
}

// exp(x) for x <= 0, to float precision. Below -87 it gives exp(-87).
inline vec exponential(vec x) {
  x = larger(splat(-87.f), x);
  const float magic = 12582912.f + 127;  // Rounds to a whole number, with the exponent's bias.
  vec shifted = x * 1.44269504f + magic;
  vec n = shifted - magic;
  vec r = x - n * 0.693359375f + n * 2.12194440e-4f;
  vec power = (vec)((uvec)shifted << 23);
  return power * polynomial(r, 1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, .5f, 1.f, 1.f);
}

inline vec logarithm(vec x) {
  ivec exponent = ((ivec)x - 0x3f3504f3) >> 23;  // Leaves a mantissa within a factor sqrt(2) of 1.
  vec mantissa = (vec)((uvec)x - ((uvec)exponent << 23));
  vec s = (mantissa - 1.f) / (mantissa + 1.f);
  return __builtin_convertvector(exponent, vec) * 0.693147181f +
         s * polynomial(s * s, 2.f / 9, 2.f / 7, 2.f / 5, 2.f / 3, 2.f);
}

// The exact GELU and its slope, through Abramowitz and Stegun's formula 7.1.26 (error 1.5e-7).
inline void gelu(vec x, vec& value, vec& slope) {
  vec bell = exponential(x * x * -.5f);
  vec t = 1.f / (1.f + larger(-x, x) * (0.3275911f * 0.707106781f));
  vec tail = .5f * bell * t *
             polynomial(t, 1.061405429f, -1.453152027f, 1.421413741f, -0.284496736f, 0.254829592f);
  vec cdf = x < 0.f ? tail : 1.f - tail;
  value = x * cdf;
  slope = cdf + x * bell * 0.398942280f;
}

// The hash of draws.py, on one word or a vector of them.
template <class T>
inline T mix(T x) {
  x = (x ^ (x >> 16)) * 0x7feb352du;
  x = (x ^ (x >> 15)) * 0x846ca68bu;
  return x ^ (x >> 16);
}

// A draw is mix(row(r) ^ column(c)).
struct Draws {
  uint32_t by_row, by_column;
  Draws(const uint32_t* key, uint32_t step)
      : by_row(mix(key[0] ^ step)), by_column(mix(key[1] ^ step)) {}
  uint32_t row(uint32_t r) const { return mix(by_row + r); }
  uint32_t column(uint32_t c) const { return mix(by_column + c); }
};

// From random bits to odd multiples of 2^-23 in (-1, 1).
inline vec symmetric(uvec bits) { return __builtin_convertvector(((ivec)bits >> 8) | 1, vec) * 0x1p-23f; }

// Turns those into normal values, by Giles's single-precision inverse error function. In one loop,
// each value's chain of steps would be too long for the processor to overlap it with the next.
inline void to_normal(int count, float* values, float scale, float* scratch) {
  for (int i = 0; i < count; i += LANES) {
    vec x = load(values + i);
    store(scratch + i, -logarithm((1.f - x) * (1.f + x)));
  }
  for (int i = 0; i < count; i += LANES) {
    vec w = load(scratch + i);
    vec ratio = polynomial(w - 2.5f, 2.81022636e-08f, 3.43273939e-07f, -3.5233877e-06f,
                           -4.39150654e-06f, 0.00021858087f, -0.00125372503f, -0.00417768164f,
                           0.246640727f, 1.50140941f);
    if (any(w >= 5.f)) {  // One value in 300 lies in the tails.
      vec tails = polynomial(root(w) - 3.f, -0.000200214257f, 0.000100950558f, 0.00134934322f,
                             -0.00367342844f, 0.00573950773f, -0.0076224613f, 0.00943887047f,
                             1.00167406f, 2.83297682f);
      ratio = w < 5.f ? ratio : tails;
    }
    store(values + i, ratio * load(values + i) * 1.41421356f * scale);
  }
}
