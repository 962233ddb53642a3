// Soft intersections of boxes, one dimension at a time.
#pragma once

#include "core/score/temperatures.h"

namespace boxkernels::BK_TARGET {

template <class V>
struct Corners {
  V lo;
  V hi;
};

// The excess of a single box, known at compile time to be 0.
struct NoExcess {};

// An intersection, whose soft lower corner is lo + τ ln(1 + lo_excess), and likewise
// hi - τ ln(1 + hi_excess). Each box adds to the mass 1 + excess by how near it is to the hard
// corner. Keeping the two apart saves the logarithm, and stays exact far from the origin.
template <class V, class Excess = V>
struct Region {
  V lo;
  V hi;
  Excess lo_excess;
  Excess hi_excess;

  template <class Convert>
  BK_INLINE auto map(Convert convert) const -> Region<decltype(convert(lo))> {
    return {convert(lo), convert(hi), convert(lo_excess), convert(hi_excess)};
  }
};

template <class V>
BK_INLINE Region<V, NoExcess> region_of(const Corners<V>& box) {
  return {box.lo, box.hi, {}, {}};
}

// Intersects `count` >= 1 boxes, which `box(i)` loads.
template <class V, class Load>
BK_INLINE Region<V> fold(int count, Load box, const Temperatures<V>& temperatures) {
  const auto grow = [&](const V& excess, const V& gap) BK_INLINE_LAMBDA {
    const V small = decay(minus_abs(gap) * temperatures.corner_scale);
    return mul_add(excess, select(gap > V(0), small, V(1)), small);
  };
  // Finite corners, or two boxes [-inf, inf] would differ by NaN.
  Corners<V> first = box(0);
  Region<V> region{at_least(first.lo, -LimitsOf<V>::kMax), at_most(first.hi, LimitsOf<V>::kMax), 0,
                   0};
  for (int i = 1; i < count; ++i) {
    Corners<V> next = box(i);
    region = {at_least(region.lo, next.lo), at_most(region.hi, next.hi),
              grow(region.lo_excess, next.lo - region.lo),
              grow(region.hi_excess, region.hi - next.hi)};
  }
  return region;
}

// Shares the gradient of a folded region's soft corners among its boxes, through `add(i, part)`.
// Returns the gradient of τ, if it is wanted.
template <class V, class Load, class Add>
BK_INLINE V unfold(int count, Load box, Add add, const Region<V>& region,
                   const Corners<V>& gradient, const Temperatures<V>& temperatures,
                   bool tau_wanted) {
  if (count == 1) {
    add(0, gradient);
    return V(0);
  }
  Corners<V> per_mass{gradient.lo / (region.lo_excess + 1), gradient.hi / (region.hi_excess + 1)};
  if (count == 2 && !tau_wanted) {
    // Of two boxes, the one short of the corner has the whole excess.
    Corners<V> first = box(0);
    const auto lo_short = first.lo<region.lo, hi_short = first.hi> region.hi;
    const V lo = per_mass.lo * region.lo_excess, hi = per_mass.hi * region.hi_excess;
    add(0, Corners<V>{select(lo_short, lo, per_mass.lo), select(hi_short, hi, per_mass.hi)});
    add(1, Corners<V>{select(lo_short, per_mass.lo, lo), select(hi_short, per_mass.hi, hi)});
    return V(0);
  }
  V tau_gradient = 0;
  for (int i = 0; i < count; ++i) {
    Corners<V> member = box(i);
    const V lo_depth = (member.lo - region.lo) * temperatures.corner_scale;
    const V hi_depth = (region.hi - member.hi) * temperatures.corner_scale;
    Corners<V> part{per_mass.lo * decay(lo_depth), per_mass.hi * decay(hi_depth)};
    add(i, part);
    if (tau_wanted) {
      tau_gradient = tau_gradient - part.lo * at_least(lo_depth, -LimitsOf<V>::kMax) +
                     part.hi * at_least(hi_depth, -LimitsOf<V>::kMax);
    }
  }
  if (!tau_wanted) return tau_gradient;
  return V(kLn2) * (tau_gradient + gradient.lo * log2_1p(region.lo_excess) -
                    gradient.hi * log2_1p(region.hi_excess));
}

}  // namespace boxkernels::BK_TARGET
