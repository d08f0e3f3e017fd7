// Training steps and predictions for one run: the entry points that native.py calls.
#include "network.h"
#include "output.h"

struct Rates {  // As in `Work.rates`.
  float decay, step_size, correction, share, past;
};

struct Job {
  float *weights, *exp_avg, *exp_avg_sq;
  const int64_t *inputs, *targets;
  const Rates* rates;
  const bool *forgets, *resets;  // By token; by step.
  const uint32_t *dropout_key, *reset_key;
  float* losses;
  int32_t first_step, steps, batch, dropout_threshold, cleared, reset_bias, restart_optimizer, bfloat16;
  float dropout_scale, reset_std, spare_std;
};

namespace {

constexpr int BODY_CHUNK = 4096;  // Floats that one task sums over the shards and updates.

inline float root(float x) { return std::sqrt(x); }
inline float larger(float a, float b) { return a > b ? a : b; }
using ::larger;
using ::root;

template <class T>
inline void adamw(T& weight, T& mean, T& square, T gradient, Rates rates, bool is_reset) {
  T squared = gradient * gradient;
  if (is_reset && rates.past == 0) square = larger(squared * rates.share, square);
  else if (is_reset) square = square * rates.past + squared * rates.share;
  mean += (gradient - mean) * .1f;
  square += (squared - square) * .001f;
  weight = weight * rates.decay - mean * rates.step_size / (root(square) * rates.correction + 1e-8f);
}

class Trainer {
  struct Shard {
    Softmax softmax;
    BodyBuffer gradient;
  };
  struct Worker {
    Network network;
    Scorer scorer;
    float *d_rows, *scaled;
  };
  const Model& model;
  const Job& job;
  const int width;
  const int64_t body_size;
  Memory memory;
  BodyBuffer transposed;
  float* d_inputs;  // The gradient of each input token's row, [batch * LENGTH, width].
  std::vector<uint32_t> dropout_columns, reset_columns;
  std::vector<Shard> shards;
  std::vector<Worker> workers;

 public:
  Trainer(const Model& model, const Job& job, int threads)
      : model(model),
        job(job),
        width(model.width),
        body_size(model.size - model.body()),
        transposed{memory.take(body_size), model.body()},
        d_inputs(memory.take(int64_t(job.batch) * LENGTH * width)),
        dropout_columns(dropout_site(model, model.layers)),
        reset_columns(width) {
    for (int first = 0; first < job.batch; first += SHARD)
      shards.push_back({Softmax(memory, model, job.bfloat16), {memory.take(body_size), model.body()}});
    for (int thread = 0; thread < threads; thread++)
      workers.push_back({Network(memory, model, job.weights, transposed, job.bfloat16),
                         Scorer(memory, model, job.weights, job.bfloat16),
                         memory.take(TILE * width), memory.take(TILE * SHARD_ANSWERS)});
  }

  void step(Member& member, int index) {
    Worker& worker = workers[member.index];
    const int tiles = tile_count(model), matrices = model.layers + 1;
    member.share(1 + matrices, [&](int task) {
      if (task == matrices) prepare(worker, index);
      else transpose_layer(model, task, job.weights, transposed);
    });
    if (job.resets[index]) member.share(tiles, [&](int tile) { reset(worker, tile, index); });
    member.share(shards.size(), [&](int shard) { differentiate(worker, shard, index); });
    member.share(tiles + 1 + (body_size + BODY_CHUNK - 1) / BODY_CHUNK, [&](int task) {
      if (task < tiles) update_tile(worker, task, index);
      else if (task == tiles) record_loss(index);
      else update_body(task - tiles - 1, index);
    });
  }

 private:
  void prepare(Worker& worker, int index) {
    Draws dropout(job.dropout_key, job.first_step + index), reset(job.reset_key, job.first_step + index);
    for (size_t c = 0; c < dropout_columns.size(); c++) dropout_columns[c] = dropout.column(c);
    for (int c = 0; c < width; c++) reset_columns[c] = reset.column(c);
    for (int64_t first = model.tokens - model.spare; first < model.tokens; first += TILE)
      redraw(worker, first, std::min<int64_t>(TILE, model.tokens - first), reset, job.spare_std);
    std::fill_n(job.weights + model.at->bias + model.tokens - model.spare, model.spare, 0.f);
    if (job.resets[index] && job.restart_optimizer) {
      std::fill_n(job.exp_avg, model.size, 0.f);
      std::fill_n(job.exp_avg_sq, model.size, 0.f);
    }
  }

  // At most TILE consecutive rows.
  void redraw(Worker& worker, int64_t first, int count, Draws draws, float scale) {
    float* rows = job.weights + model.at->table + first * width;
    for (int r = 0; r < count; r++) {
      const uint32_t key = draws.row(first + r), *columns = reset_columns.data();
      for (int c = 0, end = width; c < end; c += LANES) store(rows + r * end + c, symmetric(mix(load<uvec>(columns + c) ^ key)));
    }
    to_normal(count * width, rows, scale, worker.d_rows);
  }

  void reset(Worker& worker, int tile, int index) {
    Draws draws(job.reset_key, job.first_step + index);
    float* state[] = {job.weights, job.exp_avg, job.exp_avg_sq};
    const bool *from = job.forgets + tile * TILE, *end = from + tile_size(model, tile);
    while ((from = std::find(from, end, true)) < end) {
      const int64_t first = from - job.forgets, count = std::find(from, end, false) - from;
      redraw(worker, first, count, draws, job.reset_std);
      for (int part = 0; part < job.cleared; part++) {
        if (part) std::fill_n(state[part] + model.at->table + first * width, count * width, 0.f);
        if (job.reset_bias) std::fill_n(state[part] + model.at->bias + first, count, 0.f);
      }
      from += count;
    }
  }

  void differentiate(Worker& worker, int shard, int index) {
    const int first = shard * SHARD, sentences = std::min(SHARD, job.batch - first);
    const int64_t sentence = int64_t(index) * job.batch + first;
    Network& network = worker.network;
    Draws draws(job.dropout_key, job.first_step + index);
    network.dropout.threshold = job.dropout_threshold;
    network.dropout.scale = job.dropout_scale;
    network.dropout.columns = dropout_columns.data();
    for (int t = 0; t < SHARD_TOKENS; t++) network.dropout.rows[t] = draws.row(first * LENGTH + t);
    const float* hidden = network.forward(job.inputs + sentence * LENGTH, sentences);
    shards[shard].softmax.run(worker.scorer, hidden, sentences * ANSWER, job.targets + sentence * ANSWER,
                              1.f / (job.batch * ANSWER), network.gradient);
    network.backward(sentences, shards[shard].gradient, d_inputs + int64_t(first) * LENGTH * width);
  }

  // A tile's gradient is summed and applied while it is in cache; the table's is never stored whole.
  void update_tile(Worker& worker, int tile, int index) {
    const int size = tile_size(model, tile);
    const Rates* rates = job.rates + 3 * index;
    const int64_t* ids = job.inputs + int64_t(index) * job.batch * LENGTH;
    float d_bias[TILE] = {};
    std::fill_n(worker.d_rows, size * width, 0.f);
    for (size_t shard = 0; shard < shards.size(); shard++) {
      Ahead next = shard + 1 < shards.size() ? shards[shard + 1].softmax.tile_exps(tile) : Ahead{};
      shards[shard].softmax.add_gradient(worker.scorer.product, tile, worker.scaled, worker.d_rows, d_bias, next);
    }
    for (int64_t t = 0; t < job.batch * LENGTH; t++)
      if (uint64_t row = ids[t] - tile * TILE; row < TILE)
        for (int c = 0; c < width; c += LANES) add_to(worker.d_rows + row * width + c, load(d_inputs + t * width + c));
    for (int t = 0; t < size; t++) {
      const int64_t token = tile * TILE + t, at = model.at->bias + token;
      const bool forgets = job.forgets[token];
      update(model.at->table + token * width, width, worker.d_rows + t * width, rates[0], forgets);
      adamw(job.weights[at], job.exp_avg[at], job.exp_avg_sq[at], d_bias[t], rates[1], forgets);
    }
  }

  void update_body(int chunk, int index) {
    const int64_t first = model.body() + int64_t(chunk) * BODY_CHUNK;
    const int count = std::min<int64_t>(BODY_CHUNK, model.size - first);
    float* sum = shards[0].gradient + first;
    for (size_t shard = 1; shard < shards.size(); shard++)
      for (int i = 0; i < count; i += LANES) add_to(sum + i, load(shards[shard].gradient + (first + i)));
    update(first, count, sum, job.rates[3 * index + 2], false);
  }

  void update(int64_t first, int count, const float* gradient, Rates rates, bool is_reset) const {
    float *weights = job.weights + first, *means = job.exp_avg + first, *squares = job.exp_avg_sq + first;
    for (int i = 0; i < count; i += LANES) {
      vec weight = load(weights + i), mean = load(means + i), square = load(squares + i);
      adamw(weight, mean, square, load(gradient + i), rates, is_reset);
      store(weights + i, weight);
      store(means + i, mean);
      store(squares + i, square);
    }
  }

  void record_loss(int index) const {
    double sum = 0;
    for (const Shard& shard : shards) sum += shard.softmax.loss;
    job.losses[index] = sum / (job.batch * ANSWER);
  }
};

}  // namespace

// Whether a job may ask for bf16. Predictions are always in float32.
extern "C" int offers_bfloat16() { return bfloat16_is_faster(); }

// Both return 0, or 1 when memory ran out before any work.
extern "C" int train(const Model* model, const Job* job, int threads) try {
  Trainer trainer(*model, *job, threads);
  run_team(threads, [&](Member& member) {
    for (int index = 0; index < job->steps; index++) trainer.step(member, index);
  });
  return 0;
} catch (const std::bad_alloc&) {
  return 1;
}

extern "C" int predict(const Model* model, const float* weights, const int64_t* inputs,
                       int64_t sentences, int64_t* answers, int threads) try {
  Memory memory;
  BodyBuffer transposed{memory.take(model->size - model->body()), model->body()};
  std::vector<Network> networks;
  std::vector<Scorer> scorers;
  for (int thread = 0; thread < threads; thread++) {
    networks.emplace_back(memory, *model, weights, transposed, false);
    scorers.emplace_back(memory, *model, weights, false);
  }
  run_team(threads, [&](Member& member) {
    member.share(model->layers + 1, [&](int layer) { transpose_layer(*model, layer, weights, transposed); });
    member.share((sentences + SHARD - 1) / SHARD, [&](int64_t shard) {
      const int64_t first = shard * SHARD;
      const int count = std::min<int64_t>(SHARD, sentences - first);
      Scorer& scorer = scorers[member.index];
      scorer.read(networks[member.index].forward(inputs + first * LENGTH, count), count * ANSWER);
      scorer.likeliest(count * ANSWER, answers + first * ANSWER);
    });
  });
  return 0;
} catch (const std::bad_alloc&) {
  return 1;
}
