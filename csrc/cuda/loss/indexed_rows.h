// What the losses and the trainer share: a batch of rows, each a query with its candidate items.
#pragma once

#include "core/loss/loss.h"
#include "cuda/layout/lookup.h"
#include "cuda/layout/team_tasks.h"

namespace boxkernels::cuda {

template <class T>
struct IndexedRows {
  using V = Dims<T, sizeof(T) == 4 ? 4 : 1>;

  Objective objective;
  int dims;
  TemperatureTable<V> temps;
  TableView queries;
  TableView items;
  const int64_t* query_ids = nullptr;  // [rows]
  const int64_t* item_ids = nullptr;   // [rows, candidates]

  IndexedRows(Stream& stream, const Objective& goal, int64_t dimensions,
              const TemperatureArguments& arguments, const boxkernels::Table& query_table,
              const boxkernels::Table& item_table)
      : objective(goal),
        dims(static_cast<int>(dimensions)),
        temps(stream, arguments, dims),
        queries(TableView::of<V>(query_table, dims)),
        items(TableView::of<V>(item_table, dims)) {}

  int64_t parts() const { return divide_up(dims, V::kParts); }

  // A team for each pair, rather than each row: a small batch is bound by latency.
  template <class Body>
  void launch_pairs(Stream& stream, int64_t rows, const Body& body) const {
    launch_teams(stream, rows * objective.candidates, parts(), body);
  }

  BK_DEVICE LookedUp<V> pair(int64_t index, const Team& team) const {
    return {temps,          items, &queries, dims, team, query_ids[index / objective.candidates],
            item_ids[index]};
  }
  // The `index`-th box of some gradients, if there are any.
  BK_DEVICE T* box_in(T* gradients, int64_t index) const {
    return gradients ? gradients + index * 2 * dims : nullptr;
  }

  // Turns one row's log2 scores into its slopes × `share`, in place. Returns its loss.
  BK_DEVICE T take_loss(T* values, T share) const {
    const auto read = [&](int64_t j) { return One<T>(values[j]); };
    const auto write = [&](int64_t j, const One<T>& slope) { values[j] = slope.part[0] * share; };
    return row_loss<One<T>>(objective, read, write).part[0];
  }
};

}  // namespace boxkernels::cuda
