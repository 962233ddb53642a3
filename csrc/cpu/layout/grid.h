// The layout of core/score/shallow.h for all pairs: a register of items against several queries.
//
// Arithmetic bounds it, at about twenty operations for each dimension of a pair. The items'
// prepared dimensions stay in the first cache, and each load of them serves a group of queries.
#pragma once

#include "core/score/shallow.h"
#include "cpu/layout/rows.h"

namespace boxkernels::BK_TARGET {

class Grid {
 public:
  using Items = OneRegister<float>;
  static constexpr int kItems = kWidth<float>;

  Grid(const TemperatureTable<float>& table, int64_t dims, int64_t queries)
      : table_(table),
        dims_(dims),
        queries_(queries),
        powers_((queries + kGroup - 1) / kGroup * kGroup * 2 * padded<float>(dims)),
        boxes_(dims),
        items_(dims) {}

  // Every query must be set, in order, before any is scored.
  template <class Pairs>
  void set_query(int64_t query, const Pairs& leaves, Leaves conjunction) {
    bool in_reach = true;
    leaves.for_each_block([&](Block at) {
      const auto temps = table_.block<Items>(at);
      const auto box = [&](int i) { return leaves.box_once(conjunction.operands[i], at); };
      const Corners<Items> powers = query_powers(fold(conjunction.count, box, temps), temps);
      in_reach &= __builtin_ctzll(~uint64_t{is_number(powers)}) >= at.count;
      // The last query also fills the rest of its group.
      const int64_t end = query + 1 < queries_ ? query % kGroup + 1 : kGroup;
      for (int64_t slot = query % kGroup; slot < end; ++slot) {
        float* const to = block_of(query - query % kGroup, at) + slot * 2 * kItems;
        store(to, powers.lo.part[0]);
        store(to + kItems, powers.hi.part[0]);
      }
    });
    any_in_reach_ |= in_reach;
  }
  bool any_query_in_reach() const { return any_in_reach_; }

  // `box(i)` is the address of item i. Returns whether any of them is in reach.
  template <class Box>
  bool set_items(const Operand& operand, Box box) {
    for (int i = 0; i < kItems; ++i) {
      convert_box(operand, box(i), dims_, reinterpret_cast<float*>(boxes_.data()) + i, kItems,
                  2 * kItems);
    }
    uint32_t in_reach = ~0u;
    for (int64_t dim = 0; dim < dims_ && in_reach; ++dim) {
      items_[dim].powers = ShallowItem<Items>::powers_of(boxes_[dim], table_.dimension<Items>(dim));
      in_reach &= is_number(items_[dim].powers);
    }
    if (!in_reach) return false;
    slopes_ = 0;
    for (int64_t dim = 0; dim < dims_; ++dim) {
      items_[dim].fit_chord(boxes_[dim], table_.dimension<Items>(dim));
      slopes_ = slopes_ + items_[dim].chord[0];
    }
    return true;
  }

  // Calls visit(query, log2 scores) for every query. A pair that is not shallow has NaN.
  template <class Visit>
  BK_INLINE void score(Visit visit) const {
    for (int64_t first = 0; first < queries_; first += kGroup) {
      const Group scores = score_group(first);
      for (int i = 0; i < smaller<int64_t>(kGroup, queries_ - first); ++i) {
        visit(first + i, Items::of(scores.part[i]));
      }
    }
  }

 private:
  static constexpr int kGroup = Register<float>::kGridInterleave;
  using Group = Lanes<Register<float>, kGroup>;

  static BK_INLINE uint32_t is_number(const Corners<Items>& powers) {
    return Register<float>::bits((powers.lo + powers.hi >= Items(0)).part[0]);
  }

  // [kGroup, 2, kItems]: one block of dimensions of the group that starts at query `first`.
  BK_INLINE float* block_of(int64_t first, Block at) const {
    return powers_.data() + 2 * (first * padded<float>(dims_) + at.first * kGroup);
  }

  BK_OUTLINE Group score_group(int64_t first) const {
    const Group most_bits = table_.most_shallow_bits();
    ShallowSum<Group> sum;
    for (int64_t start = 0; start < dims_ && any(sum.deepest <= most_bits); start += kItems) {
      const float* powers = block_of(first, {start, kItems});
      const ShallowItem<Items>* item = &items_[start];
      for (int64_t left = smaller<int64_t>(kItems, dims_ - start); left; --left, ++powers, ++item) {
        const auto corner = [&](int which) BK_INLINE_LAMBDA {
          return Group::generate([&](int i) BK_INLINE_LAMBDA {
            return Register<float>::broadcast(powers[(2 * i + which) * kItems]);
          });
        };
        sum.add({corner(0), corner(1)}, *item, Repeat<Group>{});
      }
    }
    return sum.log2(most_bits, Repeat<Group>{}(slopes_));
  }

  const TemperatureTable<float>& table_;
  const int64_t dims_;
  const int64_t queries_;
  Scratch<float> powers_;
  Scratch<Corners<Items>> boxes_;
  Scratch<ShallowItem<Items>> items_;
  Items slopes_;
  bool any_in_reach_ = false;
};

}  // namespace boxkernels::BK_TARGET
