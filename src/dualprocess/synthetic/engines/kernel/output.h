// The tied output layer and its loss, a tile of the vocabulary at a time.
//
// Scores are laid out [token, answer]. The table is then read as it lies, and the softmax over
// tokens needs no sums across a vector's lanes.
#pragma once
#include <utility>

#include "operations.h"

constexpr int TILE = 96;  // Tokens whose rows and scores fit in the first-level cache.
constexpr int ANSWER_VECTORS = SHARD_ANSWERS / LANES;
static_assert(SHARD_ANSWERS % LANES == 0);

inline int tile_count(const Model& model) { return (model.tokens + TILE - 1) / TILE; }
inline int tile_size(const Model& model, int tile) { return std::min(TILE, model.tokens - tile * TILE); }

// A thread's view of the table, and one shard's hidden states as [width, answer].
class Scorer {
  const Model& model;
  float* columns;

 public:
  const float *table, *bias;
  const Products product;

  Scorer(Memory& memory, const Model& model, const float* weights, bool bfloat16)
      : model(model),
        columns(memory.take(model.width * SHARD_ANSWERS)),
        table(weights + model.at->table),
        bias(weights + model.at->bias),
        product(memory, bfloat16, std::max(TILE, SHARD_ANSWERS) * std::max(model.width, TILE)) {}

  void read(const float* hidden, int answers) {
    std::fill_n(columns, model.width * SHARD_ANSWERS, 0.f);
    transpose(answers, model.width, hidden, columns, SHARD_ANSWERS);
  }

  Matrix rows(int tile) const { return {table + int64_t(tile) * TILE * model.width, model.width}; }

  Ahead after(int tile) const {
    return tile + 1 < tile_count(model) ? Ahead{rows(tile + 1).data, tile_size(model, tile + 1) * model.width} : Ahead{};
  }

  // The scores of a tile, without the bias.
  void score(int tile, float* to, Ahead ahead) const {
    product(tile_size(model, tile), SHARD_ANSWERS, model.width, rows(tile), {columns, SHARD_ANSWERS}, to, {}, ahead);
  }

  void likeliest(int answers, int64_t* to) const {
    alignas(64) float scores[TILE * SHARD_ANSWERS];
    vec top[ANSWER_VECTORS];
    ivec best[ANSWER_VECTORS] = {};
    std::fill_n(top, ANSWER_VECTORS, splat(-INFINITY));
    for (int tile = 0; tile < tile_count(model); tile++) {
      score(tile, scores, after(tile));
      for (int t = 0, token = tile * TILE; t < tile_size(model, tile); t++, token++)
        for (int j = 0; j < ANSWER_VECTORS; j++) {
          vec value = load(scores + t * SHARD_ANSWERS + j * LANES) + bias[token];
          best[j] = value > top[j] ? ivec{} + token : best[j];
          top[j] = larger(value, top[j]);
        }
    }
    for (int a = 0; a < answers; a++) to[a] = best[a / LANES][a % LANES];
  }
};

// One shard's softmax, kept between its backward pass and the table's update.
//
// Each tile is exponentiated while it is in cache, against the largest score seen so far. The
// gradient of score (token, answer) is exps[token, answer] * factors[tile, answer], and
// -miss[answer] at the target. In bf16, `exps` holds two tokens to a row: half as much to read back.
struct Softmax {
  const Model& model;
  const int per_row;  // Tokens in a row of `exps`.
  int answers = 0;
  const int64_t* targets = nullptr;
  float *exps, *factors, *hidden;
  float miss[SHARD_ANSWERS];
  double loss = 0;  // Summed over the shard's answers.

  Softmax(Memory& memory, const Model& model, bool bfloat16)
      : model(model),
        per_row(bfloat16 ? 2 : 1),
        exps(memory.take(int64_t(rows_for(model.tokens)) * SHARD_ANSWERS)),
        factors(memory.take(tile_count(model) * SHARD_ANSWERS)),
        hidden(memory.take(SHARD_ANSWERS * model.width)) {}

  // Computes the loss, and writes the gradient of `weight` times it to `d_hidden`.
  void run(Scorer& scorer, const float* states, int count, const int64_t* wanted, float weight,
           float* d_hidden) {
    const int width = model.width;
    answers = count;
    targets = wanted;
    std::copy_n(states, answers * width, hidden);
    scorer.read(hidden, answers);
    // The target's own term is kept out of `others` and `d_hidden`, so that a confident answer
    // loses no digits to 1 - p.
    alignas(64) float top[SHARD_ANSWERS], others[SHARD_ANSWERS] = {}, right[SHARD_ANSWERS];
    std::fill_n(top, SHARD_ANSWERS, -INFINITY);
    std::fill_n(d_hidden, answers * width, 0.f);
    for (int tile = 0; tile < tile_count(model); tile++) {
      const int size = tile_size(model, tile);
      float* values = exps + int64_t(tile) * rows_for(TILE) * SHARD_ANSWERS;
      alignas(64) float scores[TILE * SHARD_ANSWERS];
      scorer.score(tile, scores, tile_exps(tile));
      raise_top(size, scorer.bias + tile * TILE, scores, top, others, d_hidden);
      std::copy_n(top, SHARD_ANSWERS, factors + tile * SHARD_ANSWERS);
      for (int a = 0; a < answers; a++)
        if (targets[a] / TILE == tile)
          right[a] = std::exchange(scores[targets[a] % TILE * SHARD_ANSWERS + a], -INFINITY);
      const Matrix by_answer{values, 1, SHARD_ANSWERS}, so_far{d_hidden, width};
      if (scorer.product.bfloat16) {
        exponentiate_in_pairs(size, scores, top, others, values);
        scorer.product.of_pairs(answers, width, size, by_answer, scorer.rows(tile), d_hidden, so_far, scorer.after(tile));
      } else {
        exponentiate(size, scores, top, others, values);
        matmul(answers, width, size, by_answer, scorer.rows(tile), d_hidden, so_far, scorer.after(tile));
      }
    }
    finish(scorer, weight, top, others, right, d_hidden);
  }

  Ahead tile_exps(int tile) const {
    return {exps + int64_t(tile) * rows_for(TILE) * SHARD_ANSWERS, rows_for(tile_size(model, tile)) * SHARD_ANSWERS};
  }

  // Adds this shard's gradient of a tile's rows and biases. `scaled` is scratch space.
  void add_gradient(const Products& product, int tile, float* scaled, float* d_rows, float* d_bias, Ahead ahead) const {
    const int size = tile_size(model, tile);
    const float *values = tile_exps(tile).data, *by = factors + tile * SHARD_ANSWERS;
    for (int t = 0; t < size; t++) {
      vec sum{};
      for (int j = 0; j < SHARD_ANSWERS; j += LANES) {
        vec d = exps_at(values, t, j) * load(by + j);
        store(scaled + t * SHARD_ANSWERS + j, d);
        sum += d;
      }
      d_bias[t] += total(sum);
    }
    for (int a = 0; a < answers; a++)
      if (targets[a] / TILE == tile) {
        scaled[targets[a] % TILE * SHARD_ANSWERS + a] = -miss[a];
        d_bias[targets[a] % TILE] -= miss[a];
      }
    product(size, model.width, answers, {scaled, SHARD_ANSWERS}, {hidden, model.width}, d_rows, {d_rows, model.width}, ahead);
  }

 private:
  int rows_for(int tokens) const { return per_row == 2 ? (tokens + 1) / 2 : tokens; }

  vec exps_at(const float* values, int token, int answer) const {
    if (per_row == 1) return load(values + token * SHARD_ANSWERS + answer);
    vec pairs = load(values + token / 2 * SHARD_ANSWERS + answer);
    return token % 2 ? second_of(pairs) : first_of(pairs);
  }

  // Adds the bias. Where a score is the largest yet, rescales what has been summed so far.
  void raise_top(int size, const float* bias, float* scores, float* top, float* others, float* d_hidden) const {
    vec peak[ANSWER_VECTORS];
    for (int j = 0; j < ANSWER_VECTORS; j++) peak[j] = load(top + j * LANES);
    for (int t = 0; t < size; t++)
      for (int j = 0; j < ANSWER_VECTORS; j++) {
        vec value = load(scores + t * SHARD_ANSWERS + j * LANES) + bias[t];
        store(scores + t * SHARD_ANSWERS + j * LANES, value);
        peak[j] = larger(value, peak[j]);
      }
    for (int a = 0; a < SHARD_ANSWERS; a++)
      if (float raised = peak[a / LANES][a % LANES]; raised > top[a]) {
        float shrink = std::exp(std::exchange(top[a], raised) - raised);
        others[a] *= shrink;
        for (int c = 0; a < answers && c < model.width; c++) d_hidden[a * model.width + c] *= shrink;
      }
  }

  static void exponentiate(int size, const float* scores, const float* top, float* others, float* to) {
    vec sums[ANSWER_VECTORS] = {};
    for (int t = 0; t < size; t++)
      for (int j = 0; j < ANSWER_VECTORS; j++) {
        vec value = exponential(load(scores + t * SHARD_ANSWERS + j * LANES) - load(top + j * LANES));
        store(to + t * SHARD_ANSWERS + j * LANES, value);
        sums[j] += value;
      }
    for (int j = 0; j < ANSWER_VECTORS; j++) add_to(others + j * LANES, sums[j]);
  }

  static void exponentiate_in_pairs(int size, float* scores, const float* top, float* others, float* to) {
    if constexpr (HAS_BFLOAT16) {
      if (size % 2) std::fill_n(scores + size * SHARD_ANSWERS, SHARD_ANSWERS, -INFINITY);
      for (int j = 0; j < SHARD_ANSWERS; j += LANES) {
        vec sum{}, peak = load(top + j);
        for (int t = 0; t < size; t += 2) {
          vec first = rough_exponential(load(scores + t * SHARD_ANSWERS + j) - peak);
          vec second = rough_exponential(load(scores + (t + 1) * SHARD_ANSWERS + j) - peak);
          store(to + t / 2 * SHARD_ANSWERS + j, pair_lanes(first, second));
          sum += first + second;
        }
        add_to(others + j, sum);
      }
    }
  }

  void finish(const Scorer& scorer, float weight, const float* top,
              const float* others, const float* right, float* d_hidden) {
    const int width = model.width;
    alignas(64) float scale[SHARD_ANSWERS] = {};
    loss = 0;
    for (int a = 0; a < answers; a++) {
      double sum = others[a] + std::exp(double(right[a]) - top[a]);
      loss += std::log(sum) + top[a] - right[a];
      scale[a] = weight / sum;
      miss[a] = others[a] * scale[a];
      for (int c = 0; c < width; c++)
        d_hidden[a * width + c] = d_hidden[a * width + c] * scale[a] - miss[a] * scorer.table[targets[a] * width + c];
    }
    for (int tile = 0; tile < tile_count(model); tile++)
      for (int j = 0; j < SHARD_ANSWERS; j += LANES) {
        float* at = factors + tile * SHARD_ANSWERS + j;
        store(at, exponential(load(at) - load(top + j)) * load(scale + j));
      }
  }
};
