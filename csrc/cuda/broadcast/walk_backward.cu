// The backward pass of a walk whose moving boxes each belong to one pair. Memory bounds it: a box
// is read once, and its gradient written once.

#include "cuda/broadcast/walk_gradients.h"
#include "cuda/runtime/kernels.h"

namespace boxkernels::cuda {
namespace {

// Fewer would not pay for the launch that adds up the walks' parts.
constexpr int kLeastStepsToShare = 16;
// Tiles with fewer would be mostly empty.
constexpr int kLeastTileRows = 16;

// Several walks share a row if the rows are too few to fill the device.
template <class F>
struct WalkBackward {
  static constexpr int kBlocks = 4;
  Walk<F> walk;
  int parts;

  BK_DEVICE void operator()(int64_t thread) const {
    const Matrix& matrix = walk.matrix;
    const int64_t index = thread / parts, first = walk.stride > 1 ? index / matrix.rows : 0;
    WalkGradients<F> pairs(walk, index - first * matrix.rows,
                           (thread - index * parts) * F::Dim::kParts, first);
#pragma unroll 1
    for (int64_t left = matrix.steps - first; left > 0; left -= walk.stride) {
      if (left > walk.stride) pairs.position.look_ahead(1, pairs.block);
      pairs.write(walk.moving, pairs.position.pair(), pairs.differentiate());
      pairs.position.advance();
    }
    pairs.finish(index);
  }
};

bool is_shared_between_rows(const BroadcastProblem& problem, const Route& route, int operand) {
  for (int axis = 0; axis < problem.axes; ++axis) {
    if (axis != route.axis && problem.reduces(operand, axis)) return true;
  }
  return false;
}

void walk_pairs(Stream& stream, const BroadcastProblem& problem, const Route& route) {
  with_form<true>(problem, route, [&](auto form) {
    using F = decltype(form);
    const int64_t steps = route.steps(problem);
    const int parts = divide_up(problem.dims, F::Dim::kParts);
    const int64_t threads = problem.pairs / steps * parts;
    const int walks = std::max<int64_t>(
        1, std::min(2048 * stream.multiprocessors() / threads, steps / kLeastStepsToShare));
    const WalkSinks sinks(stream, problem, route, walks, 1);
    launch_for_each(stream, threads * walks,
                    WalkBackward<F>{{stream, problem, route, walks, sinks.sinks}, parts});
    sinks.add_up(stream);
  });
}

}  // namespace

bool try_walk_backward(Stream& stream, const BroadcastProblem& problem) {
  const std::optional<Route> route = Route::of(problem);
  if (!route) return false;
  // The held side must belong to its row, and the moving one to its pair or to its step.
  for (int operand = 0; operand < problem.operand_count; ++operand) {
    if (operand != route->moving && is_shared_between_rows(problem, *route, operand)) return false;
  }
  if (route->axis != AxisOrder::kNoAxis && problem.reduces(route->moving, route->axis))
    return false;
  if (!is_shared_between_rows(problem, *route, route->moving)) {
    walk_pairs(stream, problem, *route);
    return true;
  }
  const bool tiles = problem.axes == 2 && route->axis != AxisOrder::kNoAxis &&
                     route->moving == kItem && !problem.moves(kItem, 1 - route->axis) &&
                     problem.sizes[1 - route->axis] >= kLeastTileRows;
  if (tiles) walk_tiles(stream, problem, *route);
  return tiles;
}

}  // namespace boxkernels::cuda
