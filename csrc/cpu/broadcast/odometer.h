#pragma once

#include "cpu/layout/simd.h"
#include "cpu/runtime/kernels.h"

namespace boxkernels::BK_TARGET {

// Steps through a slice's pairs in order, keeping every column's offset.
class Odometer {
 public:
  Odometer(const BroadcastProblem& problem, const Slice& slice)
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

// Advances the odometer over the next `live` pairs, one column at a time. Any other pairs of the
// pack repeat the last; there are none if `kFull`.
template <int kPairs, bool kFull>
class PackSteps {
 public:
  BK_INLINE PackSteps(Odometer& odometer, int live)
      : odometer_(odometer), live_(live), in_one_row_(kFull && odometer.left_in_row() >= kPairs) {
    for (int i = 0; i < kPairs; ++i) steps_[i] = is_live(i + 1) ? odometer.next_steps() : nullptr;
  }

  BK_INLINE bool is_live(int i) const { return kFull || i < live_; }
  // Whether the pairs differ only along the last axis.
  BK_INLINE bool in_one_row() const { return in_one_row_; }

  // Calls visit(i, offset) for each pair. Only once for a column, since it moves on.
  template <class Visit>
  BK_INLINE void operator()(int column, Visit visit) const {
    int64_t offset = odometer_.offset(column);
    for (int i = 0; i < kPairs; ++i) {
      visit(i, offset);
      if (is_live(i + 1)) offset += steps_[i][column];
    }
    odometer_.offset(column) = offset;
  }

 private:
  Odometer& odometer_;
  int live_;
  bool in_one_row_;
  const int64_t* steps_[kPairs];
};

// Tells when a slice first reaches a row of a gradient, which must then be cleared. First visits
// come in the order of the gradient's own layout.
class FirstVisits {
 public:
  explicit FirstVisits(int operands) : furthest_(operands) {
    for (int operand = 0; operand < operands; ++operand) furthest_[operand] = -1;
  }

  BK_INLINE bool operator()(int operand, int64_t offset) {
    if (offset <= furthest_[operand]) return false;
    furthest_[operand] = offset;
    return true;
  }

 private:
  Scratch<int64_t> furthest_;
};

}  // namespace boxkernels::BK_TARGET
