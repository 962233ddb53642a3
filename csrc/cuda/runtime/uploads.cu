#include "cuda/runtime/uploads.h"

#include <cstring>

#include "cuda/runtime/launch.h"

namespace boxkernels::cuda {
namespace {

struct CopyByte {
  static constexpr int64_t kCapacity = kMaxArgumentBytes - 16;
  char* to;
  char bytes[kCapacity];

  BK_DEVICE void operator()(int64_t i) const { to[i] = bytes[i]; }
};

struct WriteOffset {
  int64_t* table;
  int count;
  Axis axes[64];  // Every size is at least 2, and their product fits in 64 bits.

  BK_DEVICE void operator()(int64_t position) const {
    int64_t offset = 0, rest = position;
    for (int axis = count - 1; axis >= 0; rest /= axes[axis--].size) {
      offset += rest % axes[axis].size * axes[axis].stride;
    }
    table[position] = offset;
  }
};

}  // namespace

const void* upload(Stream& stream, const void* data, int64_t bytes) {
  char* const memory = allocate<char>(stream, bytes);
  for (int64_t done = 0; done < bytes; done += CopyByte::kCapacity) {
    const int64_t count = std::min(bytes - done, CopyByte::kCapacity);
    CopyByte copy{memory + done, {}};
    std::memcpy(copy.bytes, static_cast<const char*>(data) + done, count);
    launch_for_each(stream, count, copy);
  }
  return memory;
}

Offsets Offsets::along(Stream& stream, const std::vector<Axis>& axes) {
  const int64_t stride = axes.empty() ? 0 : axes.back().stride;
  int64_t positions = 1;
  bool even = true;
  for (auto axis = axes.rbegin(); axis != axes.rend(); positions *= axis++->size) {
    even &= axis->stride == positions * stride;
  }
  if (even) return {stride, nullptr};

  WriteOffset write{allocate<int64_t>(stream, positions), static_cast<int>(axes.size()), {}};
  std::copy(axes.begin(), axes.end(), write.axes);
  launch_for_each(stream, positions, write);
  return {0, write.table};
}

}  // namespace boxkernels::cuda
