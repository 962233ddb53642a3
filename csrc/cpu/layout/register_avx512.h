// One AVX-512 register, for core/math/lanes.h.
#pragma once

#include <immintrin.h>

#include <type_traits>

#include "core/platform.h"

// Calls the float or the double form of an intrinsic.
#define BK_AVX512(name, suffix, ...)                \
  if constexpr (sizeof(T) == 4) {                   \
    return _mm512_##name##_ps##suffix(__VA_ARGS__); \
  } else {                                          \
    return _mm512_##name##_pd##suffix(__VA_ARGS__); \
  }

namespace boxkernels::BK_TARGET {

template <class T>
struct Register {
  using Scalar = T;
  typedef T Value __attribute__((vector_size(64)));
  using Mask = std::conditional_t<sizeof(T) == 4, __mmask16, __mmask8>;
  static constexpr int kWidth = 64 / sizeof(T);
  static constexpr int kInterleave = sizeof(T) == 4 ? 4 : 2;
  static constexpr int kTileInterleave = sizeof(T) == 4 ? 6 : 2;
  static constexpr int kGridInterleave = 8;
  static constexpr bool kHasTranscendentals = false;
  static constexpr bool kMixesPairs = true;
  static constexpr Mask kEvery = static_cast<Mask>(~0u);

  static BK_INLINE Value broadcast(T x) { BK_AVX512(set1, , x) }
  static BK_INLINE Value mul_add(Value a, Value b, Value c) { BK_AVX512(fmadd, , a, b, c) }
  static BK_INLINE Value divide(Value a, Value b) { return a / b; }
  static BK_INLINE Value reciprocal(Value x) { return T{1} / x; }
  static BK_INLINE Value square_root(Value x) { BK_AVX512(maskz_sqrt, , kEvery, x) }
  static BK_INLINE Value minus_abs(Value x) { BK_AVX512(or, , x, broadcast(-T{0})) }
  // These instructions return their second operand when either is NaN.
  static BK_INLINE Value at_least(Value x, Value limit) { BK_AVX512(maskz_max, , kEvery, limit, x) }
  static BK_INLINE Value at_most(Value x, Value limit) { BK_AVX512(maskz_min, , kEvery, limit, x) }

  static BK_INLINE Mask less(Value a, Value b) { BK_AVX512(cmp, _mask, a, b, _CMP_LT_OQ) }
  static BK_INLINE Mask less_equal(Value a, Value b) { BK_AVX512(cmp, _mask, a, b, _CMP_LE_OQ) }
  static BK_INLINE Value select(Mask mask, Value yes, Value no) {
    BK_AVX512(mask_blend, , mask, no, yes)
  }
  static BK_INLINE bool all(Mask mask) { return mask == kEvery; }
  static BK_INLINE uint32_t bits(Mask mask) { return mask; }
  static BK_INLINE bool any(Mask mask) { return mask != 0; }

  static BK_INLINE Value exponent(Value x) { BK_AVX512(maskz_getexp, , kEvery, x) }
  static BK_INLINE Value mantissa(Value x) {
    BK_AVX512(maskz_getmant, , kEvery, x, _MM_MANT_NORM_1_2, _MM_MANT_SIGN_zero)
  }
  static BK_INLINE Value scale(Value x, Value power) { BK_AVX512(maskz_scalef, , kEvery, x, power) }
  static BK_INLINE Value above_floor(Value x) {
    BK_AVX512(maskz_reduce, , kEvery, x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC)
  }
  static BK_INLINE Value below_ceiling(Value x) {
    BK_AVX512(maskz_reduce, , kEvery, x, _MM_FROUND_TO_POS_INF | _MM_FROUND_NO_EXC)
  }
  static BK_INLINE Value scale_by_floor(Value value, Value x) { return scale(value, x); }

  static BK_INLINE Value load_first(const T* from, int count, Value rest) {
    BK_AVX512(mask_loadu, , rest, static_cast<Mask>((1u << count) - 1), from)
  }
  static BK_INLINE void store_first(T* to, int count, Value x) {
    BK_AVX512(mask_storeu, , to, static_cast<Mask>((1u << count) - 1), x)
  }
};

}  // namespace boxkernels::BK_TARGET

#undef BK_AVX512
