// One thread's scalar, for core/math/lanes.h.
//
// float32 takes exp2, log2 and reciprocals from the special function unit.
#pragma once

#include "core/math/lanes.h"
#include "core/storage.h"
#include "cuda/runtime/device.h"

namespace boxkernels::cuda {

template <class T>
struct Register {
  static constexpr bool kSingle = sizeof(T) == 4;
  static constexpr bool kHasTranscendentals = kSingle;
  static constexpr bool kMixesPairs = false;  // A thread's lanes are dimensions of one pair.

  using Scalar = T;
  using Value = T;
  using Mask = bool;
  using Bits = std::conditional_t<kSingle, uint32_t, uint64_t>;

  static constexpr int kMantissaBits = kSingle ? 23 : 52;
  static constexpr T kBias = kSingle ? 127 : 1023;
  // Adding this to a small whole number leaves that number in the low bits. A conversion would
  // queue for the special function unit.
  static constexpr T kMagic = static_cast<T>(Bits{1} << kMantissaBits);

  static BK_INLINE T broadcast(T x) { return x; }
  static BK_INLINE T mul_add(T a, T b, T c) { return std::fma(a, b, c); }
  static BK_INLINE T minus_abs(T x) { return -std::fabs(x); }
  static BK_INLINE T square_root(T x) { return std::sqrt(x); }
  static BK_DEVICE T exp2(T x) { return approximate_exp2(x); }
  static BK_DEVICE T log2(T x) { return approximate_log2(x); }
  static BK_DEVICE T reciprocal(T x) { return kSingle ? approximate_reciprocal(x) : 1 / x; }
  static BK_DEVICE T divide(T a, T b) { return kSingle ? a * reciprocal(b) : a / b; }
  static BK_INLINE T at_least(T x, T limit) {
    return kSingle ? max_or_nan(x, limit) : select(x < limit, limit, x);
  }
  static BK_INLINE T at_most(T x, T limit) {
    return kSingle ? min_or_nan(x, limit) : select(limit < x, limit, x);
  }

  static BK_INLINE bool less(T a, T b) { return a < b; }
  static BK_INLINE bool less_equal(T a, T b) { return a <= b; }
  static BK_INLINE bool from_zero_to(T x, T limit) {
    return bit_cast<Bits>(x) < bit_cast<Bits>(limit);
  }
  static BK_INLINE T select(bool mask, T yes, T no) { return mask ? yes : no; }
  static BK_INLINE bool all(bool mask) { return mask; }
  static BK_INLINE bool any(bool mask) { return mask; }

  static BK_INLINE T exponent(T x) {
    const Bits biased = bit_cast<Bits>(x) << 1 >> (kMantissaBits + 1);
    return bit_cast<T>(biased | bit_cast<Bits>(T{kMagic})) - (kMagic + kBias);
  }
  // A power of -kBias gives exactly 0.
  static BK_INLINE T scale(T x, T power) {
    return x * bit_cast<T>(bit_cast<Bits>(power + (kMagic + kBias)) << kMantissaBits);
  }
  static BK_INLINE T above_floor(T x) { return in_range(x) - std::floor(in_range(x)); }
  static BK_INLINE T below_ceiling(T x) { return in_range(x) - std::ceil(in_range(x)); }
  static BK_INLINE T scale_by_floor(T value, T x) { return scale(value, std::floor(in_range(x))); }

 private:
  static BK_INLINE T in_range(T x) { return at_least(x, -kBias); }
};

// Consecutive dimensions in one thread.
template <class T, int kCount>
using Dims = Lanes<Register<T>, kCount>;

template <class T>
using One = Dims<T, 1>;

template <class R, int... I>
BK_INLINE typename R::Scalar sum_of_lanes(const BasicLanes<R, I...>& x) {
  return (x.part[I] + ...);
}

}  // namespace boxkernels::cuda
