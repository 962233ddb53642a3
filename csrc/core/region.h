// Soft intersections of boxes, one dimension at a time.
#pragma once

#include "core/temperatures.h"

namespace boxkernels::BK_TARGET {

template <class V>
struct Corners {
  V lo;
  V hi;
};

// The mass of a single box, known at compile time to be 1.
struct UnitMass {};

// An intersection, whose soft lower corner is lo + τ ln(lo_mass), and likewise hi - τ ln(hi_mass).
// Keeping the hard corner apart saves the logarithm, and stays exact far from the origin.
template <class V, class Mass = V>
struct Region {
  V lo;
  V hi;
  Mass lo_mass;
  Mass hi_mass;
};

template <class V>
BK_INLINE Region<V, UnitMass> region_of(const Corners<V>& box) {
  return {box.lo, box.hi, {}, {}};
}

// Intersects `count` >= 1 boxes, which `box(i)` loads.
template <class V, class Load>
BK_INLINE Region<V> fold(int count, Load box, const Temperatures<V>& temperatures) {
  const auto grow = [&](const V& mass, const V& gap) BK_INLINE_LAMBDA {
    const V small = decay(minus_abs(gap) * temperatures.corner_scale);
    return select(gap > V(0), mul_add(mass, small, V(1)), mass + small);
  };
  // Finite corners, or two boxes [-inf, inf] would differ by NaN.
  const Corners<V> first = box(0);
  Region<V> region{at_least(first.lo, -LimitsOf<V>::kMax), at_most(first.hi, LimitsOf<V>::kMax), 1,
                   1};
  for (int i = 1; i < count; ++i) {
    const Corners<V> next = box(i);
    region = {at_least(region.lo, next.lo), at_most(region.hi, next.hi),
              grow(region.lo_mass, next.lo - region.lo), grow(region.hi_mass, region.hi - next.hi)};
  }
  return region;
}

// Shares the gradient of a folded region's soft corners among its boxes, through `add(i, part)`.
// Returns the gradient of τ, if it is wanted.
template <class V, class Load, class Add>
BK_INLINE V unfold(int count, Load box, Add add, const Region<V>& region,
                   const Corners<V>& gradient, const Temperatures<V>& temperatures,
                   bool tau_wanted) {
  const Corners<V> per_mass{gradient.lo / region.lo_mass, gradient.hi / region.hi_mass};
  V tau_gradient = 0;
  for (int i = 0; i < count; ++i) {
    const Corners<V> member = box(i);
    const V lo_depth = (member.lo - region.lo) * temperatures.corner_scale;
    const V hi_depth = (region.hi - member.hi) * temperatures.corner_scale;
    const Corners<V> part{per_mass.lo * decay(lo_depth), per_mass.hi * decay(hi_depth)};
    add(i, part);
    if (tau_wanted) {
      tau_gradient = tau_gradient - part.lo * at_least(lo_depth, -LimitsOf<V>::kMax) +
                     part.hi * at_least(hi_depth, -LimitsOf<V>::kMax);
    }
  }
  if (!tau_wanted) return tau_gradient;
  return V(kLn2) * (tau_gradient + gradient.lo * log2_of(region.lo_mass) -
                    gradient.hi * log2_of(region.hi_mass));
}

}  // namespace boxkernels::BK_TARGET
