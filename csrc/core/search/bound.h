// A cheap upper bound on the log score, with which a search skips most items unscored.
//
// The logarithm of a soft length is concave, so it falls at least as fast as its tangent at the
// item's own side; and soft corners cut at least as deep as hard ones. A conjunction therefore
// loses, in each dimension, at least the item's rate × the depth of the hard cut. No dimension
// gains, so a partial sum is already a bound. It takes six operations, against sixty or more.
#pragma once

#include "core/score/cut.h"
#include "core/score/query.h"

namespace boxkernels::BK_TARGET {

// One dimension of an item.
template <class V>
struct Bound {
  V lo;
  V hi;
  V rate;

  static BK_INLINE Bound of(const Corners<V>& item, const Temperatures<V>& temperatures) {
    const V rate = body_of(item, temperatures).side(temperatures).slope() * temperatures.side_scale;
    return {item.lo, item.hi, rate};
  }

  // An item with a dimension that fails this, as NaN does, must have all its fields set to 0. It is
  // then never skipped.
  BK_INLINE typename V::Mask in_range() const { return minus_abs(lo) + minus_abs(hi) > V(-1e15); }

  // `loss` plus the least that the query's hard corners cost here, in nats.
  BK_INLINE V add_loss(const Corners<V>& query, const V& loss) const {
    return mul_add(at_least(query.lo - lo, V(0)) + at_least(hi - query.hi, V(0)), rate, loss);
  }
};

// The hard corners of a conjunction within `corners`. A query's common factor bounds all of it.
template <class V, class Load>
BK_INLINE Corners<V> hard_corners(Leaves common, Load box,
                                  Corners<V> corners = {-LimitsOf<V>::kInfinity,
                                                        LimitsOf<V>::kInfinity}) {
  for (int i = 0; i < common.count; ++i) {
    const Corners<V> next = box(common.operands[i]);
    corners = {at_least(corners.lo, next.lo), at_most(corners.hi, next.hi)};
  }
  return corners;
}

// An item whose loss exceeds this scores below `threshold` with its `bias` added, rounding
// included. It is NaN if either is, so that nothing exceeds it, and never negative, since a loss of
// 0 may stand for an item that has no bound. `headroom` is that of core/search/problem.h, and
// `error` is relative.
template <class V>
BK_INLINE V loss_limit(const V& threshold, const V& bias, const V& headroom, double error = 1e-3) {
  const V gap = headroom + (bias - threshold), rounding = minus_abs(threshold) * V(-2.4e-7);
  return at_least(mul_add(gap, V(1 + error), rounding), V(1e-30));
}

}  // namespace boxkernels::BK_TARGET
