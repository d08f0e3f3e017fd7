// One shard of sentences through the body of the model, and back. Mirrors model.py.
#pragma once
#include "operations.h"

// Copies the matrices of one layer (or, past the last, of the head) as [in, out].
inline void transpose_layer(const Model& model, int index, const float* weights, BodyBuffer to) {
  const int width = model.width, wide = model.feed_forward;
  auto copy = [&](Affine at, int out, int in) {
    transpose(out, in, weights + at.weight, to + at.weight, out);
  };
  if (index == model.layers) return copy(model.at->head, width, width);
  copy(model.layer[index].qkv, 3 * width, width);
  copy(model.layer[index].attention, width, width);
  copy(model.layer[index].up, wide, width);
  copy(model.layer[index].down, width, wide);
}

// The first dropout column of a layer: its attention weights, then its two residual branches.
inline int dropout_site(const Model& model, int layer) {
  return model.width + layer * (model.heads * LENGTH + 2 * model.width);
}

// A thread's activations.
class Network {
  struct Layer {
    Attention attention;
    Norm attention_norm, output_norm;
    float *activation, *slope;
  };
  const Model& model;
  const float* weights;
  const BodyBuffer transposed;
  const int width, wide;
  const Products product;
  std::vector<Layer> layers;
  Norm embedding_norm, head_norm;
  float *head_slope, *branch, *spare, *scratch;

 public:
  Dropout dropout;
  float* gradient;  // The gradient of `forward`'s result goes here, before `backward`.

  Network(Memory& memory, const Model& model, const float* weights, BodyBuffer transposed, bool bfloat16)
      : model(model),
        weights(weights),
        transposed(transposed),
        width(model.width),
        wide(model.feed_forward),
        product(memory, bfloat16, int64_t(std::max(SHARD_TOKENS, width)) * std::max(3 * width, wide)),
        embedding_norm(memory, width),
        head_norm(memory, width),
        head_slope(memory.take(SHARD_ANSWERS * width)),
        branch(memory.take(SHARD_TOKENS * width)),
        spare(memory.take(SHARD_TOKENS * width)),
        scratch(memory.take(SHARD_TOKENS * std::max(3 * width, wide))),
        gradient(memory.take(SHARD_TOKENS * width)) {
    for (int index = 0; index < model.layers; index++)
      layers.push_back({Attention(memory, model, model.queries(index)), Norm(memory, width),
                        Norm(memory, width), memory.take(SHARD_TOKENS * wide),
                        memory.take(SHARD_TOKENS * wide)});
  }

  // Returns what the output layer reads, [ANSWER * sentences, width].
  const float* forward(const int64_t* ids, int sentences) {
    const Offsets& at = *model.at;
    const int tokens = sentences * LENGTH, answers = sentences * ANSWER;
    for (int t = 0; t < tokens; t++)
      for (int c = 0; c < width; c += LANES) {
        vec place = load(weights + at.position + t % LENGTH * width + c) + load(weights + at.segment + c);
        store(embedding_norm.unit + t * width + c, load(weights + at.table + ids[t] * width + c) + place);
      }
    normalise(embedding_norm, at.embedding_norm, tokens);
    drop(embedding_norm.out, embedding_norm.out, tokens, LENGTH, 0);
    for (int index = 0; index < model.layers; index++) forward_layer(index, sentences);
    linear(at.head, answers, width, width, input_of(model.layers), head_norm.unit);
    gelu_in_place(answers * width, head_norm.unit, head_slope);
    normalise(head_norm, at.head_norm, answers);
    return head_norm.out;
  }

  // Writes the gradient of every body weight to `to`, and that of each token's row to `rows`.
  void backward(int sentences, BodyBuffer to, float* rows) {
    const Offsets& at = *model.at;
    const int tokens = sentences * LENGTH, answers = sentences * ANSWER;
    normalise_back(head_norm, at.head_norm, answers, to);
    multiply(answers * width, gradient, head_slope);
    linear_back(at.head, answers, width, width, input_of(model.layers), gradient, to, spare, false);
    std::swap(gradient, spare);
    for (int index = model.layers - 1; index >= 0; index--) backward_layer(index, sentences, to);
    drop(gradient, gradient, tokens, LENGTH, 0);
    normalise_back(embedding_norm, at.embedding_norm, tokens, to);
    sum_rows(sentences, LENGTH * width, gradient, to + at.position);
    sum_rows(LENGTH, width, to + at.position, to + at.segment);
    std::copy_n(gradient, tokens * width, rows);
  }

 private:
  const float* input_of(int layer) const {
    return layer ? layers[layer - 1].output_norm.out : embedding_norm.out;
  }

  void forward_layer(int index, int sentences) {
    Layer& layer = layers[index];
    const LayerOffsets& at = model.layer[index];
    const int queries = model.queries(index), rows = sentences * queries;
    const int site = dropout_site(model, index), branches = site + model.heads * LENGTH;
    const float* x = input_of(index);
    linear(at.qkv, sentences * LENGTH, 3 * width, width, x, layer.attention.qkv);
    layer.attention.forward(sentences, dropout, site);
    float* sum = layer.attention_norm.unit;
    linear(at.attention, rows, width, width, layer.attention.out, sum);
    drop(sum, sum, rows, queries, branches);
    for (int r = 0; r < rows; r++) add(width, x + token_of(r, queries) * width, sum + r * width);
    normalise(layer.attention_norm, at.attention_norm, rows);

    x = layer.attention_norm.out;
    linear(at.up, rows, wide, width, x, layer.activation);
    gelu_in_place(rows * wide, layer.activation, layer.slope);
    sum = layer.output_norm.unit;
    linear(at.down, rows, width, wide, layer.activation, sum);
    drop(sum, sum, rows, queries, branches + width);
    add(rows * width, x, sum);
    normalise(layer.output_norm, at.output_norm, rows);
  }

  void backward_layer(int index, int sentences, BodyBuffer to) {
    Layer& layer = layers[index];
    const LayerOffsets& at = model.layer[index];
    const int queries = model.queries(index), rows = sentences * queries, tokens = sentences * LENGTH;
    const int branches = dropout_site(model, index) + model.heads * LENGTH;
    normalise_back(layer.output_norm, at.output_norm, rows, to);
    const float* d = drop(gradient, branch, rows, queries, branches + width);
    linear_back(at.down, rows, width, wide, layer.activation, d, to, scratch, false);
    multiply(rows * wide, scratch, layer.slope);
    linear_back(at.up, rows, wide, width, layer.attention_norm.out, scratch, to, gradient, true);

    normalise_back(layer.attention_norm, at.attention_norm, rows, to);
    d = drop(gradient, branch, rows, queries, branches);
    linear_back(at.attention, rows, width, width, layer.attention.out, d, to, spare, false);
    layer.attention.backward(sentences, spare, scratch);
    if (queries < LENGTH) {  // The residual's gradient goes back to its own positions.
      std::fill_n(spare, tokens * width, 0.f);
      for (int r = 0; r < rows; r++)
        std::copy_n(gradient + r * width, width, spare + token_of(r, queries) * width);
      std::swap(gradient, spare);
    }
    linear_back(at.qkv, tokens, 3 * width, width, input_of(index), scratch, to, gradient, true);
  }

  void linear(Affine at, int rows, int out, int in, const float* x, float* y) const {
    product(rows, out, in, {x, in}, {transposed + at.weight, out}, y, {weights + at.bias, 0});
  }

  void linear_back(Affine at, int rows, int out, int in, const float* x, const float* dy,
                   BodyBuffer to, float* dx, bool accumulate) const {
    product(out, in, rows, {dy, 1, out}, {x, in}, to + at.weight, {}, {weights + at.weight, out * in});
    sum_rows(rows, out, dy, to + at.bias);
    product(rows, in, out, {dy, out}, {weights + at.weight, in}, dx, {accumulate ? dx : nullptr, in});
  }

  void normalise(Norm& norm, Affine at, int rows) const {
    norm.forward(rows, weights + at.weight, weights + at.bias);
  }

  void normalise_back(const Norm& norm, Affine at, int rows, BodyBuffer to) const {
    norm.backward(rows, gradient, weights + at.weight, to + at.weight, to + at.bias);
  }

  // Returns `x` after dropout: in `to`, or `x` itself when dropout is off.
  const float* drop(const float* x, float* to, int rows, int queries, int site) const {
    if (!dropout.scale) return x;
    for (int r = 0; r < rows; r++)
      for (int c = 0, token = token_of(r, queries); c < width; c += LANES)
        store(to + r * width + c, dropout.apply(load(x + r * width + c), token, site + c));
    return to;
  }

  static void add(int count, const float* x, float* to) {
    for (int i = 0; i < count; i += LANES) add_to(to + i, load(x + i));
  }

  static void sum_rows(int rows, int columns, const float* x, float* to) {
    std::fill_n(to, columns, 0.f);
    for (int r = 0; r < rows; r++) add(columns, x + r * columns, to);
  }
};
