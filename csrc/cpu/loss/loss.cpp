// The sampled losses, forward and backward, straight from the tables.

#include "cpu/loss/indexed_rows.h"
#include "cpu/runtime/target.h"

namespace boxkernels::BK_TARGET {
namespace {

template <class T>
void forward(const LossProblem& problem, const LossRows& task, IndexedRows<T>& layout) {
  const int64_t candidates = problem.objective.candidates;
  for (int64_t row = task.begin; row < task.end; row += kWidth<T>) {
    const int rows = smaller<int64_t>(kWidth<T>, task.end - row);
    T* const values = static_cast<T*>(problem.slopes) + row * candidates;
    layout.for_each_pack(
        problem.query_ids + row, problem.item_ids + row * candidates, rows,
        [&](int64_t first) { layout.write(values + first, sweep(layout.pairs, kQuery)); });
    store(static_cast<T*>(problem.losses), Block{row, rows},
          take_losses<T>(problem.objective, values, rows, 1).part[0]);
  }
}

template <class T>
void backward(const LossProblem& problem, const LossRows& task, IndexedRows<T>& layout) {
  const int64_t candidates = problem.objective.candidates, width = 2 * problem.dims;
  const int64_t rows = task.end - task.begin;
  const T* const slopes = static_cast<const T*>(problem.slopes) + task.begin * candidates;
  const T* const upstream = static_cast<const T*>(problem.upstream) + task.begin;
  T* const query_sink = static_cast<T*>(task.query_gradients);
  T* const item_sink = static_cast<T*>(task.item_gradients);
  if (query_sink) clear(query_sink, rows * width);
  layout.pairs.temperature_gradient = static_cast<T*>(task.temperature_gradient);

  layout.for_each_pack(
      problem.query_ids + task.begin, problem.item_ids + task.begin * candidates, rows,
      [&](int64_t first) {
        if (item_sink)
          layout.direct(kItem, true, [&](int i) { return item_sink + (first + i) * width; });
        if (query_sink) {
          layout.direct(kQuery.operand, false,
                        [&](int i) { return query_sink + layout.row_of(i) * width; });
        }
        const auto weight = cycle<T, IndexedRows<T>::kPairs>([&](int i) {
          return i < layout.pairs.live ? slopes[first + i] * upstream[layout.row_of(i)] : T(0);
        });
        sweep_backward(layout.pairs, kQuery, weight);
      });
}

template <class T>
void run(const LossProblem& problem, const LossRows& task) {
  IndexedRows<T> layout(problem.queries, problem.items, problem.dims, problem.objective.candidates,
                        problem.temperatures);
  problem.upstream ? backward(problem, task, layout) : forward(problem, task, layout);
}

}  // namespace

void run_loss(const LossProblem& problem, const LossRows& task) {
  [[maybe_unused]] const FlushToZero flush;
  problem.precision == Dtype::kFloat64 ? run<double>(problem, task) : run<float>(problem, task);
}

}  // namespace boxkernels::BK_TARGET
