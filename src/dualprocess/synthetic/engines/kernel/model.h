// The model's sizes, and where its weights lie. Mirrors layout.py.
#pragma once
#include <cstdint>

// The kernel is built once for each length of sentence and of answer.
constexpr int LENGTH = TASK_LENGTH, ANSWER = TASK_ANSWER;
static_assert(0 < ANSWER && ANSWER <= LENGTH && LENGTH <= 32, "attention keeps a sentence in registers");
// A task takes this many sentences through the whole network, so their activations stay in cache.
constexpr int SHARD = 16;
constexpr int SHARD_TOKENS = SHARD * LENGTH, SHARD_ANSWERS = SHARD * ANSWER;

struct Affine {
  int64_t weight, bias;
};
struct LayerOffsets {
  Affine qkv, attention, attention_norm, up, down, output_norm;
};
struct Offsets {
  int64_t table, bias, position, segment;
  Affine embedding_norm, head, head_norm;
};

struct Model {
  int64_t size;  // Floats in the flat buffer.
  int32_t tokens, spare;  // The last `spare` of the tokens are redrawn before every step.
  int32_t layers, width, heads, feed_forward, causal;
  const Offsets* at;
  const LayerOffsets* layer;

  int64_t body() const { return at->position; }  // Where the weights after the output bias begin.
  // The last layer computes only the positions that are scored.
  int queries(int index) const { return index == layers - 1 ? ANSWER : LENGTH; }
};

// The weights after the output bias, or a buffer like them, addressed by their usual offsets.
struct BodyBuffer {
  float* data;
  int64_t first;
  float* operator+(int64_t offset) const { return data + (offset - first); }
};
