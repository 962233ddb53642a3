// The lane type that every formula is written over.
#pragma once

#include <utility>

#include "core/platform.h"

namespace boxkernels::BK_TARGET {

// Several registers worked on in step. The formulas are long dependent chains, and interleaving
// independent ones is what keeps the arithmetic units busy.
//
// `R` describes one register: a SIMD vector (cpu/register.h) or a CUDA thread's scalar
// (cuda/layout/register.h). It is all that differs between back ends.
template <class R, int... I>
struct BasicLanes {
  using Register = R;
  using Scalar = typename R::Scalar;
  using Value = typename R::Value;
  using V = BasicLanes;
  static constexpr int kParts = sizeof...(I);

  struct Mask {
    typename R::Mask part[kParts];

    friend BK_INLINE bool all(const Mask& mask) { return R::all((mask.part[I] & ...)); }
    friend BK_INLINE bool any(const Mask& mask) { return R::any((mask.part[I] | ...)); }
  };

  Value part[kParts];

  BasicLanes() = default;
  BK_INLINE BasicLanes(Scalar value) : part{((void)I, R::broadcast(value))...} {}

  template <class... Values>
  static BK_INLINE V of(Values... values) {
    V lanes;
    ((lanes.part[I] = values), ...);
    return lanes;
  }
  static BK_INLINE V repeat(Value value) { return of(((void)I, value)...); }
  template <class Make>
  static BK_INLINE V generate(Make make) {
    return of(make(I)...);
  }
  template <class Visit>
  BK_INLINE void for_each(Visit visit) const {
    (visit(I, part[I]), ...);
  }

  friend BK_INLINE V operator-(const V& a) { return of(-a.part[I]...); }
  friend BK_INLINE V operator+(const V& a, const V& b) { return of(a.part[I] + b.part[I]...); }
  friend BK_INLINE V operator-(const V& a, const V& b) { return of(a.part[I] - b.part[I]...); }
  friend BK_INLINE V operator*(const V& a, const V& b) { return of(a.part[I] * b.part[I]...); }
  friend BK_INLINE V operator/(const V& a, const V& b) {
    return of(R::divide(a.part[I], b.part[I])...);
  }
  friend BK_INLINE V mul_add(const V& a, const V& b, const V& c) {
    return of(R::mul_add(a.part[I], b.part[I], c.part[I])...);
  }
  friend BK_INLINE V reciprocal(const V& a) { return of(R::reciprocal(a.part[I])...); }
  friend BK_INLINE V square_root(const V& a) { return of(R::square_root(a.part[I])...); }
  friend BK_INLINE V minus_abs(const V& a) { return of(R::minus_abs(a.part[I])...); }

  // max and min that keep a NaN in `x`. One in the limit may be lost.
  friend BK_INLINE V at_least(const V& x, const V& limit) {
    return of(R::at_least(x.part[I], limit.part[I])...);
  }
  friend BK_INLINE V at_most(const V& x, const V& limit) {
    return of(R::at_most(x.part[I], limit.part[I])...);
  }

  // Comparisons with NaN are false.
  friend BK_INLINE Mask operator<(const V& a, const V& b) {
    return {{R::less(a.part[I], b.part[I])...}};
  }
  friend BK_INLINE Mask operator<=(const V& a, const V& b) {
    return {{R::less_equal(a.part[I], b.part[I])...}};
  }
  friend BK_INLINE Mask operator>(const V& a, const V& b) { return b < a; }
  friend BK_INLINE Mask operator>=(const V& a, const V& b) { return b <= a; }
  friend BK_INLINE V select(const Mask& mask, const V& yes, const V& no) {
    return of(R::select(mask.part[I], yes.part[I], no.part[I])...);
  }

  // floor(log2 |x|); very negative for 0.
  friend BK_INLINE V exponent(const V& x) { return of(R::exponent(x.part[I])...); }
  // x / 2^exponent(x), for a positive x. Only on the CPU.
  friend BK_INLINE V mantissa(const V& x) { return of(R::mantissa(x.part[I])...); }
  // x × 2^power, for a whole power within the exponent's range.
  friend BK_INLINE V scale(const V& x, const V& power) {
    return of(R::scale(x.part[I], power.part[I])...);
  }

  // The pieces of exp2, for x <= 0 down to -inf: x - floor(x), x - ceil(x), and value × 2^floor(x).
  friend BK_INLINE V above_floor(const V& x) { return of(R::above_floor(x.part[I])...); }
  friend BK_INLINE V below_ceiling(const V& x) { return of(R::below_ceiling(x.part[I])...); }
  friend BK_INLINE V scale_by_floor(const V& value, const V& x) {
    return of(R::scale_by_floor(value.part[I], x.part[I])...);
  }
  // Only where R::kHasTranscendentals.
  friend BK_INLINE V hardware_exp2(const V& x) { return of(R::exp2(x.part[I])...); }
  friend BK_INLINE V hardware_log2(const V& x) { return of(R::log2(x.part[I])...); }
  // Whether 0 <= x < limit.
  friend BK_INLINE Mask from_zero_to(const V& x, const V& limit) {
    return {{R::from_zero_to(x.part[I], limit.part[I])...}};
  }
};

template <class R, int... I>
BasicLanes<R, I...> lanes_for(std::integer_sequence<int, I...>);

template <class R, int kParts>
using Lanes = decltype(lanes_for<R>(std::make_integer_sequence<int, kParts>{}));

}  // namespace boxkernels::BK_TARGET
