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
// A layout that has prepared its items or queries overloads `item_body`, `prepare` and
// `fold_leaves`.
#pragma once

#include "core/cut.h"
#include "core/query.h"

namespace boxkernels::BK_TARGET {

template <class Pairs, class At, class V>
BK_INLINE Body<V, UnitMass> item_body(const Pairs& pairs, At at, const Temperatures<V>& temps) {
  return body_of(pairs.box(kItem, at), temps);
}

// Called once before a forward sweep reads a conjunction. Two, in slots 0 and 1, may be in use.
template <class Pairs, class Conjunction>
BK_INLINE Conjunction prepare(const Pairs&, Conjunction conjunction, int /*slot*/) {
  return conjunction;
}

template <class Pairs, class At, class V>
BK_INLINE Region<V> fold_leaves(const Pairs& pairs, Leaves leaves, At at,
                                const Temperatures<V>& temps) {
  const auto box = [&](int i) BK_INLINE_LAMBDA { return pairs.box(leaves.operands[i], at); };
  return fold(leaves.count, box, temps);
}

// Adds the gradient of `region` to its leaves. Returns what that contributes to τ's.
template <class Pairs, class At, class V>
BK_INLINE V unfold_leaves(Pairs& pairs, Leaves leaves, At at, const Region<V>& region,
                          const Corners<V>& gradient, const Temperatures<V>& temps) {
  if (leaves.count == 1) {
    pairs.add(leaves.operands[0], at, gradient);
    return V(0);
  }
  const auto box = [&](int i) BK_INLINE_LAMBDA { return pairs.box(leaves.operands[i], at); };
  const auto add = [&](int i, const Corners<V>& part)
                       BK_INLINE_LAMBDA { pairs.add(leaves.operands[i], at, part); };
  return unfold(leaves.count, box, add, region, gradient, temps, pairs.learns_temperatures());
}

// A conjunction known at compile time to have one leaf, so that its masses cost nothing.
struct Leaf {
  int operand;
};

template <class Pairs, class At, class V>
BK_INLINE Region<V, UnitMass> fold_leaves(const Pairs& pairs, Leaf leaf, At at,
                                          const Temperatures<V>&) {
  return region_of(pairs.box(leaf.operand, at));
}

template <class Pairs, class At, class V>
BK_INLINE V unfold_leaves(Pairs& pairs, Leaf leaf, At at, const Region<V, UnitMass>&,
                          const Corners<V>& gradient, const Temperatures<V>&) {
  pairs.add(leaf.operand, at, gradient);
  return V(0);
}

// log2 P(conjunction | item).
template <class Pairs, class Conjunction>
BK_OUTLINE typename Pairs::Pair sweep(const Pairs& pairs, Conjunction leaves) {
  using V = typename Pairs::Dim;
  const auto conjunction = prepare(pairs, leaves, 0);
  RatioProduct<V> product;
  pairs.for_each_block([&](auto at) BK_INLINE_LAMBDA {
    const Temperatures<V> temps = pairs.temperatures(at);
    const Cut<V> cut(item_body(pairs, at, temps), fold_leaves(pairs, conjunction, at, temps),
                     temps);
    product.multiply(cut.shrink);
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
    const Temperatures<V> temps = pairs.temperatures(at);
    const auto blade = fold_leaves(pairs, conjunction, at, temps);
    const Cut<V> cut(item_body(pairs, at, temps), blade, temps);
    const CutGradient<V> gradient = cut.gradient(weight, temps);
    pairs.add(kItem, at, gradient.body);
    const V tau = unfold_leaves(pairs, conjunction, at, blade, gradient.blade, temps);
    if (pairs.learns_temperatures()) {
      const auto own = cut.temperature_gradient(weight, pairs.shift_per_tau(), temps);
      pairs.add_temperatures(at, {own.tau + tau, own.nu});
    }
  });
}

// One number for each factor of P(common & extra | item) = P(common | item) P(extra | common,
// item).
template <class P>
struct Factors {
  P common;
  P extra;
};

// log2 of both factors, in one pass. The second is exact however small the first is.
template <class Pairs>
BK_OUTLINE Factors<typename Pairs::Pair> sweep(const Pairs& pairs, Leaves common, Leaves extra) {
  using V = typename Pairs::Dim;
  if (common.count == 0) return {0, sweep(pairs, extra)};
  const auto outer = prepare(pairs, common, 0), inner = prepare(pairs, extra, 1);
  Factors<RatioProduct<V>> product;
  pairs.for_each_block([&](auto at) BK_INLINE_LAMBDA {
    const Temperatures<V> temps = pairs.temperatures(at);
    const Cut<V> first(item_body(pairs, at, temps), fold_leaves(pairs, outer, at, temps), temps);
    product.common.multiply(first.shrink);
    const Cut<V> second(first.remainder(temps), fold_leaves(pairs, inner, at, temps), temps);
    product.extra.multiply(second.shrink);
  });
  return {pairs.sum(product.common.log2()), pairs.sum(product.extra.log2())};
}

// Adds the gradient of the weighted sum of both factors' natural logarithms.
template <class Pairs>
BK_OUTLINE void sweep_backward(Pairs& pairs, Leaves common, Leaves extra,
                               const Factors<typename Pairs::Pair>& pair_weight) {
  using V = typename Pairs::Dim;
  if (common.count == 0) return sweep_backward(pairs, extra, pair_weight.extra);
  const Factors<V> weight{pairs.spread(pair_weight.common), pairs.spread(pair_weight.extra)};
  pairs.for_each_block([&](auto at) BK_INLINE_LAMBDA {
    const Temperatures<V> temps = pairs.temperatures(at);
    const Region<V> first_blade = fold_leaves(pairs, common, at, temps);
    const Cut<V> first(item_body(pairs, at, temps), first_blade, temps);
    CutGradient<V> gradient = first.gradient(weight.common, temps);

    const Region<V> second_blade = fold_leaves(pairs, extra, at, temps);
    const Cut<V> second(first.remainder(temps), second_blade, temps);
    const CutGradient<V> later = second.gradient(weight.extra, temps);
    first.pass_back(later.body, gradient);

    pairs.add(kItem, at, gradient.body);
    const V tau = unfold_leaves(pairs, extra, at, second_blade, later.blade, temps) +
                  unfold_leaves(pairs, common, at, first_blade, gradient.blade, temps);
    if (pairs.learns_temperatures()) {
      const auto a = first.temperature_gradient(weight.common, pairs.shift_per_tau(), temps);
      const auto b = second.temperature_gradient(weight.extra, pairs.shift_per_tau(), temps);
      pairs.add_temperatures(
          at, {a.tau + b.tau + tau + first.pass_back_to_tau(later.body), a.nu + b.nu});
    }
  });
}

}  // namespace boxkernels::BK_TARGET
