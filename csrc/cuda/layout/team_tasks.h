// Independent tasks, each taken by one team.
#pragma once

#include "cuda/layout/teams.h"

namespace boxkernels::cuda {

template <class Body>
struct ForEachTask {
  static constexpr int kThreads = kBlockThreads;
  int64_t count;
  int width;
  Body body;

  BK_DEVICE void operator()() const {
    const Team team(width);
    const int per_block = kThreads / width;
    for (int64_t task = int64_t{blockIdx.x} * per_block + threadIdx.x / width; task < count;
         task += int64_t{gridDim.x} * per_block) {
      body(task, team);
    }
  }
};

// Calls body(task, team) in every thread of a team of at least `threads`, or else of a warp.
template <class Body>
void launch_teams(Stream& stream, int64_t count, int64_t threads, const Body& body) {
  if (count == 0) return;
  int width = 1;
  while (width < threads && width < kWarp) width *= 2;
  const int blocks = blocks_for(stream, divide_up(count * width, kBlockThreads));
  launch(stream, {blocks}, ForEachTask<Body>{count, width, body});
}

}  // namespace boxkernels::cuda
