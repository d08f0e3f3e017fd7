// Dropout, layer norm, GELU and attention, forward and backward.
#pragma once
#include <algorithm>

#include "model.h"
#include "products.h"
#include "team.h"

// The masks of model.py for one shard. They are hashed again in the backward pass, never stored.
struct Dropout {
  int32_t threshold = 0;
  float scale = 0;  // 0 turns dropout off.
  uint32_t rows[SHARD_TOKENS];
  const uint32_t* columns = nullptr;

  vec apply(vec x, int token, int column) const {
    if (!scale) return x;
    ivec drawn = (ivec)mix(load<uvec>(columns + column) ^ rows[token]);
    return drawn >= threshold ? x * scale : vec{};
  }
  float factor(int token, int column) const {
    if (!scale) return 1;
    return (int32_t(mix(columns[column] ^ rows[token])) >= threshold) * scale;
  }
};

// The token, within its shard, of row `row` among the last `queries` positions of each sentence.
inline int token_of(int row, int queries) {
  return queries == LENGTH ? row : row / ANSWER * LENGTH + LENGTH - ANSWER + row % ANSWER;
}

struct Norm {
  int width;
  float *unit, *inverse, *out;  // The caller writes the input to `unit`.

  Norm(Memory& memory, int width)
      : width(width),
        unit(memory.take(SHARD_TOKENS * width)),
        inverse(memory.take(SHARD_TOKENS)),
        out(memory.take(SHARD_TOKENS * width)) {}

  void forward(int rows, const float* scale, const float* shift) {
    const int width = this->width;
    for (int r = 0; r < rows; r++) {  // Two loops, so that rows overlap in the pipeline.
      float* x = unit + r * width;
      vec sum{}, squares{};
      for (int c = 0; c < width; c += LANES) sum += load(x + c);
      float mean = total(sum) * (1.f / width);
      for (int c = 0; c < width; c += LANES) {
        vec centred = load(x + c) - mean;
        store(x + c, centred);
        squares += centred * centred;
      }
      inverse[r] = 1 / std::sqrt(total(squares) * (1.f / width) + 1e-12f);
    }
    for (int r = 0; r < rows; r++) {
      float *x = unit + r * width, *y = out + r * width, factor = inverse[r];
      for (int c = 0; c < width; c += LANES) {
        vec value = load(x + c) * factor;
        store(x + c, value);
        store(y + c, value * load(scale + c) + load(shift + c));
      }
    }
  }

  // Turns `grad` from the output's gradient into the input's.
  void backward(int rows, float* grad, const float* scale, float* d_scale, float* d_shift) const {
    const int width = this->width;
    std::fill_n(d_scale, width, 0.f);
    std::fill_n(d_shift, width, 0.f);
    for (int r = 0; r < rows; r++) {
      float *g = grad + r * width, *x = unit + r * width, factor = inverse[r];
      vec sum{}, along{};
      for (int c = 0; c < width; c += LANES) {
        vec d = load(g + c), value = load(x + c);
        add_to(d_scale + c, d * value);
        add_to(d_shift + c, d);
        d *= load(scale + c);
        store(g + c, d);
        sum += d;
        along += d * value;
      }
      float mean = total(sum) * (1.f / width), slope = total(along) * (1.f / width);
      for (int c = 0; c < width; c += LANES)
        store(g + c, (load(g + c) - mean - load(x + c) * slope) * factor);
    }
  }
};

inline void gelu_in_place(int count, float* x, float* slopes) {
  for (int i = 0; i < count; i += LANES) {
    vec value, slope;
    gelu(load(x + i), value, slope);
    store(x + i, value);
    store(slopes + i, slope);
  }
}

inline void multiply(int count, float* x, const float* by) {
  for (int i = 0; i < count; i += LANES) store(x + i, load(x + i) * load(by + i));
}

// Attention over one sentence, whose keys or values take a register each.
struct Attention {
  static constexpr int SLOTS = (LENGTH + 3) / 4 * 4;  // A query's weights, padded.
  static_assert(SLOTS >= LENGTH);
  int width, heads, size, queries;
  bool causal;
  float *qkv, *weights, *dropped, *out;

  Attention(Memory& memory, const Model& model, int queries)
      : width(model.width),
        heads(model.heads),
        size(width / heads),
        queries(queries),
        causal(model.causal),
        qkv(memory.take(SHARD_TOKENS * 3 * width)),
        weights(memory.take(SHARD_TOKENS * heads * SLOTS + LANES)),
        dropped(memory.take(SHARD_TOKENS * heads * SLOTS)),
        out(memory.take(SHARD_TOKENS * width)) {}

  void forward(int sentences, const Dropout& dropout, int site) {
    const int rows = sentences * queries, stride = 3 * width;
    const float scale = 1 / std::sqrt(float(size));
    for (int r = 0; r < rows; r++)
      for (int h = 0, token = token_of(r, queries); h < heads; h++) {
        float* w = weights + (r * heads + h) * SLOTS;
        dots(qkv + token * stride + h * size, part(qkv, token / LENGTH, 1, h), w);
        float top = *std::max_element(w, w + visible(token));
        for (int k = 0; k < LENGTH; k++) w[k] = std::min((w[k] - top) * scale, 0.f);
        std::fill(w + LENGTH, w + SLOTS, 0.f);
      }
    const int count = rows * heads * SLOTS;
    std::fill_n(weights + count, LANES, 0.f);
    for (int i = 0; i < count; i += LANES) store(weights + i, exponential(load(weights + i)));
    for (int r = 0; r < rows; r++)
      for (int h = 0, token = token_of(r, queries); h < heads; h++) {
        float *w = weights + (r * heads + h) * SLOTS, *kept = dropped + (w - weights), sum = 0;
        for (int k = visible(token); k < LENGTH; k++) w[k] = 0;
        for (int k = 0; k < LENGTH; k++) sum += w[k];
        for (int k = 0; k < LENGTH; k++) {
          w[k] *= 1 / sum;
          kept[k] = w[k] * dropout.factor(token, site + h * LENGTH + k);
        }
      }
    for (int s = 0; s < sentences; s++)
      for (int h = 0; h < heads; h++)
        combine(queries, LENGTH, {dropped + (s * queries * heads + h) * SLOTS, heads * SLOTS},
                {part(qkv, s, 2, h), stride}, out + s * queries * width + h * size, width);
  }

  // Overwrites `weights` with the gradient of the scores.
  void backward(int sentences, const float* d_out, float* d_qkv) {
    const int stride = 3 * width, slots = heads * SLOTS, skipped = (LENGTH - queries) * stride;
    const float scale = 1 / std::sqrt(float(size));
    for (int r = 0; r < sentences * queries; r++)
      for (int h = 0, sentence = token_of(r, queries) / LENGTH; h < heads; h++) {
        float *w = weights + (r * heads + h) * SLOTS, *kept = dropped + (w - weights);
        float d[LENGTH], mean = 0;
        dots(d_out + r * width + h * size, part(qkv, sentence, 2, h), d);
        for (int k = 0; k < LENGTH; k++) mean += d[k] *= kept[k];
        for (int k = 0; k < LENGTH; k++) w[k] = (d[k] - w[k] * mean) * scale;
      }
    for (int s = 0; s < sentences; s++)
      for (int h = 0; h < heads; h++) {
        const int first = s * queries * slots + h * SLOTS;
        for (int k = 0; k < LENGTH - queries; k++) std::fill_n(part(d_qkv, s, 0, h) + k * stride, size, 0.f);
        combine(queries, LENGTH, {weights + first, slots}, {part(qkv, s, 1, h), stride},
                part(d_qkv, s, 0, h) + skipped, stride);
        combine(LENGTH, queries, {weights + first, 1, slots}, {part(qkv, s, 0, h) + skipped, stride},
                part(d_qkv, s, 1, h), stride);
        combine(LENGTH, queries, {dropped + first, 1, slots},
                {d_out + s * queries * width + h * size, width}, part(d_qkv, s, 2, h), stride);
      }
  }

 private:
  int visible(int token) const { return causal ? token % LENGTH + 1 : LENGTH; }

  // A head's queries (0), keys (1) or values (2) at the first token of a sentence.
  float* part(float* buffer, int sentence, int which, int head) const {
    return buffer + (sentence * LENGTH * 3 + which) * width + head * size;
  }

  void dots(const float* one, const float* many, float* to) const {
    vec sums[LENGTH] = {};
    for (int c = 0; c < size; c += LANES)
#pragma GCC unroll 32
      for (int k = 0; k < LENGTH; k++) sums[k] += load(one + c) * load(many + k * 3 * width + c);
#pragma GCC unroll 32
    for (int k = 0; k < LENGTH; k++) to[k] = total(sums[k]);
  }

  // to[rows, size] = by[rows, depth] vectors[depth, size], with LENGTH or ANSWER rows.
  void combine(int rows, int depth, Matrix by, Matrix vectors, float* to, int stride) const {
    alignas(64) static const float zeros[LANES] = {};
    for (int c = 0; c < size; c += LANES)
      if (rows == LENGTH) block<LENGTH, 1>(depth, by, vectors.from(0, c), {zeros, 0}, to + c, stride);
      else block<ANSWER, 1>(depth, by, vectors.from(0, c), {zeros, 0}, to + c, stride);
  }
};
