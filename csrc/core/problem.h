// One call of a broadcasting kernel, as plain pointers and strides.
#pragma once

#include "core/query.h"
#include "core/storage.h"

namespace boxkernels {

enum class Operation : int32_t { kScore, kLogScore, kLogVolume, kIntersect };

// A tensor of boxes [..., 2, D]. Its leading strides are in `Problem::strides`.
struct Operand {
  const char* data;
  // Its gradient, or null. Contiguous, of the operand's own shape and the problem's precision; the
  // kernel overwrites all of it.
  char* sink;
  int64_t corner_stride;  // in elements
  int64_t dim_stride;
  int64_t rows;  // the number of boxes
  Dtype dtype;
};

// A number, or a tensor with one value or D of them.
struct TemperatureSource {
  const void* data;  // null for a number
  int64_t stride;
  double value;
  Dtype dtype;

  BK_INLINE TemperatureSource from(int64_t first) const {
    return {static_cast<const char*>(data) + first * stride * element_size(dtype), stride, value,
            dtype};
  }
  template <class T>
  BK_INLINE T at(int64_t dim) const {
    return data ? read_element<T>(data, dtype, dim * stride) : static_cast<T>(value);
  }
};

struct TemperatureArguments {
  TemperatureSource tau;
  TemperatureSource nu;
  bool gumbel_shift;

  // Those of the dimensions from `first` on.
  BK_INLINE TemperatureArguments from(int64_t first) const {
    return {tau.from(first), nu.from(first), gumbel_shift};
  }
};

// What moves along the batch axes. The pair column counts pairs; the others count bytes.
inline constexpr int kPairColumn = 0;
inline constexpr int kUpstreamColumn = 1;
BK_INLINE int data_column(int operand) { return 2 + 2 * operand; }
BK_INLINE int sink_column(int operand) { return 3 + 2 * operand; }

struct Problem {
  Operation operation;
  bool backward;
  Dtype precision;  // float32 or float64: of the arithmetic, the results and the gradients

  int64_t pairs;
  int64_t dims;
  int axes;  // at least 1; axes that every column crosses evenly are merged
  int operand_count;
  const int64_t* sizes;    // [axes]
  const int64_t* strides;  // [axes, columns], 0 where broadcast
  const Operand* operands;

  Query query;
  TemperatureArguments temperatures;

  void* values;  // [pairs]; written forward, read backward
  void* saved;   // likewise, for a difference
  const char* upstream;
  void* temperature_gradient;  // [2, D], or null

  BK_INLINE int columns() const { return data_column(operand_count); }
  BK_INLINE int64_t stride(int axis, int column) const {
    return strides[int64_t{axis} * columns() + column];
  }
  BK_INLINE bool is_score() const { return operation <= Operation::kLogScore; }
  BK_INLINE bool moves(int operand, int axis) const {
    return stride(axis, data_column(operand)) || stride(axis, sink_column(operand));
  }
  BK_INLINE bool leaves_move(int axis) const {
    for (int leaf = 1; leaf < operand_count; ++leaf) {
      if (moves(leaf, axis)) return true;
    }
    return false;
  }
  // Whether several positions along `axis` add into the same gradient of `operand`.
  BK_INLINE bool reduces(int operand, int axis) const {
    return operands[operand].sink && sizes[axis] > 1 && stride(axis, sink_column(operand)) == 0;
  }
};

}  // namespace boxkernels
