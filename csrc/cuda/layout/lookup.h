// The row layout of core/score/sweep.h for boxes that are looked up in tables: the losses, the
// trainer and search.
#pragma once

#include "core/operands.h"
#include "core/score/sweep.h"
#include "cuda/layout/teams.h"
#include "cuda/layout/temperatures.h"

namespace boxkernels::cuda {

struct TableView {
  const char* data;
  int64_t row_stride;  // in bytes
  int64_t rows;
  BoxFormat format;

  template <class V>
  static TableView of(const boxkernels::Table& table, int64_t dims) {
    const Operand& boxes = table.boxes;
    return {boxes.data, table.row_stride, boxes.rows,
            BoxFormat::of(boxes, table.row_stride, dims, V::kParts, kDtypeOf<typename V::Scalar>)};
  }

  BK_INLINE bool holds(int64_t row) const { return 0 <= row && row < rows; }
};

// One item against one row of each leaf's table.
template <class V>
struct LookedUp {
  using Dim = V;
  using T = typename V::Scalar;
  using Pair = One<T>;

  const TemperatureTable<V>& temps;
  const TableView& items;
  const TableView* leaves;  // operand i + 1 is leaves[i]
  int dims;
  Team team;
  int64_t query = 0;
  int64_t item = 0;
  // Each [2, D] and this pair's alone, or null.
  T* query_sink = nullptr;
  T* item_sink = nullptr;
  T* temperature_sink = nullptr;

  template <class Visit>
  BK_DEVICE void for_each_block(Visit visit) const {
    for_each_run<V>(team, dims, visit);
  }
  BK_DEVICE Temperatures<V> temperatures(int first) const { return temps.at(first); }
  BK_DEVICE bool is_hard() const { return temps.is_hard(); }
  BK_DEVICE V shift_per_tau() const { return temps.shift_per_tau; }

  BK_DEVICE Corners<V> box(int operand, int first) const {
    const TableView& table = operand == kItem ? items : leaves[operand - 1];
    return load_box<V>(table.data + (operand == kItem ? item : query) * table.row_stride,
                       table.format, first, dims,
                       operand == kItem ? Limits<T>::kHuge : Limits<T>::kInfinity);
  }
  BK_DEVICE Pair sum(const V& x) const { return team.sum(sum_of_lanes(x)); }
  BK_DEVICE V spread(const Pair& x) const { return x.part[0]; }

  BK_DEVICE void add(int operand, int first, const Corners<V>& gradient) const {
    T* const sink = operand == kItem ? item_sink : query_sink;
    if (sink) store_box(sink, first, dims, gradient);
  }
  BK_DEVICE bool learns_temperatures() const { return temperature_sink != nullptr; }
  BK_DEVICE void add_temperatures(int first, const TemperatureGradient<V>& gradient) const {
    store_box(temperature_sink, first, dims, Corners<V>{gradient.tau, gradient.nu});
  }
};

}  // namespace boxkernels::cuda
