// Every broadcasting operation, on any strides, in the row layout.
//
// Arithmetic bounds it until the boxes outgrow the cache. Nothing is kept between the forward and
// the backward pass, and a gradient is cleared just before its first use, while it is in cache.

#include "core/intersect.h"
#include "core/score.h"
#include "core/volume.h"
#include "cpu/rows.h"
#include "cpu/target.h"

namespace boxkernels::BK_TARGET {
namespace {

// Steps through a slice's pairs in order, keeping every column's offset.
class Odometer {
 public:
  Odometer(const Problem& problem, const Slice& slice)
      : axes_(problem.axes), columns_(problem.columns()), memory_((axes_ + 1) * (columns_ + 2)) {
    for (int column = 0; column < columns_; ++column) {
      offsets_[column] = slice.begin * problem.stride(slice.axis, column);
    }
    for (int axis = axes_ - 1; axis >= 0; --axis) {
      sizes_[axis] = axis == slice.axis ? slice.end - slice.begin : problem.sizes[axis];
      remaining_[axis] = sizes_[axis];
      pairs_ *= sizes_[axis];
    }
    for (int column = 0; column < columns_; ++column) {
      int64_t rewind = 0;
      for (int axis = axes_ - 1; axis >= 0; --axis) {
        steps_[axis * columns_ + column] = problem.stride(axis, column) - rewind;
        rewind += (sizes_[axis] - 1) * problem.stride(axis, column);
      }
    }
  }

  int64_t pairs() const { return pairs_; }
  int64_t left_in_row() const { return remaining_[axes_ - 1]; }
  BK_INLINE int64_t& offset(int column) { return offsets_[column]; }

  // Moves on one pair, and returns what that adds to each column's offset.
  BK_INLINE const int64_t* next_steps() {
    int axis = axes_ - 1;
    for (; --remaining_[axis] == 0 && axis > 0; --axis) remaining_[axis] = sizes_[axis];
    return steps_ + axis * columns_;
  }

 private:
  int64_t axes_;
  int64_t columns_;
  int64_t pairs_ = 1;
  Scratch<int64_t> memory_;
  int64_t* offsets_ = memory_.data();
  int64_t* sizes_ = offsets_ + columns_;
  int64_t* remaining_ = sizes_ + axes_;
  int64_t* steps_ = remaining_ + axes_;
};

template <class T>
class SliceRunner {
  using Pairs = Rows<T>;
  using P = typename Pairs::Pair;
  static constexpr int kPairs = Pairs::kCount;
  // Temperature gradients move from T to double this often, since their sums grow very long.
  static constexpr int kPacksPerFlush = 256;

 public:
  SliceRunner(const Problem& problem, const Slice& slice)
      : problem_(problem),
        slice_(slice),
        dims_(problem.dims),
        odometer_(problem, slice),
        table_(problem.temperatures, dims_),
        pointers_(problem.operand_count),
        cleared_(problem.operand_count),
        rows_memory_((2 + kPairs * foreign_operands()) * 2 * dims_),
        pairs_{pointers_.data(), dims_, table_},
        query_repeats_(!problem.leaves_move(problem.axes - 1)) {
    clear(rows_memory_.data(), 4 * dims_);
    if (slice.temperature_gradient) pairs_.temperature_gradient = rows_memory_.data() + 2 * dims_;
    for (int operand = 0; operand < problem.operand_count; ++operand) {
      cleared_[operand] = -1;
      pointers_[operand] = {};
      pointers_[operand].ahead = ahead(data_column(operand));
      pointers_[operand].sink_ahead = ahead(sink_column(operand));
    }
    // A general query sweeps its operands once per term. No query sweeps a cancelled leaf.
    const Query& query = problem.query;
    if (problem.is_score() && query.kind() == QueryKind::kGeneral) return;
    const auto swept_once = [&](Leaves leaves) {
      for (int i = 0; i < leaves.count; ++i) {
        const int operand = leaves.operands[i];
        pointers_[operand].overwrite = problem.operands[operand].rows == problem.pairs;
      }
    };
    swept_once({&kItem, 1});
    swept_once(query.common());
    if (query.holds(query.first_term())) swept_once(query.first_term().leaves());
  }

  void run() {
    const Query& query = problem_.query;
    const bool log = problem_.operation == Operation::kLogScore;
    if (problem_.operation == Operation::kIntersect) {
      const auto pass = problem_.backward ? intersect_backward<Pairs> : intersect<Pairs>;
      return for_each_pack([&] { pass(pairs_, query.common()); });
    }
    if (problem_.operation == Operation::kLogVolume) {
      return for_each_pack([&] {
        if (problem_.backward)
          return log_volume_backward(pairs_, read(problem_.values), upstream());
        write(problem_.values, log_volume(pairs_));
      });
    }
    with_kind(query.kind(), [&](auto kind) {
      for_each_pack([&] {
        if (problem_.backward) {
          const Score<P> forward{read(problem_.values), read(problem_.saved)};
          return score_backward<kind>(pairs_, query, log, forward, upstream());
        }
        const Score<P> result = score<kind>(pairs_, query, log);
        write(problem_.values, result.value);
        if (problem_.saved) write(problem_.saved, result.saved);
      });
    });
  }

 private:
  // Exact for a contiguous operand; for a broadcast one, a few rows on.
  int64_t ahead(int column) const {
    for (int axis = problem_.axes - 1; axis >= 0; --axis) {
      if (problem_.stride(axis, column))
        return problem_.stride(axis, column) * (dims_ < 128 ? 2 * kPairs : kPairs);
    }
    return 0;
  }

  int64_t foreign_operands() const {
    int64_t count = 0;
    for (int operand = 0; operand < problem_.operand_count; ++operand) {
      count += !is_native<T>(problem_.operands[operand], dims_);
    }
    return count;
  }

  template <class Visit>
  void for_each_pack(Visit visit) {
    int64_t packs = 0;
    for (int64_t left = odometer_.pairs(); left > 0; left -= kPairs) {
      left >= kPairs ? gather<true>(kPairs) : gather<false>(left);
      visit();
      if (pairs_.learns_temperatures() && (++packs % kPacksPerFlush == 0 || left <= kPairs)) {
        for (int64_t i = 0; i < 2 * dims_; ++i) {
          slice_.temperature_gradient[i] += pairs_.temperature_gradient[i];
        }
        clear(pairs_.temperature_gradient, 2 * dims_);
      }
    }
  }

  // Points the pack at the next `live` pairs. Any others repeat the last, and add to no gradient.
  template <bool kFull>
  BK_OUTLINE void gather(int live) {
    pairs_.live = live;
    pairs_.one_query = kFull && query_repeats_ && odometer_.left_in_row() >= kPairs;
    const int64_t* steps[kPairs];
    for (int i = 0; i < kPairs; ++i) {
      steps[i] = kFull || i + 1 < live ? odometer_.next_steps() : nullptr;
    }
    const auto walk = [&](int column, auto visit) BK_INLINE_LAMBDA {
      int64_t offset = odometer_.offset(column);
      for (int i = 0; i < kPairs; ++i) {
        visit(i, offset);
        if (kFull || steps[i]) offset += steps[i][column];
      }
      odometer_.offset(column) = offset;
    };
    walk(kPairColumn, [&](int i, int64_t offset) { positions_[i] = offset; });
    walk(kUpstreamColumn, [&](int i, int64_t offset) { upstream_offsets_[i] = offset; });

    const int64_t dims = dims_;
    T* const discarded = rows_memory_.data();
    T* converted = discarded + 4 * dims;
    for (int index = 0; index < problem_.operand_count; ++index) {
      const Operand operand = problem_.operands[index];
      typename Pairs::Pointers& rows = pointers_[index];
      walk(data_column(index), [&](int i, int64_t offset) {
        point_at(operand, operand.data + offset, dims, converted + i * 2 * dims, rows, i);
      });
      if (!is_native<T>(operand, dims)) converted += kPairs * 2 * dims;
      if (!operand.sink) continue;
      walk(sink_column(index), [&](int i, int64_t offset) {
        rows.sink[i] =
            kFull || i < live ? reinterpret_cast<T*>(slice_.sinks[index] + offset) : discarded;
        // First visits come in the order of the gradient's own layout.
        if (rows.overwrite || offset <= cleared_[index]) return;
        cleared_[index] = offset;
        clear(rows.sink[i], 2 * dims);
      });
    }
  }

  BK_INLINE P read(const void* values) const {
    if (!values) return 0;
    return cycle<T, kPairs>([&](int i) { return static_cast<const T*>(values)[positions_[i]]; });
  }
  BK_INLINE P upstream() const {
    return cycle<T, kPairs>([&](int i) {
      return *reinterpret_cast<const T*>(problem_.upstream + upstream_offsets_[i]);
    });
  }
  BK_INLINE void write(void* values, const P& lanes) const {
    for (int i = 0; i < kPairs; ++i) static_cast<T*>(values)[positions_[i]] = lanes.part[0][i];
  }

  const Problem& problem_;
  const Slice& slice_;
  const int64_t dims_;
  Odometer odometer_;
  TemperatureTable<T> table_;
  Scratch<typename Pairs::Pointers> pointers_;
  Scratch<int64_t> cleared_;  // for each operand, the last row of its gradient in use
  Scratch<T> rows_memory_;    // a discarded gradient, the temperatures', then converted boxes
  Pairs pairs_;
  const bool query_repeats_;  // along the last axis
  int64_t positions_[kPairs];
  int64_t upstream_offsets_[kPairs];
};

}  // namespace

void run_slice(const Problem& problem, const Slice& slice) {
  [[maybe_unused]] const FlushToZero flush;
  if (problem.precision == Dtype::kFloat64) return SliceRunner<double>(problem, slice).run();
  SliceRunner<float>(problem, slice).run();
}

}  // namespace boxkernels::BK_TARGET
