// The loss of one training row: a query, its positive item, and sampled negatives.
#pragma once

#include "core/loss/problem.h"
#include "core/score/score.h"

namespace boxkernels::BK_TARGET {

// A training row's query is its only leaf.
inline constexpr Leaf kQuery{1};

template <class P, class Read, class Write>
BK_INLINE P nce_loss(const Objective& objective, Read log2_score, Write write) {
  using T = typename P::Scalar;
  const P positive = log2_score(0);
  P bits = -positive;
  const int64_t negatives = objective.candidates - 1;
  const P share = static_cast<T>(negatives ? objective.negative_weight / negatives : 0);
  for (int64_t j = 1; j <= negatives; ++j) {
    const P log2 = log2_score(j);
    const Complement<P> outside(log2);
    bits = bits - share * outside.log2;
    write(j, log2, saturate(-share * outside.slope));
  }
  write(0, positive, P(-1));
  return bits * P(kLn2);
}

template <class P, class Read, class Write>
BK_INLINE P softmax_loss(const Objective& objective, Read log2_score, Write write) {
  const P positive = log2_score(0);
  P peak = at_least(positive, -LimitsOf<P>::kMax);
  for (int64_t j = 1; j < objective.candidates; ++j) peak = at_least(peak, log2_score(j));
  // The negatives are summed apart, so that a loss near 0 keeps its digits.
  P others = 0;
  for (int64_t j = 1; j < objective.candidates; ++j) others = others + decay(log2_score(j) - peak);
  const auto leads = positive >= peak;
  const P base = select(leads, P(1), P(0));
  const P rest = select(leads, others, at_least(others + decay(positive - peak), P(1)));
  const P inverse = reciprocal(base + rest);
  for (int64_t j = 1; j < objective.candidates; ++j) {
    const P log2 = log2_score(j);
    write(j, log2, decay(log2 - peak) * inverse);
  }
  write(0, positive, -others * inverse);
  return ((peak - positive) + log2_of_sum(base, rest)) * P(kLn2);
}

// Each lane is a row. `log2_score(j)` reads candidate j, of which 0 is the positive, and
// `set_slope(j, slope)` receives d loss / d ln(score), never before j was read for the last time.
template <class P, class Read, class Write>
BK_INLINE P row_loss(const Objective& objective, Read log2_score, Write set_slope) {
  const auto write = [&](int64_t j, const P& log2, const P& slope)
                         BK_INLINE_LAMBDA { set_slope(j, log_weight(slope, log2, true)); };
  switch (objective.loss) {
    case Loss::kNce:
      return nce_loss<P>(objective, log2_score, write);
    case Loss::kSoftmax:
      return softmax_loss<P>(objective, log2_score, write);
  }
  return LimitsOf<P>::kNan;
}

// log2 P(leaf | item), and in the same pass the gradient of its natural logarithm. A trainer
// scales that once it knows the row's loss, which saves a second sweep.
template <class Pairs>
BK_OUTLINE typename Pairs::Pair sweep_both_ways(Pairs& pairs, Leaf leaf) {
  using V = typename Pairs::Dim;
  RatioProduct<V> product;
  pairs.for_each_block([&](auto at) BK_INLINE_LAMBDA {
    Temperatures<V> temps = pairs.temperatures(at);
    auto item = item_body(pairs, at, temps);
    auto blade = fold_leaves(pairs, leaf, at, temps);
    Cut cut(item, blade, temps);
    cut.multiply_into(product);
    CutGradient<V> gradient = cut.gradient(V(1), cut.slopes());
    pairs.add(kItem, at, gradient.body);
    pairs.add(leaf.operand, at, gradient.blade);
  });
  return pairs.sum(product.log2());
}

}  // namespace boxkernels::BK_TARGET
