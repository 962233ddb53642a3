// Passes over the dimensions of some query-item pairs, forward and backward.
//
// A back end describes its layout with a `Pairs` type:
//   Dim, Pair                   lane types: for one block of dimensions, and with a lane per pair
//   for_each_block(visit)       calls visit(at) for each block of dimensions
//   temperatures(at)            Temperatures<Dim>
//   box(operand, at)            Corners<Dim>; past D, a huge item and neutral leaves
//   sum(Dim), spread(Pair)      over the lanes that share a pair, and back
//   is_hard()                   whether every τ is 0
// and, for the backward passes:
//   add(operand, at, Corners)   into the operand's gradient, if it has one
//   learns_temperatures(), shift_per_tau(), add_temperatures(at, TemperatureGradient)
// A layout that can save work overloads `item_body`, `prepare`, `fold_leaves` or `unfold_leaves`.
//
// The structs in these loops are not const, because GCC would then keep them in memory.
#pragma once

#include "core/score/cut.h"
#include "core/score/query.h"

namespace boxkernels::BK_TARGET {

template <class Pairs, class At, class V>
BK_INLINE Body<V, NoExcess> item_body(const Pairs& pairs, At at, const Temperatures<V>& temps) {
  return body_of(pairs.box(kItem, at), temps);
}

// Called once before a forward sweep reads a conjunction. Two, in slots 0 and 1, may be in use.
template <class Pairs, class Conjunction>
BK_INLINE Conjunction prepare(const Pairs&, Conjunction conjunction, int /*slot*/) {
  return conjunction;
}

template <class Pairs, class At, class V>
BK_INLINE Region<V> fold_each(const Pairs& pairs, Leaves leaves, At at,
                              const Temperatures<V>& temps) {
  const auto box = [&](int i) BK_INLINE_LAMBDA { return pairs.box(leaves.operands[i], at); };
  return fold(leaves.count, box, temps);
}

// Adds the gradient of `region` to its leaves. Returns what that contributes to τ's.
template <class Pairs, class At, class V>
BK_INLINE V unfold_each(Pairs& pairs, Leaves leaves, At at, const Region<V>& region,
                        const Corners<V>& gradient, const Temperatures<V>& temps) {
  const auto box = [&](int i) BK_INLINE_LAMBDA { return pairs.box(leaves.operands[i], at); };
  const auto add = [&](int i, const Corners<V>& part)
                       BK_INLINE_LAMBDA { pairs.add(leaves.operands[i], at, part); };
  return unfold(leaves.count, box, add, region, gradient, temps, pairs.learns_temperatures());
}

template <class Pairs, class At, class V>
BK_INLINE Region<V> fold_leaves(const Pairs& pairs, Leaves leaves, At at,
                                const Temperatures<V>& temps) {
  return fold_each(pairs, leaves, at, temps);
}

template <class Pairs, class At, class V>
BK_INLINE V unfold_leaves(Pairs& pairs, Leaves leaves, At at, const Region<V>& region,
                          const Corners<V>& gradient, const Temperatures<V>& temps) {
  return unfold_each(pairs, leaves, at, region, gradient, temps);
}

// A conjunction known at compile time to have one leaf, so that its masses cost nothing.
struct Leaf {
  int operand;
};

template <class Pairs, class At, class V>
BK_INLINE Region<V, NoExcess> fold_leaves(const Pairs& pairs, Leaf leaf, At at,
                                          const Temperatures<V>&) {
  return region_of(pairs.box(leaf.operand, at));
}

template <class Pairs, class At, class V>
BK_INLINE V unfold_leaves(Pairs& pairs, Leaf leaf, At at, const Region<V, NoExcess>&,
                          const Corners<V>& gradient, const Temperatures<V>&) {
  pairs.add(leaf.operand, at, gradient);
  return V(0);
}

// Passes a cut's gradient on to the blade's leaves and the temperatures. Returns the body's part.
template <class Pairs, class Conjunction, class At, class Step, class V, class... Later>
BK_INLINE Corners<V> pass_back(Pairs& pairs, Conjunction leaves, At at, const Step& cut,
                               const Slopes<V>& slopes, const V& weight, const Later&... later) {
  CutGradient<V> gradient = cut.gradient(weight, slopes, later...);
  const V tau = unfold_leaves(pairs, leaves, at, cut.blade, gradient.blade, cut.temperatures);
  if (pairs.learns_temperatures()) {
    const auto own = cut.temperature_gradient(weight, slopes, pairs.shift_per_tau(), later...);
    pairs.add_temperatures(at, {own.tau + tau, own.nu});
  }
  return gradient.body;
}

// log2 P(conjunction | item).
template <class Pairs, class Conjunction>
BK_OUTLINE typename Pairs::Pair sweep(const Pairs& pairs, Conjunction leaves) {
  using V = typename Pairs::Dim;
  const auto conjunction = prepare(pairs, leaves, 0);
  RatioProduct<V> product;
  pairs.for_each_block([&](auto at) BK_INLINE_LAMBDA {
    Temperatures<V> temps = pairs.temperatures(at);
    auto item = item_body(pairs, at, temps);
    auto blade = fold_leaves(pairs, conjunction, at, temps);
    Cut(item, blade, temps).multiply_into(product);
  });
  return pairs.sum(product.log2());
}

// Adds the gradient of weight × ln P(conjunction | item).
template <class Pairs, class Conjunction>
BK_OUTLINE void sweep_backward(Pairs& pairs, Conjunction conjunction,
                               const typename Pairs::Pair& pair_weight) {
  using V = typename Pairs::Dim;
  const V weight = pairs.spread(pair_weight);
  pairs.for_each_block([&](auto at) BK_INLINE_LAMBDA {
    Temperatures<V> temps = pairs.temperatures(at);
    auto item = item_body(pairs, at, temps);
    auto blade = fold_leaves(pairs, conjunction, at, temps);
    Cut cut(item, blade, temps);
    pairs.add(kItem, at, pass_back(pairs, conjunction, at, cut, cut.slopes(), weight));
  });
}

// One number for each factor of
//   P(common & extra | item) = P(common | item) × P(extra | common, item).
template <class P>
struct Factors {
  P common;
  P extra;
};

// log2 of both factors, in one pass. The second is exact however small the first is.
template <class Pairs, class Common, class Extra>
BK_OUTLINE Factors<typename Pairs::Pair> sweep(const Pairs& pairs, Common common, Extra extra) {
  using V = typename Pairs::Dim;
  const auto outer = prepare(pairs, common, 0);
  const auto inner = prepare(pairs, extra, 1);
  Factors<RatioProduct<V>> product;
  pairs.for_each_block([&](auto at) BK_INLINE_LAMBDA {
    Temperatures<V> temps = pairs.temperatures(at);
    auto item = item_body(pairs, at, temps);
    auto first_blade = fold_leaves(pairs, outer, at, temps);
    Cut first(item, first_blade, temps);
    auto remainder = first.remainder();
    auto second_blade = fold_leaves(pairs, inner, at, temps);
    Cut second(remainder, second_blade, temps);
    if (second.ratio.all_mild()) {
      product.common.multiply_mild(first.ratio);
      product.extra.multiply_mild(second.ratio);
    } else {
      first.multiply_into(product.common);
      second.multiply_into(product.extra);
    }
  });
  return {pairs.sum(product.common.log2()), pairs.sum(product.extra.log2())};
}

// Adds the gradient of the weighted sum of both factors' natural logarithms.
template <class Pairs, class Common, class Extra>
BK_OUTLINE void sweep_backward(Pairs& pairs, Common common, Extra extra,
                               const Factors<typename Pairs::Pair>& pair_weight) {
  using V = typename Pairs::Dim;
  const Factors<V> weight{pairs.spread(pair_weight.common), pairs.spread(pair_weight.extra)};
  pairs.for_each_block([&](auto at) BK_INLINE_LAMBDA {
    Temperatures<V> temps = pairs.temperatures(at);
    auto item = item_body(pairs, at, temps);
    auto first_blade = fold_leaves(pairs, common, at, temps);
    Cut first(item, first_blade, temps);
    auto remainder = first.remainder();

    auto second_blade = fold_leaves(pairs, extra, at, temps);
    Cut second(remainder, second_blade, temps);
    using Both = Factors<Slopes<V>>;
    Both slopes = second.ratio.all_mild()
                      ? Both{first.ratio.mild_slopes(), second.ratio.mild_slopes()}
                      : Both{first.slopes(), second.slopes()};
    Corners<V> later = pass_back(pairs, extra, at, second, slopes.extra, weight.extra);
    pairs.add(kItem, at, pass_back(pairs, common, at, first, slopes.common, weight.common, later));
  });
}

// The same two, for the leaves of a query: `common` may be empty, and `extra` is often one box.
template <class Pairs>
BK_INLINE Factors<typename Pairs::Pair> sweep_term(const Pairs& pairs, Leaves common,
                                                   Leaves extra) {
  const Leaf only{extra.operands[0]};
  if (common.count == 0) return {0, extra.count == 1 ? sweep(pairs, only) : sweep(pairs, extra)};
  return extra.count == 1 ? sweep(pairs, common, only) : sweep(pairs, common, extra);
}

template <class Pairs>
BK_INLINE void sweep_term_backward(Pairs& pairs, Leaves common, Leaves extra,
                                   const Factors<typename Pairs::Pair>& weight) {
  const auto run = [&](auto leaves) BK_INLINE_LAMBDA {
    common.count == 0 ? sweep_backward(pairs, leaves, weight.extra)
                      : sweep_backward(pairs, common, leaves, weight);
  };
  extra.count == 1 ? run(Leaf{extra.operands[0]}) : run(extra);
}

}  // namespace boxkernels::BK_TARGET
