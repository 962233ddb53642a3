// The sampled losses. Compiled once for each BK_PRECISION.
//
// Memory bounds them. The backward pass always gives each index its own gradient; adding those into
// a dense one is left to torch, which has both an atomic and a deterministic way to do it.

#include "cuda/layout/totals.h"
#include "cuda/loss/indexed_rows.h"
#include "cuda/runtime/kernels.h"

namespace boxkernels::cuda {
namespace {

// Indices cannot be checked on the host while a graph is captured. A bad one reads row 0 instead,
// and the result is to be multiplied by this NaN.
template <class V>
BK_DEVICE typename V::Scalar guard(LookedUp<V>& pair) {
  if (pair.items.holds(pair.item) && pair.leaves->holds(pair.query)) return 1;
  pair.item = pair.query = 0;
  return LimitsOf<V>::kNan;
}

template <class T>
struct ScorePair {
  IndexedRows<T> rows;
  T* log2_scores;

  BK_DEVICE void operator()(int64_t index, const Team& team) const {
    auto pair = rows.pair(index, team);
    const T valid = guard(pair);
    const T log2 = sweep(pair, kQuery).part[0];
    if (team.lane == 0) log2_scores[index] = valid * log2;
  }
};

template <class T>
struct TakeLoss {
  IndexedRows<T> rows;
  T* values;
  T* losses;
  const double* negative_weight;

  BK_DEVICE void operator()(int64_t row) const {
    IndexedRows<T> weighted = rows;
    if (negative_weight) weighted.objective.negative_weight = *negative_weight;
    losses[row] = weighted.take_loss(values + row * rows.objective.candidates, 1);
  }
};

template <class T>
struct DifferentiatePair {
  IndexedRows<T> rows;
  const T* slopes;
  const T* upstream;
  T* query_parts;
  T* item_gradients;
  T* temperature_parts;

  BK_DEVICE void operator()(int64_t index, const Team& team) const {
    auto pair = rows.pair(index, team);
    pair.query_sink = rows.box_in(query_parts, index);
    pair.item_sink = rows.box_in(item_gradients, index);
    pair.temperature_sink = rows.box_in(temperature_parts, index);
    const T weight = guard(pair) * slopes[index] * upstream[index / rows.objective.candidates];
    sweep_backward(pair, kQuery, One<T>(weight));
  }
};

template <class T>
struct SumRow {
  const T* parts;  // [rows, candidates, width]
  T* sums;         // [rows, width]
  int64_t candidates;
  int64_t width;

  BK_DEVICE void operator()(int64_t i) const {
    const T* const first = parts + i / width * candidates * width + i % width;
    T sum = 0;
    for (int64_t j = 0; j < candidates; ++j) sum += first[j * width];
    sums[i] = sum;
  }
};

}  // namespace

template <class T>
void run_loss(Stream& stream, const LossProblem& problem) {
  IndexedRows<T> rows(stream, problem.objective, problem.dims, problem.temperatures,
                      problem.queries, problem.items);
  rows.query_ids = problem.query_ids;
  rows.item_ids = problem.item_ids;
  T* const slopes = static_cast<T*>(problem.slopes);
  if (!problem.upstream) {
    rows.launch_pairs(stream, problem.rows, ScorePair<T>{rows, slopes});
    return launch_for_each(
        stream, problem.rows,
        TakeLoss<T>{rows, slopes, static_cast<T*>(problem.losses), problem.negative_weight});
  }

  const int64_t candidates = problem.objective.candidates, pairs = problem.rows * candidates;
  const int64_t width = 2 * problem.dims;
  T* const query_sink = reinterpret_cast<T*>(problem.queries.boxes.sink);
  T* const query_parts = query_sink ? allocate<T>(stream, pairs * width) : nullptr;
  T* const temperature_sink = static_cast<T*>(problem.temperature_gradient);
  const Partials<T> temperatures(stream, temperature_sink, temperature_sink ? pairs : 1, width);
  rows.launch_pairs(
      stream, problem.rows,
      DifferentiatePair<T>{rows, slopes, static_cast<const T*>(problem.upstream), query_parts,
                           reinterpret_cast<T*>(problem.items.boxes.sink), temperatures.data()});
  if (query_sink) {
    launch_for_each(stream, problem.rows * width,
                    SumRow<T>{query_parts, query_sink, candidates, width});
  }
  temperatures.add_up(stream);
}

template void run_loss<BK_PRECISION>(Stream&, const LossProblem&);

}  // namespace boxkernels::cuda
