// Recognises all-pairs work, which both back ends give a tiled kernel.
#pragma once

#include "core/problem.h"

namespace boxkernels {

struct AllPairsAxes {
  int items = -1;    // the longest axis along which only the item changes
  int queries = -1;  // the longest along which it does not

  explicit AllPairsAxes(const Problem& problem) {
    for (int axis = 0; axis < problem.axes; ++axis) {
      const auto moves = [&](int operand) {
        return problem.stride(axis, data_column(operand)) ||
               problem.stride(axis, sink_column(operand));
      };
      bool leaves_move = false;
      for (int leaf = 1; leaf < problem.operand_count; ++leaf) leaves_move |= moves(leaf);
      if (moves(kItem) && leaves_move) continue;
      int& longest = moves(kItem) ? items : queries;
      if (longest < 0 || problem.sizes[axis] > problem.sizes[longest]) longest = axis;
    }
  }

  bool spans(const Problem& problem, int64_t item_count, int64_t query_count) const {
    return problem.is_score() && items >= 0 && queries >= 0 && problem.sizes[items] >= item_count &&
           problem.sizes[queries] >= query_count;
  }
};

}  // namespace boxkernels
