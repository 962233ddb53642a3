// The row layout for the pairs of training rows: each query of a table with its candidate items.
#pragma once

#include "core/loss/loss.h"
#include "cpu/layout/staged.h"

namespace boxkernels::BK_TARGET {

// Turns the log2 scores of up to a register of rows, [rows, candidates], into their slopes ×
// `share`, in place. Returns the rows' losses.
template <class T>
OneRegister<T> take_losses(const Objective& objective, T* values, int rows,
                           const OneRegister<T>& share) {
  using P = OneRegister<T>;
  const auto read = [&](int64_t j) {
    P lanes = -1;
    for (int row = 0; row < rows; ++row) lane(lanes, row) = values[row * objective.candidates + j];
    return lanes;
  };
  return row_loss<P>(objective, read, [&](int64_t j, const P& slope) {
    const P scaled = slope * share;
    for (int row = 0; row < rows; ++row) values[row * objective.candidates + j] = lane(scaled, row);
  });
}

template <class T>
class IndexedRows {
 public:
  using Pairs = Rows<T>;
  using P = typename Pairs::Pair;
  static constexpr int kPairs = Pairs::kCount;

  IndexedRows(const Table& queries, const Table& items, int64_t dims, int64_t candidates,
              const TemperatureArguments& temperatures)
      : tables_{items, queries},
        candidates_(candidates),
        pacer_(Pacer::of_sweeps(dims, 1)),
        table_(temperatures, dims),
        spare_((2 * kPairs + 1) * 2 * dims),
        pairs{pointers_, dims, table_} {}

  // Calls visit(first pair) for each pack of the `rows` rows' pairs, with `pairs` pointing at it.
  template <class Visit>
  BK_INLINE void for_each_pack(const int64_t* query_ids, const int64_t* item_ids, int64_t rows,
                               Visit visit) {
    const int64_t count = rows * candidates_, dims = pairs.dims;
    int64_t row = 0, left_in_row = candidates_;
    for (int64_t first = 0; first < count; first += kPairs, pacer_.step()) {
      pairs.live = smaller<int64_t>(kPairs, count - first);
      for (int i = 0; i < kPairs; ++i) {
        const int64_t pair = smaller(first + i, count - 1);
        rows_[i] = row;
        point_at(tables_[kItem].boxes, tables_[kItem].row(item_ids[pair]), dims,
                 spare_.data() + (1 + i) * 2 * dims, pointers_[kItem], i);
        point_at(tables_[kQuery.operand].boxes, tables_[kQuery.operand].row(query_ids[row]), dims,
                 spare_.data() + (1 + kPairs + i) * 2 * dims, pointers_[kQuery.operand], i);
        if (pair + kLookahead < count) fetch(tables_[kItem], item_ids[pair + kLookahead]);
        if (pair + 1 == count || --left_in_row) continue;
        left_in_row = candidates_;
        if (++row + 1 < rows) fetch(tables_[kQuery.operand], query_ids[row + 1]);
      }
      visit(first);
    }
  }

  // Sends an operand's gradient for pair i of the pack to sink(i), which is [2, D].
  template <class Sink>
  BK_INLINE void direct(int operand, bool overwrite, Sink sink) {
    auto& rows = pointers_[operand];
    rows.overwrite = overwrite;
    rows.sink_ahead = overwrite ? kLookahead * 2 * pairs.dims * sizeof(T) : 0;
    for (int i = 0; i < kPairs; ++i) rows.sink[i] = i < pairs.live ? sink(i) : spare_.data();
  }
  BK_INLINE int64_t row_of(int i) const { return rows_[i]; }

  BK_INLINE void write(T* values, const P& lanes) const {
    for (int i = 0; i < pairs.live; ++i) values[i] = lanes.part[0][i];
  }

 private:
  static constexpr int kLookahead = 2 * kPairs;

  // Rows are drawn at random, so the hardware cannot guess them.
  BK_INLINE void fetch(const Table& table, int64_t row) const {
    prefetch_box(table.row(row), table.boxes.corner_stride * sizeof(T), pairs.dims * sizeof(T));
  }

  const Table tables_[2];
  const int64_t candidates_;
  Pacer pacer_;
  TemperatureTable<T> table_;
  Scratch<T> spare_;  // a discarded gradient, then converted boxes
  typename Pairs::Pointers pointers_[2] = {};
  int64_t rows_[kPairs];

 public:
  Pairs pairs;
};

}  // namespace boxkernels::BK_TARGET
