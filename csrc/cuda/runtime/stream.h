// Where one call's kernels run. Nothing here waits for the device, so a call can be captured in a
// CUDA graph.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace pybind11 {
class handle;
}

namespace boxkernels::cuda {

inline constexpr int kWarp = 32;
// What every architecture allows a launch without opting in to more.
inline constexpr int kMaxSharedBytes = 48 * 1024;
inline constexpr int kMaxArgumentBytes = 4096;

struct Grid {
  int x;
  int y = 1;
  int shared_bytes = 0;
};

class Stream {
 public:
  // torch's current stream on the tensor's device, which is the current device while this lives.
  explicit Stream(const pybind11::handle& tensor);
  ~Stream();

  int multiprocessors() const;
  // How many of a kernel's blocks the whole device runs at once.
  int resident_blocks(const void* entry_point, int threads, int shared_bytes) const;
  // Uninitialised memory from torch's allocator, for the kernels of this call.
  void* allocate(int64_t bytes);
  void clear(void* memory, int64_t bytes);
  void launch(const void* entry_point, Grid grid, int threads, const void* argument, size_t bytes);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace boxkernels::cuda
