// Shares a matrix of pairs, rows × steps, among teams. A team is some neighbouring threads of one
// warp, which read a box together. It stays on a row and walks its steps.
#pragma once

#include "cuda/runtime/launch.h"

namespace boxkernels::cuda {

inline constexpr int kBlockBits = 7;
inline constexpr int kBlockThreads = 1 << kBlockBits;

struct Team {
  int width;
  int lane;
  unsigned members;

  explicit BK_DEVICE Team(int threads)
      : width(threads),
        lane(threadIdx.x & (width - 1)),
        members(~0u >> (kWarp - width) << (threadIdx.x % kWarp - lane)) {}

  // Every member gets the same bits, and so takes the same branches afterwards.
  template <class T>
  BK_DEVICE T sum(T x) const {
    for (int distance = width / 2; distance > 0; distance /= 2) {
      x += __shfl_xor_sync(members, x, distance);
    }
    return x;
  }
};

// Calls visit(first) for each run of dimensions, as many as V has lanes, that falls to this thread.
template <class V, class Visit>
BK_DEVICE void for_each_run(const Team& team, int dims, Visit visit) {
#pragma unroll 1
  for (int first = team.lane * V::kParts; first < dims; first += team.width * V::kParts)
    visit(first);
}

// When rows are too few to fill the device, each is shared: first among the teams of a block, then
// among the blocks along the grid's y.
struct Teams {
  int64_t rows;
  int64_t steps;
  int width_bits;
  int sharing_bits;
  Grid grid;

  // `parts` is how many threads a box could occupy. Another block joins a row only if that leaves
  // each team `least_steps`.
  Teams(const Stream& stream, int64_t row_count, int64_t step_count, int64_t parts, int least_steps)
      : rows(row_count), steps(step_count), width_bits(bits_for(std::min<int64_t>(parts, kWarp))) {
    // Twice the threads that the device can hold.
    const int64_t threads = int64_t{4096} * stream.multiprocessors();
    // Given work to spare, narrower teams spread the cost of a pair over more dimensions each.
    while (width() > kLeastCoalesced && parts <= width() * kMostRounds / 2 &&
           rows * steps >= threads / width() * 2) {
      --width_bits;
    }
    const int64_t wanted = threads / width();
    // Once rows alone keep the device busy, short stretches of them cost more than they gain.
    const int64_t most = rows >= wanted / 4 ? std::max<int64_t>(steps / kLeastStretch, 1) : steps;
    const int64_t per_row = std::min(divide_up(wanted, rows), most);
    sharing_bits = std::min(bits_for(per_row), kBlockBits - width_bits);
    const int64_t chunks = std::min(divide_up(per_row, sharing()), steps / sharing() / least_steps);
    grid = {blocks_for(stream, divide_up(rows, rows_per_block())),
            blocks_for(stream, std::max<int64_t>(chunks, 1))};
  }

  BK_INLINE int width() const { return 1 << width_bits; }
  BK_INLINE int per_block() const { return kBlockThreads >> width_bits; }
  BK_INLINE int sharing() const { return 1 << sharing_bits; }
  BK_INLINE int rows_per_block() const { return per_block() >> sharing_bits; }

  BK_DEVICE int team_in_block() const { return threadIdx.x >> width_bits; }
  BK_DEVICE int team_in_row() const { return team_in_block() & (sharing() - 1); }

  // The whole block takes every turn, so that `visit` may hold a barrier. In the last, a team's row
  // may be past the end.
  template <class Visit>
  BK_DEVICE void for_each_row(Visit visit) const {
    const int64_t stride = int64_t{gridDim.x} * rows_per_block();
    for (int64_t first = int64_t{blockIdx.x} * rows_per_block(); first < rows; first += stride) {
      visit(first + (team_in_block() >> sharing_bits));
    }
  }

  BK_DEVICE int first_step() const { return (blockIdx.y << sharing_bits) + team_in_row(); }
  BK_INLINE int step_stride() const { return grid.y << sharing_bits; }
  template <class Visit>
  BK_DEVICE void for_each_step(Visit visit) const {
    for (int64_t step = first_step(); step < steps; step += step_stride()) visit(step);
  }

 private:
  static constexpr int kLeastCoalesced = 8;  // × 16 bytes is a cache line
  static constexpr int kLeastStretch = 8;
  static constexpr int kMostRounds = 4;

  static int bits_for(int64_t count) {
    int bits = 0;
    while (int64_t{1} << bits < count) ++bits;
    return bits;
  }
};

}  // namespace boxkernels::cuda
