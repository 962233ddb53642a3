#include "cuda/broadcast/walk.h"

namespace boxkernels::cuda {

std::optional<Route> Route::of(const BroadcastProblem& problem) {
  if (!problem.is_score() || problem.precision != Dtype::kFloat32 || problem.dims == 0 ||
      !has_fixed_temperatures(problem) || problem.query.kind() == QueryKind::kGeneral) {
    return {};
  }
  const Query& query = problem.query;
  const bool negated = query.kind() == QueryKind::kDifference;
  const Leaves common = query.common(), last = negated ? query.first_term().leaves() : common;
  // A leaf that cancelled out still needs a gradient.
  if ((negated && last.count > 1) || problem.operand_count != 1 + negated + common.count) return {};

  Route route{AxisOrder::kNoAxis, kItem, last.operands[0], problem.operand_count > 2};
  int64_t longest = 1;
  for (int axis = 0; axis < problem.axes; ++axis) {
    if (problem.leaves_move(axis) || problem.sizes[axis] <= longest) continue;
    route.axis = axis;
    longest = problem.sizes[axis];
  }
  if (route.axis != AxisOrder::kNoAxis || route.region) return route;
  for (int axis = 0; axis < problem.axes; ++axis) {
    if (problem.moves(kItem, axis) || problem.sizes[axis] <= longest) continue;
    route = {axis, last.operands[0], kItem, false};
    longest = problem.sizes[axis];
  }
  return route;
}

}  // namespace boxkernels::cuda
