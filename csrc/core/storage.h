// The element types that boxes may be stored in.
#pragma once

#include <cstdint>
#include <cstring>

#include "core/platform.h"

namespace boxkernels {

enum class Dtype : int32_t { kFloat32, kFloat64, kFloat16, kBFloat16 };

struct Float16 {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

BK_INLINE int element_size(Dtype dtype) {
  return dtype == Dtype::kFloat64 ? 8 : dtype == Dtype::kFloat32 ? 4 : 2;
}

template <class T>
inline constexpr Dtype kDtypeOf = sizeof(T) == 8 ? Dtype::kFloat64 : Dtype::kFloat32;

template <class To, class From>
BK_INLINE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

BK_INLINE float widen(float x) { return x; }
BK_INLINE double widen(double x) { return x; }
BK_INLINE float widen(BFloat16 x) { return bit_cast<float>(uint32_t{x.bits} << 16); }

BK_INLINE float widen(Float16 x) {
#if defined(__CUDA_ARCH__)
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
#else
  // Without branches, so that loops over it vectorise.
  const int32_t magnitude = x.bits & 0x7fff;
  const int32_t subnormal = -int32_t{magnitude < 0x0400}, special = -int32_t{magnitude >= 0x7c00};
  const int32_t rebiased = (magnitude << 13) + (112 << 23) + (special & (112 << 23));
  const int32_t small = bit_cast<int32_t>(static_cast<float>(magnitude) * 0x1p-24f);
  const uint32_t sign = static_cast<uint32_t>(x.bits & 0x8000) << 16;
  return bit_cast<float>(sign | (subnormal & small) | (~subnormal & rebiased));
#endif
}

// Calls visit(pointer) with `data` as a pointer to its elements.
template <class Visit>
BK_INLINE auto with_elements(const void* data, Dtype dtype, Visit visit) {
  if (dtype == Dtype::kFloat32) return visit(static_cast<const float*>(data));
  if (dtype == Dtype::kBFloat16) return visit(static_cast<const BFloat16*>(data));
  if (dtype == Dtype::kFloat16) return visit(static_cast<const Float16*>(data));
  return visit(static_cast<const double*>(data));
}

template <class T>
BK_INLINE T read_element(const void* data, Dtype dtype, int64_t index) {
  return with_elements(data, dtype, [&](const auto* elements) BK_INLINE_LAMBDA {
    return static_cast<T>(widen(elements[index]));
  });
}

}  // namespace boxkernels
