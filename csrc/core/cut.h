// The one step that every score is made of: a region, the blade, cuts into a body, which is an
// item or what an earlier cut left of it. One dimension; the value and its derivatives.
#pragma once

#include "core/region.h"
#include "core/side.h"

namespace boxkernels::BK_TARGET {

template <class V, class Mass>
struct Body {
  Region<V, Mass> region;
  V blur;  // the bits of side lost to the shift and to soft corners
  Side<V> side;
};

template <class V>
BK_INLINE V side_bits(const Corners<V>& box, const Temperatures<V>& temperatures) {
  return mul_add(box.hi - box.lo, temperatures.side_scale, -temperatures.shift);
}

template <class V>
BK_INLINE Body<V, UnitMass> body_of(const Corners<V>& item, const Temperatures<V>& temperatures) {
  return {region_of(item), temperatures.shift,
          Side<V>::of(side_bits(item, temperatures), temperatures.softness)};
}

// Where a corner of the blade meets the same corner of the body.
template <class V>
struct Edge {
  V depth;                   // how far the blade's hard corner reaches in; 0 if it does not
  typename V::Mask reaches;  // whether it does
  V body_mass;               // both masses at the new hard corner, in units of the body's old one
  V blade_mass;
  V growth;  // their sum, less 1

  template <class Mass>
  BK_INLINE Edge(const V& gap, const Mass& relative_mass, const Temperatures<V>& temperatures)
      : depth(at_least(gap, V(0))), reaches(gap > V(0)) {
    const V small = decay(minus_abs(gap) * temperatures.corner_scale);
    body_mass = select(reaches, small, V(1));
    if constexpr (std::is_same_v<Mass, UnitMass>) {
      blade_mass = select(reaches, V(1), small);
      growth = small;
    } else {
      blade_mass = select(reaches, relative_mass, relative_mass * small);
      growth = select(reaches, (relative_mass - 1) + small, blade_mass);
    }
  }

  // The derivatives of the new soft corner with respect to the old ones. A tie is shared.
  BK_INLINE V body_share() const { return body_mass * reciprocal(growth + 1); }
  BK_INLINE V blade_share() const { return blade_mass * reciprocal(growth + 1); }

  // Its inward derivative with respect to τ, which is the entropy of the shares.
  BK_INLINE V entropy() const {
    const V least = at_most(body_share(), blade_share());
    return V(-kLn2) * (least * log2_of(at_least(least, LimitsOf<V>::kTiny)) +
                       (V(1) - least) * log2_1p(-least));
  }
};

template <class V>
struct CutGradient {
  Corners<V> body;  // of the soft corners
  Corners<V> blade;
};

template <class V>
struct TemperatureGradient {
  V tau;
  V nu;
};

template <class V>
struct Cut {
  Edge<V> lo;
  Edge<V> hi;
  Corners<V> hard;  // the new hard corners
  V softening;      // the bits of side that this cut's soft corners take
  V blur;
  Shrink<V> shrink;

  template <class BodyMass, class BladeMass>
  BK_INLINE Cut(const Body<V, BodyMass>& body, const Region<V, BladeMass>& blade,
                const Temperatures<V>& temperatures)
      : lo(blade.lo - body.region.lo, relative(blade.lo_mass, body.region.lo_mass), temperatures),
        hi(body.region.hi - blade.hi, relative(blade.hi_mass, body.region.hi_mass), temperatures),
        hard{at_least(body.region.lo, blade.lo), at_most(body.region.hi, blade.hi)},
        // Both corners share one logarithm.
        softening(temperatures.blur *
                  log2_1p(mul_add(lo.growth, hi.growth, lo.growth + hi.growth))),
        blur(body.blur + softening),
        shrink(body.side, mul_add(hard.hi - hard.lo, temperatures.side_scale, -blur),
               mul_add(lo.depth + hi.depth, temperatures.side_scale, softening),
               temperatures.softness) {}

  // What is left, when the body was a single box.
  BK_INLINE Body<V, V> remainder(const Temperatures<V>& temperatures) const {
    return {{hard.lo, hard.hi, lo.growth + 1, hi.growth + 1},
            blur,
            shrink.result(temperatures.softness)};
  }

  // The gradient of weight × ln(side after / side before).
  BK_INLINE CutGradient<V> gradient(const V& weight, const Temperatures<V>& temperatures) const {
    const V before = shrink.before.slope(), after = shrink.after.slope();
    const V gain = shrink.slope_gain();
    const auto blade = [&](const Edge<V>& edge)
                           BK_INLINE_LAMBDA { return after * edge.blade_share(); };
    // Two equal forms; each is free of cancellation where it is used.
    const auto body = [&](const Edge<V>& edge) BK_INLINE_LAMBDA {
      return select(edge.reaches, mul_add(after, edge.body_share(), -before), gain - blade(edge));
    };
    const V per_length = saturate(weight * temperatures.side_scale);
    return {{-per_length * body(lo), per_length * body(hi)},
            {-per_length * blade(lo), per_length * blade(hi)}};
  }

  // The same for the temperatures, with the soft corners of the body and the blade held fixed.
  BK_INLINE TemperatureGradient<V> temperature_gradient(const V& weight, const V& shift_per_tau,
                                                        const Temperatures<V>& temperatures) const {
    const V per_tau = mul_add(shrink.after.slope(), lo.entropy() + hi.entropy(),
                              shift_per_tau * shrink.slope_gain());
    return {-weight * (per_tau * temperatures.side_scale),
            weight * (shrink.temperature_slope() * temperatures.inverse_nu())};
  }

  // Adds what a later cut contributes through the soft corners of the remainder.
  BK_INLINE void pass_back(const Corners<V>& remainder, CutGradient<V>& total) const {
    total = {{mul_add(remainder.lo, lo.body_share(), total.body.lo),
              mul_add(remainder.hi, hi.body_share(), total.body.hi)},
             {mul_add(remainder.lo, lo.blade_share(), total.blade.lo),
              mul_add(remainder.hi, hi.blade_share(), total.blade.hi)}};
  }
  BK_INLINE V pass_back_to_tau(const Corners<V>& remainder) const {
    return remainder.lo * lo.entropy() - remainder.hi * hi.entropy();
  }

 private:
  template <class Mass>
  static BK_INLINE Mass relative(const Mass& mass, UnitMass) {
    return mass;
  }
  static BK_INLINE V relative(const V& mass, const V& base) { return mass * reciprocal(base); }
};

}  // namespace boxkernels::BK_TARGET
