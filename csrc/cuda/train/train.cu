// Minibatch training. Compiled once for each BK_PRECISION.
//
// A step is three short launches, so latency bounds it, and whatever does not depend on the boxes
// is done beforehand for all the steps of a call: drawing the batches, and sorting each one's
// entries (the uses of a box) by table row. A row's gradients are then neighbours, and are added up
// without atomics, always in the same order.

#include "core/train/adam.h"
#include "core/train/sampling.h"
#include "cuda/loss/indexed_rows.h"
#include "cuda/runtime/kernels.h"
#include "cuda/train/sort.h"

namespace boxkernels::cuda {
namespace {

// A key is a row of the two tables taken as one, above the number of an entry.
constexpr int kEntryBits = 32;
constexpr uint64_t kUnused = ~uint64_t{0};

// Each step has room for a full batch: its queries, then its candidates.
template <class T>
struct Batches {
  int64_t entries;  // in each step
  int64_t* ids;     // [steps, entries]
  uint64_t* keys;   // [steps, entries]
  T* losses;        // [steps, batch size]: each row's weight, and then its weighted loss
};

template <class T>
struct DrawEntry {
  TrainingProblem problem;
  Batches<T> batches;

  BK_DEVICE void operator()(int64_t i) const {
    const int64_t step = i / batches.entries, entry = i % batches.entries;
    const int64_t candidates = problem.objective.candidates, batch = problem.batch_size;
    const bool is_query = entry < batch;
    const int64_t row = is_query ? entry : (entry - batch) / candidates;
    const int64_t position = (problem.first_step + step) * batch + row;
    batches.keys[i] = kUnused;
    if (position >= problem.pairs) return;

    const Sampler sampler(problem.key, problem.pairs, problem.items.rows, candidates - 1);
    const int64_t negative = is_query ? -1 : (entry - batch) % candidates - 1;
    const int64_t pair = negative < 0 ? sampler.pair(position) : 0;
    const int64_t id = is_query       ? problem.query_ids[pair]
                       : negative < 0 ? problem.item_ids[pair]
                                      : sampler.negative(position, negative);
    batches.ids[i] = id;
    if (is_query) {
      batches.losses[step * batch + row] =
          problem.weights ? static_cast<const T*>(problem.weights)[pair] : 1;
    }
    if (is_query ? problem.queries.moments : problem.items.moments) {
      batches.keys[i] = uint64_t(id + (is_query ? 0 : problem.item_offset())) << kEntryBits | entry;
    }
  }
};

// What the three kernels of a step share.
template <class T>
struct Step {
  IndexedRows<T> rows;
  int64_t batch_size;
  T* gradients;    // [entries, 2, D], each still to be multiplied by its scale
  T* scales;       // [entries]
  T* query_parts;  // [pairs, 2, D]
  int* failed;     // set for good once a loss is NaN
};

template <class T>
struct DifferentiatePair {
  Step<T> step;
  bool trains_items;

  BK_DEVICE void operator()(int64_t index, const Team& team) const {
    auto pair = step.rows.pair(index, team);
    pair.query_sink = step.rows.box_in(step.query_parts, index);
    if (trains_items) pair.item_sink = step.rows.box_in(step.gradients, step.batch_size + index);
    const T log2 = sweep_both_ways(pair, kQuery).part[0];
    if (team.lane == 0) step.scales[step.batch_size + index] = log2;
  }
};

template <class V, class T>
BK_DEVICE Corners<V> add_scaled(const Corners<V>& sum, const Corners<V>& x, T scale) {
  return {mul_add(x.lo, V(scale), sum.lo), mul_add(x.hi, V(scale), sum.hi)};
}

template <class T>
struct WeighRow {
  using V = typename IndexedRows<T>::V;

  Step<T> step;
  int64_t rows;
  T* losses;

  BK_DEVICE void operator()(int64_t row, const Team& team) const {
    const int64_t candidates = step.rows.objective.candidates;
    const int dims = step.rows.dims;
    T* const slopes = step.scales + step.batch_size + row * candidates;
    if (team.lane == 0) {
      const T weight = losses[row], loss = weight * step.rows.take_loss(slopes, weight / rows);
      losses[row] = loss;
      step.scales[row] = 1;
      if (loss != loss) *step.failed = 1;
    }
    __syncwarp(team.members);
    for_each_run<V>(team, dims, [&](int first) {
      Corners<V> sum{0, 0};
#pragma unroll 4
      for (int64_t j = 0; j < candidates; ++j) {
        const T* const part = step.rows.box_in(step.query_parts, row * candidates + j);
        sum = add_scaled(sum, load_contiguous<V>(part, first, dims), slopes[j]);
      }
      store_box(step.rows.box_in(step.gradients, row), first, dims, sum);
    });
  }
};

template <class T>
struct UpdateRow {
  using V = typename IndexedRows<T>::V;

  Step<T> step;
  TrainingProblem problem;
  int64_t index;
  const uint64_t* keys;
  int64_t entries;

  // The team at the first key of a row takes them all.
  BK_DEVICE void operator()(int64_t first, const Team& team) const {
    const auto row_at = [&](int64_t i) { return keys[i] >> kEntryBits; };
    const uint64_t row = row_at(first);
    if (*step.failed || keys[first] == kUnused || (first > 0 && row_at(first - 1) == row)) return;
    int64_t end = first + 1;
    while (end < entries && row_at(end) == row) ++end;

    const bool is_item = int64_t(row) >= problem.queries.rows;
    const TrainedTable& table = is_item ? problem.items : problem.queries;
    const int dims = step.rows.dims;
    const int64_t place = row - (is_item ? problem.queries.rows : 0);
    T* const box = step.rows.box_in(static_cast<T*>(table.boxes), place);
    T* const means = step.rows.box_in(static_cast<T*>(table.moments), 2 * place);
    T* const squares = means + 2 * dims;
    const int skew = reinterpret_cast<uintptr_t>(table.boxes) / sizeof(T) % V::kParts;
    const auto adam = Adam<V>::of(problem, index);
    for_each_run<V>(team, dims, [&](int dim) {
      const auto read = [&](const T* from) { return load_contiguous<V>(from, dim, dims); };
      Corners<V> value = load_contiguous<V>(box, dim, dims, skew), mean = read(means),
                 square = read(squares), gradient{0, 0};
#pragma unroll 2
      for (int64_t key = first; key < end; ++key) {
        const int64_t entry = static_cast<uint32_t>(keys[key]);
        gradient =
            add_scaled(gradient, read(step.rows.box_in(step.gradients, entry)), step.scales[entry]);
      }
      adam.update(gradient.lo, value.lo, mean.lo, square.lo);
      adam.update(gradient.hi, value.hi, mean.hi, square.hi);
      store_box(box, dim, dims, value, skew);
      store_box(means, dim, dims, mean);
      store_box(squares, dim, dims, square);
    });
  }
};

template <class T>
struct SumLosses {
  TrainingProblem problem;
  const T* losses;

  BK_DEVICE void operator()(int64_t step, const Team& team) const {
    double sum = 0;
    for (int64_t row = team.lane; row < problem.rows_in(problem.first_step + step);
         row += team.width) {
      sum += losses[step * problem.batch_size + row];
    }
    sum = team.sum(sum);
    if (team.lane == 0) problem.step_losses[problem.first_step + step] = sum;
  }
};

}  // namespace

template <class T>
void run_training(Stream& stream, const TrainingProblem& problem) {
  const int64_t steps = problem.end_step - problem.first_step, batch = problem.batch_size;
  const int64_t pairs = batch * problem.objective.candidates, entries = batch + pairs;
  const int64_t width = 2 * problem.dims;
  const Batches<T> batches{entries, allocate<int64_t>(stream, steps * entries),
                           allocate<uint64_t>(stream, steps * entries),
                           allocate<T>(stream, steps * batch)};
  launch_for_each(stream, steps * entries, DrawEntry<T>{problem, batches});
  launch(stream, {blocks_for(stream, steps)}, SortSegments{batches.keys, steps, entries});

  Step<T> step{{stream, problem.objective, problem.dims, problem.temperatures,
                problem.table(problem.queries), problem.table(problem.items)},
               batch,
               allocate<T>(stream, entries * width),
               allocate<T>(stream, entries),
               allocate<T>(stream, pairs * width),
               allocate<int>(stream, 1)};
  stream.clear(step.failed, sizeof(int));
  for (int64_t done = 0; done < steps; ++done) {
    const int64_t index = problem.first_step + done, rows = problem.rows_in(index);
    step.rows.query_ids = batches.ids + done * entries;
    step.rows.item_ids = step.rows.query_ids + batch;
    step.rows.launch_pairs(stream, rows,
                           DifferentiatePair<T>{step, problem.items.moments != nullptr});
    launch_teams(stream, rows, step.rows.parts(),
                 WeighRow<T>{step, rows, batches.losses + done * batch});
    launch_teams(stream, entries, step.rows.parts(),
                 UpdateRow<T>{step, problem, index, batches.keys + done * entries, entries});
  }
  launch_teams(stream, steps, batch, SumLosses<T>{problem, batches.losses});
}

template void run_training<BK_PRECISION>(Stream&, const TrainingProblem&);

}  // namespace boxkernels::cuda
