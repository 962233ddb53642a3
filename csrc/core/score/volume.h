// The log volume of operand 0, over the `Pairs` of core/score/sweep.h.
#pragma once

#include "core/score/score.h"

namespace boxkernels::BK_TARGET {

template <class Pairs>
BK_OUTLINE typename Pairs::Pair log_volume(const Pairs& pairs) {
  using V = typename Pairs::Dim;
  V total = 0;
  pairs.for_each_block([&](auto at) BK_INLINE_LAMBDA {
    Temperatures<V> temps = pairs.temperatures(at);
    const V x = body_of(pairs.box(kItem, at), temps).whole;
    const Side<V> side = Side<V>::of(x, temps.softness);
    const V length = at_least(side.length() / temps.side_scale, LimitsOf<V>::kTiny);
    const V log2 =
        select(side.empty(), -LimitsOf<V>::kInfinity, log2_of(length) - Side<V>::tail(x));
    total = total + pairs.zero_padding(at, log2);
  });
  return pairs.sum(total * V(kLn2));
}

template <class Pairs, class P>
BK_OUTLINE void log_volume_backward(Pairs& pairs, const P& value, const P& upstream) {
  using V = typename Pairs::Dim;
  const V weight = pairs.spread(log_weight(upstream, value, true));
  pairs.for_each_block([&](auto at) BK_INLINE_LAMBDA {
    Temperatures<V> temps = pairs.temperatures(at);
    const V x = body_of(pairs.box(kItem, at), temps).whole;
    const Side<V> side = Side<V>::of(x, temps.softness);
    const V per_length = weight * (side.slope() * temps.side_scale);
    pairs.add(kItem, at, {-per_length, per_length});
    if (pairs.learns_temperatures()) {
      const V tail = at_most(Side<V>::tail(x), LimitsOf<V>::kHuge);
      const V per_nu = mul_add(tail, V(kLn2), side.temperature_slope()) * temps.inverse_nu();
      pairs.add_temperatures(at, {-per_length * pairs.shift_per_tau(), weight * per_nu});
    }
  });
}

}  // namespace boxkernels::BK_TARGET
