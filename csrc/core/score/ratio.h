// The ratio of a side's soft length after a cut to that before it, and products of such ratios.
//
// A side within about ν of 0 is mild: there the logarithm of the length is a short polynomial, and
// the ratio a chord of it, with no exp or log. Boxes trained with a large ν, as the papers advise,
// are mild throughout. Any other side goes through `Shrink`.
#pragma once

#include "core/score/side.h"

namespace boxkernels::BK_TARGET {

// For |x| < kMildReach, the coefficients of x to x^8 in log2(log2(1 + 2^x)).
inline constexpr double kMildReach = 1.5;
inline constexpr double kMild1 = 0.72134743, kMild2 = -0.05533685847, kMild3 = -0.002387276679,
                        kMild4 = 0.0007901638097, kMild5 = 5.765305251e-5, kMild6 = -2.152579699e-5,
                        kMild7 = -1.470107033e-6, kMild8 = 5.940372349e-7;

// d ln(length) / dx on both sides of a cut.
template <class V>
struct Slopes {
  V before;
  V after;
  V gain;  // after - before
};

// `exact()` returns the `Shrink`, which is computed only if some lane is not mild.
//
// Of two cuts in a row, the second is mild only if the first is, and their polynomials are both
// built on the side between them, so that the compiler can share that half of the work.
template <class V, bool kSecond>
struct Ratio {
  static constexpr bool kMayBeMild = LimitsOf<V>::kSingle;

  V before;
  V loss;
  V after;  // exact enough only where mild
  typename V::Mask mild;

  // `whole` is the side before any cut.
  BK_INLINE Ratio(const V& whole, const V& x, const V& bits, const V& softness)
      : before(x),
        loss(bits),
        after(x - bits),
        mild(at_least(-after, whole) < softness * V(kMildReach)) {}

  BK_INLINE bool all_mild() const { return kMayBeMild && __builtin_expect(all(mild), true); }

  template <class... Coefficients>
  BK_INLINE Chord<V> across(Coefficients... coefficients) const {
    return kSecond ? chord(before, after, coefficients...) : chord(after, before, coefficients...);
  }

  // -log2 of the ratio.
  BK_INLINE V mild_bits() const {
    return loss * across(0, kMild1, kMild2, kMild3, kMild4, kMild5, kMild6, kMild7, kMild8).slope;
  }

  BK_INLINE Slopes<V> mild_slopes() const {
    Chord<V> slope =
        across(kLn2 * kMild1, 2 * kLn2 * kMild2, 3 * kLn2 * kMild3, 4 * kLn2 * kMild4,
               5 * kLn2 * kMild5, 6 * kLn2 * kMild6, 7 * kLn2 * kMild7, 8 * kLn2 * kMild8);
    const V gain = -loss * slope.slope;
    if (kSecond) return {slope.value, slope.value + gain, gain};
    return {slope.value - gain, slope.value, gain};
  }

  template <class Exact>
  BK_INLINE Slopes<V> slopes(Exact exact) const {
    if (all_mild()) return mild_slopes();
    Shrink<V> shrink = exact();
    return {shrink.before.slope(), shrink.after.slope(), shrink.slope_gain()};
  }

  // ν × d ln(ratio) / dν.
  template <class Exact>
  BK_INLINE V temperature_slope(const Slopes<V>& slopes, Exact exact) const {
    return all_mild() ? loss * slopes.before - after * slopes.gain : exact().temperature_slope();
  }
};

// A product of ratios, kept as 2^-bits / (1 + odds), which has relative accuracy both for the
// product and for its distance from 1. The odds save a logarithm per ratio, where those are dear.
template <class V>
struct RatioProduct {
  V odds = 0;
  V bits = 0;
  bool has_odds = false;

  template <bool kSecond>
  BK_INLINE void multiply_mild(const Ratio<V, kSecond>& ratio) {
    bits = bits + ratio.mild_bits();
  }

  template <bool kSecond, class Exact>
  BK_INLINE void multiply(const Ratio<V, kSecond>& ratio, Exact exact) {
    if (ratio.all_mild()) return multiply_mild(ratio);
    Shrink<V> shrink = exact();
    // A pair's bits must not depend on its neighbours, or equal items would not tie.
    if (V::Register::kMixesPairs && Ratio<V, kSecond>::kMayBeMild && any(ratio.mild)) {
      shrink.odds = select(ratio.mild, V(0), shrink.odds);
      shrink.tail = select(ratio.mild, ratio.mild_bits(), shrink.tail);
    }
    if constexpr (V::Register::kHasTranscendentals) {
      bits = bits + (shrink.tail + log2_of_growth(shrink.odds));
    } else {
      odds = mul_add(shrink.odds, odds + 1, odds);
      // Once the 1 is lost in rounding, the odds can hand over their exponent.
      const V surplus = at_most(V(LimitsOf<V>::kBits) - exponent(odds), V(0));
      odds = scale(odds, surplus);
      bits = bits + (shrink.tail - surplus);
      has_odds = true;
    }
  }

  BK_INLINE V log2() const { return has_odds ? -(bits + log2_1p(odds)) : -bits; }
};

}  // namespace boxkernels::BK_TARGET
