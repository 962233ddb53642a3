// The forward pass of a walk. Memory bounds it.
//
// A team sums one pair's dimensions, in as many rounds as it takes. Each thread keeps its share of
// the held side in shared memory, since the number of rounds is known only at run time.

#include "cuda/broadcast/walk.h"
#include "cuda/runtime/kernels.h"

namespace boxkernels::cuda {
namespace {

template <class F>
struct Walker : Position<F> {
  using V = typename F::Dim;
  // In each round: the corners of the held box, then the region.
  static constexpr int kRegionField = 2 * F::kHeldBox, kFields = kRegionField + 4 * F::kRegion;

  Packet<V>* mine;  // of [round, field, thread]
  bool goes_on = false;

  BK_DEVICE Packet<V>* field(Block at, int index) const {
    return mine + (at.round * kFields + index) * kBlockThreads;
  }

  BK_DEVICE void hold() const {
    this->for_each_block([&](Block at) { this->look_ahead(0, at); });
    this->for_each_block([&](Block at) {
      const auto keep = [&](int index, const auto&... values) {
        (store(field(at, index++), values), ...);
      };
      if constexpr (F::kHeldBox) {
        const Corners<V> held = this->held_box(at);
        keep(0, held.lo, held.hi);
      }
      if constexpr (F::kRegion) {
        const Region<V> folded = this->region(at);
        keep(kRegionField, folded.lo, folded.hi, folded.lo_excess, folded.hi_excess);
      }
    });
  }

  BK_DEVICE Corners<V> box(int operand, Block at) const {
    if (F::holds(operand)) return {load<V>(field(at, 0)), load<V>(field(at, 1))};
    if (goes_on) this->look_ahead(1, at);
    return this->moving_box(at);
  }
};

template <class F, class V>
BK_DEVICE Region<V> fold_leaves(const Walker<F>& pairs, Leaves, Block at, const Temperatures<V>&) {
  const auto read = [&](int index) { return load<V>(pairs.field(at, pairs.kRegionField + index)); };
  return {read(0), read(1), read(2), read(3)};
}

template <class F>
struct WalkForward {
  static constexpr int kThreads = kBlockThreads;
  static constexpr int kBlocks = F::kTwoCuts ? 5 : 6;
  Walk<F> walk;
  Teams teams;

  BK_DEVICE void operator()() const {
    auto* const memory = static_cast<Packet<typename F::Dim>*>(shared_memory());
    Walker<F> pairs{{walk, Team(teams.width())}, memory + threadIdx.x};
    teams.for_each_row([&](int64_t row) {
      int64_t left = teams.steps - teams.first_step();
      if (row >= teams.rows || left <= 0) return;
      pairs.start(row, teams.first_step());
      pairs.hold();
      for (; left > 0; left -= walk.stride, pairs.advance()) {
        pairs.goes_on = left > walk.stride;
        const auto result = F::with_query(
            [&](const Query& query) { return score<F::kKind>(pairs, query, walk.matrix.log); });
        if (pairs.team.lane == 0) pairs.write(result);
      }
    });
  }
};

}  // namespace

bool try_walk_forward(Stream& stream, const BroadcastProblem& problem) {
  const std::optional<Route> route = Route::of(problem);
  bool fits = false;
  if (!route) return false;
  with_form<false>(problem, *route, [&](auto form) {
    using F = decltype(form);
    constexpr int64_t kRoundBytes = Walker<F>::kFields * kBlockThreads * sizeof(typename F::Dim);
    const int64_t parts = divide_up(problem.dims, F::Dim::kParts);
    fits = divide_up(parts, kWarp) * kRoundBytes <= kMaxSharedBytes;
    if (!fits) return;
    const int64_t steps = route->steps(problem);
    const Teams teams(stream, problem.pairs / steps, steps, parts, 1);
    const Walk<F> walk(stream, problem, *route, teams.step_stride());
    Grid grid = teams.grid;
    grid.shared_bytes = static_cast<int>(divide_up(parts, teams.width()) * kRoundBytes);
    launch(stream, grid, WalkForward<F>{walk, teams});
  });
  return fits;
}

}  // namespace boxkernels::cuda
