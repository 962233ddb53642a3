// Launching a kernel, on a grid that no problem can outgrow.
#pragma once

#include <algorithm>
#include <type_traits>

#include "cuda/runtime/device.h"
#include "cuda/runtime/stream.h"

namespace boxkernels::cuda {

BK_INLINE int64_t divide_up(int64_t count, int64_t size) { return (count + size - 1) / size; }

// Enough blocks to keep the last wave short. Kernels stride over the rest of their work.
inline int blocks_for(const Stream& stream, int64_t wanted) {
  return static_cast<int>(std::min<int64_t>(wanted, 64 * stream.multiprocessors()));
}

template <class Kernel>
void launch(Stream& stream, Grid grid, const Kernel& kernel) {
  static_assert(std::is_trivially_copyable_v<Kernel> && sizeof(Kernel) <= kMaxArgumentBytes);
  stream.launch(entry_point<Kernel>(), grid, Kernel::kThreads, &kernel, sizeof(Kernel));
}

template <class Body>
struct ForEach {
  static constexpr int kThreads = 128;
  static constexpr int kBlocks = kLeastBlocks<Body>;
  int64_t count;
  Body body;

  BK_DEVICE void operator()() const {
    const int64_t stride = int64_t{gridDim.x} * kThreads;
    for (int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x; i < count; i += stride) body(i);
  }
};

// Calls body(i) on the device for each i in [0, count).
template <class Body>
void launch_for_each(Stream& stream, int64_t count, const Body& body) {
  if (count == 0) return;
  const int blocks = blocks_for(stream, divide_up(count, ForEach<Body>::kThreads));
  launch(stream, {blocks}, ForEach<Body>{count, body});
}

template <class X>
X* allocate(Stream& stream, int64_t count) {
  return static_cast<X*>(stream.allocate(count * sizeof(X)));
}

}  // namespace boxkernels::cuda
