// Minibatch training. In the first half of a step threads share out the batch, and write one
// gradient for each use of a box: an entry. In the second they share out the tables' rows, add up
// each row's entries in the batch's order and apply Adam. So there are no locks or atomics, and the
// same bits for any number of threads.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "cpu/dispatch.h"
#include "cpu/memory.h"
#include "cpu/schedule.h"
#include "cpu/threads.h"

namespace boxkernels {
namespace {

// Chains each owned row's entries together, and lists the rows.
class Grouping {
 public:
  const std::vector<TouchedRow>& group(const TrainingProblem& problem, const Step& step,
                                       Owned owned) {
    const int64_t entries =
        step.rows * (problem.items.moments ? 1 + problem.objective.candidates : 1);
    // Without branches here and below: which entries are ours, and new, is a coin toss.
    mine_.resize(entries + 1);
    int64_t count = 0;
    for (int64_t entry = 0; entry < entries; ++entry) {
      mine_[count] = entry;
      count += owned(step.ids[entry]);
    }

    const int64_t item_offset = problem.item_offset();
    const auto key_of = [&](int64_t entry) {
      return step.ids[entry] + (entry < step.rows ? 0 : item_offset);
    };
    int bits = 4;
    while (int64_t{1} << bits < 4 * count) ++bits;
    const uint64_t mask = (uint64_t{1} << bits) - 1;
    slots_.assign(mask + 1, kEmpty);
    found_.resize(count + 1);
    int64_t rows = 0;
    for (int64_t i = 0; i < count; ++i) {
      const int64_t entry = mine_[i], key = key_of(entry);
      uint64_t slot = key * 0x9e3779b97f4a7c15 >> (64 - bits);
      while ((slots_[slot].key != key) & (slots_[slot].entry >= 0)) slot = (slot + 1) & mask;
      step.earlier[entry] = slots_[slot].entry;
      found_[rows] = slot;
      rows += slots_[slot].entry < 0;
      slots_[slot] = {key, entry};
    }

    const int64_t row_bytes = 2 * problem.dims * element_size(problem.precision);
    touched_.resize(rows);
    for (int64_t i = 0; i < rows; ++i) {
      const int64_t entry = slots_[found_[i]].entry, offset = step.ids[entry] * row_bytes;
      const TrainedTable& table = entry < step.rows ? problem.queries : problem.items;
      touched_[i] = {static_cast<char*>(table.boxes) + offset,
                     static_cast<char*>(table.moments) + 2 * offset, entry};
    }
    return touched_;
  }

 private:
  // A hash table, whose size follows the batch and not the tables.
  struct Slot {
    int64_t key;
    int64_t entry;  // the row's latest
  };
  static constexpr Slot kEmpty{-1, -1};

  std::vector<int64_t> mine_;
  std::vector<Slot> slots_;
  std::vector<uint64_t> found_;
  std::vector<TouchedRow> touched_;
};

}  // namespace

void run_on_cpu(const TrainingProblem& problem) {
  const Kernels& kernels = active_kernels();
  const int64_t rows = problem.rows_in(0), entries = rows * (1 + problem.objective.candidates);
  const int bytes = element_size(problem.precision);
  const Buffer<int64_t> ids(entries), earlier(entries);
  const Buffer<char> gradients(entries * 2 * problem.dims * bytes), scales(entries * bytes);
  const Buffer<double> losses(rows);
  std::vector<Grouping> groupings(Owned::kBuckets);

  for (int64_t index = problem.first_step; index < problem.end_step; ++index) {
    const Step step{index,         problem.rows_in(index), ids.data(),   gradients.data(),
                    scales.data(), earlier.data(),         losses.data()};
    parallel_ranges(ceil_div(step.rows, kStepGroup), [&](int64_t begin, int64_t end) {
      kernels.differentiate_rows(problem, step, begin * kStepGroup,
                                 std::min(step.rows, end * kStepGroup));
    });
    problem.step_losses[index] = std::accumulate(step.losses, step.losses + step.rows, 0.0);
    if (std::isnan(problem.step_losses[index])) return;
    parallel_by_row([&](Owned owned) {
      const std::vector<TouchedRow>& touched = groupings[owned.begin].group(problem, step, owned);
      kernels.update_rows(problem, step, touched.data(), touched.size());
    });
  }
}

}  // namespace boxkernels
