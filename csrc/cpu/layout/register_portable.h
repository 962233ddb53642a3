// One AVX2, SSE2 or NEON register, for core/math/lanes.h: the compiler's vector extensions, and
// intrinsics where it would not find the instruction itself.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "core/storage.h"

#if defined(__SSE2__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

// Calls the float or the double form of an intrinsic.
#define BK_EITHER(single, twice, ...) \
  if constexpr (sizeof(T) == 4) {     \
    return single(__VA_ARGS__);       \
  } else {                            \
    return twice(__VA_ARGS__);        \
  }

namespace boxkernels::BK_TARGET {

template <class T>
struct Register {
#if defined(__AVX2__)
  static constexpr int kBytes = 32;
#else
  static constexpr int kBytes = 16;
#endif
  static constexpr int kWidth = kBytes / sizeof(T);
  static constexpr int kInterleave = sizeof(T) == 4 ? 4 : 2;
  static constexpr int kTileInterleave = kInterleave;
  static constexpr int kGridInterleave = 4;
  static constexpr bool kHasTranscendentals = false;
  static constexpr bool kMixesPairs = true;

  using Scalar = T;
  using Integer = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
  typedef T Value __attribute__((vector_size(kBytes)));
  typedef Integer Mask __attribute__((vector_size(kBytes)));
  typedef std::make_unsigned_t<Integer> Bits __attribute__((vector_size(kBytes)));

  static constexpr int kMantissaBits = sizeof(T) == 4 ? 23 : 52;
  static constexpr T kBias = sizeof(T) == 4 ? 127 : 1023;
  // Adding this to a small whole number leaves that number in the low bits.
  static constexpr T kMagic = static_cast<T>(Integer{1} << kMantissaBits);

  static BK_INLINE Value broadcast(T x) { return x - Value{}; }
  static BK_INLINE Value divide(Value a, Value b) { return a / b; }
  static BK_INLINE Value reciprocal(Value x) { return T{1} / x; }
  static BK_INLINE Value minus_abs(Value x) { return Value(Bits(x) | Bits(broadcast(-T{0}))); }
  static BK_INLINE Value square_root(Value x) {
#if defined(__AVX2__)
    BK_EITHER(_mm256_sqrt_ps, _mm256_sqrt_pd, x)
#elif defined(__SSE2__)
    BK_EITHER(_mm_sqrt_ps, _mm_sqrt_pd, x)
#else
    for (int i = 0; i < kWidth; ++i) x[i] = sizeof(T) == 4 ? sqrtf(x[i]) : sqrt(x[i]);
    return x;
#endif
  }

  static BK_INLINE Value mul_add(Value a, Value b, Value c) {
#if defined(__AVX2__)
    BK_EITHER(_mm256_fmadd_ps, _mm256_fmadd_pd, a, b, c)
#elif defined(__aarch64__)
    BK_EITHER(vfmaq_f32, vfmaq_f64, c, a, b)
#else
    return a * b + c;
#endif
  }
  static BK_INLINE Value at_least(Value x, Value limit) {
#if defined(__AVX2__)
    BK_EITHER(_mm256_max_ps, _mm256_max_pd, limit, x)
#elif defined(__SSE2__)
    BK_EITHER(_mm_max_ps, _mm_max_pd, limit, x)
#else
    return select(less(x, limit), limit, x);
#endif
  }
  static BK_INLINE Value at_most(Value x, Value limit) {
#if defined(__AVX2__)
    BK_EITHER(_mm256_min_ps, _mm256_min_pd, limit, x)
#elif defined(__SSE2__)
    BK_EITHER(_mm_min_ps, _mm_min_pd, limit, x)
#else
    return select(less(limit, x), limit, x);
#endif
  }

  static BK_INLINE Mask less(Value a, Value b) { return Mask(a < b); }
  static BK_INLINE Mask less_equal(Value a, Value b) { return Mask(a <= b); }
  static BK_INLINE Value select(Mask mask, Value yes, Value no) {
#if defined(__AVX2__)
    BK_EITHER(_mm256_blendv_ps, _mm256_blendv_pd, no, yes, Value(mask))
#else
    return Value((mask & Mask(yes)) | (~mask & Mask(no)));
#endif
  }
  // Bit i is lane i.
  static BK_INLINE uint32_t bits(Mask mask) {
#if defined(__AVX2__)
    BK_EITHER(_mm256_movemask_ps, _mm256_movemask_pd, Value(mask))
#else
    uint32_t lanes = 0;
    for (int i = 0; i < kWidth; ++i) lanes |= mask[i] & 1 << i;
    return lanes;
#endif
  }
  static BK_INLINE bool any(Mask mask) { return !all(~mask); }
  static BK_INLINE bool all(Mask mask) {
#if defined(__AVX2__)
    return _mm256_movemask_epi8(__m256i(mask)) == -1;
#elif defined(__SSE2__)
    return _mm_movemask_epi8(__m128i(mask)) == 0xffff;
#else
    typedef int64_t Halves __attribute__((vector_size(16)));
    return (Halves(mask)[0] & Halves(mask)[1]) == -1;
#endif
  }

  static BK_INLINE Value exponent(Value x) {
    return Value((Bits(x) << 1 >> (kMantissaBits + 1)) | Bits(broadcast(kMagic))) -
           (kMagic + kBias);
  }
  static BK_INLINE Value mantissa(Value x) {
    return Value((Bits(x) & ((Integer{1} << kMantissaBits) - 1)) | Bits(broadcast(1)));
  }
  // A power of -kBias gives exactly 0.
  static BK_INLINE Value scale(Value x, Value power) {
    return x * Value(Bits(power + (kMagic + kBias)) << kMantissaBits);
  }
  static BK_INLINE Value above_floor(Value x) { return in_range(x) - floor(in_range(x)); }
  static BK_INLINE Value below_ceiling(Value x) { return in_range(x) + floor(-in_range(x)); }
  static BK_INLINE Value scale_by_floor(Value value, Value x) {
    return scale(value, floor(in_range(x)));
  }

  static BK_INLINE Value load_first(const T* from, int count, Value rest) {
#if defined(__AVX2__)
    return select(first(count), masked_load(from, __m256i(first(count))), rest);
#else
    for (int i = 0; i < kWidth; ++i) rest[i] = i < count ? from[i] : rest[i];
    return rest;
#endif
  }
  static BK_INLINE void store_first(T* to, int count, Value x) {
#if defined(__AVX2__)
    // In halves, quarters and eighths, since a masked store takes AMD's processors dozens of steps.
    const int bytes = count * sizeof(T);
    char* next = reinterpret_cast<char*>(to);
    __m128 rest = _mm256_castps256_ps128(__m256(x));
    if (bytes & 16) {
      _mm_storeu_ps(reinterpret_cast<float*>(next), rest);
      rest = _mm256_extractf128_ps(__m256(x), 1), next += 16;
    }
    if (bytes & 8) {
      _mm_storel_pi(reinterpret_cast<__m64*>(next), rest);
      rest = _mm_movehl_ps(rest, rest), next += 8;
    }
    if (bytes & 4) _mm_store_ss(reinterpret_cast<float*>(next), rest);
#else
    for (int i = 0; i < kWidth; ++i) {
      if (i < count) to[i] = x[i];
    }
#endif
  }

 private:
  static BK_INLINE Value in_range(Value x) { return at_least(x, broadcast(-kBias)); }

  // For |x| <= kBias.
  static BK_INLINE Value floor(Value x) {
#if defined(__AVX2__)
    BK_EITHER(_mm256_floor_ps, _mm256_floor_pd, x)
#elif defined(__aarch64__)
    BK_EITHER(vrndmq_f32, vrndmq_f64, x)
#else
    const Value nearest = (x + T{1.5} * kMagic) - T{1.5} * kMagic;
    return nearest - Value(less(x, nearest) & Mask(broadcast(1)));
#endif
  }

#if defined(__AVX2__)
  static BK_INLINE Mask first(int count) {
    Mask lane;
    for (int i = 0; i < kWidth; ++i) lane[i] = i;
    return Mask(lane < Integer{count});
  }
  static BK_INLINE Value masked_load(const T* from, __m256i mask) {
    BK_EITHER(_mm256_maskload_ps, _mm256_maskload_pd, from, mask)
  }
#endif
};

}  // namespace boxkernels::BK_TARGET

#undef BK_EITHER
