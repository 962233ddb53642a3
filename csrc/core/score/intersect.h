// The soft intersection of some leaves as a box, over the `Pairs` of core/score/sweep.h. Operand 0
// stands for the result: the forward pass adds into it, the backward pass reads its gradient.
#pragma once

#include "core/score/sweep.h"

namespace boxkernels::BK_TARGET {

template <class Pairs>
BK_OUTLINE void intersect(Pairs& pairs, Leaves members) {
  using V = typename Pairs::Dim;
  using Limits = LimitsOf<V>;
  pairs.for_each_block([&](auto at) BK_INLINE_LAMBDA {
    Temperatures<V> temps = pairs.temperatures(at);
    const Region<V> region = fold_leaves(pairs, members, at, temps);
    const V lo = mul_add(temps.corner_unit, log2_1p(region.lo_excess), region.lo);
    const V hi = mul_add(-temps.corner_unit, log2_1p(region.hi_excess), region.hi);
    // `fold` stands the largest finite number in for infinity.
    pairs.add(kItem, at,
              {select(lo <= V(-Limits::kMax), -Limits::kInfinity, lo),
               select(hi >= V(Limits::kMax), Limits::kInfinity, hi)});
  });
}

template <class Pairs>
BK_OUTLINE void intersect_backward(Pairs& pairs, Leaves members) {
  using V = typename Pairs::Dim;
  pairs.for_each_block([&](auto at) BK_INLINE_LAMBDA {
    Temperatures<V> temps = pairs.temperatures(at);
    const Region<V> region = fold_leaves(pairs, members, at, temps);
    const V tau = unfold_leaves(pairs, members, at, region, pairs.box(kItem, at), temps);
    if (pairs.learns_temperatures()) pairs.add_temperatures(at, {tau, V(0)});
  });
}

}  // namespace boxkernels::BK_TARGET
