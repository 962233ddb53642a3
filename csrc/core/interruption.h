// Lets Ctrl-C end a long loop on the CPU. A GPU's kernels run after their call has returned, so
// there these do nothing.
#pragma once

#include <cstdint>

#include "core/platform.h"

namespace boxkernels {

#if defined(BK_INTERRUPTIBLE)
// Throws if the call should stop; see cpu/runtime/watch.h.
void check_interruption();
#else
BK_INLINE void check_interruption() {}
#endif

namespace BK_TARGET {

// Checks for an interruption once in so many steps of a loop.
class Pacer {
 public:
  explicit BK_INLINE Pacer(int64_t steps) : steps_(steps), left_(steps) {}
  // For steps that each sweep a query of `query_words` words over `dims` dimensions.
  static BK_INLINE Pacer of_sweeps(int64_t dims, int64_t query_words) {
    return Pacer(1 + (int64_t{1} << 18) / ((16 + dims) * query_words));
  }

  BK_INLINE void step() {
    if (__builtin_expect(--left_ > 0, true)) return;
    left_ = steps_;
    check_interruption();
  }

 private:
  int64_t steps_;
  int64_t left_;
};

}  // namespace BK_TARGET
}  // namespace boxkernels
