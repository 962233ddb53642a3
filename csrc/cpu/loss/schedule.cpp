// Divides the sampled losses among threads. Sums are taken in the order of the rows, whichever
// thread takes them, so results repeat to the bit.

#include <algorithm>
#include <utility>
#include <vector>

#include "core/interruption.h"
#include "cpu/runtime/dispatch.h"
#include "cpu/runtime/memory.h"
#include "cpu/runtime/schedule.h"
#include "cpu/runtime/threads.h"

namespace boxkernels {
namespace {

constexpr int64_t kTaskRows = 16;
// A dense gradient is gathered from this many elements at a time, however large the batch.
constexpr int64_t kStagedElements = 1 << 20;

template <class T>
void scatter(const Table& table, const int64_t* ids, int64_t count, const T* gradients,
             int64_t width, Owned owned) {
  if (!table.boxes.sink) return;
  for (int64_t entry = 0; entry < count; ++entry) {
    if (!owned(ids[entry])) continue;
    T* const row = reinterpret_cast<T*>(table.boxes.sink) + ids[entry] * width;
    for (int64_t i = 0; i < width; ++i) row[i] += gradients[entry * width + i];
  }
}

template <class T>
void backward(const LossProblem& problem, const Kernels& kernels) {
  const int64_t candidates = problem.objective.candidates, width = 2 * problem.dims;
  const int64_t task_elements = kTaskRows * (1 + candidates) * std::max<int64_t>(width, 1);
  const int64_t round_tasks = std::min(ceil_div(problem.rows, kTaskRows),
                                       std::max<int64_t>(16, kStagedElements / task_elements));
  const int64_t round_rows = round_tasks * kTaskRows;
  const Buffer<T> staged(problem.sparse ? 0 : round_tasks * task_elements);
  std::vector<T> temperature_parts(problem.temperature_gradient ? round_tasks * width : 0);
  std::vector<double> temperature_sum(width);

  for (int64_t start = 0; start < problem.rows; start += round_rows) {
    check_interruption();
    const int64_t rows = std::min(round_rows, problem.rows - start);
    // Where the gradients of a table's entries go, from the round's `row` on.
    const auto sink = [&](const Table& table, int64_t per_row, int64_t staged_from,
                          int64_t row) -> T* {
      if (!table.boxes.sink) return nullptr;
      if (!problem.sparse) return staged.data() + (staged_from + row * per_row) * width;
      return reinterpret_cast<T*>(table.boxes.sink) + (start + row) * per_row * width;
    };
    const auto query_sink = [&](int64_t row) { return sink(problem.queries, 1, 0, row); };
    const auto item_sink = [&](int64_t row) {
      return sink(problem.items, candidates, round_rows, row);
    };

    parallel_for(ceil_div(rows, kTaskRows), [&](int64_t task) {
      const int64_t row = task * kTaskRows;
      kernels.run_loss(
          problem,
          {start + row, start + std::min(rows, row + kTaskRows), query_sink(row), item_sink(row),
           temperature_parts.empty() ? nullptr : &temperature_parts[task * width]});
    });
    for (size_t i = 0; i < temperature_parts.size(); ++i) {
      temperature_sum[i % width] += std::exchange(temperature_parts[i], 0);
    }
    if (problem.sparse) continue;
    parallel_by_row([&](Owned owned) {
      scatter(problem.queries, problem.query_ids + start, rows, query_sink(0), width, owned);
      scatter(problem.items, problem.item_ids + start * candidates, rows * candidates, item_sink(0),
              width, owned);
    });
  }
  if (problem.temperature_gradient) {
    std::copy_n(temperature_sum.begin(), width, static_cast<T*>(problem.temperature_gradient));
  }
}

}  // namespace

double work(const LossProblem& problem) {
  return 1.0 * problem.rows * problem.objective.candidates * std::max<int64_t>(problem.dims, 16);
}

void run_on_cpu(const LossProblem& problem) {
  const Kernels& kernels = active_kernels();
  if (problem.upstream) {
    return problem.precision == Dtype::kFloat64 ? backward<double>(problem, kernels)
                                                : backward<float>(problem, kernels);
  }
  parallel_ranges(ceil_div(problem.rows, kTaskRows), [&](int64_t begin, int64_t end) {
    kernels.run_loss(problem, {begin * kTaskRows, std::min(problem.rows, end * kTaskRows), nullptr,
                               nullptr, nullptr});
  });
}

}  // namespace boxkernels
