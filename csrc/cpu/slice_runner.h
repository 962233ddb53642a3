// Every broadcasting operation, on any strides, a pack of pairs at a time.
//
// Arithmetic bounds it until the boxes outgrow the cache. Nothing is kept between the forward and
// the backward pass, and a gradient is cleared just before its first use, while it is in cache.
#pragma once

#include "core/intersect.h"
#include "core/score.h"
#include "core/volume.h"
#include "cpu/odometer.h"
#include "cpu/temperature_table.h"

namespace boxkernels::BK_TARGET {

// `Pack` is `RowPack` or `NarrowPack`.
template <template <class> class Pack, class T>
class SliceRunner {
  using Pairs = typename Pack<T>::Pairs;
  using P = typename Pairs::Pair;
  static constexpr int kPairs = Pack<T>::kPairs;
  // Temperature gradients move from T to double this often, since their sums grow very long.
  static constexpr int kPacksPerFlush = 256;

 public:
  SliceRunner(const Problem& problem, const Slice& slice)
      : problem_(problem),
        slice_(slice),
        odometer_(problem, slice),
        table_(problem.temperatures, problem.dims),
        temperature_gradient_(slice.temperature_gradient ? 2 * problem.dims : 0),
        pack_(problem, slice, table_) {
    if (!slice.temperature_gradient) return;
    pack_.pairs.temperature_gradient = temperature_gradient_.data();
    clear(temperature_gradient_.data(), 2 * problem.dims);
  }

  void run() {
    Pairs& pairs = pack_.pairs;
    const Query& query = problem_.query;
    const bool log = problem_.operation == Operation::kLogScore;
    if (problem_.operation == Operation::kIntersect) {
      const auto pass = problem_.backward ? intersect_backward<Pairs> : intersect<Pairs>;
      return for_each_pack([&] { pass(pairs, query.common()); });
    }
    if (problem_.operation == Operation::kLogVolume) {
      return for_each_pack([&] {
        if (problem_.backward) return log_volume_backward(pairs, read(problem_.values), upstream());
        write(problem_.values, log_volume(pairs));
      });
    }
    with_kind(query.kind(), [&](auto kind) {
      for_each_pack([&] {
        if (problem_.backward) {
          const Score<P> forward{read(problem_.values), read(problem_.saved)};
          return score_backward<kind>(pairs, query, log, forward, upstream());
        }
        const Score<P> result = score<kind>(pairs, query, log);
        write(problem_.values, result.value);
        if (problem_.saved) write(problem_.saved, result.saved);
      });
    });
  }

 private:
  template <class Visit>
  void for_each_pack(Visit visit) {
    int64_t packs = 0;
    for (int64_t left = odometer_.pairs(); left > 0; left -= kPairs) {
      left >= kPairs ? gather<true>(kPairs) : gather<false>(left);
      visit();
      pack_.scatter();
      if (slice_.temperature_gradient && (++packs % kPacksPerFlush == 0 || left <= kPairs)) {
        for (int64_t i = 0; i < 2 * problem_.dims; ++i)
          slice_.temperature_gradient[i] += temperature_gradient_[i];
        clear(temperature_gradient_.data(), 2 * problem_.dims);
      }
    }
  }

  template <bool kFull>
  BK_OUTLINE void gather(int live) {
    const Walk<kPairs, kFull> walk(odometer_, live);
    walk(kPairColumn, [&](int i, int64_t offset) { positions_[i] = offset; });
    if (problem_.backward)
      walk(kUpstreamColumn, [&](int i, int64_t offset) { upstream_offsets_[i] = offset; });
    pack_.pairs.live = live;
    pack_.gather(walk);
  }

  BK_INLINE P read(const void* values) const {
    if (!values) return 0;
    return Pack<T>::per_pair([&](int i) { return static_cast<const T*>(values)[positions_[i]]; });
  }
  BK_INLINE P upstream() const {
    return Pack<T>::per_pair([&](int i) {
      return *reinterpret_cast<const T*>(problem_.upstream + upstream_offsets_[i]);
    });
  }
  BK_INLINE void write(void* values, const P& lanes) const {
    for (int i = 0; i < kPairs; ++i) static_cast<T*>(values)[positions_[i]] = lane(lanes, i);
  }

  const Problem& problem_;
  const Slice& slice_;
  Odometer odometer_;
  TemperatureTable<T> table_;
  Scratch<T> temperature_gradient_;
  Pack<T> pack_;
  int64_t positions_[kPairs];
  int64_t upstream_offsets_[kPairs];
};

}  // namespace boxkernels::BK_TARGET
