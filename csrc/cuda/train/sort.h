#pragma once

#include "cuda/runtime/launch.h"

namespace boxkernels::cuda {

// Sorts each segment of `keys` with one block. It is a bitonic network in which every comparison
// ascends, so that a segment behaves as if padded with infinities and may have any length. Segments
// are a few thousand keys, which stay in L1.
struct SortSegments {
  static constexpr int kThreads = 256;
  uint64_t* keys;
  int64_t segments;
  int64_t length;

  BK_DEVICE void operator()() const {
    for (int64_t segment = blockIdx.x; segment < segments; segment += gridDim.x) {
      for (int64_t run = 1; run < length; run *= 2) {
        compare(keys + segment * length, run, 2 * run - 1);
        for (int64_t gap = run / 2; gap > 0; gap /= 2) compare(keys + segment * length, gap, gap);
      }
    }
  }

  // Orders each key whose position lacks `bit` with the one at that position ^ `partner`.
  BK_DEVICE void compare(uint64_t* segment, int64_t bit, int64_t partner) const {
    for (int64_t i = threadIdx.x;; i += kThreads) {
      const int64_t low = i + (i & -bit), high = low ^ partner;
      if (low >= length) break;
      if (high >= length) continue;
      const uint64_t a = segment[low], b = segment[high];
      if (a > b) segment[low] = b, segment[high] = a;
    }
    __syncthreads();
  }
};

}  // namespace boxkernels::cuda
