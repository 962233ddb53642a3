// An epoch's order and negatives, as pure functions of its key. Nothing is stored or drawn in
// sequence, so they are the same on any device and with any number of threads.
#pragma once

#include <cstdint>

#include "core/platform.h"

namespace boxkernels::BK_TARGET {

class Sampler {
 public:
  BK_INLINE Sampler(uint64_t key, int64_t pairs, int64_t items, int64_t negatives)
      : order_key_(mix(key)),
        negative_key_(mix(~key)),
        pairs_(pairs),
        items_(items),
        negatives_(negatives) {
    while (uint64_t{1} << (low_bits_ + high_bits_) < pairs_)
      ++(low_bits_ < high_bits_ ? low_bits_ : high_bits_);
  }

  // The pair at a position of the shuffled epoch. A Feistel network permutes the numbers below a
  // power of two, and is applied again until the result is in range.
  BK_INLINE int64_t pair(int64_t position) const {
    const uint64_t low_mask = (uint64_t{1} << low_bits_) - 1,
                   high_mask = (uint64_t{1} << high_bits_) - 1;
    uint64_t index = position;
    do {
      uint64_t low = index & low_mask, high = index >> low_bits_;
      for (uint64_t round = 0; round < 4; round += 2) {
        high = (high + draw(order_key_, low << 2 | round)) & high_mask;
        low = (low + draw(order_key_, high << 2 | (round + 1))) & low_mask;
      }
      index = high << low_bits_ | low;
    } while (index >= pairs_);
    return index;
  }

  // Uniform over the items, with replacement.
  BK_INLINE int64_t negative(int64_t position, int64_t index) const {
    const uint64_t bits = draw(negative_key_, position * negatives_ + index);
#if defined(__CUDA_ARCH__)
    return __umul64hi(bits, items_);
#else
    return __extension__ static_cast<unsigned __int128>(bits) * items_ >> 64;
#endif
  }

 private:
  // SplitMix64 (Steele, Lea and Flood, 2014), which can jump to any output.
  static BK_INLINE uint64_t mix(uint64_t x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
  }
  static BK_INLINE uint64_t draw(uint64_t key, uint64_t counter) {
    return mix(key + (counter + 1) * 0x9e3779b97f4a7c15);
  }

  uint64_t order_key_;
  uint64_t negative_key_;
  uint64_t pairs_;
  uint64_t items_;
  int64_t negatives_;
  // Halves of fewer bits would shuffle a handful of pairs unevenly.
  int low_bits_ = 3;
  int high_bits_ = 3;
};

}  // namespace boxkernels::BK_TARGET
