// Gets the host's small arrays to the device. They travel as kernel arguments, which a graph keeps;
// a copy from host memory would be replayed from a buffer long since freed.
#pragma once

#include <algorithm>
#include <vector>

#include "core/platform.h"
#include "cuda/runtime/stream.h"

namespace boxkernels::cuda {

const void* upload(Stream& stream, const void* data, int64_t bytes);

// An array of any length, which costs no launch of its own unless it is longer than kInline.
template <class Entry, int kInline>
class Uploaded {
 public:
  Uploaded() = default;
  Uploaded(Stream& stream, const Entry* entries, int64_t count) {
    std::copy_n(entries, std::min<int64_t>(count, kInline), first_);
    if (count <= kInline) return;
    all_ = static_cast<const Entry*>(upload(stream, entries, count * sizeof(Entry)));
  }

  BK_INLINE const Entry* data() const { return all_ ? all_ : first_; }
  // An entry whose index is known at compile time is an operand straight from the constant bank.
  BK_INLINE const Entry& operator[](int i) const { return i < kInline ? first_[i] : all_[i]; }

 private:
  Entry first_[kInline] = {};
  const Entry* all_ = nullptr;
};

struct Axis {
  int64_t size;
  int64_t stride;

  bool operator<(const Axis& other) const {
    return size != other.size ? size < other.size : stride < other.stride;
  }
};

// The offset at each position of some axes taken as one, so that no kernel has to divide.
struct Offsets {
  int64_t stride;
  const int64_t* table;  // null if the positions are evenly spaced

  static Offsets along(Stream& stream, const std::vector<Axis>& axes);
  BK_INLINE int64_t operator[](int64_t i) const { return table ? table[i] : i * stride; }
};

}  // namespace boxkernels::cuda
