// The float32 sweeps of a single box in the row layout, which is most of what training does.
//
// Instruction issue bounds them. In one long loop the registers spill, too few of the dependent
// chains overlap, and every step juggles all the pairs' row pointers. So these make short passes,
// and hand on their results through the first cache. Those that touch boxes take one pair at a
// time, and the others take all in step. Each pair gets the formula that suits its own sides, so
// its bits do not depend on its neighbours.
#pragma once

#include "core/loss/loss.h"
#include "core/score/lengths.h"
#include "cpu/layout/rows.h"

namespace boxkernels::BK_TARGET {

// Up to 64 dimensions of some pairs. The passes are functions apart, so that each has all the
// registers, and as in core/score/sweep.h their structs are not const.
template <class Pairs, bool kValue, bool kGradient>
class Span {
  using V = typename Pairs::Dim;
  using One = typename Pairs::Pair;
  static constexpr int kPairs = Pairs::kCount, kLanes = kWidth<float>;
  static constexpr uint32_t kEveryPair = (1u << kPairs) - 1;

 public:
  static constexpr int kDims = 64;

  BK_INLINE Span(const Pairs& pairs, Leaf leaf, int64_t first)
      : pairs_(pairs),
        temperatures_(*pairs.table.uniform()),
        items_(pairs.operands[kItem]),
        leaves_(pairs.operands[leaf.operand]),
        first_(first),
        dims_(smaller<int64_t>(kDims, pairs.dims - first)) {}

  // Adds to the pairs' losses, in bits, and to their gradients. Returns a bit for each pair that
  // has a side which is not mild.
  BK_INLINE uint32_t sweep(const One& weights, V& losses) {
    const bool is_soft = lane(temperatures_.softness, 0) > 0;
    pairs_.is_hard() ? meet_corners<true>() : meet_corners<false>();
    const uint32_t not_mild = find_losses() | (is_soft ? 0 : kEveryPair);
    if (not_mild != kEveryPair) measure_mild();
    if (not_mild) is_soft ? measure_lengths<true>(not_mild) : measure_lengths<false>(not_mild);
    if constexpr (kValue) losses = losses + losses_;
    if constexpr (kGradient) {
      const uint32_t live = (1u << pairs_.live) - 1;
      if (live & ~not_mild) pass_back<true>(live & ~not_mild, weights);
      if (live & not_mild) pass_back<false>(live & not_mild, weights);
    }
    return not_mild;
  }

 private:
  // One block of dimensions.
  struct Stage {
    Corners<V> gaps;
    Corners<V> minors;
    V whole;
    V corner_bits;
    V loss;
    Slopes<V> slopes;
  };

  template <bool kHard>
  BK_OUTLINE void meet_corners() {
    Temperatures<One> temps = temperatures_;
    each_box(
        kEveryPair,
        [&](int i, Corners<One>& item, Corners<One>& leaf, Stage& stage) BK_INLINE_LAMBDA {
          const auto meet = [&](const One& gap) BK_INLINE_LAMBDA {
            return kHard ? Edge<One>::hard(gap) : Edge<One>(gap, NoExcess{}, temps);
          };
          Edge<One> lo = meet(leaf.lo - item.lo), hi = meet(item.hi - leaf.hi);
          put(stage.whole, i, body_of(item, temps).whole);
          put(stage.loss, i, hard_loss(lo, hi, temps));
          if constexpr (kGradient) put(stage.gaps.lo, i, lo.gap), put(stage.gaps.hi, i, hi.gap);
          put(stage.minors.lo, i, lo.minor), put(stage.minors.hi, i, hi.minor);
        },
        [](int) {});
  }

  // Returns a bit for each pair that has a side beyond the mild ones' reach.
  BK_OUTLINE uint32_t find_losses() {
    V blur = Repeat<V>{}(temperatures_.blur), reach = 0;
    for (int first = 0; first < dims_; first += kLanes) {
      if (first * sizeof(float) % 64 == 0)
        pairs_.prefetch_after(items_, first_ + first),
            pairs_.prefetch_after(leaves_, first_ + first);
      Stage& stage = stages_[first / unsigned{kLanes}];
      stage.corner_bits = log2_1p_to_three(joint_growth(stage.minors.lo, stage.minors.hi));
      stage.loss = mul_add(stage.corner_bits, blur, stage.loss);
      // In this order an infinite side is not lost to a NaN. Either formula passes on a true one.
      reach = at_least(reach, at_least(stage.whole, stage.loss - stage.whole));
    }
    auto mild = reach < V(kMildReach);
    uint32_t not_mild = 0;
    for (int i = 0; i < kPairs; ++i) not_mild |= uint32_t{!Register<float>::all(mild.part[i])} << i;
    return not_mild;
  }

  BK_OUTLINE void measure_mild() {
    V total = 0;
    for (int first = 0; first < dims_; first += kLanes) {
      Stage& stage = stages_[first / unsigned{kLanes}];
      Ratio<V, false> ratio(stage.whole, stage.whole, stage.loss, 1);
      if constexpr (kValue) total = total + ratio.mild_bits();
      if constexpr (kGradient) stage.slopes = ratio.mild_slopes();
    }
    if constexpr (kValue) losses_ = total;
  }

  template <bool kSoft>
  BK_OUTLINE void measure_lengths(uint32_t chosen) {
    Temperatures<One> temps = temperatures_;
    LengthProduct<One> product;
    const auto measure = [&](int i, Corners<One>& item, Corners<One>& leaf,
                             Stage& stage) BK_INLINE_LAMBDA {
      // What a deep cut leaves must come from the boxes, since `whole` less the loss has no digits.
      One whole = get(stage.whole, i), loss = get(stage.loss, i);
      One left = mul_add(at_most(leaf.hi, item.hi) - at_least(leaf.lo, item.lo), temps.side_scale,
                         -mul_add(get(stage.corner_bits, i), temps.blur, temps.shift));
      One after = select(loss < One(1), whole - loss, left);
      auto factor = kSoft ? LengthRatio<One>::soft(whole, after, loss)
                          : LengthRatio<One>::hard(whole, after, loss);
      if constexpr (kValue) product.multiply(factor);
      if constexpr (kGradient) {
        put(stage.slopes.before, i, factor.slopes.before);
        put(stage.slopes.after, i, factor.slopes.after);
        put(stage.slopes.gain, i, factor.slopes.gain);
      }
    };
    each_box(chosen, measure, [&](int i) BK_INLINE_LAMBDA {
      if constexpr (kValue) put(losses_, i, product.loss());
      product = {};
    });
  }

  template <bool kMild>
  BK_OUTLINE void pass_back(uint32_t chosen, const One& weights) {
    Temperatures<One> temps = temperatures_;
    const int64_t width = pairs_.dims, ahead = items_.sink_ahead;
    const bool overwrites_item = items_.overwrite, overwrites_leaf = leaves_.overwrite;
    for (; chosen; chosen &= chosen - 1) {
      const int i = __builtin_ctz(chosen);
      float *const item = items_.sink[i], *const leaf = leaves_.sink[i];
      One weight = lane(weights, i), per_length = saturate(weight * temps.side_scale);
      each_block([&](Block at, Stage& stage) BK_INLINE_LAMBDA {
        Edge<One> lo(get(stage.gaps.lo, i), get(stage.minors.lo, i)),
            hi(get(stage.gaps.hi, i), get(stage.minors.hi, i));
        Slopes<One> slopes{get(stage.slopes.before, i), get(stage.slopes.after, i),
                           get(stage.slopes.gain, i)};
        CutGradient<One> gradient = kMild ? mild_cut_gradient(lo, hi, per_length, slopes)
                                          : cut_gradient(lo, hi, weight, slopes, temps);
        const auto write = [&](float* row, Corners<One>& part, bool overwrite) BK_INLINE_LAMBDA {
          write_gradient(row, at, part.lo.part[0], overwrite, ahead);
          write_gradient(row + width, at, part.hi.part[0], overwrite, ahead);
        };
        if (item) write(item, gradient.body, overwrites_item);
        if (leaf) write(leaf, gradient.blade, overwrites_leaf);
      });
    }
  }

  // Calls step(pair, item, leaf, stage) for each block of each chosen pair, and then finish(pair).
  template <class Step, class Finish>
  BK_INLINE void each_box(uint32_t chosen, Step step, Finish finish) {
    // Past D, a neutral leaf meets a side of one bit, which is mild and not empty.
    const float one_bit = (1 + lane(temperatures_.shift, 0)) / lane(temperatures_.side_scale, 0);
    for (; chosen; chosen &= chosen - 1) {
      const int i = __builtin_ctz(chosen);
      const float *const item_lo = items_.lo[i], *const item_hi = items_.hi[i];
      const float *const leaf_lo = leaves_.lo[i], *const leaf_hi = leaves_.hi[i];
      each_block([&](Block at, Stage& stage) BK_INLINE_LAMBDA {
        const auto read = [&](const float* row, float padding)
                              BK_INLINE_LAMBDA { return One::of(load(row, at, padding)); };
        Corners<One> item{read(item_lo, 0), read(item_hi, one_bit)};
        Corners<One> leaf{read(leaf_lo, -Limits<float>::kInfinity),
                          read(leaf_hi, Limits<float>::kInfinity)};
        step(i, item, leaf, stage);
      });
      finish(i);
    }
  }

  // The last, partial block is apart, so that the others test nothing.
  template <class Step>
  BK_INLINE void each_block(Step step) {
    Stage* stage = stages_;
    const int rest = dims_ & (kLanes - 1);
    const int64_t end = first_ + dims_ - rest;
#pragma GCC unroll 1
    for (int64_t first = first_; first < end; first += kLanes) step(Block{first, kLanes}, *stage++);
    if (rest) step(Block{end, rest}, *stage);
  }

  static BK_INLINE One get(const V& lanes, int i) { return One::of(lanes.part[i]); }
  static BK_INLINE void put(V& lanes, int i, const One& value) { lanes.part[i] = value.part[0]; }

  const Pairs& pairs_;
  const Temperatures<One>& temperatures_;
  const typename Pairs::Pointers& items_;
  const typename Pairs::Pointers& leaves_;
  const int64_t first_;
  const int dims_;
  V losses_;
  Stage stages_[kDims / kLanes];
};

// Returns log2 P(leaf | item), and adds the gradient of weight × its natural logarithm.
template <bool kValue, bool kGradient, class Pairs, class P = typename Pairs::Pair>
BK_INLINE P sweep_in_stages(const Pairs& pairs, Leaf leaf, const P& weights) {
  using Part = Span<Pairs, kValue, kGradient>;
  typename Pairs::Dim losses = 0;
  uint32_t not_mild = 0;
  for (int64_t first = 0; first < pairs.dims; first += Part::kDims) {
    not_mild |= Part(pairs, leaf, first).sweep(weights, losses);
  }
  if constexpr (!kValue) return 0;
  P log2 = -pairs.sum(losses);
  auto slight = log2 > P(-least_trusted_loss(pairs.dims));
  const uint32_t doubtful = not_mild ? not_mild & Register<float>::bits(slight.part[0]) : 0;
  if (__builtin_expect(!doubtful, true)) return log2;
  P careful = sweep<Pairs, Leaf>(pairs, leaf);
  return cycle<float, Pairs::kCount>(
      [&](int i) { return lane(doubtful >> i & 1 ? careful : log2, i); });
}

// Temperatures that are learned, or differ by dimension, are left to core/score/sweep.h.

template <int kPairs, bool kStreams>
BK_OUTLINE OneRegister<float> sweep(const Rows<float, kPairs, kStreams>& pairs, Leaf leaf) {
  if (!pairs.table.uniform()) return sweep<Rows<float, kPairs, kStreams>, Leaf>(pairs, leaf);
  return sweep_in_stages<true, false>(pairs, leaf, OneRegister<float>(0));
}

template <int kPairs, bool kStreams>
BK_OUTLINE void sweep_backward(Rows<float, kPairs, kStreams>& pairs, Leaf leaf,
                               const OneRegister<float>& weight) {
  if (!pairs.table.uniform() || pairs.learns_temperatures())
    return sweep_backward<Rows<float, kPairs, kStreams>, Leaf>(pairs, leaf, weight);
  sweep_in_stages<false, true>(pairs, leaf, weight);
}

template <int kPairs, bool kStreams>
BK_OUTLINE OneRegister<float> sweep_both_ways(Rows<float, kPairs, kStreams>& pairs, Leaf leaf) {
  if (!pairs.table.uniform()) return sweep_both_ways<Rows<float, kPairs, kStreams>>(pairs, leaf);
  return sweep_in_stages<true, true>(pairs, leaf, OneRegister<float>(1));
}

}  // namespace boxkernels::BK_TARGET
